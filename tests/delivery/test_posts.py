"""Whatever Slack does, what matters arrives once and in order."""

import asyncio
import json
import math
import re

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import GENERAL
from tests.support.claude import Held, assign, call, steps
from tests.support.teams import TEAM, usual_run
from tests.support.waiting import eventually

PARTS = ("The api looks calm.", "asks to run", "The api is shipped.", "All is well.")


def holding(text):
    return lambda args: text in json.dumps(args.get("blocks") or args.get("text"), ensure_ascii=False)


async def test_long_and_awkward_markdown_arrives_whole_and_notifies_nobody(world):
    rows = [f"row-{number:04} 漢🙂 <&>" for number in range(1500)]
    table = "| a | b |\n|---|---|\n| 1 | |"
    loud = "<!channel> @here <@U0BOB> https://example.com/?leak=1 ![x](https://example.com/x.png)"
    answer = f"{table}\n\n{loud}\n\n```log\n" + "\n".join(rows) + "\n```\nThat is all."
    world.claude.when("You lead.", steps(assign(scout=loud), answer))
    world.claude.when("You scout.", "これは**注意**。次へ")
    await world.start(TEAM)

    thread = await world.ask("List it.")
    await thread.shows("That is all.")

    assert re.findall(r"row-\d{4} 漢🙂 <&>", thread.text) == rows
    assert table in thread.text
    assert "これは注意。次へ" in thread.text
    fenced = [text for text in thread.texts if "row-" in text]
    assert len(fenced) > 2
    assert all(text.count("```") == 2 and "```log" in text for text in fenced)
    assert not any(made.notifies for made in world.slack.called("chat.*"))
    assert re.fullmatch(r".*lead.*unverified.*\d+ s.*\$\d.*", thread.text.splitlines()[-1])


async def test_every_kind_of_failed_post_ends_in_exactly_one_message(world):
    usual_run(world.claude)
    world.slack.fail("chat.postMessage", "drop", when=holding(PARTS[0]), takes_effect=True)
    world.slack.fail("chat.postMessage", 500, when=holding(PARTS[1]))
    world.slack.fail("chat.postMessage", 429, when=holding(PARTS[2]))
    world.slack.fail("chat.postMessage", "internal_error", when=holding(PARTS[3]), takes_effect=True)
    world.slack.fail("conversations.replies", 500)
    world.slack.fail("chat.update", 500, when=holding("Approved"))
    world.slack.fail("chat.startStream", "feature_disabled", times=math.inf)
    await world.start(TEAM)

    thread = await world.ask("Ship it.")
    await thread.click("Approve")
    await thread.shows(PARTS[3])
    await thread.settled()
    await eventually(lambda: thread.session.get("status") == "active", "the status to clear")

    assert [thread.text.count(part) for part in PARTS] == [1, 1, 1, 1]


async def test_refused_blocks_go_again_as_plain_text(world):
    world.claude.when("You lead.", "| a |\n|---|\n| FIRST |", "SECOND <b> & more")
    world.slack.fail("chat.postMessage", "invalid_blocks", math.inf, lambda args: '"markdown"' in json.dumps(args))
    await world.start(TEAM)

    first = await (await world.ask("A table, please.")).shows("| FIRST |")
    assert first["blocks"][0]["text"]["type"] == "plain_text"

    world.slack.fail("chat.postMessage", "invalid_blocks", math.inf, lambda args: bool(args.get("blocks")))
    second = await (await world.ask("Again.")).shows("SECOND <b> & more")
    assert not second.get("blocks")


async def test_a_channel_that_refuses_posts_stops_its_run_and_no_other(world):
    busy = Held("Still looking, for a long time yet.")
    usual_run(world.claude)
    world.claude.when("You scout.", busy, "The api looks calm.")
    world.slack.fail("chat.postMessage", "is_archived", math.inf, lambda args: args["channel"] == GENERAL)
    world.claude.when("You deploy.", steps(call("deploy", service="api"), "The api is shipped."))
    await world.start(TEAM)

    await world.ask("Ship it.", channel=GENERAL)
    await eventually(lambda: '"ending": "interrupted"' in world.server.log, "the run to be stopped")

    world.claude.when("You scout.", "The api looks calm.")
    other = await world.ask("Ship it.")
    await other.click("Approve")
    await other.shows("All is well.")
    assert len(world.tools.calls("deploy")) == 1


async def test_a_backed_up_channel_merges_what_waits_and_loses_nothing(world):
    usual_run(world.claude)
    await world.start(TEAM, replicas=2)
    world.slack.rate_limited = True

    async def person():
        thread = await world.ask("Ship it.")
        await thread.click("Approve")
        await thread.shows("All is well.", timeout=60)
        await thread.settled()
        return thread

    threads = await asyncio.gather(*(person() for _ in range(5)))

    for thread in threads:
        assert [thread.text.count(part) for part in PARTS] == [1, 1, 1, 1]
        assert thread.text.index(PARTS[2]) < thread.text.index(PARTS[3])
    assert sum(len(thread.posts) for thread in threads) < 4 * len(threads)


async def test_a_file_is_shared_once_even_if_the_answer_to_that_is_lost(world):
    sends = Reply(calls=[("send_file", {"filename": "../café.csv", "content": "a,b\n1,é\n"})])
    world.claude.when("You lead.", steps(sends, "There it is."))
    world.slack.fail("files.completeUploadExternal", "drop", takes_effect=True)
    await world.start(TEAM)

    thread = await world.ask("A report, please.")
    await thread.shows("There it is.")

    assert [file["name"] for post in thread.posts for file in post.get("files", [])] == ["_café.csv"]
