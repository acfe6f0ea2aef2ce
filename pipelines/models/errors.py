"""Sorts Claude's errors by what may be done about them.

An error is judged by its code where it has one, since the wording can change. Some causes have no code, and can be told
apart only by their message.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pipelines.models.protocol import Fault, ModelError
from pipelines.models.providers import ANTHROPIC, Provider
from pipelines.tools.base import brief, describe

LONGEST_WAIT = 60  # seconds, whatever `retry-after` asks for

_SPEND_CODES = {
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "linked_organization_spend_limit_reached",
}
# A summary holds neither the files nor the bulk of a conversation, so it cures all of these.
_TOO_MUCH_CODES = {
    "request_body_too_large_after_decoding",
    "request_json_values_limit_exceeded",
    "document_text_limit_exceeded",
    "image_dimensions_too_large",
    "media_processing_failed",
}
_TOO_MUCH = re.compile(
    r"too long|too large|too many (images|pages)|maximum of \d+ (images|PDF)|process (image|PDF)"
    r"|(payload size|image) exceeds",
    re.IGNORECASE,
)
_STALE_THINKING = re.compile(
    r"bound to a different conversation|signature.*thinking|thinking.*(signature|cannot be modified)",
    re.IGNORECASE | re.DOTALL,
)
# Bedrock can send these as frames of a stream that has begun. Each means what this status would have meant.
_FRAME_STATUSES = {"throttlingexception": 429, "serviceunavailableexception": 503, "validationexception": 400}


class _Said(NamedTuple):
    """What an error's body says. A gateway or a cloud may leave out any of it."""

    type: str
    code: str
    message: str


def http_error(status: int, headers: Mapping[str, str], body: object, provider: Provider = ANTHROPIC) -> ModelError:
    """The error for an answer with this status. `x-should-retry` overrides what the status alone would mean."""
    said = _read(body)
    if status in (401, 403) and provider is not ANTHROPIC:
        # After its first line, AWS's message for a wrong signature quotes the request, with its session token.
        reason = brief(said.message.partition("\n")[0]).rstrip(".") or f"HTTP {status}"
        advice = f"Check {provider.credentials}, and that the account may use this model."
        return ModelError(f"{provider.title} refused the credentials ({reason}). {advice}", "fatal")
    error = _by_cause(status, said)
    retry_after = headers.get("retry-after", "")
    if error.wait and retry_after.isdecimal() and int(retry_after):
        error.wait = min(int(retry_after), LONGEST_WAIT)
    should_retry = headers.get("x-should-retry")
    if should_retry == "false" and error.wait:
        return ModelError(str(error), "fatal")
    if should_retry == "true" and error.fault in ("fatal", "declined"):
        return ModelError(str(error), "passing", wait=0.5)
    return error


def stream_error(event: object) -> ModelError:
    """The error for an `error` event in the middle of a reply."""
    said = _read(event)
    if said.type == "overloaded_error" or said.code in _SPEND_CODES:
        return _by_cause(200, said)
    if status := _FRAME_STATUSES.get(said.type.lower()):
        return _by_cause(status, said)
    return ModelError(f"Claude failed while it replied: {said.message}.", "passing", wait=0.5)


def credentials_error(error: Exception, provider: Provider) -> ModelError:
    """The error for a request that a cloud's client could not sign."""
    if advice := provider.missing_package():
        return ModelError(advice, "fatal")
    if getattr(error, "retryable", False):  # Google marks a passing failure of its token service in this way.
        return ModelError(f"{provider.title} is not giving out access tokens.", "unreachable", wait=0.5)
    reason = brief(describe(error)).rstrip(".")
    return ModelError(f"{provider.title} has no usable credentials ({reason}). Check {provider.credentials}.", "fatal")


def _by_cause(status: int, said: _Said) -> ModelError:
    """Only an error that is worth another attempt has a `wait`."""
    if said.code in _SPEND_CODES:
        return ModelError(f"The account has reached its spend limit. {said.message}", "fatal")
    if status == 529 or said.type == "overloaded_error":
        return ModelError("Claude is overloaded.", "overloaded", wait=1)
    if status in (408, 409, 429) or status >= 500:
        return ModelError(f"Claude is not taking requests (HTTP {status}).", "unreachable", wait=0.5)
    if status == 424:  # Bedrock's status for a failure inside the model
        return ModelError(f"Claude failed to reply: {said.message}", "passing", wait=0.5)
    if status == 401:
        return ModelError("Anthropic refused the API key. Check ANTHROPIC_API_KEY.", "fatal")
    if status == 400 and _STALE_THINKING.search(said.message):
        return ModelError("Claude refused its own earlier thinking.", "stale_thinking")
    if status == 413 or said.code in _TOO_MUCH_CODES or (not said.code and _TOO_MUCH.search(said.message)):
        return ModelError(f"The conversation is more than the model can read: {said.message}", "too_long")

    fault: Fault = "fatal"
    position = None
    if status in (400, 404) and "container" in said.message.lower():
        fault = "stale_container"
    elif status == 400 and (place := re.match(r"messages\.(\d+)?", said.message)):
        fault = "declined"
        position = int(place[1]) if place[1] else None
    return ModelError(f"Claude refused the request (HTTP {status}): {said.message}", fault, position=position)


def _read(body: object) -> _Said:
    """Anthropic puts its fields under `error`, Bedrock puts `message` at the top, and Vertex may send a list."""
    if isinstance(body, list) and body:
        body = body[0]
    error = _table(_table(body).get("error")) or _table(body)
    code = _table(error.get("details")).get("error_code")
    message = error.get("message") or error.get("Message")  # AWS writes it both ways.
    return _Said(str(error.get("type") or ""), str(code or ""), str(message or ""))


def _table(value: object) -> Mapping[str, object]:
    return value if isinstance(value, dict) else {}
