"""What is done to a tool's result before anything stores it or sends it on."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import quote, quote_plus

from pipelines.tools.base import File
from pipelines.tools.text_files import text_encoding

MAX_RESULT_BYTES = 50_000
SHORTEST_SECRET = 4  # masking "1" or "eu" everywhere would ruin results and hide nothing
LONG_SECRET = 12  # a shorter value, such as "prod", may be part of an innocent word
MASK = "[secret]"

# Thai, Chinese, Japanese and Korean are left out, because they put no space between their words and a Latin one.
_TWO_WORD_CHARACTERS = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\ud7ff]{2}")
# An escape such as \n, %3D or a terminal's colour ends in a letter or digit, yet a new word starts after it.
_ENDS_IN_ESCAPE = re.compile(r"(\\[nrt]|\\x\w\w|\\u\w{4}|%[0-9A-Fa-f]{2}|\[[\d;]*[mK])\Z")
_LONGEST_ESCAPE = 24
# The note that stands where output was left out, as `Capture` and `cut` write it.
_GAP = re.compile(r"\n\[… [^\n]{1,100} …\]\n?")
_MAX_GAPS = 20  # real output has one or two, and each takes time to examine

_Span = tuple[int, int]


class Secrets:
    """Masks values, also in the encodings in which servers and programs tend to echo them."""

    def __init__(self, values: Iterable[str] = (), *, including: Iterable["Secrets"] = ()) -> None:
        """Whatever those in `including` mask is masked too, also after their values are replaced."""
        self._included = list(including)
        self.replace(values)

    def replace(self, values: Iterable[str]) -> None:
        anywhere: set[str] = set()
        as_words: set[str] = set()
        for value in map(str.strip, values):
            if len(value) >= LONG_SECRET:
                anywhere |= _encodings(value) | _within_base64(value)
            elif len(value) >= SHORTEST_SECRET:
                as_words |= _encodings(value)
        # The sets are swapped in whole, because another thread may be masking a large text.
        self._anywhere = anywhere
        self._as_words = as_words

    def mask(self, text: str) -> str:
        """All secrets are found before any is replaced, so that masking one cannot hide part of another."""
        pieces = []
        done = 0
        for start, end in sorted(self._find(text)):
            if start >= done:  # otherwise it overlaps the previous one, and they share a mask
                pieces += [text[done:start], MASK]
            done = max(done, end)
        pieces.append(text[done:])
        return "".join(pieces)

    def mask_file(self, file: File) -> File:
        """Mask a file's name and, if it is a text file, its content."""
        content = file.content
        if encoding := text_encoding(file):
            content = self.mask(content.decode(encoding)).encode(encoding)
        return File(name=self.mask(file.name), content=content)

    def clean(self, text: str) -> str:
        """Masking comes first, because a cut could leave half of a secret."""
        return cut(self.mask(text), MAX_RESULT_BYTES)

    def _find(self, text: str) -> Iterator[_Span]:
        for included in self._included:
            yield from included._find(text)
        for form in self._anywhere:
            yield from _occurrences(form, text)
        for form in self._as_words:
            for start, end in _occurrences(form, text):
                if _is_whole_word(text, start, end) and not _is_in_mask(text, start, end):
                    yield start, end
        for gap in islice(_GAP.finditer(text), _MAX_GAPS):
            for form in self._anywhere | self._as_words:
                yield from _start_before_gap(form, text, gap.start())
                yield from _end_after_gap(form, text, gap.end())


def _encodings(value: str) -> set[str]:
    in_json = json.dumps(value)[1:-1]
    forms = {
        value,
        value.replace("\n", "\r\n"),
        value.encode().decode("latin-1"),  # as it reads in a file that is not wholly UTF-8
        value.replace('"', '""'),  # as in CSV
        repr(value)[1:-1],
        html.escape(value),
        in_json,
        in_json.replace("/", "\\/"),
        json.dumps(value, ensure_ascii=False)[1:-1],
    }
    for in_url in (quote(value), quote(value, safe=""), quote_plus(value)):
        forms.add(in_url)
        forms.add(re.sub("%..", lambda escape: escape[0].lower(), in_url))
    for data in (value.encode(), value.encode() + b"\n"):  # `echo` adds a line break
        forms.add(base64.b64encode(data).decode().rstrip("="))
        forms.add(base64.urlsafe_b64encode(data).decode().rstrip("="))
    return forms


def _within_base64(value: str) -> set[str]:
    """How a value looks inside longer base64, such as that of "user:password".

    Base64 encodes three bytes at a time, so there is one form for each place in a triple at which the value may start.
    """
    forms = set()
    for skipped in range(3):
        data = value.encode()[skipped:]
        whole_triples = data[: len(data) // 3 * 3]
        forms.add(base64.b64encode(whole_triples).decode())
        forms.add(base64.urlsafe_b64encode(whole_triples).decode())
    return forms


def _occurrences(form: str, text: str) -> Iterator[_Span]:
    """Every place where the form stands, including places that overlap."""
    start = text.find(form)
    while start >= 0:
        yield start, start + len(form)
        start = text.find(form, start + 1)


def _is_whole_word(text: str, start: int, end: int) -> bool:
    if _TWO_WORD_CHARACTERS.match(text, end - 1):
        return False
    if start > 0 and _TWO_WORD_CHARACTERS.match(text, start - 1):
        return bool(_ENDS_IN_ESCAPE.search(text, max(0, start - _LONGEST_ESCAPE), start))
    return True


def _is_in_mask(text: str, start: int, end: int) -> bool:
    """Whether this is part of an earlier mask, as it can be if a password is "secret"."""
    return MASK in text[max(0, end - len(MASK)) : start + len(MASK)]


def _start_before_gap(form: str, text: str, gap_start: int) -> Iterator[_Span]:
    """The start of a secret whose end was left out."""
    before = text[max(0, gap_start - len(form)) : gap_start]
    for start, _ in _occurrences(form[:SHORTEST_SECRET], before):
        piece = before[start:].rstrip("\ufffd")  # the gap may have split a character
        if form.startswith(piece):
            yield gap_start - len(before) + start, gap_start


def _end_after_gap(form: str, text: str, gap_end: int) -> Iterator[_Span]:
    """The end of a secret whose start was left out."""
    after = text[gap_end : gap_end + len(form) + 2]  # a split character leaves up to three marks in place of one
    for _, end in _occurrences(form[-SHORTEST_SECRET:], after):
        piece = after[:end].lstrip("\ufffd")
        if form.endswith(piece):
            yield gap_end, gap_end + end


def cut(text: str | bytes, limit: int) -> str:
    """At most about `limit` bytes of valid text: the head and the tail, with the gap marked."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    if len(data) <= limit:
        return data.decode()
    half = limit // 2 - 40  # this leaves room for the note
    head = data[:half].decode(errors="ignore")
    tail = data[-half:].decode(errors="ignore")
    return f"{head}\n[… {len(data) - 2 * half:,} bytes cut …]\n{tail}"
