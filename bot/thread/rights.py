"""Who may ask, what needs approval and whose: pure functions of the config, the state and facts from Slack."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from bot.config.schema import EVERYONE, ApprovalTable, Config, is_group
from bot.thread.entries import Card
from bot.thread.events import Terms
from bot.thread.rules import approval_for
from bot.thread.state import ThreadState, requester, requests
from pipelines.engine.host import Ruling
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json, Tool, ToolError

_BY_DEFAULT = ApprovalTable()


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    human: bool = True
    insider: bool = True  # an active account of this workspace or its organisation
    guest: bool = False


@dataclass(frozen=True)
class Facts:
    config: Config
    channel: str
    groups: Mapping[str, frozenset[str]]
    tool: Callable[[str], Tool | None]
    now: float
    person: Callable[[str], Person | None] = lambda user: None  # as Slack last described them, if it has

    def members(self, named: Iterable[str]) -> set[str]:
        return {user for name in named for user in self.groups.get(name, (name,)) if not is_group(user)}

    def covers(self, named: Iterable[str], person: Person) -> bool:
        """A guest counts only where they or their group are named. A bot or an outsider never does."""
        if not (person.human and person.insider):
            return False
        for name in named:
            if name == person.id or person.id in self.groups.get(name, ()) or (name == EVERYONE and not person.guest):
                return True
        return False


def may_ask(state: ThreadState, facts: Facts, person: Person) -> bool:
    narrowed = facts.config.channel(facts.channel).askers
    listed = facts.covers(facts.config.askers, person) and (narrowed is None or facts.covers(narrowed, person))
    return listed or facts.covers([state.owner], person)


def is_requester(run: Run, facts: Facts, person: Person) -> bool:
    return facts.covers([requester(run)], person)


def may_approve(state: ThreadState, terms: Terms, facts: Facts, person: Person) -> bool:
    if terms.as_requester and not may_ask(state, facts, person):
        return False
    return facts.covers(terms.approvers, person) and person.id not in terms.barred


def may_deny(card: Card, facts: Facts, person: Person) -> bool:
    return is_requester(card.run, facts, person) or bool(card.terms and facts.covers(card.terms.approvers, person))


def review(state: ThreadState, facts: Facts, call: Call, tool: Tool, arguments: Json) -> Ruling:
    assert state.run
    if (askers := facts.config.tool(tool.name).askers) is not None:
        # Everyone who steered the run counts, or they could borrow the requester's rights.
        allowed = facts.members(askers)
        for name in {msg.user or msg.owner for msg in requests(state.run)} - set(askers):
            users = facts.members([name]) or {name}  # a group that Slack will not list gains nothing by that
            if not all(_among(allowed, user, guest=user in state.guests) for user in users):
                return Ruling("deny", f"Someone who asked for this may not use {tool.name}.")
    match approval_for(state.run, facts.config, call, tool, arguments):
        case "auto":
            return Ruling("auto")
        case "deny":
            return Ruling("deny", f"The configuration forbids this call to {tool.name}.")
    return Ruling("ask")


def policy_for(card: Card, facts: Facts, arguments: Json) -> ApprovalTable:
    if card.call is None or card.kind == "question":
        return _BY_DEFAULT
    try:
        approval = approval_for(card.run, facts.config, card.call, facts.tool(card.call.name), arguments)
    except ToolError:  # the call will be refused as it starts, whoever approves it
        return _BY_DEFAULT
    if approval == "auto" and card.editor:
        return ApprovalTable(approvers=[card.editor])
    return facts.config.approvals.get(approval, _BY_DEFAULT)


def terms_for(state: ThreadState, facts: Facts, card: Card, policy: ApprovalTable, editor: str = "") -> Terms:
    """The terms of a card under the policy as it stands."""
    approvers = policy.approvers or [requester(card.run)]
    writers = {msg.user for msg in requests(card.run)} | state.writers | {editor}
    barred = set() if policy.allow_requester else writers - {""}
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
    person = facts.person(user) or Person(user, user, guest=user in state.guests)
    return may_approve(state, terms, facts, person)


def stands(state: ThreadState, facts: Facts, call: Call) -> bool:
    """Whether the votes that a call was given suffice now."""
    card = state.card_of.get(call)
    if card is None or card.decision not in ("approved", "again"):
        return False
    terms = terms_for(state, facts, card, policy_for(card, facts, card.arguments))
    return len(valid_votes(state, facts, card, terms)) >= terms.quorum


def _among(members: set[str], user: str, *, guest: bool) -> bool:
    return user in members or (EVERYONE in members and not guest)
