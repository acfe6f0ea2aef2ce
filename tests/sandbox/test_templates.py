"""The templates' previews, against stand-ins for kubectl and Stripe."""

import os
import re
import runpy
import tomllib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.cli.init import TEMPLATES
from pipelines.tools import ToolContext, ToolError
from pipelines.tools.command import CommandTool

KUBECTL = """#!/bin/sh
case "$*" in
    get*) echo 7 ;;
    *--revision=[67]) printf 'Pod Template:\\n  Image: shop:v%s\\n' "${5#--revision=}" ;;
    *) echo "error: unable to find the specified revision" >&2; exit 1 ;;
esac
"""


@pytest.fixture
def rollback_diff(tmp_path):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    table = tomllib.loads((TEMPLATES / "incident/touchline.toml").read_text())["tools"]["rollback_diff"]
    settings = {key: table[key] for key in ("description", "command", "args", "ok_codes", "effect")}
    tool = CommandTool(name="rollback_diff", env={"PATH": f"{tmp_path}:{os.defpath}"}, **settings)

    async def run(revision):
        arguments = {"namespace": "shop", "deployment": "checkout", "revision": revision}
        return (await tool.run(arguments, ToolContext("call-1"))).text

    return run


async def test_a_rollbacks_preview_is_the_same_diff_each_time(rollback_diff):
    diff = await rollback_diff(6)
    assert diff.startswith("--- revision 7 (now)\n+++ revision 6\n")
    assert "-  Image: shop:v7\n+  Image: shop:v6\n" in diff
    assert await rollback_diff(6) == diff


async def test_a_failure_of_kubectl_is_not_taken_for_a_difference(rollback_diff):
    with pytest.raises(ToolError, match="unable to find the specified revision"):
        await rollback_diff(3)


async def test_a_refunds_preview_describes_the_charge_in_its_own_currency(monkeypatch):
    async def charge(request):
        currency = request.match_info["currency"]
        amounts = {"currency": currency, "amount": 4500, "amount_refunded": 500}
        state = {"created": 1_800_000_000, "status": "succeeded", "disputed": currency == "jpy"}
        return web.json_response(amounts | state | {"customer": "cus_1", "billing_details": {"email": None}})

    app = web.Application()
    app.router.add_get("/ch_{currency}", charge)
    monkeypatch.setenv("STRIPE_API_KEY", "key")
    charge_state = runpy.run_path(str(TEMPLATES / "support/stripe_tools.py"))["charge_state"]
    async with TestServer(app) as stripe:
        charge_state.__globals__["CHARGES"] = f"http://{stripe.host}:{stripe.port}"
        in_euros = await charge_state("ch_eur", 1250)
        in_yen = await charge_state("ch_jpy", 1250)
        with pytest.raises(ToolError, match="HTTP 404"):
            await charge_state("missing", 1250)
    assert in_euros == "45.00 EUR on 2027-01-15, succeeded, 5.00 EUR refunded so far, not disputed, cus_1"
    assert in_yen.startswith("This refund is really 1,250 JPY. The charge: 4,500 JPY")
    assert "DISPUTED" in in_yen


async def test_charges_are_listed_past_the_first_page_and_a_late_second_attempt_refunds_nothing(monkeypatch):
    refunds = []
    charge = {"currency": "usd", "amount": 100, "amount_refunded": 0, "created": 0, "status": "succeeded"}
    charge |= {"disputed": False, "customer": "cus_1", "billing_details": {"email": None}}

    async def list_charges(request):
        start = int(request.query.get("starting_after", "ch_-1").removeprefix("ch_")) + 1
        end = min(start + int(request.query.get("limit", 10)), 130)
        page = [charge | {"id": f"ch_{number}"} for number in range(start, end)]
        return web.json_response({"data": page, "has_more": end < 130})

    async def list_refunds(_):
        return web.json_response({"data": refunds})

    async def add_refund(request):  # it has forgotten every idempotency key
        form = await request.post()
        refunds.append(
            {"id": "re_1", "status": "succeeded", "metadata": {"touchline_call": form["metadata[touchline_call]"]}}
        )
        return web.json_response(refunds[-1])

    app = web.Application()
    app.add_routes(
        [web.get("/charges", list_charges), web.get("/refunds", list_refunds), web.post("/refunds", add_refund)]
    )
    monkeypatch.setenv("STRIPE_API_KEY", "key")
    tools = runpy.run_path(TEMPLATES / "support/stripe_tools.py")
    async with TestServer(app) as server:
        addresses = {"CHARGES": str(server.make_url("/charges")), "REFUNDS": str(server.make_url("/refunds"))}
        tools["refund"].__globals__.update(addresses)
        assert (await tools["charges"]("cus_1")).endswith("set older_than to ch_99.")
        assert len((await tools["charges"]("cus_1", older_than="ch_99")).splitlines()) == 30
        await tools["refund"]("ch_1", 50, ToolContext("call-1"))
        assert "An earlier attempt" in await tools["refund"]("ch_1", 50, ToolContext("call-1"))
        await tools["refund"]("ch_1", 50, ToolContext("call-2"))
    assert len(refunds) == 2


@pytest.mark.parametrize(
    ("headline", "is_ignored"),
    [
        ("[RESOLVED] Disk", True),
        (":white_check_mark: Resolved: Disk", True),
        ("✅ :+1: Recovered", True),
        (":fire: Unresolved errors", False),
    ],
)
def test_the_incident_template_ignores_a_resolution_after_an_emoji(headline, is_ignored):
    ignore = tomllib.loads((TEMPLATES / "incident/touchline.toml").read_text())["triggers"]["alerts"]["ignore"]
    assert bool(re.search(ignore, headline)) == is_ignored
