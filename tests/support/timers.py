"""Sparing a test the wait for one of the server's timers."""

import re

from bot.storage.keys import WATCHED, ThreadKeys
from bot.thread.inputs import ThreadId

_SET_CONSTANTS = """

import sys

for _name, _value in {constants!r}.items():
    _modules = [each for name, each in sys.modules.items() if name.startswith("bot.") and _name in vars(each)]
    assert _modules, f"The server has no constant {{_name}}"
    for _module in _modules:
        setattr(_module, _name, _value)
"""

_END_LEASE = """
local owner = redis.call('HGET', KEYS[1], 'owner')
if owner and owner:find(ARGV[1], 1, true) == 1 then
  redis.call('HSET', KEYS[1], 'until', 0)
  redis.call('ZADD', KEYS[2], 'XX', 0, ARGV[2])
end
"""


def shorten(world, **constants):
    """Give the server's constants other values, as in `shorten(world, WRITE_GRACE=1)`, before it is started.

    The values are set when the server loads `probes.py`, so the config must use a tool from there. A constant that
    was computed from one of these keeps its value. Do not shorten a timer that a busy machine could then miss.
    """
    with (world.folder / "probes.py").open("a") as probes:
        probes.write(_SET_CONSTANTS.format(constants=constants))


def end_leases(world, replica):
    """Make the leases of a dead replica lapse now, as they would in a few seconds."""
    assert not replica.is_alive, "A replica that still runs trusts its own clock about its leases"
    ids = set(re.findall(r'"replica": "(\w+)"', replica.log))  # The log has one id for each start.
    with world.redis.client() as client:
        for thread in client.zrange(WATCHED, 0, -1):
            meta = ThreadKeys.of(ThreadId.parse(thread)).meta
            for id in ids:
                client.eval(_END_LEASE, 2, meta, WATCHED, id, thread)


async def restart_without_waiting(world):
    """Kill the only replica and start it again, with no wait for the leases that it held."""
    world.server.kill()
    end_leases(world, world.server)
    await world.server.start()
