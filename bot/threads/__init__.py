"""From the inbox to the log: the store, the worker and policy."""
