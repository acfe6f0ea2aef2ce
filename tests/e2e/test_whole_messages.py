"""All that a message holds reaches the model."""

from bot.sandbox.workspace import GENERAL, ONCALL
from tests.support.teams import TEAM

ERROR_PAGE = b"<!DOCTYPE html><html><title>502 Bad Gateway</title></html>"
SAVED_SIGN_IN = b"<html><title>Sign in | Slack</title>saved by hand</html>"


async def request_for(world, text, **fields):
    thread = await world.ask(text, **fields)
    await thread.shows("Done.")
    return world.claude.requests[-1].text


async def test_groups_and_channels_are_named_but_not_another_private_channel(world):
    here = world.slack.workspace.add_channel("war-room", is_private=True)
    secret = world.slack.workspace.add_channel("layoffs", is_private=True)
    await world.start(TEAM)
    text = f"Tell <!subteam^{ONCALL}> in <#{GENERAL}|>, <#{here}>, <#{secret}> and <#C0GONE>"

    assert f"Tell @oncall in #general, #war-room, #{secret} and #C0GONE" in await request_for(world, text, channel=here)

    world.slack.fail("usergroups.list", "missing_scope")
    assert f"Tell @{ONCALL} in #general, #{here}," in await request_for(world, text)


async def test_the_files_of_a_forward_and_of_an_email_are_read(world):
    add_file = world.slack.workspace.add_file
    trace = add_file("trace.log", world.slack.url, b"pool exhausted")
    rows = add_file("rows.csv", world.slack.url, b"order,cents")
    attached = {"filename": "rows.csv", "mimetype": "text/csv", "url": rows["url_private"]}
    email = {
        "id": "F1",
        "filetype": "email",
        "subject": "Refunds",
        "plain_text": "See the rows.",
        "attachments": [attached],
    }
    await world.start(TEAM)

    request = await request_for(world, "Look", files=[email], attachments=[{"is_share": True, "files": [trace]}])

    for text in ("pool exhausted", "order,cents", "Refunds", "See the rows."):
        assert text in request


async def test_a_shared_web_page_is_read_and_slacks_sign_in_page_never_is(world):
    await world.start(TEAM)
    pages = {"error.txt": ERROR_PAGE, "saved.log": SAVED_SIGN_IN, "page.html": ERROR_PAGE}

    request = await request_for(world, "Look", attach=pages)
    assert request.count("502 Bad Gateway") == 2
    assert "saved by hand" in request

    world.slack.scopes.remove("files:read")
    request = await request_for(world, "Look", attach=pages)
    assert request.count("files:read") == 3
    assert "Sign in" not in request
