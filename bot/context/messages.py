"""Makes messages fit for a model: with names and times, their files read, and what the thread said before them."""

import asyncio
import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from bot.context import files
from bot.context.people import People
from bot.slack.client import RefusedError, Slack, SlackError
from bot.thread.events import SlackMsg
from bot.thread.inputs import Message, ThreadId
from bot.thread.parse import parse_file, parse_message, stop_reactors
from bot.thread.policy import Said
from bot.thread.state import ThreadState
from pipelines.engine import history
from pipelines.tools.base import Json

MAX_FILES = 10  # for one message and all that is fetched with it, newest first
MAX_FILE_BYTES = 12_000_000  # likewise, once read: a request may hold 32 MB
MAX_NAMES = 20  # looked up for one message
FRESH_FOR = 3  # seconds; a stop reaction that is found this soon after a request is taken to be older than it
_MENTION = re.compile(r"<@(\w+)>")


class Reader:
    """Reads one input."""

    def __init__(self, slack: Slack, people: People, thread: ThreadId, timezone: str) -> None:
        self._slack, self._people, self._thread, self._zone = slack, people, thread, ZoneInfo(timezone)
        self._files, self._bytes = MAX_FILES, MAX_FILE_BYTES
        self._names: dict[str, str] = {}  # so that a lookup that fails is not tried again for every message
        self._reactors: list[str] | None = None  # who has a stop reaction on the thread's first message
        self.unreadable: list[tuple[str, str]] = []  # name and reason

    def time(self, ts: str) -> str:
        return datetime.fromtimestamp(float(ts), self._zone).strftime("%a %Y-%m-%d %H:%M:%S %Z")

    async def read(self, state: ThreadState, message: Message, *, asks: bool) -> Said:
        """`asks` is whether the message may start or steer a run."""
        if not asks and not state.messages:  # it will not be logged, so nothing is fetched for it
            return Said(message, SlackMsg(name="", content=""))
        message = message.model_copy(update={"text": await self._named(message.text)})
        msg = await self._msg(message)
        if not asks or state.live:
            return Said(message, msg)
        unseen = await self._unseen(state, message.ts)
        if unseen is None:
            return Said(message, msg)
        await asyncio.gather(*map(self._name, {other.user for other in unseen if other.user}))
        earlier = []
        for other in reversed(unseen):
            other.text = await self._named(other.text)
            earlier.append((await self._msg(other)).model_copy(update={"role": "context"}))
        is_fresh = time.time() - float(message.ts) < FRESH_FOR
        return Said(message, msg, earlier[::-1], self._reactors if is_fresh else None)

    async def _unseen(self, state: ThreadState, before: str) -> list[Message] | None:
        if before == self._thread.ts:
            return []
        try:
            # A known thread's replies come as events, so there this only fills gaps and is not worth a long wait.
            found = await self._slack.pages(
                "conversations.replies",
                "messages",
                3 if state.caught_up else 90,
                channel=self._thread.channel,
                ts=self._thread.ts,
                oldest=state.caught_up or None,
            )
        except SlackError as error:
            if not state.caught_up:
                self.unreadable.append(("the thread so far", f"Slack answered {error}"))
            return None
        self._reactors = [user for raw in found[:1] if raw.get("ts") == self._thread.ts for user in stop_reactors(raw)]
        fresh = (parse_message(raw, self._slack.me) for raw in found if raw.get("ts") not in state.seen)
        # Every page repeats the thread's first message.
        return list({each.ts: each for each in fresh if each and float(each.ts) < float(before)}.values())

    async def _name(self, user: str) -> str:
        if user not in self._names:
            self._names[user] = await self._people.name(user)
        return self._names[user]

    async def _named(self, text: str) -> str:
        text = text.replace(f"<@{self._slack.me.user}>", "").strip() if "<@" in text else text
        users = list(dict.fromkeys(_MENTION.findall(text)))[:MAX_NAMES]
        names = {user: await self._name(user) for user in users}
        return _MENTION.sub(lambda found: f"@{names.get(found[1], found[1])}", text) if users else text

    async def _msg(self, message: Message) -> SlackMsg:
        name = f"{await self._name(message.user)} ({message.user})" if message.user else f"{message.bot} (bot)"
        content: str | list[Json] = message.text or "(no text)"
        if message.files:
            content = [history.text(message.text), *[b for file in message.files for b in await self._file(file)]]
        return SlackMsg(name=name, content=content, time=self.time(message.ts), ts=message.ts, user=message.user)

    async def _file(self, file: Json) -> list[Json]:
        try:
            if self._files <= 0:
                raise files.UnreadableError(f"only the newest {MAX_FILES} files are read")
            self._files -= 1
            if not file.get("url_private"):  # as in a shared channel
                file |= parse_file((await self._slack.call_with_retry("files.info", 10, file=file["id"]))["file"])
            return await self._download(file)
        except (files.UnreadableError, SlackError) as error:
            name = file.get("name") or file["id"]
            reason = (
                str(error) if " " in str(error) or not isinstance(error, RefusedError) else f"Slack answered {error}"
            )
            self.unreadable.append((name, reason))
            return [history.text(f"[The file {name} could not be read: {reason}]")]

    async def _download(self, file: Json) -> list[Json]:
        if (file.get("size") or 0) > files.MAX_BYTES:
            raise files.UnreadableError(f"it is over {files.MAX_BYTES // 1_000_000} MB")
        url = file.get("url_private_download") or file.get("url_private") or ""
        try:
            content = await self._slack.download(url, files.MAX_BYTES)
        except ValueError:  # an app that shares a file kept elsewhere may give any address
            raise files.UnreadableError("its address is not valid") from None
        blocks = await files.read_in_turn(file.get("name") or "file", file.get("mimetype") or "", content)
        size = sum(len(block.get("text") or block["source"]["data"]) for block in blocks)
        if size > self._bytes:
            raise files.UnreadableError("the files shared with it already fill a request")
        self._bytes -= size
        return blocks
