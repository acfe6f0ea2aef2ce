"""Everything around a real server, for end-to-end tests.

    async def test_an_approved_call_runs(world):
        world.claude.when("You deploy", steps(call("deploy", service="api"), "It is live."))
        await world.start(CONFIG)
        thread = await world.ask("ship the api")
        await thread.click("Approve", on="deploy")
        await thread.shows("It is live.")
        assert world.tools.calls("deploy") == [{"service": "api", "version": "latest"}]

What a person does returns once the server has acknowledged it, or has failed to.
"""

import asyncio
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

from bot.sandbox.workspace import ALERTS, ALICE, BOT, BOT_ID, OPS, TEAM
from bot.storage.keys import ThreadKeys
from bot.thread.inputs import ThreadId
from tests.support.claude import RiggedClaude
from tests.support.processes import RedisServer, Replica
from tests.support.screen import MENTION, Surface, Thread, say, submit_rows, words
from tests.support.slack import MALFORMED, RiggedSlack
from tests.support.tool_bench import ToolBench
from tests.support.validators import complaints
from tests.support.waiting import eventually


class World:
    def __init__(self, folder):
        self.folder = folder
        self.slack, self.claude, self.tools, self.redis = RiggedSlack(), RiggedClaude(), ToolBench(), RedisServer()
        self.workspace = self.slack.workspace
        self.replicas = []
        self.socket_mode = False
        self.python = sys.executable  # another environment's Python runs the release that is installed there
        self.env = {}  # added to the server's environment; None removes a variable

    async def __aenter__(self):
        for server in (self.slack, self.claude, self.tools):
            await server.start()
        self.redis.start()
        shutil.copy(Path(__file__).with_name("probes.py"), self.folder)
        return self

    async def __aexit__(self, *error):
        for process in (*self.replicas, self.redis):
            process.close()
        for server in (self.slack, self.claude, self.tools):
            await server.close()

    # The server

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")

    def environment(self):
        """None of the developer's own tokens or addresses get in."""
        env = {name: os.environ.get(name) for name in ("PATH", "HOME", "LANG", "TMPDIR")}
        env |= self.slack.environment(self.socket_mode) | self.claude.environment() | self.tools.environment()
        env |= {"REDIS_URL": self.redis.url, "PYTHONUNBUFFERED": "1"} | self.env
        return {name: value for name, value in env.items() if value is not None}

    async def start(self, config=None, replicas=1, socket_mode=False, env=None):
        """Write `config` as touchline.toml and start serving. With none, the built-in team serves."""
        if config is not None:
            self.write("touchline.toml", config)
        self.socket_mode = socket_mode
        self.env |= env or {}
        await asyncio.gather(*(self.add_replica() for _ in range(replicas)))

    async def add_replica(self):
        request_urls = [] if self.socket_mode else self.slack.dispatcher.urls
        replica = Replica(self.folder, self.environment(), request_urls, self.python)
        self.replicas.append(replica)
        await replica.start()
        return replica

    @property
    def server(self):
        return self.replicas[0]

    # What people do

    async def say(self, text, user=ALICE, channel=OPS, **fields):
        """Start a thread. `attach={name: bytes}` shares files, and other fields go into the message as they are."""
        return Thread(self.slack, await say(self.slack, user, channel, text, **fields))

    async def ask(self, text, user=ALICE, channel=OPS, **fields):
        return await self.say(f"{MENTION} {text}", user, channel, **fields)

    async def dm(self, text, user=ALICE, **fields):
        return await self.say(text, user, self.workspace.open_dm(user), **fields)

    async def alert(self, text="", channel=ALERTS, **fields):
        message = self.slack.people.alert(channel, text, **fields)
        await self.slack.dispatcher.tried()
        return Thread(self.slack, message)

    async def invite_bot(self, channel, user=ALICE):
        self.slack.people.invite_bot(user, channel)
        await self.slack.dispatcher.tried()

    def remove_bot(self, channel):
        """Slack then sends no events from the channel, and refuses calls there with `not_in_channel`."""
        self.workspace.members[channel].remove(BOT)

    def deactivate(self, user):
        self.workspace.users[user]["deleted"] = True

    async def open_home(self, user=ALICE):
        homes = self.workspace.homes
        homes.pop(user, None)
        self.slack.people.open_home(user)
        await eventually(lambda: user in homes, "App Home to be published")
        return Surface(self.slack, lambda: [homes[user]])

    async def modal(self, user=ALICE):
        return await eventually(lambda: self.workspace.modals.get(user), "a modal to open")

    async def submit(self, values, user=ALICE):
        """Fill in the modal and submit it. `values` are by label, or text for its only input. Returns its errors."""
        inputs = [block for block in (await self.modal(user))["blocks"] if block["type"] == "input"]
        ids = {words(block["label"]): block["block_id"] for block in inputs}
        if isinstance(values, str):
            assert len(ids) == 1, f"The modal has several inputs: {list(ids)}"
            values = dict.fromkeys(ids, values)
        assert values.keys() <= ids.keys(), f"The modal's inputs are {list(ids)}"
        errors = await self.slack.people.submit(user, {ids[label]: value for label, value in values.items()})
        assert errors.keys() <= set(ids.values()), f"Slack cannot show errors for unknown blocks: {errors}"
        return {label: errors[id] for label, id in ids.items() if id in errors}

    async def tick(self, rows, user=ALICE):
        """Submit the modal of `Choose` with only these rows ticked. They are numbered from 1, as it shows them."""
        await self.modal(user)
        await submit_rows(self.slack, user, rows)

    # How Slack delivers it

    def share(self, channel):
        """Share a channel with another organisation. Slack says so beside each event from there."""
        self.workspace.channels[channel]["is_ext_shared"] = True
        send = self.slack.dispatcher.send

        async def send_with_flag(payload, attempt=0):
            is_from_there = payload.get("event", {}).get("channel") == channel
            return await send(payload | {"is_ext_shared_channel": True} if is_from_there else payload, attempt)

        self.slack.dispatcher.send = send_with_flag

    @contextmanager
    def held_back(self):
        """Collect the events of this block in place of sending them. They are lost unless they are `deliver`ed."""
        events = []

        def collect(event):
            events.append(event)
            return True

        self.slack.dispatcher.skip = collect
        try:
            yield events
        finally:
            self.slack.dispatcher.skip = lambda event: False

    async def deliver(self, *events):
        """Send events one after the other."""
        for event in events:
            self.slack.dispatcher.emit(event)
            await self.slack.dispatcher.tried()

    async def taken_in(self, thread):
        """Wait until all that was delivered for the thread is in its log, though a run may still be at work."""
        inbox = ThreadKeys.of(ThreadId(TEAM, thread.channel, thread.ts)).inbox
        with self.redis.client() as client:
            await eventually(lambda: not client.exists(inbox), "the thread's inbox to be empty")

    # What people see

    def channel(self, channel):
        """The bot's posts in a channel, threads included. A user's id stands for their DM with the bot."""
        messages = self.workspace.messages[
            self.workspace.open_dm(channel) if channel in self.workspace.users else channel
        ]
        return Surface(self.slack, lambda: [each for each in messages.values() if each.get("bot_id") == BOT_ID])

    def private(self, user=ALICE):
        """The ephemeral messages that only `user` sees."""
        return Surface(self.slack, lambda: self.workspace.ephemerals[user])

    def thread(self, message):
        """The thread of any message, such as one that a schedule posted."""
        return Thread(self.slack, self.workspace.message(message["channel"], message.get("thread_ts", message["ts"])))

    def problems(self):
        """What no test should cause. One that means to clears `slack.calls` or `claude.violations` at its end."""
        return [
            *(f"Claude refused a request: {rule}" for rule in self.claude.violations),
            *(
                f"Slack refused {c.method}: {c.error} {c.detail} {str(c.args)[:300]}"
                for c in self.slack.refusals
                if MALFORMED.match(c.error)
            ),
            *(f"A post notifies a whole channel: {call.args}" for call in self.slack.broadcasts),
            *(f"A link was posted with unfurling on: {call.args}" for call in self.slack.unfurls),
            *complaints(self.slack.calls),
        ]
