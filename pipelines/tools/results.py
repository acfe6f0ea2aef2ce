"""What is done to a tool's result before anything stores it or sends it on."""

import base64
import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from pipelines.tools import File

MAX_RESULT_BYTES = 50_000
SHORTEST_SECRET = 4  # masking "1" or "eu" everywhere would ruin results and hide nothing


class Secrets:
    """Masks values, also in the encodings in which servers and programs tend to echo them."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        forms = {
            form
            for value in map(str.strip, values)
            if len(value) >= SHORTEST_SECRET
            for form in (
                value,
                quote(value, safe=""),
                quote_plus(value),
                json.dumps(value)[1:-1],
                json.dumps(value)[1:-1].replace("/", "\\/"),
                base64.b64encode(value.encode()).decode().rstrip("="),
            )
        }
        self._forms = sorted(forms, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, "[secret]")
        return text

    def mask_file(self, file: File) -> File:
        content = file.content
        for form in self._forms:
            content = content.replace(form.encode(), b"[secret]")
        return File(name=self.mask(file.name), content=content)

    def clean(self, text: str) -> str:
        """Masking comes first, because a cut could leave half of a secret."""
        return cut(self.mask(text), MAX_RESULT_BYTES)


def cut(text: str, limit: int) -> str:
    """At most about `limit` bytes of valid text: the head and the tail, with the gap marked."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    half = limit // 2 - 40
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{head}\n[… {len(data) - 2 * half:,} bytes cut …]\n{tail}"
