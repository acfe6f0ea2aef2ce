"""Reading the operator's text files."""

from pathlib import Path

from bot.errors import SetupError


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path} cannot be read ({error.strerror}): check the path and its permissions.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text: save it again as UTF-8.")
    return text
