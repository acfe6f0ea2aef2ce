"""Takes one input: fetches what policy needs to know, asks policy, and hands its events to the driver.

Nothing is awaited between asking policy and logging its events, so they are always for the state as it is.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field, replace
from itertools import takewhile

from bot import observe
from bot.context.attachments import Attachments
from bot.context.direct import DirectHistory
from bot.context.messages import MessageReader
from bot.context.naming import local_time
from bot.context.people import People
from bot.runtime.admission import Admission
from bot.runtime.card_jobs import CardUpdater
from bot.runtime.facts import FactSource
from bot.runtime.host import ThreadHost
from bot.runtime.inbox import Inbox
from bot.runtime.sink import InputSink
from bot.runtime.tasks import BackgroundTasks
from bot.slack import rates
from bot.slack.client import Slack
from bot.storage.quota import Quota
from bot.thread import events as t
from bot.thread import policy
from bot.thread.inputs import Click, Deletion, Input, LateResult, Message, Place, Stop, StrayPost, ThreadId, Trigger
from bot.thread.labels import Label
from bot.thread.policy import PolicyResult, Refusal
from bot.thread.rights import Person
from bot.thread.state import ThreadState
from pipelines.engine.driver import Driver
from pipelines.events import Event

SIGN_AFTER = 0.3  # seconds of reading history and files, after which the asker gets a sign of life
MAX_NOTICES = 20  # about one message and its files


@dataclass(kw_only=True)
class InputHandler:
    """Has one method for each kind of input."""

    thread: ThreadId
    state: ThreadState
    driver: Driver
    host: ThreadHost
    inbox: Inbox
    facts: FactSource
    cards: CardUpdater
    admission: Admission
    timezone: str
    slack: Slack
    people: People
    direct_history: DirectHistory
    quota: Quota
    tasks: BackgroundTasks
    sink: InputSink
    # The ids of inputs that may have been acted on already, in a part of the log that was lost.
    doubted_inputs: set[str] = field(default_factory=set)

    async def take(self, given: Input) -> None:
        match given:
            case Message():
                await self._take_message(given)
            case Click():
                await self._take_click(given)
            case Stop():
                await self._take_stop(given)
            case Trigger():
                await self._take_trigger(given)
            case LateResult():
                self._take_late_result(given)
            case Deletion():
                self.driver.send(*policy.on_deletion(self.state, self.thread, given))
            case StrayPost():
                self._take_stray_post(given)
        self.cards.update()  # this is where a vote becomes an approval
        if given.id in self.doubted_inputs and self.state.live:
            self.driver.send(t.LogDoubted())

    async def _take_click(self, click: Click) -> None:
        await self.facts.load_groups()
        person = await self.facts.person(click.user)
        post = self.state.cards.post(click.card)
        if post and post.is_open:
            await self.facts.refresh_for_click(post.open_cards, click.user)
            self.cards.update()  # it may have expired, or its terms may have changed
        self._apply(policy.on_click(self.state, self.facts.current(), person, click), click.user, click.place)

    async def _take_stop(self, stop: Stop) -> None:
        await self.facts.load_askers(age=math.inf)  # any list will do, since a stop must not wait
        person = await self.facts.person(stop.user)
        ahead = takewhile(lambda other: other is not stop, self.inbox.waiting)
        overtaken = [other.ts for other in ahead if isinstance(other, Message | Trigger)]
        self._apply(policy.on_stop(self.state, self.facts.current(), person, stop, overtaken), stop.user, stop.place)
        self.admission.unblock()  # a request that was waiting for a slot may now need none

    async def _take_trigger(self, trigger: Trigger) -> None:
        await self.facts.load_groups()
        maker = await self.facts.person(trigger.maker) if trigger.maker else None
        is_repeat = policy.is_repeat(self.state, trigger)
        if not is_repeat:
            self._take_slot(trigger.ts)
        alert = None
        if trigger.alert:
            files = [] if is_repeat else trigger.files
            alert = await self._reader().read_alone(
                Message(id=trigger.id, ts=trigger.ts, text=trigger.alert, files=files)
            )
        await self.host.load_instructions()
        fired_at = local_time(trigger.ts, self.timezone, seconds=True)
        self._apply(policy.on_trigger(self.state, self.facts.current(), maker, trigger, fired_at, alert))

    async def _take_message(self, given: Message) -> None:
        observe.QUEUE_AGE.observe(max(time.time() - float(given.changed or given.ts), 0))
        message = self.inbox.newest_version(given)
        if not message or message.ts in self.state.heard.deleted:
            return
        await self.facts.load_groups()
        person = await self.facts.person(message.user)
        reader = self._reader()
        if policy.is_change(self.state, message):
            result = await self._judge_change(message, person, reader)
        else:
            result = await self._judge_new_message(message, person, reader)

        asks = any(map(_is_addressed, result.events))
        if asks and reader.notices:
            result.events.insert(0, t.NoticeAdded(text="\n".join(reader.notices[:MAX_NOTICES])))
        if asks and self.state.live:  # no status changes to show that it was heard
            self.tasks.spawn(self.slack.acknowledge(self.thread.channel, message.ts))
        self._apply(result, message.user, Place.of_message(self.thread, message.ts))

    async def _judge_new_message(self, message: Message, person: Person, reader: MessageReader) -> PolicyResult:
        if await self._is_request(message, person):
            self._take_slot(policy.addressed_at(self.state, message))
            read = await self._read_request(reader, message)
            await self.host.load_instructions()
        else:
            read = await reader.read(self.state, message, asks=False)
        self.cards.update()  # who may start an aside depends on the cards' terms, which may have changed
        return policy.on_message(self.state, self.facts.current(), person, read)

    async def _judge_change(self, message: Message, person: Person, reader: MessageReader) -> PolicyResult:
        content = policy.new_content(self.state, message)
        msg = await reader.read_alone(content) if content else None
        return PolicyResult(policy.on_change(self.state, self.facts.current(), person, message, msg))

    def _reader(self) -> MessageReader:
        attachments = Attachments(self.slack, self.host.data)
        return MessageReader(self.slack, self.people, attachments, self.thread, self.timezone)

    async def _is_request(self, message: Message, person: Person) -> bool:
        """Whether the message may start or steer a run, and so is worth reading in full."""
        if not policy.is_addressed(self.state, self.facts.current(), message):
            return False
        refusal = policy.refusal(self.state, self.facts.current(), person, message)
        if refusal is Refusal.NOT_AN_ASKER and not await self.quota.take_spare(rates.GROUPS):
            await self.facts.load_askers(age=0)  # they may just have been let in
            refusal = policy.refusal(self.state, self.facts.current(), person, message)
        return person.human and not refusal

    async def _read_request(self, reader: MessageReader, message: Message) -> policy.ReadMessage:
        def show_sign_of_life() -> None:
            self.tasks.spawn(self.slack.acknowledge(self.thread.channel, message.ts))

        timer = asyncio.get_running_loop().call_later(SIGN_AFTER, show_sign_of_life)
        try:
            read = await reader.read(self.state, message, asks=True)
            if self.thread.is_direct and message.ts == self.thread.ts:
                return replace(read, earlier=await self.direct_history.before(self.thread))
            return read
        finally:
            timer.cancel()

    def _take_slot(self, ts: str) -> None:
        """A request needs a slot only if it will start a run."""
        if not self.state.live and not policy.is_overtaken(self.state, ts):
            self.admission.take_slot(ts)

    def _take_late_result(self, late: LateResult) -> None:
        if (late.result.call_id, late.result.attempt) in self.state.writes.awaited:
            self.driver.append(late.result)  # `send` would refuse it if its reply has ended
            self.driver.advance()

    def _take_stray_post(self, stray: StrayPost) -> None:
        """Delete a post that doubles one of ours."""
        outbox = self.state.outbox
        if stray.ts in outbox.posts or stray.ts == outbox.stream:
            return
        if any(Label.parse(label).key not in outbox.known for label in stray.labels):
            # It shows something that the log has lost, as after a restore, so it is the only record of that.
            if self.state.live:
                self.driver.send(t.LogDoubted(posts=[stray.ts]))
            return
        if outbox.unconfirmed:  # this may be the very post that is about to be found, so it is looked at again later
            again = stray.model_copy(update={"id": f"stray:{stray.ts}:{time.time()}"})
            self.sink.forward(self.thread, again, after=1)
            return
        channel = stray.channel or self.thread.channel
        self.tasks.spawn(self.slack.call_with_retry("chat.delete", channel=channel, ts=stray.ts))

    def _apply(self, result: PolicyResult, user: str = "", place: Place | None = None) -> None:
        self.driver.send(*result.events)
        if result.private and place:
            self.tasks.spawn(self.slack.tell(user, place.channel, place.thread_ts, result.private))


def _is_addressed(event: Event) -> bool:
    """Whether the event takes a person's message as a request, a correction or the start of an aside."""
    return isinstance(event, t.AsideAsked) or (isinstance(event, t.MessageHeard) and event.msg.role == "request")
