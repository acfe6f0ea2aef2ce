"""What a model call costs. genai-prices has the rates; its own arithmetic takes as much CPU as sending the request."""

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from pipelines.events import Usage
from pipelines.tools import Json

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Price = tuple[float, float]  # dollars per million tokens, in and out
SEARCH = 0.01  # dollars
_RATES = ("input_mtok", "cache_write_mtok", "cache_read_mtok", "output_mtok")


def known_price(model: str) -> bool:
    return _listed(model) is not None


def priced(model: str, usage: Json, price: Price | None = None) -> Usage:
    """The usage that Claude reported, with its cost. Tokens are free for a model with no price."""
    fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    written, read = usage.get("cache_creation_input_tokens") or 0, usage.get("cache_read_input_tokens") or 0
    searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    total = fresh + written + read
    rates = [price[0], 1.25 * price[0], 0.1 * price[0], price[1]] if price else _published(model, total)
    cost = sum(count * rate for count, rate in zip((fresh, written, read, output), rates, strict=True)) / 1e6
    return Usage(model=model, input=total, output=output, cost=round(cost + searches * SEARCH, 8))


def _published(model: str, input_tokens: int) -> list[float]:
    listed = _listed(model)
    prices = listed.get_prices(datetime.now(UTC)) if listed else None
    rates = []
    for name in _RATES:
        rate = getattr(prices, name, None)
        passed = [tier.price for tier in getattr(rate, "tiers", ()) if input_tokens > tier.start]
        rates.append(float(passed[-1] if passed else getattr(rate, "base", rate) or 0))
    return rates


@cache
def _listed(model: str) -> "ModelInfo | None":
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id="anthropic").model
    except LookupError:
        return None
