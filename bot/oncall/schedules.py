"""Runs that the clock starts."""

from bot.services import Services
from bot.threads.workers import Workers


async def start(services: Services, workers: Workers) -> None:
    """Register the task that fires schedules, and book those of the config."""
