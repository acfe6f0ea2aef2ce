"""`touchline pause` and `touchline resume`."""

from bot.storage.database import Database
from bot.storage.pause import is_paused, set_paused


async def pause(database: Database) -> None:
    await set_paused(database, True)
    print("Paused: only reads start, on every replica, until `touchline resume`. Calls under way will finish.")


async def resume(database: Database) -> None:
    was_paused = await is_paused(database)
    await set_paused(database, False)
    print("Resumed: the calls that were held start now." if was_paused else "Nothing was paused.")
