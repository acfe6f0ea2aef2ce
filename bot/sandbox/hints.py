"""Hints under a thread. Nobody expects to play the other approver too, or that a card can be asked about.

The sandbox sees only what Slack sees, so it reads a card as a person does: the line above the buttons says who decides.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from bot.sandbox.limits import objects
from bot.sandbox.local import Json
from bot.sandbox.workspace import BOT, PEOPLE, Workspace

_TERMS = re.compile(r"(?:Waiting for|approvals from) (?P<approvers>[^·]+)(?:.*· so far: (?P<voters>[^·]+))?")
_BARS_REQUESTER = "other than those who asked"
_MENTIONED = re.compile(r"<(?:@|!subteam\^)(\w+)>")


class _Card(NamedTuple):
    """An open card."""

    voters: list[str]
    deciders: list[str]  # those who may decide it, and have not voted


def handover(workspace: Workspace, thread: Sequence[Json], user: str) -> Json | None:
    """Why an open card in the thread needs someone other than `user`, and who that can be."""
    for card in _open_cards(workspace, thread):
        if not card.deciders or user in card.deciders:
            continue
        if user in card.voters:
            reason = f"{workspace.users[user]['real_name']} has approved, and it takes more than one person."
        else:
            reason = f"This waits for {' or '.join(workspace.users[id]['real_name'] for id in card.deciders)}."
        return {"reason": reason, "users": card.deciders}
    return None


def questions_to_offer(thread: Sequence[Json], questions: Mapping[str, str]) -> list[str]:
    """Of `questions`, which are by a tool's name, those whose tool waits for approval and that nobody has asked."""
    if not thread or thread[0].get("user") == BOT:  # nothing answers under a card's copy
        return []
    cards = [post for post in thread if any(part.get("action_id") == "approve" for part in objects(post))]
    headings = "\n".join(part["text"] for part in objects(cards) if part.get("type") == "mrkdwn")
    said = "\n".join(post["text"] for post in thread)
    return [question for tool, question in questions.items() if f"`{tool}`" in headings and question not in said]


def _open_cards(workspace: Workspace, thread: Sequence[Json]) -> list[_Card]:
    cards = []
    for line in _lines_above_buttons(thread):
        if not (terms := _TERMS.search(line)):
            continue
        voters = _people_named(workspace, terms["voters"] or "")
        left_out = [*voters, *_requesters(thread)] if _BARS_REQUESTER in line else voters
        approvers = _people_named(workspace, terms["approvers"])
        cards.append(_Card(voters, [user for user in approvers if user not in left_out]))
    return cards


def _lines_above_buttons(thread: Sequence[Json]) -> list[str]:
    return [
        above["elements"][0].get("text", "")
        for post in thread
        for above, block in pairwise(post.get("blocks", []))
        if (above["type"], block["type"]) == ("context", "actions")
    ]


def _people_named(workspace: Workspace, text: str) -> list[str]:
    named = set(_MENTIONED.findall(text))
    for group in named & workspace.groups.keys():
        named.update(workspace.groups[group]["users"])
    return [user for user in PEOPLE if user in named or "any member" in text]


def _requesters(thread: Sequence[Json]) -> list[str]:
    """The first person to mention the bot. The page cannot tell whether a later mention asked for more work."""
    return [post["user"] for post in thread if post.get("user") in PEOPLE and f"<@{BOT}>" in post["text"]][:1]
