"""Making a model's Markdown harmless, so that it notifies nobody and embeds no image.

Slack fetches an embedded image by itself, so an image's address could carry data out of the thread. A zero-width space
after the first character of a mention or an image takes its meaning away, and the reader sees no difference. Text that
only resembles one, such as `vec![1]` or `user@here.com`, is left alone. `model_text.py` keeps other code away
from here, so that it can still be copied.
"""

import re
from collections.abc import Mapping

from bot.slack.lengths import clip, units

MAX_NAME = 50  # UTF-16 units that a person's name may take in place of their id
PERSON = re.compile(r"<@(?P<user>[UW][A-Z0-9]{1,30})(?:\|[^<>`\n]{0,100})?>")
CHANNEL = re.compile(r"<#(?P<channel>[CDG][A-Z0-9]{1,30})(?:\|[^<>`\n]{0,100})?>")

_PUNCTUATION = re.compile(r"[\\`*\[\]<>|~&#]|(?<![^\W_])_|_(?![^\W_])")  # Inside a word, "_" is no markup.
_ZERO_WIDTH_SPACE = "\u200b"

# One character of a link's label, or a backslash and the character that it escapes. Backticks and "<" are left out,
# because a code span or an autolink can hide a bracket, and then we cannot tell where the label ends.
_LABEL_CHARACTER = r"[^\[\]`<\\]|\\[\s\S]"


def _label_pattern(depth: int) -> str:
    """A pattern for the text between two brackets that certainly pair up. It may hold `depth` levels of brackets."""
    if depth == 0:
        return f"(?:{_LABEL_CHARACTER})*"
    nested_pair = rf"\[{_label_pattern(depth - 1)}\](?!\()"  # A "(" after it would make the pair a link.
    return f"(?:{_LABEL_CHARACTER}|{nested_pair})*"


def _unfinished_label_pattern(depth: int) -> str:
    """A pattern for any beginning of a label: it may stop after a backslash, or inside nested brackets."""
    if depth == 0:
        return rf"{_label_pattern(0)}\\?"
    return rf"{_label_pattern(depth)}(?:\\|\[{_unfinished_label_pattern(depth - 1)})?"


# The depth is limited to keep scans linear. A label that is nested more deeply is treated as an image.
_LABEL = _label_pattern(depth=2)
_UNFINISHED_LABEL = _unfinished_label_pattern(depth=2)

# Each branch consumes only the character that gets the zero-width space, and looks ahead at the rest.
_DANGEROUS = re.compile(
    rf"""
    # A mention in Slack's own syntax: <!here>, <!subteam^S1> or <@U1>. A channel's link notifies nobody.
      < (?= !(?i:here|channel|everyone|group|subteam) | @\w )

    # A typed @here, unless it is part of an address (me@here.com) or of a longer name (@channel_id).
    | @ (?<![A-Za-z0-9]@) (?= (?i:here|channel|everyone) (?!_?[A-Za-z0-9]) )

    # Any "![", unless its brackets certainly pair up and no "(" follows them, as in vec![1].
    | ! (?=\[) (?! \[{_LABEL}\] (?!\() )

    # A link definition such as "[1]: https://...", which would turn vec![1] into an image.
    # Its address may be on the next line of a quote, in angle brackets, or spelled with an escape or an entity.
    | \] (?= : [\s>]* <? (?i: https?\\?: | [a-z]*& ) )
    """,
    re.VERBOSE,
)
# All that would not arrive as it was written, if it were sent as Markdown.
RISKY = re.compile(rf"{_DANGEROUS.pattern} | < (?= \#[A-Z] | !date\^ )", re.VERBOSE)

# The four branches of `_DANGEROUS`, where the text ends too early to tell whether they will match.
_UNDECIDED_ENDING = re.compile(
    rf"""
    (?:
        < [!@] [a-z_]{{0,9}}
      | @ [a-z_]{{1,9}}
      | !\[ (?: {_LABEL}\] | {_UNFINISHED_LABEL} )
      | \]: [\s>]* <? [a-z\\]*
    ) \Z
    """,
    re.VERBOSE | re.IGNORECASE,
)


def defuse(markdown: str) -> str:
    """Break every mention and image. This makes the text longer."""
    return _DANGEROUS.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", markdown)


def people_in(markdown: str) -> list[str]:
    """The ids of the people whom the text mentions."""
    return list(dict.fromkeys(PERSON.findall(markdown)))


def with_names(markdown: str, names: Mapping[str, str]) -> str:
    """Markdown with a name, or else the bare id, for each mention of a person. It has yet to be defused."""
    return PERSON.sub(lambda mention: _escaped(_name(mention["user"], names)), markdown)


def with_plain_names(text: str, names: Mapping[str, str]) -> str:
    """Likewise for literal text."""
    return PERSON.sub(lambda mention: _name(mention["user"], names), text)


def _name(user: str, names: Mapping[str, str]) -> str:
    """People choose their own names. Each is cut so that it fits `MAX_NAME` even when it is escaped and defused."""
    name = clip(names.get(user, ""), MAX_NAME) or user
    while units(defuse(_escaped(name))) > MAX_NAME:
        name = clip(name, len(name) - 1)
    return name


def _escaped(name: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", name)


def settled_prefix(markdown: str) -> str:
    """The part of unfinished text that `defuse` will treat the same way whatever comes next.

    A stream cannot take back what it has sent, so it sends only this part.
    """
    undecided = _UNDECIDED_ENDING.search(markdown)
    if not undecided:
        return markdown
    # The ending's first character is safe to send, because a zero-width space would come after it.
    return markdown[: undecided.start() + 1]
