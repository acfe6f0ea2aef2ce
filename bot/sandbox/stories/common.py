"""What the scripts share: reading a refusal, and owning up to being a script."""

import re

from bot.sandbox.claude import Request
from pipelines.engine.history import MISSED_CORRECTION

ONLY_A_SCRIPT = (
    "I am a script that knows one story here, so I cannot act on that. Mention me in a new thread to play it again, "
    "or set `ANTHROPIC_API_KEY` and restart the sandbox to talk to Claude."
)
_REQUEST = re.compile(r'<message (?![^>]*note=")')  # background carries a note
_REFUSAL = re.compile(r"This call did not run: (.*) (?:Do not try it again|You may ask again)", re.DOTALL)


def why_not_run(result: str) -> str | None:
    """Why a call did not run, if its result says that it did not."""
    if result.startswith(MISSED_CORRECTION):
        return "someone wrote before it began."
    refusal = _REFUSAL.match(result)
    return refusal[1] if refusal else None


def apology(request: Request) -> str:
    """A last paragraph for an answer, if someone tried to steer the run."""
    was_steered = len(_REQUEST.findall(request.text)) > 1
    return "\n\nI am a script, so I could not act on what was written to me meanwhile." if was_steered else ""
