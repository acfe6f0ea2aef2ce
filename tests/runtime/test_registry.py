import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import bot
from bot.config.checks import BUILTIN_TOOLS
from bot.config.load import load_config, parse_config
from bot.errors import SetupError
from bot.runtime.registry import Registry
from bot.tools.builtins import described_builtins
from pipelines import Goalkeeper, TeamPipeline
from pipelines.testing import ScriptedModel
from pipelines.tools import mcp
from pipelines.tools.base import ToolContext

TEMPLATES = Path(bot.__file__).with_name("templates")
MODULE = '''
    from pipelines import tool

    number = 5

    def deploy(service: str) -> str:
        """Deploy a service."""

    def untyped(service): ...

    @tool(effect="read", timeout=5)
    def status() -> str:
        """The status."""

    @tool(effect="read", approval="ask")
    def salaries(): ...

    @tool(approval="deny")
    def wipe(): ...

    @tool(approval="auto")
    def restart(): ...
'''


def registry_of(config, folder, **options):
    return Registry(
        config,
        folder,
        model=lambda agent: ScriptedModel([]),
        builtins=described_builtins("UTC"),
        credentials=[],
        **options,
    )


@pytest.fixture(autouse=True)
def imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("built_tools", None)


@pytest.fixture
def build(tmp_path):
    (tmp_path / "built_tools.py").write_text(dedent(MODULE))
    (tmp_path / "exiting_tools.py").write_text("raise SystemExit('no key')")
    return lambda text, **options: registry_of(
        parse_config(f'askers = ["everyone"]\n{text}', tmp_path), tmp_path, **options
    )


def test_the_built_in_team_builds_and_can_only_read(build):
    registry = build("")
    assert isinstance(registry.participants["team"], TeamPipeline)
    agents = [registry.participants[name] for name in ("lead", "reader", "writer")]
    assert {tool.effect for agent in agents for tool in agent.toolbox.given} == {"read"}


def test_the_built_in_tools_are_defined_without_services_and_two_need_approval():
    tools = described_builtins("UTC")
    assert tools.keys() == BUILTIN_TOOLS
    assert {name for name, tool in tools.items() if tool.default_approval == "ask"} == {"schedule", "remember"}


@pytest.mark.parametrize(
    ("name", "kind"), [("incident", Goalkeeper), ("support", TeamPipeline), ("code", TeamPipeline)]
)
def test_each_template_builds_once_its_credentials_are_set(monkeypatch, name, kind):
    for variable in ("KUBECONFIG", "STRIPE_API_KEY", "GITHUB_TOKEN"):
        monkeypatch.setenv(variable, "hunter22")
    config, folder = load_config(TEMPLATES / name / "touchline.toml")
    registry = registry_of(config, folder)
    assert isinstance(registry.participants[config.entry], kind)
    assert registry.secrets.mask("hunter22") == "[secret]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[tools.t]\npython = "no_such_module:f"', r"tools\.t: no_such_module:f cannot be loaded \(ModuleNotFound"),
        ('[tools.t]\npython = "built_tools:missing"', r"tools\.t: built_tools:missing cannot be loaded"),
        ('[tools.t]\npython = "exiting_tools:f"', r"tools\.t: .*SystemExit: no key"),
        ('[tools.t]\npython = "built_tools:number"', r"tools\.t: A tool must be a function"),
        ('[tools.t]\npython = "built_tools:untyped"', r"tools\.t: .*needs a type for service"),
        ('[tools.t]\ncommand = ["true"]\nenv = { A = "${NEVER_SET}" }', r"tools\.t: it uses \$\{NEVER_SET\}"),
        ('[mcp.m]\ncommand = ["true"]\nenv = { A = "${NEVER_SET}" }', r"mcp\.m: it uses \$\{NEVER_SET\}"),
        (
            '[tools.t]\npython = "built_tools:deploy"\nrules = [{ when = { servise = {} }, approval = "deny" }]',
            r'tools\.t: a rule names servise.*did you mean "service"',
        ),
        ('[tools.remember]\nrules = [{ when = { x = {} }, approval = "auto" }]', r"tools\.remember: .*they are note"),
        (
            '[agents.a]\nrunbooks = "."\n[tools.read_runbook]\ncommand = ["true"]',
            r"a: its runbooks need the name read_runbook",
        ),
        (
            '[agents.a]\n[agents.b]\n[goalkeepers.g]\nworker = "a"\nvalidator = "b"\ncheck = "t"\n'
            '[tools.t]\npython = "built_tools:deploy"\neffect = "read"',
            r"g: .*argument",
        ),
    ],
)
def test_what_cannot_be_built_is_named_with_the_cause(build, text, message):
    with pytest.raises(SetupError, match=f"^{message}"):
        build(text)


def test_a_config_overrides_only_the_settings_that_it_states(build):
    registry = build(
        '[tools.t]\npython = "built_tools:status"\ndescription = "Mine."\n[tools.remember]\ntimeout = "9s"'
    )
    tool = registry.tool("t")
    assert (tool.name, tool.description, tool.effect, tool.timeout) == ("t", "Mine.", "read", 5)
    assert registry.tool("remember").timeout == 9


@pytest.mark.parametrize(("function", "approval"), [("salaries", "ask"), ("wipe", "deny"), ("restart", "ask")])
def test_a_functions_own_approval_holds_unless_it_is_auto(build, function, approval):
    assert build(f'[tools.t]\npython = "built_tools:{function}"').tool("t").default_approval == approval


@pytest.mark.parametrize(
    ("declared", "condition", "message"),
    [
        ("{}", "{ maximum = 0 }", "maximum needs a number, but n is a string"),
        ("{}", "{ enum = [0, 1] }", "enum needs a number"),
        ("{}", '{ type = "integer" }', "type needs a number"),
        ('{ type = "integer" }', '{ not = { pattern = "^0" } }', "pattern needs a string"),
        ('{ type = "array", items = { type = "string" } }', "{ items = { minimum = 1 } }", r"n\.\* is a string"),
        ('{ type = "object", properties.size = {} }', "{ properties.sise.const = 1 }", 'did you mean "size"'),
    ],
)
def test_a_rule_that_can_never_apply_stops_the_start(build, declared, condition, message):
    rules = f'rules = [{{ when.n = {condition}, approval = "deny" }}]'
    with pytest.raises(SetupError, match=message):
        build(f'[tools.t]\ncommand = ["echo", "{{n}}"]\nargs.n = {declared}\n{rules}')


async def test_a_rule_that_can_never_apply_to_an_mcp_tool_stops_the_start(build, tmp_path, monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 60)  # a busy machine starts Python slowly
    schema = {"type": "object", "properties": {"n": {"type": "string"}}}
    (tmp_path / "schemas.json").write_text(json.dumps({"scale": schema}))
    command = json.dumps([sys.executable, str(Path(__file__).parents[1] / "support/echo_mcp.py"), "schemas.json"])
    registry = build(f'[mcp.m]\ncommand = {command}\ntools."*".rules = [{{ when.n.maximum = 0, approval = "deny" }}]')
    with pytest.raises(SetupError, match=r"mcp\.m\.tools\.\*: a rule's maximum needs a number"):
        async with registry:
            pass


def test_the_tables_that_match_an_mcp_tool_are_merged_key_by_key(tmp_path):
    text = """
        askers = ["everyone"]
        approvals.prod.approvers = ["@oncall"]
        [mcp.m]
        command = ["true"]
        tools."f*" = { effect = "read", timeout = "1s" }
        tools."*" = { approval = "prod", effect = "write", askers = ["@oncall"] }
        tools.find.timeout = "30s"
    """
    settings = parse_config(text, tmp_path).tool("m.find")
    assert (settings.timeout, settings.effect, settings.approval, settings.askers) == (30, "read", "prod", ["@oncall"])


def test_only_the_configs_own_tools_are_wrapped(build):
    wrapped = []
    text = '[agents.a]\nrunbooks = "."\ntools = ["t", "schedule"]\n[tools.t]\npython = "built_tools:deploy"'
    build(text, wrap=lambda tool: wrapped.append(tool.name) or tool)
    assert wrapped == ["t"]


async def test_each_agent_has_its_own_runbooks(build, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.md").write_text("# Title")
    registry = build('entry = "a"\n[agents.a]\nrunbooks = "a"\n[agents.b]\nrunbooks = "b"\n[agents.c]')
    for name in "ab":
        tool = registry.participants[name].toolbox.current()["read_runbook"]
        assert (await tool.run({}, ToolContext("call"))).text == f"{name}.md: Title"
    assert list(registry.participants["c"].toolbox.current()) == ["read_data"]
