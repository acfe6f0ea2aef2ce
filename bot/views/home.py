"""App Home."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from bot.slack import blocks as b
from bot.storage.records import Note, OpenCard, Schedule
from bot.thread.inputs import ThreadId
from pipelines.tools.base import Json

DELETE = "delete"
MAX_ROWS = 25  # in each part, which with ten recent runs keeps a view within Slack's 100 blocks

Permalink = Callable[[str, str, str], str]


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


class Contents(NamedTuple):
    """What one person's App Home lists."""

    waiting: Sequence[tuple[ThreadId, OpenCard]]
    recent: Sequence[tuple[ThreadId, float]]
    schedules: Sequence[Schedule]
    notes: Sequence[Note]


def home(contents: Contents, permalink: Permalink) -> Json:
    def link(thread: ThreadId, ts: str, label: str) -> str:
        return f"<{permalink(thread.channel, ts, thread.ts)}|{label}> in {_place(thread.channel)}"

    waiting = (
        b.section(f"{card.title}\n{link(thread, card.ts, 'Open the card')} · expires {b.when(card.expires)}")
        for thread, card in contents.waiting
    )
    recent = (b.section(f"{link(thread, thread.ts, 'Thread')} · {b.when(at)}") for thread, at in contents.recent)
    blocks = [
        *_part("Waiting for you", waiting, len(contents.waiting), "Nothing is waiting for you."),
        *_part("Your recent runs", recent, len(contents.recent), "None yet. Mention me in a channel, or message me."),
        *_part("Schedules", map(_row, contents.schedules), len(contents.schedules)),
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


def _row(item: Note) -> Json:
    text = f"{_words(item)}\nIn {_place(item.channel)}, for {b.mention(item.maker)}"
    return b.section(text) | {
        "accessory": b.button("Delete", DELETE, str(DeleteButton(_kind(item), item.channel, item.id)))
    }


def _words(item: Note) -> str:
    times = f" at {b.literal(item.cron)} ({item.timezone})" if isinstance(item, Schedule) else ""
    return b.literal(item.text, 500) + times


def _kind(item: Note) -> str:
    return "schedule" if isinstance(item, Schedule) else "note"


def _place(channel: str) -> str:
    return "our direct messages" if channel.startswith("D") else f"<#{channel}>"
