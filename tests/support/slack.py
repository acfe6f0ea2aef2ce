"""The Slack stand-in with what only tests need: a record of calls, faults and rate limits."""

import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from fnmatch import fnmatchcase

from aiohttp import web

from bot.cli.manifest import SCOPES
from bot.sandbox.limits import objects
from bot.sandbox.slack import Slack, sign_in_page
from tests.support.dispatcher import RiggedDispatcher
from tests.support.waiting import Hold

# Calls a minute. Methods that are not listed are in tier 4.
PER_MINUTE = {
    **dict.fromkeys(["chat.startStream", "chat.stopStream", "conversations.list", "users.list"], 20),
    **dict.fromkeys(["usergroups.list", "usergroups.users.list"], 20),
    **dict.fromkeys(["chat.update", "chat.delete", "reactions.add", "users.conversations"], 50),
    **dict.fromkeys(["conversations.replies", "conversations.history", "conversations.info", "conversations.open"], 50),
    **dict.fromkeys(["agents.sessions.setStatus", "agents.sessions.rename"], 50),
    "chat.postMessage": 300,
}
POST_BURST = 3  # Slack allows one post a second in a channel, and short bursts
# Refusals that say the call was wrong in itself, whatever the state of the workspace.
MALFORMED = re.compile(r"invalid_(?!auth|thread_ts)|msg_|missing_|no_text|markdown_text_|cannot_provide|unknown_method")


@dataclass
class Call:
    method: str
    args: dict
    error: str | None = None
    detail: str = ""
    injected: bool = False  # the error came from a fault or a rate limit

    @property
    def notifies(self):
        """Who the call would notify: ids of users and groups, and "channel", "here" or "everyone"."""
        found = []
        texts = [self.args.get("text", ""), self.args.get("markdown_text", "")]
        for part in objects([self.args.get(key) for key in ("blocks", "chunks", "attachments")]):
            kind = part.get("type")
            if kind in ("mrkdwn", "markdown", "markdown_text"):
                texts.append(part["text"])
            if kind == "mrkdwn" and not part.get("verbatim"):
                found += re.findall(r"(?<!\w)@(channel|here|everyone)\b", part["text"])
            if kind in ("user", "usergroup", "broadcast"):
                found.append(part.get(f"{kind}_id") or part["range"])
        return found + re.findall(r"<(?:@|!subteam\^|!(?=channel|here|everyone))(\w+)[|>]", "\n".join(texts))

    @property
    def unfurls(self):
        """Whether Slack would fetch a link in this post."""
        is_off = all(self.args.get(key) in (False, "0", "false") for key in ("unfurl_links", "unfurl_media"))
        return self.method == "chat.postMessage" and not is_off and bool(re.search("https?://", json.dumps(self.args)))


@dataclass
class Fault:
    method: str
    how: int | str | Hold
    times: float
    when: Callable[[dict], bool]
    takes_effect: bool
    retry_after: int

    def clear(self):
        self.times = 0


class RiggedSlack(Slack):
    """Records each call of the Web API, and makes calls fail or wait as a test asks."""

    def __init__(self):
        super().__init__(RiggedDispatcher())
        self.scopes = list(SCOPES)
        self.calls = []
        self.rate_limited = False  # set it to enforce Slack's documented rates
        self._faults = []
        self._recent = defaultdict(list)

    def environment(self, socket_mode=True):
        """The variables that point a server here."""
        common = {"SLACK_API_URL": f"{self.url}/api/", "SLACK_BOT_TOKEN": self.bot_token}
        if socket_mode:
            return common | {"SLACK_APP_TOKEN": self.app_token}
        return common | {"SLACK_SIGNING_SECRET": self.dispatcher.signing_secret}

    def called(self, method):
        return [call for call in self.calls if fnmatchcase(call.method, method)]

    @property
    def refusals(self):
        return [call for call in self.calls if call.error and not call.injected]

    @property
    def broadcasts(self):
        return [call for call in self.calls if {"channel", "here", "everyone"} & set(call.notifies)]

    @property
    def unfurls(self):
        return [call for call in self.calls if call.unfurls]

    def fail(self, method, how, times=1, when=lambda args: True, takes_effect=False, retry_after=1):
        """Make calls fail: `how` is an HTTP status, one of Slack's error codes, "drop" or a `Hold`.

        `method` may be a glob, and `times` may be `math.inf`. With `takes_effect`, only the answer is spoiled.
        """
        self._faults.append(Fault(method, how, times, when, takes_effect, retry_after))
        return self._faults[-1]

    def hold(self, method, **options):
        """Keep a call waiting until the returned `Hold` is released. The options are those of `fail`."""
        return self.fail(method, Hold(), **options).how

    def hold_shares(self):
        """Take files, but post none until the returned function is called, as while Slack scans them."""
        held = []
        self.api._share = lambda *share: held.append(share)

        def release():
            del self.api._share
            for share in held:
                self.api._share(*share)

        return release

    async def answer(self, request, method, args):
        call = Call(method, deepcopy(args))
        self.calls.append(call)
        if self.rate_limited and (wait := self._wait_for_quota(method, args)):
            return _spoil(request, call, 429, math.ceil(wait))
        fault = next((f for f in self._faults if f.times > 0 and fnmatchcase(method, f.method) and f.when(args)), None)
        if not fault:
            return await self._record(request, call, args)
        fault.times -= 1
        response = await self._record(request, call, args) if fault.takes_effect else None
        if not isinstance(fault.how, Hold):
            return _spoil(request, call, fault.how, fault.retry_after)
        await fault.how.wait()
        return response if fault.takes_effect else await self._record(request, call, args)

    async def _record(self, request, call, args):
        response = await super().answer(request, call.method, args)
        response.headers["x-oauth-scopes"] = ",".join(self.scopes)
        if not (result := json.loads(response.text))["ok"]:
            call.error, call.detail = result["error"], result["response_metadata"]["messages"][0]
        return response

    async def _download(self, request):
        if "files:read" not in self.scopes:
            return sign_in_page()
        return await super()._download(request)

    def _wait_for_quota(self, method, args):
        now = time.monotonic()
        windows = [(self._recent[method], PER_MINUTE.get(method, 100), 60)]
        if method == "chat.postMessage":
            windows.append((self._recent[method, args.get("channel")], POST_BURST, POST_BURST))
        waits = [times[-most] + seconds - now for times, most, seconds in windows if len(times) >= most]
        if (wait := max([0, *waits])) == 0:
            for times, _, _ in windows:
                times.append(now)
        return wait


def _spoil(request, call, how, retry_after):
    call.error, call.injected = "ratelimited" if how == 429 else str(how), True
    if how == "drop":
        request.transport.abort()
    if how == 429:
        return web.json_response(
            {"ok": False, "error": call.error}, status=429, headers={"Retry-After": str(retry_after)}
        )
    if isinstance(how, int):
        return web.Response(status=how, text="Something went wrong")
    return web.json_response({"ok": False, "error": how})
