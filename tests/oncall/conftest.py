import pytest

from bot.storage import database


@pytest.fixture
async def store(world):
    """The test's own connection to the world's Redis."""
    async with database.connect(world.redis.url) as store:
        await store.require_durability(allow_volatile=False)
        yield store
