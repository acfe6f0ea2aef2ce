"""The pure core: a thread's inputs, events, state and policy. Nothing here does any I/O."""
