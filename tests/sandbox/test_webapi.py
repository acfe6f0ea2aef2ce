import asyncio
import math

import aiohttp
import pytest
import pytest_asyncio
from slack_sdk.errors import SlackApiError

from bot.sandbox.workspace import ALICE, BOB, BOT, ONCALL, OPS


async def error_of(call):
    with pytest.raises(SlackApiError) as raised:
        await call
    return raised.value.response["error"]


def section(text, **fields):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, **fields}}


def buttons(*ids, value="v"):
    label = {"type": "plain_text", "text": "Go"}
    return {
        "type": "actions",
        "elements": [{"type": "button", "text": label, "action_id": id, "value": value} for id in ids],
    }


@pytest_asyncio.fixture(loop_scope="module")
async def root(slack):
    return slack.people.say(ALICE, OPS, "hello")["ts"]


async def test_each_token_opens_only_its_own_methods(slack, client):
    identity = await client.auth_test()
    assert identity["user_id"] == BOT
    assert "chat:write" in identity.headers["x-oauth-scopes"].split(",")
    assert await error_of(client.auth_test(token="xoxb-wrong")) == "invalid_auth"
    assert await error_of(client.auth_test(token=slack.app_token)) == "invalid_auth"
    assert await error_of(client.apps_connections_open(app_token=slack.bot_token)) == "invalid_auth"


async def test_bad_calls_are_refused_by_name(client):
    assert await error_of(client.api_call("chat.shout")) == "unknown_method"
    assert await error_of(client.api_call(".channel")) == "unknown_method"
    assert await error_of(client.api_call("users.info")) == "invalid_arguments"
    assert await error_of(client.api_call("chat.postMessage", data={"blocks": "["})) == "invalid_json"


async def test_a_form_may_carry_blocks_as_json_text(client):
    posted = await client.api_call("chat.postMessage", data={"channel": OPS, "blocks": '[{"type": "divider"}]'})
    assert posted["message"]["blocks"][0]["type"] == "divider"


async def test_metadata_survives_an_update_and_is_whole_only_on_request(client, root):
    metadata = {"event_type": "post", "event_payload": {"key": "k"}}
    posted = await client.chat_postMessage(channel=OPS, thread_ts=root, text="one", metadata=metadata)
    await client.chat_update(channel=OPS, ts=posted["ts"], text="two")
    brief = await client.conversations_replies(channel=OPS, ts=root)
    whole = await client.conversations_replies(channel=OPS, ts=root, include_all_metadata=True)
    assert brief["messages"][1]["metadata"] == {"event_type": "post"}
    assert (whole["messages"][1]["text"], whole["messages"][1]["metadata"]) == ("two", metadata)


async def test_replies_come_in_pages_and_history_holds_only_roots(slack, client, root):
    replies = [slack.people.say(BOB, OPS, str(number), root)["ts"] for number in range(5)]
    slack.people.say(BOB, OPS, "later")
    pages = [page["messages"] async for page in await client.conversations_replies(channel=OPS, ts=root, limit=4)]
    assert [[message["text"] for message in page] for page in pages] == [["hello", "0", "1", "2"], ["3", "4"]]
    since = await client.conversations_replies(channel=OPS, ts=root, oldest=replies[3])
    assert [message["text"] for message in since["messages"]] == ["hello", "4"]
    history = await client.conversations_history(channel=OPS)
    assert [message["text"] for message in history["messages"]] == ["later", "hello"]


async def test_the_bot_changes_only_its_own_messages(client, root):
    posted = await client.chat_postMessage(channel=OPS, thread_ts=root, text="oops")
    await client.chat_delete(channel=OPS, ts=posted["ts"])
    assert len((await client.conversations_replies(channel=OPS, ts=root))["messages"]) == 1
    assert await error_of(client.chat_update(channel=OPS, ts=root, text="mine")) == "cant_update_message"
    await client.reactions_add(channel=OPS, timestamp=root, name="eyes")
    assert await error_of(client.reactions_add(channel=OPS, timestamp=root, name="eyes")) == "already_reacted"


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ({"blocks": [section("x" * 3001)]}, "invalid_blocks"),
        ({"blocks": [section("")]}, "invalid_blocks"),
        ({"blocks": [{"type": "divider"}] * 51}, "invalid_blocks"),
        ({"blocks": [buttons("a", "a")]}, "invalid_blocks"),
        ({"blocks": [buttons("a", value="x" * 2001)]}, "invalid_blocks"),
        ({"blocks": [section("x" * 3000)] * 5}, "msg_blocks_too_long"),
        ({"blocks": [{"type": "markdown", "text": "x" * 6001}] * 2}, "msg_too_long"),
        ({"markdown_text": "x"}, "markdown_text_conflict"),
    ],
)
async def test_content_past_a_limit_is_refused_and_recorded(slack, client, content, error):
    await client.chat_postMessage(channel=OPS, text="fits", blocks=[section("x" * 3000), buttons("a", "b")])
    assert await error_of(client.chat_postMessage(channel=OPS, text="too much", **content)) == error
    assert [call.error for call in slack.refusals] == [error]
    assert len(slack.workspace.messages[OPS]) == 1


async def test_an_update_is_measured_in_bytes(client):
    ts = (await client.chat_postMessage(channel=OPS, text="漢" * 1334))["ts"]
    await client.chat_update(channel=OPS, ts=ts, text="漢" * 1333)
    assert await error_of(client.chat_update(channel=OPS, ts=ts, text="漢" * 1334)) == "msg_too_long"


async def test_a_stream_grows_until_it_is_stopped(slack, client, root):
    def chunks(text):
        return [{"type": "markdown_text", "text": text}]

    start = {"channel": OPS, "thread_ts": root, "chunks": chunks("One ")}
    assert await error_of(client.chat_startStream(**start)) == "missing_recipient_user_id"
    await client.agents_sessions_setStatus(channel_id=OPS, thread_ts=root, status="processing", title="Counting")
    started = await client.chat_startStream(**start, recipient_user_id=ALICE, recipient_team_id="T")
    stream = {"channel": OPS, "ts": started["ts"]}
    await client.chat_appendStream(**stream, chunks=chunks("two"))
    assert await error_of(client.chat_appendStream(**stream, chunks=chunks("x" * 11000))) == "msg_too_long"
    assert await error_of(client.chat_update(**stream, text="no")) == "streaming_state_conflict"
    stopped = await client.chat_stopStream(**stream, blocks=[section("footer")])
    assert stopped["message"]["text"] == "One two"
    assert [block["type"] for block in stopped["message"]["blocks"]] == ["markdown", "section"]
    assert slack.workspace.sessions[OPS, root] == {"title": "Counting", "status": "active"}
    assert await error_of(client.chat_appendStream(**stream, chunks=chunks("x"))) == "message_not_in_streaming_state"

    stream["ts"] = (await client.chat_startStream(**start, recipient_user_id=ALICE, recipient_team_id="T"))["ts"]
    slack.people.press_stop(ALICE, OPS, root)
    assert await error_of(client.chat_appendStream(**stream, chunks=chunks("x"))) == "stopped_by_user"


async def test_the_directory_shows_what_the_bot_may_see(slack, client):
    guest = slack.workspace.add_user("Gus", is_restricted=True)
    secret = slack.workspace.add_channel("secret", [ALICE], is_private=True)
    lobby = slack.workspace.add_channel("lobby", [guest])
    listed = await client.conversations_list(types="public_channel,private_channel")
    assert [channel["name"] for channel in listed["channels"]] == ["general", "ops", "alerts", "approvals", "lobby"]
    assert [channel["id"] for channel in (await client.users_conversations(user=guest))["channels"]] == [lobby]
    assert (await client.conversations_members(channel=lobby))["members"] == [guest]
    assert await error_of(client.conversations_info(channel=secret)) == "channel_not_found"
    assert await error_of(client.chat_postMessage(channel=lobby, text="hi")) == "not_in_channel"
    assert await error_of(client.chat_postEphemeral(channel=OPS, user=guest, text="hi")) == "user_not_in_channel"
    assert (await client.users_info(user=guest))["user"]["is_restricted"]
    assert len((await client.users_list())["members"]) == 5
    assert (await client.usergroups_list())["usergroups"][0]["handle"] == "oncall"
    assert (await client.usergroups_users_list(usergroup=ONCALL))["users"] == [ALICE, BOB]
    dm = (await client.conversations_open(users=[BOB]))["channel"]["id"]
    assert (await client.chat_postMessage(channel=BOB, text="hi"))["channel"] == dm


async def test_an_uploaded_file_is_shared_and_downloads_only_with_the_token(slack, client, http, root):
    await client.files_upload_v2(channel=OPS, thread_ts=root, filename="a.csv", content="a,b")
    [shared] = slack.workspace.replies[OPS, root][0]["files"]
    file = (await client.files_info(file=shared["id"]))["file"]
    assert (file["mimetype"], file["size"]) == ("text/csv", 3)
    allowed = await http.get(file["url_private_download"], headers={"Authorization": f"Bearer {slack.bot_token}"})
    assert await allowed.text() == "a,b"
    assert (await http.get(file["url_private_download"])).content_type == "text/html"


async def test_broadcasts_and_unfurled_links_are_recorded(slack, client):
    quiet = {"unfurl_links": False, "unfurl_media": False}
    await client.chat_postMessage(channel=OPS, text="&lt;!here&gt; https://example.com", **quiet)
    await client.chat_postMessage(channel=OPS, text=f"<@{BOB}>", blocks=[section("@here", verbatim=True)])
    assert (slack.broadcasts, slack.unfurls, slack.calls[1].notifies) == ([], [], [BOB])
    await client.chat_postMessage(channel=OPS, text="<!channel> https://example.com", unfurl_links=False)
    await client.chat_postMessage(channel=OPS, text="x", blocks=[section("@here")])
    assert (slack.broadcasts, slack.unfurls) == (slack.calls[2:], slack.calls[2:3])


async def test_faults_strike_before_or_after_a_call_takes_effect(slack, client):
    slack.fail("chat.*", "is_archived", times=math.inf, when=lambda args: args["text"] == "never")
    assert await error_of(client.chat_postMessage(channel=OPS, text="never")) == "is_archived"
    slack.fail("chat.postMessage", "drop", takes_effect=True)
    with pytest.raises(aiohttp.ClientError):
        await client.chat_postMessage(channel=OPS, text="landed")
    hold = slack.hold("chat.postMessage")
    posting = asyncio.create_task(client.chat_postMessage(channel=OPS, text="held"))
    await hold.reached()
    await client.chat_postMessage(channel=OPS, text="passed")
    hold.release()
    await posting
    assert [message["text"] for message in slack.workspace.messages[OPS].values()] == ["landed", "passed", "held"]
    assert slack.refusals == []


async def test_a_burst_past_the_rate_limit_is_told_when_to_retry(slack, client):
    slack.rate_limited = True
    for _ in range(20):
        await client.usergroups_list()
    with pytest.raises(SlackApiError) as raised:
        await client.usergroups_list()
    assert raised.value.response.status_code == 429
    assert 0 < int(raised.value.response.headers["Retry-After"]) <= 60
