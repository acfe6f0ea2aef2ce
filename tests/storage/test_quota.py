from bot.slack.rates import Bucket
from bot.storage import database
from bot.storage.quota import Quota


async def test_replicas_share_spare_quota_and_leave_the_reserve_to_what_matters(redis_url):
    slow = Bucket("slow", per_minute=0.1, burst=5, reserve=2)
    async with database.connect(redis_url) as redis:
        one, other = Quota(redis), Quota(redis)
        await one.take(slow)

        assert [await one.take_spare(slow), await other.take_spare(slow)] == [0, 0]
        assert await one.take_spare(slow) > 0
        assert await other.take_spare(slow) > 0


async def test_posts_take_turns_only_in_a_channel_that_slack_has_throttled(redis_url):
    async with database.connect(redis_url) as redis:
        quota = Quota(redis)
        assert [await quota.take_turn("C1") for _ in range(10)] == [0] * 10

        quota.note_throttled("C1")
        waits = [await quota.take_turn("C1") for _ in range(10)]

        assert waits[-1] > waits[0]
        assert await quota.take_turn("C2") == 0
