"""The fold of a thread's data, in orders of events that a whole server rarely gives."""

import json

from bot.thread import events as t
from bot.thread.state import ThreadState
from pipelines import events as e

KEPT = t.DataKept(id="data_1", name="pay.csv", size=6, digest="", is_text=True, ts="2.000000")
DELETED = t.MessageDeleted(ts=KEPT.ts)


def folded(*events):
    state = ThreadState()
    for event in events:
        state.apply(event)
    return state


def test_a_read_whose_result_is_logged_after_the_files_deletion_is_not_told():
    read = e.ToolCall(id="c1", name="read_data", input={"id": KEPT.id})
    state = folded(
        KEPT,
        t.MessageHeard(msg=t.SlackMsg(name="Alice", content="look", ts="1.000000", user="U1")),
        e.ReplyStartEvent(reply_id="r1", path="solo", kind="agent", role="entry"),
        e.ModelReplyEvent(reply_id="r1", content=[{"type": "tool_use", **read.model_dump()}], heard=1),
        e.ToolStartEvent(reply_id="r1", tool_call=read, effect="read"),
        DELETED,
        e.ToolResultEvent(reply_id="r1", call_id="c1", content="1: salary"),
    )

    told = json.dumps(state.news(state.replies["r1"]))
    assert "deleted by its author" in told
    assert "salary" not in told


def test_a_deletion_is_the_reason_even_if_its_bytes_went_first_and_a_crash_made_that_look_like_expiry():
    assert folded(KEPT, t.DataExpired()).data.expired == {KEPT.id}
    assert folded(KEPT, t.DataExpired(), DELETED).data.expired == set()
