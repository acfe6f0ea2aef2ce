"""A real `touchline sandbox` process, used through its page's own endpoints."""

import os
import re
import sys
import tempfile
from pathlib import Path

import aiohttp

from bot.sandbox.workspace import ALICE, BOT_ID, OPS
from tests.support.processes import Process
from tests.support.screen import text_of
from tests.support.waiting import eventually

PATIENCE = 60  # the stories are paced for people to read

_UNPACED = """
import runpy
from dataclasses import replace

from bot.sandbox.stories import payments, script

payments.REFUND_SECONDS = 0
paced_reply = script.scripted_reply
script.scripted_reply = lambda request: replace(paced_reply(request), pace=0)
runpy.run_module("bot", run_name="__main__")
"""


class Sandbox(Process):
    def __init__(self, folder, *options, paced=True, **variables):
        """Unless it is `paced`, the scripted model does not leave people time to read."""
        self.temporary = Path(tempfile.mkdtemp())  # its TMPDIR; a socket's path must be short
        env = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")}
        env |= {"TMPDIR": str(self.temporary), **variables}
        program = ["-m", "bot"] if paced else ["-c", _UNPACED]
        command = [sys.executable, *program, "sandbox", "--no-open", *options]
        super().__init__(command, folder / "sandbox.log", cwd=folder, env=env)

    async def __aenter__(self):
        self.log_path.write_text("")
        self.spawn()
        await eventually(lambda: "Ctrl-C" in self.log or not self.is_alive, "the sandbox to start", PATIENCE)
        self.url = next(iter(re.findall(r"http://\S+", self.log)), None)
        return self

    async def __aexit__(self, *_):
        try:
            self.process.terminate()
            await self.exited()
        finally:
            self.close()
        self.temporary.rmdir()  # fails if anything was left behind

    async def exited(self):
        await eventually(lambda: not self.is_alive, "the sandbox to exit")
        return self.process.returncode

    async def act(self, action, user=ALICE, **fields):
        assert self.url, self.log
        body = {"do": action, "user": user, **fields}
        async with aiohttp.request("POST", f"{self.url}/page/act", json=body, raise_for_status=True) as response:
            return await response.json()

    async def view(self, **place):
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{self.url}/page/live", params=place) as socket:
            return await socket.receive_json()

    async def ask(self, text, channel=OPS):
        return Conversation(self, await self.act("say", channel=channel, text=f"@touchline {text}"))


class Conversation:
    def __init__(self, sandbox, root):
        self._sandbox, self._place = sandbox, {"channel": root["channel"], "thread": root["ts"]}
        self.text = ""

    async def shows(self, text):
        """Wait for a post with `text`, and return the last."""

        async def found():
            thread = (await self._sandbox.view(**self._place))["thread"]
            posts = [post for post in thread if post.get("bot_id") == BOT_ID or post.get("is_ephemeral")]
            self.text = "\n".join(map(text_of, posts))
            return next((post for post in reversed(posts) if text in text_of(post)), None)

        return await eventually(found, lambda: f"{text!r} in:\n{self.text}\n{self._sandbox.log}", PATIENCE)

    async def say(self, text):
        await self._sandbox.act("say", text=text, **self._place)

    async def click(self, label, user=ALICE):
        card = await self.shows("Stop run")
        block = next(block for block in card["blocks"] if block["type"] == "actions")
        for control in block["elements"]:
            for choice in control.get("options", [control]):
                if choice["text"]["text"] == label:
                    chosen = {"control": control, "option": None if choice is control else choice}
                    await self._sandbox.act("click", user, source=card, block=block["block_id"], **chosen)
