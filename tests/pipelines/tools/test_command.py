import asyncio
import json
import sys

import psutil
import pytest

from pipelines.tools import process
from pipelines.tools.base import OutcomeUnknownError, ToolContext, ToolError, UncertainFailureError
from pipelines.tools.command import CommandTool
from pipelines.tools.template import clean_environment
from tests.support.waiting import eventually

ECHO = ["printf", "%s\\n"]


def make(*words, **options):
    return CommandTool(name="t", command=list(words), **options)


async def call(tool, **arguments):
    return (await tool.run(tool.check(arguments), ToolContext("call-1"))).text


async def test_an_argument_is_one_word_and_never_a_template():
    tool = make(
        *ECHO,
        "{a}",
        "n={n}",
        "{call.id}",
        "${KEY}",
        args={"n": {"type": "integer", "default": 3}},
        secrets={"KEY": "{a}"},
    )
    text = "x y; $(id) '\" * ${KEY} {n}"
    assert (await call(tool, a=text)).splitlines() == [text, "n=3", "call-1", "{a}"]
    assert tool.schema["required"] == ["a"]


async def test_other_braces_stay_literal():
    words = ["{.items[*]}", "{{.Name}}{{end}}", "{range .items[*]}{end}", "{}", "${1}"]
    assert (await call(make(*ECHO, *words, '{"a":{"b":{n}}}'), n="1")).splitlines() == [*words, '{"a":{"b":1}}']


@pytest.mark.parametrize(
    ("words", "value"),
    [
        (["ls", "{a}"], "-l"),
        (["ls", "{a}-l"], ""),
        (["ls", "{a}", "--"], "-l"),
        (["ls", "{a}"], "x\0"),
        (["ls", "{a}"], 3),
        (["cat", "logs/{a}"], "../x"),
        (["cat", "logs/{a}/x"], ".."),
        (["cat", "logs/.{a}"], "."),
        (["cat", "--file={a}/etc"], ""),
        (["curl", "https://example.com/{a}/x"], "%2e%2e"),
        (["ssh", "web", "ls", "{a}"], "x; id"),
    ],
)
def test_an_argument_that_would_be_something_else_is_refused(words, value):
    with pytest.raises(ToolError, match="Invalid arguments: a"):
        make(*words).check({"a": value})


def test_unknown_arguments_are_refused():
    with pytest.raises(ToolError, match=r"call\.id"):
        make("ls", "{call.id}").check({"call.id": "x"})


@pytest.mark.parametrize(
    "words",
    [
        ["ls", "--", "{a}"],
        ["ls", "--sort={a}"],
        ["sh", "-c", 'ls -- "$1"', "sh", "x{a}"],
        ["kubectl", "get", "node", "x{a}"],
        ["python3", "tool.py", "-c", "x{a}"],
        ["python3", "-O", "tool.py", "x{a}"],
        ["php", "-r", "echo $argv[1];", "x{a}"],
        ["sudo", "-u", "app", "ls", "x{a}"],
        ["awk", "-v", "x={a}", "{ print x }"],
    ],
)
def test_a_dash_is_allowed_where_it_is_no_option(words):
    assert make(*words).check({"a": "-l"}) == {"a": "-l"}


@pytest.mark.parametrize(
    ("words", "options", "advice"),
    [
        (["{a}"], {}, "program.*positional parameter"),
        (["sudo", "-u", "app", "env", "A=1", "{a}"], {}, "program"),
        (["sh", "-c", "ls {a}"], {}, r'positional parameter.*"\$1"'),
        (["/bin/bash", "-euo", "pipefail", "-c", "ls {a}"], {}, "code"),
        (["kubectl", "exec", "web", "--", "sh", "-lc", "{a}"], {}, "code"),
        (["python3", "-c", "print({a})"], {}, "code"),
        (["perl", "-e", "1;", "-e", "{a}"], {}, "code"),
        (["bash", "-Eeuo", "pipefail", "-c", "ls {a}"], {}, "code"),
        (["ruby", "-r", "json", "-e", "puts {a}"], {}, "code"),
        (["perl", "-I", "lib", "-e", "print {a}"], {}, "code"),
        (["php", "-d", "memory_limit=1G", "-r", "echo {a};"], {}, "code"),
        (["awk", "-F", ",", "/{a}/"], {}, "code"),
        (["timeout", "--signal", "INT", "5s", "sudo", "--user", "app", "{a}"], {}, "program"),
        (["ls", "--{a}"], {}, "option"),
        (["curl", "https://example.com{a}"], {}, "host"),
        (["ls"], {"env": {"PATH": "{a}"}}, "PATH"),
        (["ls"], {"env": {"A": "${UNSET}"}}, "UNSET"),
        (["ls"], {"args": {"a": {}}}, "not used"),
        (["ls", "{a}"], {"args": {"a": {"type": "int"}}}, "args.a"),
        ([], {}, "list of words"),
    ],
)
def test_an_unsafe_or_wrong_definition_is_refused(words, options, advice):
    with pytest.raises(ValueError, match=advice):
        make(*words, **options)


async def test_the_child_gets_a_clean_environment_and_no_input(monkeypatch, tmp_path):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb")
    seen = dict(
        line.split("=", 1) for line in (await call(make("env", env={"A": "${KEY}"}, secrets={"KEY": "k"}))).splitlines()
    )
    assert seen["A"] == "k" and set(seen) <= {"A", "PATH", "HOME", "LANG"}
    script = "import json, os, sys; print(json.dumps([sys.stdin.read(), os.getcwd()]))"
    assert json.loads(await call(make(sys.executable, "-c", script, cwd=tmp_path))) == ["", str(tmp_path.resolve())]


async def test_a_secret_is_never_pasted_into_a_script():
    assert (
        await call(make("sh", "-c", 'echo "${KEY}"', env={"KEY": "${KEY}"}, secrets={"KEY": "$(echo x)"}))
        == "$(echo x)\n"
    )


def test_rotating_a_secret_keeps_the_definition():
    old, new = (make("ls", env={"A": "${KEY}"}, secrets={"KEY": key}) for key in ("hunter1", "hunter2"))
    assert old.definition == new.definition != make("ls").definition
    assert "hunter1" not in repr(old)


@pytest.mark.parametrize(
    ("words", "error", "message"),
    [
        (["sh", "-c", "echo out; echo err >&2; exit 3"], UncertainFailureError, "exit code 3.\nout\nerr"),
        (["no-such-program"], ToolError, "Could not start no-such-program"),
        (["sh", "-c", "kill -9 $$"], OutcomeUnknownError, "signal 9"),
    ],
)
async def test_failures_say_what_happened(words, error, message):
    with pytest.raises(error, match=message):
        await call(make(*words))


async def test_huge_output_keeps_its_ends():
    text = await call(make("sh", "-c", "echo head; head -c 30000000 /dev/zero; echo tail"))
    assert text.startswith("head") and text.endswith("tail\n") and len(text) < 25_000_100


async def test_a_daemon_that_keeps_the_pipe_does_not_hold_up_the_result(monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.3)
    psutil.Process(int(await call(make("sh", "-c", "sleep 60 & echo $!")))).kill()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_cancelling_ends_the_whole_group_even_if_it_ignores_term(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.05)
    script = "trap '' TERM; sleep 60 & echo $$ $! > new; mv new pids; wait"
    running = asyncio.create_task(call(make("sh", "-c", script, cwd=tmp_path)))
    async with asyncio.timeout(20):
        while not (tmp_path / "pids").exists():
            await asyncio.sleep(0.01)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
    assert not any(is_running(int(pid)) for pid in (tmp_path / "pids").read_text().split())


async def test_a_second_cancellation_does_not_cut_the_ending_short(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.3)
    script = "trap '' TERM; echo $$ > new; mv new pid; sleep 60"
    running = asyncio.create_task(call(make("sh", "-c", script, cwd=tmp_path)))
    await eventually((tmp_path / "pid").exists)
    while running.cancel():
        await asyncio.sleep(0.01)
    assert running.cancelled() and not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("turns", [1, 2, 3, 4])
async def test_a_cancellation_during_the_start_leaves_no_process(turns):
    before = psutil.Process().children()
    running = asyncio.create_task(call(make("sleep", "60")))
    for _ in range(turns):
        await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() and psutil.Process().children() == before


async def test_death_by_a_signal_ends_the_rest_of_the_group(tmp_path):
    with pytest.raises(OutcomeUnknownError):
        await call(make("sh", "-c", "sleep 60 > /dev/null 2>&1 & echo $! > pid; kill -9 $$", cwd=tmp_path))
    assert not is_running(int((tmp_path / "pid").read_text()))


async def test_the_environment_arrives_exactly_as_configured():
    env = {"odd.name-1": "x", "IFS": "y", "PWD": "/nowhere"}
    seen = dict(line.split("=", 1) for line in (await call(make("env", env=env))).splitlines())
    assert seen == clean_environment() | env


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("echo same", "same\n"),
        ("echo '- old'; exit 1", "- old\n"),
        ("exit 1", "The command ended with exit code 1, and no output."),
    ],
)
async def test_an_exit_code_that_is_ok_is_told_only_if_there_is_no_output(script, text):
    assert await call(make("sh", "-c", script, ok_codes=[0, 1])) == text


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("exit 2", UncertainFailureError, "exit code 2"),
        ("exit 0", UncertainFailureError, "exit code 0"),
        ("kill -1 $$", OutcomeUnknownError, "signal 1"),
    ],
)
async def test_only_the_listed_exit_codes_are_ok(script, error, message):
    with pytest.raises(error, match=message):
        await call(make("sh", "-c", script, ok_codes=[1]))


async def test_the_failure_of_a_read_is_certain():
    with pytest.raises(ToolError, match="exit code 1"):
        await call(make("false", effect="read"))
