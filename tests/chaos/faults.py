"""The faults. Those on one target strike in turn, and those on different targets overlap."""

import asyncio
import math
import random
import time
from contextlib import contextmanager

from tests.chaos.history import Fault
from tests.support.waiting import eventually

BETWEEN_FAULTS = 3  # seconds, on average
OLDEST_BACKUP = 6  # seconds
LONGEST_OUTAGE = 3  # seconds
SOCKET_KINDS = ("socket-drop", "socket-silence")
KINDS = ("kill", "kill", "freeze", "freeze", "redis-restart", "restore", *SOCKET_KINDS)  # some are twice as likely


class Faults:
    """Strikes the world with faults, and records each in the history."""

    def __init__(self, world, history, seed):
        self._world = world
        self._history = history
        self._dice = random.Random(seed)

    async def strike(self, count, only=None):
        """Return when `count` faults have struck and ended."""
        kinds = [kind for kind in KINDS if self._world.socket_mode or kind not in SOCKET_KINDS]
        kinds = only or kinds
        # Dealing from shuffled packs gives even a short run each kind.
        packs = [self._dice.sample(kinds, len(kinds)) for _ in range(math.ceil(count / len(kinds)))]
        dealt = [kind for pack in packs for kind in pack]
        latest = {}  # the task of the latest fault, by target
        for kind in dealt[:count]:
            await asyncio.sleep(self._dice.uniform(0.5, 1.5) * BETWEEN_FAULTS)
            target = self._choose_target(kind)
            severity = self._dice.random()
            latest[target] = asyncio.create_task(self._strike_after(latest.get(target), kind, target, severity))
        await asyncio.gather(*latest.values())

    def _choose_target(self, kind):
        if kind in SOCKET_KINDS:
            return self._world.slack.dispatcher
        if kind in ("redis-restart", "restore"):
            return self._world.redis
        return self._dice.choice(self._world.replicas)

    async def _strike_after(self, earlier, kind, target, severity):
        if earlier:
            await earlier
        strikes = {
            "kill": self._kill,
            "freeze": self._freeze,
            "redis-restart": self._restart_redis,
            "restore": self._restore_redis,
            "socket-drop": self._drop_sockets,
            "socket-silence": self._silence_sockets,
        }
        await strikes[kind](target, severity)

    @contextmanager
    def _recording(self, kind, **facts):
        fault = Fault(kind=kind, **facts)
        self._history.faults.append(fault)
        yield
        fault.end()

    async def _kill(self, replica, severity):
        with self._recording("kill", pid=replica.process.pid):
            replica.kill()
            await asyncio.sleep(LONGEST_OUTAGE * severity)
            while not await _starts(replica):
                self._history.figures["starts refused while Redis was down"] += 1

    async def _freeze(self, replica, severity):
        with self._recording("freeze", pid=replica.process.pid):
            replica.freeze()
            await asyncio.sleep(2 + 10 * severity)  # some freezes are shorter than the lease, and some are longer
        replica.thaw()

    async def _restart_redis(self, redis, severity):
        with self._recording("redis-restart"):
            redis.kill()
            await asyncio.sleep(LONGEST_OUTAGE * severity)
            await asyncio.to_thread(redis.start)

    async def _restore_redis(self, redis, severity):
        taken = time.time()
        backup = await asyncio.to_thread(redis.backup)
        await asyncio.sleep(1 + (OLDEST_BACKUP - 1) * severity)
        with self._recording("restore", backup_taken=taken):
            redis.kill()
            await asyncio.sleep(LONGEST_OUTAGE * severity)
            await asyncio.to_thread(redis.restore, backup)

    async def _drop_sockets(self, dispatcher, severity):
        """Every socket closes, and for a while no new one can be opened."""
        with self._recording("socket-drop"), _without_retries(dispatcher):
            refusal = self._world.slack.fail("apps.connections.open", 503, times=math.inf)
            dispatcher.drop_sockets()
            await asyncio.sleep(LONGEST_OUTAGE * severity)
            refusal.clear()
            await eventually(lambda: dispatcher.sockets, "a socket to be opened", timeout=60)

    async def _silence_sockets(self, dispatcher, severity):
        """Some sockets pass nothing, until the server notices and closes them."""
        with self._recording("socket-silence"), _without_retries(dispatcher):
            how_many = math.ceil(len(dispatcher.sockets) * severity)
            dispatcher.silence_sockets(dispatcher.sockets[:how_many])
            await eventually(lambda: not dispatcher.silent_sockets, "the silent sockets to be closed", timeout=60)


@contextmanager
def _without_retries(dispatcher):
    """Slack warns that events can be lost while a socket is down."""
    dispatcher.retries = False
    yield
    dispatcher.retries = True


async def _starts(replica):
    """`serve` exits if Redis is away, and a supervisor would start it again."""
    try:
        await replica.start()
    except AssertionError:
        if replica.is_alive:
            raise
    return replica.is_alive
