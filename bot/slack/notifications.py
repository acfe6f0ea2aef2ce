"""A message's top-level text, which Slack shows in notifications and reads to screen readers."""

import re
from collections.abc import Mapping

from bot.slack.lengths import clip
from bot.slack.markdown import CHANNEL, with_plain_names
from bot.slack.text import escape

MAX_LENGTH = 150
_ENOUGH = 1_000  # characters to read, since markup and white space take no room

_MARKUP = re.compile(
    r"""
      ^[ ]* (?:```|~~~) [\w+-]* [ ]*$                    # a fence
    | ^[-|:= ]{3,}$                                      # a rule, or the line under a table's header
    | ^(?: \#{1,6} | > ) [ ]                             # the mark of a heading or a quote
    | (?P<code> `[^`\n]+` )
    | (?<!\w) \*\* (?P<bold> [^\s*][^*\n]* ) (?<=\S) \*\*
    | (?<!\w) !? \[ (?P<label> [^\[\]\n]+ ) \] \( https?:[^()\s]+ \)
    """,
    re.VERBOSE | re.MULTILINE,
)
_ESCAPED_CHANNEL = re.compile(r"&lt;(#[CDG][A-Z0-9]+)&gt;")
_UNIT = re.compile(r"<[^<>]*>|&\w+;|[^<&]+|.")  # a token, an entity, or the words between them


class Mrkdwn(str):
    """Words for a notification that are escaped already, so that Slack reads the mentions and links in them."""


def notification(preview: str) -> str:
    """One short line of mrkdwn."""
    if not isinstance(preview, Mrkdwn):
        return escape(clip(preview[:_ENOUGH], MAX_LENGTH))
    line = ""
    room = MAX_LENGTH
    for unit in _UNIT.findall(" ".join(preview.split())):
        if room <= 1 or len(line) > _ENOUGH:
            return line.rstrip() + "…"
        if unit.startswith(("<", "&")):  # It cannot be cut, and is shown shorter than it is written.
            room -= 10 if unit.startswith("<") else 1
        elif len(unit) > room:
            return line + (" " if unit.startswith(" ") else "") + clip(unit + "…", room - 1)
        else:
            room -= len(unit)
        line += unit
    return line


def gist(markdown: str, names: Mapping[str, str], lead: str = "") -> Mrkdwn:
    """The start of a model's text without its markup, after `lead`. It notifies nobody."""
    start = markdown.lstrip()[:_ENOUGH]
    words = _MARKUP.sub(lambda found: found["code"] or found["bold"] or found["label"] or "", start)
    words = with_plain_names(CHANNEL.sub(r"<#\g<channel>>", words), names).strip()
    line = ": ".join(filter(None, [lead, words])) or start
    return Mrkdwn(_ESCAPED_CHANNEL.sub(r"<\1>", escape(line)))
