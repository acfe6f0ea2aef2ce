"""Where a message from the main box of a direct message goes. People type there without opening any thread."""

from dataclasses import dataclass

from bot.intake.submitter import Submitter
from bot.storage.catalog import Catalog
from bot.storage.routes import Routes
from bot.thread.inputs import Message, Stop, ThreadId
from bot.thread.policy import choice_equal_to


@dataclass(kw_only=True, frozen=True)
class MainBox:
    """A stop goes to every live run. A message answers the one open question, or else begins its own thread."""

    catalog: Catalog
    routes: Routes
    submitter: Submitter

    async def submit(self, own: ThreadId, given: Message | Stop) -> None:
        """`own` is the thread that the message would begin."""
        live = await self.catalog.live_direct_threads(own.channel)
        questions = [
            (thread, card.choices)
            for thread, cards in live.items()
            for card in cards
            if card.choices is not None and float(card.ts) < float(given.ts)
        ]
        if isinstance(given, Stop):
            questions = [(thread, choices) for thread, choices in questions if choice_equal_to(given.text, choices)]
        answered = questions[0][0] if len(questions) == 1 else own
        target = own._replace(ts=await self.routes.choose(own.channel, given.ts, answered.ts))

        if isinstance(given, Stop) and target == own and live:
            stop = given.model_copy(update={"place": None, "text": ""})  # with no text, it is no question's choice
            for thread in live:
                await self.submitter.submit(thread, stop)
        else:
            await self.submitter.submit(target, given)
