"""The methods of Slack's Web API that Touchline calls. `chat.postMessage` is `chat_postMessage`, as in the SDK."""

import json
import time
from copy import deepcopy

from bot.sandbox.limits import check_blocks, check_length, checked_content
from bot.sandbox.local import Json
from bot.sandbox.workspace import APP, BOT, BOT_ID, TEAM, Refusal, Workspace, find, new_id
from bot.web.local import LocalServer

FROM_BOT = {"user": BOT, "bot_id": BOT_ID, "app_id": APP}
MAX_PAGE_SIZE = 1000


class WebApi:
    """Each public method takes a call's arguments, and returns the fields of its answer or raises `Refusal`."""

    def __init__(self, workspace: Workspace, server: LocalServer) -> None:
        self.workspace = workspace
        self.server = server
        self._shares: dict[str, Json] = {}  # where each of the bot's files is posted, by its id

    def auth_test(self, args: Json) -> Json:
        names = {"team": "Sandbox", "user": "touchline", "url": self.server.url + "/"}
        return names | {"team_id": TEAM, "user_id": BOT, "bot_id": BOT_ID, "is_enterprise_install": False}

    def chat_postMessage(self, args: Json) -> Json:
        message = self.workspace.post(self._writable(args), args.get("thread_ts"), FROM_BOT | checked_content(args))
        return _posted(message)

    def chat_update(self, args: Json) -> Json:
        message = self._own_message(args, "cant_update_message")
        if self.workspace.channels[args["channel"]]["is_archived"]:
            raise Refusal("is_inactive")
        if self.workspace.streams.get((args["channel"], args["ts"])) == "open":
            raise Refusal("streaming_state_conflict")
        check_length(4000, args.get("text", "").encode(), "msg_too_long", "text, in bytes,")
        self.workspace.update(message, {"blocks": []} | checked_content(args))
        return _posted(message)

    def chat_delete(self, args: Json) -> Json:
        self.workspace.delete(self._own_message(args, "cant_delete_message"))
        return {"channel": args["channel"], "ts": args["ts"]}

    def chat_postEphemeral(self, args: Json) -> Json:
        channel = self._writable(args)
        thread_ts = args.get("thread_ts")
        ts = self.workspace.now()
        if args["user"] not in self.workspace.members[channel]:
            raise Refusal("user_not_in_channel")
        message = FROM_BOT | checked_content(args) | {"channel": channel, "ts": ts, "thread_ts": thread_ts}
        if not thread_ts or self.workspace.replies[channel, thread_ts]:  # Slack shows none in an empty thread
            self.workspace.ephemerals[args["user"]].append(message | {"is_ephemeral": True})
        return {"message_ts": ts}

    def chat_getPermalink(self, args: Json) -> Json:
        message = self.workspace.message(args["channel"], args["message_ts"])
        link = f"{self.server.url}/archives/{args['channel']}/p{message['ts'].replace('.', '')}"
        return {"permalink": link + (f"?thread_ts={message['thread_ts']}" if "thread_ts" in message else "")}

    def chat_startStream(self, args: Json) -> Json:
        channel = self._writable(args)
        for key in ("recipient_user_id", "recipient_team_id"):
            if key not in args and not self.workspace.channels[channel]["is_im"]:
                raise Refusal(f"missing_{key}")
        self.workspace.message(channel, args["thread_ts"], "cannot_reply_to_message")  # a stream needs its thread
        message = self.workspace.post(channel, args["thread_ts"], FROM_BOT | _streamed([], args))
        self.workspace.streams[channel, message["ts"]] = "open"
        session = self.workspace.sessions.setdefault((channel, args["thread_ts"]), {"title": ""})
        session["status"] = "processing"
        return _posted(message)

    def chat_appendStream(self, args: Json) -> Json:
        message = self._streaming_message(args)
        message |= _streamed(message["blocks"], args)
        return _posted(message)

    def chat_stopStream(self, args: Json) -> Json:
        message = self._streaming_message(args)
        content = _streamed(message["blocks"], args)
        content["blocks"] += args.get("blocks", [])
        if "metadata" in args:
            content["metadata"] = args["metadata"]
        self.workspace.update(message, checked_content(content))
        del self.workspace.streams[args["channel"], args["ts"]]
        if session := self.workspace.sessions.get((args["channel"], message["thread_ts"])):
            session["status"] = args.get("session_status", "active")
        return _posted(message)

    def agents_sessions_setStatus(self, args: Json) -> Json:
        if args["status"] not in ("processing", "active", "suspended", "closed"):
            raise Refusal("invalid_status")
        self.workspace.message(args["channel_id"], args["thread_ts"], "invalid_thread_ts")
        session = self.workspace.sessions.setdefault((args["channel_id"], args["thread_ts"]), {"title": _title(args)})
        session["status"] = args["status"]
        return {}

    def agents_sessions_rename(self, args: Json) -> Json:
        session = find(self.workspace.sessions, (args["channel_id"], args["thread_ts"]), "session_not_found")
        session["title"] = _title(args)
        return {}

    def reactions_add(self, args: Json) -> Json:
        self.workspace.react(BOT, self._joined(args["channel"]), args["timestamp"], args["name"])
        return {}

    def conversations_replies(self, args: Json) -> Json:
        first = self.workspace.message(self._joined(args["channel"]), args["ts"], "thread_not_found")
        replies = self.workspace.replies[args["channel"], args["ts"]]
        return self._messages([first, *_between(replies, args)], args)

    def conversations_history(self, args: Json) -> Json:
        newest_first = reversed(self.workspace.messages[self._joined(args["channel"])].values())
        roots = [message for message in newest_first if message.get("thread_ts", message["ts"]) == message["ts"]]
        return self._messages(_between(roots, args), args)

    def conversations_info(self, args: Json) -> Json:
        return {"channel": self._channel(args["channel"])}

    def conversations_list(self, args: Json) -> Json:
        return self._page("channels", self._channels(args), args)

    def users_conversations(self, args: Json) -> Json:
        joined = [each for each in self._channels(args) if args.get("user", BOT) in self.workspace.members[each["id"]]]
        return self._page("channels", joined, args)

    def conversations_open(self, args: Json) -> Json:
        return {"channel": {"id": self.workspace.open_dm(args["users"])}}

    def conversations_members(self, args: Json) -> Json:
        return self._page("members", self.workspace.members[self._channel(args["channel"])["id"]], args)

    def users_info(self, args: Json) -> Json:
        return {"user": find(self.workspace.users, args["user"], "user_not_found")}

    def users_list(self, args: Json) -> Json:
        return self._page("members", [user for user in self.workspace.users.values() if user["team_id"] == TEAM], args)

    def usergroups_list(self, args: Json) -> Json:
        hidden = () if _flag(args, "include_users") else ("users",)
        return {"usergroups": [_without(group, *hidden) for group in self.workspace.groups.values()]}

    def usergroups_users_list(self, args: Json) -> Json:
        return {"users": find(self.workspace.groups, args["usergroup"], "no_such_subteam")["users"]}

    def views_open(self, args: Json) -> Json:
        client, clicked = find(self.workspace.triggers, args["trigger_id"], "exchanged_trigger_id")
        if time.monotonic() - clicked > 3:
            raise Refusal("expired_trigger_id")
        self.workspace.modals[client] = checked_view(args["view"])
        del self.workspace.triggers[args["trigger_id"]]
        return {"view": self.workspace.modals[client]}

    def views_publish(self, args: Json) -> Json:
        self.workspace.homes[args["user_id"]] = checked_view(args["view"])
        return {"view": self.workspace.homes[args["user_id"]]}

    def files_info(self, args: Json) -> Json:
        file = find(self.workspace.files, args["file"], "file_not_found")
        return {"file": file | {"shares": self._shares.get(file["id"], {})}}

    def files_getUploadURLExternal(self, args: Json) -> Json:
        if int(args["length"]) < 1:
            raise Refusal("invalid_arguments", "length must be at least 1")
        file = self.workspace.add_file(args["filename"], self.server.url)
        return {"file_id": file["id"], "upload_url": f"{self.server.url}/upload/{file['id']}"}

    def files_completeUploadExternal(self, args: Json) -> Json:
        files = [find(self.workspace.files, each["id"], "file_not_found") for each in args["files"]]
        if "channel_id" in args:
            fields = FROM_BOT | {"text": args.get("initial_comment", ""), "files": files}
            self._share(self._joined(args["channel_id"]), args.get("thread_ts"), fields)
        return {"files": files}

    def _share(self, channel: str, thread_ts: str | None, fields: Json) -> None:
        """Slack does this a little later, once it has scanned the files."""
        message = self.workspace.post(channel, thread_ts, fields)
        kind = "public" if _channel_type(self.workspace.channels[channel]) == "public_channel" else "private"
        for file in fields["files"]:
            self._shares[file["id"]] = {kind: {channel: [{"ts": message["ts"], "thread_ts": thread_ts}]}}

    def _channel(self, channel: str) -> Json:
        record = find(self.workspace.channels, channel, "channel_not_found")
        is_member = BOT in self.workspace.members[channel]
        if record["is_private"] and not is_member:
            raise Refusal("channel_not_found")
        return record | {"is_member": is_member}

    def _channels(self, args: Json) -> list[Json]:
        """The channels of the types that were asked for. A private one is listed only if the bot is in it."""
        types = args.get("types", "public_channel").split(",")
        return [
            self._channel(id)
            for id, channel in self.workspace.channels.items()
            if _channel_type(channel) in types and (BOT in self.workspace.members[id] or not channel["is_private"])
        ]

    def _joined(self, channel: str) -> str:
        """The channel's id, once it is checked that the bot is a member."""
        if not self._channel(channel)["is_member"]:
            raise Refusal("not_in_channel")
        return channel

    def _writable(self, args: Json) -> str:
        """The id of the channel to post in, once it is checked that the bot may post there."""
        channel: str = args["channel"]
        if channel in self.workspace.users:
            channel = self.workspace.open_dm(channel)
        self._joined(channel)
        if self.workspace.channels[channel]["is_archived"]:
            raise Refusal("is_archived")
        return channel

    def _own_message(self, args: Json, error: str) -> Json:
        message = self.workspace.message(self._joined(args["channel"]), args["ts"])
        if message.get("bot_id") != BOT_ID:
            raise Refusal(error)
        return message

    def _streaming_message(self, args: Json) -> Json:
        message = self._own_message(args, "message_not_owned_by_app")
        state = find(self.workspace.streams, (args["channel"], args["ts"]), "message_not_in_streaming_state")
        if state != "open":
            raise Refusal(state)
        return message

    def _page(self, key: str, items: list[Json] | list[str], args: Json) -> Json:
        start = int(args.get("cursor") or 0)
        end = start + min(int(args.get("limit") or 100), MAX_PAGE_SIZE)
        more = end < len(items)
        return {key: items[start:end], "has_more": more, "response_metadata": {"next_cursor": str(end) if more else ""}}

    def _messages(self, messages: list[Json], args: Json) -> Json:
        page = self._page("messages", messages, args)
        page["messages"] = [_without(message, "channel") for message in page["messages"]]
        for message in page["messages"]:
            if "metadata" in message and not _flag(args, "include_all_metadata"):
                message["metadata"] = _without(message["metadata"], "event_payload")
        return page


def checked_view(view: Json) -> Json:
    check_blocks(view, 100, "invalid_arguments")
    if view["type"] == "modal" and "submit" not in view and any(block["type"] == "input" for block in view["blocks"]):
        raise Refusal("invalid_arguments", "a modal with inputs needs a submit button")
    return {"private_metadata": "", "callback_id": "", **view, "id": new_id("V"), "team_id": TEAM, "app_id": APP}


def _streamed(blocks: list[Json], args: Json) -> Json:
    """A streamed message's content, once it has the chunks in `args`."""
    if "markdown_text" in args and "chunks" in args:
        raise Refusal("cannot_provide_both_markdown_text_and_chunks")
    blocks = deepcopy(blocks)
    chunks = [{"type": "markdown_text", "text": args["markdown_text"]}] if "markdown_text" in args else []
    for chunk in args.get("chunks", chunks):
        if chunk["type"] == "markdown_text":
            if not blocks or blocks[-1]["type"] != "markdown":
                blocks.append({"type": "markdown", "text": ""})
            blocks[-1]["text"] += chunk["text"]
        elif chunk["type"] == "blocks":
            blocks += chunk["blocks"]
        else:
            raise Refusal("invalid_chunks", "the sandbox takes markdown_text and blocks chunks")
    text = "".join(block["text"] for block in blocks if block["type"] == "markdown")
    cards = "".join(json.dumps(block) for block in blocks if block["type"] != "markdown")
    check_length(11000, (text + cards).encode(), "msg_too_long", "the stream, in bytes,")
    return {"text": text, "blocks": blocks}


def _channel_type(channel: Json) -> str:
    if channel["is_im"]:
        return "im"
    if channel["is_mpim"]:
        return "mpim"
    return "private_channel" if channel["is_private"] else "public_channel"


def _between(messages: list[Json], args: Json) -> list[Json]:
    oldest = float(args.get("oldest") or 0)
    latest = float(args.get("latest") or "inf")
    edges = (oldest, latest) if _flag(args, "inclusive") else ()
    return [message for message in messages if oldest < float(message["ts"]) < latest or float(message["ts"]) in edges]


def _title(args: Json) -> str:
    title: str = args.get("title", "")
    check_length(200, title, "invalid_arguments", "title")
    return title


def _flag(args: Json, name: str) -> bool:
    return args.get(name) in (True, "1", "true")


def _without(record: Json, *keys: str) -> Json:
    return {key: value for key, value in record.items() if key not in keys}


def _posted(message: Json) -> Json:
    return {"channel": message["channel"], "ts": message["ts"], "message": _without(message, "channel")}
