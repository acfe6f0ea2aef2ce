"""The Slack stand-in: one workspace, behind Slack's own HTTP and WebSocket endpoints."""

import json
import secrets

from aiohttp import web

from bot.sandbox.dispatcher import Dispatcher
from bot.sandbox.local import Json
from bot.sandbox.people import People
from bot.sandbox.webapi import WebApi
from bot.sandbox.workspace import Refusal, Workspace
from bot.web.local import LocalServer

# In a form or a query, these arguments are JSON text.
_STRUCTURED = {"blocks", "attachments", "metadata", "chunks", "view", "files"}


class Slack(LocalServer):
    """Serves Slack's Web API, Socket Mode and files for one workspace."""

    def __init__(self, dispatcher: Dispatcher | None = None) -> None:
        super().__init__()
        self.bot_token = f"xoxb-{secrets.token_hex(16)}"
        self.app_token = f"xapp-{secrets.token_hex(16)}"
        self.dispatcher = dispatcher or Dispatcher()
        self.workspace = Workspace(self.dispatcher.emit)
        self.people = People(self.workspace, self.dispatcher, self)
        self.api = WebApi(self.workspace, self)
        self._socket_path = f"/socket/{secrets.token_hex(16)}"
        self.app.router.add_route("*", "/api/{method}", self._call)
        self.app.router.add_get(self._socket_path, self.dispatcher.connect)
        self.app.router.add_post("/upload/{file}", self._upload)
        self.app.router.add_get("/files/{file}", self._download)

    async def close(self) -> None:
        await super().close()
        await self.dispatcher.close()

    async def answer(self, request: web.Request, method: str, args: Json) -> web.Response:
        """Carry out one call of the Web API. Tests override this to watch calls and make them fail."""
        try:
            result = {"ok": True, **self._perform(request, method, args)}
        except Refusal as refusal:
            result = {"ok": False, "error": refusal.error, "response_metadata": {"messages": [refusal.detail]}}
        self.workspace.notify_changed()
        return web.json_response(result)

    def _perform(self, request: web.Request, method: str, args: Json) -> Json:
        opens_socket = method == "apps.connections.open"
        if not _has_token(request, self.app_token if opens_socket else self.bot_token):
            raise Refusal("invalid_auth")
        if opens_socket:
            return {"url": f"ws://127.0.0.1:{self.port}{self._socket_path}"}
        perform = getattr(self.api, method.replace(".", "_"), None)
        if not callable(perform) or "_" in method or method.startswith("."):
            raise Refusal("unknown_method")
        try:
            return dict(perform(args))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise Refusal("invalid_arguments", f"missing or malformed: {error}") from error

    async def _call(self, request: web.Request) -> web.Response:
        try:
            args: Json = {**request.query, **await request.post()}
            if request.content_type == "application/json" and await request.read():
                args |= await request.json()
            args |= {key: json.loads(args[key]) for key in _STRUCTURED if isinstance(args.get(key), str)}
        except (TypeError, ValueError):
            return web.json_response({"ok": False, "error": "invalid_json"})
        given = {key: value for key, value in args.items() if value is not None}
        return await self.answer(request, request.match_info["method"], given)

    async def _upload(self, request: web.Request) -> web.Response:
        id = request.match_info["file"]
        if self.workspace.contents.get(id) != b"":  # an upload URL works once
            raise web.HTTPNotFound
        self.workspace.contents[id] = await request.read()
        self.workspace.files[id]["size"] = len(self.workspace.contents[id])
        return web.Response(text="OK")

    async def _download(self, request: web.Request) -> web.Response:
        if not _has_token(request, self.bot_token):
            return sign_in_page()
        return await self.send_file(request)

    async def send_file(self, request: web.Request) -> web.Response:
        if not (file := self.workspace.files.get(request.match_info["file"])):
            raise web.HTTPNotFound
        headers = {"Content-Type": file["mimetype"], "Content-Disposition": "attachment"}
        return web.Response(body=self.workspace.contents[file["id"]], headers=headers)


def sign_in_page() -> web.Response:
    """Slack refuses a download with this page, and with status 200."""
    return web.Response(text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html")


def _has_token(request: web.Request, token: str) -> bool:
    given = request.headers.get("Authorization", "")
    return given.isascii() and secrets.compare_digest(given, f"Bearer {token}")
