"""Which approvals a call needs, who gives them, and whether those that it has still suffice.

A call needs its *own* approval if its tool's rules say so. If it would pass a cap, it then needs that cap's `over` as
well. Each is a card of its own. All of them are checked again as the call starts, under the config as it is then.
"""

from itertools import islice

from bot.config.schema import EVERYONE, ApprovalTable, Cap, Config
from bot.thread import rights
from bot.thread.amounts import show_amount
from bot.thread.caps import cap_key, describe_cap, shares_of
from bot.thread.cards import Card
from bot.thread.events import Terms
from bot.thread.folds.approvals import OWN
from bot.thread.rights import Facts
from bot.thread.rules import approval_for
from bot.thread.runs import requester, requests
from bot.thread.state import ThreadState
from pipelines.engine.host import NOT_VALID, Ruling
from pipelines.engine.records import Call, Run, signature
from pipelines.tools.base import Json, Tool, ToolError

_BY_DEFAULT = ApprovalTable()


# What a call needs


def review(state: ThreadState, facts: Facts, call: Call, tool: Tool, arguments: Json) -> Ruling:
    """Whether the call runs at once, needs a card or is denied. A `ToolError` says that it cannot be judged."""
    assert state.run
    # Everyone who steered the run counts, or they could borrow the requester's rights.
    if not rights.may_use(state, facts, tool, (msg.user or msg.owner for msg in requests(state.run))):
        by_rules = ruling_name(state.run, facts.config, call, tool, arguments)
        return Ruling("deny", f"Someone who asked for this may not use {tool.name}.", by_rules)
    approval = _by_rules(state.run, facts.config, call, tool, arguments)
    if approval == "deny":
        return Ruling("deny", f"The configuration forbids this call to {tool.name}.", approval)

    reached = _caps_reached(state, facts, call, tool.name)
    for cap, left in reached:
        if cap.over == "deny":
            reason = f"It would exceed a cap of {describe_cap(cap)}, with {show_amount(left)} left."
            return Ruling("deny", reason, approval)
    return Ruling("auto" if approval == "auto" and not reached else "ask", name=approval)


def ruling_name(run: Run, config: Config, call: Call, tool: Tool, arguments: Json) -> str:
    """What `review` has logged for the call: the word of its tool's rules, whatever `askers` and caps' totals say."""
    try:
        return _by_rules(run, config, call, tool, arguments)
    except ToolError:
        return NOT_VALID


def _by_rules(run: Run, config: Config, call: Call, tool: Tool, arguments: Json) -> str:
    approval = approval_for(run, config, call, tool, arguments)
    if approval != "deny":
        shares_of(config.tool(tool.name).caps, tool, arguments)  # this refuses a call that lacks an amount
    return approval


def is_still_approved(state: ThreadState, facts: Facts, call: Call) -> bool:
    """Whether the votes that a call was given suffice now."""
    if not state.approvals.of(call):
        return False
    return not _lacks_own_approval(state, facts, call) and not _unapproved_caps(state, facts, call)


def may_pass(state: ThreadState, facts: Facts, call: Call, cap: Cap) -> bool:
    """Whether the call has been approved to pass this cap."""
    card = state.approvals.of(call).get(cap_key(cap))
    return card is not None and cap.over != "deny" and _suffices(state, facts, card, _policy_named(facts, cap.over))


def _lacks_own_approval(state: ThreadState, facts: Facts, call: Call) -> bool:
    if card := state.approvals.of(call).get(OWN):
        return not _suffices(state, facts, card, own_policy(card, facts, card.arguments))
    return _own_approval(state.cards.latest_for[call], facts, call.arguments) != "auto"


def _caps_reached(state: ThreadState, facts: Facts, call: Call, tool_name: str) -> list[tuple[Cap, float]]:
    """The caps of today's config that the call has been found to pass, each with what was left of it."""
    left = {use.key: use.left for use in state.caps.reached(call)}
    caps = facts.config.tool(tool_name).caps if left else []
    return [(cap, left[cap_key(cap)]) for cap in caps if cap_key(cap) in left]


def _unapproved_caps(state: ThreadState, facts: Facts, call: Call) -> list[Cap]:
    return [cap for cap, _ in _caps_reached(state, facts, call, call.name) if not may_pass(state, facts, call, cap)]


def _suffices(state: ThreadState, facts: Facts, card: Card, policy: ApprovalTable) -> bool:
    call = card.call
    assert call
    is_same_call = card.definition == call.definition and signature(call.name, card.arguments) == call.signature
    if card.outdated or not is_same_call:
        return False
    terms = terms_under(state, facts, card, policy)
    return len(valid_votes(state, facts, card, terms)) >= terms.quorum


# Who decides a card


def policy_for(state: ThreadState, facts: Facts, card: Card) -> ApprovalTable:
    """The policy that decides this card."""
    keys = _caps_to_pass(state, facts, card)
    if not (keys and card.call):
        return own_policy(card, facts, card.arguments)
    overs = (cap.over for cap in facts.config.tool(card.call.name).caps if cap_key(cap) in keys)
    return _policy_named(facts, next(overs, "ask"))  # a cap that has left the config holds nothing back


def own_policy(card: Card, facts: Facts, arguments: Json) -> ApprovalTable:
    """The policy for the call's own approval, if it had these arguments."""
    if card.call is None or card.kind == "question":
        return _BY_DEFAULT
    approval = _own_approval(card, facts, arguments)
    if approval == "auto" and card.editor:
        return ApprovalTable(approvers=[card.editor])  # the edited call needs nobody else, so their vote suffices
    return _policy_named(facts, approval)


def terms_for(state: ThreadState, facts: Facts, card: Card, policy: ApprovalTable) -> Terms:
    """All of a card's terms, under the config as it stands."""
    terms = terms_under(state, facts, card, policy)
    terms.void = [user for user in card.votes if not rights.may_vote(state, facts, terms, user)]
    terms.over = _caps_to_pass(state, facts, card)
    terms.title = facts.config.tool(card.call.name).title if card.call else ""
    return terms


def terms_under(state: ThreadState, facts: Facts, card: Card, policy: ApprovalTable, editor: str = "") -> Terms:
    """Those of a card's terms that a policy sets."""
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
        eligible = (user for user in facts.members(approvers) if rights.may_vote(state, facts, terms, user))
        terms.too_few = len(list(islice(eligible, policy.quorum))) < policy.quorum
    return terms


def valid_votes(state: ThreadState, facts: Facts, card: Card, terms: Terms) -> list[str]:
    """The votes of those who may still approve."""
    return [user for user in card.votes if rights.may_vote(state, facts, terms, user)]


def _caps_to_pass(state: ThreadState, facts: Facts, card: Card) -> list[str]:
    """The keys of the caps that the card is about. A call's own approval comes first, and then one `over` at a time."""
    if card.terms:
        return card.terms.over
    if card.kind != "approval" or not card.call:
        return []
    caps = _unapproved_caps(state, facts, card.call)
    if not caps or _lacks_own_approval(state, facts, card.call):
        return []
    return [cap_key(cap) for cap in caps if cap.over == caps[0].over]


def _own_approval(card: Card, facts: Facts, arguments: Json) -> str:
    assert card.call
    try:
        return approval_for(card.run, facts.config, card.call, facts.tool(card.call.name), arguments)
    except ToolError:  # the call will be refused as it starts, whoever approves it
        return "ask"


def _policy_named(facts: Facts, approval: str) -> ApprovalTable:
    return facts.config.approvals.get(approval, _BY_DEFAULT)
