"""Where an entry of the thread's lane goes, when the thread itself is not the place for it.

- Outsiders in a shared channel see only answers. Cards reach their approvers as copies, and what the requester must
  know goes by direct message.
- Once a thread's first message is gone, Slack would put a reply at the top of the channel. Only a report of writes is
  still worth sending, by direct message.
"""

from collections.abc import Mapping
from typing import Literal

from bot.config.schema import EVERYONE, is_group
from bot.thread import entries
from bot.thread.cards import CardPost
from bot.thread.runs import requester
from bot.thread.state import ThreadState

Destination = Literal["thread", "direct", "nowhere", "undecided"]


def destination(state: ThreadState, entry: entries.Entry) -> Destination:
    if state.outbox.is_thread_gone:
        return "direct" if _reports_a_write(entry) else "nowhere"
    if not state.outbox.is_shared:
        return "thread"
    match entry:
        case entries.Answer():
            return _destination_of_answer(entry)
        case CardPost() | entries.Summary() | entries.Judgement():
            return "nowhere"
    return "direct"


def recipients(state: ThreadState, entry: entries.Entry, groups: Mapping[str, frozenset[str]]) -> list[str]:
    """Who gets the entry by direct message."""

    def members(names: list[str]) -> set[str]:
        return {user for name in names for user in groups.get(name, [name]) if not is_group(user)} - {EVERYONE}

    if isinstance(entry, entries.AsideAnswer) and entry.user:
        return [entry.user]
    if isinstance(entry, entries.Upload) and entry.terms and (approvers := members(entry.terms.approvers)):
        return sorted(approvers - set(entry.terms.barred))
    run = entry.run if isinstance(entry, entries.Answer | entries.Failure | entries.Receipt) else state.run
    return sorted(members([requester(run) if run else state.heard.owner]) - {""})


def _destination_of_answer(answer: entries.Answer) -> Destination:
    """A draft waits for its verdict. If it never passes, the requester gets the last one, to go with the failure."""
    if not answer.final:
        return "undecided"
    if answer.look != "draft":
        return "thread"
    root = answer.run.root
    return "direct" if root.speaker is answer.reply and root.ending in ("exhausted", "impossible") else "nowhere"


def _reports_a_write(entry: entries.Entry) -> bool:
    if isinstance(entry, entries.Answer) and entry.look == "draft":
        return False
    if isinstance(entry, entries.Answer | entries.Failure | entries.Receipt):
        return any(call.is_started_write for call in entry.run.calls)
    return isinstance(entry, entries.LateResultNotice)
