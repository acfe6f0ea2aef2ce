"""The switch with which an operator holds every write."""

import time

from bot.storage import keys
from bot.storage.database import Database


async def is_paused(database: Database) -> bool:
    return bool(await database.call("EXISTS", keys.PAUSED))


async def set_paused(database: Database, paused: bool) -> None:
    if paused:
        await database.call("SET", keys.PAUSED, time.time())
    else:
        await database.call("DEL", keys.PAUSED)
