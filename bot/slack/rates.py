"""Slack's rate limits, as token buckets. `storage/quota.py` counts their use across replicas."""

from typing import NamedTuple


class Bucket(NamedTuple):
    """One of Slack's limits. Its burst plus a minute's refill stays within what Slack allows in any minute."""

    name: str
    per_minute: float
    burst: float
    reserve: float = 0  # what optional calls must leave for those that matter


POSTS = Bucket("post", 200, 100, reserve=50)
UPDATES = Bucket("update", 24, 12, reserve=4)
STREAMS = Bucket("stream", 14, 5)
APPENDS = Bucket("append", 70, 25)
STATUSES = Bucket("status", 15, 10)  # each is followed by one that clears it
GROUPS = Bucket("groups", 3, 3)  # for people who are refused; approvals need the rest
GROUP_LISTS = Bucket("group-lists", 6, 8)  # once it is empty, a list is still fetched every 5 s
HOME_UPDATES = Bucket("home", 20, 15)  # each lists someone's channels, as opening Home does too
CATCH_UP_READS = Bucket("history", 20, 25)  # leaves room in Slack's 50 a minute for threads at work


def channel_posts(channel: str) -> Bucket:
    return Bucket(f"post:{channel}", 58, 3, reserve=1)
