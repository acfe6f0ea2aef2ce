"""A Redis that lacks something either works without it, or is refused at the start with the cure."""

import pytest

from bot.errors import SetupError
from bot.storage.database import connect
from bot.storage.durability import durability_wait, volatility
from bot.storage.requirements import require_features
from tests.faults.stories import CONFIG, DONE, approve, asks_to_ship, start
from tests.support.processes import RedisServer

REPLICATED = {"redis_version": "7.2.0", "aof_enabled": 1, "connected_slaves": 1}


@pytest.fixture
def redis_with():
    servers = []

    def start_server(*options):
        servers.append(RedisServer(*options))
        servers[-1].start()
        return servers[-1].url

    yield start_server
    for server in servers:
        server.close()


async def test_a_server_that_evicts_only_expiring_keys_can_evict_nothing_that_must_last(world):
    with world.redis.client() as client:
        client.config_set("maxmemory-policy", "volatile-lru")
        await start(world, CONFIG.replace('"probes:deploy"', '"probes:deploy", caps = [{ max = 9, per = "1h" }]'))
        thread = await asks_to_ship(world)
        await approve(thread)
        await thread.shows(DONE)
        world.server.terminate()
        await world.server.exited()
        expiring = {key.split(":")[1] for key in client.scan_iter("*touchline[}:]*") if client.ttl(key) > 0}
        assert client.keys("{touchline}:spent:*")
    assert expiring <= {"mark", "quota", "usage"}  # the last is only the mark of a batch that has been counted


@pytest.mark.parametrize("command", ["PSUBSCRIBE", "SSUBSCRIBE", "SPUBLISH"])
@pytest.mark.parametrize("how", ["removed", "forbidden"])
async def test_a_missing_command_is_named(redis_with, command, how):
    url = redis_with(*(["--rename-command", command, ""] if how == "removed" else []))
    async with connect(url) as database:
        if how == "forbidden":
            await database.call("ACL", "SETUSER", "default", f"-{command}")
        with pytest.raises(SetupError, match=f"Redis refuses .*{command}.*: allow"):
            await require_features(database)


@pytest.mark.parametrize(
    ("rules", "cure"),
    [
        ("resetchannels &{touchline}:* &touchline-tasks:cancel:*", "&touchline-tasks:*"),
        ("-publish", "PUBLISH"),
        ("-@stream", "@stream"),
        ("-@blocking", "@stream"),
        ("-script", "SCRIPT LOAD"),
        ("resetkeys ~{touchline}:*", "~*touchline*"),
    ],
)
async def test_an_acl_under_which_no_timer_would_run_is_refused_with_the_cure(redis_with, rules, cure):
    async with connect(redis_with()) as database:
        await database.call("ACL", "SETUSER", "default", *rules.split())
        with pytest.raises(SetupError) as refusal:
            await require_features(database)
    assert cure in str(refusal.value)


async def test_the_acl_in_the_manual_is_accepted(redis_with):
    rules = "resetkeys ~*touchline* resetchannels &{touchline}:* &touchline-tasks:* &touchline-tasks:cancel:*"
    async with connect(redis_with()) as database:
        await database.call("ACL", "SETUSER", "default", *rules.split(), "-@dangerous", "+info")
        await database.require_durability(allow_volatile=False)
        await require_features(database)


async def test_one_node_of_a_cluster_is_refused_with_the_right_scheme(redis_with):
    url = redis_with("--cluster-enabled", "yes", "--cluster-port", "0")
    with pytest.raises(SetupError, match=r"redis\+cluster://"):
        async with connect(url) as database:
            await require_features(database)


async def test_a_lone_server_needs_no_wait(redis_with):
    async with connect(redis_with("--rename-command", "WAIT", "")) as database:
        await database.require_durability(allow_volatile=False)
        await require_features(database)
        assert "WAIT" in database.refused_waits


def test_a_replica_without_wait_is_a_risk_and_is_never_waited_for():
    assert not volatility(REPLICATED) and "allow WAIT" in volatility(REPLICATED, {"WAIT"})
    assert durability_wait([REPLICATED], {"WAIT"})[0] == "WAITAOF"
    assert durability_wait([REPLICATED], {"WAIT", "WAITAOF"}) == ()
