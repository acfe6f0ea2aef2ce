"""Writing, editing and deleting messages on the page, and how text is drawn."""

import re
from pathlib import Path

from playwright.async_api import expect

import bot
from bot.sandbox.workspace import BOB, BOT, OPS
from tests.sandbox.browsing import become, button, delete, reply, use_tool, visit

HEBREW = "שלום Redis עולם"


def upload(name, content):
    return {"name": name, "mimeType": "text/plain", "buffer": content}


async def test_a_person_edits_their_own_message_while_replies_arrive(slack, app, tab, post):
    thread = tab.locator("#thread")
    typed = "@touchline is a < b in #ops? https://example.com/?a&b"
    await reply(tab, typed)
    await use_tool(thread, "is a < b", "Edit this message")
    box = tab.get_by_label("Edit message")
    await expect(box).to_have_value(typed)
    await box.press("Escape")

    await use_tool(thread, "hello", "Edit this message")
    await tab.keyboard.type(" there,")
    slack.people.say(BOB, OPS, "Bob's reply", post.root)
    await expect(thread).to_contain_text("Bob's reply")
    await tab.keyboard.type(" @touchline\n")
    await expect(thread.locator(".text").first).to_have_text("hello there, @Touchline(edited)")
    await slack.dispatcher.tried()
    assert (await app.hears("message"))["message"]["text"] == f"hello there, <@{BOT}>"
    await expect(thread.locator(".message", has_text="Bob's reply").locator(".tools button:visible")).to_have_text(
        ["React"]
    )


async def test_a_person_deletes_a_reply_and_then_the_first_message(slack, tab, post):
    thread = tab.locator("#thread")
    slack.people.say(BOB, OPS, "Bob's reply", post.root)
    await reply(tab, "a mistake")
    await delete(thread, "a mistake")
    await delete(thread, "hello")
    await expect(thread.locator(".text")).to_have_text(["This message was deleted.", "Bob's reply"])
    await expect(tab.locator("#channel .replies")).to_have_text("1 reply")


async def test_a_draft_stays_with_its_person_and_its_conversation(slack, tab, post):
    async def expect_draft(text, files):
        await expect(box).to_have_value(text)
        await expect(tab.locator("#channel .attached span")).to_have_text(files)

    slack.people.say(BOB, OPS, "another thread")
    await tab.get_by_label("Reply", exact=True).fill("for the first thread")
    await use_tool(tab.locator("#channel"), "another thread", "Reply in thread")
    await expect(tab.get_by_label("Reply", exact=True)).to_have_value("")

    box = tab.get_by_label("Message", exact=True)
    await visit(tab, "Touchline")
    await box.fill("private")
    await tab.set_input_files("#channel [type=file]", upload("salaries.txt", b"1"))
    await become(tab, "Bob")
    await expect_draft("", [])
    await become(tab, "Alice")
    await visit(tab, "# general")
    await expect_draft("", [])
    await visit(tab, "Touchline")
    await expect_draft("private", ["salaries.txt"])


async def test_attachments_add_up_and_each_can_be_removed(slack, app, tab, post, tmp_path):
    picker = tab.locator("#thread [type=file]")
    await picker.set_input_files([upload("log.txt", b"first"), upload("wrong.txt", b"no")])
    await picker.set_input_files(upload("log.txt", b"second"))
    await button(tab, "Remove wrong.txt").click()
    with (tmp_path / "dump.bin").open("wb") as dump:
        dump.truncate(55_000_000)
    await picker.set_input_files(dump.name)
    await expect(tab.locator("#toast")).to_have_text("The sandbox takes files of up to 50 MB, and dump.bin is larger.")

    await reply(tab, "@touchline look")
    files = (await app.hears("app_mention"))["files"]
    assert [(file["name"], slack.workspace.contents[file["id"]]) for file in files] == [
        ("log.txt", b"first"),
        ("log.txt", b"second"),
    ]
    await expect(tab.locator(".attached li")).to_have_count(0)


async def test_pressing_a_reaction_adds_yours_or_takes_it_back(slack, tab, post):
    slack.workspace.react(BOB, OPS, post.root, "eyes")
    thread = tab.locator("#thread")
    await button(thread, "👀 1").click()
    await button(thread, "👀 2").click()
    await expect(button(thread, "👀 1")).to_have_attribute("aria-pressed", "false")
    await become(tab, "Bob")
    await button(thread, "👀 1").click()
    await expect(thread.locator(".reactions")).to_have_count(0)


async def test_markdown_has_links_task_lists_and_bold_without_spaces(tab, post):
    markdown = "これは**「重要」**な点 in setup.py: https://example.com/a_(b).\n\n- [x] done\n- [ ] to do"
    await post(
        {"type": "markdown", "text": markdown},
        {"type": "section", "text": {"type": "mrkdwn", "text": "See https://example.com/?c&amp;d."}},
        {"type": "section", "text": {"type": "mrkdwn", "text": "Not https://example.com/e", "verbatim": True}},
    )
    thread = tab.locator("#thread")
    await expect(thread.locator(".markdown strong")).to_have_text("「重要」")
    await expect(thread.locator("a")).to_have_text(["https://example.com/a_(b)", "https://example.com/?c&d"])
    await expect(thread.locator(".markdown li")).to_have_text(["done", "to do"])
    assert [await box.is_checked() for box in await thread.get_by_role("checkbox").all()] == [True, False]


async def test_hebrew_with_a_latin_word_reads_from_the_right(slack, tab, post):
    left_edges = """(element) => {
        const text = [...element.childNodes].find((node) => node.data?.includes("Redis"));
        return ["שלום", "Redis", "עולם"].map((word) => {
            const range = new Range();
            range.setStart(text, text.data.indexOf(word));
            range.setEnd(text, text.data.indexOf(word) + word.length);
            return range.getBoundingClientRect().left;
        });
    }"""
    slack.people.say(BOB, OPS, f"<@{BOT}> {HEBREW}", post.root)
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": HEBREW}]}
    await post(
        {"type": "markdown", "text": f"English first.\n\n{HEBREW}\n\n- {HEBREW}"},
        {"type": "rich_text", "elements": [section]},
    )
    lines = tab.locator("#thread").get_by_text(HEBREW)
    await expect(lines).to_have_count(4)
    for line in await lines.all():
        first, second, third = await line.evaluate(left_edges)
        assert first > second > third


async def test_every_emoji_that_the_server_uses_is_drawn(tab, post):
    source = "".join(path.read_text() for path in Path(bot.__file__).parent.rglob("*.py"))
    names = set(re.findall(r"""(?<=["' ]):[a-z][a-z_\d]*:(?=["' ])""", source))
    assert {":arrow_forward:", ":wastebasket:", ":octagonal_sign:"} <= names
    await post({"type": "section", "text": {"type": "mrkdwn", "text": " ".join([*names, ":sloth:"])}})
    await expect(tab.locator("#thread .section")).to_have_text(re.compile("^[^:]+ 🦥$"))
