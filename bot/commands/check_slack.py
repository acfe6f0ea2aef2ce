"""`doctor`'s look at Slack: the tokens, and the channels, people and groups that the config names."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from bot.commands.credentials import check_app_token, check_bot_token
from bot.commands.findings import Finding, attempt
from bot.config.names import Listing, channels_named, people_named, resolve_names
from bot.config.schema import ChannelTable, Config, is_group
from bot.config.settings import Settings
from bot.delivery.slack import RefusedError, Slack, SlackError
from bot.errors import SetupError
from bot.threads.people import People

_PATIENCE = 90  # seconds for one name, which outlasts one of Slack's rate limits


async def check_slack(settings: Settings, config: Config | None) -> list[Finding]:
    found = await asyncio.to_thread(_tokens, settings)
    if not config or not (people_named(config) or channels_named(config)):
        return found
    async with aiohttp.ClientSession() as session:
        slack = Slack(session, settings.slack_bot_token, settings.slack_api_url)
        if settings.slack_bot_token and await _identified(slack):
            return found + await _Directory(slack, config).check()
    return [*found, Finding("note", "Slack", "Channels, people and groups are checked once SLACK_BOT_TOKEN works.")]


def _tokens(settings: Settings) -> list[Finding]:
    def bot_token() -> str:
        if not settings.slack_bot_token:
            raise SetupError("It is not set: run `touchline init`, or put the app's xoxb- token in .env.")
        return check_bot_token(settings.model_copy(update={"slack_app_token": ""}))

    def app_token() -> str:
        if not settings.slack_app_token:
            raise SetupError("It is not set: set it (xapp-) for Socket Mode, or SLACK_SIGNING_SECRET for HTTP.")
        return check_app_token(settings.model_copy(update={"slack_bot_token": ""}))

    over_http = settings.slack_signing_secret and not settings.slack_app_token
    secret = Finding("ok", "SLACK_SIGNING_SECRET", "is set; only a request from Slack can prove it right")
    return [attempt("SLACK_BOT_TOKEN", bot_token), secret if over_http else attempt("SLACK_APP_TOKEN", app_token)]


async def _identified(slack: Slack) -> bool:
    try:
        await slack.identify()
    except SetupError:
        return False
    return True


class _Directory:
    """Names are resolved one by one, so that a wrong one hides no other, from lists that are fetched once."""

    def __init__(self, slack: Slack, config: Config) -> None:
        self._slack, self._config, self._people = slack, config, People(slack)
        self._lists: dict[str, Listing] = {}
        self._members: dict[str, list[str]] = {}  # by the name in the config

    async def pages(self, method: str, key: str, /, **arguments: Any) -> Listing:
        if method not in self._lists:
            self._lists[method] = await self._slack.pages(method, key, **arguments)
        return self._lists[method]

    async def check(self) -> list[Finding]:
        config = self._config
        found = [await _ask(name, self._channel) for name in sorted(channels_named(config))]
        found += [await _ask(name, self._person_or_group) for name in sorted(people_named(config))]
        if all(finding.level != "FAULT" for finding in found):
            found += [finding for finding in [await _ask("channels", self._together)] if finding.level != "ok"]
        for name, policy in config.approvals.items():
            if policy.approvers and all(who in self._members for who in policy.approvers):
                found.append(await _ask(f"approvals.{name}", self._quorum))
        return found

    async def _channel(self, name: str) -> Finding:
        (channel,) = (await resolve_names(Config(entry="", channels={name: ChannelTable()}), self)).channels
        try:
            info = (await self._slack.insist("conversations.info", channel=channel))["channel"]
        except RefusedError as error:
            if error.code != "channel_not_found":
                raise
            raise SetupError(
                "The bot sees no such channel: check the id, or invite the bot if it is private."
            ) from None
        if info.get("is_archived"):
            raise SetupError("It is archived: unarchive it, or take it out of the config.")
        if not (info.get("is_member") or info.get("is_im")):
            raise SetupError(f"The bot is not in #{info.get('name')}: type `/invite <the bot's name>` there.")
        spellings = (name, channel, f"#{info.get('name')}")
        if info.get("is_ext_shared") and not any(self._config.channel(each).external for each in spellings):
            return Finding("note", name, "It is shared with outsiders, so no run starts there without external = true.")
        return Finding("ok", name, "the bot is a member")

    async def _person_or_group(self, name: str) -> Finding:
        (who,) = (await resolve_names(Config(entry="", askers=[name]), self)).askers
        if not is_group(who):
            self._members[name] = [who]
            if not await self._counts(who):
                raise SetupError("It is no active person of this workspace: mend the id, or take it out of the config.")
            return Finding("ok", name, f"is {(await self._people.person(who)).name}")
        try:
            members = self._members[name] = (await self._slack.insist("usergroups.users.list", usergroup=who))["users"]
        except RefusedError as error:
            if error.code != "no_such_subteam":
                raise
            raise SetupError("Slack has no such user group: mend the id, or write its @handle.") from None
        if not members:
            raise SetupError("The group is empty: add people to it in Slack, or name another.")
        return Finding("ok", name, f"has {len(members)} member(s)")

    async def _together(self, subject: str) -> Finding:
        await resolve_names(self._config, self)  # two tables may turn out to be for one channel
        return Finding("ok", subject, "")

    async def _quorum(self, key: str) -> Finding:
        policy = self._config.approvals[key.removeprefix("approvals.")]
        able = 0
        for user in {user for who in policy.approvers or () for user in self._members[who]}:
            able += able <= policy.quorum and await self._counts(user)  # no more are looked up than settle it
        if able < policy.quorum:
            raise SetupError(
                f"It needs {policy.quorum} approval(s), and {able} may approve: add approvers, or lower it."
            )
        if able == policy.quorum and not policy.allow_requester:
            return Finding("note", key, "Its quorum cannot be met when an approver is among those who ask.")
        return Finding("ok", key, f"its quorum of {policy.quorum} can be met")

    async def _counts(self, user: str) -> bool:
        person = await self._people.person(user)
        return person.human and person.insider


async def _ask(subject: str, check: Callable[[str], Awaitable[Finding]]) -> Finding:
    try:
        async with asyncio.timeout(_PATIENCE):
            return await check(subject)
    except SetupError as error:
        return Finding("FAULT", subject, str(error))
    except RefusedError as error:
        return Finding("FAULT", subject, f"Slack refused to say ({error.code}): give the app the manifest's scopes.")
    except (SlackError, TimeoutError):
        return Finding("FAULT", subject, "Slack gave no answer about it: check the network, and run this again.")
