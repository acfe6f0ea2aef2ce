"""A thread's own folder, and a push of exactly the tree on its card."""

import shutil

import psutil

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import OPS, TEAM
from bot.storage.keys import ThreadKeys
from bot.thread.inputs import ThreadId
from tests.support.claude import Held, assign, call, steps
from tests.support.commands import rows, touchline
from tests.support.repositories import GitServer, Origin, bash, git, push
from tests.support.timers import end_leases, restart_without_waiting
from tests.support.waiting import eventually

DONE = "That is all."
FIX = "echo 10 > price.txt"
SHOP = """
askers = ["everyone"]
[workspaces.shop]
repo = "shop.git"
check = ["sh", "check.sh"]
[agents.coder]
instructions = "You code."
workspace = "shop"
tools = ["push_changes"]
"""
CREW = """
[teams.crew]
leader = "lead"
members = ["coder", "other"]
[agents.lead]
instructions = "You lead."
[agents.other]
instructions = "You meddle."
workspace = "shop"
tools = ["push_changes"]
"""


def works(world, *replies, agent="You code."):
    world.claude.when(agent, steps(*replies, DONE))


def together(*replies):
    return Reply(calls=[each for reply in replies for each in reply.calls])


def results(world, agent="You code."):
    return world.claude.asked(agent)[-1].results


def is_sleeping(seconds):
    return any(each.info["cmdline"] == ["sleep", seconds] for each in psutil.process_iter(["cmdline"]))


async def lose_the_machine(world):
    world.server.kill()
    end_leases(world, world.server)
    shutil.rmtree(world.folder / ".touchline")
    await world.server.start()


async def test_a_fix_is_checked_shown_and_pushed_and_a_second_push_adds_to_its_branch(world):
    origin = Origin(world.folder)
    server = GitServer(origin, "literal-password")
    await server.start()
    await world.start(SHOP.replace("shop.git", server.address("literal-password")))
    look = bash("grep -rs literal-pass[w]ord /workspace /run /proc/*/environ /proc/*/cmdline; git remote -v")
    works(world, push(), bash("echo 11 > price.txt"), push(), look, together(bash("sleep 0.1"), bash(FIX), push()))
    thread = await world.ask("mend it")
    card = await thread.card("-9\n+10")
    assert "The check passed" in card.text
    assert len(thread.cards) == 1
    assert not origin.branches
    await card.click("Approve")
    await thread.shows(DONE)
    empty, _, failed, found, *_ = results(world)
    assert "nothing to push" in empty
    assert "The price is wrong" in failed
    assert found == "The command succeeded, with no output."

    origin.commit({"later.txt": "The thread keeps its base.\n"})
    works(world, push("Again"), bash("seq 500 > list.txt"), push("Add a list"))
    await thread.ask("and a list")
    card = await thread.card("on top of this thread's last push", label="Approve")
    assert "price.txt" not in card.text
    assert "only the start of the diff" in card.text
    await card.click("Edit")
    await world.submit({"title": "Add the list"})
    await thread.shows(DONE, times=2)
    assert "the same as in this thread's last push" in results(world)[-3]
    assert origin.subjects() == ["Mend the price", "Add the list"]
    assert origin.git("ls-tree", "--name-only", *origin.branches).split() == ["check.sh", "list.txt", "price.txt"]
    [file] = [file for message in thread.messages for file in message.get("files", ())][:1]
    assert (file["name"], world.workspace.contents[file["id"]][-5:]) == ("changes.diff", b"+500\n")

    audit = rows(await touchline(world.folder, "audit", "--format", "jsonl", env=world.environment()))
    assert "+500" in [row for row in audit if row["approved_by"]][-1]["preview"]
    with world.redis.client() as client:
        log = client.lrange(ThreadKeys.of(ThreadId(TEAM, OPS, thread.ts)).log, 0, -1)
    on_disk = [path.read_bytes() for path in (world.folder / ".touchline").rglob("*") if path.is_file()]
    assert "literal-password" not in str([log, world.slack.calls, world.server.log, on_disk])
    await server.close()


async def test_what_changes_while_the_card_is_open_is_not_pushed_even_from_another_machine(world):
    origin = Origin(world.folder)
    await world.start(SHOP + CREW)
    meddling = Held(together(bash("echo 99 > price.txt"), bash("echo 10 > price.txt; touch a"), bash("touch b")))
    works(world, assign(coder="Mend it.", other="Meddle."), agent="You lead.")
    works(world, bash(FIX), push())
    works(world, meddling, push("Meddle"), agent="You meddle.")
    thread = await world.ask("mend it")
    await thread.card("Mend the price")
    meddling.release()
    await thread.card("Meddle")
    await lose_the_machine(world)

    await thread.click("Approve", on="Mend the price")
    await world.claude.hears("those later changes were not pushed")
    await thread.click("Approve", on="Meddle")  # its diff was against the base, which is no longer the branch's end
    await world.claude.hears("has changed since this diff was made")
    assert origin.subjects() == ["Mend the price"]
    assert origin.git("diff", "--name-only", "main", *origin.branches).split() == ["price.txt"]
    assert origin.pushed("price.txt") == "10\n"


async def test_a_denial_covers_the_diff_that_was_denied_and_no_other(world):
    origin = Origin(world.folder)
    await world.start(SHOP)
    works(world, bash(f"{FIX}; echo stray > notes"), push(), push(), bash("mv notes kept"), push())
    thread = await world.ask("mend it")
    await thread.click("Deny", on="notes")
    card = await thread.card("kept", label="Approve")
    assert "decided earlier" in results(world)[2]
    await card.click("Approve")
    await thread.shows(DONE)
    assert origin.git("diff", "--name-only", "main", *origin.branches).split() == ["kept", "price.txt"]


async def test_a_crash_in_the_push_adds_no_second_commit_and_nobody_else_s_work_is_undone(world):
    origin = Origin(world.folder)
    origin.hook("post-receive", "sleep 7003.5")
    await world.start(SHOP)
    works(world, bash(FIX), push())
    thread = await world.ask("mend it")
    await thread.click("Approve")
    await eventually(lambda: is_sleeping("7003.5"), "the push to land")
    await lose_the_machine(world)
    origin.hook("post-receive", "")
    await thread.click("Run again")
    await thread.shows(DONE)
    assert origin.subjects() == ["Mend the price"]
    assert "Pushed the commit" in results(world)[-1]

    origin.hook("pre-receive", "echo The branch is frozen; exit 1")
    works(world, bash("touch more"), push("More"))
    await thread.ask("more")
    await thread.click("Approve", on="More")
    await thread.shows("Failed, with no effect")
    await thread.shows(DONE, times=2)
    assert "The branch is frozen" in results(world)[-1]

    origin.hook("pre-receive", "")
    [branch] = origin.branches
    git(origin.checkout, "pull", "-q", origin.path, branch)
    origin.commit({"theirs.txt": "x\n"}, branch)
    await thread.ask("try again")
    await thread.shows(DONE, times=3)
    assert "Someone else has pushed" in results(world)[-1]


async def test_a_command_that_is_stopped_undone_or_cut_short_leaves_no_half_of_its_changes(world):
    Origin(world.folder)
    (world.folder / "flags").mkdir()
    await world.start(SHOP.replace("[agents", 'mounts = ["flags"]\n[agents'))
    works(world, bash("echo one > notes"), bash("echo stopped >> notes; sleep 7004.5"))
    thread = await world.ask("begin")
    await eventually(lambda: is_sleeping("7004.5"), "the command to start")
    await thread.ask("stop")
    await eventually(lambda: not is_sleeping("7004.5"), "the command to end")

    too_big = bash("echo undone >> notes; truncate -s 200M big")
    cut_short = bash(f"echo two >> notes; test -e {world.folder}/flags/go || sleep 7004.5")
    world.claude.when("You code.", too_big, cut_short, bash("echo three >> notes"), bash("cat notes; ls"), DONE)
    await thread.ask("go on")
    await eventually(lambda: is_sleeping("7004.5"), "the command to start")
    (world.folder / "flags/go").touch()
    await restart_without_waiting(world)
    await thread.shows(DONE)
    assert not is_sleeping("7004.5")
    undone, again, _, listing = results(world)[-4:]
    assert "changes were undone" in undone
    assert "The folder was rebuilt" in again
    assert listing.split() == ["one", "two", "three", "check.sh", "notes", "price.txt"]

    works(world, bash("echo sleep 7004.5 > check.sh"), push())
    await thread.ask("push it")
    await eventually(lambda: is_sleeping("7004.5"), "the check to start")
    await thread.ask("stop")
    await eventually(lambda: not is_sleeping("7004.5"), "the check to end")
    assert not thread.cards

    keys = ThreadKeys.of(ThreadId(TEAM, OPS, thread.ts))
    with world.redis.client() as client:
        assert (client.hlen(keys.patches), client.ttl(keys.patches)) == (2, -1)  # the latest, and the one before it
        await eventually(lambda: not client.hget(keys.meta, "owner"), "the thread to park")
        await touchline(world.folder, "runs", "forget", f"{OPS}:{thread.ts}", env=world.environment())
        assert not client.exists(keys.patches)


async def test_a_scratch_folder_reads_the_thread_s_data_and_shares_a_result(world):
    await world.start(SHOP.replace('repo = "shop.git"\n', "").replace('"push_changes"', ""))
    sheet = "".join(f"row {number},{number}\n" for number in range(20_000)).encode()
    total = bash("ls /data; touch /data/x; awk -F, '{ sum += $2 } END { print sum }' /data/* > total.txt")
    works(world, total, call("share_file", path="total.txt"))
    thread = await world.ask("add it up")
    await thread.shows(DONE)
    shared = await thread.ask("of this", attach={"q1/q2.csv": sheet})
    await thread.shows(DONE, times=2)
    assert results(world)[-2].startswith("data_1-total.txt\ndata_2-q1_q2.csv\n")
    assert "Read-only" in results(world)[-2]
    file = [file for message in thread.messages for file in message.get("files", ())][-1]
    assert (file["name"], world.workspace.contents[file["id"]]) == ("total.txt", b"199990000\n")

    await thread.delete(shared)
    works(world, bash("ls /data/*.csv /workspace"))
    await thread.ask("and now?")
    await thread.shows(DONE, times=3)
    assert "No such file" in results(world)[-1]
    await (await world.ask("in another thread")).shows(DONE)
    assert "total.txt" not in results(world)[-1]


async def test_a_goalkeeper_runs_the_workspace_s_check_and_an_aside_gets_none_of_its_tools(world):
    Origin(world.folder)
    keeper = '[goalkeepers.g]\nworker = "coder"\nvalidator = "judge"\ncheck = "shop.check"\n'
    await world.start(SHOP + keeper + '[agents.judge]\ninstructions = "You judge."\n')

    def code(request):
        if "tell_team" in request.tools:
            return f"I have {sorted(request.tools)}."
        has_failed = "The price is wrong" in request.text
        return steps(bash(FIX), push(), DONE)(request) if has_failed else "It needs no change."

    world.claude.when("You code.", code)
    world.claude.when("You judge.", "verdict: pass")
    thread = await world.ask("mend it")
    await thread.card("+10")
    await thread.ask("what can you do?")
    await thread.shows("I have ['read_data', 'tell_team'].")
    await thread.click("Approve")
    await thread.shows(DONE)
