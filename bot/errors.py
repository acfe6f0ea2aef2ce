class SetupError(Exception):
    """Something an operator must mend. The message is one plain sentence that names the cause and the fix."""
