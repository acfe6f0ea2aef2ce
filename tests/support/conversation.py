"""One thread in memory: the real fold, driver, host and policy, with a clock that a test can move."""

import asyncio
from dataclasses import dataclass, field
from itertools import count

from bot.config.schema import Config
from bot.thread import policy
from bot.thread.events import SlackMsg
from bot.thread.host import PolicyHost
from bot.thread.inputs import Click, Message, Place, Stop, ThreadId, Trigger
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from bot.tools.ask_user import ASK_USER
from pipelines import Agent, Output, Tool, log
from pipelines.engine.driver import Driver
from pipelines.testing import ScriptedModel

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


@dataclass(kw_only=True, eq=False)
class Refund(Tool):
    conversation: "Conversation"
    schema: dict = field(default_factory=lambda: SCHEMA)

    def source(self):
        return self.conversation.version

    async def run(self, arguments, context):
        self.conversation.running(context.call_id, arguments)
        await self.conversation.may_finish.wait()
        return Output("Refunded.")


class ClockedDriver(Driver):
    def append(self, event):
        event.at = self.host.now
        self.state.apply(event)
        self.host.record(event)


class Conversation(PolicyHost):
    """What a person does returns, once all is quiet, what they were told in private."""

    def __init__(self, *turns, tool="refund", real=None, groups=None, **config):
        """`real` is a tool to offer beside the pretended refund."""
        self.real = real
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

    def running(self, call_id, arguments):
        self.ran.append(arguments["cents"])

    def folded(self):
        state = ThreadState()
        for record in self.records:
            state.apply(*log.decode(record))
        return state

    def _boot(self, config):
        self.settings, self.config = config, Config.model_validate({"entry": "ops"} | config)
        self.tools = {self.tool_name: Refund(name=self.tool_name, conversation=self), "ask_user": ASK_USER}
        if self.real:
            self.tools[self.real.name] = self.real
        super().__init__(THREAD, self.folded(), self._facts, hash_key="key")
        self.driver = ClockedDriver(self.entry(), self.state, self)

    async def restart(self, **changes):
        """Crash, and come back from the stored log with these tables of the config replaced."""
        await self.close()
        self._boot(self.settings | changes)
        self.driver.advance()
        await self.settle()

    async def close(self):
        await self.driver.drain(0)

    async def settle(self):
        quiet = 0
        while quiet < 8:  # turns of the loop; no step of the driver takes as many without logging
            logged = len(self.records)
            self.driver.send(*policy.update_cards(self.state, self.facts()))
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self.records) == logged else 0
        if self.driver.failure:
            raise self.driver.failure

    # What the server's runtime adds to the host

    def _facts(self):
        return Facts(self.config, CHANNEL, self.groups, self.tools.get, self.now)

    def record(self, event):
        self.records.append(log.encode([event]))

    async def before_call(self, call, tool):
        await self.may_start.wait()

    # What people do

    def ts(self):
        return f"{self.now:.0f}.{next(self._ids):06}"

    async def _act(self, handle, user, given):
        result = handle(self.state, self.facts(), Person(user, user, **TRAITS.get(user, {})), given)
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
