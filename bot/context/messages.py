"""Makes a message fit for a model: with names and times, its files read, and what the thread said before it."""

import time
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from bot.context.attachments import Attachments
from bot.context.naming import Names, local_time
from bot.context.people import People
from bot.slack.client import Slack
from bot.slack.errors import SlackError
from bot.slack.text import escape
from bot.thread.compare import LISTED_AFTER
from bot.thread.events import SlackMsg, Version
from bot.thread.inputs import Message, ThreadId
from bot.thread.parse import parse_message, stop_reactors
from bot.thread.policy import ReadMessage
from bot.thread.state import ThreadState
from bot.thread.versions import version_of
from pipelines.engine import history
from pipelines.tools.base import Json

FRESH_FOR = 3  # seconds; a stop reaction that is found this soon after a request is taken to be older than it


class MessageReader:
    """Reads one message, and the earlier ones that it needs. Make one for each input."""

    def __init__(self, slack: Slack, people: People, attachments: Attachments, thread: ThreadId, timezone: str) -> None:
        self._slack = slack
        self._people = people
        self._thread = thread
        self._timezone = timezone
        self._names = Names(slack, people, thread.channel)
        self._attachments = attachments
        self._notices: list[str] = []

    @property
    def notices(self) -> list[str]:
        """What the thread should be told about the reading, such as what could not be read, in mrkdwn."""
        return self._notices + self._attachments.notices

    async def read(self, state: ThreadState, message: Message, *, asks: bool) -> ReadMessage:
        """`asks` is whether the message may start or steer a run."""
        if not asks and not state.messages:  # it will not be logged, so nothing is fetched for it
            return ReadMessage(message, SlackMsg(name="", content=""))
        version = version_of(message)
        message = await self._with_names(message)
        msg = await self._as_msg(message, version)
        if not asks or state.live:
            return ReadMessage(message, msg)
        if message.ts == self._thread.ts:
            return ReadMessage(message, msg, earlier=[])
        replies = await self._fetch_thread(state)
        if replies is None:
            return ReadMessage(message, msg)
        earlier = await self._as_context(self._unseen(state, replies, before=message.ts))
        return ReadMessage(message, msg, earlier, self._old_reactions(message, replies), self._gone(state, replies))

    async def read_alone(self, message: Message) -> SlackMsg:
        """An alert or a message's new version, with none of the thread's other messages."""
        return await self._as_msg(await self._with_names(message), version_of(message))

    async def _fetch_thread(self, state: ThreadState) -> list[Json] | None:
        caught_up = state.heard.caught_up
        # A known thread's replies come as events, so there this only fills gaps and is not worth a long wait.
        retry_for = 3 if caught_up else 90
        query: Json = {"channel": self._thread.channel, "ts": self._thread.ts, "oldest": caught_up or None}
        try:
            return await self._slack.pages("conversations.replies", "messages", retry_for, **query)
        except SlackError as error:
            if not caught_up:
                self._notices.append(f"I could not read the thread so far: Slack answered {escape(str(error))}.")
            return None

    def _unseen(self, state: ThreadState, replies: list[Json], before: str) -> list[Message]:
        unseen = {}  # by ts, because every page repeats the thread's first message
        for raw in replies:
            message = None if raw.get("ts") in state.heard.seen else parse_message(raw, self._slack.me)
            if message and float(message.ts) < float(before):
                unseen[message.ts] = message
        return list(unseen.values())

    def _gone(self, state: ThreadState, replies: list[Json]) -> list[str]:
        """The people's replies that the log has and Slack no longer lists, as after a deletion during an outage."""
        if self._thread.is_direct:  # a message from the main box is in the log, but was never in the thread
            return []
        listed = {raw.get("ts") for raw in replies}
        since = float(state.heard.caught_up or self._thread.ts)
        heard = [
            msg for msg in state.messages if isinstance(msg, SlackMsg) and msg.user and msg.version and msg.content
        ]
        until = time.time() - LISTED_AFTER
        return [msg.ts for msg in heard if since < float(msg.ts) < until and msg.ts not in listed]

    def _old_reactions(self, request: Message, replies: list[Json]) -> list[str] | None:
        if time.time() - float(request.ts) >= FRESH_FOR:
            return None
        first = next((raw for raw in replies if raw.get("ts") == self._thread.ts), {})
        return stop_reactors(first)

    async def _as_context(self, messages: list[Message]) -> list[SlackMsg]:
        await self._names.look_up(message.user for message in messages)
        context = []
        for message in reversed(messages):  # the newest files are read first, since their number is limited
            # A mention among these has not been judged yet. Its own event may still come, and make it a request.
            msg = await self.read_alone(message.model_copy(update={"direct": False}))
            context.append(msg.model_copy(update={"role": "context"}))
        return context[::-1]

    async def _with_names(self, message: Message) -> Message:
        if "<" not in message.text:
            return message
        text = message.text.replace(f"<@{self._slack.me.user}>", "").strip()
        return message.model_copy(update={"text": await self._names.in_text(text)})

    async def _as_msg(self, message: Message, version: Version) -> SlackMsg:
        name = f"{await self._names.of(message.user)} ({message.user})" if message.user else f"{message.bot} (bot)"
        content: str | list[Json] = message.text or "(no text)"
        if message.files:
            content = [history.text(message.text)]
            for file in message.files:
                content += await self._attachments.read(file, message.ts)
        timezone = self._timezone_of(message.user)
        return SlackMsg(
            name=name,
            content=content,
            time=self._sent_at(message, timezone),
            ts=message.ts,
            user=message.user,
            version=version,
            timezone=timezone,
        )

    def _timezone_of(self, user: str) -> str:
        author = self._people.known(user)
        try:
            return ZoneInfo(author.timezone).key if author and author.timezone else ""
        except (ZoneInfoNotFoundError, ValueError, OSError):
            return ""

    def _sent_at(self, message: Message, timezone: str) -> str:
        """The team's time, and the author's if they are elsewhere, since "tomorrow at 9" is by their clock."""
        sent_at = local_time(message.ts, self._timezone, seconds=True)
        if timezone in ("", self._timezone):
            return sent_at
        return f"{sent_at}; for the author, in {timezone}: {local_time(message.ts, timezone)}"
