from tests.support.commands import touchline

CONFIG = """
entry = "checked"
askers = ["@engineering"]
[goalkeepers.checked]
worker = "crew"
validator = "judge"
check = "healthy"
[teams.crew]
leader = "lead"
members = ["ops"]
[agents.lead]
tools = ["remember"]
[agents.ops]
tools = ["refund", "peek", "github.*"]
[agents.judge]
tools = ["web_search"]
[agents.clerk]
tools = ["healthy"]

[tools.healthy]
http = { url = "${SHOP}/health" }
effect = "read"
[tools.peek]
python = "mine:peek"
[tools.refund]
command = ["refund", "{cents}"]
args.cents = { type = "integer" }
askers = ["@support"]
approval = "prod"
rules = [{ when = { cents = { maximum = 4999 } }, approval = "auto", max_per_run = 1 }]
preview = "peek"
caps = [
  { sum = "cents", max = 500000, per = "24h", over = "prod" },
  { by = ["cents"], max = 1, per = "30d" },
]
[mcp.github]
url = "${GITHUB_MCP}"
tools."get_*".effect = "read"
tools.get_secret.approval = "deny"
tools."get_*".caps = [{ max = 20, per = "90m", over = "ask" }]
[approvals.prod]
approvers = ["@oncall"]
quorum = 2
allow_requester = false
expires = "4h"

[channels."#help"]
entry = "clerk"
askers = ["@support"]
external = true
[triggers.alerts]
channel = "C0ALERTS01"
bots = ["B0ALERTMGR"]
owner = "@oncall"
[schedules.weekly]
cron = "0 9 * * mon"
channel = "#help"
owner = "@leads"
prompt = "Report."
"""
REPORT = """\
checked
  is started by
    @engineering, in a direct message or any other channel that the bot is in
    alerts from B0ALERTMGR (trigger alerts), in C0ALERTS01, for its owner @oncall
  lets checked use
    healthy (read): runs without approval
  lets judge use
    web_search: runs at Anthropic, without approval
  lets lead use
    remember (idempotent): needs the requester's approval
  lets ops use
    refund (write), only for @support:
      if {"cents": {"maximum": 4999}}, up to 1 a run: runs without approval
      otherwise: needs 2 of @oncall (never someone who asked), within 4h (policy prod)
      past a cap of 500000 in cents per 24h, it also needs 2 of @oncall (never someone who asked), within 4h \
(policy prod)
      past a cap of 1 call for each cents per 30d, it is refused
      its card shows the preview peek, which runs again before the call
    peek (read): runs without approval
    github.*, if it is github.get_secret (read): is refused
      past a cap of 20 calls per 90m, it also needs the requester's approval
    github.*, if it is github.get_* (read): runs without approval
      past a cap of 20 calls per 90m, it also needs the requester's approval
    github.*, otherwise (write): needs the requester's approval

clerk
  is started by
    @engineering, if also among @support, in #help, even if it is shared with outsiders
    alerts from B0ALERTMGR (trigger alerts), in C0ALERTS01, for its owner @oncall, if C0ALERTS01 is #help
    the clock at "0 9 * * mon" (schedule weekly), in #help, for its owner @leads
  lets clerk use
    healthy (read): runs without approval
"""


async def test_permissions_cover_every_way_in_and_every_tool_without_credentials(tmp_path):
    (tmp_path / "touchline.toml").write_text(CONFIG)
    (tmp_path / "mine.py").write_text('from pipelines import tool\n@tool(effect="read")\ndef peek() -> str: ...\n')
    assert (await touchline(tmp_path, "doctor", "--permissions", "--offline")).stdout.startswith(REPORT)
