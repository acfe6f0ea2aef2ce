"""What a person does on the sandbox's page."""

from playwright.async_api import expect


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def become(tab, name):
    await button(tab.locator("#people"), name).click()
    await expect(tab.get_by_role("button", name=name, pressed=True)).to_be_visible()


async def switch(tab, name):
    """Become someone else by following the hint under a card."""
    await button(tab, f"Switch to {name}").click()
    await expect(tab.get_by_role("button", name=name, pressed=True)).to_be_visible()


async def visit(tab, name):
    """Open a channel, or anything else in the sidebar."""
    row = button(tab.locator("#places"), name)
    await row.click()
    await expect(row).to_have_attribute("aria-current", "true")


async def say(tab, text):
    await _enter(tab.get_by_label("Message", exact=True), text)


async def reply(tab, text):
    await _enter(tab.get_by_label("Reply", exact=True), text)


async def use_tool(pane, text, label):
    """Press a button of the first message with `text`, by keyboard: a new post could move it from under the mouse."""
    await button(pane.locator(".message", has_text=text).first, label).press("Enter")


async def edit(pane, old, new):
    await use_tool(pane, old, "Edit this message")
    await _enter(pane.get_by_label("Edit message"), new)


async def delete(pane, text):
    pane.page.once("dialog", lambda confirmation: confirmation.accept())
    await use_tool(pane, text, "Delete this message")
    await expect(pane.locator(".message", has_text=text)).to_have_count(0)


async def _enter(box, text):
    await box.fill(text)
    await box.press("Enter")
