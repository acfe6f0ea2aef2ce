"""Takes a thread's inputs in order: fetches what policy needs to know, and logs what policy says."""

import asyncio
import math
import time
from collections import deque
from itertools import takewhile
from typing import TYPE_CHECKING

from pydantic import ValidationError

from bot import observe
from bot.context.messages import Reader
from bot.context.people import ASKERS_AGE, GROUP_AGE
from bot.slack import blocks, text
from bot.storage import quota
from bot.storage.threads import entry_id, read_entry
from bot.thread import events as t
from bot.thread import policy
from bot.thread.inputs import Click, Deletion, Input, Late, Message, Place, Stop, Stray, Trigger
from bot.thread.parse import place_of
from bot.thread.policy import Outcome
from bot.thread.rights import Person
from pipelines.log import UnknownFormatError

if TYPE_CHECKING:
    from bot.runtime.worker import Worker

SIGN_AFTER = 0.3  # seconds of reading history and files, after which the asker gets a sign of life
QUEUED = "I am at my limit of runs, so your request is queued. It starts in turn, and you need not ask again."


class _NoPlaceError(Exception):
    """The first input would start a run, and the replica has no place for one."""

    def __init__(self, asked_at: float) -> None:
        self.asked_at = asked_at


class Inbox:
    def __init__(self, worker: "Worker") -> None:
        self._worker, self._services, self._thread = worker, worker.services, worker.thread
        self._queue: deque[Input] = deque()
        self._known: set[str] = set()
        self._hurried: dict[str, asyncio.Task[None]] = {}
        self._empty = asyncio.Event()
        self._empty.set()
        self._tended = -1
        self._busy = False
        self._told = 0  # how many of the waiting inputs have been announced as queued
        self._inherited: set[str] = set()  # inputs that may have been acted on in a part of the log that was lost
        self.queued_at = 0.0  # when the request that waits for a place was sent; 0 if none waits

    def offer(self, entries: list[bytes]) -> None:
        """What is in the inbox in Redis. Some of it may be known already."""
        for entry in entries:
            if entry_id(entry) not in self._known:
                try:
                    given = read_entry(entry)
                except ValidationError as error:
                    raise UnknownFormatError("the inbox holds an input that this release does not know") from error
                self._known.add(given.id)
                if isinstance(given, Stop) and (self._busy or self._queue) and self._worker.opened:
                    # A stop does not wait behind a download. What was sent before it is then only context.
                    self._hurried[given.id] = self._worker.launch(self._take(given))
                self._queue.append(given)
                self._empty.clear()
                self.queued_at = 0.0

    @property
    def size(self) -> int:
        return len(self._queue)

    def resume(self, told: int) -> None:
        """Say how many of the waiting inputs an earlier worker announced as queued."""
        self._told = told

    def doubt_log(self) -> None:
        """The log may have lost its end, and with it whatever came of the inputs that are waiting now."""
        self._inherited = {given.id for given in self._queue}
        if self._worker.state.live:
            self._worker.driver.append(t.LogDoubted())

    @property
    def holds_stop(self) -> bool:
        return any(isinstance(given, Stop) for given in self._queue)

    async def emptied(self) -> None:
        await self._empty.wait()

    def due(self) -> float | None:
        state = self._worker.state
        if self.queued_at:
            return 0 if self._services.queue.has_place(self._thread) else None
        untended = state.cards and self._tended != state.cards_touched
        overdue = state.cards and (policy.next_deadline(state) or 0) <= time.time()
        return 0 if self._queue or untended or overdue else None

    async def run(self) -> None:
        self._busy, self.queued_at = True, 0.0
        if not self._queue:
            await self.load_groups(GROUP_AGE)
            self._tend()
        try:
            while self._queue:
                given = self._queue[0]
                await (self._hurried.pop(given.id, None) or self._take(given))
                self._worker.journal.consume(self._queue.popleft().id)
                self._told = max(self._told - 1, 0)
            self._empty.set()
        except _NoPlaceError as error:
            self.queued_at = error.asked_at
            self._announce_queue()
        self._busy = False

    async def _claim_place(self, ts: str) -> None:
        """Take a place for the run that the first input is about to start, or raise `_NoPlaceError`."""
        state, queue = self._worker.state, self._services.queue
        while not state.live and (stop := self._next_stop()):
            self._hurried[stop.id] = self._worker.launch(self._take(stop))
            await self._hurried[stop.id]
        if state.live or policy.is_overtaken(state, ts):
            return
        if not queue.has_place(self._thread):
            raise _NoPlaceError(float(ts))
        queue.occupy(self._thread)

    def _next_stop(self) -> Stop | None:
        return next((each for each in self._queue if isinstance(each, Stop) and each.id not in self._hurried), None)

    def _announce_queue(self) -> None:
        for position, given in enumerate(self._queue):
            if position >= self._told and isinstance(given, Message) and (given.direct or position == 0):
                place = place_of(self._thread, given.ts)
                self._services.spawn(self._services.slack.tell(given.user, place.channel, place.thread_ts, QUEUED))
        self._told = len(self._queue)

    async def load_groups(self, age: float, *, approvers: bool = True) -> None:
        """Only the groups that this thread needs now, so that trouble with one holds up no more than it must."""
        services, state = self._services, self._worker.state
        groups = [*services.config.askers_named(self._thread.channel), state.owner]
        if approvers and state.live and state.run_cards:
            groups += services.config.approvers_named()
        await services.people.load_groups(groups, age)

    def _tend(self) -> None:
        state, services = self._worker.state, self._services
        if state.cards and not services.people.knows(services.config.approvers_named()):
            return  # it stays due, and the next run fetches them
        if state.cards and (events := policy.tend(state, self._worker.host.facts())):
            self._worker.driver.send(*events)
        # Settling one card can open another at once.
        self._tended = state.cards_touched if all(card.terms for card in state.cards.values()) else -1

    async def _take(self, given: Input) -> None:
        await (self.load_groups(math.inf, approvers=False) if isinstance(given, Stop) else self.load_groups(GROUP_AGE))
        outcome, place = await self._consider(given)
        self._worker.driver.send(*outcome.events)
        self._tend()
        if given.id in self._inherited and self._worker.state.live:
            self._worker.driver.send(t.LogDoubted())
        if outcome.private and place and isinstance(given, Message | Click | Stop):
            self._services.spawn(self._services.slack.tell(given.user, place.channel, place.thread_ts, outcome.private))

    async def _consider(self, given: Input) -> tuple[Outcome, Place | None]:
        """Nothing is awaited after policy has decided, so its events are for the state as it is."""
        state, people, facts = self._worker.state, self._services.people, self._worker.host.facts
        match given:
            case Message():
                return await self._message(given), place_of(self._thread, given.ts)
            case Stop():
                person = await self._person(given.user)
                waiting = takewhile(lambda other: other is not given, self._queue)
                overtaken = [other.ts for other in waiting if isinstance(other, Message | Trigger)]
                return policy.stop(state, facts(), person, given, overtaken), given.place
            case Click():
                person = await self._person(given.user)
                if (card := state.cards.get(given.card)) and card.terms:
                    await people.load_groups(card.terms.approvers, age=0)
                    if card.terms.as_requester:
                        await self.load_groups(ASKERS_AGE, approvers=False)
                    await people.refresh([user for user in card.votes if user != given.user])
                    self._tend()  # it may have expired, or its terms changed
                return policy.decide(state, facts(), person, given), given.place
            case Trigger():
                maker = await people.person(given.maker) if given.maker else None
                if not (given.alert and state.alerts):
                    await self._claim_place(given.ts)
                await self._worker.recall_notes()
                return Outcome(policy.trigger(state, facts(), maker, given, self._reader().time(given.ts))), None
            case Deletion() if given.ts in state.posts:
                return Outcome([t.PostDeleted(ts=given.ts)]), None
            case Late():
                if (given.result.call_id, given.result.attempt) in state.awaited:
                    self._worker.driver.append(given.result)  # not sent, since its reply may have ended
            case Stray():
                self._stray(given)
        return Outcome(), None

    async def _message(self, message: Message) -> Outcome:
        state, facts = self._worker.state, self._worker.host.facts
        observe.QUEUE_AGE.observe(max(time.time() - float(message.ts), 0))
        if state.seen.get(message.ts):
            return Outcome()
        person = await self._person(message.user)
        addressed = policy.is_addressed(state, facts(), message)
        refused = policy.refusal(state, facts(), person, message) if addressed else ""
        if refused == policy.NOT_AN_ASKER and not await self._services.quota.spare(quota.GROUPS):
            await self.load_groups(0, approvers=False)  # they may just have been let in
            refused = policy.refusal(state, facts(), person, message)
        asks = addressed and person.human and not refused
        if asks:
            await self._claim_place(message.ts)
        reader = self._reader()
        sign = asyncio.get_running_loop().call_later(SIGN_AFTER, self._greet, message.ts) if asks else None
        try:
            said = await reader.read(state, message, asks=asks)
        finally:
            if sign:
                sign.cancel()
        if asks:
            await self._worker.recall_notes()
        self._tend()  # who may withdraw a card depends on its terms, which may have changed
        outcome = policy.decide(state, facts(), person, said)
        if asks and reader.unreadable:
            lines = [f"I could not read {blocks.literal(name)}: {text.escape(why)}." for name, why in reader.unreadable]
            outcome.events.insert(0, t.Noticed(text="\n".join(lines[:20])))
        return outcome

    def _greet(self, ts: str) -> None:
        self._services.spawn(self._services.slack.acknowledge(self._thread.channel, ts))

    def _stray(self, stray: Stray) -> None:
        """Delete a double. While any post is in doubt, this may be the one that is about to be found."""
        state, channel = self._worker.state, stray.channel or self._thread.channel
        if stray.ts in state.posts or stray.ts == state.stream:
            return
        if state.doubts:
            self._worker.forward(stray.model_copy(update={"id": f"stray:{stray.ts}:{time.time()}"}), after=1)
        else:
            self._services.spawn(self._services.slack.call_with_retry("chat.delete", channel=channel, ts=stray.ts))

    async def _person(self, user: str) -> Person:
        """A bot's message and an operator's stop name no user."""
        return await self._services.people.person(user) if user else Person("", "", human=False)

    def _reader(self) -> Reader:
        return Reader(self._services.slack, self._services.people, self._thread, self._services.config.timezone)
