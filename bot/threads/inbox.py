"""Takes a thread's inputs in order: fetches what policy needs to know, and logs what policy says."""

import asyncio
import time
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import ValidationError

from bot import observe
from bot.intake.parse import place_of
from bot.threads import events as t
from bot.threads import policy
from bot.threads.context import Reader
from bot.threads.inputs import Click, Input, Late, Message, Place, Stop, Stray, Trigger
from bot.threads.people import GROUP_AGE
from bot.threads.policy import Outcome
from bot.threads.rights import Person
from bot.threads.store import entry_id, read_entry
from bot.views import blocks, text
from pipelines.log import UnknownFormatError

if TYPE_CHECKING:
    from bot.threads.worker import Worker


class Inbox:
    def __init__(self, worker: "Worker") -> None:
        self._worker, self._services, self._thread = worker, worker.services, worker.thread
        self._queue: deque[Input] = deque()
        self._known: set[str] = set()
        self._hurried: set[str] = set()
        self._empty = asyncio.Event()
        self._empty.set()
        self._tended = -1

    def offer(self, entries: list[bytes]) -> None:
        """What is in the inbox in Redis. Some of it may be known already."""
        for entry in entries:
            if entry_id(entry) not in self._known:
                try:
                    given = read_entry(entry)
                except ValidationError as error:
                    raise UnknownFormatError("the inbox holds an input that this release does not know") from error
                self._known.add(given.id)
                if isinstance(given, Stop) and self._queue and self._worker.opened:
                    self._worker.launch(self._hurry(given))
                self._queue.append(given)
                self._empty.clear()

    async def emptied(self) -> None:
        await self._empty.wait()

    def due(self) -> float | None:
        state = self._worker.state
        untended = state.cards and self._tended != state.cards_touched
        overdue = state.cards and (policy.next_deadline(state) or 0) <= time.time()
        return 0 if self._queue or untended or overdue else None

    async def run(self) -> None:
        await self.load_groups()
        if not self._queue:
            self._tend()
        while self._queue:
            given = self._queue[0]
            outcome, place = await self._consider(given)
            self._worker.driver.send(*outcome.events)
            self._tend()
            self._worker.journal.consume(self._queue.popleft().id)
            if (
                outcome.private
                and place
                and isinstance(given, Message | Click | Stop)
                and given.id not in self._hurried
            ):
                self._services.spawn(
                    self._services.slack.tell(given.user, place.channel, place.thread_ts, outcome.private)
                )
        self._empty.set()

    async def load_groups(self) -> None:
        if groups := self._services.groups:
            await self._services.people.load_groups([*groups, self._worker.state.owner], GROUP_AGE)

    def _tend(self) -> None:
        state = self._worker.state
        if state.cards and (events := policy.tend(state, self._worker.host.facts())):
            self._worker.driver.send(*events)
        # Settling one card can open another at once.
        self._tended = state.cards_touched if all(card.terms for card in state.cards.values()) else -1

    async def _hurry(self, stop: Stop) -> None:
        """A stop does not wait behind a download. It is considered again in its turn."""
        outcome, _ = await self._consider(stop)
        if outcome.events:
            self._hurried.add(stop.id)
            self._worker.driver.send(*outcome.events)

    async def _consider(self, given: Input) -> tuple[Outcome, Place | None]:
        """Nothing is awaited after policy has decided, so its events are for the state as it is."""
        state, people, facts = self._worker.state, self._services.people, self._worker.host.facts
        match given:
            case Message():
                return await self._message(given), place_of(self._thread, given.ts)
            case Click() | Stop():
                person = await self._person(given.user)
                if isinstance(given, Click) and (card := state.cards.get(given.card)) and card.terms:
                    await people.load_groups(card.terms.approvers, age=0)
                    self._tend()  # it may have expired, or its terms changed
                return policy.decide(state, facts(), person, given), given.place
            case Trigger():
                maker = await people.person(given.maker) if given.maker else None
                await self._worker.recall_notes()
                return Outcome(policy.trigger(state, facts(), maker, given, self._reader().time(given.ts))), None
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
        asks = addressed and person.human and not policy.refusal(state, facts(), person, message)
        reader = self._reader()
        said = await reader.read(state, message, asks=asks)
        if asks:
            await self._worker.recall_notes()
        self._tend()  # who may withdraw a card depends on its terms, which may have changed
        if any(later.id in self._hurried for later in self._queue):
            said = replace(said, overtaken=True)
        outcome = policy.decide(state, facts(), person, said)
        if asks and reader.unreadable:
            lines = [f"I could not read {blocks.literal(name)}: {text.escape(why)}." for name, why in reader.unreadable]
            outcome.events.insert(0, t.Noticed(text="\n".join(lines[:20])))
        return outcome

    def _stray(self, stray: Stray) -> None:
        """Delete a double. While any post is in doubt, this may be the one that is about to be found."""
        state, channel = self._worker.state, stray.channel or self._thread.channel
        if stray.ts in state.posts or stray.ts == state.stream:
            return
        if state.doubts:
            self._worker.forward(stray.model_copy(update={"id": f"stray:{stray.ts}:{time.time()}"}), after=1)
        else:
            self._services.spawn(self._services.slack.insist("chat.delete", channel=channel, ts=stray.ts))

    async def _person(self, user: str) -> Person:
        """A bot's message and an operator's stop name no user."""
        return await self._services.people.person(user) if user else Person("", "", human=False)

    def _reader(self) -> Reader:
        return Reader(self._services.slack, self._services.people, self._thread, self._services.config.timezone)
