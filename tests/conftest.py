import os
import sys

import pytest

from bot.storage.database import connect
from tests.support import forking
from tests.support.ledger import blocking_ledger
from tests.support.processes import RedisServer
from tests.support.world import World


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("TOUCHLINE_NO_SKIPS") == "1":
        report.outcome, report.longrepr = "failed", f"TOUCHLINE_NO_SKIPS=1 forbids this. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def fork_server():
    server = forking.ForkServer()
    yield server
    server.close()


@pytest.fixture(autouse=True)
def fork_commands(request, fork_server):
    """Start this test's `touchline` commands as forks, unless it is marked `no_fork`."""
    is_forbidden = request.node.get_closest_marker("no_fork") or os.environ.get("TOUCHLINE_NO_FORK") == "1"
    is_safe = sys.platform == "linux"  # The system libraries of macOS may crash in a fork.
    forking.server = fork_server if is_safe and not is_forbidden else None


@pytest.fixture
def redis_url():
    server = RedisServer()
    server.start()
    yield server.url
    server.close()


@pytest.fixture
async def database(redis_url):
    """A connection to a Redis that no server uses."""
    async with connect(redis_url) as database:
        yield database


@pytest.fixture
def ledger():
    """The caps' totals, for a `Conversation`."""
    with blocking_ledger() as (ledger, _):
        yield ledger


@pytest.fixture
async def world(tmp_path):
    async with World(tmp_path) as world:
        yield world
    for replica in world.replicas:  # pytest shows this when the test fails
        print(f"--- {replica.log_path.name}\n{replica.log}")
    for call in world.slack.refusals:
        print(f"--- Slack refused {call.method}: {call.error} {call.detail}")
    assert world.problems() == []


@pytest.fixture
async def world_database(world):
    """The test's own connection to the world's Redis."""
    async with connect(world.redis.url) as database:
        await database.require_durability(allow_volatile=False)
        yield database
