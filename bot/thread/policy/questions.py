"""Typed answers to `ask_user`."""

import re
from collections.abc import Sequence

from bot.thread import events as t
from bot.thread import rights
from bot.thread.cards import Card
from bot.thread.policy import settle
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from pipelines.events import Event

_MENTION = re.compile(r"<@\w+>")
_AROUND_WORDS = " \t\n*_~`.,:;!"  # formatting and punctuation


def choice_equal_to(text: str, choices: Sequence[str]) -> str | None:
    """The choice that was typed. Case and punctuation count only where they tell two choices apart."""
    typed = _MENTION.sub("", text).strip()
    if typed in choices:
        return typed
    alike = [choice for choice in choices if _bare(choice) == _bare(typed)]
    return alike[0] if len(alike) == 1 and _bare(typed) else None


def answer_with_choice(state: ThreadState, facts: Facts, person: Person, ts: str, text: str) -> list[Event]:
    """Answer the oldest question that has this text among its choices, if there is one."""
    for card in _questions_for(state, facts, person):
        choice = choice_equal_to(text, card.arguments["choices"])
        if choice is not None:
            return _answer(card, person, ts, choice)
    return []


def answer_with_text(state: ThreadState, facts: Facts, person: Person, ts: str, text: str) -> list[Event]:
    """Answer the question whose choice this is, or else the oldest."""
    questions = _questions_for(state, facts, person)
    if not questions:
        return []
    return answer_with_choice(state, facts, person, ts, text) or _answer(questions[0], person, ts, text)


def _questions_for(state: ThreadState, facts: Facts, person: Person) -> list[Card]:
    questions = (card for card in state.cards.open.values() if card.kind == "question")
    return [card for card in questions if rights.is_requester(card.run, facts, person)]


def _answer(card: Card, person: Person, ts: str, text: str) -> list[Event]:
    assert card.call
    return [t.MessageUsed(ts=ts, user=person.id, call_ids=[card.call.id]), *settle.answer(card, person.id, text)]


def _bare(text: str) -> str:
    return text.strip(_AROUND_WORDS).casefold()
