"""A folder, its patch, and the same folder built again."""

import os
import random
import re
import shlex

import pytest

from bot.config.schema import Config, WorkspaceTable
from bot.thread.inputs import ThreadId
from bot.workspaces.folders import Snapshot
from bot.workspaces.service import Workspaces
from pipelines.tools.base import ToolError
from tests.support.repositories import FILES, git

LIST_ALL = r"""
find . -name .git -prune -o \( -type f -o -type l \) -printf '%y %p %l ' -perm -u+x -printf 'x' | tr ' ' '\n' | sort
find . -name .git -prune -o -type f -exec sha1sum {} + | sort
"""
NAMES = [
    "a",
    "b c",
    "dir/é",
    "dir/sub/x",
    "-n",
    'q"uote',
    "line\nbreak",
    "tab\tbed",
    "dir",
    ".gitattributes",
    "crlf.txt",
]


def random_command(rng):
    name = shlex.quote("./" + rng.choice(NAMES))
    content = "".join(rng.choice([r"\0", r"\r\n", r"\n", r"\xff", "word ", "$Id$"]) for _ in range(rng.randrange(8)))
    make = f'rm -rf {name}; mkdir -p "$(dirname {name})"'
    return rng.choice(
        [
            f"{make}; printf '{content}' > {name}",
            f"{make}; ln -s /etc/passwd {name}",
            f"chmod +x {name}",
            f"rm -rf {name}",
        ]
    )


async def test_whatever_commands_do_a_rebuilt_folder_has_the_same_files(bench):
    await bench.open(FILES | {".gitattributes": "* text=auto eol=crlf ident\n", "crlf.txt": "$Id$\n"})
    rng = random.Random(16)
    for _ in range(8):
        await bench.run("\n".join(random_command(rng) for _ in range(6)))
        before = await bench.run(LIST_ALL)
        await bench.rebuild()
        assert await bench.run(LIST_ALL) == before
    assert bench.snapshot.patch


async def test_a_command_s_own_git_works_and_has_no_say_in_the_patch(bench):
    await bench.open()
    assert (
        await bench.run("echo 10 > price.txt; git status --short; git log --format=%s") == " M price.txt\nSome work\n"
    )
    changed = bench.snapshot
    await bench.run(
        """
        git commit -qam Mine; git update-index --assume-unchanged price.txt; echo price.txt >> .git/info/exclude
        git config core.fsmonitor 'touch planted'; git config filter.x.clean 'touch planted'
        echo '* filter=x' > .git/info/attributes
        mkdir .git/hooks; echo 'touch planted' > .git/hooks/post-index-change; chmod +x .git/hooks/*
        """
    )
    assert await bench.run("ls; ls /run") == "check.sh\nprice.txt\ninput\nobjects\n"
    await bench.run("rm -rf .git")
    assert bench.snapshot == changed


async def test_setup_runs_once_and_its_work_is_in_every_folder_but_in_no_patch(bench):
    setup = "mkdir 'built [1]'; echo $RANDOM$RANDOM$WORD > 'built [1]/id'; echo changed > price.txt"
    await bench.open(setup=["bash", "-c", setup], env={"WORD": "-plain"})
    first = await bench.run("cat built*/id price.txt; git status --short")
    assert first.endswith("-plain\n9\n")
    await bench.run("echo more > 'built [1]/id'")
    assert not bench.snapshot.patch
    await bench.rebuild()
    assert await bench.run("cat built*/id price.txt") == first


async def test_work_under_a_name_that_setup_made_is_kept_once_gitignore_says_so(bench):
    await bench.open(setup=["sh", "-c", "mkdir made; echo setup | tee made/a > lock"])
    await bench.run("echo mine | tee made/b > lock")
    assert not bench.snapshot.patch
    assert await bench.run("grep / .git/info/exclude") == "/lock\n/made/\n"
    await bench.run(r"printf '!/lock\n!/made\n' > .gitignore")
    await bench.rebuild()
    assert await bench.run("cat lock made/*") == "mine\nsetup\nmine\n"


async def test_whether_a_file_is_ignored_does_not_depend_on_earlier_commands(bench):
    await bench.open()
    await bench.run("echo junk > cache; mv price.txt .git/aside")
    await bench.run(r"printf 'cache\nprice.txt\n' > .gitignore; mv .git/aside price.txt")
    assert re.findall(rb"diff --git a/(\S+)", bench.snapshot.patch) == [b".gitignore"]


async def test_a_setup_that_fails_says_why_and_leaves_nothing_behind(bench):
    with pytest.raises(ToolError, match=r"(?s)its setup `sh -c .*` failed with exit code 3.\nno such package"):
        await bench.open(setup=["sh", "-c", "echo no such package; exit 3"])
    assert not list(bench.disk.templates.iterdir())


async def test_the_check_sees_the_patch_but_no_ignored_file_and_changes_nothing(bench):
    await bench.open(check=["sh", "-c", "cat price.txt; touch made; test ! -e helper"])
    await bench.run("echo 10 > price.txt; echo helper > .gitignore; touch helper")
    assert (await bench.workspace.check(bench.snapshot)).endswith("passed.\n10")
    assert "made" not in await bench.run("ls")


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("head -c 26M /dev/zero > big", "would pass 25 MB"),
        ("truncate -s 900M huge", "would pass 25 MB"),
        ("git clone -q . inner", "a repository inside this one"),
        ("mkdir .GIT; touch .GIT/config", "invalid path"),
        ("mkdir shut; touch shut/work; chmod 000 shut", "Permission denied"),
        ("mkdir shut; touch shut/work; chmod 644 shut", "Permission denied"),
    ],
)
async def test_changes_that_cannot_be_kept_are_refused_with_the_reason(bench, command, why):
    await bench.open()
    with pytest.raises(ToolError, match=why):
        await bench.run(command)


async def test_only_a_plain_file_in_the_folder_can_be_read(bench, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    await bench.open()
    await bench.run(f"ln -s {tmp_path}/private.txt out; ln -s /etc/passwd jail; ln -s price.txt in; mkfifo pipe")
    assert await bench.folder.read("in") == await bench.folder.read("/workspace/price.txt") == b"9\n"
    for path in ("out", "jail", "pipe", ".", "../run/git/config", "missing"):
        with pytest.raises(ToolError, match="cannot be shared"):
            await bench.folder.read(path)


async def test_a_shallow_repository_and_a_base_that_its_branch_has_left_behind_both_work(bench, tmp_path):
    await bench.open()
    bench.origin.commit({"price.txt": "11\n"})
    git(tmp_path, "clone", "-q", "--bare", "--depth=1", f"file://{bench.origin.path}", "shallow.git")
    bench.disk.root.rename(tmp_path / "lost")
    await bench.rebuild()
    assert await bench.run("cat price.txt") == "9\n"

    bench.origin.path.rename(tmp_path / "old.git")
    (tmp_path / "shallow.git").rename(bench.origin.path)
    bench.disk.root.rename(tmp_path / "lost again")
    head = await bench.workspace.repository.head("main")
    bench.snapshot = Snapshot(head.commit, await bench.workspace.repository.tree_of(head.commit), b"")
    await bench.rebuild()
    assert await bench.run("cat price.txt; git log --format=%s") == "11\nSome work\n"


async def test_idle_folders_old_templates_and_what_a_dead_process_left_are_removed(tmp_path):
    (tmp_path / "kept.txt").write_text("kept")
    config = Config(entry="", workspaces={"scratch": WorkspaceTable()})
    dead, live = (Workspaces(config, tmp_path, tmp_path / "data") for _ in range(2))
    slots = []
    for number, workspaces in enumerate([dead, live, live]):
        workspace = workspaces.by_name["scratch"]
        head = await workspace.repository.head(None)
        async with workspaces.turn(ThreadId("T", "C", str(number)), "scratch") as slot:
            tree = await workspace.repository.tree_of(head.commit)
            slot.folder = await workspace.build_folder(Snapshot(head.commit, tree, b""))
            await workspace.run_command(slot.folder, f"ln -s {tmp_path} out; mkdir -m 0 shut", slot.folder.path, 60)
        slots.append(slot)
    paths = [slot.folder.path for slot in slots]
    [template] = live.disk.templates.iterdir()
    os.utime(paths[0].parent, (0, 0))
    os.utime(template, (0, 0))
    slots[1].used_at = 0

    await live.tidy()

    assert [path.exists() for path in (*paths, template)] == [False, False, True, False]
    assert not list(paths[2].with_name("trash").iterdir())
    assert (tmp_path / "kept.txt").exists()
