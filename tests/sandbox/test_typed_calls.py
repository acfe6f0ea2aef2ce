"""Someone's own config without a key, where the person types each call."""

import re
from pathlib import Path

from bot.sandbox.workspace import ALICE, BOB
from tests.sandbox.running import Sandbox

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")

TEAM = """
askers = ["everyone"]
goalkeepers.checked = { worker = "crew", validator = "reviewer" }
teams.crew = { leader = "lead", members = ["idle", "ops"] }
agents = { lead = {}, idle = {}, reviewer = {}, ops = { tools = ["greet"] } }
tools.greet = { description = "Greet.", command = ["touch", "{name}.greeted"] }
"""


async def test_the_tutorials_calls_are_refused_run_and_held_as_it_says(tmp_path):
    *config, _cases = re.findall(r"^```toml\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE)
    *_, to_zero, to_five, to_twenty = re.findall(r"^@touchline (.*)", TUTORIAL, re.MULTILINE)
    (tmp_path / "touchline.toml").write_text("".join(config))
    replicas = tmp_path / "checkout.replicas"
    replicas.write_text("2\n")

    async with Sandbox(tmp_path, "--config", "touchline.toml", "--real-writes") as sandbox:
        await (await sandbox.ask(to_zero)).shows("Actions: 1 did not run")
        assert replicas.read_text() == "2\n"

        await (await sandbox.ask(to_five)).shows("Actions: 1 ran")
        assert replicas.read_text() == "5\n"

        thread = await sandbox.ask(to_twenty)
        await thread.shows(f"Waiting for <@{BOB}>")
        replicas.write_text("9\n")
        await thread.click("Approve", BOB)
        await thread.shows("The preview changed")
        assert replicas.read_text() == "9\n"
        await thread.click("Approve", BOB)
        await thread.shows("Actions: 1 ran")
        assert replicas.read_text() == "20\n"


async def test_a_typed_call_reaches_the_member_with_its_tool_and_a_mistake_is_explained(tmp_path):
    (tmp_path / "team.toml").write_text(TEAM)

    async with Sandbox(tmp_path, "--config", "team.toml", "--real-writes") as sandbox:
        await (await sandbox.ask("hello")).shows("The config's agents have `greet`")
        await (await sandbox.ask("greet {name: ann}")).shows("The arguments of `greet` are not JSON")
        await (await sandbox.ask("wave {}")).shows("No agent here can call `wave`")

        thread = await sandbox.ask('greet {"name": "ann"}')
        await thread.shows("Stop run")
        await thread.say('greet {"name": "ben"}')
        await thread.shows("ben")
        await thread.click("Approve", ALICE)
        await thread.shows("nothing was checked")

    assert [file.name for file in tmp_path.glob("*.greeted")] == ["ben.greeted"]
    assert "you type the calls" in sandbox.log
