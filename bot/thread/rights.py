"""Who may ask, what needs approval and whose: pure functions of the config, the state and facts from Slack."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from bot.config.schema import EVERYONE, ApprovalTable, Config, is_group
from bot.thread.entries import Card
from bot.thread.events import Terms
from bot.thread.rules import approval_for
from bot.thread.runs import requester, requests
from bot.thread.state import ThreadState
from pipelines.engine.host import Ruling
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json, Tool, ToolError

_BY_DEFAULT = ApprovalTable()


@dataclass(frozen=True)
class Person:
    """A Slack account, as far as rights depend on it."""

    id: str
    name: str
    human: bool = True
    insider: bool = True  # an active account of this workspace or its organisation
    guest: bool = False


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


def review(state: ThreadState, facts: Facts, call: Call, tool: Tool, arguments: Json) -> Ruling:
    """Whether the call runs at once, needs a card or is denied."""
    assert state.run
    if (askers := facts.config.tool(tool.name).askers) is not None:
        # Everyone who steered the run counts, or they could borrow the requester's rights.
        allowed = facts.members(askers)
        for name in {msg.user or msg.owner for msg in requests(state.run)} - set(askers):
            users = facts.members([name]) or {name}  # a group that Slack will not list gains nothing by that
            if not all(_among(allowed, user, guest=user in state.heard.guests) for user in users):
                return Ruling("deny", f"Someone who asked for this may not use {tool.name}.")
    match approval_for(state.run, facts.config, call, tool, arguments):
        case "auto":
            return Ruling("auto")
        case "deny":
            return Ruling("deny", f"The configuration forbids this call to {tool.name}.")
    return Ruling("ask")


def policy_for(card: Card, facts: Facts, arguments: Json) -> ApprovalTable:
    """The policy that decides this card, if its call had these arguments."""
    if card.call is None or card.kind == "question":
        return _BY_DEFAULT
    try:
        approval = approval_for(card.run, facts.config, card.call, facts.tool(card.call.name), arguments)
    except ToolError:  # the call will be refused as it starts, whoever approves it
        return _BY_DEFAULT
    if approval == "auto" and card.editor:
        return ApprovalTable(approvers=[card.editor])  # the edited call needs nobody else, so their vote suffices
    return facts.config.approvals.get(approval, _BY_DEFAULT)


def terms_for(state: ThreadState, facts: Facts, card: Card, policy: ApprovalTable, editor: str = "") -> Terms:
    """The terms of a card under the policy as it stands."""
    approvers = policy.approvers or [requester(card.run)]
    took_part = {msg.user for msg in requests(card.run)} | state.heard.contributors | {editor}
    barred = set() if policy.allow_requester else took_part - {""}
    terms = Terms(
        approvers=approvers,
        as_requester=policy.approvers is None,
        quorum=policy.quorum,
        barred=sorted(barred),
        expires=card.at + policy.expires,
        remind=card.at + policy.remind if policy.remind else 0,
    )
    if EVERYONE not in approvers:
        eligible = (user for user in facts.members(approvers) if _may_vote(state, facts, terms, user))
        terms.too_few = len(list(islice(eligible, policy.quorum))) < policy.quorum
    return terms


def valid_votes(state: ThreadState, facts: Facts, card: Card, terms: Terms) -> list[str]:
    """The votes of those who may still approve."""
    return [user for user in card.votes if _may_vote(state, facts, terms, user)]


def _may_vote(state: ThreadState, facts: Facts, terms: Terms, user: str) -> bool:
    person = facts.person(user) or Person(user, user, guest=user in state.heard.guests)
    return may_approve(state, terms, facts, person)


def is_still_approved(state: ThreadState, facts: Facts, call: Call) -> bool:
    """Whether the votes that a call was given suffice now."""
    card = state.cards.latest_for.get(call)
    if card is None or card.decision not in ("approved", "again"):
        return False
    terms = terms_for(state, facts, card, policy_for(card, facts, card.arguments))
    return len(valid_votes(state, facts, card, terms)) >= terms.quorum


def _among(members: set[str], user: str, *, guest: bool) -> bool:
    return user in members or (EVERYONE in members and not guest)
