"""What a model call costs.

The rates come from genai-prices, but the multiplication is done here. The library validates the whole price on every
call, which takes 0.2 to 0.3 ms of CPU against 0.01 ms for this file, and would add about 5% to a typical run.
`tests/pipelines/test_prices.py` checks that the two give the same results.
"""

from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pipelines.events import Usage
from pipelines.tools import Json

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

Price = tuple[float, float]  # dollars per million tokens, in and out

_DOLLARS_PER_SEARCH = 0.01
# A configured price has no rates for the cache, so they are taken as Anthropic's usual multiples of the input rate.
_CACHE_WRITE_FACTOR = 1.25
_CACHE_READ_FACTOR = 0.1


class _Rates(NamedTuple):
    """Dollars per million tokens of each kind."""

    input: float = 0
    cache_write: float = 0
    cache_read: float = 0
    output: float = 0


def known_price(model: str) -> bool:
    """Whether the price list has this model."""
    return _find_model(model) is not None


def priced(model: str, usage: Json, price: Price | None = None) -> Usage:
    """The usage that Claude reported, with its cost. Tokens are free for a model with no price."""
    uncached = usage.get("input_tokens") or 0
    cache_write = usage.get("cache_creation_input_tokens") or 0
    cache_read = usage.get("cache_read_input_tokens") or 0
    output = usage.get("output_tokens") or 0
    server_tools = usage.get("server_tool_use") or {}
    searches = server_tools.get("web_search_requests") or 0

    total_input = uncached + cache_write + cache_read
    rates = _configured_rates(price) if price else _published_rates(model, total_input)
    microdollars = (
        uncached * rates.input + cache_write * rates.cache_write + cache_read * rates.cache_read + output * rates.output
    )
    cost = microdollars / 1e6 + searches * _DOLLARS_PER_SEARCH
    return Usage(model=model, input=total_input, output=output, cost=round(cost, 8))


def _configured_rates(price: Price) -> _Rates:
    input_rate, output_rate = price
    return _Rates(
        input=input_rate,
        cache_write=_CACHE_WRITE_FACTOR * input_rate,
        cache_read=_CACHE_READ_FACTOR * input_rate,
        output=output_rate,
    )


def _published_rates(model: str, total_input: int) -> _Rates:
    info = _find_model(model)
    if info is None:
        return _Rates()
    prices = info.get_prices(datetime.now(UTC))
    return _Rates(
        input=_rate(prices.input_mtok, total_input),
        cache_write=_rate(prices.cache_write_mtok, total_input),
        cache_read=_rate(prices.cache_read_mtok, total_input),
        output=_rate(prices.output_mtok, total_input),
    )


def _rate(price: "Decimal | TieredPrices | None", total_input: int) -> float:
    """Where a price has tiers, the size of the input picks one tier, and that rate applies to every token."""
    if price is None:
        return 0
    if isinstance(price, Decimal):
        return float(price)
    for tier in reversed(price.tiers):
        if total_input > tier.start:
            return float(tier.price)
    return float(price.base)


@cache
def _find_model(model: str) -> "ModelInfo | None":
    import genai_prices  # The price list is slow to load, so importing `pipelines` must not load it.

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id="anthropic").model
    except LookupError:
        return None
