"""The regular expressions in a schema.

JSON Schema says that they are JavaScript's, in which `\\p{L}` is a letter and `\\d` is only 0 to 9. Schemas that were
written in Python often hold Python's all the same. So a pattern is read in one dialect, and failing that in the other.
"""

import re
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

Dialect = Literal["python", "javascript"]
_Search = Callable[[str], object]

_PYTHON_ANCHOR = re.compile(r"\\[AZ]")  # without its `u` flag, JavaScript would read these as plain letters


def matches(pattern: str, text: str, dialect: Dialect) -> bool:
    """Whether the pattern is found in the text. Raises `ValueError` if it is valid in neither dialect."""
    first, second = (_in_python, _in_javascript) if dialect == "python" else (_in_javascript, _in_python)
    search = first(pattern) or second(pattern)
    if search is None:
        raise ValueError(f"{pattern!r} is not a regular expression")
    return search(text) is not None


def is_portable(pattern: str) -> bool:
    """Whether both dialects accept the pattern."""
    return _in_python(pattern) is not None and _in_javascript(pattern) is not None


@lru_cache(maxsize=1024)
def _in_python(pattern: str) -> _Search | None:
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about `[[`, which it still accepts
            return re.compile(pattern).search
    except (re.error, OverflowError):
        return None


@lru_cache(maxsize=1024)
def _in_javascript(pattern: str) -> _Search | None:
    import regress  # It takes over a megabyte, and most schemas have no pattern.

    for flags in ("u",) if _PYTHON_ANCHOR.search(pattern) else ("u", ""):
        try:
            return regress.Regex(pattern, flags).find
        except (regress.RegressError, UnicodeError):
            continue
    return None
