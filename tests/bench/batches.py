"""Batches of refunds under Slack's rate limits. A group of two approves them, and each of the two gets a copy."""

import asyncio
import math
import re
import time
from collections import Counter

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, CAROL
from bot.thread.policy.new_cards import MAX_ROWS
from tests.bench.rig import scenario, since
from tests.support.claude import steps
from tests.support.waiting import eventually

TOOLS = '''
async def order(order: str) -> str:
    """Show an order."""
    return f"{order}: 2 items, 49.90 USD, paid by card on 3 March, delivered, never refunded"

async def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    return "Refunded."
'''
CONFIG = """
entry = "clerk"
askers = ["everyone"]
agents.clerk = { instructions = "You refund.", tools = ["order", "refund"] }
approvals.money = { approvers = ["@oncall"], notify = ["dm"] }
tools.order = { python = "shop:order", effect = "read" }

[tools.refund]
python = "shop:refund"
title = "Refund {cents:cents} USD on order {order}"
approval = "money"
"""
PREVIEW_AND_CAPS = """
preview = "order"
caps = [{ sum = "cents", max = 5000000, per = "24h" }, { by = ["order"], max = 1, per = "30d" }]
"""
METHODS = ("chat.postMessage", "chat.update", "usergroups.users.list", "users.info")
PATIENCE = 600  # seconds; a method that Slack has throttled may be closed for a minute at a time


async def _batch(rig, size, config, socket_mode):
    world = rig.world
    world.write("shop.py", TOOLS)
    refunds = [("refund", {"order": f"A-{10_000 + number}", "cents": 4990}) for number in range(size)]
    world.claude.when("You refund.", steps(Reply(calls=refunds), "end-job1"))
    await rig.start(config, socket_mode=socket_mode)
    world.slack.rate_limited = True
    world.slack.calls.clear()
    batch_count = math.ceil(size / MAX_ROWS)
    copies = [world.channel(ALICE), world.channel(BOB)]

    cpu, asked = rig.cpu(), time.time()
    thread = await world.ask("Refund them all.", CAROL)
    await _wait_for(lambda: _count_open(thread) == batch_count)
    figures = {"ask to last card, ms": since(asked)}
    await _wait_for(lambda: all(_count_open(place) == batch_count for place in copies))
    figures["ask to last copy, ms"] = since(asked)
    await asyncio.sleep(3)  # as a person would: by now the channel may be posted in again
    figures["CPU until the first click, ms"] = rig.cpu() - cpu

    cpu = rig.cpu()
    for card in world.channel(BOB).cards:
        clicked = time.time()
        await card.click("Approve all", BOB)
    await _wait_for(lambda: f"Actions: {size} ran" in str(thread.posts[-1]))
    figures["last click to answer, ms"] = since(clicked)
    await _wait_for(lambda: all(_count_finished(place) == batch_count for place in (thread, *copies)))
    figures["last click to last redraw, ms"] = since(clicked)
    figures["CPU from the first click, ms"] = rig.cpu() - cpu
    return figures | _count_calls(world.slack.calls)


async def _wait_for(check):
    await eventually(check, "the batch to get further", PATIENCE)


def _count_open(place):
    return sum(post["blocks"][-1]["type"] == "actions" for post in place.posts)


def _count_finished(place):
    return sum(bool(re.search(r"All \d+:.*Ran", str(post["blocks"][-1]))) for post in place.posts)


def _count_calls(calls):
    answered = Counter(call.method for call in calls if call.error != "ratelimited")
    figures = {method: answered[method] for method in METHODS}
    figures["other calls to Slack"] = answered.total() - sum(figures.values())
    figures["calls that were throttled"] = len(calls) - answered.total()
    return figures


@scenario(40, "refunds")
async def batch(rig, size):
    return await _batch(rig, size, CONFIG, socket_mode=False)


@scenario(40, "refunds")
async def batch_by_socket(rig, size):
    return await _batch(rig, size, CONFIG, socket_mode=True)


@scenario(40, "refunds")
async def checked_batch(rig, size):
    return await _batch(rig, size, CONFIG + PREVIEW_AND_CAPS, socket_mode=False)


@scenario(40, "refunds")
async def checked_batch_by_socket(rig, size):
    return await _batch(rig, size, CONFIG + PREVIEW_AND_CAPS, socket_mode=True)
