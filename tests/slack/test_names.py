import re
from pathlib import Path

import pytest

from bot.config.load import parse_config
from bot.config.names import channels_named, map_names, people_named
from bot.errors import SetupError
from bot.slack.errors import RefusedError, UnclearError
from bot.slack.names import resolve_names

EVERYWHERE = """
askers = ["@oncall", "everyone"]
tools.remember.askers = ["@Alice"]
mcp.git = { command = ["git"], tools.push.askers = ["@zoé"] }
approvals.prod = { approvers = ["@alice", "U0BOB"], notify = ["dm", "#approvals"] }
channels."#ops".askers = ["@oncall"]
triggers.alerts = { channel = "#ops", bots = ["B1"], owner = "@oncall" }
schedules.weekly = { cron = "0 9 * * 1", channel = "C0OTHER", owner = "@alice", prompt = "Report." }
"""
WORKSPACE = {
    "usergroups.list": [{"id": "S0ONCALL", "handle": "oncall"}],
    "users.list": [
        {"id": "U0ALICE", "name": "alice", "profile": {"display_name": "boss"}},
        {"id": "U0ZOE", "name": "zoe\u0301"},
        {"id": "U0MALLORY", "name": "oncall", "profile": {"display_name": "alice"}},
        {"id": "U0GONE", "name": "gone", "deleted": True},
        {"id": "U0SAM1", "name": "sam"},
        {"id": "U0SAM2", "name": "sam"},
    ],
    "users.conversations": [{"id": "C0OPS", "name": "ops"}],
    "conversations.list": [{"id": "C0OPS", "name": "ops"}, {"id": "C0APPROVALS", "name": "approvals"}],
}


class Lists:
    def __init__(self, refusals=None):
        self.refusals, self.asked = refusals or {}, []

    async def pages(self, method, key, **arguments):
        self.asked.append(method)
        if method in self.refusals:
            raise RefusedError(self.refusals[method])
        return WORKSPACE[method]


def parse(text):
    return parse_config(text, Path())


async def test_every_name_becomes_an_id():
    config = await resolve_names(parse(EVERYWHERE), Lists())
    assert people_named(config) == {"S0ONCALL", "U0ALICE", "U0ZOE", "U0BOB"}
    assert not re.search('"[@#]', config.model_dump_json())
    assert config.askers == ["S0ONCALL", "everyone"]
    assert config.approvals["prod"].notify == ["dm", "C0APPROVALS"]
    assert config.channel("C0OPS").askers == ["S0ONCALL"]
    assert (config.schedules["weekly"].owner, config.triggers["alerts"].channel) == ("U0ALICE", "C0OPS")


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ('askers = ["U1", "everyone"]\nchannels.C1 = {}', []),
        ('askers = ["@oncall"]', ["usergroups.list"]),
        ('channels."#ops" = {}', ["users.conversations"]),
        ('channels."#approvals" = {}', ["users.conversations", "conversations.list"]),
    ],
)
async def test_slack_is_asked_no_more_than_is_needed(text, asked):
    lists = Lists()
    await resolve_names(parse(text), lists)
    assert lists.asked == asked


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('askers = ["@oncal"]', 'did you mean "@oncall"?'),
        ('askers = ["@boss"]', "display name, which anyone can take, so write the id (U0ALICE)"),
        ('askers = ["@gone"]', "no user group or username"),
        ('askers = ["@sam"]', "could be U0SAM1 or U0SAM2"),
        ('channels."#opps" = {}', 'did you mean "#ops"?'),
        ('channels."#ops" = {}\nchannels.C0OPS = {}', "are the same channel"),
    ],
)
async def test_a_doubtful_name_grants_nothing(text, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        await resolve_names(parse(text), Lists())


async def test_a_workspace_without_groups_still_has_users():
    config = await resolve_names(parse('askers = ["@alice"]'), Lists({"usergroups.list": "plan_upgrade_required"}))
    assert config.askers == ["U0ALICE"]


async def test_a_group_that_cannot_be_seen_is_not_taken_for_a_user():
    with pytest.raises(SetupError, match="add usergroups:read"):
        await resolve_names(parse('askers = ["@oncall"]'), Lists({"usergroups.list": "missing_scope"}))


async def test_channels_are_found_though_slack_refuses_to_list_the_bots_own():
    config = await resolve_names(parse('channels."#ops" = {}'), Lists({"users.conversations": "missing_scope"}))
    assert list(config.channels) == ["C0OPS"]


async def test_a_list_that_never_comes_is_explained():
    class Down:
        async def pages(self, method, key, **arguments):
            raise UnclearError("HTTP 503")

    with pytest.raises(SetupError, match=r"no answer to usergroups\.list \(HTTP 503\)"):
        await resolve_names(parse('askers = ["@oncall"]'), Down())


def test_mapping_covers_ids_too_and_leaves_the_original_alone():
    config = parse(EVERYWHERE)
    mapped = map_names(config, lambda who: "U1", lambda where: "C1")
    assert (people_named(mapped), channels_named(mapped)) == ({"U1"}, {"C1"})
    assert mapped.approvals["prod"].approvers == ["U1"]
    assert channels_named(config) == {"#ops", "#approvals", "C0OTHER"}
    assert config == parse(EVERYWHERE)
