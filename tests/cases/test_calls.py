"""`[[calls]]` cases, and the file that holds cases."""

import shutil
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from bot.cases.schema import has_at_least, load_cases
from bot.cli.init import TEMPLATES
from bot.errors import SetupError
from tests.support.commands import touchline

CONFIG = """
askers = ["@staff"]
agents.ops.tools = ["refund", "page", "unused.*"]
mcp.unused.command = ["false"]  # no case names it, so it is not started
approvals.finance.approvers = ["@finance"]

[tools.refund]
http = { method = "POST", url = "${SHOP_URL}/refunds", headers = { Authorization = "Bearer ${SHOP_TOKEN}" } }
args = { cents = { type = "integer" }, note = { type = ["string", "number"], default = "" } }
askers = ["@support"]
approval = "finance"
caps = [{ sum = "cents", max = 100000, per = "24h" }]
rules = [
  { when = { note = { pattern = "fraud" } }, approval = "deny" },
  { when = { cents = { maximum = 500 } }, approval = "auto", max_per_run = 1 },
  { when = { cents = { maximum = 2000 } }, approval = "ask" },
]

[tools.page]
command = ["false"]
approval = "auto"
caps = [{ max = 0, per = "1h", over = "finance" }]
"""


def cases(*rows):
    return "".join(f'[[calls]]\ntool = "{tool}"\nargs = {args}\nexpect = "{expect}"\n' for tool, args, expect in rows)


async def run_cases(folder, config, text, *flags, code):
    (folder / "touchline.toml").write_text(config)
    (folder / "touchline.test.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return await touchline(folder, "test", *flags, code=code)


async def test_each_ruling_is_found_with_no_variable_key_or_redis(tmp_path):
    text = cases(
        ("refund", "{ cents = 500 }", "auto"),
        ("refund", "{ cents = 501.0 }", "ask"),
        ("refund", "{ cents = 2001 }", "finance"),
        ("refund", '{ cents = 1, note = "fraud" }', "deny"),
        ("refund", "{ cents = 1, note = 7 }", "deny"),  # the first rule cannot be applied to it
        ("refund", "{ cents = 100001 }", "deny"),
        ("page", "{}", "finance"),
        ("ask_user", '{ question = "Why?" }', "auto"),
    )
    result = await run_cases(tmp_path, CONFIG, text + '[[runs]]\nask = "Hello"\n', "--calls-only", code=0)
    assert result.stdout.endswith("\n8 passed, 0 failed.\n") and not result.stderr
    assert not (tmp_path / ".touchline").exists()


async def test_a_failure_says_what_was_expected_and_a_typo_never_passes(tmp_path):
    text = cases(
        ("refund", '{ cents = 400, note = "\\u001b[2J" }', "finance"),
        ("refund", "{ cnets = 400 }", "deny"),
        ("refnud", "{ cents = 400 }", "deny"),
        ("refund", "{ cents = 4000 }", "finanse"),
        ("refund", "{ cents = 4000 }", "finance"),
    )
    said = (await run_cases(tmp_path, CONFIG, text, code=1)).stdout
    assert "FAIL  calls[0]  refund" in said and "Expected finance, but the ruling is auto." in said
    assert "would not reach the rules. Invalid arguments" in said
    assert 'did you mean "refund"?' in said and 'did you mean "finance"?' in said
    assert "1 passed, 4 failed." in said and "\x1b" not in said


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        ("# nothing yet", [], "has no cases"),
        ('[[runs]]\nask = "Hello"', [], "ANTHROPIC_API_KEY is not set"),
        ("", ["other.toml"], "There is no file other.toml"),
    ],
)
async def test_a_command_that_can_test_nothing_is_refused(tmp_path, text, flags, complaint):
    assert complaint in (await run_cases(tmp_path, CONFIG, text, *flags, code=2)).stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[[calls]]\ntool = "refund"', r"calls\[0\].expect is missing"),
        ('[[runs]]\nask = "Hi"\nnevr = ["refund"]', 'did you mean "never"'),
        ('[[runs]]\nask = "Hi"\nsays = "v42"', r"runs\[0\].says is not valid: it should be a list"),
        ('[[runs]]\nask = "Hi"\nsays = [" "]', "it is blank"),
        ("[[runs]]\nask = “Hi”", "Line 2 is not valid TOML"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, text, complaint):
    (tmp_path / "cases.toml").write_text(text, encoding="utf-8")
    with pytest.raises(SetupError, match=f"cases.toml: .*{complaint}"):
        load_cases(tmp_path / "cases.toml")


async def test_mcp_tools_are_listed_and_those_of_an_unlisted_server_are_judged_by_the_config(tmp_path):
    server = Path(__file__).parents[1] / "support" / "echo_mcp.py"
    (tmp_path / "schemas.json").write_text('{"say": {"type": "object"}}')
    config = f"""
        askers = ["everyone"]
        agents.ops.tools = ["echo.*", "far.*"]
        mcp.echo = {{ command = ["{sys.executable}", "{server}", "schemas.json"], env = {{ TOKEN = "${{UNSET}}" }} }}
        [mcp.far]
        url = "https://${{FAR_HOST}}/mcp"
        trust_annotations = true
        tools.get.effect = "read"
        tools.push.rules = [{{ when = {{ branch = {{ const = "main" }} }}, approval = "deny" }}]
    """
    text = cases(
        ("far.get", "{}", "auto"),
        ("far.push", '{ branch = "main" }', "deny"),
        ("far.push", '{ branch = "fix" }', "ask"),
        ("echo.missing", "{}", "ask"),
        ("echo.say", "{}", "ask"),
    )
    result = await run_cases(tmp_path, config, text, code=1)
    assert [line[:4].strip() for line in result.stdout.splitlines() if "calls[" in line] == [
        "ok",
        "ok",
        "FAIL",
        "FAIL",
        "ok",
    ]
    assert "Only its MCP server knows whether far.push is a read" in result.stdout
    assert result.stderr.startswith("mcp.far could not be listed (its url uses ${FAR_HOST}, which is not set).")


@pytest.mark.parametrize("template", sorted(path.name for path in TEMPLATES.iterdir()))
async def test_each_template_passes_its_own_cases(world, operator, template):
    shutil.copytree(TEMPLATES / template, world.folder, dirs_exist_ok=True)
    config = (world.folder / "touchline.toml").read_text()
    world.write(
        "touchline.toml", config.replace("https://api.githubcopilot.com/mcp/", "${UNSET}")
    )  # so it is not tried
    await touchline(world.folder, "test")

    world.claude.when("", "verdict: pass")
    said = (await operator("test", "team.test.toml", code=1)).stdout  # this Claude does none of what is expected
    assert "Expected a call to" in said and "The config has no" not in said and "the run failed" not in said


@pytest.mark.parametrize(
    ("value", "wanted", "matches"),
    [
        ({"a": {"b": 1, "c": 2}, "d": 3}, {"a": {"b": 1.0}}, True),
        ({"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 1}]}, True),
        ({"a": Decimal("0.10")}, {"a": 0.1}, True),
        ({"a": [1, 2]}, {"a": [1]}, False),
        ({"a": 1}, {"a": True}, False),
        ({"a": "1"}, {"a": 1}, False),
        ({"a": "x"}, {"a": {}}, False),
        ({}, {"a": 1}, False),
    ],
)
def test_arguments_match_if_they_have_at_least_what_is_named(value, wanted, matches):
    assert has_at_least(value, wanted) is matches
