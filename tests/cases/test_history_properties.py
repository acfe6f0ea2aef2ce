"""Random histories, with edits, caps and `askers`, are put through the configs that they ran under."""

import math
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

from bot.cases.history import changes_in
from bot.cases.subject import Subject
from bot.runtime import previews
from pipelines import log
from tests.support.conversation import THREAD
from tests.support.ledger import blocking_ledger
from tests.thread.conftest import no_polling_delay  # noqa: F401  (it is a fixture)
from tests.thread.test_policy_properties import History

SEEDS = 8


class RecordedHistory(History):
    """Notes each config, and when it took effect."""

    def __init__(self, *arguments):
        self.starts = []
        super().__init__(*arguments)

    def _boot(self, config):
        self.now += 1  # so that no time belongs to two configs
        super()._boot(config)
        registry = SimpleNamespace(servers={}, tools=self.tools)
        self.starts.append((self.now, Subject(self.config, registry, unlisted=set())))


async def test_no_call_would_change_under_the_config_that_judged_it(monkeypatch):
    judged = 0
    with blocking_ledger() as (ledger, redis):
        for seed in range(SEEDS):
            redis.flushall()
            history = RecordedHistory(seed, Counter(), ledger)
            monkeypatch.setattr(previews, "time", history)
            await history.play(80)
            events = [event for record in history.records for event in log.decode(record)]
            for (start, subject), (end, _) in pairwise([*history.starts, (math.inf, None)]):
                found = changes_in(THREAD, [event for event in events if event.at < end], subject, since=start)
                assert (found.changes, found.errors) == ([], []), f"seed {seed}"
                judged += found.calls
    assert judged > 10 * SEEDS
