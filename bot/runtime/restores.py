"""Notices, as a thread is opened, that Redis may have lost the end of its log, as after a restore or a failover.

Before each write, the gate looks for two more signs: a post of ours that the log does not know, and a loss that a
replica has witnessed.
"""

import math

from bot.runtime.lease import Lease
from bot.slack.client import Slack
from bot.slack.errors import RefusedError
from bot.storage.database import retry_through_outage
from bot.storage.threads import ThreadStore
from bot.thread import compare
from bot.thread.runs import asked_at
from bot.thread.state import ThreadState


async def may_have_lost_events(lease: Lease, state: ThreadState, store: ThreadStore, slack: Slack) -> bool:
    """There are two signs, and both need Redis to have restarted since the thread's last record."""
    crashed = lease.claim.is_after_crash
    if not crashed and not state.cards.open:
        return False
    if not await retry_through_outage(lambda: store.has_restarted(lease.thread, lease.claim)):
        return False
    if crashed:  # a backup that was taken while a worker held the lease looks just like this
        return True

    # Deciding a card makes no new post, so the card itself is looked at, before anything draws it again.
    assert state.live
    try:
        messages = await slack.messages(lease.thread.channel, lease.thread.ts, asked_at(state.live), math.inf)
    except RefusedError:  # the gate will meet the same refusal, and stop the run
        return False
    return compare.shows_lost_decision(state, messages)
