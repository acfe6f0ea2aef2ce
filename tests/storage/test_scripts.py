"""Scripts with named keys and arguments, on a real Redis."""

import json
from dataclasses import dataclass

import pytest

from bot.storage.scripts import Key, Keys, Script


@dataclass(kw_only=True)
class Echo(Script):
    text: str
    first: Key
    count: int
    second: Key
    others: Keys
    ratio: float
    flag: bool
    names: list[str]
    sizes: dict[str, int]

    lua = """
    return cjson.encode({
      text = text, first = first, count = count, second = second, others = table.concat(others, ' '), ratio = ratio,
      flag = flag, names = names, sizes = sizes
    })
    """


@dataclass(kw_only=True)
class OnOneKey(Script):
    key: Key


@dataclass(kw_only=True)
class Put(OnOneKey):
    value: bytes

    lua = "return redis.call('SET', key, value)"


@dataclass(kw_only=True)
class Get(OnOneKey):
    lua = "return redis.call('GET', key)"


@dataclass(kw_only=True)
class Clock(OnOneKey):
    lua = "return now"


FIELDS = {
    "text": "7",
    "first": "a",
    "count": 7,
    "second": "b",
    "others": ["c", "d"],
    "ratio": 1700000000.25,
    "flag": True,
    "names": ["é", 'say "hi"'],
    "sizes": {"small": 1},
}


def test_keys_are_sent_as_keys_and_nothing_else_is():
    script = Echo(**FIELDS)
    assert script.key_values() == ["a", "b", "c", "d"]
    assert len(script.argument_values()) == 6


@pytest.mark.parametrize("changes", [{}, {"flag": False, "text": "", "count": -1, "others": []}])
async def test_each_field_reaches_lua_under_its_name_and_with_its_type(database, changes):
    fields = FIELDS | changes

    echoed = json.loads(await database.run(Echo(**fields)))

    assert echoed == fields | {"others": " ".join(fields["others"])}
    assert echoed["flag"] is fields["flag"]


async def test_scripts_share_the_fields_of_their_base_and_bytes_pass_unchanged(database):
    await database.run(Put(key="k", value=b"\x00\xff\n"))
    assert await database.run(Get(key="k")) == b"\x00\xff\n"


async def test_now_is_in_milliseconds_by_the_clock_of_redis(database):
    async def redis_time():
        seconds, microseconds = await database.client.time()
        return seconds * 1000 + microseconds // 1000

    assert await redis_time() <= await database.run(Clock(key="k")) <= await redis_time()


async def test_a_script_is_known_by_the_hash_that_redis_gives_it(database):
    assert await database.client.script_load(Put.source) == Put.sha


async def test_a_script_that_redis_has_forgotten_is_sent_again(database):
    await database.run(Put(key="k", value=b"old"))
    await database.client.script_flush()

    await database.run(Put(key="k", value=b"new"))

    assert await database.run(Get(key="k")) == b"new"
