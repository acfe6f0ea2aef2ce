"""The status's rules, on a thread in memory."""

from types import SimpleNamespace

import pytest

from bot.delivery import retrying
from bot.delivery.context import DeliveryContext
from bot.delivery.status import StatusUpdater
from bot.slack.errors import RefusedError, ThrottledError, UnclearError
from bot.thread.events import PostEnded
from bot.thread.labels import Label
from pipelines.testing import call
from tests.support.conversation import THREAD, A, Conversation

NOW = 5000.0


class FakeSlack:
    """Notes each status that is tried, and each message that gets a reaction."""

    def __init__(self):
        self.missing_features = set()
        self.errors = []  # for the next calls
        self.calls = []
        self.reactions = []

    async def call(self, method, timeout, /, **arguments):
        assert method == "agents.sessions.setStatus"
        self.calls.append(arguments)
        if self.errors:
            raise self.errors.pop(0)

    async def acknowledge(self, channel, ts):
        self.reactions.append(ts)

    @property
    def statuses(self):
        return [arguments["status"] for arguments in self.calls]


class FakeQuota:
    has_spare = True

    async def take_spare(self, *buckets):
        return 0 if self.has_spare else 1


class Thread(Conversation):
    """Each run works on a refund until `finish` is called."""

    def __init__(self, approval="auto"):
        refunds = [call("refund", cents=1), "Refunded one.", call("refund", cents=2)]
        super().__init__(*refunds, tools={"refund": {"approval": approval}})
        self.slack, self.quota = FakeSlack(), FakeQuota()
        self.new_worker(was_parked=True)

    def new_worker(self, *, was_parked):
        context = DeliveryContext(THREAD, self.state, self.driver, None, self.slack, self.quota, {}, None, None)
        self.updater = StatusUpdater(context, was_parked=was_parked)

    async def update(self):
        if self.updater.due() is not None:
            await self.updater.run()

    async def ask(self, text="Refund it."):
        self.may_finish.clear()
        await self.say(A, text)
        await self.update()

    async def post_all(self):
        labels = [str(Label(entry.key, 0, 1, entry.look)) for entry in self.state.outbox.in_lane("thread")]
        self.driver.append(PostEnded(ts=self.ts(), labels=labels))
        await self.update()

    async def finish(self):
        self.may_finish.set()
        await self.settle()
        await self.post_all()


@pytest.fixture
async def thread(monkeypatch):
    monkeypatch.setattr(retrying, "time", SimpleNamespace(time=lambda: NOW))
    thread = Thread()
    yield thread
    await thread.close()


async def test_the_status_stays_until_the_answer_is_posted(thread):
    await thread.ask()
    thread.may_finish.set()
    await thread.settle()
    assert (thread.state.live, thread.updater.due()) == (None, None)

    await thread.post_all()

    assert (thread.slack.statuses, thread.slack.reactions) == (["processing", "active"], [])
    assert thread.updater.due() is None


async def test_a_run_that_waits_for_a_person_is_suspended_once_its_card_is_posted():
    thread = Thread(approval="ask")
    await thread.ask()
    thread.new_worker(was_parked=False)
    await thread.update()
    assert thread.slack.statuses == []

    await thread.post_all()
    await thread.click(A)
    await thread.update()

    assert thread.slack.statuses == ["suspended", "processing"]
    await thread.close()


async def test_only_the_first_status_of_a_thread_has_a_title_and_an_initiator(thread):
    await thread.ask("Refund order 7.\nIt came broken.")
    await thread.finish()
    await thread.ask()

    first, *later = thread.slack.calls
    place = {"channel_id": THREAD.channel, "thread_ts": THREAD.ts}
    assert first == place | {"status": "processing", "title": "Refund order 7.", "initiator_user_id": A}
    assert later == [place | {"status": "active"}, place | {"status": "processing"}]


async def test_an_alert_gives_the_title_and_a_group_is_no_initiator(thread):
    thread.may_finish.clear()
    await thread.alert("SOPS")
    await thread.update()

    [first] = thread.slack.calls
    assert (first["title"], first["initiator_user_id"]) == ("Disk full", None)


async def test_without_spare_quota_the_request_gets_one_reaction_and_no_status(thread):
    thread.quota.has_spare = False
    await thread.ask()
    await thread.finish()

    assert (thread.slack.statuses, thread.slack.reactions) == ([], [thread.state.messages[0].ts])


@pytest.mark.parametrize(("code", "tries"), [("feature_disabled", 1), ("missing_scope", 1), ("channel_not_found", 2)])
async def test_a_refusal_leaves_a_reaction_and_a_missing_feature_is_not_tried_again(thread, code, tries):
    thread.slack.errors = [RefusedError(code), RefusedError(code)]
    await thread.ask()
    await thread.finish()
    await thread.ask()

    assert thread.slack.statuses == ["processing"] * tries
    assert thread.slack.reactions == [message.ts for message in thread.state.messages]


async def test_a_throttled_status_is_neither_tried_again_nor_cleared(thread):
    thread.slack.errors = [ThrottledError(30)]
    await thread.ask()
    assert thread.updater.due() is None
    await thread.finish()

    assert (thread.slack.statuses, len(thread.slack.reactions)) == (["processing"], 1)


async def test_a_status_whose_answer_was_lost_is_cleared_all_the_same(thread):
    thread.slack.errors = [UnclearError()]
    await thread.ask()
    await thread.finish()

    assert thread.slack.statuses == ["processing", "active"]


@pytest.mark.parametrize(("error", "wait"), [(ThrottledError(30), 30), (UnclearError(), retrying.RETRY_AFTER)])
async def test_clearing_the_status_needs_no_spare_quota_and_is_tried_until_it_works(thread, error, wait):
    await thread.ask()
    thread.quota.has_spare = False
    thread.slack.errors = [error]
    await thread.finish()
    assert thread.updater.due() == NOW + wait

    await thread.update()

    assert (thread.slack.statuses, thread.updater.due()) == (["processing", "active", "active"], None)


@pytest.mark.parametrize(("was_parked", "statuses"), [(True, []), (False, ["active"])])
async def test_a_new_worker_clears_the_status_unless_the_last_one_parked_the_thread(thread, was_parked, statuses):
    await thread.ask()
    await thread.finish()
    thread.slack.calls.clear()

    thread.new_worker(was_parked=was_parked)
    await thread.update()

    assert (thread.slack.statuses, thread.slack.reactions) == (statuses, [])
