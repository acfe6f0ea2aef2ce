"""The forms in which a message can be sent. If Slack refuses one, the next is tried."""

from enum import Enum, auto

from bot.slack import blocks
from bot.slack.blocks import Piece
from bot.slack.notifications import notification
from pipelines.tools.base import Json


class Form(Enum):
    """From the richest to the plainest."""

    FORMATTED = auto()
    PLAIN = auto()  # other people's text is plain, and our own headings and buttons stay
    TEXT_ONLY = auto()  # there are no blocks at all, and so no buttons


def message_arguments(pieces: list[Piece], form: Form) -> Json:
    drawn = [block for piece in pieces for block in piece.blocks]
    if form is Form.TEXT_ONLY:
        return {"text": blocks.bare(drawn), "blocks": [], "mrkdwn": False, "parse": "none"}
    if form is Form.PLAIN:
        drawn = blocks.simplified(drawn)
    main = max(reversed(pieces), key=lambda piece: piece.importance)  # the last among equals
    return {"text": notification(main.preview), "blocks": drawn, "parse": "none"}
