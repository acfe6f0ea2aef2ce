"""Which kinds of alert a thread has had, and which alerts nobody has read yet."""

import re

from bot.thread import events as t
from bot.thread.folds.base import Fold, handles
from bot.thread.runs import own_words
from pipelines.engine.state import State
from pipelines.events import UserInterruptEvent

_NUMBER = re.compile(
    r"""
      (?P<severity> \b (?: p | s | sev | severity | priority | level ) [\s:=_-]* \d \b )
    | \d+ (?: [.,]\d+ )*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def kind_of(alert: str) -> str:
    """The alert's first line without its numbers, since a repeat differs in a count or a time. A severity stays."""
    first_line = alert.partition("\n")[0]
    return _NUMBER.sub(lambda found: found["severity"] or "#", first_line)


class Alerts(Fold):
    """An alert of a new kind comes with a request, which makes the leader read it or starts the next run."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._kinds: dict[str, str] = {}  # with the ts of the first alert of each
        self._joined: dict[int, t.SlackMsg] = {}  # by position, the requests that joined a live run and had no aside

    def is_new(self, alert: str) -> bool:
        return kind_of(alert) not in self._kinds

    def unread(self) -> list[t.SlackMsg]:
        """The requests of the alerts that joined the live run, and that neither its leader nor an aside has read."""
        first_unread = self._state.next_request
        if first_unread is None:
            return []
        return [msg for at, msg in self._joined.items() if at >= first_unread and self._state.messages[at] is msg]

    @handles(t.MessageHeard)
    def _on_message(self, event: t.MessageHeard) -> None:
        if event.alert:
            self._kinds.setdefault(kind_of(event.headline or own_words(event.msg)), event.msg.ts)
        elif event.msg.owner and event.msg.role == "request" and self._state.live:
            self._joined[len(self._state.messages) - 1] = event.msg

    @handles(UserInterruptEvent)
    def _on_stop(self, event: UserInterruptEvent) -> None:
        """A stop ends the unread alerts' requests too, so the next alert of such a kind must not pass for a repeat."""
        unread = {msg.ts for msg in self.unread()}
        self._kinds = {kind: ts for kind, ts in self._kinds.items() if ts not in unread}

    @handles(t.AsideAsked)
    def _on_aside(self, event: t.AsideAsked) -> None:
        if event.alerts:
            self._joined = {}
