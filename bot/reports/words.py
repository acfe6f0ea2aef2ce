"""The words by which a text is found. Case, accents and English endings are ignored."""

import re
import unicodedata

from Stemmer import Stemmer

_STEMMER = Stemmer("english")
_ACCENT = re.compile("[\u0300-\u036f]")
# Thai, Japanese and Chinese put no spaces between words, so each pair of their characters counts as a word.
_UNSPACED = re.compile("[\u0e01-\u0e5b\u3041-\u30ff\u3400-\u9fff]+")
# A word has letters and digits, and the vowel signs of India's scripts, which Python counts as neither.
_WORD = re.compile("(?:[^\\W_]|[\u0900-\u0963\u0970-\u0dff])+")
_MAX_LENGTH = 64  # Anything longer is encoded data, for which nobody searches.
_COMMON = frozenset(
    """
    a about an and any are as at be been but by can did do does for from had has have how i if in is it its me my of on
    or our please s so t that the their them there they this to us was we were what when which who why will with you
    """.split()  # noqa: SIM905
)


def words_of(text: str) -> list[str]:
    """Each word once, in order."""
    pairs = []
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
        for run in _UNSPACED.findall(text):
            pairs += [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
        text = _UNSPACED.sub(" ", text)
    found = dict.fromkeys(_WORD.findall(text.casefold()))
    stems = _STEMMER.stemWords([word for word in found if word not in _COMMON and len(word) <= _MAX_LENGTH])
    return list(dict.fromkeys([*stems, *pairs]))
