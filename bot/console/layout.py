"""Lays a run's spans out on a time axis, and adds up where its time and its money went.

A run may work for a minute and wait for a day. On a true scale its work would be invisible, so a stretch in which no
model or tool was at work is drawn no longer than a fifth of all the work.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bot.reports.timeline import RunTimeline, Span

_LONGEST_IDLE_SHARE = 0.2
_ACTIVITIES = ("model", "tool", "wait")  # A moment in which several go on counts for the first of these.


class Stretch(NamedTuple):
    """A time in which no span began or ended."""

    start: float
    end: float
    activity: str  # "idle" if there was none, as while a write is held or no server runs


@dataclass(frozen=True)
class Row:
    """One span as it is drawn. Places are percentages of the axis."""

    span: Span
    depth: int
    left: float
    width: float
    seconds: float
    cost: float  # with that of the spans beneath it
    is_shortened: bool


class Layout:
    """`now` stands for the end of every span that has none yet."""

    def __init__(self, timeline: RunTimeline, now: float) -> None:
        self._spans = timeline.spans
        self._now = now
        self._children: dict[Span | None, list[Span]] = defaultdict(list)
        for span in self._spans:
            self._children[span.parent].append(span)

        stretches = list(self._stretches())
        self.seconds_by_activity = dict.fromkeys([*_ACTIVITIES, "idle"], 0.0)
        for stretch in stretches:
            self.seconds_by_activity[stretch.activity] += stretch.end - stretch.start
        self.seconds = sum(self.seconds_by_activity.values())

        self._times = [stretches[0].start if stretches else self._spans[0].start]
        self._places = [0.0]  # of each of those times, in drawn seconds
        self._build_axis(stretches)

    def rows(self) -> list[Row]:
        return list(self._rows_beneath(None, depth=0))

    def cost_by_agent(self) -> list[tuple[str, float]]:
        """The most costly comes first."""
        costs: dict[str, float] = defaultdict(float)
        for span in self._spans:
            if span.usage:
                costs[span.name] += span.usage.cost
        return sorted(costs.items(), key=lambda pair: pair[1], reverse=True)

    def seconds_at(self, percent: float) -> float:
        """How long the run had lasted at this place on the axis."""
        return _interpolate(self._places[-1] * percent / 100, self._places, self._times) - self._times[0]

    def _end(self, span: Span) -> float:
        """Replicas' clocks differ, so a span's end may be logged with an earlier time than its start."""
        return max(span.start, self._now if span.end is None else span.end)

    def _stretches(self) -> Iterator[Stretch]:
        changes: dict[float, Counter[str]] = defaultdict(Counter)
        for span in self._spans:
            changes[span.start][span.kind] += 1
            changes[self._end(span)][span.kind] -= 1
        under_way: Counter[str] = Counter()
        for start, end in pairwise(sorted(changes)):
            under_way.update(changes[start])
            yield Stretch(start, end, next((kind for kind in _ACTIVITIES if under_way[kind]), "idle"))

    def _build_axis(self, stretches: list[Stretch]) -> None:
        work = self.seconds_by_activity["model"] + self.seconds_by_activity["tool"]
        longest_idle = max(work * _LONGEST_IDLE_SHARE, 0.01)
        for stretch in stretches:
            length = stretch.end - stretch.start
            if stretch.activity in ("wait", "idle") and length > longest_idle:
                length = longest_idle
            self._times.append(stretch.end)
            self._places.append(self._places[-1] + length)

    def _percent(self, at: float) -> float:
        return 100 * _interpolate(at, self._times, self._places) / (self._places[-1] or 1)

    def _cost(self, span: Span) -> float:
        return span.usage.cost if span.usage else sum(map(self._cost, self._children[span]))

    def _rows_beneath(self, parent: Span | None, depth: int) -> Iterator[Row]:
        for span in sorted(self._children[parent], key=lambda span: span.start):
            left = self._percent(span.start)
            end = self._end(span)
            width = self._percent(end) - left
            seconds = end - span.start
            is_shortened = span.kind == "wait" and seconds > 1.01 * self._places[-1] * width / 100
            yield Row(span, depth, left, width, seconds, self._cost(span), is_shortened)
            yield from self._rows_beneath(span, depth + 1)


def _interpolate(x: float, xs: list[float], ys: list[float]) -> float:
    after = bisect_right(xs, x)
    if after == len(xs):
        return ys[-1]
    share = (x - xs[after - 1]) / (xs[after] - xs[after - 1])
    return ys[after - 1] + share * (ys[after] - ys[after - 1])
