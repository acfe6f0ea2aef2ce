"""Whole servers, with an MCP server that needs a sign-in."""

import json
from textwrap import dedent

from bot.storage import keys
from pipelines.tools.mcp import McpServer
from tests.sandbox.running import Sandbox
from tests.support.claude import call, steps
from tests.support.commands import touchline
from tests.support.oauth_server import KEY, edit_stored, log_in, sign_in_to
from tests.support.waiting import Hold, eventually

ENV = {"TOUCHLINE_SECRET_KEY": KEY}


def config(tracker):
    return f"""
        askers = ["everyone"]
        agents.ops = {{ instructions = "You track.", tools = ["tracker.*"] }}
        [mcp.tracker]
        url = "{tracker.url}"
        auth = "oauth"
        tools.whoami.effect = "read"
    """


async def test_serve_needs_the_key(world, tracker):
    world.write("touchline.toml", config(tracker))

    result = await touchline(world.folder, "serve", env=world.environment(), code=2)

    assert "TOUCHLINE_SECRET_KEY is not set" in result.stderr


async def test_a_missing_sign_in_is_named_in_the_thread_and_a_login_needs_no_restart(world, world_database, tracker):
    world.claude.when("You track", "I have no tools.")
    await world.start(config(tracker), env=ENV)
    thread = await world.ask("file a bug")
    await thread.shows("I cannot use tracker: nobody has signed in to it. Run `touchline login tracker`.")
    await thread.shows("I have no tools.")
    assert thread.text.count("I cannot use") == 1

    await log_in(tracker, world_database)

    async def is_offered():
        thread = await world.ask("and now?")
        await thread.shows("I have no tools.")
        return thread if "Create an issue." in json.dumps(world.claude.asked()[-1].body) else None

    await eventually(lambda: tracker.listings, "the tools to be listed")
    await eventually(is_offered, "the tools to be offered")
    assert "I cannot use" not in (await is_offered()).text


async def test_a_refresh_keeps_a_card_valid_on_any_replica_and_leaks_no_token(world, world_database, tracker):
    world.claude.when("You track", steps(call("tracker__whoami"), call("tracker__create", title="bug"), "Filed."))
    await log_in(tracker, world_database)
    await world.start(config(tracker), replicas=2, env=ENV)
    tracker.provider.expire_access()
    thread = await world.ask("file a bug")
    await thread.card("create")

    tracker.provider.expire_access()
    world.server.kill()
    await thread.click("Approve", on="create")
    await thread.shows("Filed.")

    assert tracker.created == ["bug"]
    assert (tracker.provider.refreshes, tracker.provider.refused_refreshes) == (2, 0)
    told = json.dumps([request.body for request in world.claude.asked()])
    assert "You are [secret], and may refresh with [secret]." in told
    logs = [await world_database.call("LRANGE", key, 0, -1) for key in await world_database.call("KEYS", "*:log")]
    everything = f"{told} {logs} {[each.args for each in world.slack.calls]} {[each.log for each in world.replicas]}"
    assert [token for token in tracker.provider.issued if token in everything] == []


async def test_a_lapse_under_an_open_card_is_named_and_nothing_runs(world, world_database, tracker):
    world.claude.when("You track", steps(call("tracker__create", title="bug"), "It failed."))
    await log_in(tracker, world_database)
    await world.start(config(tracker), env=ENV)
    thread = await world.ask("file a bug")
    await thread.card("create")
    tracker.provider.revoke_all()

    await thread.click("Approve", on="create")

    await thread.shows("I cannot use tracker: its sign-in has lapsed. Run `touchline login tracker`.")
    await world.claude.hears("nothing ran")
    assert tracker.created == []


async def kill_a_replica_during_a_refresh(world, database, tracker):
    """Leaves the refresh token spent, its successor lost, and the dead replica's lock run out."""
    world.claude.when("You track", steps(call("tracker__whoami"), "Done."))
    await log_in(tracker, database)
    await world.start(config(tracker), env=ENV)
    tracker.provider.expire_access()
    hold = tracker.provider.hold = Hold()
    await world.ask("who are you?")
    await hold.reached()
    world.server.kill()
    hold.release()
    assert await database.call("TTL", keys.sign_in("tracker")) == -1
    await edit_stored(tracker, database, lambda stored: stored["lock"].update(expires_at=1))


async def test_another_replica_finishes_a_killed_ones_refresh_if_the_service_allows(world, world_database, tracker):
    tracker.provider.allows_reuse = True
    await kill_a_replica_during_a_refresh(world, world_database, tracker)

    async with McpServer(name="tracker", url=tracker.url, auth=sign_in_to(tracker, world_database)) as server:
        assert (server.error, tracker.provider.refreshes) == (None, 2)


async def test_tokens_that_died_with_a_replica_are_a_lapse(world, world_database, tracker):
    await kill_a_replica_during_a_refresh(world, world_database, tracker)

    async with McpServer(name="tracker", url=tracker.url, auth=sign_in_to(tracker, world_database)) as server:
        assert server.error == "its sign-in has lapsed. Run `touchline login tracker`"


async def test_a_thread_is_not_told_of_a_server_that_its_agents_lack(world, tracker):
    world.claude.when("You chat", "Hello.")
    await world.start(f'entry = "chat"\nagents.chat.instructions = "You chat."\n{dedent(config(tracker))}', env=ENV)

    thread = await world.ask("hi")

    await thread.shows("Hello.")
    assert "tracker" not in thread.text


async def test_the_sandbox_starts_and_says_that_it_has_no_sign_in(world, tracker):
    world.claude.when("You track", "I have no tools.")
    world.write("team.toml", config(tracker))

    async with Sandbox(world.folder, "--config", "team.toml", **world.claude.environment(), **ENV) as sandbox:
        await (await sandbox.ask("file a bug")).shows("I cannot use tracker: the sandbox has no sign-ins")
        notes = (await sandbox.view())["notes"]

    assert "The MCP server tracker needs a sign-in, which the sandbox lacks, so its tools are missing." in notes
    assert tracker.refused == 0
