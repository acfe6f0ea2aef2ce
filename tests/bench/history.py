"""A made-up history of any size, stored as a server would have left it.

    await store_history(database, runs=100_000)

Folding every event would take minutes, so a few hundred threads are written event by event, and the rest are copies
of those at other times. `CONFIG` is a config under which every call would get the ruling that it got.
"""

import random
import re
import time
from collections import Counter
from datetime import UTC, datetime

from bot.storage import keys
from bot.thread import events as t
from bot.thread.inputs import ThreadId
from bot.thread.policy import settle
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines import log

CONFIG = """
askers = ["everyone"]
entry = "crew"
teams.crew = { leader = "lead", members = ["scout", "ops"] }
agents.lead = { instructions = "You lead." }
agents.scout = { instructions = "You look into things.", tools = ["logs", "metrics"] }
agents.ops = { instructions = "You act.", tools = ["deploy", "restart", "refund"] }
tools.logs = { command = ["echo", "{service}"], effect = "read" }
tools.metrics = { command = ["echo", "{service}"], effect = "read" }
tools.restart = { command = ["echo", "{service}"], approval = "ask" }
tools.refund = { command = ["echo", "{order}", "{amount}"], approval = "ask" }

[tools.deploy]
command = ["echo", "{service}", "{version}"]
approval = "ask"
rules = [{ when = { service = { pattern = "^staging-" } }, approval = "auto" }]
"""
PEOPLE = {"U0ALICE001": "Alice", "U0BOB00001": "Bob", "U0CAROL001": "Carol"}
CHANNELS = ("C0OPS00001", "C0ALERTS01", "C0SUPPORT1")
DAY = 86_400

_SERVICES = ("checkout", "search", "billing", "mailer", "staging-api")
_FINDING = "Errors on {0} rose from 0.2% to 6% after the last release. The connection pool is exhausted. "
_LOG_LINE = "ERROR {0} pool: no free connection after 5000 ms (size=20, waiting=134)\n"
_ORIGINALS = 400
_EPOCH = 1_000_000_000  # when each original begins, so that the times in it can be found and moved
_TIMES = re.compile(rb"\b1000\d{6}\b|\be8[0-9a-f]{8}\b")  # in seconds, and in a card's key as milliseconds in hex


class Story:
    """Writes one thread's log, and folds it on the way."""

    def __init__(self, began=_EPOCH):
        self.state = ThreadState()
        self.events = []
        self.now = began
        self.ledger = Counter()  # by "user|measure|agent"

    def add(self, *events, after=0.002):
        self.now += after
        for event in events:
            event.at = round(self.now, 3)
            self.state.apply(event)
            self.events.append(event)

    def ask(self, user, text, path="crew/lead", after=0):
        """Begin a run, and return the id of its outermost reply."""
        self.user = user
        msg = t.SlackMsg(name=f"{PEOPLE[user]} ({user})", content=text, ts=f"{self.now + after:.6f}", user=user)
        self.add(t.MessageHeard(msg=msg, caught_up=True), after=after)
        return self._start(path=path, role="entry", kind="team" if "/" in path else "agent")

    def think(self, reply, text="", *, seconds=1.0, tokens=2000, **call):
        """One model call, which may call a tool that is given as `name` and `input`. Returns that call."""
        made = e.ToolCall(id=f"toolu_{len(self.events):024}", **call) if call else None
        content = [{"type": "thinking", "thinking": "", "signature": "0" * 64}]
        content += [{"type": "tool_use", **made.model_dump()}] if made else [{"type": "text", "text": text}]
        output = round(seconds * 60)
        usage = e.Usage(model="claude-sonnet-5-6", input=tokens, output=output, cost=(2 * tokens + 10 * output) / 1e6)
        heard = len(self.state.messages)
        self.add(e.ModelReplyEvent(reply_id=reply, content=content, heard=heard, usage=usage), after=seconds)
        for measure, amount in {"calls": 1, "input": tokens, "output": output, "cost": usage.cost}.items():
            self.ledger[f"{self.user}|{measure}|{self.state.replies[reply].name}"] += amount
        return made

    def assign(self, leader, member, prompt, **options):
        call = self.think(leader, name="TeamAssign", input={"member": member, "prompt": prompt}, **options)
        return self._start(path=f"crew/{member}", parent=leader, call_id=call.id)

    def use(self, reply, call, result, *, effect="read", status="ok", seconds=0.5):
        self.add(e.ToolStartEvent(reply_id=reply, tool_call=call, effect=effect))
        self.add(e.ToolResultEvent(reply_id=reply, call_id=call.id, content=result, status=status), after=seconds)

    def open_card(self, reply, call):
        self.add(e.RequireUserConfirmEvent(reply_id=reply, tool_calls=[call]))
        card = list(self.state.cards.open.values())[-1]
        terms = t.Terms(approvers=[self.user], as_requester=True, expires=self.now + 3600)
        self.add(t.TermsSet(card=card.key, terms=terms), t.PostStarted(), t.PostEnded())
        return card

    def finish(self, reply, text, **options):
        self.think(reply, text, **options)
        self.add(e.ReplyEndEvent(reply_id=reply), t.PostStarted(), t.PostEnded())

    def records(self):
        return [log.encode(self.events[at : at + 4], f"made.1.{at}") for at in range(0, len(self.events), 4)]

    def _start(self, **fields):
        reply = f"r{self.state.reply_count + 1}"
        self.add(e.ReplyStartEvent(reply_id=reply, **fields))
        return reply


def _write_run(story, dice):
    """A leader has one member look into a service, and most often has another act on it."""

    def pace():
        return {"seconds": dice.uniform(1.5, 9), "tokens": dice.randrange(2_000, 30_000)}

    service = dice.choice(_SERVICES)
    order = f"A{dice.randrange(1000, 9999)}"
    version = f"v{dice.randrange(30, 60)}"
    request, tool, arguments = dice.choice(
        [
            (f"Why is {service} slow since this morning?", None, {}),
            (f"{service} is failing. Roll it back to {version}.", "deploy", {"service": service, "version": version}),
            (
                f"Ship {version} of {service} if its metrics look fine.",
                "deploy",
                {"service": service, "version": version},
            ),
            (f"The workers of {service} are stuck, please restart them.", "restart", {"service": service}),
            (f"Order {order} was charged twice. Refund one charge.", "refund", {"order": order, "amount": "49.90"}),
        ]
    )
    lead = story.ask(dice.choice(list(PEOPLE)), request, after=dice.uniform(60, 900) if story.events else 0)
    scout = story.assign(lead, "scout", f"Find out what is going on with {service}.", **pace())
    for name in ("logs", "metrics")[: dice.randint(1, 2)]:
        call = story.think(scout, name=name, input={"service": service}, **pace())
        story.use(scout, call, _LOG_LINE.format(service) * 6, seconds=dice.uniform(0.3, 6))
    story.finish(scout, _FINDING.format(service) * 2, **pace())

    fate = dice.random()
    if fate < 0.03:
        story.add(e.ReplyEndEvent(reply_id=lead, ending="error", reason="Claude is overloaded."), after=30)
    elif fate < 0.09:
        story.add(e.UserInterruptEvent(by=story.user), e.ReplyEndEvent(reply_id=lead, ending="interrupted"), after=2)
    else:
        if tool:
            ops = story.assign(lead, "ops", request, **pace())
            _act(story, dice, ops, story.think(ops, name=tool, input=arguments, **pace()))
            story.finish(ops, f"I have asked to {tool}, and the result is above.", **pace())
        story.finish(lead, _FINDING.format(service) * 3, **pace())


def _act(story, dice, reply, call):
    if not (call.name == "deploy" and call.input["service"].startswith("staging-")):
        card = story.open_card(reply, call)
        wait = dice.lognormvariate(4.5, 1.6)
        if wait > 3600:
            story.add(*settle.expire(card), after=3600)
            return
        if dice.random() < 0.15:
            story.add(*settle.refuse(card, "denied", [story.user], "Not now.", note="Not now."), after=wait)
            return
        story.add(t.Voted(card=card.key, user=story.user), *settle.approve(card, [story.user]), after=wait)
    story.use(reply, call, "Done.", effect="write", seconds=dice.uniform(1, 14))


def _write_thread(dice, runs):
    story = Story()
    for _ in range(runs):
        _write_run(story, dice)
    return runs, b"\n".join(story.records()), story.ledger, story.now - _EPOCH


def _moved(records, seconds):
    def move(found):
        if found[0].isdigit():
            return b"%d" % (int(found[0]) + seconds)
        return b"%x" % (int(found[0], 16) + 1000 * seconds)

    return _TIMES.sub(move, records).split(b"\n")


def _moments(dice, count, days):
    """Times in the last `days`, with fewer at weekends, and none so late that a thread would end in the future."""
    last = time.time() - 4 * 3600
    while count:
        at = int(last - dice.uniform(0, days * DAY))
        if datetime.fromtimestamp(at, UTC).weekday() < 5 or dice.random() < 0.3:
            count -= 1
            yield at


async def store_history(database, runs, *, days=365, seed=0, channels=CHANNELS):
    """Store exactly this many ended runs, and their spend. A fifth of the threads have several. Returns the threads."""
    dice = random.Random(seed)
    originals = [_write_thread(dice, dice.choice([1] * 8 + [2, 3])) for _ in range(min(runs, _ORIGINALS))]
    single = _write_thread(dice, 1)
    threads = []
    spend = Counter()
    pipeline = database.client.pipeline(transaction=False)
    moments = _moments(dice, runs, days)
    while runs:
        original = originals[len(threads) % len(originals)]
        count, records, ledger, seconds = original if original[0] <= runs else single
        runs -= count
        began = next(moments)
        thread = ThreadId("T0SANDBOX1", dice.choice(channels), f"{began}.{len(threads):06}")
        threads.append(thread)
        pipeline.rpush(keys.ThreadKeys.of(thread).log, *_moved(records, began - _EPOCH))
        pipeline.zadd(keys.PARKED, {str(thread): began + seconds})
        day = datetime.fromtimestamp(began, UTC).date().isoformat()
        spend.update({(day, f"{thread.channel}|{field}"): amount for field, amount in ledger.items()})
        if len(threads) % 500 == 0:
            await pipeline.execute()

    for (day, field), amount in spend.items():
        pipeline.hincrbyfloat(keys.usage(day), field, amount)
    pipeline.sadd(keys.USAGE_DAYS, *{day for day, _ in spend})
    await pipeline.execute()
    return threads
