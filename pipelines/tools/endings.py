"""Which ending a failed call has.

| Error                   | Meaning                             | Examples                                          |
|-------------------------|-------------------------------------|---------------------------------------------------|
| `ToolError`             | It certainly failed                 | HTTP 4xx, 501 or 503; no connection was ever made |
| `UncertainFailureError` | It failed, but may have had effects | A non-zero exit; an MCP error                     |
| `OutcomeUnknownError`   | It may have succeeded               | Any other 5xx; a lost connection; a signal        |

A read has no effect, so any failure that it reports is a certain one.
"""

from pipelines.tools.base import Effect, OutcomeUnknownError, ToolError, UncertainFailureError

# These two redirects ask for the same request to be sent elsewhere, so the server has not acted on it.
RESEND_ELSEWHERE = (307, 308)


def reported_failure(effect: Effect, message: str) -> Exception:
    """The error for a call that began, and that then said that it had failed."""
    if effect == "read":
        return ToolError(message)
    return UncertainFailureError(message)


def is_refusal(status: int) -> bool:
    """Whether an HTTP status says that the request was not carried out."""
    return 400 <= status < 500 or status in (501, 503) or status in RESEND_ELSEWHERE


def http_failure(effect: Effect, status: int, message: str) -> Exception:
    """The error for a call that was answered with an HTTP status of 300 or more."""
    if effect == "read" or is_refusal(status):
        return ToolError(message)
    # A server may fail after doing the work. A 302 or 303 can mean "done" as well as "log in first".
    if status >= 500 or status in (302, 303):
        return OutcomeUnknownError(message)
    return UncertainFailureError(message)
