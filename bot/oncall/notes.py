"""A channel's notes."""

from bot.services import Services


async def briefing(services: Services, channel: str) -> str:
    """The channel's notes, as its agents are told them."""
    return ""
