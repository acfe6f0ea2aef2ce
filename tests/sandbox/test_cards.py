"""Each kind of card on the page, with a real server behind it."""

import pytest_asyncio
from playwright.async_api import expect

from bot.sandbox.page import Page
from bot.sandbox.workspace import BOB
from tests.sandbox.browsing import become, button, reply, say, switch, visit
from tests.support.claude import call, steps
from tests.support.world import World

CONFIG = """
    askers = ["everyone"]
    agents.ops = { instructions = "You operate.", tools = ["ask_user", "deploy", "migrate", "lookup"] }
    tools.deploy = { python = "probes:deploy", approval = "prod" }
    tools.migrate = { python = "probes:migrate" }
    tools.lookup = { python = "probes:lookup", effect = "read" }
"""
PROD = 'approvals.prod = { approvers = ["@oncall"], allow_requester = false }\n'


@pytest_asyncio.fixture(loop_scope="module")
async def world(tmp_path):
    world = World(tmp_path)
    Page(world.slack)
    async with world:
        yield world
    assert world.problems() == []


async def ask(world, tab, config=CONFIG + PROD):
    await world.start(config)
    await tab.goto(world.slack.url)
    await say(tab, "@touchline go")
    return tab.locator("#thread")


async def test_a_stop_during_a_slow_write_says_so_and_its_late_result_follows(world, tab):
    world.claude.when("", call("migrate", database="orders"))
    migration = world.tools.hold("migrate")
    thread = await ask(world, tab)
    await button(tab, "Approve").click()
    await migration.reached()
    await expect(thread).to_contain_text("Running")
    await button(tab, "Stop").click()
    await expect(thread.locator(".message", has_text="Stopped by @Alice")).to_contain_text("unknown outcome")
    await expect(tab.locator("#status")).to_be_empty()

    migration.release()
    await expect(thread).to_contain_text("migrate succeeded")
    assert world.tools.calls("migrate") == [{"database": "orders"}]


async def test_a_write_that_times_out_asks_what_happened(world, tab):
    world.claude.when("", steps(call("migrate", database="orders"), "It is migrated."))
    world.tools.hold("migrate")
    thread = await ask(world, tab, CONFIG.replace('"probes:migrate"', '"probes:migrate", timeout = "0.1s"') + PROD)
    await button(tab, "Approve").click()
    card = thread.locator(".message", has_text="Outcome unknown: did migrate by ops take effect?")
    await expect(card).to_contain_text("It may still be running")
    await expect(card.locator(".actions button")).to_have_text(["It happened", "Skip", "Stop run"])
    await button(card, "It happened").click()
    await expect(card).to_contain_text("✅ Confirmed as done by @Alice")
    await expect(thread).to_contain_text("It is migrated.")


async def test_questions_take_a_click_or_a_reply_and_a_limit_takes_continue(world, tab):
    region = call("ask_user", question="Which **region**?", choices=["eu", "us"])
    world.claude.when("", steps(region, call("ask_user", question="Which day?"), "Booked."))
    thread = await ask(world, tab, CONFIG + PROD + "limits.steps_per_run = 2")
    await expect(thread.locator(".markdown strong")).to_have_text("region")
    await button(thread, "us").click()
    await expect(thread).to_contain_text("Which day?")
    await reply(tab, "@touchline Friday")

    limit = thread.locator(".message", has_text="Limit reached.")
    await button(limit, "Continue").click()
    await expect(limit).to_contain_text("▶️ Continued by @Alice")
    await expect(thread).to_contain_text("Booked.")
    chosen, typed = world.claude.requests[-1].results
    assert "us" in chosen
    assert "Friday" in typed


async def test_a_copy_and_its_reminder_reach_the_approver_and_settle_with_the_card(world, tab):
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    thread = await ask(world, tab, CONFIG + PROD.replace(" }", ', notify = ["dm"], remind = "0.2s" }'))
    await expect(thread).to_contain_text("Still waiting for @oncall")
    await expect(tab.locator("#handover button")).to_have_text(
        ["Switch to Bob"]
    )  # Alice asked, and Carol is no approver
    await switch(tab, "Bob")
    await visit(tab, "Touchline")
    direct = tab.locator("#channel")
    await expect(direct).to_contain_text("Reminder")
    copy = direct.locator(".message", has_text="service: api").first
    await button(copy, "Approve").click()
    await expect(copy).to_contain_text("Approved by @Bob")

    await copy.get_by_role("link").first.click()
    await expect(thread).to_contain_text("Approved by @Bob")
    await expect(thread).to_contain_text("It is live.")
    await expect(button(tab, "Approve")).to_have_count(0)


async def test_app_home_follows_a_card_as_it_opens_and_settles(world, tab):
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    await world.start(CONFIG + PROD)
    await tab.goto(world.slack.url)
    await become(tab, "Bob")
    await visit(tab, "App Home")
    home = tab.locator("#home")
    await expect(home).to_contain_text("Nothing is waiting for you.")

    thread = await world.ask("go")
    await expect(home).to_contain_text("ops asks to run deploy")
    await expect(home.get_by_role("link", name="Open the card")).to_be_visible()
    await thread.click("Approve", user=BOB)
    await expect(home).to_contain_text("Nothing is waiting for you.")


async def test_a_note_is_deleted_from_app_home_once_that_is_confirmed(world, tab):
    world.claude.when("", steps(call("remember", note="Deploys wait until noon."), "Noted."))
    thread = await ask(world, tab, CONFIG.replace('"ask_user"', '"remember"') + PROD)
    await button(tab, "Approve").click()
    await expect(thread).to_contain_text("Noted.")
    await visit(tab, "App Home")
    tab.once("dialog", lambda confirmation: confirmation.accept())
    await button(tab.locator("#home"), "Delete").click()
    await expect(tab.locator("#home")).not_to_contain_text("Deploys wait until noon.")
    await visit(tab, "# ops")
    await expect(tab.locator("#channel")).to_contain_text("🗑️ @Alice deleted this note: Deploys wait until noon.")
