"""The parts of a thread's state that the server adds to the library's. Each folds the events of one subject."""
