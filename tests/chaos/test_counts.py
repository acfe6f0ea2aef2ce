"""The chaos run's judge, on made-up histories. Times are seconds since the request."""

from types import SimpleNamespace

import pytest

from tests.chaos import counts
from tests.chaos.agents import MAX_HOSTS
from tests.chaos.counts import Counts
from tests.chaos.history import Call, Click, Fault, History, Input, Job, Request, Write

REPLICA = 7
ANSWER = {"ts": "50.0", "text": "Answer job-1-1. Verified"}


def write(began, ended):
    return Write(began=began, ended=ended, pid=REPLICA, version="latest")


def click(label, sent):
    return Click(what=label, sent=sent, acknowledged=sent, post_ts="0.5")


def findings(writes=(), clicks=(), stop_at=None, faults=(), is_auto=False, posts=(ANSWER,)):
    """What the judge finds in one thread with one request for one call."""
    call = Call("job-1-1-a", "function", is_auto, is_wanted=True, seconds=1, clicks=list(clicks), writes=list(writes))
    return judge([call], stop_at, faults, posts)


def judge(calls, stop_at=None, faults=(), posts=(ANSWER,)):
    asked = Input(what="Please do job-1-1", sent=0, acknowledged=0)
    request = Request("job-1-1", calls, in_one_reply=True, message={"ts": "0.0"}, input=asked, reached_claude=0.1)
    if stop_at:
        request.stops.append(Input(what="stop", sent=stop_at))
    history = History()
    thread = SimpleNamespace(channel="C1", ts="0.0", posts=posts, text="", cards=[])
    history.jobs.append(Job("job-1", thread, [request], finished=True))
    history.faults.extend(faults)
    return list(Counts(history).found.elements())


def test_a_write_needs_an_earlier_approval():
    assert findings([write(2, 3)], [click("Approve", 1)]) == []
    assert findings([write(2, 3)], [click("Approve", 4)]) == [counts.UNAPPROVED]


def test_a_second_write_needs_a_permission_since_the_first():
    writes = [write(2, 3), write(5, 6)]
    assert findings(writes, [click("Approve", 1), click("Run again", 4)]) == []
    assert findings(writes, [click("Approve", 1), click("Approve", 1.5)]) == [counts.REPEATED]


@pytest.mark.parametrize(("backup_taken", "expected"), [(-1, counts.REPLAYED), (1, counts.REPEATED)])
def test_a_restore_excuses_a_repeat_only_if_the_backup_is_older_than_the_run(backup_taken, expected):
    restore = Fault(kind="restore", began=4, ended=5, backup_taken=backup_taken)
    assert findings([write(2, 3), write(6, 7)], faults=[restore], is_auto=True) == [expected]


def test_a_stop_may_take_longer_behind_a_silent_socket():
    silence = Fault(kind="socket-silence", began=0, ended=5)
    assert findings([write(2, 9)], stop_at=1, is_auto=True) == []
    assert findings([write(4, 9)], stop_at=1, is_auto=True) == [counts.AFTER_STOP]
    assert findings([write(4, 9)], stop_at=1, is_auto=True, faults=[silence]) == []
    assert findings([write(7, 9)], stop_at=1, is_auto=True, faults=[silence]) == [counts.AFTER_STOP]


def test_a_freeze_excuses_an_overlap_only_if_redis_restarted_during_it():
    writes = [write(1, 10), write(7, 8)]
    clicks = [click("Run again", 6)]
    freeze = Fault(kind="freeze", began=2, ended=9, pid=REPLICA)
    restart = Fault(kind="redis-restart", began=3, ended=4)
    assert findings(writes, clicks, faults=[freeze], is_auto=True) == [counts.OVERLAPPING]
    assert findings(writes, clicks, faults=[freeze, restart], is_auto=True) == [counts.OVERLAPPING_UNSEEN]


def test_an_acknowledged_request_needs_exactly_one_answer():
    assert findings(posts=[]) == [counts.LOST]
    assert findings(posts=[ANSWER, ANSWER]) == [counts.DOUBLED]


def test_a_repeat_that_left_no_trace_is_also_counted_if_it_overlaps():
    restore = Fault(kind="restore", began=4, ended=5, backup_taken=-1)
    found = findings([write(2, 9), write(6, 7)], faults=[restore], is_auto=True)
    assert found == [counts.REPLAYED, counts.OVERLAPPING_REPLAY]


@pytest.mark.parametrize(
    ("label", "is_wanted", "expected"),
    [("Choose", True, []), ("Choose", False, [counts.UNAPPROVED]), ("Deny all", False, [counts.UNAPPROVED])],
)
def test_a_row_of_a_batch_needs_its_tick(label, is_wanted, expected):
    row = Call("job-1-1-a", "function", False, is_wanted, seconds=1, clicks=[click(label, 1)], writes=[write(2, 3)])
    assert judge([row]) == expected


def test_a_batch_is_posted_once():
    batch = {"ts": "1.0", "text": "ops asks to run function 4 times\n1. service: job-1-1-a · seconds: 1"}
    assert findings(posts=[batch, ANSWER]) == []
    assert findings(posts=[batch, batch, ANSWER]) == [counts.DOUBLED]


def capped(hosts, began, account="account-1"):
    return Call("job-1-1-a", "capped_auto", True, True, 1, account, hosts, writes=[write(began, began + 1)])


def test_an_account_s_writes_may_reach_its_cap_but_not_pass_it():
    full = [capped(MAX_HOSTS - 1, began=1), capped(1, began=2)]
    assert judge([*full, capped(1, began=3, account="account-2")]) == []
    assert judge([*full, capped(1, began=3)]) == [counts.PAST_CAP]


@pytest.mark.parametrize(("backup_taken", "expected"), [(1, counts.PAST_CAP_AFTER_RESTORE), (3, counts.PAST_CAP)])
def test_a_restore_excuses_passing_a_cap_only_by_the_shares_that_it_lost(backup_taken, expected):
    restore = Fault(kind="restore", began=4, ended=5, backup_taken=backup_taken)
    assert judge([capped(MAX_HOSTS, began=2), capped(1, began=6)], faults=[restore]) == [expected]


def test_a_share_that_was_reserved_just_after_a_freeze_can_be_lost_in_a_restore():
    freeze = Fault(kind="freeze", began=0, ended=1.5, pid=REPLICA)
    restore = Fault(kind="restore", began=4, ended=5, backup_taken=1)
    calls = [capped(MAX_HOSTS, began=2), capped(1, began=6)]
    assert judge(calls, faults=[freeze, restore]) == [counts.PAST_CAP_AFTER_RESTORE]
