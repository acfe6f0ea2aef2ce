"""Tells the versions of one message apart. The newest one counts, by Slack's clock, in whatever order they arrive."""

from collections.abc import Sequence

from bot.thread.events import Version
from bot.thread.inputs import Message
from pipelines.tools.base import Json, digest


def content_digest(text: str, files: Sequence[Json]) -> str:
    return digest([text, [file["id"] for file in files]])[:10]


def version_of(message: Message) -> Version:
    """Take it before names are put in the text, since those can differ from one lookup to the next."""
    return Version(
        changed=message.changed,
        edited=message.edited,
        digest=content_digest(message.text, message.files),
        length=len(message.text),
        files=[file["id"] for file in message.files],
        was_direct=message.direct,
    )


def is_newer(version: Version, known: Version | None) -> bool:
    """Slack sends a mention as two events, of which one may lack its files. Of two such versions, the fuller counts."""
    if known is None:
        return bool(version.changed)
    return _rank(version) > _rank(known)


def _rank(version: Version) -> tuple[float, int, int]:
    return float(version.changed or 0), len(version.files), version.length
