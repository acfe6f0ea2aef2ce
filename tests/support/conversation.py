"""One thread in memory: the real fold, driver, host, policy, gate and card jobs, with a clock that a test can move.

Nothing here waits for real time, so a test that starts an aside needs the fixture `no_polling_delay`.
"""

import asyncio
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

from bot.config.schema import Config
from bot.runtime.asides import AsideJob
from bot.runtime.caps import CapKeeper, ShareReturner
from bot.runtime.card_jobs import CardPreparer, CardUpdater
from bot.runtime.gate import Gate
from bot.runtime.inbox import Inbox
from bot.runtime.previews import PreviewRunner
from bot.storage.replicas import Conditions
from bot.thread import policy
from bot.thread.events import SlackMsg
from bot.thread.host import PolicyHost
from bot.thread.inputs import Click, Message, Place, Stop, ThreadId, Trigger
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from bot.tools.ask_user import ASK_USER
from pipelines import Agent, Output, Tool, log
from pipelines.engine.driver import Driver
from pipelines.testing import ScriptedModel, call

CHANNEL = "COPS"
THREAD = ThreadId("T1", CHANNEL, "1000000.000000")
A, B, C, D, GUEST, OUTSIDER, ROBOT = "UA", "UB", "UC", "UD", "UGUEST", "UOUTSIDER", "UROBOT"
TRAITS = {GUEST: {"guest": True}, OUTSIDER: {"insider": False}, ROBOT: {"human": False}}
SCHEMA = {
    "type": "object",
    "properties": {"cents": {"type": "integer"}, "order": {"type": "string", "default": "o1"}},
    "required": ["cents"],
    "additionalProperties": False,
}
QUIET_TURNS = 14  # of the event loop; no job takes as many without logging something


def tell_team(*, withdraw):
    return call("tell_team", withdraw=withdraw)


def person(user):
    return Person(user, user, **TRAITS.get(user, {}))


@dataclass(kw_only=True, eq=False)
class Refund(Tool):
    conversation: "Conversation"
    schema: dict = field(default_factory=lambda: SCHEMA)

    def source(self):
        return self.conversation.version

    async def run(self, arguments, context):
        self.conversation.running(context.call_id, arguments)
        await self.conversation.finishing(context.call_id)
        return Output("Refunded.")


class ClockedDriver(Driver):
    def append(self, event):
        event.at = self.host.now
        self.state.apply(event)
        self.host.record(event)


class KnownFacts:
    """A `FactSource` that has nothing to fetch."""

    knows_approvers = True

    def __init__(self, current):
        self.current = current

    async def person(self, user):
        return person(user)

    async def load_groups(self): ...

    async def refresh_for_call(self, call, tool): ...


class HealthyReplica:
    async def conditions(self):
        return Conditions(paused=False, latest_gap=0, latest_loss=0, now=0)

    async def may_be_running(self, thread, attempt):
        return False


class Conversation(PolicyHost):
    """What a person does returns, once all is quiet, what they were told in private."""

    def __init__(self, *turns, tool="refund", real=None, groups=None, ledger=None, **config):
        """`real` is a tool to offer beside the pretended refund. Only a config with caps needs a `ledger`."""
        self.real, self.ledger = real, ledger
        self.aside_model = ScriptedModel(self.aside_turn)
        self.model, self.tool_name = ScriptedModel(*turns, lambda request: "Done."), tool
        self.groups = {name: frozenset(users) for name, users in (groups or {}).items()}
        self.now, self.version = 1_000_000.0, 1
        self.records, self.ran = [], []
        self.may_start, self.may_finish = asyncio.Event(), asyncio.Event()
        self.may_start.set()
        self.may_finish.set()
        self._ids = count()
        self._boot(config)

    def entry(self):
        return Agent("ops", tools=self.tools.values(), model=self.model)

    async def run_in_thread(self, call, tool, context):
        return await tool.run(dict(call.arguments), context)

    def running(self, call_id, arguments):
        self.ran.append(arguments["cents"])

    async def finishing(self, call_id):
        await self.may_finish.wait()

    async def aside_turn(self, request):
        return await self.aside_turns.get()

    def folded(self):
        state = ThreadState()
        for record in self.records:
            state.apply(*log.decode(record))
        return state

    def _boot(self, config):
        self.settings, self.config = config, Config.model_validate({"entry": "ops", "agents": {"ops": {}}} | config)
        self.tools = {self.tool_name: Refund(name=self.tool_name, conversation=self), "ask_user": ASK_USER}
        if self.real:
            self.tools[self.real.name] = self.real
        super().__init__(THREAD, self.folded(), self._facts, hash_key="key")
        self.driver = ClockedDriver(self.entry(), self.state, self)
        self.aside_turns = asyncio.Queue()
        self._build_worker()

    def _build_worker(self):
        state, driver, facts, inbox = self.state, self.driver, KnownFacts(self._facts), Inbox()
        previews = PreviewRunner(thread=THREAD, state=state, facts=facts, secrets=self.secrets)
        caps = CapKeeper(state=state, facts=facts, ledger=self.ledger, journal=SimpleNamespace(flush=self.stored))
        surroundings = {"inbox": inbox, "replica": HealthyReplica(), "slack": None, "sink": None}
        self._gate = Gate(thread=THREAD, state=state, facts=facts, previews=previews, caps=caps, **surroundings)
        registry = SimpleNamespace(agent=lambda name: Agent(name, tools=self.tools.values(), model=self.aside_model))
        self.card_updater = CardUpdater(state, driver, facts, inbox)
        jobs = [
            CardPreparer(state, driver, facts, previews, caps),
            self.card_updater,
            AsideJob(state=state, host=self, facts=facts, registry=registry, entry="ops"),
            ShareReturner(state, caps, driver.send),
        ]
        self._jobs = dict.fromkeys(jobs)  # with the task of each one that is running

    async def restart(self, **changes):
        """Crash, and come back from the stored log with these tables of the config replaced."""
        await self.close()
        self._boot(self.settings | changes)
        self.driver.advance()
        await self.settle()

    async def close(self):
        tasks = list(filter(None, self._jobs.values()))
        for task in tasks:
            task.cancel()
        await self.driver.drain(0)
        await asyncio.gather(*tasks, return_exceptions=True)

    async def settle(self):
        self.card_updater.update()
        await self.until_quiet()

    async def until_quiet(self):
        quiet = 0
        while quiet < QUIET_TURNS:
            logged = len(self.records)
            await self.turn()
            quiet = quiet + 1 if len(self.records) == logged else 0

    async def turn(self):
        """Start the jobs that are due, as a worker does, and let the event loop go round once."""
        for job, task in self._jobs.items():
            if task and task.done():
                self._jobs[job] = task.result()
            if not self._jobs[job] and job.due() == 0:
                self._jobs[job] = asyncio.create_task(job.run())
        await asyncio.sleep(0)
        if self.driver.failure:
            raise self.driver.failure

    # What the server's runtime adds to the host

    def _facts(self):
        return Facts(self.config, CHANNEL, self.groups, self.tools.get, self.now)

    def record(self, event):
        self.records.append(log.encode([event]))

    async def stored(self, *, durably=False):
        await asyncio.sleep(0)

    async def load_instructions(self): ...

    async def before_call(self, call, tool):
        await self.may_start.wait()
        await self._gate.wait(call, tool, self.driver.send)

    def may_begin(self, call):
        return self._gate.is_still_open(call)

    # What people do

    def ts(self):
        return f"{self.now:.0f}.{next(self._ids):06}"

    async def _act(self, handle, user, given):
        result = handle(self.state, self.facts(), person(user), given)
        self.driver.send(*result.events)
        await self.settle()
        return result.private

    async def say(self, user, text="hello", direct=True, **fields):
        message = Message(id="say", ts=self.ts(), user=user, text=text, direct=direct, **fields)
        read = policy.ReadMessage(message, SlackMsg(name=user, content=text, ts=message.ts, user=user))
        return await self._act(policy.on_message, user, read)

    async def click(self, user, verb="approve", card=None, **fields):
        click = Click(id="c", user=user, card=(card or self.card).key, verb=verb, place=Place(channel="C"), **fields)
        return await self._act(policy.on_click, user, click)

    async def stop(self, user, **fields):
        return await self._act(policy.on_stop, user, Stop(**{"id": "stop", "ts": self.ts(), "user": user} | fields))

    async def alert(self, owner):
        fired = Trigger(id="alert", ts=self.ts(), name="alerts", prompt="Look.", owner=owner, alert="Disk full")
        self.driver.send(*policy.on_trigger(self.state, self.facts(), None, fired, "").events)
        await self.settle()

    async def aside_says(self, turn):
        """Give the aside's model its next turn."""
        self.aside_turns.put_nowait(turn)
        await self.settle()

    async def steer(self, user, text="hello", *, withdraw=False):
        """Write under a card, and have the aside pass that on."""
        private = await self.say(user, text)
        assert self.state.asides.waiting
        await self.aside_says(tell_team(withdraw=withdraw))
        return private

    async def wait(self, seconds):
        self.now += seconds
        await self.settle()

    # What came of it

    @property
    def cards(self):
        return list(self.state.cards.open.values())

    @property
    def card(self):
        return self.cards[0]

    @property
    def told(self):
        """All that the model has been sent, as of its last request."""
        return str(self.model.requests[-1].messages)
