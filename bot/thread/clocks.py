"""The asker's time zone, for a call that names a time on their clock.

It is added to the call as that is folded in. So the card shows it, an approval covers it, and a schedule does not move
if its maker travels.
"""

from bot.thread.runs import requests
from pipelines.engine.records import Call, Run


def add_timezone(call: Call, run: Run) -> None:
    """If Slack named no zone for the asker, the tool falls back on the team's."""
    if call.asked_for != "schedule" or not isinstance(call.arguments, dict) or "at" not in call.arguments:
        return
    if timezone := requests(run)[0].timezone:
        call.arguments = {"timezone": timezone} | call.arguments
