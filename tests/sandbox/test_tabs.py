"""Several tabs, links between places, double clicks and small windows."""

from playwright.async_api import expect

from bot.sandbox.workspace import ALERTS, BOB, OPS
from tests.sandbox.browsing import become, button, reply, say, visit


def plain(text):
    return {"type": "plain_text", "text": text}


def actions(*labels):
    buttons = [{"type": "button", "text": plain(label), "action_id": label} for label in labels]
    return {"type": "actions", "elements": buttons}


async def another_tab(tab):
    other = await tab.context.new_page()
    await other.goto(tab.url)
    return other


async def test_a_link_in_app_home_opens_in_the_same_tab_as_the_same_person(client, app, tab, post):
    await post(actions("Approve"))
    link = (await client.chat_getPermalink(channel=OPS, message_ts=post.root))["permalink"]
    row = {"type": "section", "text": {"type": "mrkdwn", "text": f"<{link}|Open the card>"}}
    await client.views_publish(user_id=BOB, view={"type": "home", "blocks": [row]})
    await become(tab, "Bob")
    await visit(tab, "App Home")
    await tab.get_by_role("link", name="Open the card").click()
    await button(tab, "Approve").click()
    assert (await app.hears("block_actions"))["user"]["id"] == BOB
    assert tab.context.pages == [tab]


async def test_each_tab_has_its_own_dialog(client, app, tab, post):
    async def open_dialog(where, name):
        app.heard.clear()
        await button(where, name).click()
        view = {"type": "modal", "title": plain(name), "submit": plain("Save"), "blocks": [], "callback_id": name}
        await client.views_open(trigger_id=(await app.hears("block_actions"))["trigger_id"], view=view)
        await expect(where.get_by_role("dialog")).to_contain_text(name)

    await post(actions("First", "Second"))
    other = await another_tab(tab)
    await open_dialog(tab, "First")
    await open_dialog(other, "Second")
    await button(tab, "Save").click()
    assert (await app.hears("view_submission"))["view"]["callback_id"] == "First"
    await expect(tab.get_by_role("dialog")).to_be_hidden()
    await expect(other.get_by_role("dialog")).to_contain_text("Second")


async def test_more_than_six_tabs_all_work(slack, tab):
    await tab.goto(slack.url)
    others = [await another_tab(tab) for _ in range(6)]
    await say(others[-1], "from the seventh")
    for each in (tab, *others):
        await expect(each.locator(".message")).to_contain_text("from the seventh")


async def test_a_double_click_acts_once(slack, tab):
    await tab.goto(slack.url)
    await button(tab, "Fire an alert").dblclick()
    await reply(tab, "seen")
    await expect(tab.locator("#thread")).to_contain_text("seen")
    assert [message["text"] for message in slack.workspace.messages[ALERTS].values()] == ["Disk full", "seen"]


async def test_a_phones_window_has_room_for_everything(tab, post):
    await tab.set_viewport_size({"width": 390, "height": 760})
    table = "| a | b |\n|---|---|\n| " + " | ".join(["wide" * 20] * 2) + " |"
    await post({"type": "markdown", "text": table}, actions("Approve all", "Deny all", "Choose", "Stop run"))
    await tab.locator("#thread [type=file]").set_input_files(
        {"name": "long" * 30, "mimeType": "text/plain", "buffer": b"1"}
    )
    for name in ("Stop run", "Send", "Close thread", "Carol"):
        await expect(button(tab, name)).to_be_in_viewport(ratio=0.99)
    assert (await tab.locator("#thread").bounding_box())["width"] == 390

    await button(tab, "Close thread").click()
    await expect(tab.locator("#thread")).to_be_hidden()
    for name in ("Send", "App Home"):
        await expect(button(tab, name)).to_be_in_viewport(ratio=0.99)
