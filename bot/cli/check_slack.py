"""`doctor`'s checks of Slack: the tokens, and the channels, people and groups that the config names."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from bot.cli.credentials import check_app_token, check_bot_token, slack_client
from bot.cli.findings import Finding, attempt, count_faults
from bot.cli.manifest import AGENT_SCOPE
from bot.config.names import channels_named, people_named
from bot.config.schema import ChannelTable, Config, is_group
from bot.config.settings import Settings
from bot.context.people import People
from bot.errors import SetupError
from bot.slack import tokens
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError
from bot.slack.names import Listing, resolve_names

_CHECK_TIMEOUT_SECONDS = 90  # long enough to wait out one of Slack's rate limits
_MAX_LOOKUPS = 50  # for more people than this, the workspace's list takes fewer calls


async def check_slack(settings: Settings, config: Config | None) -> list[Finding]:
    findings = [
        await asyncio.to_thread(_check_bot_token, settings),
        await asyncio.to_thread(_check_app_token_or_secret, settings),
    ]
    if config and (people_named(config) or channels_named(config)):
        findings += await _check_names(settings, config)
    return findings


def _check_bot_token(settings: Settings) -> Finding:
    subject = "SLACK_BOT_TOKEN"
    if not settings.slack_bot_token:
        return Finding("FAULT", subject, "It is not set: run `touchline init`, or put the app's xoxb- token in .env.")
    return attempt(subject, lambda: check_bot_token(settings))


def _check_app_token_or_secret(settings: Settings) -> Finding:
    subject = "SLACK_APP_TOKEN"
    if settings.slack_app_token:
        return attempt(subject, lambda: check_app_token(settings))
    if settings.slack_signing_secret:
        return Finding("ok", "SLACK_SIGNING_SECRET", "is set; only a request from Slack can prove it right")
    return Finding("FAULT", subject, "It is not set: set it (xapp-) for Socket Mode, or SLACK_SIGNING_SECRET for HTTP.")


async def _check_names(settings: Settings, config: Config) -> list[Finding]:
    """These checks run even if the token lacks a scope, since it may have the ones that they need."""
    skipped = Finding("note", "Slack", "Channels, people and groups are checked once SLACK_BOT_TOKEN works.")
    if not settings.slack_bot_token:
        return [skipped]
    async with slack_client(settings) as slack:
        try:
            token = await tokens.check_bot_token(slack)
        except SetupError:
            return [skipped]
        return await _NameCheck(slack, config).run(has_agent_view=AGENT_SCOPE in token.scopes)


class _CachedLookup:
    """Slack's lists of channels, users and groups, each fetched only once."""

    def __init__(self, slack: Slack) -> None:
        self._slack = slack
        self._listings: dict[str, Listing] = {}

    async def pages(self, method: str, key: str, /, **arguments: Any) -> Listing:
        if method not in self._listings:
            self._listings[method] = await self._slack.pages(method, key, **arguments)
        return self._listings[method]


class _NameCheck:
    """Checks the config's names one at a time, so that a wrong name does not hide the next one."""

    def __init__(self, slack: Slack, config: Config) -> None:
        self._slack = slack
        self._config = config
        self._people = People(slack)
        self._lookup = _CachedLookup(slack)
        self._users_by_name: dict[str, list[str]] = {}  # who each person or group in the config turned out to be

    async def run(self, *, has_agent_view: bool) -> list[Finding]:
        findings = []
        for name in sorted(channels_named(self._config)):
            findings.append(await _run_check(name, self._check_channel(name)))
        for name in sorted(people_named(self._config)):
            findings.append(await _run_check(name, self._check_person_or_group(name)))

        if not count_faults(findings):
            duplicates = await _run_check("channels", self._check_no_channel_has_two_tables())
            if duplicates.level != "ok":
                findings.append(duplicates)

        for name, policy in self._config.approvals.items():
            if policy.approvers and all(approver in self._users_by_name for approver in policy.approvers):
                findings.append(await _run_check(f"approvals.{name}", self._check_quorum(name)))

        if has_agent_view:
            guests = await _run_check("guests", self._check_no_guest_is_named())
            if guests.level != "ok":
                findings.append(guests._replace(level="note"))
        return findings

    async def _check_channel(self, name: str) -> Finding:
        channel = await self._channel_id(name)
        try:
            answer = await self._slack.call_with_retry("conversations.info", channel=channel)
        except RefusedError as error:
            if error.code != "channel_not_found":
                raise
            raise SetupError(
                "The bot sees no such channel: check the id, or invite the bot if it is private."
            ) from None
        info = answer["channel"]
        if info.get("is_archived"):
            raise SetupError("It is archived: unarchive it, or take it out of the config.")
        if not (info.get("is_member") or info.get("is_im")):
            raise SetupError(f"The bot is not in #{info.get('name')}: type `/invite <the bot's name>` there.")

        # The channel's table may be under its id where a trigger uses its name, or the other way round.
        spellings = (name, channel, f"#{info.get('name')}")
        allows_outsiders = any(self._config.channel(spelling).external for spelling in spellings)
        if info.get("is_ext_shared") and not allows_outsiders:
            return Finding("note", name, "It is shared with outsiders, so no run starts there without external = true.")
        return Finding("ok", name, "the bot is a member")

    async def _check_person_or_group(self, name: str) -> Finding:
        slack_id = await self._person_or_group_id(name)
        if is_group(slack_id):
            return await self._check_group(name, slack_id)
        return await self._check_person(name, slack_id)

    async def _check_person(self, name: str, user: str) -> Finding:
        self._users_by_name[name] = [user]
        if not await self._is_active_member(user):
            raise SetupError("It is no active person of this workspace: mend the id, or take it out of the config.")
        person = await self._people.person(user)
        return Finding("ok", name, f"is {person.name}")

    async def _check_group(self, name: str, group: str) -> Finding:
        try:
            answer = await self._slack.call_with_retry("usergroups.users.list", usergroup=group)
        except RefusedError as error:
            if error.code != "no_such_subteam":
                raise
            raise SetupError("Slack has no such user group: mend the id, or write its @handle.") from None
        members = answer["users"]
        self._users_by_name[name] = members
        if not members:
            raise SetupError("The group is empty: add people to it in Slack, or name another.")
        return Finding("ok", name, f"has {len(members)} member(s)")

    async def _check_no_channel_has_two_tables(self) -> Finding:
        await resolve_names(self._config, self._lookup)  # This raises if a name and an id are the same channel.
        return Finding("ok", "channels", "")

    async def _check_no_guest_is_named(self) -> Finding:
        guests = await self._guests_among({user for users in self._users_by_name.values() for user in users})
        names = [name for name, users in self._users_by_name.items() if guests.intersection(users)]
        if not names:
            return Finding("ok", "guests", "")
        text = (
            f"The config lets in {len(guests)} guest(s) through {', '.join(names)}, but Slack bars guests from an app "
            "with the agent view: paste the output of `touchline manifest --no-agent-view` into the app's App Manifest "
            "page and reinstall it."
        )
        return Finding("note", "guests", text)

    async def _guests_among(self, users: set[str]) -> set[str]:
        if len(users) > _MAX_LOOKUPS:
            listed = await self._lookup.pages("users.list", "members")
            return users & {each["id"] for each in listed if each.get("is_restricted") and not each.get("deleted")}
        people = [await self._people.person(user) for user in users]
        return {person.id for person in people if person.guest and person.insider}

    async def _check_quorum(self, name: str) -> Finding:
        subject = f"approvals.{name}"
        policy = self._config.approvals[name]
        # One approver more than the quorum settles both questions below, and a group may be very large.
        able = await self._count_active_members(policy.approvers or [], stop_at=policy.quorum + 1)
        if able < policy.quorum:
            raise SetupError(
                f"It needs {policy.quorum} approval(s), and {able} may approve: add approvers, or lower it."
            )
        if able == policy.quorum and not policy.allow_requester:
            return Finding("note", subject, "Its quorum cannot be met when an approver is among those who ask.")
        return Finding("ok", subject, f"its quorum of {policy.quorum} can be met")

    async def _count_active_members(self, names: list[str], stop_at: int) -> int:
        users = {user for name in names for user in self._users_by_name[name]}
        count = 0
        for user in users:
            if await self._is_active_member(user):
                count += 1
            if count == stop_at:
                break
        return count

    async def _is_active_member(self, user: str) -> bool:
        person = await self._people.person(user)
        return person.human and person.insider

    async def _channel_id(self, name: str) -> str:
        """`resolve_names` takes a whole config, so it is given one that holds only this name."""
        resolved = await resolve_names(Config(entry="", channels={name: ChannelTable()}), self._lookup)
        return next(iter(resolved.channels))

    async def _person_or_group_id(self, name: str) -> str:
        resolved = await resolve_names(Config(entry="", askers=[name]), self._lookup)
        return resolved.askers[0]


async def _run_check(subject: str, check: Awaitable[Finding]) -> Finding:
    """The check's finding, or a fault if the check raises or takes too long."""
    try:
        async with asyncio.timeout(_CHECK_TIMEOUT_SECONDS):
            return await check
    except SetupError as error:
        return Finding("FAULT", subject, str(error))
    except RefusedError as error:
        return Finding("FAULT", subject, f"Slack refused to say ({error.code}): give the app the manifest's scopes.")
    except (SlackError, TimeoutError):
        return Finding("FAULT", subject, "Slack gave no answer about it: check the network, and run this again.")
