import io

import aiohttp
import pytest
from PIL import Image
from playwright.async_api import expect
from slack_bolt.response import BoltResponse

from bot.sandbox.webapi import checked_view
from bot.sandbox.workspace import ALICE, BOB, BOT, ONCALL, OPS, TEAM, Refusal

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def plain(text):
    return {"type": "plain_text", "text": text}


def checkboxes(name, options, ticked):
    element = {"type": "checkboxes", "action_id": "ticked", "options": options}
    element |= {"initial_options": ticked} if ticked else {}
    return {"type": "input", "block_id": name, "label": plain(name), "element": element, "optional": True}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
async def test_requests_of_other_sites_are_refused(slack, client, http, headers):
    say = {"do": "say", "user": ALICE, "channel": OPS, "text": "hi"}
    assert (await http.post(f"{slack.url}/page/act", json=say, headers=headers)).status == 403
    assert (await http.get(f"{slack.url}/page/live", headers=headers)).status == 403
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await http.ws_connect((await client.apps_connections_open(app_token=slack.app_token))["url"], headers=headers)
    assert slack.workspace.messages[OPS] == {}
    assert (await http.post(f"{slack.url}/page/act", json=say, headers={"Origin": slack.url})).status == 200


async def test_bad_actions_are_explained(slack, http):
    for body, status, reason in [
        ({"user": BOT, "do": "home"}, 409, "user not found"),
        ({"user": ALICE, "do": "dance"}, 409, "no such action"),
        ({"user": ALICE, "do": "react"}, 400, "channel"),
    ]:
        response = await http.post(f"{slack.url}/page/act", json=body)
        assert (response.status, reason in await response.text()) == (status, True)


async def test_a_shared_page_of_html_is_only_ever_a_download(slack, http):
    [file] = slack.people.say(ALICE, OPS, "", attach={"a.html": MARKUP.encode()})["files"]
    headers = (await http.get(f"{slack.url}/page/files/{file['id']}")).headers
    assert headers["Content-Disposition"] == "attachment"
    assert "default-src 'none'" in headers["Content-Security-Policy"]


async def test_text_is_never_html(slack, tab, post):
    fetched = []
    tab.on("request", lambda request: fetched.append(request.url))
    await tab.get_by_label("Reply", exact=True).fill(MARKUP)
    await tab.keyboard.press("Enter")
    await post(
        {"type": "markdown", "text": f"{MARKUP} ![chart]({slack.url}/pixel) [run](javascript:alert(1))"},
        {"type": "section", "text": plain(MARKUP)},
        {"type": "section", "text": {"type": "mrkdwn", "text": "<javascript:alert(1)|run>"}},
        {
            "type": "rich_text",
            "elements": [{"type": "rich_text_quote", "elements": [{"type": "text", "text": MARKUP}]}],
        },
        {"type": "plan", "title": "Plan", "tasks": [{"task_id": "1", "title": MARKUP, "status": "pending"}]},
    )
    await expect(tab.locator("#thread").get_by_text(MARKUP)).to_have_count(5)
    await expect(tab.locator("#thread .stack :is(img, b)")).to_have_count(0)
    await expect(tab.locator("#thread a")).to_have_text(["chart"])
    assert not any("pixel" in url for url in fetched)


async def test_blocks_are_drawn_as_slack_draws_them(tab, post):
    code = {"type": "text", "text": "*as is* :x:", "style": {"code": True}}
    people = {"type": "rich_text_section", "elements": [{"type": "usergroup", "usergroup_id": ONCALL}, code]}
    context = f"*Done* by <@{BOB}> :eyes: <!date^1800014400^{{date_short}}|then> a_b_c &amp;lt;"
    await post(
        {"type": "markdown", "text": "| a | b |\n|---|--:|\n| 1 | **2** |\n\n3. three\n\n```\n<x> :x:\n```"},
        {"type": "rich_text", "elements": [people]},
        {"type": "context", "elements": [{"type": "mrkdwn", "text": context}]},
        {"type": "plan", "title": "Plan", "tasks": [{"task_id": "1", "title": "Look", "status": "complete"}]},
        attachments=[{"color": "danger", "title": "Disk full", "fields": [{"title": "Host", "value": "db-2"}]}],
    )
    thread = tab.locator("#thread")
    await expect(thread.locator("td[align=right] strong")).to_have_text("2")
    await expect(thread.locator("ol[start='3']")).to_have_text("three")
    await expect(thread.locator("pre")).to_have_text("<x> :x:")
    await expect(thread.locator("code")).to_have_text("*as is* :x:")
    await expect(thread.locator(".mention")).to_have_text(["@oncall", "@Bob"])
    await expect(thread.locator(".context")).to_contain_text("Done by @Bob 👀 Jan 1")
    await expect(thread.locator(".context")).to_contain_text("2027 a_b_c &lt;")
    await expect(thread.get_by_role("img", name="complete")).to_be_visible()
    await expect(thread.locator(".attachment")).to_contain_text("db-2")


async def test_a_person_mentions_the_bot_with_a_file_and_reacts(slack, app, tab):
    Image.new("RGB", (9, 9)).save(picture := io.BytesIO(), "PNG")
    await tab.goto(slack.url)
    await tab.get_by_role("button", name="Bob").click()
    await expect(tab.get_by_role("button", name="Bob", pressed=True)).to_be_visible()
    await tab.set_input_files(
        "#channel [type=file]", {"name": "a.png", "mimeType": "image/png", "buffer": picture.getvalue()}
    )
    await tab.get_by_label("Message", exact=True).fill("is a < b, @to")
    await tab.keyboard.press("Tab")
    await tab.keyboard.press("Enter")
    mention = await app.hears("app_mention")
    assert (mention["user"], mention["text"]) == (BOB, f"is a &lt; b, <@{BOT}>")
    await expect(tab.locator("#thread").get_by_alt_text("a.png")).to_have_js_property("naturalWidth", 9)

    await tab.locator("#thread .message").hover()
    await tab.locator("#thread").get_by_label("Add reaction").click()
    await tab.get_by_role("menuitem", name="octagonal_sign").click()
    assert (await app.hears("reaction_added"))["reaction"] == "octagonal_sign"
    await expect(tab.locator("#thread .reactions")).to_have_text("🛑 1")


async def test_a_menu_opens_a_modal_that_shows_its_errors(client, app, tab, post):
    more = {"type": "overflow", "action_id": "more", "options": [{"text": plain("Edit"), "value": "edit"}]}
    await post({"type": "actions", "elements": [more]})
    await tab.get_by_label("More options").click()
    await tab.get_by_role("menuitem", name="Edit").click()
    element = {"type": "plain_text_input", "action_id": "text", "initial_value": "v1"}
    field = {"type": "input", "block_id": "version", "label": plain("Version"), "element": element}
    view = {"type": "modal", "title": plain("Edit"), "submit": plain("Save"), "blocks": [field]}
    await client.views_open(trigger_id=(await app.hears("block_actions"))["trigger_id"], view=view)

    await expect(tab.get_by_label("Version")).to_have_value("v1")
    app.answer = lambda body: BoltResponse(
        status=200, body={"response_action": "errors", "errors": {"version": "Too old"}}
    )
    await tab.get_by_role("button", name="Save").click()
    await expect(tab.get_by_text("Too old")).to_be_visible()
    app.answer = lambda body: BoltResponse(status=200)
    await tab.get_by_label("Version").fill("v2")
    await tab.keyboard.press("Enter")
    await expect(tab.get_by_role("dialog")).to_be_hidden()
    assert (await app.hears("view_submission"))["view"]["state"]["values"]["version"]["text"]["value"] == "v2"


async def test_checkboxes_begin_as_given_and_submit_what_is_ticked(client, app, tab, post):
    await post({"type": "actions", "elements": [{"type": "button", "text": plain("Choose"), "action_id": "choose"}]})
    await tab.get_by_role("button", name="Choose").click()
    tea, milk, jam = [{"text": plain(name), "value": name} for name in ("tea", "milk", "jam")]
    milk["description"] = plain("a pint")
    blocks = [checkboxes("drinks", [tea, milk], [tea]), checkboxes("food", [jam], [jam])]
    view = {"type": "modal", "title": plain("Choose"), "submit": plain("Save"), "blocks": blocks}
    await client.views_open(trigger_id=(await app.hears("block_actions"))["trigger_id"], view=view)

    await tab.get_by_label("a pint").check()
    await tab.get_by_label("jam").uncheck()
    await tab.get_by_role("button", name="Save").click()
    values = (await app.hears("view_submission"))["view"]["state"]["values"]
    assert values["drinks"]["ticked"]["selected_options"] == [tea, milk]
    assert values["food"]["ticked"]["selected_options"] == []


@pytest.mark.parametrize(
    ("options", "ticked", "reason"),
    [
        ([{"text": plain("a"), "value": str(number)} for number in range(11)], [], "the limit is 10"),
        ([{"text": plain("a"), "value": "a", "description": plain("x" * 76)}], [], "the limit is 75"),
        ([{"text": plain("a"), "value": "a"}] * 2, [], "value is repeated"),
        ([{"text": plain("a"), "value": "a"}], [{"text": plain("b"), "value": "a"}], "must equal one of options"),
    ],
)
def test_checkboxes_that_slack_would_refuse_are_refused(options, ticked, reason):
    with pytest.raises(Refusal, match=reason):
        checked_view({"type": "modal", "submit": plain("Save"), "blocks": [checkboxes("rows", options, ticked)]})


async def test_a_stream_shows_as_it_grows_with_a_title_and_a_stop_button(client, app, tab, post):
    await client.agents_sessions_setStatus(channel_id=OPS, thread_ts=post.root, status="processing")
    await client.agents_sessions_rename(channel_id=OPS, thread_ts=post.root, title="Counting")
    recipient = {"recipient_user_id": ALICE, "recipient_team_id": TEAM}
    ts = (await client.chat_startStream(channel=OPS, thread_ts=post.root, markdown_text="One", **recipient))["ts"]
    await expect(tab.locator(".streaming .markdown")).to_have_text("One")
    await client.chat_appendStream(channel=OPS, ts=ts, markdown_text=" two")
    await expect(tab.locator(".streaming .markdown")).to_have_text("One two")
    await expect(tab.locator("#thread h2")).to_have_text("Counting")
    await tab.get_by_role("button", name="Stop").click()
    assert (await app.hears("agent_session_stopped"))["streaming_message_ts"] == [ts]
    await expect(tab.locator(".streaming")).to_have_count(0)


async def test_private_messages_and_app_home_are_for_one_person(client, app, tab, post):
    await client.chat_postEphemeral(channel=OPS, user=BOB, text="Just for Bob")
    await post({"type": "header", "text": plain("For all")})
    await expect(tab.get_by_text("For all")).to_be_visible()
    await expect(tab.get_by_text("Just for Bob")).to_have_count(0)
    await tab.get_by_role("button", name="Bob").click()
    await expect(tab.get_by_text("Just for Bob")).to_be_visible()

    await tab.get_by_role("button", name="App Home").click()
    assert (await app.hears("app_home_opened"))["user"] == BOB
    button = {"type": "button", "text": plain("Delete"), "action_id": "delete"}
    await client.views_publish(
        user_id=BOB, view={"type": "home", "blocks": [{"type": "actions", "elements": [button]}]}
    )
    await tab.get_by_role("button", name="Delete").click()
    assert (await app.hears("block_actions"))["view"]["type"] == "home"


async def test_the_launchers_notes_and_suggestions_are_offered(slack, tab):
    await tab.goto(slack.url)
    await expect(tab.get_by_role("note")).to_have_text("Scripted model")
    await tab.get_by_role("button", name="Fire an alert").click()
    await expect(tab.locator("#channel h2")).to_have_text("# alerts")
    await expect(tab.locator("#thread")).to_contain_text("Disk full")
