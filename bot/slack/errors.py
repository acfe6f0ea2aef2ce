"""The ways in which a call to Slack fails, by what may be done about it."""

# The beginnings of the error codes which say that the bot cannot use a channel or a thread.
_NO_ACCESS = (
    "channel_not_found",
    "not_in_channel",
    "is_archived",
    "is_inactive",  # what an update in an archived channel gets
    "restricted_action",
    "cannot_reply",
    "thread_",
)
_BAD_CONTENT = ("invalid_", "msg_", "markdown_", "no_text", "too_many_", "block_mismatch")


class SlackError(Exception):
    """A call to Slack did not succeed."""


class RefusedError(SlackError):
    """Slack said no, and nothing happened."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code

    @property
    def is_about_access(self) -> bool:
        """Whether the bot cannot use the channel or the thread at all."""
        return self.code.startswith(_NO_ACCESS)

    @property
    def is_about_content(self) -> bool:
        """Whether the same message would be refused again, though a simpler one might not."""
        return self.code.startswith(_BAD_CONTENT)


class ThrottledError(SlackError):
    """Nothing happened, and it may work after `wait` seconds."""

    def __init__(self, wait: float, code: str = "ratelimited") -> None:
        super().__init__(code)
        self.wait = wait
        self.code = code


class UnclearError(SlackError):
    """The call may or may not have taken effect."""


class DownloadError(SlackError):
    """A shared file could not be fetched. The message says why, in words for the person who shared it."""
