from types import SimpleNamespace

import pytest

from pipelines.engine import retries as module
from pipelines.engine.retries import MAX_ATTEMPTS, OUTAGE_TIMEOUT, Retries
from pipelines.models.protocol import ModelError

PASSING = ModelError("The reply was cut off.", "passing")
UNREACHABLE = ModelError("Claude cannot be reached.", "unreachable")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def fail(retries, error):
    """Count a failure, and say whether the step may be tried again."""
    retries.count(error)
    return retries.allow_another(error)


def wait_after(failures, *, asked):
    retries, error = Retries(), ModelError("Claude is busy.", "unreachable", wait=asked)
    for _ in range(failures):
        retries.count(error)
    return retries.seconds_to_wait(error)


@pytest.mark.parametrize("fault", ["passing", "too_long", "stale_thinking"])
def test_a_fault_that_may_pass_gets_five_attempts(fault):
    retries = Retries()
    assert [fail(retries, ModelError("No.", fault)) for _ in range(5)] == [True, True, True, True, False]


@pytest.mark.parametrize("fault", ["fatal", "declined"])
def test_a_final_fault_is_not_tried_again_even_in_an_outage(fault):
    assert not fail(Retries(), ModelError("No.", fault))
    retries = Retries()
    fail(retries, UNREACHABLE)
    assert not fail(retries, ModelError("No.", fault))


def test_an_outage_uses_up_no_attempts():
    retries = Retries()
    assert all(fail(retries, UNREACHABLE) for _ in range(100))
    assert [fail(retries, PASSING) for _ in range(MAX_ATTEMPTS)].count(True) == MAX_ATTEMPTS - 1


def test_an_outage_is_timed_from_its_first_failure(clock):
    retries = Retries()
    fail(retries, PASSING)
    clock.now += 5000
    assert fail(retries, UNREACHABLE)
    clock.now += OUTAGE_TIMEOUT - 1
    assert fail(retries, UNREACHABLE)
    clock.now += 1
    assert not fail(retries, UNREACHABLE)
    assert not retries.is_outage


def test_only_the_first_failure_of_an_outage_is_news():
    retries, known = Retries(), []
    for error in (PASSING, UNREACHABLE, UNREACHABLE, PASSING, UNREACHABLE):
        retries.count(error)
        known.append(retries.is_known_outage)
    assert known == [False, False, True, False, True]


def test_the_wait_grows_to_a_cap_and_is_never_less_than_asked():
    assert wait_after(1, asked=0.5) == 0.5 < wait_after(4, asked=0.5) < wait_after(5000, asked=0.5) <= 15
    assert wait_after(9, asked=60) == 60


def test_runs_that_fail_together_wait_for_different_times():
    waits = {wait_after(4, asked=0.5) for _ in range(50)}
    assert len(waits) > 1
    assert 3 <= min(waits) <= max(waits) <= 4
