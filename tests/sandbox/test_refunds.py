"""The scripted refunds, in a real sandbox."""

import json

from playwright.async_api import expect

from bot.sandbox.claude import Request
from bot.sandbox.stories.refunds import billing
from pipelines.engine.history import refusal
from pipelines.engine.removal import DELETED
from tests.sandbox.browsing import button, delete, edit, reply, switch
from tests.sandbox.running import Sandbox


async def ask_for_refunds(tab, sandbox):
    await tab.goto(sandbox.url)
    await button(tab, "Ask for refunds").click()
    await expect(button(tab, "Approve all")).to_be_visible()
    return tab.locator("#thread")


async def test_approving_all_takes_carol_for_the_refund_that_passes_the_cap(tmp_path, tab):
    async with Sandbox(tmp_path, paced=False) as sandbox:
        thread = await ask_for_refunds(tab, sandbox)
        await expect(thread).to_contain_text("Total: 563.50")
        await button(tab, "Ask: What goes over the cap?").click()
        await expect(thread).to_contain_text("no room for A106.")
        await button(tab, "Approve all").click()
        await switch(tab, "Carol")
        await button(tab, "Approve").click()
        await expect(thread).to_contain_text("All 6 orders are refunded, 563.50 USD in all.")
        await expect(thread).to_contain_text("Actions: 6 ran")

        thread = await ask_for_refunds(tab, sandbox)
        await expect(thread).to_contain_text("0.00 of 500.00 USD left")


async def test_each_way_of_refusing_refunds_ends_truthfully(tmp_path, tab):
    async with Sandbox(tmp_path, paced=False) as sandbox:
        thread = await ask_for_refunds(tab, sandbox)
        await button(tab, "Deny all").click()
        await expect(thread).to_contain_text("Nothing was refunded. 563.50 USD is still owed.")
        await expect(thread).to_contain_text("6 of 6 did not run: approval was denied.")

        thread = await ask_for_refunds(tab, sandbox)
        await reply(tab, "@touchline leave out the kettle")
        await expect(thread).to_contain_text("6 of 6 did not run: it was withdrawn.")
        await expect(thread).to_contain_text("could not act")

        thread = await ask_for_refunds(tab, sandbox)
        await button(tab, "Choose").click()
        await tab.get_by_label("Refund 89.00 USD").uncheck()
        await button(tab, "Approve ticked").click()
        await expect(thread).to_contain_text("474.50 USD is refunded, and 89.00 USD is still owed.")
        await expect(thread.get_by_role("row", name="A123").get_by_role("cell")).to_have_text(
            ["A123", "0.00 USD", "89.00 USD"]
        )
        await expect(thread).to_contain_text("Actions: 5 ran · 1 did not run")

        thread = await ask_for_refunds(tab, sandbox)
        await edit(thread, "Refund everyone", "@touchline Refund only the kettle.")
        await expect(thread).to_contain_text("6 of 6 did not run: it was withdrawn. Alice changed their request.")
        await expect(thread).to_contain_text("could not act")

        thread = await ask_for_refunds(tab, sandbox)
        await delete(thread, "Refund everyone")
        await expect(thread).to_contain_text("This message was deleted.")
        await expect(button(tab, "Approve all")).to_have_count(0)


async def test_the_answer_follows_an_edit_of_the_amount(tmp_path, tab):
    async with Sandbox(tmp_path, paced=False) as sandbox:
        thread = await ask_for_refunds(tab, sandbox)
        await button(tab, "Approve all").click()
        await switch(tab, "Carol")
        await tab.get_by_label("More options").click()
        await tab.get_by_role("menuitem", name="Edit").click()
        await tab.get_by_label("cents").fill("20000")
        await button(tab, "Save and approve").click()
        for approver in ("Alice", "Carol"):  # the edited call needs its own approval, and then the cap's
            await switch(tab, approver)
            await expect(button(tab, "Approve")).to_have_count(1)  # a new card can come before the last is redrawn
            await button(tab, "Approve").click()
        await expect(thread).to_contain_text("523.50 USD is refunded, and 40.00 USD is still owed.")


def test_a_refund_whose_withdrawal_was_deleted_is_still_counted():
    def exchange(*results):
        call = {"role": "assistant", "content": [{"type": "tool_use"}]}
        return [call, {"role": "user", "content": [{"type": "tool_result", "content": each} for each in results]}]

    orders = json.dumps([{"order": order, "refunded_cents": 0, "owed_cents": 100} for order in ("A1", "A2")])
    messages = [*exchange(orders), *exchange(DELETED, refusal("withdrawn", "")), *exchange(orders)]
    assert "2 of 2 did not run: it was withdrawn." in billing(Request({"messages": messages})).text
