"""A patch in the server's clone, and what its approver is told of it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.slack.text import visible
from bot.workspaces import diffs
from bot.workspaces.workspace import describe_diff
from pipelines.tools.base import ToolError
from pipelines.tools.results import Secrets
from tests.support.repositories import FILES


async def described(bench, patch=None, secrets=()):
    base, tree, own_patch = bench.snapshot
    async with bench.workspace.repository.draft(base) as draft:
        await draft.apply(base, patch or own_patch, tree)
        return await describe_diff(draft, base, tree, Secrets(secrets).mask)


def adding(path):
    return (
        f"diff --git a/{path} b/{path}\nnew file mode 100755\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n".encode()
    )


async def test_every_binary_file_link_and_mode_is_named_however_many_other_files_there_are(bench):
    await bench.open(FILES | {"old.bin": b"\0", "plain": "x\n"})
    await bench.run(
        r"""
        for n in $(seq 40); do echo $n > a$n.txt; printf '\0%s' $n > z$n.bin; done
        chmod +x check.sh; rm old.bin plain; ln -s /etc/passwd plain; ln -s .. up; echo hi > $'run\nme'; chmod +x run*
        """
    )
    diff = await described(bench)
    lines = diff.summary.split("\n")
    assert lines[0] == "85 files, +43 −1"
    assert lines[-1] == "… and 25 more text file(s)"
    assert {
        *(f"⚠ added, binary, so its content is not shown: z{n}.bin" for n in range(1, 41)),
        "⚠ deleted, binary, so its content is not shown: old.bin",
        "⚠ changed, mode from plain file to executable, +0 −0: check.sh",
        "⚠ changed, mode from plain file to link, +1 −1: plain",
        "⚠ added, link, +1 −0: up",
        "⚠ added, executable, +1 −0: run<U+000A>me",
    } <= set(lines)
    assert "+/etc/passwd" in diff.text


async def test_attributes_hide_no_lines_and_unseen_characters_and_masks_are_pointed_out(bench):
    await bench.open(FILES | {".gitattributes": "price.txt -diff\n"})
    await bench.run(r"echo '* binary' > .gitattributes; printf '10\r\na\u202eb\xff hunter22\n' > price.txt")
    diff = await described(bench, secrets=["hunter22"])
    assert "-9\n+10␍\n+a<U+202E>b<0xFF> [secret]\n" in diff.text
    assert "value of a secret" in diff.summary
    assert "cannot be seen" in diff.summary


async def test_a_patch_can_change_nothing_but_a_tree_and_only_the_logged_one(bench, tmp_path):
    await bench.open()
    clone = bench.workspace.repository.objects.parent
    before = sorted(clone.rglob("*"))
    for path in (".git/hooks/pre-push", "../escaped", ".GIT/config", "git~1/config"):
        with pytest.raises(ToolError, match="invalid path"):
            await described(bench, adding(path))
    with pytest.raises(ToolError, match="give the tree"):
        await described(bench, adding("hooks/pre-push"))

    await bench.run("echo unapproved > notes.txt")
    assert "+unapproved" in (await described(bench)).text
    assert sorted(clone.rglob("*")) == before  # every thread's jail can read it
    assert not list(tmp_path.rglob("escaped"))


async def test_a_diff_that_nobody_could_review_is_refused(bench):
    await bench.open()
    await bench.run("seq 900000 > numbers.txt")
    with pytest.raises(ToolError, match="over 5 MB"):
        await described(bench)
    with pytest.raises(ToolError, match="301 binary files"):
        diffs.describe([diffs.Change("a", "000000", "100644", None)] * 301, b"", str)
    with pytest.raises(ToolError, match="submodule"):
        diffs.describe([diffs.Change("a", "000000", "160000", (1, 0))], b"", str)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.binary() | st.text().map(str.encode))
def test_written_out_text_has_nothing_left_to_hide_and_keeps_its_lines(content):
    text = diffs.written_out(content.decode(errors="surrogateescape"))
    assert all(visible(character) == character for character in text.replace("\t", ""))
    assert text.encode().count(b"\n") == content.count(b"\n")
