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
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_JOINING = r"[\u0600-\u0dff\u1000-\u109f\u1780-\u18af\ufb50-\ufdff\ufe70-\ufefc]"  # Arabic, Indic and other scripts
_EMOJI = r"[\u2190-\u2bff\U0001f000-\U0001faff]"
# Characters that draw nothing themselves, in the places where ordinary writing needs them.
_SPELLING = re.compile(
    rf"""(
        (?<={_JOINING}) [\u200c\u200d] | [\u200c\u200d] (?={_JOINING})
      | (?: (?<={_EMOJI}) | (?<={_EMOJI}\ufe0f) ) \u200d (?={_EMOJI})                # several emoji drawn as one
      | (?<={_EMOJI}) \ufe0e | (?<=[0-9\#*]) \ufe0f (?=\u20e3) | (?<=\u2139) \ufe0f  # how a symbol is drawn
      | (?<=\U0001f3f4) \U000e0067\U000e0062 [\U000e0061-\U000e007a]{{3}} \U000e007f  # a flag such as Scotland's
      | (?<={_RIGHT_TO_LEFT}) [\u200e\u200f] | [\u200e\u200f] (?={_RIGHT_TO_LEFT})   # a mark of direction
      | [\u00a0\u202f\u3000]                                                         # French and Japanese spaces
    )""",
    re.VERBOSE,
)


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


def readable(text: str) -> str:
    """Like `visible`, but for words that are only read: the joiners of Persian or of an emoji stay as they are."""
    if text.isascii():
        return visible(text)
    parts = _SPELLING.split(text)
    parts[::2] = map(visible, parts[::2])
    return "".join(parts)


def without_hidden(text: str) -> str:
    """The text with "_" for each character that `readable` would write as an escape."""
    parts = _SPELLING.split(text)
    for index in range(0, len(parts), 2):
        part = parts[index]
        parts[index] = "".join("_" if _is_hidden(part, at) else character for at, character in enumerate(part))
    return "".join(parts)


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
