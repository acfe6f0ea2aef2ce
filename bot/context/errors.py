"""Why a file was not read."""


class UnreadableError(Exception):
    """A file that cannot be given to the model. The message is the reason, in plain words."""
