"""Serves the page: its files, a live view of the workspace, and what people do in it."""

import asyncio
import base64
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from aiohttp import web

from bot.sandbox.local import Json, open_stream, send_event
from bot.sandbox.markup import as_sent, with_trees
from bot.sandbox.slack import Slack
from bot.sandbox.workspace import BOT, PEOPLE, Refusal, find

_STATIC = Path(__file__).parent / "static"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
Suggestion = Callable[[str], Json]  # given the user, it posts a message and returns it; the page opens its thread


class Page:
    """Adds the page's routes to `slack`, which must not have started yet.

    `notes` fill the banner, and `suggestions` are the first actions that the page offers, by label. `questions`
    has, by a tool's name, a question that the page offers to ask under that tool's open card.
    """

    def __init__(
        self,
        slack: Slack,
        notes: Sequence[str] = (),
        suggestions: Mapping[str, Suggestion] = {},
        questions: Mapping[str, str] = {},
    ) -> None:
        self.workspace = slack.workspace
        self.people = slack.people
        self.notes = notes
        self.suggestions = suggestions
        self.questions = questions
        slack.app.on_response_prepare.append(self._add_security_headers)
        slack.app.router.add_get("/", self._index)
        slack.app.router.add_get("/archives/{channel}/{message}", self._index)
        slack.app.router.add_static("/static", _STATIC)
        slack.app.router.add_get("/page/live", self._live)
        slack.app.router.add_get("/page/files/{file}", slack.send_file)
        slack.app.router.add_post("/page/act", self._act)

    async def _add_security_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def _index(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def _live(self, request: web.Request) -> web.StreamResponse:
        user = request.query.get("user", "")
        if user not in PEOPLE:
            user = PEOPLE[0]
        channel = request.query.get("channel", "")
        thread = request.query.get("thread", "")
        response = await open_stream(request)
        while True:
            changed = self.workspace.changed
            await send_event(response, with_trees(self._view(user, channel, thread)))
            await changed.wait()
            await asyncio.sleep(0.03)  # a burst of changes is drawn once

    def _view(self, user: str, channel: str, thread: str) -> Json:
        """All that one person sees, with a channel and perhaps a thread open."""
        workspace = self.workspace
        channels = [
            each | {"has_bot": BOT in workspace.members[id], "count": len(workspace.messages[id])}
            for id, each in workspace.channels.items()
            if user in workspace.members[id]
        ]
        if not any(each["id"] == channel for each in channels):
            channel = workspace.open_dm(user)
        private = [message for message in workspace.ephemerals[user] if message["channel"] == channel]
        messages = sorted([*workspace.messages[channel].values(), *private], key=lambda message: message["ts"])
        roots = [message for message in messages if message.get("thread_ts") in (None, message["ts"])]
        in_thread = [message for message in messages if thread in (message["ts"], message.get("thread_ts"))]
        names = {id: each["real_name"] for id, each in workspace.users.items()}
        names |= {id: each["handle"] for id, each in workspace.groups.items()}
        names |= {id: each["name"] for id, each in workspace.channels.items()}

        def with_state(message: Json) -> Json:
            key = channel, message["ts"]
            return message | {"streaming": workspace.streams.get(key) == "open", "session": workspace.sessions.get(key)}

        return {
            "type": "view",
            "notes": list(self.notes),
            "suggestions": list(self.suggestions),
            "questions": dict(self.questions),
            "user": user,
            "people": PEOPLE,
            "names": names,
            "channels": channels,
            "channel": channel,
            "messages": [with_state(message) for message in roots[-200:]],
            "thread": [with_state(message) for message in in_thread],
            "modal": workspace.modals.get(user),
            "home": workspace.homes.get(user),
        }

    async def _act(self, request: web.Request) -> web.Response:
        try:
            return web.json_response(await self._perform(await request.json()))
        except Refusal as refusal:
            raise web.HTTPConflict(text=refusal.detail or refusal.error.replace("_", " ")) from refusal
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise web.HTTPBadRequest(text=f"The action has a missing or malformed field: {error}") from error

    async def _perform(self, act: Json) -> Json:
        user = act["user"]
        if user not in PEOPLE:
            raise Refusal("user_not_found")
        match act["do"]:
            case "say":
                files = {name: base64.b64decode(content) for name, content in act["files"].items()}
                return self.people.say(user, act["channel"], as_sent(act["text"], self.workspace), act["thread"], files)
            case "suggest":
                return find(self.suggestions, act["label"], "no_such_suggestion")(user)
            case "submit":
                return await self.people.submit(user, act["values"])
            case "click":
                await self.people.click(user, act["source"], act["block"], act["control"], act.get("option"))
            case "react":
                self.workspace.react(user, act["channel"], act["ts"], act["name"])
            case "stop":
                self.people.press_stop(user, act["channel"], act["thread"])
            case "invite":
                self.people.invite_bot(user, act["channel"])
            case "home":
                self.people.open_home(user)
            case "dismiss":
                self.people.dismiss(user)
            case _:
                raise Refusal("no_such_action")
        return {}
