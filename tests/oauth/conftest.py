import pytest

from tests.support.oauth_server import Tracker


@pytest.fixture
async def tracker():
    async with Tracker() as tracker:
        yield tracker


@pytest.fixture
async def database(database):
    await database.require_durability(allow_volatile=False)  # as `serve` does, to learn how to wait for a write
    return database
