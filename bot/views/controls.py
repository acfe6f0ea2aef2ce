"""A card's buttons and dialogs: the values that go out in them, and the inputs that come back.

A button carries only ids, so pressing one cannot change what runs. An edit carries arguments, and gets a new card.
"""

import json
from dataclasses import dataclass
from typing import NamedTuple, get_args

from bot.slack import blocks as b
from bot.slack.lengths import clip
from bot.slack.payloads import checked_id, checked_ts, storable, unless_malformed
from bot.thread.cards import Batch, Card
from bot.thread.inputs import Click, Place, Stop, ThreadId, Verb
from pipelines.tools.base import Json

DIALOG_FIELD = "value"  # the action id of every field
_MENU = "more"


def controls(card: Card, thread: ThreadId, *, is_copy: bool = False) -> list[Json]:
    """The buttons of an open card. Each one's action id is its verb, and its value names the thread and the card."""
    ids = f"{thread} {card.key}"
    stop = b.button("Stop run", "stop", ids)
    match card.kind:
        case "approval":
            options = [
                {"text": b.plain("Edit"), "value": f"edit {ids}"},
                {"text": b.plain("Deny with reason"), "value": f"reason {ids}"},
            ]
            menu = {"type": "overflow", "action_id": _MENU, "options": options}
            return [b.button("Approve", "approve", ids, "primary"), b.button("Deny", "deny", ids, "danger"), stop, menu]
        case "outcome":
            again = [] if card.warning == "running" else [b.button("Run again", "again", ids, "danger")]
            return [b.button("It happened", "happened", ids, "primary"), *again, b.button("Skip", "skip", ids), stop]
        case "question":
            labels = [clip(choice, 75) or "(blank)" for choice in card.arguments["choices"]]
            buttons = [b.button(label, f"answer:{at}", ids) for at, label in enumerate(labels)]
            if is_copy:  # a reply to a copy is not in the thread, and one in the thread may be read by outsiders
                buttons.append(b.button("Type an answer", "type", ids))
            return [*buttons, stop]
        case "limit":
            return [b.button("Continue", "continue", ids, "primary"), stop]


def batch_controls(batch: Batch, thread: ThreadId) -> list[Json]:
    ids = f"{thread} {batch.key}"
    return [
        b.button("Approve all", "approve", ids, "primary"),
        b.button("Deny all", "deny", ids, "danger"),
        b.button("Choose", "choose", ids),
        b.button("Stop run", "stop", ids),
    ]


@dataclass(frozen=True)
class Action:
    """A press of one of a card's controls."""

    thread: ThreadId
    card: str
    verb: str
    choice: int
    user: str
    ts: str
    place: Place

    @property
    def opens_dialog(self) -> bool:
        return self.verb in ("edit", "reason", "choose", "type")

    @property
    def dialog_metadata(self) -> str:
        """What a dialog must carry, for `parse_submission` to know which card it is about."""
        return json.dumps([str(self.thread), self.card, self.place.channel, self.place.thread_ts])

    def as_input(self) -> Click | Stop:
        id = f"click:{self.ts}:{self.user}"
        if self.verb == "stop":
            return Stop(id=id, user=self.user, card=self.card, place=self.place, ts=self.ts)
        return Click(id=id, user=self.user, card=self.card, place=self.place, verb=self.verb, choice=self.choice)


class Submission(NamedTuple):
    """A dialog that was saved."""

    thread: ThreadId
    click: Click
    texts: dict[str, str]  # by block id


@unless_malformed
def parse_action(body: Json) -> Action | None:
    action = body["actions"][0]
    verb, _, choice = action.get("action_id", "").partition(":")
    value = action.get("value") or action["selected_option"]["value"]
    if verb == _MENU:
        verb, _, value = value.partition(" ")
    if verb not in (*get_args(Verb), "stop", "reason", "type"):
        return None
    thread, card = value.split(" ")
    channel = (body.get("container") or {}).get("channel_id") or body["channel"]["id"]
    return Action(
        thread=_checked_thread(thread),
        card=checked_id(card),
        verb=verb,
        choice=int(choice) if choice.isdecimal() else 0,
        user=checked_id(body["user"]["id"]),
        ts=checked_ts(action["action_ts"]),
        place=_checked_place(channel, (body.get("message") or {}).get("thread_ts")),
    )


@unless_malformed
def parse_submission(body: Json) -> Submission:
    view = body["view"]
    user = checked_id(body["user"]["id"])
    thread, card, channel, thread_ts = json.loads(view["private_metadata"])
    fields = view["state"]["values"]
    texts = {block_id: storable(field[DIALOG_FIELD].get("value") or "") for block_id, field in fields.items()}
    ticked = [option for field in fields.values() for option in field[DIALOG_FIELD].get("selected_options") or ()]
    click = Click(
        id=f"dialog:{checked_id(view['id'])}:{user}",
        user=user,
        card=checked_id(card),
        verb={"edit": "edit", "reason": "deny", "choose": "choose", "type": "answer"}[view["callback_id"]],
        place=_checked_place(channel, thread_ts),
        reason=texts.get("reason", "").strip(),
        answer=(texts["answer"].strip() or "(no text)") if "answer" in texts else "",
        rows=[int(option["value"]) for option in ticked],
    )
    return Submission(_checked_thread(thread), click, texts)


def _checked_thread(text: str) -> ThreadId:
    team, channel, ts = text.split(":")
    return ThreadId(checked_id(team), checked_id(channel), checked_ts(ts))


def _checked_place(channel: str, thread_ts: str | None) -> Place:
    return Place(channel=checked_id(channel), thread_ts=checked_ts(thread_ts) if thread_ts else None)
