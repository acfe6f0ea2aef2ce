"""What the pages ask of the index."""

import math
import sqlite3
from dataclasses import dataclass
from typing import Any, NamedTuple

from bot.console.terms import terms_in
from bot.reports.scope import Scope, id_parts

PAGE_SIZE = 50
RUN_ORDERS = {"newest": "at DESC", "cost": "cost DESC, at DESC", "time": "seconds DESC, at DESC"}


class RunRow(NamedTuple):
    """A run, as the index has it. The run of an unreadable thread has no id."""

    thread: str
    run: str
    at: float
    channel: str
    asked_by: str
    status: str
    seconds: float | None  # None until it has ended
    cost: float


class CallRow(NamedTuple):
    """Names a call by its place in its thread's audit."""

    thread: str
    position: int


class Choices(NamedTuple):
    """What the filters can offer."""

    channels: list[str]
    people: dict[str, str]  # their names by id, which are empty where no message gave one
    tools: list[str]


class Where:
    """The conditions that a row must meet. Whatever a person typed is bound as a value."""

    def __init__(self, scope: Scope) -> None:
        self._conditions = ["TRUE"]
        self.values: list[object] = []
        self.add("at >= ?", scope.since or None)
        self.add("at < ?", scope.until if scope.until < math.inf else None)
        self.add("+channel = ?", scope.channel)  # The plus keeps SQLite to the index that is in order of time.
        self.add("instr(' ' || people || ' ', ?)", scope.user and f" {scope.user} ")

    def add(self, condition: str, value: object) -> None:
        """A value of None stands for a filter that was left empty."""
        if value is not None:
            self._conditions.append(condition)
            self.values.append(value)

    def __str__(self) -> str:
        return " AND ".join(self._conditions)


@dataclass(frozen=True)
class Queries:
    """Reads the index."""

    connection: sqlite3.Connection

    def choices(self) -> Choices:
        return Choices(
            channels=[channel for (channel,) in self._rows("SELECT DISTINCT channel FROM runs ORDER BY 1")],
            people=dict(self._rows("SELECT DISTINCT people, name FROM runs WHERE people != '' ORDER BY 1, 2")),
            tools=[tool for (tool,) in self._rows("SELECT DISTINCT tool FROM calls ORDER BY 1")],
        )

    def runs(
        self, scope: Scope, status: str | None, search: str | None, order: str, page: int
    ) -> tuple[list[RunRow], int, float]:
        """One page of the wanted runs, with the count and the cost of them all."""
        where = Where(scope)
        where.add("status = ?", status)
        if search:
            terms = terms_in(" ".join(id_parts(search)))
            where.add("id IN (SELECT rowid FROM search WHERE search MATCH ?)", " ".join(terms) or "nothing")
        [(count, cost)] = self._rows(f"SELECT count(*), total(cost) FROM runs WHERE {where}", *where.values)
        rows = self._rows(
            f"""SELECT thread, run, at, channel, people, status, seconds, cost FROM runs WHERE {where}
            ORDER BY {RUN_ORDERS[order]} LIMIT {PAGE_SIZE} OFFSET ?""",
            *where.values,
            (page - 1) * PAGE_SIZE,
        )
        return [RunRow(*row) for row in rows], count, cost

    def calls(
        self, scope: Scope, tool: str | None, status: str | None, page: int, *, only_cards: bool
    ) -> tuple[list[CallRow], int]:
        """One page of the wanted calls, newest first, with the count of them all."""
        where = Where(scope)
        where.add("+tool GLOB ?", tool)
        where.add("status = ?", status)
        where.add("had_card = ?", only_cards or None)
        [(count,)] = self._rows(f"SELECT count(*) FROM calls WHERE {where}", *where.values)
        rows = self._rows(
            f"""SELECT (SELECT thread FROM runs WHERE id = run_id), position FROM calls WHERE {where}
            ORDER BY at DESC LIMIT {PAGE_SIZE} OFFSET ?""",
            *where.values,
            (page - 1) * PAGE_SIZE,
        )
        return [CallRow(*row) for row in rows], count

    def statuses_by_day(self, scope: Scope) -> list[tuple[str, str, int]]:
        where = Where(scope)
        return self._rows(f"SELECT day, status, count(*) FROM runs WHERE {where} GROUP BY 1, 2", *where.values)

    def decisions_by_tool(self, scope: Scope) -> list[tuple[str, str, int]]:
        where = Where(scope)
        return self._rows(f"SELECT tool, decision, count(*) FROM approvals WHERE {where} GROUP BY 1, 2", *where.values)

    def seconds_to_approval(self, scope: Scope) -> list[float]:
        where = Where(scope)
        where.add("decision = ?", "approved")
        return [seconds for (seconds,) in self._rows(f"SELECT seconds FROM approvals WHERE {where}", *where.values)]

    def _rows(self, statement: str, *values: object) -> list[Any]:
        return self.connection.execute(statement, values).fetchall()
