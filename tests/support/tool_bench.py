"""The far end of the tools in `probes`. It lives in the test, so it counts calls whatever becomes of the server."""

from aiohttp import web

from bot.web.local import LocalServer
from tests.support.waiting import Hold, eventually


class ToolBench(LocalServer):
    def __init__(self):
        super().__init__()
        self.started = []  # each call's tool and arguments, in order
        self.finished = []
        self._results = {}
        self._holds = {}
        self.app.router.add_post("/{tool}", self._run)

    def environment(self):
        return {"TOOL_BENCH_URL": self.url}

    def calls(self, tool):
        return [arguments for name, arguments in self.started if name == tool]

    async def called(self, tool, times=1):
        """Wait until `tool` has been called, and return the arguments of each call."""
        await eventually(lambda: len(self.calls(tool)) >= times, lambda: f"{times} of {tool} among {self.started}")
        return self.calls(tool)

    def returns(self, tool, text):
        self._results[tool] = 200, text

    def fail(self, tool, message="It broke"):
        self._results[tool] = 500, message

    def hold(self, tool):
        """Keep calls running until the returned `Hold` is released."""
        self._holds[tool] = Hold()
        return self._holds[tool]

    async def _run(self, request):
        tool, arguments = request.match_info["tool"], await request.json()
        self.started.append((tool, arguments))
        if tool in self._holds:
            await self._holds[tool].wait()
        self.finished.append((tool, arguments))
        status, text = self._results.get(tool, (200, f"{tool} succeeded"))
        return web.Response(status=status, text=text)
