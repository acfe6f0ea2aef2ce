"""Random histories of messages that are sent, edited, previewed and deleted, with their events in any order.

Each version and each file of message 3 holds a word that begins with `m3-`, so a request shows what it was told.
"""

import asyncio
import json
import random
import re
from collections import Counter
from copy import deepcopy
from itertools import count
from types import SimpleNamespace

from bot.context import files, media
from bot.context.data import ThreadData
from bot.runtime.inbox import Inbox
from bot.runtime.input_handler import InputHandler
from bot.runtime.tasks import BackgroundTasks
from bot.sandbox.people import People
from bot.sandbox.workspace import ALICE, BOB, BOT, BOT_ID, OPS, TEAM, Workspace
from bot.slack.payloads import Identity
from bot.thread import parse
from bot.thread.inputs import ThreadId
from bot.thread.rights import Facts
from pipelines import Agent, Goalkeeper
from pipelines.engine.history import text
from pipelines.testing import ScriptedModel, call
from pipelines.tools.base import digest
from pipelines.tools.python import PythonTool
from tests.support.conversation import Conversation, KnownFacts
from tests.support.screen import MENTION
from tests.support.timelines import check_timeline

SEEDS = 100
STEPS = 45
ME = Identity(TEAM, "", BOT, BOT_ID, "")
RARE = "deleted once told", "deleted under a call", "changed while idle", "changed during a run"


async def look() -> str:
    """Look around."""
    return "All is calm."


async def read_at_once(name, mimetype, content):
    """A file as a document, without the thread that would make a history depend on timing."""
    return {"type": "document", "source": {"data": name}}


class StoredSlack:
    """What reading a message needs of Slack and of its people."""

    me = ME

    def __init__(self, workspace):
        self._workspace = workspace

    async def pages(self, method, key, retry_for, channel, ts, oldest):
        return deepcopy([self._workspace.message(channel, ts), *self._workspace.replies[channel, ts]])

    async def download(self, url, limit):
        return b"content"

    async def acknowledge(self, channel, ts): ...

    async def name(self, user):
        return user

    def known(self, user):
        return None


class History(Conversation):
    """A thread whose model answers only when it is told to, so that anything can happen during a call."""

    def __init__(self, seed, tally):
        self.random = random.Random(seed)
        self.tally = tally
        self.has_goalkeeper = seed % 2 == 1
        self.undelivered, self.delivered = [], []
        self.workspace = Workspace(lambda event: self.undelivered.append(deepcopy(event)))
        self.people = People(self.workspace, None, SimpleNamespace(url="https://files.example"))
        self.root = self.people.say(ALICE, OPS, f"{MENTION} hello")
        self.labels = {}  # by ts, of the messages that still exist
        self.known_deleted = set()  # the labels of those whose deletion has been delivered
        self.deleted_labels = {}  # by ts
        self.numbers = count()
        self.requests, self.faults = [], []
        self.may_answer = asyncio.Queue()
        super().__init__(askers=["everyone"], channels={OPS: {"follow": "mention"}})

    def entry(self):
        worker = Agent("ops", tools=[PythonTool(function=look, effect="read")], model=ScriptedModel(self.respond))
        if not self.has_goalkeeper:
            return worker
        return Goalkeeper(worker, Agent("judge", model=ScriptedModel(self.respond)))

    @property
    def data(self):
        """Nothing is stored, since the cache of media holds every file."""
        journal = SimpleNamespace(write_first=lambda write: None)
        return ThreadData(self.state.data, journal, SimpleNamespace(put=print), self.secrets, self.driver.append)

    async def load_media(self, messages):
        return await media.load_media(self.data, messages)

    def _facts(self):
        return Facts(self.config, OPS, self.groups, self.tools.get, self.now)

    async def respond(self, request):
        messages = deepcopy(request.messages)
        self.requests.append(messages)
        self.check_request(messages)
        await self.may_answer.get()
        thinking = {"type": "thinking", "thinking": "", "signature": digest(messages)}
        if request.tools and self.random.random() < 0.4:
            return [thinking, call("look")]
        return [thinking, text("verdict: pass")]

    def check_request(self, messages):
        told = json.dumps(messages)
        self.faults += [f"{label} is told after its deletion" for label in self.known_deleted if label in told]
        if not messages or (messages[0]["role"], messages[-1]["role"]) != ("user", "user"):
            self.faults.append("a request does not begin and end with the user")
        for position, message in enumerate(messages):
            if any(block.get("signature") not in (None, digest(messages[:position])) for block in message["content"]):
                self.faults.append("thinking is signed over another history")

    # What people do

    def send(self):
        label = f"m{next(self.numbers)}-"
        mention = self.random.choice([MENTION, ""])
        attach = {f"{label}file": b"content"} if self.random.random() < 0.3 else {}
        user = self.random.choice([ALICE, BOB])
        message = self.people.say(user, OPS, f"{mention} {self.new_word(label)}", self.root["ts"], attach)
        self.labels[message["ts"]] = label

    def edit(self, message):
        mention = MENTION if MENTION in message["text"] or self.random.random() < 0.2 else ""
        self.people.edit(message["user"], OPS, message["ts"], f"{mention} {self.new_word(self.labels[message['ts']])}")

    def preview(self, message):
        self.people.update(OPS, message["ts"], attachments=[{"text": self.new_word(self.labels[message["ts"]])}])

    def delete(self, message):
        self.deleted_labels[message["ts"]] = self.labels.pop(message["ts"])
        self.people.delete(message["user"], OPS, message["ts"])

    def new_word(self, label):
        return f"{label}{next(self.numbers)}."

    # What Slack does

    async def deliver(self, event):
        if event["type"] == "app_mention" and self.random.random() < 0.5:
            event = {key: value for key, value in event.items() if key != "files"}
        was_idle = not self.state.live
        replies = self.state.reply_count
        is_change = self.is_change(event)
        if parse.is_deletion(event):
            _, given = parse.parse_deletion(event)
            self.note_deletion(self.deleted_labels[given.ts])
        else:
            _, given = parse.parse_event(event, ME, shared=False) or (None, None)
        if given:
            await self.handler().take(given)
            await self.settle()
        self.delivered.append(event)
        if is_change:
            self.tally["changed while idle" if was_idle else "changed during a run"] += 1
            assert not was_idle or self.state.reply_count == replies, "a change started a run"

    def is_change(self, event):
        """Whether the event changes a message that has been delivered, and adds no mention to it."""
        changed = event.get("message") or event.get("previous_message")
        if not changed:
            return False
        earlier = [each["text"] for each in self.delivered if each["ts"] == changed["ts"]]
        return any((MENTION in each) == (MENTION in changed["text"]) for each in earlier)

    def note_deletion(self, label):
        self.known_deleted.add(label)
        if label in json.dumps(self.requests[-1]):
            self.tally["deleted under a call" if self.state.live else "deleted once told"] += 1

    def handler(self):
        slack = StoredSlack(self.workspace)
        return InputHandler(
            thread=ThreadId(TEAM, OPS, self.root["ts"]),
            state=self.state,
            driver=self.driver,
            host=self,
            inbox=Inbox(),
            facts=KnownFacts(self._facts),
            cards=self.card_updater,
            admission=SimpleNamespace(take_slot=lambda ts: None),
            timezone="UTC",
            slack=slack,
            people=slack,
            direct_history=None,
            quota=None,
            tasks=BackgroundTasks(),
            sink=None,
        )

    # Playing

    async def answer(self):
        if self.state.live:
            self.may_answer.put_nowait(None)
            await self.settle()

    async def step(self):
        existing = self.workspace.replies[OPS, self.root["ts"]]
        roll = self.random.random()
        if roll < 0.12 or not existing:
            self.send()
        elif roll < 0.3:
            self.random.choice([self.edit, self.edit, self.preview, self.delete])(self.random.choice(existing))
        elif roll < 0.7 and self.undelivered:
            await self.deliver(self.undelivered.pop(self.random.randrange(len(self.undelivered))))
        elif roll < 0.75:
            await self.deliver(self.random.choice(self.delivered))
        elif roll < 0.78:
            await self.restart()
        else:
            await self.answer()

    async def deliver_the_rest(self):
        while self.undelivered:
            await self.deliver(self.undelivered.pop(0))

    async def play(self):
        await self.deliver_the_rest()
        for _ in range(STEPS):
            await self.step()
        await self.deliver_the_rest()
        while self.state.live:
            await self.answer()
        self.people.say(ALICE, OPS, f"{MENTION} sum it up", self.root["ts"])
        await self.deliver_the_rest()
        await self.restart()

    def check_last_request(self):
        before_restart, after_restart = self.requests[-2:]
        assert before_restart == after_restart
        told = json.dumps(after_restart)
        for ts, label in self.labels.items():
            message = self.workspace.message(OPS, ts)
            newest = re.findall(rf"{label}\d+\.", json.dumps(message))
            assert re.findall(rf"{label}\d+\.", told)[-len(newest) :] == newest, told
            assert "files" not in message or f"{label}file" in told

    def check_reports(self):
        timeline = check_timeline(self.records)
        shown = str([(run.title, run.request, [span.text for span in run.spans]) for run in timeline.runs.values()])
        assert "sum it up" in shown
        assert [label for label in self.known_deleted if label in shown] == []


async def test_a_model_is_told_the_newest_of_each_message_and_nothing_of_a_deleted_one(monkeypatch):
    monkeypatch.setattr(files, "read", read_at_once)
    tally = Counter()
    for seed in range(SEEDS):
        history = History(seed, tally)
        try:
            await history.play()
            assert history.faults == []
            history.check_last_request()
            history.check_reports()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        finally:
            await history.close()
    assert min(tally[kind] for kind in RARE) >= 5, tally
