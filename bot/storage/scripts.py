"""Lua scripts with named keys and arguments.

A script is a dataclass. Each field becomes a Lua variable of the same name, and `now` is the time in milliseconds by
Redis's clock, so that replicas' clocks need not agree:

    @dataclass(kw_only=True)
    class _Expire(Script):
        lease: Key
        milliseconds: int

        lua = "redis.call('SET', lease, now + milliseconds)"

    await database.run(_Expire(lease="a", milliseconds=500))

A script may be sent again after a lost answer, so each one must bear being run twice.
"""

import hashlib
import re
from typing import Annotated, Any, ClassVar, get_origin, get_type_hints

from pydantic_core import to_json

Key = Annotated[str, "a key"]
Keys = Annotated[list[str], "any number of keys"]  # it must come after every `Key`

_CLOCK = "local clock = redis.call('TIME')\nlocal now = clock[1] * 1000 + math.floor(clock[2] / 1000)"
_READERS = {str: "{}", bytes: "{}", int: "tonumber({})", float: "tonumber({})", bool: "{} == '1'"}
_JSON_READER = "cjson.decode({})"  # for lists and dicts


class Script:
    """The base of every script. A subclass gives its fields and `lua`, and `source` is made from those."""

    lua: ClassVar[str] = ""
    source: ClassVar[str]
    sha: ClassVar[str]
    _key_fields: ClassVar[list[str]]
    _argument_fields: ClassVar[list[str]]

    def __init_subclass__(cls) -> None:
        cls._key_fields = []
        cls._argument_fields = []
        lines = [_CLOCK] if re.search(r"\bnow\b", cls.lua) else []
        for name, kind in get_type_hints(cls, include_extras=True).items():
            if get_origin(kind) is not ClassVar:
                lines.append(f"local {name} = {cls._declare(name, kind)}")
        cls.source = "\n".join([*lines, cls.lua])
        cls.sha = hashlib.sha1(cls.source.encode()).hexdigest()

    @classmethod
    def _declare(cls, name: str, kind: Any) -> str:
        """Give a field its place among the keys or the arguments, and return the Lua that reads it."""
        if kind in (Key, Keys):
            cls._key_fields.append(name)
            position = len(cls._key_fields)
            return f"KEYS[{position}]" if kind == Key else f"{{unpack(KEYS, {position})}}"
        cls._argument_fields.append(name)
        return _READERS.get(kind, _JSON_READER).format(f"ARGV[{len(cls._argument_fields)}]")

    def key_values(self) -> list[str]:
        keys: list[str] = []
        for name in self._key_fields:
            value = getattr(self, name)
            keys += value if isinstance(value, list) else [value]
        return keys

    def argument_values(self) -> list[str | bytes | float]:
        return [_encoded(getattr(self, name)) for name in self._argument_fields]


def _encoded(value: object) -> str | bytes | float:
    if isinstance(value, bool):
        return int(value)
    return value if isinstance(value, str | bytes | int | float) else to_json(value)
