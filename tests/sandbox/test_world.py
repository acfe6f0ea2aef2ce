"""What tests can do to the workspace and to Redis, beyond what the sandbox's page offers."""

import pytest
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox.workspace import ALICE, BOB, OPS


@pytest.fixture
def client(world):
    return AsyncWebClient(world.slack.bot_token, base_url=f"{world.slack.url}/api/")


async def test_messages_are_read_with_their_reactions(world, client):
    thread = await world.say("hello")
    await thread.react("x", ALICE)
    await thread.react("x", BOB)
    replies = await client.conversations_replies(channel=OPS, ts=thread.ts)
    history = await client.conversations_history(channel=OPS)
    for page in (replies, history):
        assert page["messages"][0]["reactions"] == [{"name": "x", "users": [ALICE, BOB], "count": 2}]


async def test_deleting_a_post_sends_an_event(world, client):
    thread = await world.say("hello")
    post = await client.chat_postMessage(channel=OPS, thread_ts=thread.ts, text="Hello.")
    await thread.delete(post)
    events = [delivery.payload["event"] for delivery in world.slack.dispatcher.deliveries]
    deletion = next(event for event in events if event.get("subtype") == "message_deleted")
    assert deletion["deleted_ts"] == post["ts"]
    assert deletion["previous_message"]["text"] == "Hello."
    assert thread.posts == []


async def test_a_removed_bot_cannot_post(world, client):
    world.remove_bot(OPS)
    with pytest.raises(SlackApiError, match="not_in_channel"):
        await client.chat_postMessage(channel=OPS, text="Hello.")


async def test_a_deactivated_user_reads_as_deleted(world, client):
    world.deactivate(BOB)
    answer = await client.users_info(user=BOB)
    assert answer["user"]["deleted"] is True


async def test_a_file_can_be_uploaded_to_a_direct_message(world, client):
    opened = await client.conversations_open(users=BOB)
    await client.files_upload_v2(channel=opened["channel"]["id"], filename="call.txt", content="deploy")
    assert world.channel(BOB).texts == ["call.txt"]


async def test_a_restore_loses_what_was_stored_after_the_backup(world):
    with world.redis.client() as redis:
        redis.set("before", 1)
        backup = world.redis.backup()
        redis.set("after", 1)
    world.redis.restore(backup)
    with world.redis.client() as redis:
        assert redis.keys() == ["before"]
