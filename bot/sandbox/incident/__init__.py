"""The incident that the sandbox plays when it is given no config."""
