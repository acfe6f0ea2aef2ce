import pytest
import pytest_asyncio
from slack_bolt.response import BoltResponse
from slack_sdk.errors import SlackApiError

from bot.sandbox.workspace import ALERT_BOT, ALICE, BOB, BOT, BOT_ID, OPS, Refusal
from tests.support.app import listening
from tests.support.screen import MENTION, Thread
from tests.support.waiting import eventually

both_transports = pytest.mark.parametrize("app", [True, False], ids=["socket", "http"], indirect=True)


def plain(text):
    return {"type": "plain_text", "text": text}


def card(name):
    approve = {"type": "button", "text": plain("Approve"), "action_id": "approve", "value": name}
    more = {"type": "overflow", "action_id": "more", "options": [{"text": plain("Edit"), "value": f"edit {name}"}]}
    return [{"type": "section", "text": plain(f"Run {name}?")}, {"type": "actions", "elements": [approve, more]}]


@pytest_asyncio.fixture(loop_scope="module")
async def thread(slack, client, app):
    thread = Thread(slack, slack.people.say(ALICE, OPS, "hello"))
    await client.chat_postMessage(
        channel=OPS, thread_ts=thread.ts, text="cards", blocks=card("deploy") + card("refund")
    )
    await slack.dispatcher.tried()
    return thread


@both_transports
async def test_a_mention_arrives_twice_and_the_bot_hears_its_own_posts(app, thread):
    assert app.heard[-1]["bot_id"] == BOT_ID
    app.heard.clear()
    message = await thread.ask("look", attach={"log.txt": b"line"})
    assert sorted(event["type"] for event in app.heard) == ["app_mention", "message"]
    assert {(event["ts"], event["thread_ts"], event["files"][0]["name"]) for event in app.heard} == {
        (message["ts"], thread.ts, "log.txt")
    }


async def test_a_direct_message_is_never_an_app_mention(slack, app):
    slack.people.say(BOB, slack.workspace.open_dm(BOB), MENTION)
    await slack.dispatcher.tried()
    assert [(event["type"], event["channel_type"]) for event in app.heard] == [("message", "im")]


async def test_the_app_hears_nothing_from_a_channel_until_it_is_invited(slack, app):
    lobby = slack.workspace.add_channel("lobby", [ALICE])
    slack.people.say(ALICE, lobby, MENTION)
    slack.people.invite_bot(ALICE, lobby)
    await slack.dispatcher.tried()
    assert [(event["type"], event["user"]) for event in app.heard] == [("member_joined_channel", BOT)]


async def last_event(slack, app):
    await slack.dispatcher.tried()
    return await app.hears("message")


async def test_an_edit_carries_both_versions_and_who_made_it(slack, app, thread):
    slack.people.edit(ALICE, OPS, thread.ts, f"hello {MENTION}")
    event = await last_event(slack, app)
    assert event["subtype"] == "message_changed"
    assert (event["previous_message"]["text"], event["message"]["text"]) == ("hello", f"hello {MENTION}")
    assert event["message"]["edited"]["user"] == ALICE
    assert (await app.hears("app_mention"))["edited"] == event["message"]["edited"]


async def test_a_late_link_preview_is_neither_an_edit_nor_a_second_mention(slack, app, thread):
    message = await thread.ask("see <https://example.com>")
    app.heard.clear()
    slack.people.update(OPS, message["ts"], attachments=[{"title": "Example"}])
    event = await last_event(slack, app)
    assert event["message"] == event["previous_message"] | {"attachments": [{"title": "Example"}]}
    assert app.heard == [event]


async def test_only_its_author_can_edit_or_delete_a_message(slack, thread):
    with pytest.raises(Refusal, match="cant_update_message"):
        slack.people.edit(BOB, OPS, thread.ts, "mine now")
    with pytest.raises(Refusal, match="cant_delete_message"):
        slack.people.delete(BOB, OPS, thread.ts)


async def test_a_deleted_first_message_with_replies_leaves_a_tombstone(slack, client, app, thread):
    slack.people.delete(ALICE, OPS, thread.ts)
    event = await last_event(slack, app)
    assert (event["subtype"], event["message"]["subtype"]) == ("message_changed", "tombstone")
    assert event["previous_message"]["text"] == "hello"
    first, reply = (await client.conversations_replies(channel=OPS, ts=thread.ts))["messages"]
    assert (first["text"], first["user"], reply["text"]) == ("This message was deleted.", "USLACKBOT", "cards")


async def test_a_reply_to_a_deleted_message_with_no_replies_goes_to_the_top_of_the_channel(slack, client, app):
    ts = slack.people.alert(OPS, "Disk full")["ts"]
    await slack.dispatcher.tried()
    slack.people.delete(ALERT_BOT, OPS, ts)
    event = await last_event(slack, app)
    assert (event["subtype"], event["deleted_ts"]) == ("message_deleted", ts)
    assert event["previous_message"]["text"] == "Disk full"
    posted = await client.chat_postMessage(channel=OPS, thread_ts=ts, text="Looking.")
    assert "thread_ts" not in posted["message"]
    assert [each["text"] for each in (await client.conversations_history(channel=OPS))["messages"]] == ["Looking."]


async def test_reactions_and_stops_have_slacks_shapes(app, thread):
    await thread.react("x", to=thread.posts[0])
    assert (await app.hears("reaction_added"))["item"] == {
        "type": "message",
        "channel": OPS,
        "ts": thread.posts[0]["ts"],
    }
    await thread.press_stop(BOB)
    assert (await app.hears("agent_session_stopped"))["thread_ts"] == thread.ts


@both_transports
async def test_a_click_names_its_own_card_of_several(app, thread):
    await thread.click("Approve", on="refund", user=BOB)
    click = await app.hears("block_actions")
    assert (click["user"]["id"], click["actions"][0]["value"]) == (BOB, "refund")
    assert click["container"]["message_ts"] == thread.posts[0]["ts"]
    await thread.click("Edit", on="deploy")
    assert (await app.hears("block_actions"))["actions"][0]["selected_option"]["value"] == "edit deploy"


@both_transports
async def test_a_modal_opens_once_and_stays_open_while_it_has_errors(slack, client, app, thread):
    await thread.click("Edit")
    trigger = (await app.hears("block_actions"))["trigger_id"]
    element = {"type": "plain_text_input", "action_id": "text"}
    field = {"type": "input", "block_id": "why", "label": plain("Why"), "element": element}
    view = {"type": "modal", "title": plain("Edit"), "submit": plain("Save"), "blocks": [field]}
    await client.views_open(trigger_id=trigger, view=view)
    with pytest.raises(SlackApiError, match="exchanged_trigger_id"):
        await client.views_open(trigger_id=trigger, view=view)

    assert await slack.people.submit(ALICE, {}) == {"why": "This field is required."}
    app.answer = lambda body: BoltResponse(
        status=200, body={"response_action": "errors", "errors": {"why": "Too short"}}
    )
    assert await slack.people.submit(ALICE, {"why": "a"}) == {"why": "Too short"}
    app.answer = lambda body: BoltResponse(status=200)
    assert await slack.people.submit(ALICE, {"why": "ab"}) == {}
    assert (await app.hears("view_submission"))["view"]["state"]["values"]["why"]["text"]["value"] == "ab"
    assert slack.workspace.modals == {}


@pytest.mark.parametrize("app", [False], indirect=True)
async def test_events_are_retried_and_clicks_are_not(slack, app, thread):
    slack.dispatcher.retry_delays = (0, 0, 0)
    slack.dispatcher.deliveries.clear()
    app.answer = lambda body: BoltResponse(status=500)
    with pytest.raises(Refusal, match="did not answer"):
        await thread.click("Approve")
    await thread.say("anyone?")
    await eventually(lambda: len(slack.dispatcher.deliveries) == 5)
    click, *events = slack.dispatcher.deliveries
    assert click.payload["type"] == "block_actions"
    assert [(each.attempt, each.payload) for each in events] == [(n, events[0].payload) for n in range(4)]


async def test_replicas_take_turns(slack, client):
    async with listening(slack, client, False) as first, listening(slack, client, False) as second:
        for text in "abcd":
            slack.people.say(ALICE, OPS, text)
        await slack.dispatcher.tried()
    assert (len(first.heard), len(second.heard)) == (2, 2)


async def test_a_silent_socket_stays_open_and_carries_nothing(slack, app, thread):
    app.heard.clear()
    slack.dispatcher.ack_timeout, slack.dispatcher.retry_delays = 0.05, ()
    slack.dispatcher.silence_sockets()
    await thread.say("lost")
    assert (app.heard, slack.dispatcher.deliveries[-1].acknowledged) == ([], False)
    assert await app.socket.is_connected()
    slack.dispatcher.drop_sockets()
    await eventually(lambda: not slack.dispatcher.sockets)
