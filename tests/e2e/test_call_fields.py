"""A command learns who asked and who approved, so that the other system's audit can name them."""

import sys

import pytest

from bot.sandbox.workspace import ALICE, BOB, CAROL, OPS
from pipelines.tools import ToolContext, ToolError
from pipelines.tools.command import CommandTool
from pipelines.tools.http import HttpTool
from tests.support.claude import call, steps

CONFIG = f"""
    askers = ["everyone"]
    agents.ops = {{ tools = ["note", "auto_note"] }}
    approvals.two = {{ approvers = ["{BOB}", "{CAROL}"], quorum = 2 }}
    [tools.note]
    command = ["{sys.executable}", "note.py", "{{call.user}}", "{{call.approvers}}", "{{call.channel}}/{{call.thread}}"]
    approval = "two"
    [tools.auto_note]
    command = ["{sys.executable}", "note.py", "{{call.user}}", "{{call.approvers}}"]
    approval = "auto"
"""


async def test_a_command_gets_the_requester_the_approvers_and_the_thread(world):
    world.write("note.py", "import sys; print(sys.argv[1:], file=open('noted', 'a'))")
    world.claude.when("", steps(call("note"), call("auto_note"), "Noted."))
    await world.start(CONFIG)
    thread = await world.ask("note it")
    await thread.click("Approve", user=CAROL)
    await thread.click("Approve", user=BOB)
    await thread.shows("Noted.")

    assert (world.folder / "noted").read_text().splitlines() == [
        str([ALICE, f"{CAROL},{BOB}", f"{OPS}/{thread.ts}"]),
        str([ALICE, ""]),
    ]
    assert "call." not in str(world.claude.requests[0].body["tools"])


def test_any_other_field_of_a_call_is_refused():
    with pytest.raises(ValueError, match=r"\{call.approver\} is not known.*\{call.approvers\}"):
        CommandTool(name="note", command=["echo", "{call.approver}"])
    with pytest.raises(ValueError, match=r"\{call.email\} is not known"):
        HttpTool(name="note", url="https://example.com/", headers={"X-Who": "{call.email}"})


async def test_an_automatic_call_passes_no_approvers_to_a_remote_shell(tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text('#!/bin/sh\necho "$@"\n')
    ssh.chmod(0o755)
    within_a_word = CommandTool(name="note", command=[str(ssh), "web", "note", "--by={call.approvers}"])
    assert (await within_a_word.run({}, ToolContext("call-1"))).text == "web note --by=\n"
    whole_word = CommandTool(name="note", command=[str(ssh), "web", "note", "{call.approvers}", "next"])
    with pytest.raises(ToolError):  # the shell would drop the word, and take the next one for it
        await whole_word.run({}, ToolContext("call-1"))
