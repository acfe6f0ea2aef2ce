import os

import pytest

from bot.tools.read_runbook import runbook_tool
from pipelines.tools import ToolContext, ToolError
from tests.support.claude import call, steps


@pytest.fixture
def read(tmp_path):
    folder = tmp_path / "runbooks"
    (folder / "db").mkdir(parents=True)
    (folder / ".data").mkdir()
    (tmp_path / "outside.md").write_text("# Private")
    (folder / "db" / "café.md").write_bytes("\ufeff# Disque plein\r\n\r\nVidez-le.\r\n".encode())
    (folder / "front.md").write_text('---\ntitle: "Failover"\n---\nPromote it.')
    (folder / "untitled.md").write_text("Just do it.")
    (folder / ".data" / "mounted.md").write_text("# Mounted")
    (folder / "keys.env").write_text("# Private")
    links = {"mounted.md": ".data/mounted.md", "out.md": "../outside.md", "up": "..", "loop.md": "loop.md"}
    for name, target in (links | {"keys.md": "keys.env", "gone.md": "nowhere.md"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    tool = runbook_tool(folder)

    async def read(**arguments):
        return (await tool.run(tool.check(arguments), ToolContext("call"))).text

    return read


async def test_runbooks_are_listed_by_title_and_read_as_people_save_them(read):
    listed = ["db/café.md: Disque plein", "front.md: Failover", "mounted.md: Mounted", "untitled.md: untitled"]
    assert (await read()).splitlines() == listed
    assert await read(name="db/café.md") == "# Disque plein\n\nVidez-le.\n"


async def test_nothing_but_the_folders_own_markdown_can_be_read(read, tmp_path):
    outside = ["../outside.md", str(tmp_path / "outside.md"), "out.md", "up/outside.md", "db/../../outside.md"]
    for name in [*outside, "keys.env", "keys.md", "loop.md", "pipe.md", "db", "a\0.md"]:
        with pytest.raises(ToolError, match="There is no runbook"):
            await read(name=name)


async def test_an_agent_reads_its_runbooks_without_approval(world):
    world.write("books/disk.md", "# A full disk\n\nDelete the old logs.")
    world.claude.when("", steps(call("read_runbook"), call("read_runbook", name="disk.md"), "Follow it."))
    await world.start('[agents.ops]\nrunbooks = "books"')
    await (await world.ask("the disk is full")).shows("Follow it.")
    assert [request.last for request in world.claude.requests[1:]] == [
        "disk.md: A full disk",
        "# A full disk\n\nDelete the old logs.",
    ]
