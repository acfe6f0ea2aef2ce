"""The messages that wait to be answered aside, and the latest run's answers."""

from typing import NamedTuple

from bot.thread import events as t
from bot.thread.entries import AsideAnswer
from bot.thread.folds.base import Fold, handles
from bot.thread.folds.outbox import Outbox


class Exchange(NamedTuple):
    """An aside that ended in an answer."""

    question: t.SlackMsg
    answer: str


class Asides(Fold):
    """Asides go one at a time, so the first that is waiting is the one at work."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.waiting: dict[str, t.AsideAsked] = {}  # by the ts of its message, oldest first
        self.answered: list[Exchange] = []
        self.asked_count = 0

    def begin_run(self) -> None:
        self.answered = []

    @handles(t.AsideAsked)
    def _on_asked(self, event: t.AsideAsked) -> None:
        self.waiting[event.msg.ts] = event
        self.asked_count += 1

    @handles(t.AsideEnded)
    def _on_ended(self, event: t.AsideEnded) -> None:
        question = self.waiting.pop(event.ts).msg
        if event.ending == "answered":
            self.answered.append(Exchange(question, event.answer))
            self._outbox.add(AsideAnswer, agent=event.agent, text=event.answer, user=question.user)

    @handles(t.MessageDeleted)
    def _on_message_deleted(self, event: t.MessageDeleted) -> None:
        self.waiting.pop(event.ts, None)
        self.answered = [exchange for exchange in self.answered if exchange.question.ts != event.ts]
