"""A title, preview, cap or `ok_codes` that is wrong stops `serve`, and `doctor` names it."""

import json
import re
import sys
from pathlib import Path

import pytest

from bot.cli.check_tools import ToolCheck
from bot.config.load import parse_config
from bot.errors import SetupError
from bot.runtime.registry import Registry
from bot.tools.builtins import described_builtins
from pipelines.testing import ScriptedModel
from pipelines.tools import mcp
from pipelines.tools.base import ToolContext

TOOLS = """
askers = ["everyone"]
[tools.order]
command = ["echo", "{order}"]
effect = "read"
%s
[tools.refund]
command = ["echo", "{order}", "{cents}"]
args.cents = { type = "integer" }
"""
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
MCP_ARGUMENTS = {
    "refund": {"order": TEXT, "cents": NUMBER},
    "order": {"order": TEXT},
    "by_number": {"order": NUMBER},
    "customer": {"customer": TEXT},
}


def own(refund="", order=""):
    return TOOLS % order + refund


def other_read(*lines):
    return own("\n".join(['preview = "other"', "[tools.other]", 'effect = "read"', *lines]))


def served(text, folder, **more):
    """The same two tools, and some others, from an MCP server."""
    schemas = {
        name: {"type": "object", "properties": arguments, "required": list(arguments)}
        for name, arguments in (MCP_ARGUMENTS | more).items()
    }
    (folder / "schemas.json").write_text(json.dumps(schemas))
    command = json.dumps([sys.executable, str(Path(__file__).parents[1] / "support/echo_mcp.py"), "schemas.json"])
    reads = "".join(f'tools.{name}.effect = "read"\n' for name in ("order", "by_number", "customer"))
    return f'askers = ["everyone"]\n[mcp.shop]\ncommand = {command}\n{reads}{text}'


def registry_of(text, folder):
    builtins = described_builtins("UTC")
    config = parse_config(text, folder)
    return Registry(config, folder, model=lambda agent: ScriptedModel(), builtins=builtins, credentials=[])


async def refusal_by_serve(text, folder):
    with pytest.raises(SetupError) as raised:
        async with registry_of(text, folder):
            pass
    return str(raised.value)


async def faults_by_doctor(text, folder):
    findings = await ToolCheck(parse_config(text, folder), folder, offline=False).run()
    return [f"{finding.subject}: {finding.text}" for finding in findings if finding.level == "FAULT"]


@pytest.fixture(autouse=True)
def slow_start(monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 60)  # a busy machine starts Python slowly


MALFORMED = [
    ('title = "Refund {order"', "title .*brace is not closed"),
    ('title = "Refund {cents:.2f}"', r"title .*\{name:cents\}"),
    (f'title = "{"x" * 201}"', "title .*200"),
    ('preview = "ordre"', 'preview names "ordre", but there is no such tool'),
    ('preview = "shpo.order"', "preview .*no such MCP server"),
    ('preview = "shop.*"', "preview .*a pattern"),
    ('preview = "read_channel"', "preview .*cannot be a preview"),
    ('preview = "web_fetch"', "preview .*cannot be a preview"),
    ('recheck = "often"', "recheck is not valid"),
    ('caps = [{ per = "1h" }]', "caps.*max is missing"),
    ("caps = [{ max = 1 }]", "caps.*per is missing"),
    ("caps = [{ max = 1, per = 60 }]", "caps.*per .*write a duration"),
    ('caps = [{ max = 1, per = "0s" }]', "caps.*per is not valid"),
    *(
        (f'caps = [{{ max = {most}, per = "1h" }}]', "caps.*max is not valid")
        for most in (-1, '"5"', "true", "nan", 1e12)
    ),
    ('caps = [{ max = 1, per = "1h", by = "order" }]', "caps.*by .*should be a list"),
    ('caps = [{ max = 1, per = "1h", summ = "cents" }]', 'caps.*did you mean "sum"'),
    ('caps = [{ max = 1, per = "1h", over = "auto" }]', "caps.*over .*would cap nothing"),
    ('caps = [{ max = 1, per = "1h", over = "finance" }]', "caps.*over .*no such approval policy"),
    ('caps = [{ max = 1, per = "1h" }, { max = 1, per = "60m", over = "ask" }]', "caps.*only in over"),
    ("caps = [%s]" % ('{ max = 1, per = "1h" },' * 11), "caps .*10"),
]


@pytest.mark.parametrize(("setting", "message"), MALFORMED)
def test_a_malformed_setting_is_named_as_the_config_is_read(tmp_path, setting, message):
    with pytest.raises(SetupError, match=rf"tools\.refund\.{message}"):
        parse_config(own(setting), tmp_path)
    with pytest.raises(SetupError, match=rf"mcp\.shop\.tools\.refund\.{message}"):
        parse_config(served(f"tools.refund.{setting}", tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((own(f"ok_codes = {codes}"), "is not valid") for codes in ("[]", "[-1]", "[256]", '["1"]', "[true]", "1")),
        (own('[tools.f]\npython = "a:b"\nok_codes = [0]'), "has no effect without a command"),
        (own('[tools.f]\nhttp.url = "${SHOP}"\nok_codes = [1]'), "has no effect without"),
        (own("[tools.remember]\nok_codes = [0]"), "is built in"),
        (own('[mcp.shop]\ncommand = ["true"]\ntools.refund.ok_codes = [0]'), "there is no key"),
    ],
)
def test_ok_codes_are_exit_codes_of_a_command(tmp_path, text, message):
    with pytest.raises(SetupError, match=message) as raised:
        parse_config(text, tmp_path)
    assert "ok_codes" in str(raised.value)


async def test_ok_codes_reach_the_command(tmp_path):
    differs = registry_of(own('[tools.diff]\ncommand = ["false"]\nok_codes = [0, 1]'), tmp_path).tool("diff")
    assert "exit code 1" in (await differs.run({}, ToolContext("call"))).text


MISFITS = [
    (own('title = "Refund {ordre}"'), 'tools.refund: its title names "ordre".*did you mean "order"'),
    (own('title = "{note_for_approver}"'), "tools.refund: its title names .*not one of its arguments"),
    (own('title = "{order:cents}"'), "tools.refund: its title needs a number, but order is a string"),
    (own('caps = [{ sum = "cent", max = 1, per = "1h" }]'), 'tools.refund: a cap\'s sum names "cent"'),
    (own('caps = [{ sum = "order", max = 1, per = "1h" }]'), "tools.refund: a cap's sum needs a number"),
    (own('caps = [{ by = ["order", "shop"], max = 1, per = "1h" }]'), 'tools.refund: a cap\'s by names "shop"'),
    (own('[tools.ask_user]\ncaps = [{ max = 1, per = "1h" }]'), "tools.ask_user: .*nothing to cap"),
    (own('[tools.remember]\ntitle = "{text}"'), 'tools.remember: its title names "text".*they are note'),
    (own('preview = "refund"'), 'tools.refund: its preview "refund" is not a read'),
    (own('preview = "order"', 'approval = "ask"'), "tools.refund: .*needs approval itself"),
    (own('preview = "order"', 'approval = "deny"'), "tools.refund: .*needs approval itself"),
    (own('preview = "order"', 'askers = ["@support"]'), "tools.refund: .*would bypass"),
    (own('preview = "order"', 'rules = [{ when.order.const = "x", approval = "deny" }]'), "tools.refund: .*bypass"),
    (own('preview = "order"', 'caps = [{ max = 1, per = "1h" }]'), "tools.refund: .*would bypass"),
    (other_read('command = ["echo", "{customer}"]'), 'tools.refund: its preview "other" needs "customer"'),
    (other_read('command = ["echo", "{cents}"]'), 'tools.refund: .*takes "cents" as another type'),
    (own('[tools.t]\ncommand = ["echo", "{note_for_approver}"]'), "tools.t: .*Touchline uses itself"),
]


@pytest.mark.parametrize(("text", "message"), MISFITS, ids=[message for _, message in MISFITS])
async def test_a_setting_that_does_not_fit_its_tool_stops_serve_and_is_a_fault_for_doctor(tmp_path, text, message):
    [fault] = await faults_by_doctor(text, tmp_path)
    assert re.match(message, fault, re.IGNORECASE)
    assert re.match(message, await refusal_by_serve(text, tmp_path))


async def test_doctor_names_every_misfit_of_mcp_tools_and_serve_stops_at_the_first(tmp_path):
    misfits = {
        'title = "{ordre}"': 'its title names "ordre"',
        'title = "{order:cents}"': "its title needs a number",
        'caps = [{ sum = "order", max = 1, per = "1h" }]': "a cap's sum needs a number",
        'caps = [{ by = ["shop"], max = 1, per = "1h" }]': 'a cap\'s by names "shop"',
        'preview = "shop.ordre"': 'its preview .*does not have: did you mean "shop.order"',
        'preview = "shop.refund"': "its preview .*is not a read",
        'preview = "shop.customer"': 'its preview .*needs "customer"',
        'preview = "shop.by_number"': "its preview .*as another type",
    }
    tools = {f"t{n}": MCP_ARGUMENTS["refund"] for n in range(len(misfits))}
    settings = "".join(f"tools.{name}.{setting}\n" for name, setting in zip(tools, misfits, strict=True))
    text = served(settings, tmp_path, **tools, with_note={"note_for_approver": TEXT})
    expected = [f"mcp.shop.tools.{name}: {message}" for name, message in zip(tools, misfits.values(), strict=True)]
    expected.append("mcp.shop.tools.with_note: .*Touchline uses itself")

    for message, fault in zip(expected, await faults_by_doctor(text, tmp_path), strict=True):
        assert re.match(message, fault, re.IGNORECASE)
    assert re.match(expected[0], await refusal_by_serve(text, tmp_path))


async def test_own_and_mcp_tools_may_preview_each_other_and_a_policy_may_serve_only_a_cap(tmp_path):
    settings = 'title = "{cents:cents} on {order}"\ncaps = [{ sum = "cents", max = 9, per = "1h", over = "finance" }]\n'
    own_tools = own(f'{settings}preview = "shop.order"').partition('["everyone"]')[2]
    text = served(f'[mcp.shop.tools.refund]\n{settings}preview = "order"{own_tools}\n', tmp_path)
    text += '[approvals.finance]\napprovers = ["@finance"]'
    assert await faults_by_doctor(text, tmp_path) == []
    async with registry_of(text, tmp_path) as registry:
        offered = [
            registry.tool(name).spec["input_schema"]["properties"] for name in ("refund", "shop.refund", "order")
        ]
        assert ["note_for_approver" in properties for properties in offered] == [True, True, False]


async def test_a_server_that_is_down_does_not_stop_the_start_of_a_tool_that_it_previews(tmp_path):
    text = own('preview = "shop.order"\n[mcp.shop]\ncommand = ["false"]')
    async with registry_of(text, tmp_path) as registry:
        assert (registry.tool("shop.order"), registry.tool("refund").name) == (None, "refund")
    [fault] = await faults_by_doctor(text, tmp_path)
    assert fault.startswith("mcp.shop: It does not connect")
