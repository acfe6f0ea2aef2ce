"""Tells a thread that an MCP server needs a sign-in. A model cannot be left to: it may not even see the tools."""

from collections.abc import Mapping

from bot.config.schema import Config
from bot.oauth.sign_in import SignIn
from bot.slack.text import escape
from bot.thread import events as t
from bot.thread.state import ThreadState
from pipelines.engine.driver import Driver


class SignInReminder:
    """A worker's job. While agents are at work, it names each server of theirs that has a problem, once in a run."""

    def __init__(
        self, config: Config, entry: str, sign_ins: Mapping[str, SignIn], state: ThreadState, driver: Driver
    ) -> None:
        servers = _servers_used(config, entry)
        self._sign_ins = [sign_in for name, sign_in in sign_ins.items() if name in servers]
        self._state = state
        self._driver = driver
        self._told: set[tuple[str, str]] = set()  # the run's id and the server's name

    def due(self) -> float | None:
        return 0 if self._untold() and not self._driver.idle else None

    async def run(self) -> None:
        for key, sign_in in self._untold().items():
            self._told.add(key)
            self._driver.send(t.NoticeAdded(text=escape(f"I cannot use {sign_in.name}: {sign_in.problem}.")))

    def _untold(self) -> dict[tuple[str, str], SignIn]:
        if not self._state.run:
            return {}
        run_id = self._state.run.root.id
        troubled = {(run_id, sign_in.name): sign_in for sign_in in self._sign_ins if sign_in.problem}
        return {key: sign_in for key, sign_in in troubled.items() if key not in self._told}


def _servers_used(config: Config, entry: str) -> set[str]:
    """The MCP servers whose tools the entry's agents and goalkeepers are given."""
    tools: list[str] = []
    for name in config.within(entry):
        if agent := config.agents.get(name):
            tools += agent.tools
        elif (keeper := config.goalkeepers.get(name)) and keeper.check:
            tools.append(keeper.check)
    return {tool.partition(".")[0] for tool in tools if "." in tool}
