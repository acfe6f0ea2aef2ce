"""Serves the page: its files, a live view of the workspace, and what people do in it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from bot.sandbox.hints import handover, questions_to_offer
from bot.sandbox.local import Json
from bot.sandbox.markup import as_sent, emoji_by_name
from bot.sandbox.slack import Slack
from bot.sandbox.view import Place, client_id, view_of
from bot.sandbox.workspace import PEOPLE, Refusal, find

_STATIC = Path(__file__).parent / "static"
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
        slack.serve_pages()
        slack.app.router.add_get("/", self._index)
        slack.app.router.add_get("/archives/{channel}/{message}", self._index)
        slack.app.router.add_static("/static", _STATIC)
        slack.app.router.add_get("/page/live", self._live)
        slack.app.router.add_get("/page/emoji", self._emoji)
        slack.app.router.add_post("/page/files", self._upload)
        slack.app.router.add_get("/page/files/{file}", slack.send_file)
        slack.app.router.add_post("/page/act", self._act)

    async def _index(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def _emoji(self, request: web.Request) -> web.Response:
        return web.json_response(emoji_by_name())

    async def _upload(self, request: web.Request) -> web.Response:
        return web.json_response(self.people.upload(request.query.get("name", "file"), await request.read()))

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        """A WebSocket, because a browser allows all its tabs only six other connections to one host."""
        place = Place(*(request.query.get(name, "") for name in Place._fields))
        if place.user not in PEOPLE:
            place = place._replace(user=PEOPLE[0])
        socket = web.WebSocketResponse(timeout=0.1)
        await socket.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._send_views(socket, place))
            await socket.receive()  # the page sends nothing, so this returns when it leaves
            sending.cancel()
        return socket

    async def _send_views(self, socket: web.WebSocketResponse, place: Place) -> None:
        with suppress(ConnectionError):
            while True:
                changed = self.workspace.changed
                await socket.send_json(self._view(place))
                await changed.wait()
                await asyncio.sleep(0.03)  # a burst of changes is drawn once

    def _view(self, place: Place) -> Json:
        view = view_of(self.workspace, place)
        return view | {
            "notes": list(self.notes),
            "suggestions": list(self.suggestions),
            "questions": questions_to_offer(view["thread"], self.questions),
            "handover": handover(self.workspace, view["thread"], place.user),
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
        client = client_id(user, act.get("tab", ""))
        match act["do"]:
            case "say":
                return self._say(user, act)
            case "edit":
                self.people.edit(user, act["channel"], act["ts"], as_sent(act["text"], self.workspace))
            case "delete":
                self.people.delete(user, act["channel"], act["ts"])
            case "suggest":
                return find(self.suggestions, act["label"], "no_such_suggestion")(user)
            case "submit":
                return await self.people.submit(user, act["values"], client)
            case "click":
                await self.people.click(user, act["source"], act["block"], act["control"], act.get("option"), client)
            case "react":
                self.people.toggle_reaction(user, act["channel"], act["ts"], act["name"])
            case "stop":
                self.people.press_stop(user, act["channel"], act["thread"])
            case "invite":
                self.people.invite_bot(user, act["channel"])
            case "home":
                self.people.open_home(user)
            case "dismiss":
                self.people.dismiss(client)
            case _:
                raise Refusal("no_such_action")
        return {}

    def _say(self, user: str, act: Json) -> Json:
        files = [find(self.workspace.files, id, "file_not_found") for id in act.get("files", [])]
        text = as_sent(act["text"], self.workspace)
        return self.people.say(user, act["channel"], text, act.get("thread"), uploaded=files)
