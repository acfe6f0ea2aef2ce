"""What people, and other bots, do in the workspace."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from bot.sandbox.dispatcher import Dispatcher
from bot.sandbox.local import Json
from bot.sandbox.webapi import checked_view
from bot.sandbox.workspace import ALERT_BOT, APP, BOT, TEAM, Refusal, Workspace, find, new_id, reactors
from bot.web.local import LocalServer


class People:
    """Posts, clicks and submits as Slack's own client would for a person.

    A modal opens only in the client where the click was. Unless a `client` is named, a person has one, with their id.
    """

    def __init__(self, workspace: Workspace, dispatcher: Dispatcher, server: LocalServer) -> None:
        self.workspace = workspace
        self.dispatcher = dispatcher
        self.server = server

    def say(
        self,
        user: str,
        channel: str,
        text: str,
        thread_ts: str | None = None,
        attach: Mapping[str, bytes] = {},
        uploaded: Sequence[Json] = (),
        **fields: Any,
    ) -> Json:
        """Post `text`, which is in Slack's format: `<@U…>` mentions someone, and `&<>` are escaped."""
        team = find(self.workspace.users, user, "user_not_found")["team_id"]
        message: Json = {"user": user, "text": text, "team": team, "user_team": team}
        if files := [*uploaded, *(self.upload(name, content) for name, content in attach.items())]:
            message |= {"subtype": "file_share", "files": files}
        return self.workspace.post(channel, thread_ts, message | fields)

    def upload(self, name: str, content: bytes) -> Json:
        return self.workspace.add_file(name, self.server.url, content)

    def alert(self, channel: str, text: str = "", thread_ts: str | None = None, **fields: Any) -> Json:
        sender = {"subtype": "bot_message", "bot_id": ALERT_BOT, "username": "Alertmanager"}
        return self.workspace.post(channel, thread_ts, sender | {"text": text} | fields)

    def edit(self, user: str, channel: str, ts: str, text: str, **fields: Any) -> Json:
        """Replace the text of the user's own message. Its blocks held the old text, so they go too."""
        message = self._own_message(user, channel, ts, "cant_update_message")
        edited = {"user": user, "ts": self.workspace.now()}
        self.workspace.update(message, {"text": text, "blocks": [], "edited": edited} | fields)
        return message

    def update(self, channel: str, ts: str, **fields: Any) -> Json:
        """Change a message without marking it as edited, as a late link preview or an alert's own bot does."""
        message = self.workspace.message(channel, ts)
        self.workspace.update(message, fields)
        return message

    def delete(self, user: str, channel: str, ts: str) -> None:
        """Delete the user's own message. For an alert, `user` is the id of its bot."""
        self.workspace.delete(self._own_message(user, channel, ts, "cant_delete_message"))

    def toggle_reaction(self, user: str, channel: str, ts: str, name: str) -> None:
        if user in reactors(self.workspace.message(channel, ts)).get(name, []):
            self.workspace.unreact(user, channel, ts, name)
        else:
            self.workspace.react(user, channel, ts, name)

    def invite_bot(self, user: str, channel: str) -> None:
        find(self.workspace.members, channel, "channel_not_found").append(BOT)
        event = {"type": "member_joined_channel", "user": BOT, "channel": channel, "channel_type": "C"}
        self.workspace.emit_event(channel, event | {"team": TEAM, "inviter": user})

    def open_home(self, user: str) -> None:
        channel = self.workspace.open_dm(user)
        self.workspace.emit_event(channel, {"type": "app_home_opened", "user": user, "channel": channel, "tab": "home"})

    def press_stop(self, user: str, channel: str, thread_ts: str) -> None:
        """Slack's own stop button ends the thread's streams, and leaves the rest to the app."""
        streams = self.workspace.streams
        replies = self.workspace.replies[channel, thread_ts]
        stopped = [reply["ts"] for reply in replies if streams.get((channel, reply["ts"])) == "open"]
        streams |= {(channel, ts): "stopped_by_user" for ts in stopped}
        event = {"type": "agent_session_stopped", "channel": channel, "thread_ts": thread_ts, "user": user}
        self.workspace.emit_event(channel, event | {"streaming_message_ts": stopped})

    async def click(
        self, user: str, source: Json, block_id: str, control: Json, option: Json | None = None, client: str = ""
    ) -> None:
        """Press a button, or choose a menu's option, in a message or a view."""
        action: Json = {key: control[key] for key in ("type", "action_id", "text", "value", "style") if key in control}
        action |= {"block_id": block_id, "action_ts": self.workspace.now()}
        if option:
            action["selected_option"] = option
        if "ts" in source:
            origin = self._message_origin(source)
        else:
            origin = {"container": {"type": "view", "view_id": source["id"]}, "view": source}
        await self._interact(user, client or user, {"type": "block_actions", "actions": [action], **origin})

    async def submit(self, user: str, values: Mapping[str, str | list[str]], client: str = "") -> dict[str, str]:
        """Submit the user's modal. The values, and the errors that keep it open, are by block id.

        Checkboxes take the list of the ticked options' values. An input that is left out stays as it began.
        """
        client = client or user
        view = find(self.workspace.modals, client, "view_not_found")
        inputs = [block for block in view["blocks"] if block["type"] == "input"]
        state = {}
        errors = {}
        for block in inputs:
            block_id = block["block_id"]
            element = block["element"]
            value = values.get(block_id, _initial_value(element)) or None
            state[block_id] = {element.get("action_id", block_id): _input_state(element, value)}
            if value is None and not block.get("optional"):
                errors[block_id] = "This field is required."
        if errors:
            return errors
        submission = {"type": "view_submission", "view": view | {"state": {"values": state}}}
        answer = await self._interact(user, client, submission)
        if answer.get("response_action") == "errors":
            return dict(answer["errors"])
        self.dismiss(client)
        if "view" in answer:
            self.workspace.modals[client] = checked_view(answer["view"])
        return {}

    def dismiss(self, client: str) -> None:
        self.workspace.modals.pop(client, None)
        self.workspace.notify_changed()

    def _own_message(self, author: str, channel: str, ts: str, error: str) -> Json:
        message = self.workspace.message(channel, ts)
        if author not in (message.get("user"), message.get("bot_id")):
            raise Refusal(error)
        return message

    def _message_origin(self, message: Json) -> Json:
        """The fields of a click's payload that say which message was clicked."""
        channel = self.workspace.channels[message["channel"]]
        is_ephemeral = message.get("is_ephemeral", False)
        container = {
            "type": "message",
            "message_ts": message["ts"],
            "channel_id": channel["id"],
            "is_ephemeral": is_ephemeral,
        }
        if message.get("thread_ts"):
            container["thread_ts"] = message["thread_ts"]
        origin = {"container": container, "channel": {"id": channel["id"], "name": channel["name"] or "directmessage"}}
        if not is_ephemeral:
            origin["message"] = message
        return origin

    async def _interact(self, user: str, client: str, payload: Json) -> Json:
        person = find(self.workspace.users, user, "user_not_found")
        trigger_id = new_id("trigger.")
        self.workspace.triggers[trigger_id] = client, time.monotonic()
        who = {"user": {"id": user, "username": person["name"], "team_id": person["team_id"]}, "team": {"id": TEAM}}
        answer = await self.dispatcher.send(payload | who | {"api_app_id": APP, "trigger_id": trigger_id})
        if answer is None:  # Slack never retries an interaction
            raise Refusal("operation_timeout", "Touchline did not answer within three seconds")
        return answer


def _initial_value(element: Json) -> str | list[str] | None:
    if element["type"] == "checkboxes":
        return [option["value"] for option in element.get("initial_options", [])]
    value: str | None = element.get("initial_value") or element.get("initial_option", {}).get("value")
    return value


def _input_state(element: Json, value: str | list[str] | None) -> Json:
    """How a submitted view reports the value of one input."""
    if element["type"] == "checkboxes":
        options = {option["value"]: option for option in element["options"]}
        ticked = [find(options, each, "no_such_option") for each in value or []]
        return {"type": "checkboxes", "selected_options": ticked}
    if "options" not in element:
        return {"type": element["type"], "value": value}
    chosen = next((option for option in element["options"] if option["value"] == value), None)
    return {"type": element["type"], "selected_option": chosen}
