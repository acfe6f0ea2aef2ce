"""The four charts: their figures, and their drawing as SVG by pygal. The stylesheet gives them all their colours."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple
from xml.etree.ElementTree import Element

import pygal
from markupsafe import Markup

from bot.console.formats import count, dollars, tone
from bot.slack.lengths import clip
from bot.slack.text import visible
from bot.storage.spend import Total

_MAX_BARS = 62  # more days than this are drawn as weeks, and more weeks as months
_MAX_DATE_LABELS = 6
_MAX_AGENTS = 5
_MAX_TOOLS = 10
_WAITS = {"<10s": 10, "10–60s": 60, "1–5m": 300, "5–15m": 900, "15–60m": 3600, "1–4h": 14_400}
_STATUS_GROUPS = {
    "completed or passed": ("completed", "passed"),
    "exhausted or impossible": ("exhausted", "impossible"),
    "interrupted": ("interrupted",),
    "error": ("error",),
}
_DECISIONS = ("approved", "denied", "expired", "edited")


class Series(NamedTuple):
    """One colour of a chart, with a value for each bar."""

    name: str
    colour: str  # a class of the stylesheet
    values: Sequence[float]


@dataclass(frozen=True)
class Chart:
    """Stacked bars, one for each label."""

    title: str
    unit: str  # what a label is
    labels: list[str]
    series: list[Series]
    show: Callable[[float], str] = count
    is_horizontal: bool = False

    @property
    def drawn(self) -> list[Series]:
        return [series for series in self.series if any(series.values)]

    def svg(self) -> Markup:
        kind = pygal.HorizontalStackedBar if self.is_horizontal else pygal.StackedBar
        chart = kind(
            width=560,
            height=min(270, 50 + 44 * len(self.labels)) if self.is_horizontal else 270,
            margin=8,
            margin_right=24,
            style=pygal.style.Style(label_font_size=13, major_label_font_size=13),
            css=[],
            js=[],
            disable_xml_declaration=True,
            show_legend=False,
            truncate_label=-1,
            min_scale=3,
            max_scale=6,
            order_min=0 if self.show is count else None,  # A count has no fractions.
            value_formatter=self.show,
        )
        chart.x_labels = [clip(visible(label), 22) for label in self.labels]
        if not self.is_horizontal and len(self.labels) > len(_WAITS) + 1:
            chart.x_labels_major_every = math.ceil(len(self.labels) / _MAX_DATE_LABELS)
            chart.show_minor_x_labels = False
        for series in self.drawn:
            chart.add(series.name, [self._bar(series, at) for at in range(len(self.labels))])
        chart.add_xml_filter(self._fit_to_page)
        return Markup(chart.render())  # It was written by ElementTree, which has escaped every text in it.

    def _bar(self, series: Series, at: int) -> dict[str, object]:
        value = series.values[at]
        return {"value": value, "label": visible(f"{self.labels[at]}, {series.name}: {self.show(value)}")}

    def _fit_to_page(self, root: Element) -> Element:
        """Take out the styles and scripts, which the page's security policy refuses, and give the bars our colours."""
        for parent in list(root.iter()):
            for child in list(parent):
                if child.get("class") == "label":
                    child.tag = "title"  # The browser shows this as a tooltip, with no script.
                elif child.tag in ("defs", "desc", "title") or "style" in child.attrib:
                    parent.remove(child)
        for number, series in enumerate(self.drawn):
            for group in root.iterfind(f".//g[@class='series serie-{number} color-{number}']"):
                group.set("class", series.colour)
        return root


class Calendar:
    """The days, weeks or months from one day to another. Each is known by its first day."""

    def __init__(self, first: date, last: date) -> None:
        days = [first + timedelta(days=number) for number in range((last - first).days + 1)]
        if len(days) <= _MAX_BARS:
            self.unit = "day"
        elif len(days) <= 7 * _MAX_BARS:
            self.unit = "week"
        else:
            self.unit = "month"
        self._starts = sorted({self._start_of(day) for day in days})

    @property
    def labels(self) -> list[str]:
        return [f"{start:%b %Y}" if self.unit == "month" else f"{start.day} {start:%b}" for start in self._starts]

    def add_up(self, amounts: Iterable[tuple[str, float]]) -> list[float]:
        """A total for each period, from amounts by day."""
        totals = [0.0] * len(self._starts)
        for day, amount in amounts:
            totals[bisect_right(self._starts, date.fromisoformat(day)) - 1] += amount
        return totals

    def _start_of(self, day: date) -> date:
        if self.unit == "month":
            return day.replace(day=1)
        return day - timedelta(days=day.weekday()) if self.unit == "week" else day


def spend_chart(costs: Iterable[Total], calendar: Calendar) -> Chart:
    by_agent: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for cost in costs:
        by_agent[cost.agent].append((cost.day, cost.amount))
    agents = sorted(by_agent, key=lambda agent: sum(amount for _, amount in by_agent[agent]), reverse=True)
    series = [
        Series(agent, f"hue{number}", calendar.add_up(by_agent[agent]))
        for number, agent in enumerate(agents[:_MAX_AGENTS])
    ]
    others = (amount for agent in agents[_MAX_AGENTS:] for amount in by_agent[agent])
    series.append(Series("other agents", "plain", calendar.add_up(others)))
    return Chart(f"Spend by {calendar.unit}", calendar.unit, calendar.labels, series, show=dollars)


def endings_chart(statuses: Sequence[tuple[str, str, int]], calendar: Calendar) -> Chart:
    series = []
    for name, group in _STATUS_GROUPS.items():
        totals = calendar.add_up((day, runs) for day, status, runs in statuses if status in group)
        series.append(Series(name, tone(group[0]), totals))
    return Chart(f"Endings by {calendar.unit}", calendar.unit, calendar.labels, series)


def waits_chart(waits: Iterable[float]) -> Chart:
    limits = list(_WAITS.values())
    counts = Counter(bisect_right(limits, seconds) for seconds in waits)
    labels = [*_WAITS, ">4h"]
    series = Series("approvals", "wait", [counts[at] for at in range(len(labels))])
    return Chart("Time to approval", "wait", labels, [series])


def decisions_chart(decisions: Sequence[tuple[str, str, int]]) -> Chart:
    """The tools with the most cards. pygal draws the first bar at the bottom, so the busiest tool comes last."""
    totals: Counter[str] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    for tool, decision, cards in decisions:
        totals[tool] += cards
        counts[tool, decision if decision in _DECISIONS else "withdrawn"] += cards
    tools = [tool for tool, _ in reversed(totals.most_common(_MAX_TOOLS))]
    series = [Series(each, tone(each), [counts[tool, each] for tool in tools]) for each in (*_DECISIONS, "withdrawn")]
    return Chart("Approvals and denials by tool", "tool", tools, series, is_horizontal=True)
