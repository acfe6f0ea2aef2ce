"""Each post carries labels in its metadata, so that it can be recognised in Slack if its confirmation was lost."""

from typing import NamedTuple

from bot.thread.events import Lane
from pipelines.tools.base import Json

_EVENT_TYPE = "touchline_post"


class Label(NamedTuple):
    """Names one piece of an entry, as it was drawn."""

    key: str  # of the entry
    piece: int
    pieces: int
    look: str

    @property
    def is_last(self) -> bool:
        return self.piece == self.pieces - 1

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Label":
        key, piece, pieces, look = text.split("/")
        return cls(key, int(piece), int(pieces), look)


def metadata(lane: Lane, labels: list[Label]) -> Json:
    return {"event_type": _EVENT_TYPE, "event_payload": {"lane": lane, "labels": " ".join(map(str, labels))}}


def labels_on(post: Json, lane: Lane | None = None) -> list[Label]:
    """The labels on one of our posts. With a `lane`, a post from any other lane has none."""
    about = post.get("metadata") or {}
    payload = about.get("event_payload") or {}
    if about.get("event_type") != _EVENT_TYPE or lane not in (None, payload.get("lane")):
        return []
    return [Label.parse(text) for text in payload.get("labels", "").split()]
