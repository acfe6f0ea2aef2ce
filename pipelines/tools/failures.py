"""Whether an exception from someone else's function leaves it unknown what the call did.

Clients have exceptions of their own, and few of their packages are installed here. So an exception is known by the
names of its classes, by the status that it carries and, failing those, by its words. A wrong "unknown" costs a
question to a person, while a wrong "failed" may repeat a write that is still under way.
"""

import re
import subprocess
from collections.abc import Iterator, Mapping

from pipelines.tools.endings import is_refusal

_TIMEOUT_CLASS = re.compile(r"Time[dD]?[oO]ut|DeadlineExceeded|QueryCancell?ed|LockNotAvailable")
_LOST_CONNECTION_CLASSES = {
    *("ServerDisconnectedError", "ClientPayloadError", "ClientConnectionResetError"),  # aiohttp
    *("RemoteProtocolError", "ReadError", "WriteError"),  # httpx
    *("IncompleteRead", "BadStatusLine", "IncompleteReadError", "SSLEOFError"),  # the standard library
    *("ProtocolError", "ChunkedEncodingError"),  # urllib3 and requests
    *("ConnectionClosedError", "ConnectionClosed", "ResponseStreamingError"),  # botocore and websockets
    *("ConnectionDoesNotExistError", "AdminShutdown", "AutoReconnect", "SMTPServerDisconnected"),
}
# Database drivers and gRPC raise one class for every such fault, and only the message tells which it was.
_UNKNOWN_WORDS = re.compile(
    r"timed out|(statement|lock|lock wait|query|call) timeout|timeout (expired|exceeded)|deadline.exceeded"
    r"|execution time exceeded|database is locked|lost connection|server has gone away|closed the connection"
    r"|connection (was |is |has been )?(lost|reset|closed|aborted)|EOF detected|communication link failure",
    re.IGNORECASE,
)
_STATUS_ATTRIBUTES = ("status_code", "status", "http_status", "code")


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Whether a timeout, a lost connection, a killed child or a server's 5xx lies behind the error."""
    return any(map(_is_unknown, _causes(error, set())))


def _is_unknown(error: BaseException) -> bool:
    classes = {each.__name__ for each in type(error).__mro__}
    if isinstance(error, ConnectionRefusedError) or "NewConnectionError" in classes:
        return False  # urllib3 files a refused connection under its timeouts
    if isinstance(error, ConnectionError) or classes & _LOST_CONNECTION_CLASSES:
        return True
    if any(map(_TIMEOUT_CLASS.search, classes)):
        return True
    if isinstance(error, subprocess.CalledProcessError):
        return error.returncode < 0
    if statuses := [status for status in _statuses(error) if 400 <= status < 600]:
        return not all(map(is_refusal, statuses))
    return bool(_UNKNOWN_WORDS.search(str(error)))


def _statuses(error: BaseException) -> list[int]:
    response = _attribute(error, "response")
    found = [_attribute(holder, name) for holder in (error, response) for name in _STATUS_ATTRIBUTES]
    if isinstance(response, Mapping) and isinstance(metadata := response.get("ResponseMetadata"), Mapping):
        found.append(metadata.get("HTTPStatusCode"))  # botocore
    return [status for status in found if isinstance(status, int)]


def _attribute(holder: object, name: str) -> object:
    try:
        return getattr(holder, name, None)
    except Exception:  # a property of someone else's class may raise anything
        return None


def _causes(error: object, seen: set[int]) -> Iterator[BaseException]:
    """The error, and all those that it was raised from, wraps or groups."""
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    wrapped = (*error.args, _attribute(error, "reason"), _attribute(error, "orig"))
    for cause in (error.__cause__, error.__context__, *grouped, *wrapped):
        yield from _causes(cause, seen)
