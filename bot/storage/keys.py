"""The name of every key in Redis. They are part of the stored format.

On a Cluster, one script can reach only keys with the same hash tag, which is the part in braces. Each thread has a tag
of its own, and everything else shares one.
"""

from typing import NamedTuple

from bot.thread.inputs import ThreadId

SHARED = "{touchline}"

# Threads
WATCHED = f"{SHARED}:watched"  # sorted by when the watchdog should look at each
PARKED = f"{SHARED}:threads"  # sorted by when each last parked
QUEUED = f"{SHARED}:queued"  # sorted by when each was asked
OPEN_CARDS = f"{SHARED}:waiting"  # a hash, by thread
LATEST_RUNS = f"{SHARED}:runs"  # likewise
SEARCH_INDEX = f"{SHARED}:search"  # likewise

# App Home
HOME_VIEWERS = f"{SHARED}:home:viewers"  # sorted by when each last opened it
HOME_SHOWN = f"{SHARED}:home:shown"  # a hash of digests, by viewer
HOME_UPDATER = f"{SHARED}:home:updater"  # the replica whose turn it is
HOME_CHANGES = f"{SHARED}:home:changes"  # counts the changes to anything that it lists
ITEM_CHANGES = f"{SHARED}:home:items"  # counts those to notes and schedules

# Replicas and their sockets
HEARTBEATS = f"{SHARED}:replicas"
LATEST_GAP = f"{SHARED}:gap"
LATEST_LOSS = f"{SHARED}:loss"
SOCKETS = f"{SHARED}:sockets"
SOCKET_GAPS = f"{SHARED}:gaps"
SOCKET_GAPS_READER = f"{SHARED}:gaps:reader"
HORIZON = f"{SHARED}:horizon"  # nothing said before it is caught up: the first start, or a forgotten thread's end
REPLICA_CHANNEL = f"{SHARED}:replica:"  # followed by a replica's id; a channel for messages, not a key

# Caps. A share is named by its bucket and its reservation's id.
CAP_TOTALS = f"{SHARED}:caps:totals"  # a hash, by bucket
CAP_SHARES = f"{SHARED}:caps:shares"  # a hash of their amounts
CAP_EXPIRIES = f"{SHARED}:caps:expiries"  # the shares, sorted by when each stops counting

PAUSED = f"{SHARED}:paused"
GREETED = f"{SHARED}:greeted"
READY = f"{SHARED}:ready"
USAGE_DAYS = f"{SHARED}:usage:days"


class ThreadKeys(NamedTuple):
    """The keys of one thread."""

    meta: str  # a hash that holds the lease
    inbox: str  # a list of the inputs that have not been consumed
    seen: str  # a set of the ids of all inputs
    log: str  # a list of records

    @classmethod
    def of(cls, thread: ThreadId) -> "ThreadKeys":
        prefix = f"touchline:{{{thread}}}"
        return cls(f"{prefix}:meta", f"{prefix}:inbox", f"{prefix}:seen", f"{prefix}:log")

    @property
    def data(self) -> str:
        """A hash of the files and results that are kept outside the log."""
        return f"{self.log}:data"

    @property
    def patches(self) -> str:
        """A hash of the changes to its workspaces."""
        return f"{self.log}:patches"

    @property
    def scratch(self) -> str:
        """A key for test writes, on the same primary as the others."""
        return f"{self.meta}:touch"


def mark(replica: str) -> str:
    return f"{SHARED}:mark:{replica}"


def recent_threads(requester: str) -> str:
    return f"{SHARED}:recent:{requester}"


def direct_threads(channel: str) -> str:
    return f"{SHARED}:direct:{channel}"


def run_messages(channel: str) -> str:
    return f"{SHARED}:messages:{channel}"


def ended_attempt(process: str, thread: ThreadId, call_id: str, number: int) -> str:
    return f"{SHARED}:ended:{process}:{thread.ts}:{call_id}:{number}"


def sign_in(server: str) -> str:
    return f"{SHARED}:oauth:{server}"


def quota(bucket: str) -> str:
    return f"{SHARED}:quota:{bucket}"


def group(id: str) -> str:
    return f"{SHARED}:group:{id}"


def usage(day: str) -> str:
    return f"{SHARED}:usage:{day}"


def spent(day: str) -> str:
    return f"{SHARED}:spent:{day}"


def usage_batch(id: str) -> str:
    return f"{SHARED}:usage:batch:{id}"


def item_places(kind: str) -> str:
    return f"{SHARED}:{kind}s"


def items(kind: str, place: str) -> str:
    return f"{SHARED}:{kind}s:{place}"


def alert_group(channel: str, trigger: str) -> str:
    return f"{SHARED}:alerts:{channel}:{trigger}"


def route(channel: str, ts: str) -> str:
    """Its name is from when only alerts had routes, and is part of the stored format."""
    return f"{SHARED}:alert:{channel}:{ts}"


def firing(id: str) -> str:
    return f"{SHARED}:fired:{id}"
