"""The index: a SQLite file with a row for each run, call and approval. It can always be built again from the logs."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from zoneinfo import ZoneInfo

from bot.console.terms import terms_of
from bot.errors import SetupError
from bot.reports.audit import Trail
from bot.reports.timeline import RunTimeline
from bot.thread.inputs import ThreadId
from pipelines.tools.base import digest

# Every table that a page filters has `at`, `channel` and `people`, which are ids with spaces between them.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -64000;

CREATE TABLE IF NOT EXISTS threads (thread TEXT PRIMARY KEY, parked_at REAL, length INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY, thread TEXT REFERENCES threads ON DELETE CASCADE, run TEXT,
    at REAL, channel TEXT, people TEXT, name TEXT, day TEXT, status TEXT, seconds REAL, cost REAL
);
CREATE TABLE IF NOT EXISTS calls (
    run_id INTEGER REFERENCES runs ON DELETE CASCADE, position INTEGER,
    at REAL, channel TEXT, people TEXT, tool TEXT, status TEXT, had_card INTEGER,
    PRIMARY KEY (run_id, position)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS approvals (
    run_id INTEGER REFERENCES runs ON DELETE CASCADE,
    at REAL, channel TEXT, people TEXT, tool TEXT, decision TEXT, seconds REAL
);
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(terms, detail = none, columnsize = 0);
CREATE TRIGGER IF NOT EXISTS unsearch AFTER DELETE ON runs BEGIN DELETE FROM search WHERE rowid = old.id; END;

CREATE INDEX IF NOT EXISTS threads_by_time ON threads (parked_at);
CREATE INDEX IF NOT EXISTS runs_by_thread ON runs (thread);
CREATE INDEX IF NOT EXISTS runs_by_time ON runs (at, channel, people, status, day, cost, seconds);
CREATE INDEX IF NOT EXISTS runs_by_channel ON runs (channel);
CREATE INDEX IF NOT EXISTS runs_by_person ON runs (people, name);
CREATE INDEX IF NOT EXISTS calls_by_time ON calls (at, channel, people, tool, status, had_card);
CREATE INDEX IF NOT EXISTS calls_by_tool ON calls (tool);
CREATE INDEX IF NOT EXISTS approvals_by_run ON approvals (run_id);
"""


@dataclass
class ReadThread:
    """What was read of one thread."""

    thread: ThreadId
    parked_at: float | None  # None if it has never parked
    length: int  # of its log
    status: str = ""  # in place of that of its latest run: "set aside" or "unreadable"
    runs: list[RunTimeline] = field(default_factory=list)
    trails: list[Trail] = field(default_factory=list)


class Index:
    """Adds and removes threads. `queries.py` reads what the pages need."""

    def __init__(self, connection: sqlite3.Connection, zone: ZoneInfo) -> None:
        self.connection = connection
        self._zone = zone

    def parked(self, since: float = 0) -> dict[str, float]:
        """As `Catalog.parked` was when each thread was read."""
        return dict(self.connection.execute("SELECT thread, parked_at FROM threads WHERE parked_at >= ?", [since]))

    def count_parked(self) -> int:
        return int(self.connection.execute("SELECT count(parked_at) FROM threads").fetchone()[0])

    def never_parked(self) -> set[str]:
        return {thread for (thread,) in self.connection.execute("SELECT thread FROM threads WHERE parked_at IS NULL")}

    def known(self, thread: str) -> tuple[float | None, int | None]:
        """When the thread had last parked, and the length of its log, as of when it was read."""
        row = self.connection.execute("SELECT parked_at, length FROM threads WHERE thread = ?", [thread]).fetchone()
        return (row[0], row[1]) if row else (None, None)

    def remove(self, threads: Iterable[str]) -> None:
        with self.connection:
            self.connection.executemany("DELETE FROM threads WHERE thread = ?", [[thread] for thread in threads])

    def replace(self, threads: Iterable[ReadThread]) -> None:
        with self.connection:
            for read in threads:
                self.connection.execute("DELETE FROM threads WHERE thread = ?", [str(read.thread)])
                self._insert("threads", thread=str(read.thread), parked_at=read.parked_at, length=read.length)
                self._add_runs(read)

    def _add_runs(self, read: ReadThread) -> None:
        if read.status == "unreadable":
            place = self._place(read.thread, float(read.thread.ts))
            self._insert("runs", **place, run="", people="", name="", status=read.status, cost=0)
        run_ids = {timeline.id: self._add_run(read, timeline) for timeline in read.runs}
        for position, trail in enumerate(read.trails):
            self._insert(
                "calls",
                run_id=run_ids[trail.run.root.id],
                position=position,
                at=trail.at,
                channel=read.thread.channel,
                people=" ".join(trail.people),
                tool=trail.call.name,
                status=trail.status,
                had_card=bool(trail.cards),
            )

    def _add_run(self, read: ReadThread, timeline: RunTimeline) -> int:
        run = timeline.run
        run_id = self._insert(
            "runs",
            **self._place(read.thread, run.began),
            run=timeline.id,
            people=timeline.asked_by,
            name=timeline.asker_name,
            status=run.root.ending or read.status or timeline.status,
            seconds=run.ended - run.began if run.root.ending else None,
            cost=timeline.cost,
        )
        self._insert("search", rowid=run_id, terms=" ".join(sorted(terms_of(read.thread, timeline))))
        for span in timeline.spans:
            if span.card and span.card.kind == "approval" and span.end is not None:
                self._insert(
                    "approvals",
                    run_id=run_id,
                    at=span.end,
                    channel=read.thread.channel,
                    people=timeline.asked_by,
                    tool=span.name,
                    decision=span.status,
                    seconds=span.end - span.start,
                )
        return run_id

    def _place(self, thread: ThreadId, at: float) -> dict[str, object]:
        day = datetime.fromtimestamp(at, self._zone).date().isoformat()
        return {"thread": str(thread), "channel": thread.channel, "at": at, "day": day}

    def _insert(self, table: str, **row: object) -> int:
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self.connection.execute(statement, list(row.values())).lastrowid or 0


@contextmanager
def open_index(data_dir: Path, redis_url: str, zone: ZoneInfo) -> Iterator[Index]:
    """The file is named for all that its rows depend on, so another Redis, time zone or release starts a new one."""
    folder = data_dir / "console"
    name = f"index-{digest([redis_url, zone.key, version('touchline'), _SCHEMA])}.sqlite"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        for file in folder.glob("index-*.sqlite*"):
            if not file.name.startswith(name):
                file.unlink()
        connection = sqlite3.connect(folder / name)
        connection.executescript(_SCHEMA)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"The console's index cannot be kept in {folder} ({error}): "
            "delete that folder, or set TOUCHLINE_DATA_DIR to one that you can write."
        ) from None
    with closing(connection):
        yield Index(connection, zone)
