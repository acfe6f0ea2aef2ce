"""Cards and receipts say what did happen, whatever the model says."""

from bot.sandbox.claude import Reply
from tests.support.claude import call, steps
from tests.support.screen import text_of
from tests.support.shop import AUTO, DONE, SHOP, ask_refunds, open_shop, refunded
from tests.support.timers import restart_without_waiting


async def card_says(thread, order, result):
    """Wait until the post of the order's card shows `result`. Cards that open together share a post."""

    def shows_result():
        cards = thread.text.split("*Refund ")[1:]
        return any(f"order: {order}\n" in card and result in card.partition(DONE)[0] for card in cards)

    await thread.until(shows_result, f"the card of {order} to say {result!r}")


async def test_each_card_says_what_came_of_its_call_and_the_receipt_counts_them(world):
    await open_shop(world)
    thread = await ask_refunds(world, o1=1, closed=2, flaky=3)
    for order in ("o1", "closed", "flaky"):
        await thread.click("Approve", on=f"order: {order}")
    receipt = text_of(await thread.shows(DONE))
    await card_says(thread, "o1", "Ran")
    await card_says(thread, "closed", "Failed, with no effect: `The order is closed`")
    await card_says(thread, "flaky", "Failed, and may have had an effect: `RuntimeError: The bank hung up`")
    ran, failed, uncertain = receipt.partition("Actions: ")[2].splitlines()[0].split(" · ")
    assert ran == "1 ran"
    assert "1 failed:" in failed
    assert "closed" in failed
    assert "1 failed, and may have had an effect:" in uncertain
    assert "flaky" in uncertain


async def test_an_approved_call_says_that_it_waits_for_an_earlier_one(world):
    await open_shop(world)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, o1=1, o2=2)
    await thread.click("Approve", on="o2")
    await card_says(thread, "o2", "Waiting for an earlier call")
    await thread.click("Deny", on="o1")
    await card_says(thread, "o1", "Did not run")
    await card_says(thread, "o2", "Running")
    write.release()
    await card_says(thread, "o2", "Ran")
    await thread.shows("Actions: 1 ran · 1 did not run")


async def test_the_receipt_counts_automatic_writes_of_its_own_run_and_no_reads(world):
    await open_shop(world, AUTO)
    calls = [("order", {"order": "o1"}), *(("refund", {"order": order}) for order in ("o1", "o2", "closed"))]
    world.claude.when("", Reply(calls=calls), "All three are refunded.", call("order", order="o1"), DONE)
    thread = await world.ask("go")
    assert "Actions: 2 ran · :warning: *1 failed:*" in text_of(await thread.shows("All three are refunded."))
    await thread.ask("and now?")
    assert "Actions" not in text_of(await thread.shows(DONE))


async def test_a_streamed_answer_has_a_receipt_too(world):
    await open_shop(world, AUTO)
    world.claude.when("", steps(call("refund", order="closed"), Reply("It went well. " * 40, pace=0.06)))
    thread = await world.ask("go")
    await thread.shows("1 failed:")
    assert world.slack.called("chat.startStream")


async def test_a_crash_and_a_stop_leave_no_card_saying_that_it_runs(world):
    await open_shop(world)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, o1=1, o2=2)
    for order in ("o1", "o2"):
        await thread.click("Approve", on=order)
    await write.reached()
    await restart_without_waiting(world)
    await card_says(thread, "o1", "· :grey_question: Outcome unknown")
    await thread.click("Stop run")
    await thread.shows("Stopped")
    await card_says(thread, "o2", "Did not run: the run was stopped")
    assert "Running" not in thread.text
    assert refunded(world) == ["o1"]


async def test_cards_that_share_a_post_fit_it_once_their_titles_are_escaped(world):
    title = f'title = "{"<" * 150}{"{order}" * 4}"'
    config = SHOP.replace('effect = "read"', f'approval = "ask", {title}').rpartition("title")[0]
    await open_shop(world, title, config)
    calls = [(tool, {"order": "&" * 250 + str(number)}) for tool in ("order", "refund") for number in range(3)]
    world.claude.when("", Reply(calls=calls))
    thread = await world.ask("go")
    await thread.until(lambda: len(thread.cards) == 6, "six cards")
    assert not world.slack.refusals
