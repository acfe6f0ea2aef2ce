"""The scripted incident, in a real sandbox."""

import asyncio

import pytest_asyncio
from playwright.async_api import expect

from bot.sandbox.workspace import ALERTS, ALICE, BOB, GENERAL, OPS
from tests.sandbox.browsing import become, button, delete, edit, reply, say, switch
from tests.sandbox.running import Sandbox
from tests.support.screen import text_of
from tests.support.waiting import eventually


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox(tmp_path_factory):
    """Each thread has a shop of its own, so tests can share a sandbox."""
    async with Sandbox(tmp_path_factory.mktemp("sandbox"), paced=False) as sandbox:
        yield sandbox


async def fire(tab, sandbox):
    await tab.goto(sandbox.url)
    await button(tab, "Fire an alert").dblclick()  # as some people do
    await expect(button(tab, "Approve")).to_be_visible()
    return tab.locator("#thread")


async def test_an_alert_leads_through_two_approvals_to_a_streamed_and_verified_answer(tmp_path, tab):
    async with Sandbox(tmp_path) as sandbox:
        thread = await fire(tab, sandbox)
        await expect(tab.get_by_role("note")).to_contain_text("Scripted model")
        await expect(thread.locator(".plan li")).to_have_count(3)
        await expect(thread).to_contain_text("18.4% of requests fail")
        card = thread.locator(".message", has_text="Roll checkout back to v41")
        await expect(card.locator("pre")).to_contain_text("+ db_pool_size: 50")
        await expect(card.locator("blockquote")).to_contain_text("operator says: The errors are pool timeouts")

        await button(tab, "Approve").click()
        await button(tab, "Ask: Will we lose any data?").click()
        await expect(thread).to_contain_text("Only image and db_pool_size change")
        await expect(tab.locator("#handover button")).to_have_text(["Switch to Bob"])
        await become(tab, "Carol")
        await expect(tab.locator("#handover span")).to_have_text("This waits for Bob.")
        await button(tab, "Approve").click()
        await expect(thread.locator(".private")).to_contain_text("Only @oncall may decide")
        await switch(tab, "Bob")
        await expect(thread.locator(".private")).to_have_count(0)
        await expect(thread).not_to_contain_text("Rolled")
        streamed = tab.locator(".streaming", has_text="Checkout has recovered").wait_for()
        await asyncio.gather(streamed, button(tab, "Approve").click())

        answer = thread.locator(".message", has_text="Verified in round 2")
        await expect(answer.get_by_role("row", name="Version").get_by_role("cell")).to_have_text(
            ["Version", "v42", "v41"]
        )
        for words in ("Approved by @Alice, @Bob", "verdict: fail", "verdict: pass", "Actions: 1 ran"):
            await expect(thread).to_contain_text(words)
    assert len(sandbox.log.splitlines()) == 2


async def test_an_edit_changes_what_runs_and_what_the_answer_says(sandbox, tab):
    thread = await fire(tab, sandbox)
    await tab.get_by_label("More options").click()
    await tab.get_by_role("menuitem", name="Edit").click()
    await tab.get_by_label("version").fill("v7")
    await button(tab, "Save and approve").click()
    await expect(tab.get_by_role("dialog")).to_contain_text("'v40' or 'v41'")
    await tab.get_by_label("version").fill("v40")
    await button(tab, "Save and approve").click()
    await expect(thread).to_contain_text("as edited by @Alice")
    await expect(thread).to_contain_text("Replaced by an edit")
    await expect(thread).to_contain_text("+ receipt: old wording")
    await button(tab, "Approve").click()  # the preview has changed, so the edit was no vote
    await switch(tab, "Bob")
    await button(tab, "Approve").click()

    answer = thread.locator(".message", has_text="Verified in round 2")
    await expect(answer).to_contain_text("Rolled checkout back to v40")
    await expect(answer).not_to_contain_text("v41")


async def test_a_reaction_stops_the_run_and_a_follow_up_is_told_that_this_is_a_script(sandbox, tab):
    thread = await fire(tab, sandbox)
    card = thread.locator(".message", has_text="asks to run")
    await card.hover()
    await card.get_by_label("Add reaction").click()
    await tab.get_by_role("menuitem", name="octagonal_sign").click()
    await expect(thread).to_contain_text("Stopped by @Alice")
    await expect(thread).to_contain_text("Never began: roll_back(")
    await expect(button(tab, "Approve")).to_have_count(0)

    await reply(tab, "@touchline go on")
    await expect(thread).to_contain_text("I am a script")


async def test_each_way_of_refusing_the_rollback_ends_truthfully(sandbox):
    async def ending(channel, refuse):
        thread = await sandbox.ask("what is wrong?", channel)
        await thread.shows("Stop run")
        await refuse(thread)
        answer = text_of(await thread.shows("Verified in round 2"))
        assert "still failing" in answer
        assert "| Version | v42 | v42 |" in answer
        await thread.say("@touchline thanks")
        await thread.shows("knows one story")
        return answer

    async def has_modal():
        return (await sandbox.view(user=BOB))["modal"]

    async def give_a_reason(thread):
        await thread.click("Deny with reason", BOB)
        await eventually(has_modal, "the modal")
        await sandbox.act("submit", BOB, values={"reason": "Not during the sale."})

    denied, reasoned, withdrawn = await asyncio.gather(
        ending(OPS, lambda thread: thread.click("Deny", ALICE)),
        ending(GENERAL, give_a_reason),
        ending(ALERTS, lambda thread: thread.say("@touchline wait for me")),
    )
    assert "denied. Alice gave no reason" in denied
    assert "Bob said: Not during the sale." in reasoned
    assert "withdrawn" in withdrawn
    assert ["could not act" in answer for answer in (denied, reasoned, withdrawn)] == [False, False, True]


async def test_only_a_correction_withdraws_the_card(sandbox):
    thread = await sandbox.ask("what is wrong?")
    await thread.shows("Stop run")
    for words, answer in [
        ("Why roll back?", "the reason that operator gave: The errors"),
        ("What time is it?", "I cannot answer that"),
        ("yes, go ahead", "A message approves nothing"),
    ]:
        await thread.say(f"@touchline {words}")
        await thread.shows(answer)
        assert "Withdrawn" not in thread.text
    await thread.say("@touchline could you use v40 instead?")
    await thread.shows("Withdrawn by a message")
    assert "still failing" in text_of(await thread.shows("Verified in round 2"))


async def test_the_story_stays_truthful_when_its_messages_are_edited_and_deleted(sandbox, tab):
    await tab.goto(sandbox.url)
    await button(tab, "Touchline").click()
    await expect(tab.locator("#channel h2")).to_have_text("Touchline")
    thread = tab.locator("#thread")

    await say(tab, "What is wrong?")
    await expect(button(tab, "Approve")).to_be_visible()
    await edit(thread, "What is wrong?", "What is wrong? Change nothing.")
    answer = thread.locator(".message", has_text="Verified in round 2")
    for words in ("still failing", "Alice changed their request", "could not act"):
        await expect(answer).to_contain_text(words)

    await say(tab, "Try again.")  # this thread is told the first one's answer, and must still play the story
    await expect(button(tab, "Approve")).to_be_visible()
    await reply(tab, "Why?")
    await expect(thread).to_contain_text("the reason that operator gave")
    await delete(thread, "Why?")
    await button(tab, "Deny").click()
    await expect(answer).to_contain_text("approval was denied")
    await expect(answer).not_to_contain_text("could not act")


async def test_the_page_links_to_a_console_that_shows_its_runs(sandbox, tab):
    await fire(tab, sandbox)
    async with tab.expect_popup() as opened:
        await tab.get_by_role("link", name="Console").click()
    console = await opened.value
    await console.get_by_role("link", name="HighErrorRate").first.click()
    await expect(console.locator("summary", has_text="Approval of roll_back")).to_contain_text("waiting")
    await console.get_by_role("link", name="Open in Slack").click()
    await expect(button(console, "Approve")).to_be_visible()
