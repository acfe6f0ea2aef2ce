import re
import subprocess
import sys
from pathlib import Path

import pytest

from bot.config.load import load_config, parse_config
from bot.config.schema import Table, ToolTable
from bot.config.settings import Settings, variable
from bot.errors import SetupError

TEAM = 'agents.lead = {}\nagents.ops = {}\nteams.crew = { leader = "lead", members = ["ops"] }\n'
OPEN = 'askers = ["everyone"]\n'
TOOL = OPEN + '[tools.pods]\ncommand = ["kubectl", "get", "pods", "-n", "{namespace}"]\n'
CHECKED = OPEN + TEAM + 'goalkeepers.ok = { worker = "crew", validator = "ops", check = "%s" }\n'
GIT = 'mcp.git = { command = ["mcp-server-git"] }\n'
SCHEDULE = 'schedules.s = { cron = "%s", channel = "#a", owner = "@b", prompt = "Go." }'

MISTAKES = [
    ('entry = "a"\n\nentry = "b"', "Line 3 is not valid TOML"),
    ('entry = "a"\naskers = [\n', "Line 2 is not valid TOML"),
    ('asker = ["@a"]', 'no key "asker"; did you mean "askers"?'),
    ('agents.a.instruction = "x"', 'agents.a is not valid: there is no key "instruction"; did you mean "instructions"'),
    ('[agents.a]\naskers = ["@a"]', "move it above the first [table]"),
    ('agents.a = "x"', "agents.a is not valid: it should be a table."),
    ('askers = "@a"', "askers is not valid: it should be a list, so write it in brackets"),
    ('teams.t.members = ["a"]', "teams.t.leader is missing"),
    ("retention = 90", 'retention is not valid: write a duration such as "30s"'),
    ("approvals.p.quorum = true", "approvals.p.quorum is not valid"),
    ('entry = "crow"\n' + TEAM, 'entry names "crow", but there is no such agent, team or goalkeeper: did you mean "cr'),
    (TEAM.replace('["ops"]', '["opps"]'), 'teams.crew.members names "opps"'),
    (TEAM + 'channels.C1.entry = "x"', 'channels.C1.entry names "x"'),
    ("agents.a = {}\nagents.b = {}", "entry is missing"),
    (TEAM + "agents.crew = {}", "share one namespace"),
    ('agents."a/b" = {}', '"a/b" cannot name'),
    (TEAM.replace('["ops"]', '["ops", "lead"]'), 'has "lead" twice'),
    (TEAM + 'teams.top = { leader = "crew", members = ["ops"] }', 'teams.top.leader is "crew", which is not an agent'),
    (TEAM.replace('["ops"]', '["k"]') + 'goalkeepers.k = { worker = "crew", validator = "ops" }', "contains itself"),
    ('agents.a.tools = ["ask_users"]', 'no such tool: did you mean "ask_user"?'),
    ('agents.a.tools = ["ask_user", "ask_user"]', "twice"),
    (OPEN + GIT + 'agents.a.tools = ["gti.*"]', 'no such MCP server: did you mean "git"?'),
    (OPEN + GIT + 'agents.a.tools = ["git"]', 'write "git.*" for all of its tools'),
    (TOOL + 'python = "m:f"', "exactly one of python, command and http"),
    (OPEN + 'tools.remembr.approval = "auto"', 'did you mean "remember"?'),
    (OPEN + 'tools.f.python = "tools.f"', 'write "module:function"'),
    (OPEN + 'tools.f = { python = "m:f", env.A = "b" }', "tools.f.env has no effect"),
    (OPEN + 'tools."git.commit".approval = "ask"', "[mcp.SERVER.tools.NAME]"),
    ('tools.remember.effect = "read"', "is built in and takes only"),
    ('tools.web_fetch.approval = "ask"', "cannot be held for approval"),
    (OPEN + "mcp.git = {}", "exactly one of url and command"),
    (TOOL + 'approval = "prd"\n[approvals.prod]', 'no such approval policy: did you mean "prod"?'),
    (OPEN + 'mcp.g = { url = "https://a.example", tools.t.approval = "x" }', 'mcp.g.tools.t.approval names "x"'),
    (TOOL + 'rules = [{ when = {}, approval = "x" }]', 'tools.pods.rules[0].approval names "x"'),
    ('askers = ["@everyone"]', 'write "everyone", with no @'),
    ('[approvals.slow]\nexpires = "1h"\nremind = "2h"', "would never fire"),
    (TOOL + 'rules = [{ when.namespace.patern = "a", approval = "auto" }]', 'keyword: did you mean "pattern"?'),
    (TOOL + 'rules = [{ when.namespace.not.cnst = "a", approval = "auto" }]', 'when.namespace.not has "cnst"'),
    (TOOL + 'rules = [{ when.namespace.pattern = "(", approval = "auto" }]', "pattern is not valid JSON Schema"),
    (TOOL + 'args.namespace.type = "str"', "tools.pods.args.namespace.type is not valid JSON Schema"),
    (TOOL + "args.namespace.default = 2027-01-02", "holds a date"),
    (CHECKED % "up" + 'tools.up.command = ["true"]', 'goalkeepers.ok.check is "up", which is not a read'),
    (CHECKED % "git.git_status" + GIT, "not a read"),
    (CHECKED % "git.*" + GIT, "cannot be a check"),
    (TOOL.removeprefix(OPEN), "must say who may ask"),
    (GIT, "must say who may ask"),
    ("approvals.auto = {}", "rename the policy"),
    ("approvals.p.quorum = 2", "can never be met"),
    ("approvals.p.allow_requester = false", "can never be met"),
    ('approvals.p = { approvers = ["U1", "U1"], quorum = 2 }', "fewer approvers than its quorum"),
    ('askers = ["engineering"]', '"engineering" is not a user or group'),
    ('approvals.p.notify = ["@alice"]', '"@alice" is not a channel'),
    ('triggers.t = { channel = "#a", bots = ["B1"], owner = "everyone" }', '"everyone" is not a user or group'),
    ('triggers.t = { channel = "#a", bots = ["datadog"], owner = "@b" }', "write the bot_id"),
    ('triggers.t = { channel = "#a", bots = ["B1"], owner = "@b", match = "[" }', "triggers.t.match is not valid"),
    ('timezone = "Europe/Berln"', 'did you mean "Europe/Berlin"?'),
    ('timezone = "../x"', "not a known time zone"),
    (SCHEDULE % "every monday", "schedules.s.cron"),
    (SCHEDULE % "* * * * * *", "schedules.s.cron"),
    (SCHEDULE % "0 0 30 2 *", "schedules.s.cron"),
    ('agents.a.model = "homemade"', "add price = [IN, OUT]"),
    ('agents.a.instructions_file = "a.md"', "agents.a.instructions_file"),
    ('agents.a = { instructions = "x", instructions_file = "a.md" }', "keep one"),
    ('agents.a.runbooks = "books"', "agents.a.runbooks is not a folder"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_gets_one_sentence_that_names_it(tmp_path, text, message):
    with pytest.raises(SetupError, match=re.escape(message)) as raised:
        parse_config(text, tmp_path)
    assert re.fullmatch(r"[^\n]+[.?]", str(raised.value))


@pytest.mark.parametrize(
    "text",
    [
        'tools.remember = { approval = "auto", askers = ["@a"], timeout = "1m" }',
        'agents.a = { model = "homemade", price = [0, 0] }',
        'agents.a = { model = "claude-opus-5-6", tools = ["web_search"] }',
        'approvals.p = { approvers = ["@oncall"], quorum = 3, allow_requester = false }',
        CHECKED % "git.git_status" + GIT.replace(" }", ", trust_annotations = true }"),
        TOOL + 'args.o = { type = "object", properties.anything.type = "string" }',
        SCHEDULE % "0 9 * * sat-sun",
    ],
)
def test_a_sound_config_loads(tmp_path, text):
    assert parse_config(text, tmp_path).entry


def test_the_only_top_level_participant_is_the_entry(tmp_path):
    assert parse_config(TEAM, tmp_path).entry == "crew"


def test_with_no_file_the_built_in_team_serves_and_can_harm_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, folder = load_config(None)
    assert (folder, config.askers) == (tmp_path, ["everyone"])
    assert {tool for agent in config.agents.values() for tool in agent.tools} == {
        "ask_user",
        "read_channel",
        "read_run",
        "search_runs",
        "send_file",
    }


def test_askers_alone_are_a_whole_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("touchline.toml").write_text('askers = ["@staff"]')
    config, _ = load_config(None)
    assert config.askers == ["@staff"]
    assert config.entry in config.teams


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(SetupError, match=r"missing\.toml cannot be read"):
        load_config(tmp_path / "missing.toml")


def test_files_are_found_beside_the_config_as_windows_saves_them(tmp_path):
    folder = tmp_path / "équipe bleue"
    (folder / "books").mkdir(parents=True)
    (folder / "rôle.md").write_bytes("\ufeffSois brève.\r\nMerci.".encode())
    text = '\ufeff[agents."zoé"]\r\ninstructions_file = "rôle.md"\r\nrunbooks = "books/"\r\n'
    (folder / "team.toml").write_bytes(text.encode())
    config, found = load_config(folder / "team.toml")
    assert found == folder
    assert (config.agents["zoé"].instructions, config.agents["zoé"].runbooks) == (
        "Sois brève.\nMerci.",
        folder / "books",
    )


def test_loading_imports_no_client_library():
    script = "import sys, pathlib, bot.config.load as m; m.parse_config('', pathlib.Path()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"anthropic", "slack_sdk", "redis", "mcp"} & set(loaded)


def test_the_manual_covers_every_key_and_variable_and_its_examples_load(tmp_path):
    pages = ("configuration", "caps", "workspaces")
    manual, *others = ((Path(__file__).parents[2] / f"docs/{page}.md").read_text() for page in pages)
    tables = [table for table in (*Table.__subclasses__(), ToolTable) if table.__module__ == Table.__module__]
    names = {key for table in tables for key in table.model_fields} | set(map(variable, Settings.model_fields))
    assert names <= set(re.findall(r"`\[?(\w+)", manual + "".join(others)))
    for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        parse_config(example, tmp_path)
