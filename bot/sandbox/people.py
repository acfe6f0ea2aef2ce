"""What people, and other bots, do in the workspace."""

import time
from collections.abc import Mapping
from typing import Any

from bot.sandbox.courier import Courier
from bot.sandbox.local import Json, LocalServer
from bot.sandbox.webapi import checked_view
from bot.sandbox.workspace import ALERT_BOT, APP, BOT, TEAM, Refusal, Workspace, find, new_id


class People:
    def __init__(self, workspace: Workspace, courier: Courier, server: LocalServer) -> None:
        self.workspace, self.courier, self.server = workspace, courier, server

    def say(
        self,
        user: str,
        channel: str,
        text: str,
        thread_ts: str | None = None,
        attach: Mapping[str, bytes] = {},
        **fields: Any,
    ) -> Json:
        """Post `text`, which is in Slack's format: `<@U…>` mentions someone, and `&<>` are escaped."""
        team = find(self.workspace.users, user, "user_not_found")["team_id"]
        message: Json = {"user": user, "text": text, "team": team, "user_team": team}
        if attach:
            files = [self.workspace.add_file(name, self.server.url, content) for name, content in attach.items()]
            message |= {"subtype": "file_share", "files": files}
        return self.workspace.post(channel, thread_ts, message | fields)

    def alert(self, channel: str, text: str = "", thread_ts: str | None = None, **fields: Any) -> Json:
        sender = {"subtype": "bot_message", "bot_id": ALERT_BOT, "username": "Alertmanager"}
        return self.workspace.post(channel, thread_ts, sender | {"text": text} | fields)

    def edit(self, message: Json, text: str, **fields: Any) -> None:
        edited = {"user": message["user"], "ts": self.workspace.now()}
        self.workspace.update(message, {"text": text, "edited": edited} | fields)

    def invite_bot(self, user: str, channel: str) -> None:
        find(self.workspace.members, channel, "channel_not_found").append(BOT)
        event = {"type": "member_joined_channel", "user": BOT, "channel": channel, "channel_type": "C"}
        self.workspace.announce(channel, event | {"team": TEAM, "inviter": user})

    def open_home(self, user: str, tab: str = "home") -> None:
        channel = self.workspace.open_dm(user)
        self.workspace.announce(channel, {"type": "app_home_opened", "user": user, "channel": channel, "tab": tab})

    def press_stop(self, user: str, channel: str, thread_ts: str) -> None:
        """Slack's own stop button ends the thread's streams, and leaves the rest to the app."""
        streams, replies = self.workspace.streams, self.workspace.replies[channel, thread_ts]
        stopped = [reply["ts"] for reply in replies if streams.get((channel, reply["ts"])) == "open"]
        streams |= {(channel, ts): "stopped_by_user" for ts in stopped}
        event = {"type": "agent_session_stopped", "channel": channel, "thread_ts": thread_ts, "user": user}
        self.workspace.announce(channel, event | {"streaming_message_ts": stopped})

    async def click(self, user: str, source: Json, block_id: str, control: Json, option: Json | None = None) -> None:
        """Press a button, or choose a menu's option, in a message or a view."""
        action: Json = {key: control[key] for key in ("type", "action_id", "text", "value", "style") if key in control}
        action |= {"block_id": block_id, "action_ts": self.workspace.now()}
        payload: Json = {"type": "block_actions", "actions": [action | ({"selected_option": option} if option else {})]}
        if "ts" in source:
            channel, private = self.workspace.channels[source["channel"]], source.get("is_ephemeral", False)
            container = {"type": "message", "message_ts": source["ts"], "channel_id": channel["id"]}
            container |= {"thread_ts": source["thread_ts"]} if source.get("thread_ts") else {}
            payload |= {"container": container | {"is_ephemeral": private}}
            payload |= {"channel": {"id": channel["id"], "name": channel["name"] or "directmessage"}}
            payload |= {} if private else {"message": source}
        else:
            payload |= {"container": {"type": "view", "view_id": source["id"]}, "view": source}
        await self._interact(user, payload)

    async def submit(self, user: str, values: Mapping[str, str]) -> dict[str, str]:
        """Submit the user's modal. The values, and the errors that keep it open, are by block id."""
        view = find(self.workspace.modals, user, "view_not_found")
        state, errors = {}, {}
        for block in (block for block in view["blocks"] if block["type"] == "input"):
            id, element = block["block_id"], block["element"]
            initial = element.get("initial_value") or element.get("initial_option", {}).get("value")
            value = values.get(id, initial) or None
            chosen = next((option for option in element.get("options", []) if option["value"] == value), None)
            entry = {"selected_option": chosen} if "options" in element else {"value": value}
            state[id] = {element.get("action_id", id): {"type": element["type"], **entry}}
            if value is None and not block.get("optional"):
                errors[id] = "This field is required."
        if errors:
            return errors
        answer = await self._interact(user, {"type": "view_submission", "view": view | {"state": {"values": state}}})
        if answer.get("response_action") == "errors":
            return dict(answer["errors"])
        self.dismiss(user)
        if "view" in answer:
            self.workspace.modals[user] = checked_view(answer["view"])
        return {}

    def dismiss(self, user: str) -> None:
        self.workspace.modals.pop(user, None)
        self.workspace.touch()

    async def _interact(self, user: str, payload: Json) -> Json:
        person, trigger = find(self.workspace.users, user, "user_not_found"), new_id("trigger.")
        self.workspace.triggers[trigger] = user, time.monotonic()
        who = {"user": {"id": user, "username": person["name"], "team_id": person["team_id"]}, "team": {"id": TEAM}}
        answer = await self.courier.send(payload | who | {"api_app_id": APP, "trigger_id": trigger})
        if answer is None:  # Slack never retries an interaction
            raise Refusal("operation_timeout", "Touchline did not answer within three seconds")
        return answer
