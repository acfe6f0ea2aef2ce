import csv
import json
import subprocess
import sys
import time
from zoneinfo import ZoneInfo

import pytest

from bot.cli.audit import audit_row
from bot.errors import SetupError
from bot.reports.audit import Filter, trails
from bot.reports.scope import parse_scope
from bot.sandbox.workspace import ALICE, BOB, CAROL
from bot.thread.inputs import ThreadId
from pipelines import events as e
from tests.support.claude import call, steps
from tests.support.commands import ONE_AGENT, one_call, rows, store_logs

UTC, THREAD = ZoneInfo("UTC"), ThreadId("T1", "C1", "1700000000.000100")
CONFIG = f"""{ONE_AGENT}
approval = "prod"
[approvals.prod]
approvers = ["U0BOB00001", "U0CAROL001"]
quorum = 2
"""


def summary(events):
    found = [audit_row(trail, THREAD, UTC) for trail in trails(events)]
    return [(row["tool"], row["starts"], row["status"]) for row in found]


async def test_each_call_has_a_row_with_who_asked_who_decided_and_what_ran(world, operator):
    await world.start(CONFIG)
    world.claude.when("", steps(call("lookup", query="api"), call("deploy", service="api"), "Shipped."))
    thread = await world.ask("ship the api")
    await thread.click("Edit", user=BOB)
    assert await world.submit({"version": "v2"}, user=BOB) == {}
    await thread.click("Approve", on="v2", user=CAROL)
    await thread.shows("Shipped.")
    world.claude.when("", steps(call("deploy", service="db"), call("deploy", service="web"), "Done."))
    await thread.ask("and the rest")
    await thread.click("Deny", on="db", user=BOB)
    await thread.card("web")

    read, edited, denied, waiting = rows(await operator("audit", "--format", "jsonl"))
    assert (read["tool"], read["approved_by"], read["starts"], read["status"]) == ("lookup", [], 1, "ok")
    assert edited | {"time": "", "call": ""} == {
        "time": "",
        "call": "",
        "thread": f"T0SANDBOX1:{thread.channel}:{thread.ts}",
        "run": "r1",
        "asked_by": ALICE,
        "agent": "ops",
        "tool": "deploy",
        "starts": 1,
        "status": "ok",
        "approved_by": [BOB, CAROL],
        "edited_by": [BOB],
        "denied_by": [],
        "answered_by": [],
        "arguments": world.tools.calls("deploy")[0],
        "proposed": {"service": "api", "version": "latest"},
        "preview": None,
        "note_for_approver": None,
    }
    assert (denied["run"], denied["denied_by"], denied["starts"], denied["status"]) == ("r2", [BOB], 0, "denied")
    assert (waiting["starts"], waiting["status"]) == (0, "waiting")
    assert rows(await operator("audit", "--format", "jsonl", "--user", CAROL, "--since", "1h")) == [edited]


def test_a_call_that_was_run_again_or_ended_late_says_so():
    begun = one_call(1, {})
    doubt = e.RequireOutcomeEvent(reply_id="r1", tool_call=begun[-1].tool_call, reason="lost")
    again = [*begun, doubt, e.OutcomeEvent(reply_id="r1", call_id="c1", outcome="again"), begun[-1]]
    stopped = [*again, e.ToolResultEvent(reply_id="r1", call_id="c1", content="", status="unknown")]
    late = e.LateResultEvent(reply_id="r1", call_id="c1", name="deploy", attempt=2, content="done")
    assert summary([*begun, doubt]) == [("deploy", 1, "unknown")]
    assert summary(again) == [("deploy", 2, "running")]
    assert summary([*stopped, late.model_copy(update={"attempt": 1})]) == [("deploy", 2, "unknown")]
    assert summary([*stopped, late]) == [("deploy", 2, "ok")]


def test_server_tools_have_rows_too():
    content = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "server_tool_use", "id": "s2", "name": "web_fetch", "input": {"url": "x"}},
        {"type": "web_fetch_tool_result", "tool_use_id": "s2", "content": {"error_code": "invalid_input"}},
    ]
    events = [*one_call(1, {})[:2], e.ModelReplyEvent(reply_id="r1", content=content)]
    assert summary(events) == [("web_search", 1, "ok"), ("web_fetch", 1, "error")]


def test_filters_take_local_times_and_refuse_what_could_never_match():
    def wanted(tool="*", **given):
        return Filter(**vars(parse_scope(ZoneInfo("Asia/Tokyo"), **given)), tool=tool)

    (trail,) = trails(one_call(1700000000, {}, tool="git.log"))  # 2023-11-14T22:13:20Z
    for kept in ({"since": "2023-11-15"}, {"until": "2023-11-14T22:14Z"}, {"tool": "git.*"}, {"user": ALICE}):
        assert wanted(**kept).keeps(trail)
    for dropped in ({"until": "2023-11-15"}, {"since": "7d"}, {"tool": "git"}, {"user": BOB}):
        assert not wanted(**dropped).keeps(trail)
    assert wanted(channel="C1").may_hold(THREAD, time.time())
    assert not wanted(channel="C2").may_hold(THREAD, time.time())
    for flag, bad in (("since", "yesterday"), ("until", ""), ("since", "d"), ("channel", "#ops"), ("user", "alice")):
        with pytest.raises(SetupError, match=f'--{flag} is "{bad}"'):
            wanted(**{flag: bad})


async def test_every_format_keeps_text_as_text_and_an_unreadable_log_hides_nothing(alone, redis_url):
    arguments = {"text": '\x1b]0;x\x07\x9b2J\u202e "é漢"\r\n\\u0041 [red]'}
    damaged = THREAD._replace(channel="C0")
    await store_logs(redis_url, {damaged: b"{", THREAD: one_call(1, arguments, tool="=SUM(1)\x1b[2J")})
    printed = {format: await alone("audit", "--format", format, code=1) for format in ("table", "jsonl", "csv")}
    for result in printed.values():
        assert result.stdout.replace("\n", "").isprintable()
        assert "é漢" in result.stdout
        assert f"The log of {damaged} is damaged" in result.stderr
    (cells,) = csv.DictReader(printed["csv"].stdout.splitlines())
    assert cells["tool"] == "'=SUM(1)\\u001b[2J"
    assert json.loads(cells["arguments"]) == rows(printed["jsonl"])[0]["arguments"] == arguments


async def test_a_closed_pipe_ends_it_quietly(tmp_path, redis_url):
    await store_logs(redis_url, {THREAD._replace(channel=f"C{n}"): one_call(1, {"x": "y" * 99_999}) for n in range(9)})
    command, pipes = [sys.executable, "-m", "bot", "audit"], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env={"REDIS_URL": redis_url}, **pipes) as audit:
        assert audit.stdout.readline().startswith(b"TIME")
        audit.stdout.close()
        assert (audit.stderr.read(), audit.wait()) == (b"", 141)
