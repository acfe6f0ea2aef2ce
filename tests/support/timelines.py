"""What must hold of the timeline of any log. The property tests put each of their histories through it."""

import pytest

from bot.console.layout import Layout
from bot.reports.timeline import Timeline
from pipelines import log


def check_timeline(records):
    events = [event for record in records for event in log.decode(record)]
    timeline = Timeline(events)
    spans = [span for run in timeline.runs.values() for span in run.spans]

    assert len([span for span in spans if span.usage]) == sum(hasattr(event, "usage") for event in events)
    cards = [event for event in events if type(event).__name__.startswith("Require")]
    assert len([span for span in spans if span.card]) == len(cards)
    for run in timeline.runs.values():
        for call in run.run.calls:
            attempts = [span for span in run.spans if span.call is call]
            assert len(attempts) == call.starts or (len(attempts), call.starts) == (1, 0)
        if run.run.root.ending:
            assert [span for span in run.spans if span.end is None and span.name != "aside"] == []
        rows = Layout(run, events[-1].at).rows()
        assert len(rows) == len(run.spans)
        assert all(row.left >= 0 and row.width >= 0 and row.left + row.width < 100.001 for row in rows)
        assert rows[0].cost == pytest.approx(run.cost)
    return timeline
