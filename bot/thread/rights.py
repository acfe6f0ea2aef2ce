"""Who may ask, use a tool, approve and deny: pure functions of the config, the state and facts from Slack."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from bot.config.schema import EVERYONE, Config, is_group
from bot.thread.cards import Card
from bot.thread.events import Terms
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from pipelines.engine.records import Run
from pipelines.tools.base import Tool


@dataclass(frozen=True)
class Person:
    """A Slack account, as far as rights depend on it."""

    id: str
    name: str
    human: bool = True
    insider: bool = True  # an active account of this workspace or its organisation
    guest: bool = False
    timezone: str = ""  # such as "Asia/Tokyo"; empty if Slack does not say


@dataclass(frozen=True)
class Facts:
    """All that policy needs to know besides the thread's state. The worker fetches it first."""

    config: Config
    channel: str
    groups: Mapping[str, frozenset[str]]
    tool: Callable[[str], Tool | None]
    now: float
    person: Callable[[str], Person | None] = lambda user: None  # as Slack last described them, if it has

    def members(self, named: Iterable[str]) -> set[str]:
        """The users that these users and groups come to."""
        return {user for name in named for user in self.groups.get(name, (name,)) if not is_group(user)}

    def covers(self, named: Iterable[str], person: Person) -> bool:
        """Whether the person is among these users and groups.

        A guest counts only where they or their group are named. A bot or an outsider never does.
        """
        if not (person.human and person.insider):
            return False
        for name in named:
            if name == person.id or person.id in self.groups.get(name, ()) or (name == EVERYONE and not person.guest):
                return True
        return False


def is_asker(facts: Facts, person: Person) -> bool:
    """Whether the config lets the person ask in this channel."""
    channel_askers = facts.config.channel(facts.channel).askers
    if channel_askers is not None and not facts.covers(channel_askers, person):
        return False
    return facts.covers(facts.config.askers, person)


def may_ask(state: ThreadState, facts: Facts, person: Person) -> bool:
    """In the thread of an alert or a schedule, its owner may ask too."""
    return is_asker(facts, person) or facts.covers([state.heard.owner], person)


def is_requester(run: Run, facts: Facts, person: Person) -> bool:
    return facts.covers([requester(run)], person)


def may_approve(state: ThreadState, terms: Terms, facts: Facts, person: Person) -> bool:
    if terms.as_requester and not may_ask(state, facts, person):
        return False
    return facts.covers(terms.approvers, person) and person.id not in terms.barred


def may_deny(card: Card, facts: Facts, person: Person) -> bool:
    return is_requester(card.run, facts, person) or bool(card.terms and facts.covers(card.terms.approvers, person))


def may_use(state: ThreadState, facts: Facts, tool: Tool, names: Iterable[str]) -> bool:
    """Whether the tool's `askers` cover all of these users and groups."""
    askers = facts.config.tool(tool.name).askers
    if askers is None:
        return True
    allowed = facts.members(askers)
    for name in set(names) - set(askers):
        users = facts.members([name]) or {name}  # a group that Slack will not list gains nothing by that
        if not all(_among(allowed, user, guest=user in state.heard.guests) for user in users):
            return False
    return True


def may_vote(state: ThreadState, facts: Facts, terms: Terms, user: str) -> bool:
    """Like `may_approve`, for someone who is known only by their id."""
    person = facts.person(user) or Person(user, user, guest=user in state.heard.guests)
    return may_approve(state, terms, facts, person)


def _among(members: set[str], user: str, *, guest: bool) -> bool:
    return user in members or (EVERYONE in members and not guest)
