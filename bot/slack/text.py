"""Showing literal text exactly: Slack reads no markup in it, and nothing in it is hidden from the reader."""

import re
import unicodedata

_SUSPECT = re.compile(
    r"""
    (?=[^\n -\[\]-~])  # Skip newlines and all printable ASCII but the backslash, which are always shown as they are.
    (?P<backslashes>\\*)
    (?:
        (?P<lookalike>u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})  # typed text that looks like one of our escapes
      | (?P<character>[^\n -~])                         # a control character, or any beyond ASCII
    )?  # This is optional so that a long run of backslashes is consumed once, and not scanned again from each one.
    """,
    re.VERBOSE,
)
# Python calls these printable, but they draw nothing: fillers, variation selectors and the empty braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)
_EMOJI_SELECTOR = "\ufe0f"


def escape(text: str) -> str:
    """Escape text for mrkdwn, or for a message's top-level text."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def visible(text: str) -> str:
    r"""Write each invisible or control character as an escape, such as \u200b.

    Backslashes before an escape, or before text that looks like one, are doubled. The result can therefore be read in
    only one way.
    """
    if "\\" not in text and text.replace("\n", "").isprintable() and not _BLANK.search(text):
        return text  # This saves a Python call for every character of ordinary text that is not ASCII.
    return _SUSPECT.sub(_reveal, text)


def _reveal(match: re.Match[str]) -> str:
    doubled_backslashes = match["backslashes"] * 2
    if match["lookalike"]:
        return doubled_backslashes + match["lookalike"]
    if match["character"] and _is_hidden(match.string, match.start("character")):
        return doubled_backslashes + _unicode_escape(match["character"])
    return match[0]


def _is_hidden(text: str, index: int) -> bool:
    character = text[index]
    if character == _EMOJI_SELECTOR and index > 0 and _can_be_emoji(text[index - 1]):
        return False  # The reader sees its effect: the symbol before it is drawn as an emoji.
    return not character.isprintable() or _BLANK.match(character) is not None


def _can_be_emoji(character: str) -> bool:
    is_symbol_or_punctuation = unicodedata.category(character).startswith(("S", "P"))
    return is_symbol_or_punctuation and not character.isascii()


def _unicode_escape(character: str) -> str:
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
