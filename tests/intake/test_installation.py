"""Which workspace the server is for, and how it starts and stays connected there."""

import pytest

from bot.sandbox.workspace import ALICE, TEAM
from bot.slack.installation import is_for_us
from bot.slack.payloads import Identity
from bot.storage import keys
from tests.support.claude import call, steps
from tests.support.commands import ONE_AGENT, touchline
from tests.support.waiting import eventually

ME = Identity("T1", "E1", "U1", "B1", "https://example.slack.com")


def event(team, installed_in, **fields):
    return {"event": {}, "team_id": team, "authorizations": [{"team_id": installed_in}], **fields}


def click(team, **fields):
    return {"team": team and {"id": team}, "user": {"id": "U2", "team_id": "T2"}, **fields}


@pytest.mark.parametrize(
    ("body", "is_ours"),
    [
        (event("T1", "T1"), True),
        (event("T2", "T1", is_ext_shared_channel=True), True),
        (event("T2", "T2", context_team_id="T1"), True),
        ({"event": {}, "team_id": "T1"}, True),
        (event("T2", "T2"), False),
        (event("T2", "T2", enterprise_id="E1"), False),
        (event("T2", "T2", authorizations=7), False),
        (click("T1"), True),
        (click("T2", view={"app_installed_team_id": "T1"}), True),
        (click(None, enterprise={"id": "E1"}), True),
        (click("T2", enterprise={"id": "E1"}, message={"bot_id": "B1"}), True),
        (click("T2"), False),
        (click("T1", view={"app_installed_team_id": "T2"}), False),
        (click(None, enterprise={"id": "E2"}), False),
        (click("T2", enterprise={"id": "E1"}, message={"bot_id": "B2"}), False),
    ],
)
def test_a_payload_is_ours_by_its_installation_and_not_by_its_author(body, is_ours):
    assert bool(is_for_us(body, ME)) is is_ours


@pytest.mark.parametrize("socket_mode", [False, True])
async def test_another_workspace_and_slack_itself_are_acknowledged_and_start_nothing(world, socket_mode):
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    world.workspace.add_user("Slack", "USLACK")
    await world.start(ONE_AGENT, socket_mode=socket_mode)
    thread = await world.ask("ours")
    card = await thread.card("deploy")

    dispatcher = world.slack.dispatcher
    send = dispatcher.send
    elsewhere = {"team_id": "T0OTHER", "team": {"id": "T0OTHER"}, "authorizations": [{"team_id": "T0OTHER"}]}
    dispatcher.send = lambda payload, attempt=0: send(payload | elsewhere, attempt)
    await world.ask("theirs")
    await card.click("Deny")
    del dispatcher.send
    await world.dm("A notice.", user="USLACK")

    await card.click("Approve", ALICE)
    await thread.shows("It is live.")
    assert len(world.claude.requests) == 2
    assert all(delivery.acknowledged for delivery in dispatcher.deliveries)


async def test_a_token_for_a_whole_organisation_is_refused_with_the_reason(world):
    usual = world.slack.api.auth_test({})
    world.slack.api.auth_test = lambda args: usual | {"team_id": "E1", "is_enterprise_install": True}
    assert usual["team_id"] == TEAM

    result = await touchline(world.folder, "serve", env=world.environment(), code=2)
    assert "whole organisation" in result.stderr


async def test_the_start_waits_out_rate_limits_and_lists_only_the_bots_channels(world):
    for method in ("auth.test", "users.conversations"):
        world.slack.fail(method, 429)
    await world.start(f'{ONE_AGENT}\n[channels."#ops"]')

    assert [made.error for made in world.slack.called("users.conversations")] == ["ratelimited", None]
    assert world.slack.called("conversations.list") == []


@pytest.mark.parametrize(
    ("reason", "is_caught_up"), [("warning", False), ("refresh_requested", False), ("link_disabled", True)]
)
async def test_only_a_socket_that_ends_out_of_routine_is_caught_up(world, world_database, reason, is_caught_up):
    async def recorded():
        return set(await world_database.call("ZRANGE", keys.SOCKETS, 0, -1))

    async def has_two_besides(old):
        now = await recorded()
        return len(now) == 2 and not now & old and now

    await world.start(ONE_AGENT, socket_mode=True)
    old = await eventually(lambda: has_two_besides(set()), "two sockets")
    await world.slack.dispatcher.refresh_sockets(reason)
    await eventually(lambda: has_two_besides(old), "two new sockets")

    has_gaps = await world_database.call("EXISTS", keys.SOCKET_GAPS)
    assert bool(has_gaps or world.slack.called("conversations.history")) is is_caught_up
    await (await world.ask("hello")).shows("Done.")
