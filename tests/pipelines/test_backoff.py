from pipelines.backoff import backoff


def test_the_wait_doubles_until_it_reaches_the_longest():
    assert [backoff(failures, first=0.5, longest=5) for failures in range(1, 7)] == [0.5, 1, 2, 4, 5, 5]


def test_a_long_outage_does_not_overflow():
    assert backoff(1_000_000, first=0.5, longest=15) == 15


def test_the_longest_wait_also_bounds_the_first():
    assert backoff(1, first=60, longest=15) == 15
