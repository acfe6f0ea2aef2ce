"""Characters that draw nothing, but without which a word or an emoji is misspelled."""

import pytest

from bot.slack import blocks
from bot.slack.text import readable, visible
from bot.tools.send_file import send_file
from bot.views.titles import Title
from bot.views.values import inline_argument

PERSIAN = "می\u200cخواهم"
SPELLINGS = [
    PERSIAN,
    "PDF\u200cها",
    "क्\u200dष",
    "שלום\u200f!",
    "👩🏽\u200d💻",
    "❤\ufe0f\u200d🔥",
    "1\ufe0f\u20e3",
    "ℹ\ufe0f",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_words_are_quoted_as_spelled_and_arguments_are_revealed(text):
    assert blocks.literal(text) == f"`{text}`"
    assert "\\" in inline_argument("to", text)[1]["text"]
    assert "\\" in blocks.brief_call("send", {"to": text})


@pytest.mark.parametrize(
    "text", ["ad\u200dmin", "é\u200cé", "a\u202eb", "🙂\u200d", "🏴\U000e0041", "x\u200f", "م\u200bم"]
)
def test_what_spells_nothing_is_still_revealed(text):
    assert readable(text) == visible(text) != text


def test_a_title_keeps_a_joiner_and_so_does_not_stand_for_its_argument():
    title = Title("Send {text}", {"text": PERSIAN})
    assert title.mrkdwn == f"*Send `{PERSIAN}`*"
    assert not title.shown_in_full


async def name_sent_for(filename):
    return (await send_file.function(filename, "text")).files[0].name


@pytest.mark.parametrize(
    "name",
    ["रिपोर्ट.txt", ".gitignore", "รายงาน.csv", f"{PERSIAN}.md", "cafe\u0301.txt", "Q&A #2 [it's 50%].md", "📈.csv"],
)
async def test_a_file_keeps_its_name(name):
    assert await name_sent_for(name) == name


@pytest.mark.parametrize(
    ("given", "sent"),
    [("a/b\\c.txt", "a_b_c.txt"), ("a\u202etxt.exe", "a_txt.exe"), ("a\nb. ", "a_b"), ("..", "file.txt")],
)
async def test_a_files_name_is_no_path_and_hides_nothing(given, sent):
    assert await name_sent_for(given) == sent
