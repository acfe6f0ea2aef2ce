"""Slack bars guests from an app that has the agent view."""

import json
import re

import pytest

from bot.sandbox.workspace import ALICE
from tests.support.commands import touchline


@pytest.mark.parametrize("colleagues", [1, 60])
async def test_doctor_warns_of_a_named_guest_until_the_agent_view_is_gone(world, colleagues):
    members = [world.workspace.add_user(f"Member{number}") for number in range(colleagues)]
    world.workspace.add_group("vendors", [*members, world.workspace.add_user("Gus", is_restricted=True)])
    world.write("touchline.toml", f'askers = ["@vendors", "{ALICE}"]')

    result = await touchline(world.folder, "doctor", env=world.environment())
    assert re.search(r"note +guests +.*1 guest\(s\) through @vendors, but.*--no-agent-view", result.stdout)

    printed = await touchline(world.folder, "manifest", "--no-agent-view")
    world.slack.scopes = json.loads(printed.stdout)["oauth_config"]["scopes"]["bot"]
    assert "guest" not in (await touchline(world.folder, "doctor", env=world.environment())).stdout


@pytest.mark.parametrize(("flags", "has_view"), [([], True), (["--no-agent-view"], False)])
async def test_init_links_to_the_manifest_that_was_asked_for(tmp_path, flags, has_view):
    result = await touchline(tmp_path, "init", "--askers", "everyone", *flags, code=2)
    [link] = re.findall(r"https://api\.slack\.com\S+", result.stdout)
    assert ("agent_view" in link) is has_view
