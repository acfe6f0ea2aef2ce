"""Calls to a server with OAuth, through a real Redis."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from starlette.responses import Response

from bot.oauth.store import _Replace
from bot.storage import keys
from bot.storage.database import connect
from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError
from pipelines.tools.mcp import McpServer
from tests.support.oauth_server import Tracker, edit_stored, log_in, sign_in_to
from tests.support.processes import RedisServer, free_port
from tests.support.waiting import Hold, eventually


@asynccontextmanager
async def replica(tracker, database, **settings):
    sign_in = sign_in_to(tracker, database, **settings)
    async with McpServer(name="tracker", url=sign_in.url, auth=sign_in, auth_secrets=sign_in.secrets) as server:
        yield server


async def create(server, title):
    return await server.tools()[0].run({"title": title}, ToolContext("call-1"))


def expire(stored):
    stored["tokens"]["expires_at"] = 1


@pytest.fixture
async def server(tracker, database):
    await log_in(tracker, database)
    async with replica(tracker, database) as server:
        yield server


async def test_tokens_are_stored_encrypted_in_one_key_that_never_expires(tracker, database, server):
    tracker.provider.expire_access()
    await create(server, "bug")

    assert await database.call("KEYS", "*oauth*") == [b"{touchline}:oauth:tracker"]
    assert await database.call("TTL", keys.sign_in("tracker")) == -1
    stored = (await database.call("GET", keys.sign_in("tracker"))).decode()
    assert [token for token in tracker.provider.issued if token in stored] == []


@pytest.mark.parametrize("is_legacy", [False, True])
async def test_a_refused_write_is_sent_again_with_a_new_token_and_runs_once(database, is_legacy):
    async with Tracker(is_legacy=is_legacy) as tracker:
        await log_in(tracker, database)
        async with replica(tracker, database) as server:
            definition = server.tools()[0].definition
            tracker.provider.expire_access()

            assert "Created bug." in (await create(server, "bug")).text
            assert server.tools()[0].definition == definition
    assert (tracker.created, tracker.provider.refreshes) == (["bug"], 1)


async def test_a_refused_listing_refreshes_too(tracker, database):
    await log_in(tracker, database)
    tracker.provider.expire_access()

    async with replica(tracker, database) as server:
        assert [tool.name for tool in server.tools()] == ["tracker.create", "tracker.whoami"]


async def test_an_expired_token_is_refreshed_before_it_is_sent(tracker, database, server):
    await edit_stored(tracker, database, expire)
    tracker.provider.expire_access()
    tracker.refused = 0

    await create(server, "bug")

    assert (tracker.refused, tracker.provider.refreshes) == (0, 1)


async def test_a_write_whose_second_sending_gets_no_answer_is_unknown(tracker, server):
    tracker.provider.expire_access()
    tracker.hangs_up = True

    with pytest.raises(OutcomeUnknownError):
        await create(server, "bug")
    assert tracker.created == ["bug"]


async def test_two_replicas_spend_each_refresh_token_once(tracker, database, server):
    async with replica(tracker, database) as other:
        for turn in range(3):
            tracker.provider.expire_access()
            await asyncio.gather(*(create(each, f"{turn}.{n}") for n, each in enumerate([server, other] * 3)))

    assert len(tracker.created) == len(set(tracker.created)) == 18
    assert (tracker.provider.refreshes, tracker.provider.refused_refreshes) == (3, 0)


@pytest.mark.parametrize("is_legacy", [False, True])
async def test_a_call_that_is_cancelled_during_a_refresh_is_not_sent_and_loses_no_token(database, is_legacy):
    async with Tracker(is_legacy=is_legacy) as tracker:
        await log_in(tracker, database)
        async with replica(tracker, database) as server:
            tracker.provider.expire_access()
            hold = tracker.provider.hold = Hold()
            call = asyncio.create_task(create(server, "stopped"))
            await hold.reached()
            call.cancel()
            hold.release()
            await asyncio.wait([call])

            await create(server, "next")

    assert (tracker.created, tracker.provider.refreshes) == (["next"], 1)


async def test_rotated_tokens_outlast_a_redis_outage_during_their_refresh(tracker, world, world_database):
    await log_in(tracker, world_database)
    async with replica(tracker, world_database) as server:
        tracker.provider.expire_access()
        hold = tracker.provider.hold = Hold()
        call = asyncio.create_task(create(server, "bug"))
        await hold.reached()
        world.redis.kill()
        hold.release()
        await eventually(lambda: tracker.tokens_sent == 2, "the new tokens to be sent")
        await asyncio.to_thread(world.redis.start)

        await call

    assert (tracker.created, tracker.provider.refreshes) == (["bug"], 1)


@pytest.fixture
async def cluster():
    port = str(free_port())
    options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1"]
    node = RedisServer("--bind", "127.0.0.1", "--port", port, *options)
    node.start()
    try:
        with node.client() as client:
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            await eventually(lambda: client.execute_command("CLUSTER INFO")["cluster_state"] == "ok", "the cluster")
        async with connect(f"redis+cluster://127.0.0.1:{port}") as database:
            await database.require_durability(allow_volatile=False)
            yield database
    finally:
        node.close()


async def test_a_cluster_keeps_and_refreshes_tokens(tracker, cluster):
    await log_in(tracker, cluster)
    async with replica(tracker, cluster) as server:
        tracker.provider.expire_access()
        await create(server, "bug")

    assert (tracker.created, tracker.provider.refreshes) == (["bug"], 1)


async def test_a_lapse_is_a_certain_failure_that_a_new_login_cures(tracker, database, server):
    tracker.provider.revoke_all()

    for _ in range(2):
        with pytest.raises(ToolError, match=r"nothing ran: its sign-in has lapsed. Run `touchline login tracker`"):
            await create(server, "lost")
    assert tracker.provider.refused_refreshes == 1

    await log_in(tracker, database)
    server.try_now()
    await eventually(lambda: server.auth.problem is None and server.error is None)
    await create(server, "bug")
    assert tracker.created == ["bug"]


async def test_an_outage_of_the_token_endpoint_is_no_lapse(tracker, database, server):
    tracker.provider.expire_access()
    tracker.answers["/token"] = Response(status_code=503)

    with pytest.raises(ToolError, match="nothing ran: its sign-in cannot be read or refreshed just now"):
        await create(server, "lost")
    assert server.auth.problem is None

    tracker.answers.clear()
    await edit_stored(tracker, database, lambda stored: stored["failure"].update(retry_at=1))
    async with replica(tracker, database) as other:
        await create(other, "bug")
    assert tracker.created == ["bug"]


async def test_a_tool_that_needs_another_scope_names_it_and_leaves_the_rest_usable(tracker, server):
    challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="admin"'}
    tracker.answers["create"] = Response(status_code=403, headers=challenge)

    with pytest.raises(ToolError, match=r"lacks the scope admin. Add that to mcp.tracker.scopes"):
        await create(server, "bug")
    assert server.auth.problem is None


async def test_another_key_is_named_and_leaves_the_tokens_alone(tracker, database, server):
    async with replica(tracker, database, key="another key, of 32 or more characters") as other:
        assert "stored with another TOUCHLINE_SECRET_KEY" in other.error

    await create(server, "bug")
    assert tracker.created == ["bug"]


async def test_tokens_are_not_sent_to_a_new_url(tracker, database, server):
    async with Tracker() as moved, replica(moved, database) as other:
        assert other.error == "nobody has signed in to it. Run `touchline login tracker`"
    assert moved.refused == 0


async def test_old_and_new_tokens_are_masked(tracker, server):
    for _ in range(3):
        tracker.provider.expire_access()
        await create(server, "bug")

    assert server.auth_secrets.mask(" ".join(tracker.provider.issued)).split() == ["[secret]"] * 8


async def test_a_replacement_that_is_sent_twice_succeeds_and_a_stale_one_fails(database):
    first = _Replace(sign_in="key", old=b"", new=b"one")
    stale = _Replace(sign_in="key", old=b"", new=b"two")

    assert [await database.run(script) for script in (first, first, stale)] == [1, 1, 0]
