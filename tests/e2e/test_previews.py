"""A card says what will happen, and its call runs only while that still holds."""

from bot.sandbox.workspace import ALICE, BOB
from tests.support.claude import call, steps
from tests.support.shop import (
    AUTO,
    DONE,
    PREVIEW,
    SHOP,
    approve_and_pause,
    ask_refunds,
    audit,
    open_shop,
    operator,
    refunded,
    runs_unasked,
    set_orders,
)
from tests.support.timers import restart_without_waiting

CHANGED = "The preview changed after the approval"


async def test_a_card_shows_its_title_the_agent_s_note_and_the_preview_and_the_audit_keeps_them(world):
    await open_shop(world, PREVIEW + 'approval = "money"\n[approvals.money]\napprovers = ["@oncall"]\nnotify = ["dm"]')
    world.claude.when("", steps(call("refund", order="o1", cents=1250, note_for_approver="It came broken."), DONE))
    thread = await world.ask("please make o1 good")
    card = await thread.card()
    assert card.source["text"] == "Refund 12.50 USD on o1"
    for shown in ("order: o1", "cents: 1250", "clerk says: It came broken.", "o1 is paid"):
        assert shown in card.text
    copy = await world.channel(BOB).card("o1 is paid")
    assert f"<@{ALICE}>" in copy.text
    assert "please make o1 good" in copy.text

    await copy.click("Approve", BOB)
    await thread.shows(DONE)
    previewed = "order", {"order": "o1"}
    assert world.tools.started == [previewed, previewed, ("refund", {"order": "o1", "cents": 1250})]
    assert "o1 is paid" not in world.claude.requests[-1].text
    [row] = await audit(world)
    assert (row["preview"], row["note_for_approver"]) == ("o1 is paid", "It came broken.")


async def test_a_new_note_does_not_make_a_denied_call_a_new_one(world):
    await open_shop(world)
    first, second = (call("refund", order="o1", cents=5, note_for_approver=note) for note in ("Do.", "Please do."))
    world.claude.when("", steps(first, second, DONE))
    thread = await world.ask("go")
    await thread.click("Deny")
    await thread.shows(DONE)
    assert thread.text.count("asks to run") == 1


async def test_two_failures_count_as_equal_but_a_failure_and_an_output_do_not(world):
    await open_shop(world, PREVIEW)
    world.tools.fail("order", "No database")
    still_failing, recovered = await ask_refunds(world, o1=1), await ask_refunds(world, o2=1)
    for thread in (still_failing, recovered):
        assert "No database" in (await thread.card("The preview failed")).text
    world.tools.fail("order", "Another error")
    await still_failing.click("Approve")
    await still_failing.shows(DONE)

    set_orders(world)
    await recovered.click("Approve")
    assert "o2 is paid" in (await recovered.card(CHANGED)).text
    assert refunded(world) == ["o1"]


async def test_a_card_does_not_wait_for_ever_for_its_preview(world):
    with (world.folder / "probes.py").open("a") as probes:  # other modules have a constant of the same name
        probes.write("\nimport bot.runtime.previews\nbot.runtime.previews.TIMEOUT = 0.2\n")
    await open_shop(world, PREVIEW)
    stuck = world.tools.hold("order")
    thread = await ask_refunds(world, o1=1)
    assert "no result within" in (await thread.card("The preview failed")).text
    await stuck.hung_up()


async def test_a_stop_during_a_preview_leaves_no_card(world):
    await open_shop(world, PREVIEW)
    stuck = world.tools.hold("order")
    thread = await ask_refunds(world, o1=1)
    await stuck.reached()
    await thread.ask("stop")
    await thread.shows("Stopped")
    stuck.release()
    await thread.ask("thanks")
    await thread.shows(DONE)
    assert (thread.cards, refunded(world)) == ([], [])


async def test_a_long_preview_comes_as_a_file_with_secrets_masked_and_all_of_it_is_rechecked(world):
    secret = "sk-live-0123456789abcdef"
    with_secret = '[tools.other]\ncommand = ["true"]\ndescription = "Holds a key."\nenv = { KEY = "${SHOP_KEY}" }'
    await open_shop(world, PREVIEW + with_secret, env={"SHOP_KEY": secret})
    lines = f"paid with {secret}\n" + "".join(f"item {number}\n" for number in range(500))
    set_orders(world, o1=lines + "not shipped")
    thread = await ask_refunds(world, o1=1)
    card = await thread.card("preview.txt")
    assert "paid with" in card.text
    assert "not shipped" not in card.text
    [content] = await thread.until(lambda: list(filter(None, world.workspace.contents.values())), "the file")
    assert content.endswith(b"item 499\nnot shipped")

    set_orders(world, o1=lines + "shipped")
    await card.click("Approve")
    assert "was: not shipped\nnow: shipped" in (await thread.card(CHANGED)).text
    assert secret not in f"{world.slack.calls} {content} {await audit(world)}"


async def test_a_call_whose_preview_has_changed_is_asked_about_again_even_after_a_restart(world):
    await open_shop(world, PREVIEW)
    thread = await ask_refunds(world, o1=1)
    old = await thread.card("o1 is paid")
    await restart_without_waiting(world)
    set_orders(world, o1="o1 is refunded")
    await old.click("Approve")
    new = await thread.card(CHANGED)
    assert "was: o1 is paid\nnow: o1 is refunded" in new.text
    await thread.shows("Did not run: a new card asks again")
    await old.click("Approve")
    await world.private().shows("already settled")
    assert refunded(world) == []

    await new.click("Approve")
    await thread.shows(DONE)
    assert refunded(world) == ["o1"]


async def test_a_preview_is_rechecked_after_a_pause(world):
    await open_shop(world, PREVIEW)
    thread = await ask_refunds(world, o1=1)
    await approve_and_pause(world, thread)
    set_orders(world, o1="o1 is refunded")
    await operator(world, "resume")
    await thread.card(CHANGED)
    assert refunded(world) == []


async def test_without_recheck_the_preview_runs_once(world):
    await open_shop(world, PREVIEW + "recheck = false")
    thread = await ask_refunds(world, o1=1)
    card = await thread.card("o1 is paid")
    set_orders(world, o1="o1 is refunded")
    await card.click("Approve")
    await thread.shows(DONE)
    assert [tool for tool, _ in world.tools.started] == ["order", "refund"]


async def test_an_automatic_call_has_no_preview(world):
    await open_shop(world, PREVIEW + AUTO)
    assert await runs_unasked(world, o1=1) == ["o1"]
    assert world.tools.calls("order") == []


async def test_an_edit_is_a_vote_only_if_it_leaves_the_preview_as_it_was(world):
    await open_shop(world, PREVIEW)
    same = await ask_refunds(world, o1=900)
    await same.click("Edit")
    assert await world.submit({"cents (JSON)": "50"}) == {}
    await same.shows(DONE)

    other = await ask_refunds(world, o2=900)
    await other.click("Edit")
    assert await world.submit({"order": "o3"}) == {}
    card = await other.card("does not count as an approval")
    assert "o3 is paid" in card.text
    assert refunded(world) == ["o1"]
    await card.click("Approve")
    await other.shows(DONE)
    assert world.tools.calls("refund") == [{"order": "o1", "cents": 50}, {"order": "o3", "cents": 900}]


async def test_run_again_is_held_to_the_preview_that_was_approved(world):
    await open_shop(world, PREVIEW)
    write = world.tools.hold("refund")
    untouched, paid_out = await ask_refunds(world, o1=1), await ask_refunds(world, o2=1)
    for thread in (untouched, paid_out):
        await thread.click("Approve")
    await write.reached(2)
    await restart_without_waiting(world)
    write.release()
    set_orders(world, o2="o2 is refunded")

    await untouched.click("Run again")
    await untouched.shows(DONE)
    await paid_out.click("Run again")
    await paid_out.click("Deny", on=CHANGED)
    await paid_out.shows(DONE)
    assert sorted(refunded(world)) == ["o1", "o1", "o2"]
    assert "1 with an unknown outcome" in paid_out.text
    assert "unknown" in world.claude.requests[-1].last


async def test_a_call_that_was_started_and_is_asked_about_again_is_not_said_not_to_have_run(world):
    await open_shop(world, PREVIEW + 'effect = "idempotent"')
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, o1=1)
    await thread.click("Approve")
    await write.reached()
    set_orders(world, o1="o1 is refunded")
    await restart_without_waiting(world)
    again = await thread.card(CHANGED)
    assert "was started before and may have taken effect" in again.text
    assert "did not run" not in again.text


async def test_a_preview_that_cancels_itself_has_failed(world):
    world.write(
        "cancelling.py",
        '''
        import asyncio

        async def order(order: str) -> str:
            """Show an order."""
            raise asyncio.CancelledError
        ''',
    )
    await open_shop(world, PREVIEW, SHOP.replace("shop_tools:order", "cancelling:order"))
    thread = await ask_refunds(world, o1=1)
    await thread.click("Approve", on="The preview failed")
    await thread.shows(DONE)
    assert refunded(world) == ["o1"]
