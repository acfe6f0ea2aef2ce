"""What a message holds beside its own words: forwards, e-mails, previews and files."""

import pytest

from bot.slack.message_text import MAX_EMAIL_BODY, message_files, message_text

INVOICE = {"filename": "invoice.pdf", "mimetype": "application/pdf", "size": 9, "url": "https://files.test/invoice"}
EMAIL = {
    "id": "F1",
    "name": "Disk full",
    "filetype": "email",
    "mode": "email",
    "mimetype": "text/html",
    "subject": "*P1* Disk\r\n full",
    "from": [{"address": "nagios@example.com", "name": "Nagios"}],
    "to": [{"address": "ops@example.com", "name": ""}],
    "cc": [],
    "plain_text": "db-2 is at 98%.\r\nAct now.\r\n",
    "attachments": [INVOICE],
}
PREVIEW = {"from_url": "https://example.com", "title": "Example", "text": "Words from\nthe web"}
LABEL = "Preview of https://example.com, in the linked page's words and not the author's:"


def names_of_files(message):
    return [file.get("name") for file in message_files(message)]


@pytest.mark.parametrize("sender", [{"user": "USLACKBOT", "bot_id": "B1"}, {"user": "USLACKBOT"}, {"bot_id": "B1"}])
def test_an_email_to_a_channel_starts_with_its_subject(sender):
    assert message_text({**sender, "text": "New mail", "files": [EMAIL]}).split("\n") == [
        "*P1* Disk full",
        "From: Nagios <nagios@example.com>",
        "To: ops@example.com",
        "db-2 is at 98%.",
        "Act now.",
        "New mail",
    ]


def test_an_email_that_a_person_shares_is_quoted_after_their_words():
    lines = message_text({"user": "U1", "text": "Is this true?", "files": [EMAIL]}).split("\n")
    assert lines[:3] == ["Is this true?", "Forwarded e-mail:", "> *P1* Disk full"]
    assert lines[-1] == "> Act now."


def test_an_emails_attachments_are_files_with_ids_of_their_own():
    files = message_files({"files": [EMAIL | {"attachments": [INVOICE, INVOICE, INVOICE | {"slack_file_id": "F9"}]}]})
    assert [file["id"] for file in files] == ["F1-1", "F1-2", "F9"]
    assert (files[0]["name"], files[0]["url_private"], files[0]["size"]) == ("invoice.pdf", INVOICE["url"], 9)


@pytest.mark.parametrize("change", [{"plain_text": ""}, {"has_more": True}, {"plain_text": "x" * 2 * MAX_EMAIL_BODY}])
def test_an_email_whose_text_is_not_all_there_also_comes_as_a_file(change):
    message = {"bot_id": "B1", "files": [EMAIL | change]}
    assert names_of_files(message) == ["Disk full", "invoice.pdf"]
    assert message_text(message).endswith("[The whole e-mail is in its file.]")
    assert len(message_text(message)) < MAX_EMAIL_BODY + 200


def test_the_files_of_forwarded_messages_are_given_once():
    own = {"id": "F2", "name": "own.txt"}
    inner = {"is_msg_unfurl": True, "files": [EMAIL, own]}
    forward = {"is_share": True, "files": [{"id": "F3", "name": "trace.log"}], "attachments": [inner]}
    message = {"user": "U1", "files": [own], "attachments": [forward]}
    assert names_of_files(message) == ["own.txt", "trace.log", "invoice.pdf"]
    assert "db-2 is at 98%." in message_text(message)


def test_an_alerts_picture_is_a_file_if_slack_keeps_it():
    kept = {"type": "image", "alt_text": "graph", "slack_file": {"id": "F4"}}
    elsewhere = {"type": "image", "alt_text": "logo", "image_url": "https://example.com/logo.png"}
    assert names_of_files({"bot_id": "B1", "attachments": [{"blocks": [kept, elsewhere]}]}) == ["graph"]


@pytest.mark.parametrize("odd", [None, 5, "x", [None], {"name": []}, [{"url": {}}]])
def test_an_email_of_any_shape_is_read(odd):
    message = {"bot_id": "B1", "files": [EMAIL | dict.fromkeys(["from", "to", "attachments", "plain_text"], odd)]}
    assert message_text(message).startswith("*P1* Disk full")
    assert all(file["id"].startswith("F1") for file in message_files(message))


@pytest.mark.parametrize("sender", [{"user": "U1"}, {"bot_id": "B1"}])
def test_a_preview_follows_the_message_and_is_labelled_as_the_pages(sender):
    message = {**sender, "text": "<https://example.com>", "attachments": [PREVIEW]}
    assert message_text(message).split("\n") == ["https://example.com", LABEL, "> Example · Words from · the web"]


def test_previews_are_brief_and_none_is_an_alerts_headline():
    previews = [PREVIEW | {"text": "word\r" * 5000}] * 20
    text = message_text({"bot_id": "B1", "attachments": [*previews, {"title": "Disk full"}]})
    assert text.startswith("Disk full\n")
    assert len(text.splitlines()) == 7
    assert len(text) < 1500


def test_an_apps_preview_is_read_from_its_blocks():
    blocks = [{"type": "section", "text": {"type": "mrkdwn", "text": "OPS-7 is open"}}]
    preview = {"is_app_unfurl": True, "app_unfurl_url": "https://example.com", "blocks": blocks}
    assert message_text({"text": "See", "attachments": [preview]}) == f"See\n{LABEL}\n> OPS-7 is open"
