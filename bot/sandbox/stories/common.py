"""What the scripts share: reading a refusal, and owning up to being a script."""

import re

from bot.sandbox.claude import Request
from pipelines.engine.history import MISSED_CORRECTION, STOPPED
from pipelines.engine.removal import DELETED

ONLY_A_SCRIPT = (
    "I am a script that knows one story here, so I cannot act on that. Mention me in a new thread to play it again, "
    "or set `ANTHROPIC_API_KEY` and restart the sandbox to talk to Claude."
)
# Background carries a note. What stands in for a deleted message has none, whatever that message was.
_REQUEST = re.compile(rf'<message (?![^>]*note=")[^>]*>\n(?!{re.escape(DELETED)})')
_REFUSAL = re.compile(r"This call did not run: (.*) (?:Do not try it again|You may ask again)", re.DOTALL)


def is_over(request: Request, last_words: str) -> bool:
    """Whether this thread's story was stopped or has ended. An answer quoted from another thread does not count."""
    return STOPPED in request.text or last_words in request.own_words


def why_not_run(result: str) -> str | None:
    """Why a call did not run, if its result says that it did not."""
    if result.startswith(MISSED_CORRECTION):
        return "someone wrote before it began."
    if result == DELETED:  # in these stories, only a withdrawal quotes a message
        return "it was withdrawn."
    refusal = _REFUSAL.match(result)
    return refusal[1] if refusal else None


def apology(request: Request) -> str:
    """A last paragraph for an answer, if someone tried to steer the run."""
    was_steered = len(_REQUEST.findall(request.text)) > 1
    return "\n\nI am a script, so I could not act on what was written or edited meanwhile." if was_steered else ""
