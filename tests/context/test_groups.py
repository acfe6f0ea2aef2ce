"""How often a group's members are fetched, given that Slack lists groups only 20 times a minute."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from bot.context import people as people_module
from bot.context.people import BUSY_AGE, People
from bot.sandbox.workspace import CAROL
from bot.slack.errors import ThrottledError
from bot.slack.rates import GROUP_LISTS
from bot.storage import keys
from bot.storage.groups import GroupLists
from bot.storage.quota import Quota
from tests.support.claude import call, steps
from tests.support.commands import ONE_AGENT

GROUP = "S1"


class FakeSlack:
    def __init__(self):
        self.members = ["U1"]
        self.calls = 0
        self.is_throttled = False

    async def call_with_retry(self, method, retry_for, /, **arguments):
        self.calls += 1
        await asyncio.sleep(0.01)
        if self.is_throttled:
            assert retry_for == 0, "It would wait for the rate limit"
            raise ThrottledError(30)
        return {"users": self.members}


@pytest.fixture
def slack():
    return FakeSlack()


@pytest.fixture
def replica(slack, database):
    return lambda: People(slack, Quota(database), GroupLists(database))


async def click(people, times=1):
    for _ in range(times):
        await people.load_groups([GROUP], age=0, strictly=True)


async def use_up_quota(database):
    for _ in range(int(GROUP_LISTS.burst)):
        await Quota(database).take(GROUP_LISTS)


async def test_each_click_fetches_the_group_until_quota_is_short(slack, replica):
    people = replica()
    await click(people)
    slack.members = []
    await click(people)
    assert people.groups[GROUP] == set()

    await click(people, times=40)
    assert slack.calls == GROUP_LISTS.burst


async def test_without_quota_a_list_is_still_fetched_once_it_is_too_old(slack, replica, database, monkeypatch):
    people = replica()
    await use_up_quota(database)
    await click(people)
    slack.members = []
    monkeypatch.setattr(people_module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + BUSY_AGE))
    await database.call("DEL", keys.group(GROUP))

    await click(people)
    assert people.groups[GROUP] == set()


async def test_without_quota_threads_and_replicas_share_one_fetch(slack, replica, database):
    first, second = replica(), replica()
    await use_up_quota(database)
    await asyncio.gather(*(click(first) for _ in range(30)))
    await click(second)
    assert (slack.calls, second.groups[GROUP]) == (1, {"U1"})


async def test_a_recent_list_will_do_when_slack_throttles_before_the_estimate_does(slack, replica):
    people = replica()
    await click(people)
    slack.is_throttled = True
    await click(people)
    assert (slack.calls, people.groups[GROUP]) == (2, {"U1"})


async def test_more_clicks_than_slack_would_list_groups_for_hold_up_no_call(world):
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    world.slack.rate_limited = True
    await world.start(f'{ONE_AGENT}approval = "prod"\n[approvals.prod]\napprovers = ["@oncall"]')
    thread = await world.ask("ship")
    card = await thread.card("deploy")
    for _ in range(25):
        await card.click("Approve", CAROL)
    await card.click("Approve")

    await thread.shows("It is live.")
    assert not any(made.error for made in world.slack.called("usergroups.users.list"))
