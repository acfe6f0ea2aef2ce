"""The console's pages. All that a page shows follows from its address, and none of them changes anything."""

import asyncio
import math
import re
import sqlite3
import statistics
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

from aiohttp import web

from bot.console import charts
from bot.console.indexer import Indexer
from bot.console.layout import Layout
from bot.console.queries import PAGE_SIZE, RUN_ORDERS, Queries
from bot.console.site import Site
from bot.errors import SetupError
from bot.reports.audit import Trail, trails
from bot.reports.logs import UnreadableLogError, reading
from bot.reports.scope import Scope, parse_scope
from bot.reports.timeline import Timeline
from bot.reports.usage import totals_in
from bot.storage.database import OUTAGE, Database
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from bot.web.local import LocalServer
from pipelines import events as e
from pipelines.tools.base import describe

_STATIC = Path(__file__).parent / "static"
_RUN_STATUSES = ("running", "waiting", *get_args(e.Ending), "set aside", "unreadable")
_CALL_STATUSES = (
    *("ok", "error", "denied", "expired", "withdrawn", "interrupted", "skipped", "unknown"),
    *("pending", "waiting", "approved", "running"),
)
_CHART_PERIOD = "30d"

_Values = dict[str, Any]  # that a template is given
_View = Callable[[web.Request], Awaitable[_Values]]


class _Folded(NamedTuple):
    timeline: Timeline
    trails: list[Trail]


class NotStoredError(Exception):
    """An address names a thread or a run that is not stored."""


class Console:
    """Serves the pages. Each view returns the values for the template of its name."""

    def __init__(self, database: Database, indexer: Indexer, site: Site) -> None:
        self._database = database
        self._store = ThreadStore(database)
        self._indexer = indexer
        self._queries = Queries(indexer.index.connection)
        self._site = site

    def add_to(self, server: LocalServer) -> None:
        thread = r"{thread:\w+:\w+:\d+\.\d+}"
        pages: list[tuple[str, str, _View]] = [
            ("/", "runs", self._runs),
            (f"/runs/{thread}", "run", self._run),
            (f"/runs/{thread}/{{run}}", "run", self._run),
            ("/audit", "audit", self._audit),
            ("/charts", "charts", self._charts),
        ]
        server.app.router.add_static(f"{self._site.base}/static", _STATIC)
        for path, template, view in pages:
            route = server.app.router.add_get(self._site.base + path, partial(self._answer, template, view))
            assert route.resource
            server.linkable.add(route.resource)

    async def _answer(self, template: str, view: _View, request: web.Request) -> web.Response:
        try:
            await self._indexer.catch_up()
            return self._page(request, template, await view(request))
        except NotStoredError as error:
            return self._page(request, "error", {"message": str(error)}, status=404)
        except UnreadableLogError as error:
            return self._page(request, "error", {"message": str(error)}, status=422)
        except SetupError as error:
            return self._page(request, "error", {"message": str(error)}, status=400)
        except sqlite3.OperationalError as error:
            message = f"The console's index cannot be updated ({error}): check the disk of the data folder."
            return self._page(request, "error", {"message": message}, status=503)
        except OUTAGE as error:
            message = f"Redis does not answer ({describe(error)}): check it, and load this page again."
            return self._page(request, "error", {"message": message}, status=503)

    def _page(self, request: web.Request, template: str, values: _Values, status: int = 200) -> web.Response:
        choices = self._queries.choices()
        names = {user: name for user, name in choices.people.items() if name} | dict(self._site.names)
        query = {key: value for key, value in request.query.items() if value}

        def address(path: str = "", **changes: object) -> str:
            """This page, or another with the same filters. A change to None takes a filter away."""
            wanted = {key: str(value) for key, value in (query | {"page": None} | changes).items() if value}
            return str(request.rel_url.with_path(path or request.path).with_query(wanted))

        html = self._site.templates.get_template(f"{template}.html").render(
            values,
            view=template,
            query=query,
            address=address,
            choices=choices,
            name=lambda id: names.get(id, id),
            indexer=self._indexer,
            page_size=PAGE_SIZE,
        )
        return web.Response(text=html, content_type="text/html", status=status)

    # Views

    async def _runs(self, request: web.Request) -> _Values:
        page = _page_number(request)
        order = _choice(request, "order", RUN_ORDERS) or "newest"
        status = _choice(request, "ending", _RUN_STATUSES)
        rows, count, cost = self._queries.runs(self._scope(request), status, _given(request, "q"), order, page)
        folded = await self._fold_all(row.thread for row in rows)
        runs = [(row, folded[row.thread].timeline.runs.get(row.run)) for row in rows]
        return {"runs": runs, "count": count, "cost": cost, "page": page, "order": order, "statuses": _RUN_STATUSES}

    async def _run(self, request: web.Request) -> _Values:
        thread = ThreadId.parse(request.match_info["thread"])
        runs = (await self._fold(thread)).timeline.runs
        run = runs.get(request.match_info.get("run") or next(reversed(runs), ""))
        if not run:
            raise NotStoredError(f"No such run is stored in {thread}. The thread may have been forgotten.")
        is_set_aside = not run.run.root.ending and await self._store.is_set_aside(thread)
        now = max(span.end or span.start for span in run.spans) if is_set_aside else time.time()
        status = "set aside" if is_set_aside else run.status
        return {"thread": thread, "run": run, "runs": list(runs.values()), "status": status, "layout": Layout(run, now)}

    async def _audit(self, request: web.Request) -> _Values:
        page = _page_number(request)
        status = _choice(request, "status", _CALL_STATUSES)
        only_cards = _choice(request, "cards", ["only"]) is not None
        tool = _given(request, "tool")
        rows, count = self._queries.calls(self._scope(request), tool, status, page, only_cards=only_cards)
        folded = await self._fold_all(row.thread for row in rows)
        stored = [row for row in rows if row.position < len(folded[row.thread].trails)]
        calls = [(row.thread, folded[row.thread].trails[row.position]) for row in stored]
        return {"calls": calls, "count": count, "page": page, "statuses": _CALL_STATUSES}

    async def _charts(self, request: web.Request) -> _Values:
        has_period = _given(request, "since") or _given(request, "until")
        scope = self._scope(request, default_since=None if has_period else _CHART_PERIOD)
        scope = self._whole_days(scope)
        costs = [total for total in await totals_in(self._database, scope, self._site.zone) if total.measure == "cost"]
        statuses = self._queries.statuses_by_day(scope)
        decisions = self._queries.decisions_by_tool(scope)
        waits = self._queries.seconds_to_approval(scope)

        first, last = self._days_to_draw(scope, {cost.day for cost in costs} | {day for day, _, _ in statuses})
        calendar = charts.Calendar(first, last)
        return {
            "period": _given(request, "since") if has_period else _CHART_PERIOD,
            "first": first,
            "last": last,
            "spend": sum(cost.amount for cost in costs),
            "runs": sum(runs for _, _, runs in statuses),
            "errors": sum(runs for _, status, runs in statuses if status == "error"),
            "median_wait": statistics.median(waits) if waits else None,
            "approved": len(waits),
            "denied": sum(cards for _, decision, cards in decisions if decision == "denied"),
            "charts": [
                charts.spend_chart(costs, calendar),
                charts.endings_chart(statuses, calendar),
                charts.waits_chart(waits),
                charts.decisions_chart(decisions),
            ],
        }

    # Their parts

    def _scope(self, request: web.Request, default_since: str | None = None) -> Scope:
        since = _given(request, "since") or default_since
        filters = [_given(request, name) for name in ("until", "channel", "user")]
        return parse_scope(self._site.zone, since, *filters, prefix="")

    def _whole_days(self, scope: Scope) -> Scope:
        """Spend is known only by day, so the other charts begin and end at midnight too."""
        since = max(self._midnight_before(scope.since).timestamp(), 0)
        if scope.until == math.inf:
            return replace(scope, since=since)
        last_day = self._midnight_before(scope.until - 1)
        return replace(scope, since=since, until=(last_day + timedelta(days=1)).timestamp())

    def _midnight_before(self, at: float) -> datetime:
        return self._site.moment(at).replace(hour=0, minute=0, second=0, microsecond=0)

    def _days_to_draw(self, scope: Scope, days_with_figures: set[str]) -> tuple[date, date]:
        """The first and the last. A period of more than a month is not drawn from before there are any figures."""
        days = [date.fromisoformat(day) for day in days_with_figures]
        last = max([self._site.moment(min(scope.until - 1, time.time())).date(), *days])
        first = max(self._site.moment(scope.since).date(), last - timedelta(days=30))
        return min([first, last, *days]), last

    async def _fold(self, thread: ThreadId) -> _Folded:
        timeline = Timeline()
        with reading(thread):
            return _Folded(timeline, trails(await self._store.events(thread), timeline))

    async def _fold_all(self, threads: Iterable[str]) -> dict[str, _Folded]:
        """A thread that cannot be read comes back empty, so that the rest of a list is still shown."""
        folded = {thread: _Folded(Timeline(), []) for thread in threads}

        async def fold(thread: str) -> None:
            with suppress(UnreadableLogError):
                folded[thread] = await self._fold(ThreadId.parse(thread))

        await asyncio.gather(*map(fold, folded))
        return folded


def _given(request: web.Request, name: str) -> str | None:
    return request.query.get(name, "").strip() or None


def _choice(request: web.Request, name: str, choices: Collection[str]) -> str | None:
    given = _given(request, name)
    if given is not None and given not in choices:
        raise SetupError(f'{name} is "{given}": choose one of {", ".join(choices)}.')
    return given


def _page_number(request: web.Request) -> int:
    given = _given(request, "page") or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,8}", given):
        raise SetupError(f'page is "{given}": give a number from 1.')
    return int(given)
