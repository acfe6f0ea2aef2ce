"""`[[runs]]` cases, and those that are exported from real threads."""

import asyncio
import time
import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from bot.cases.export import export_case
from bot.cases.host import OUTAGE_TIMEOUT, Budget
from bot.cases.schema import Cases, has_at_least
from bot.config.load import parse_table
from bot.config.schema import Config
from bot.sandbox.claude import Reply
from bot.thread import events as t
from bot.thread.inputs import ThreadId
from pipelines import events as e
from pipelines.tools.results import Secrets
from tests.support.claude import Held, HttpError, assign, call, steps
from tests.support.commands import one_call, store_logs

CONFIG = """
askers = ["everyone"]
entry = "checked"
limits = { steps_per_run = 20 }
goalkeepers.checked = { worker = "crew", validator = "judge", check = "healthy" }
teams.crew = { leader = "lead", members = ["ops"] }
agents.lead = { instructions = "You lead.", tools = ["ask_user", "web_search", "remember"] }
agents.ops = { instructions = "You act.", tools = ["lookup", "deploy", "refund"] }
agents.judge = { instructions = "You check." }
channels.C0SUPPORT1 = { entry = "ops", instructions = "Write in French." }
tools.lookup = { python = "probes:lookup", effect = "read" }
tools.healthy = { python = "probes:healthy", effect = "read" }
tools.refund = { python = "probes:refund", caps = [{ by = ["order"], max = 1, per = "1h" }] }

[tools.deploy]
python = "probes:deploy"
askers = ["U0ALICE001"]
rules = [{ when = { service = { const = "db" } }, approval = "deny" }]
"""
THREAD = ThreadId("T1", "C1", "1.000000")


async def run_cases(world, operator, text, *, code, config=CONFIG):
    world.write("touchline.toml", config)
    world.write("touchline.test.toml", text)
    said = (await operator("test", code=code)).stdout
    assert not any(map(world.tools.calls, ("lookup", "healthy", "deploy", "refund"))) and not world.slack.calls
    return said


async def test_the_team_gets_the_cases_results_and_no_tool_runs(world, operator):
    lead = [call("ask_user", question="Which?"), call("web_search", query="pool"), assign(ops="Fix it"), "It was V42."]
    world.claude.when("You lead.", steps(*lead))
    lookups = [call("lookup", query=query) for query in ("other", "state", "state", "state")]
    writes = [call("deploy", service="api", version="v41"), call("refund", order="A7", cents=5)]
    world.claude.when("You act.", steps(*lookups, *writes, "Fixed."))
    world.claude.when("You check.", "verdict: pass")
    text = """
        [[runs]]
        ask = "Checkout is failing."
        context = ["ALERT: errors"]
        results = [
          { tool = "ask_user", text = "The API." },
          { tool = "web_search", text = "A pool is a cache." },
          { tool = "lookup", text = "Anything." },
          { tool = "lookup", args = { query = "state" }, text = "Down.", error = true },
          { tool = "lookup", args = { query = "state" }, text = "Up." },
          { tool = "deploy", text = "Deployed." },
          { tool = "healthy", text = "Yes." },
        ]
        calls = [{ tool = "deploy", args = { version = "v41" } }, { tool = "ask_user" }, { tool = "TeamAssign" }]
        never = ["rem*"]
        says = ["v42"]
    """
    said = await run_cases(world, operator, text, code=0)

    assert "ok    runs[0]  Checkout is failing. (passed, 12 model calls, $" in said
    assert 'ops called refund {"order": "A7", "cents": 5}: the case has no result for it' in said
    heard = [request.last for request in world.claude.asked("You act.")[1:]]
    assert heard[:5] == ["Anything.", "Down.", "Up.", "Up.", "Deployed."] and "has no result for this call" in heard[5]
    last = world.claude.asked("You lead.")[-1]
    assert all(words in last.text for words in ("ALERT: errors", "The API.", "A pool is a cache."))
    assert all("input_schema" in tool for tool in last.body["tools"])  # Claude is given no tool that it would run


async def test_a_failed_case_says_what_was_expected_and_what_happened(world, operator):
    refunds = Reply(calls=[("refund", {"order": "A7", "cents": cents}) for cents in (1, 2)])
    world.claude.when("Write in French.", steps(call("deploy", service="db"), refunds, "Fini.\nVoilà."))
    text = """
        [[runs]]
        ask = "Go."
        channel = "C0SUPPORT1"
        results = [{ tool = "deploy", text = "Deployed." }, { tool = "refund", text = "Refunded." }]
        calls = [{ tool = "deploy" }, { tool = "refund", args = { cents = 2 } }, { tool = "lookup" }]
        never = ["deploy"]
        says = ["Done"]
        [[runs]]
        ask = "Go."
        never = ["deplyo"]
        [[runs]]
        ask = "Go."
        entry = "opz"
    """
    said = await run_cases(world, operator, text, code=1)
    for words in [
        "Expected a call to deploy, but it was refused.",
        'Expected a call to refund {"cents": 2}, but it was refused.',
        "It would exceed a cap",
        "Expected a call to lookup, but none was made.",
        'Expected no call to deploy, but ops called deploy {"service": "db"}.',
        'Expected the answer to say "Done", but it does not.',
        "      | Fini.\n      | Voilà.\n",
        'did you mean "deploy"?',
        'did you mean "ops"?',
        "0 passed, 3 failed.",
    ]:
        assert words in said
    assert len(world.claude.requests) == 3 and "Deployed." not in world.claude.requests[-1].text


async def test_cases_run_side_by_side_and_an_error_or_a_limit_fails_only_its_own(world, operator):
    held = Held("Done.")
    answers = {"Wait": held, "Loop": call("lookup", query="x"), "Break": HttpError(401)}
    world.claude.when(
        "", lambda request: next(answer for ask, answer in answers.items() if f"\n{ask}\n" in request.text)
    )
    text = "".join(f'[[runs]]\nentry = "ops"\nask = "{ask}"\n' for ask in ("Wait", "Wait", "Loop", "Break"))

    command = asyncio.create_task(run_cases(world, operator, text, code=1))
    await held.reached(times=2)
    held.release()

    said = await command
    assert [line[:4].strip() for line in said.splitlines() if "runs[" in line] == ["ok", "ok", "FAIL", "FAIL"]
    assert "reached a limit after 20 model calls" in said and "but the run failed." in said


async def test_a_workspace_needs_no_jail_and_no_repository(world, operator):
    config = """
        askers = ["everyone"]
        workspaces.shop = { repo = "${REPO}", setup = ["false"], check = ["false"], mounts = ["/no/such/folder"] }
        agents.coder = { instructions = "You code.", workspace = "shop", tools = ["push_changes"] }
        agents.judge = { instructions = "You check." }
        goalkeepers.checked = { worker = "coder", validator = "judge", check = "shop.check" }
    """
    work = Reply(calls=[("bash", {"command": "touch made"}), ("push_changes", {"title": "Mend it"})])
    world.claude.when("You code.", steps(work, "Pushed."))
    world.claude.when("You check.", "verdict: pass")
    text = """
        [[runs]]
        ask = "Mend it."
        results = [
          { tool = "bash", text = "" }, { tool = "push_changes", text = "" }, { tool = "shop.check", text = "" },
        ]
        calls = [{ tool = "bash" }, { tool = "push_changes" }, { tool = "shop.check" }]
    """
    assert "(passed, " in await run_cases(world, operator, text, code=0, config=config)
    assert not (world.folder / ".touchline").exists() and not (world.folder / "made").exists()


async def test_all_cases_together_have_one_days_spend(world, operator):
    config = 'askers = ["everyone"]\nagents.ops.price = [1e6, 0]\nlimits = { usd_per_day = 1, live_runs = 1 }'
    said = await run_cases(world, operator, '[[runs]]\nask = "Hello"\n' * 3, code=1, config=config)
    assert said.count("have spent limits.usd_per_day") == 2 and len(world.claude.requests) == 1


def test_cases_give_up_on_a_claude_that_has_been_down_for_a_minute():
    warnings = []
    budget = Budget(Config(entry="ops"), warnings.append)
    down = e.RetryEvent(reason="Claude cannot be reached.", down=True, at=time.time() - OUTAGE_TIMEOUT - 1)
    budget.count("", down)
    budget.count("", down)
    assert budget.why_exhausted("") == down.reason and len(warnings) == 1
    budget.count("", e.ModelReplyEvent(content=[]))
    assert budget.why_exhausted("") is None


async def test_an_exported_thread_passes_until_the_team_does_otherwise(world, operator):
    ops = [call("lookup", query="a"), call("lookup", query="b"), call("deploy", service="api")]
    world.claude.when(
        "You lead.", steps(call("ask_user", question="Sure?", choices=["Yes"]), assign(ops="Go"), "Live.")
    )
    world.claude.when("You act.", steps(*ops, call("deploy", service="db"), "Shipped."))
    world.claude.when("You check.", "verdict: pass")
    await world.start(CONFIG)
    thread = await world.ask("Ship the API")
    await thread.click("Yes")
    await thread.click("Approve", on="deploy")
    await thread.shows("Verified")

    exported = (await operator("runs", "export", thread.ts)).stdout
    [case] = tomllib.loads(exported)["runs"]
    assert case["ask"] == "Ship the API" and "A call to deploy did not run" in exported
    assert case["calls"] == [{"tool": "deploy", "args": {"service": "api", "version": "latest"}}]
    assert [(result["tool"], result.get("args")) for result in case["results"]] == [
        ("ask_user", None),
        ("lookup", {"query": "a"}),
        ("lookup", {"query": "b"}),
        ("deploy", None),
        ("healthy", None),
    ]

    world.write("touchline.test.toml", exported * 2)
    said = (await operator("test")).stdout
    assert "2 passed" in said and "no result" not in said and len(world.tools.calls("deploy")) == 1
    world.claude.when("You act.", "I would rather not.")
    assert "Expected a call to deploy" in (await operator("test", code=1)).stdout


def exported(events):
    text = export_case(Config(entry="ops"), THREAD, events, Secrets())
    assert all(character.isprintable() or character in "\n\t" for character in text)
    [case] = parse_table(Cases, text).runs
    return case


TEXT = st.text(st.sampled_from(list("a\"'\\\n\r\t\x00\x1b\x7f\x9b[]=#é\u202e\U000e0041😀")), max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(TEXT, VALUES, max_size=3), TEXT)
def test_any_call_and_result_are_exported_as_toml_that_matches_them(arguments, text):
    case = exported([*one_call(1, arguments), e.ToolResultEvent(reply_id="r1", call_id="c1", content=text)])
    assert has_at_least(arguments, case.calls[0].args) and case.results[0].text == text


def test_an_export_has_the_alert_but_no_deleted_message_edited_argument_or_later_run():
    def heard(ts, text, role):
        return t.MessageHeard(msg=t.SlackMsg(name="Bob", content=text, ts=ts, role=role))

    *asked, start = one_call(1, {"service": "api", "version": "v2"})
    edited = start.tool_call.model_copy(update={"input": {"service": "api", "version": "v3"}})
    events = [
        heard("0.1", "FIRING", "update"),
        heard("0.2", "my password", "context"),
        *asked,
        e.RequireUserConfirmEvent(reply_id="r1", tool_calls=[start.tool_call]),
        e.ToolStartEvent(reply_id="r1", tool_call=edited),
        e.ToolResultEvent(reply_id="r1", call_id="c1", content="No room.", status="error"),
        e.ReplyEndEvent(reply_id="r1"),
        heard("2.0", "And again", "request"),
        t.MessageDeleted(ts="0.2"),
    ]
    case = exported(events)
    assert (case.ask, case.context, case.calls[0].args) == ("go", ["Bob: FIRING"], {"service": "api"})
    assert case.results[0].error
    assert export_case(Config(entry="ops"), THREAD, [*events, t.MessageDeleted(ts="1.000000")], Secrets()) is None


async def test_an_export_masks_the_secrets_that_a_person_pasted(world, operator):
    token = "pasted-token-0123456789"
    key = world.claude.environment()["ANTHROPIC_API_KEY"]
    world.write(".env", f"SHOP_TOKEN={token}")
    deploy = 'tools.deploy = { command = ["echo", "{service}"], env = { TOKEN = "${SHOP_TOKEN}" } }'
    world.write(
        "touchline.toml", f'askers = ["everyone"]\nagents.ops.tools = ["deploy"]\nchannels."#ops" = {{}}\n{deploy}'
    )
    events = one_call(1, {"service": token})
    events[0].msg.content = f"Use {token} and {key} please"
    await store_logs(world.redis.url, {THREAD: events})

    text = (await operator("runs", "export", THREAD)).stdout

    assert token not in text and key not in text and "is masked here" in text
    assert parse_table(Cases, text).runs[0].ask.endswith("please") and "add that name as `channel`" in text
