"""Threads, channels and App Home as a person reads and clicks them."""

import html
import re
from copy import deepcopy

from bot.sandbox.limits import objects
from bot.sandbox.workspace import ALICE, BOT, BOT_ID
from tests.support.waiting import PATIENCE, eventually

MENTION = f"<@{BOT}>"


def words(value):
    """The text of some Block Kit. Mentions read `<@U…>` and `<!subteam^S…>`, whichever way they were sent."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(words, value)))
    if not isinstance(value, dict):
        return value or ""
    match value.get("type"):
        case "mrkdwn":
            return html.unescape(value["text"])
        case "user":
            return f"<@{value['user_id']}>"
        case "usergroup":
            return f"<!subteam^{value['usergroup_id']}>"
        case "channel":
            return f"<#{value['channel_id']}>"
        case "link":
            return value.get("text") or value["url"]
        case "rich_text_section" | "rich_text_preformatted" | "rich_text_quote":
            return "".join(map(words, value["elements"]))
    keys = "title", "label", "text", "fields", "elements", "tasks", "status", "accessory", "options", "blocks"
    return words([value.get(key) for key in keys])


def text_of(message):
    """What a message or view shows. Beside blocks, `text` is only for notifications."""
    body = words(message["blocks"]) if message.get("blocks") else html.unescape(message.get("text", ""))
    return words([body, message.get("attachments"), [file["name"] for file in message.get("files", [])]])


def mirrored(text):
    """The rich_text that Slack sends beside a person's text."""
    elements = []
    for part in filter(None, re.split(r"(<@\w+>|<https?://[^>|]+>)", text)):
        if part.startswith("<@"):
            elements.append({"type": "user", "user_id": part[2:-1]})
        elif part.startswith("<http"):
            elements.append({"type": "link", "url": html.unescape(part[1:-1])})
        else:
            elements.append({"type": "text", "text": html.unescape(part)})
    return [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}] if text else []


class Card:
    """Blocks up to and including some controls, as they were when seen: it can be clicked after it has settled."""

    def __init__(self, slack, source, blocks):
        self._slack, self.source = slack, source
        self.text = words(blocks)
        self.controls = {
            words(choice["text"]): (blocks[-1]["block_id"], control, None if choice is control else choice)
            for control in _controls(blocks[-1])
            for choice in control.get("options", [control])
        }

    async def click(self, label, user=ALICE):
        assert label in self.controls, f"No {label!r} among {list(self.controls)}"
        await self._slack.people.click(user, self.source, *self.controls[label])


def _controls(block):
    return [part for part in objects(block) if part.get("type") in ("button", "overflow")]


class Surface:
    """Somewhere that the bot shows things. `sources` gives its messages or views as they are now."""

    def __init__(self, slack, sources):
        self._slack, self._sources = slack, sources

    @property
    def posts(self):
        return self._sources()

    @property
    def texts(self):
        return [text_of(post) for post in self.posts]

    @property
    def text(self):
        return "\n\n".join(self.texts)

    @property
    def cards(self):
        """Those that still have controls."""
        cards = []
        for post in deepcopy(self.posts):
            start = 0
            for end, block in enumerate(post.get("blocks", []), 1):
                if _controls(block):
                    cards.append(Card(self._slack, post, post["blocks"][start:end]))
                    start = end
        return cards

    async def until(self, check, what="the condition", timeout=PATIENCE):
        return await eventually(check, lambda: f"{what}. It shows:\n" + "\n---\n".join(self.texts), timeout)

    async def shows(self, text, times=1, timeout=PATIENCE):
        """Wait for `text`, and return the last post that holds it."""
        await self.until(lambda: self.text.count(text) >= times, f"{times} of {text!r}", timeout)
        return next((post for post in reversed(self.posts) if text in text_of(post)), None)

    async def card(self, on="", label=None):
        """Wait for a card that mentions `on`, and has a control with `label`. Of several, the first."""
        return await self.until(
            lambda: next((card for card in self.cards if on in card.text and label in (None, *card.controls)), None),
            f"a card with {on!r} and {label or 'controls'}",
        )

    async def click(self, label, on="", user=ALICE):
        card = await self.card(on, label)
        await card.click(label, user)
        return card

    async def settled(self):
        await self.until(lambda: not self.cards, "every card to lose its controls")


class Thread(Surface):
    def __init__(self, slack, root):
        super().__init__(slack, lambda: [message for message in self.messages if message.get("bot_id") == BOT_ID])
        self.root, self.channel, self.ts = root, root["channel"], root["ts"]

    @property
    def messages(self):
        """Everyone's messages, where `posts` has only the bot's."""
        return [self.root, *self._slack.workspace.replies[self.channel, self.ts]]

    @property
    def session(self):
        """The agent `status` and `title`, if they were set."""
        return self._slack.workspace.sessions.get((self.channel, self.ts), {})

    @property
    def is_streaming(self):
        return any(self._slack.workspace.streams.get((self.channel, post["ts"])) == "open" for post in self.posts)

    async def say(self, text, user=ALICE, **fields):
        return await say(self._slack, user, self.channel, text, thread_ts=self.ts, **fields)

    async def ask(self, text, user=ALICE, **fields):
        return await self.say(f"{MENTION} {text}", user, **fields)

    async def edit(self, message, text):
        self._slack.people.edit(message["user"], self.channel, message["ts"], text, blocks=mirrored(text))
        await self._slack.dispatcher.tried()

    async def update(self, message, **fields):
        """Change a message without marking it as edited, as a late link preview or an alert's own bot does."""
        self._slack.people.update(self.channel, message["ts"], **fields)
        await self._slack.dispatcher.tried()

    async def delete(self, message):
        """Delete anyone's message, as an admin of the workspace can."""
        workspace = self._slack.workspace
        workspace.delete(workspace.message(self.channel, message["ts"]))
        await self._slack.dispatcher.tried()

    async def react(self, name, user=ALICE, to=None):
        self._slack.workspace.react(user, self.channel, (to or self.root)["ts"], name)
        await self._slack.dispatcher.tried()

    async def press_stop(self, user=ALICE):
        self._slack.people.press_stop(user, self.channel, self.ts)
        await self._slack.dispatcher.tried()


async def say(slack, user, channel, text, **fields):
    message = slack.people.say(user, channel, text, **{"blocks": mirrored(text)} | fields)
    await slack.dispatcher.tried()
    return message


async def submit_rows(slack, user, rows):
    """Tick the checkboxes whose labels begin with these numbers, clear the rest, and submit the open modal."""
    labels = tuple(f"{row}. " for row in rows)
    ticked = {}
    for block in slack.workspace.modals[user]["blocks"]:
        if block["type"] == "input":
            options = block["element"]["options"]
            ticked[block["block_id"]] = [each["value"] for each in options if words(each["text"]).startswith(labels)]
    assert await slack.people.submit(user, ticked) == {}
