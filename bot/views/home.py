"""App Home."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from bot.slack import blocks as b
from bot.slack.lengths import chunks, clip
from bot.slack.text import visible
from bot.storage.records import LatestRun, Note, OpenCard, Schedule
from bot.thread.inputs import ThreadId
from pipelines.tools.base import Json

DELETE = "delete"
MAX_ROWS = 25  # in each part, which with ten recent runs keeps a view within Slack's 100 blocks
MAX_CONFIRMATION = 300  # characters, as Slack counts them

Permalink = Callable[[str, str, str], str]
_STATUSES = {
    "running": "Running",
    "waiting": "Waiting for a decision",
    "completed": "Answered",
    "passed": "Answered and verified",
    "exhausted": "Not verified",
    "impossible": "Found impossible",
    "interrupted": "Stopped",
    "error": "Failed",
}


class DeleteButton(NamedTuple):
    """The value of a `Delete` button."""

    kind: str  # "note" or "schedule"
    channel: str
    id: str

    def __str__(self) -> str:
        return " ".join(self)

    @classmethod
    def parse(cls, value: str) -> "DeleteButton":
        return cls(*value.split(" "))


class RecentThread(NamedTuple):
    """A thread in which the viewer began a run."""

    thread: ThreadId
    began: float
    run: LatestRun | None


class Contents(NamedTuple):
    """What one person's App Home lists."""

    waiting: Sequence[tuple[ThreadId, OpenCard]]
    recent: Sequence[RecentThread]
    schedules: Sequence[tuple[Schedule, float]]  # each with its next time
    notes: Sequence[Note]


def home(contents: Contents, permalink: Permalink) -> Json:
    def link(thread: ThreadId, ts: str, label: str) -> str:
        return f"<{permalink(thread.channel, ts, thread.ts)}|{label}> in {_place(thread.channel)}"

    waiting = (
        b.section(f"{card.title}\n{link(thread, card.ts, 'Open the card')} · expires {b.when(card.expires)}")
        for thread, card in contents.waiting
    )
    recent = (_run_row(each, link(each.thread, each.thread.ts, "Thread")) for each in contents.recent)
    schedules = (_row(schedule, f" · next {b.when(next_time)}") for schedule, next_time in contents.schedules)
    blocks = [
        *_part("Waiting for you", waiting, len(contents.waiting), "Nothing is waiting for you."),
        *_part("Your recent runs", recent, len(contents.recent), "None yet. Mention me in a channel, or message me."),
        *_part("Schedules", schedules, len(contents.schedules)),
        *_part("Notes", map(_row, contents.notes), len(contents.notes)),
    ]
    return {"type": "home", "blocks": blocks}


def unavailable(reason: str) -> Json:
    text = f"Slack did not tell me which channels you are in ({b.literal(reason)}), so I cannot show anything now."
    return {"type": "home", "blocks": [b.section(text)]}


def deleted(item: Note, user: str) -> str:
    return f":wastebasket: {b.mention(user)} deleted this {_kind(item)}: {_words(item)}"


def _part(title: str, rows: Iterable[Json], count: int, empty: str = "") -> list[Json]:
    header = {"type": "header", "text": b.plain(title)}
    if not count:
        return [header, b.context(empty)] if empty else []
    more = [b.context(f"and {count - MAX_ROWS:,} more")] if count > MAX_ROWS else []
    return [header, *islice(rows, MAX_ROWS), *more]


def _run_row(recent: RecentThread, link: str) -> Json:
    text = f"{link} · {b.when(recent.began)}"
    if run := recent.run:
        title = f"{b.literal(run.title, 100)}\n" if run.title else ""
        text = f"{title}{_STATUSES.get(run.status, run.status)} · {text}"
    return b.section(text)


def _row(item: Note, more: str = "") -> Json:
    text = f"{_words(item)}\nIn {_place(item.channel)}, for {b.mention(item.maker)}{more}"
    value = str(DeleteButton(_kind(item), item.channel, item.id))
    # Without the question, the second half of a double click would hit the row that has moved up into this place.
    button = b.button("Delete", DELETE, value) | {"confirm": _confirmation(item)}
    return b.section(text) | {"block_id": value, "accessory": button}


def _confirmation(item: Note) -> Json:
    return {
        "title": b.plain(f"Delete this {_kind(item)}?"),
        "text": b.plain(chunks(clip(visible(item.text), 140), MAX_CONFIRMATION)[0]),
        "confirm": b.plain("Delete"),
        "deny": b.plain("Keep it"),
        "style": "danger",
    }


def _words(item: Note) -> str:
    text = b.literal(item.text, 500)
    if not isinstance(item, Schedule):
        return text
    return f"{text}, once" if item.at else f"{text} at {b.literal(item.cron)} ({item.timezone})"


def _kind(item: Note) -> str:
    return "schedule" if isinstance(item, Schedule) else "note"


def _place(channel: str) -> str:
    return "our direct messages" if channel.startswith("D") else f"<#{channel}>"
