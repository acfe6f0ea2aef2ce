"""Which of a thread's messages and stops have been heard, and who has taken part."""

from typing import NamedTuple

from bot.thread import events as t
from bot.thread.folds.base import Fold, handles
from bot.thread.runs import requests
from bot.thread.versions import is_newer
from pipelines.engine import removal
from pipelines.engine.records import Call, Run
from pipelines.engine.state import State
from pipelines.events import Msg


class GivenAnswer(NamedTuple):
    """The leader's last words in a run."""

    at: float
    agent: str
    text: str


class HeardMessages(Fold):
    """What the log knows of the thread in Slack. A message is named by its ts."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.seen: dict[str, bool] = {}  # whether each message was addressed to the bot
        self.versions: dict[str, t.Version] = {}  # the newest of each message
        self.deleted: set[str] = set()
        self.answers: list[GivenAnswer] = []
        self._quoted_in: dict[str, list[Call]] = {}  # for a message that settled cards, their calls
        self.caught_up = ""  # no message up to this one is missing
        self.speakers: set[str] = set()
        self.askers: set[str] = set()
        self.guests: set[str] = set()
        self.owner = ""  # of the alert or schedule that began the thread
        self.alerts = 0
        self.last_stop: t.StopHeard | None = None
        self.stop_reactions: set[tuple[str, str]] = set()  # message and user; "" is the thread's first message
        self.contributors: set[str] = set()  # whose answer, edit or correction entered the latest run
        self.run_messages: list[str] = []  # the latest run's, ours included; a stop reaction on any of them counts

    def begin_run(self, run: Run) -> None:
        self.contributors = set()
        self.run_messages = [msg.ts for msg in requests(run)]

    def end_run(self, run: Run) -> None:
        if run.root.text and run.root.ending not in ("interrupted", "error"):
            self.answers.append(GivenAnswer(run.ended, run.root.speaker.name, run.root.text))

    @handles(t.MessageHeard)
    def _on_message(self, event: t.MessageHeard) -> None:
        msg = event.msg
        if msg.copied:
            return
        self._note(msg.ts, msg.user, addressed=msg.role == "request")
        self._note_version(msg.ts, msg.version)
        if msg.role == "request":  # or an older version would be told after it
            removal.remove_held_messages(self._state, lambda held: _is(msg.ts, held))
        self.owner = self.owner or msg.owner
        if event.caught_up:
            self.caught_up = msg.ts
        if event.alert:
            self.alerts += 1

    @handles(t.AsideAsked)
    def _on_aside(self, event: t.AsideAsked) -> None:
        self._note(event.msg.ts, event.msg.user, addressed=True)
        self._note_version(event.msg.ts, event.msg.version)

    @handles(t.MessageChanged)
    def _on_changed(self, event: t.MessageChanged) -> None:
        self._note_version(event.ts, event.version)
        if event.replaces:
            # A version that has files stays, because a later one brings only the files that are new.
            removal.remove_unheard_messages(
                self._state, lambda msg: _is(event.ts, msg) and isinstance(msg.content, str)
            )

    @handles(t.MessageDeleted)
    def _on_deleted(self, event: t.MessageDeleted) -> None:
        self.deleted.add(event.ts)
        removal.remove_messages(self._state, lambda msg: _is(event.ts, msg))
        for call in self._quoted_in.pop(event.ts, []):
            removal.remove_result(self._state, call)

    @handles(t.MessageUsed)
    def _on_message_used(self, event: t.MessageUsed) -> None:
        self._note(event.ts, event.user, addressed=True)
        calls = self._state.run.calls if self._state.run else []
        self._quoted_in[event.ts] = [call for call in calls if call.id in event.call_ids]
        self.contributors.add(event.user)
        self._state.forget_refusals()

    @handles(t.CardSettled)
    def _on_card_settled(self, event: t.CardSettled) -> None:
        if event.decision in ("edited", "answered"):
            self.contributors.update(event.by)
        if event.decision == "answered":
            self._state.forget_refusals()

    @handles(t.GuestNoted)
    def _on_guest_noted(self, event: t.GuestNoted) -> None:
        if event.guest:
            self.guests.add(event.user)
        else:
            self.guests.discard(event.user)

    @handles(t.StopHeard)
    def _on_stop(self, event: t.StopHeard) -> None:
        if not self.last_stop or float(event.ts) > float(self.last_stop.ts):
            self.last_stop = event
        if event.typed:
            self.speakers.add(event.user)
        elif not event.button:
            self.stop_reactions.add((event.target, event.user))

    @handles(t.OldReactions)
    def _on_old_reactions(self, event: t.OldReactions) -> None:
        self.stop_reactions = {("", user) for user in event.users}

    @handles(t.PostEnded)
    def _on_post(self, event: t.PostEnded) -> None:
        if self._state.live and event.labels and event.ts and not event.channel:
            self.run_messages.append(event.ts)

    @handles(t.StreamChanged)
    def _on_stream(self, event: t.StreamChanged) -> None:
        if event.ts:
            self.run_messages.append(event.ts)

    def _note_version(self, ts: str, version: t.Version | None) -> None:
        if version and (ts not in self.versions or not is_newer(self.versions[ts], version)):
            self.versions[ts] = version

    def _note(self, ts: str, user: str, *, addressed: bool) -> None:
        self.seen[ts] = addressed or self.seen.get(ts, False)
        if not user:
            return
        self.speakers.add(user)
        if addressed:
            self.askers.add(user)
        if self._state.live:
            self.run_messages.append(ts)


def _is(ts: str, msg: Msg) -> bool:
    return isinstance(msg, t.SlackMsg) and msg.ts == ts
