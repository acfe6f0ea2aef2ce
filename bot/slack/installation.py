"""Whether a payload is for this installation. An app that is installed in several workspaces is sent those of all."""

from bot.slack.payloads import Identity, unless_malformed
from pipelines.tools.base import Json


@unless_malformed
def is_for_us(body: Json, me: Identity) -> bool:
    return _is_our_event(body, me) if "event" in body else _is_our_interaction(body, me)


def _is_our_event(body: Json, me: Identity) -> bool:
    """In a channel that workspaces share, `team_id` may be the author's, and Slack lists only one installation."""
    installed_in = [each.get("team_id") for each in body.get("authorizations") or []]
    return me.team in (*installed_in, body.get("team_id"), body.get("context_team_id"))


def _is_our_interaction(body: Json, me: Identity) -> bool:
    if installed_in := (body.get("view") or {}).get("app_installed_team_id"):
        return bool(installed_in == me.team)
    team = body.get("team") or {}
    if team.get("id") == me.team:
        return True

    # On Enterprise Grid, `team` may be null, or the workspace from which the person sees a shared channel.
    organisation = (body.get("enterprise") or {}).get("id") or team.get("enterprise_id")
    is_our_organisation = bool(me.enterprise) and organisation == me.enterprise
    if not team:
        return is_our_organisation or body["user"].get("team_id") == me.team
    return is_our_organisation and (body.get("message") or body.get("view") or {}).get("bot_id") == me.bot
