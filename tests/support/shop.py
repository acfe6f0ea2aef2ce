"""A clerk who refunds orders, for tests of previews, batches, caps and asides.

The message `refund o1=500 o2=700` makes both calls in one reply. A refund of an order named `closed…` certainly fails,
and one of `flaky…` fails in a way that may have had an effect.
"""

import json
import re
import shutil
from pathlib import Path

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE
from bot.storage import keys
from tests.support.commands import rows, touchline
from tests.support.waiting import eventually

SHOP = """
entry = "clerk"
askers = ["everyone"]
agents.clerk = { instructions = "You refund.", tools = ["order", "refund"], price = [1, 0] }
tools.order = { python = "shop_tools:order", effect = "read" }

[tools.refund]
python = "shop_tools:refund"
title = "Refund {cents:cents} USD on {order}"
"""
PREVIEW = 'preview = "order"\n'
AUTO = 'approval = "auto"\n'
ASIDE = "This turn is an aside"  # is in the system text of asides alone
DONE = "That is all."


def clerk(request):
    wanted = re.findall(r"\b(\w+)=(-?\d+|all)\b", request.last)
    if request.step or not wanted:
        return DONE
    amounts = [(order, {} if cents == "all" else {"cents": int(cents)}) for order, cents in wanted]
    return Reply(calls=[("refund", {"order": order} | amount) for order, amount in amounts])


async def open_shop(world, settings="", config=SHOP, **options):
    """Start the server. `settings` go on from the table of `refund`."""
    shutil.copy(Path(__file__).with_name("shop_tools.py"), world.folder)
    world.claude.script = clerk
    set_orders(world)
    await world.start(config + settings, **options)


def set_orders(world, **texts):
    """Set what `order` says of these orders. It says of any other that it is paid."""
    world.tools.returns("order", json.dumps(texts))


async def ask_refunds(world, user=ALICE, **cents_by_order):
    return await world.ask("refund " + " ".join(f"{order}={cents}" for order, cents in cents_by_order.items()), user)


def orders(count, cents=100):
    return {f"o{number}": cents for number in range(1, count + 1)}


def refunded(world):
    """The order of each refund that has started."""
    return [arguments["order"] for arguments in world.tools.calls("refund")]


async def runs_unasked(world, **cents_by_order):
    """Ask for refunds that need no card, and return those of the orders whose refunds started."""
    before = len(refunded(world))
    await (await ask_refunds(world, **cents_by_order)).shows(DONE)
    return refunded(world)[before:]


async def operator(world, *arguments):
    return await touchline(world.folder, *arguments, env={"REDIS_URL": world.redis.url})


async def approve_and_pause(world, thread):
    """Approve the card, and pause all actions while its preview is being run again."""
    card = await thread.card()
    recheck = world.tools.hold("order")
    await card.click("Approve")
    await recheck.reached()
    await operator(world, "pause")
    recheck.release()
    await thread.shows("paused")


async def reserved_but_not_started(world, cap, cents):
    """Start the server, and return a thread whose refund holds its share of the cap and waits for a pause to end."""
    await open_shop(world, PREVIEW + cap)
    thread = await ask_refunds(world, o1=cents)
    await approve_and_pause(world, thread)
    with world.redis.client() as client:
        assert client.exists(keys.CAP_TOTALS)
    return thread


async def audit(world):
    return rows(await operator(world, "audit", "--format", "jsonl"))


async def rows_say(place, rows, words):
    """Wait until a batch's line for these rows holds the words."""

    def is_shown():
        return any(line.startswith(f"*{rows}:*") and words in line for line in place.text.splitlines())

    await eventually(is_shown, lambda: f"{rows} to say {words!r}. It shows:\n{place.text}")
