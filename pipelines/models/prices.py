"""What a model call costs.

genai-prices has the rates and does the arithmetic. It is slow to load, so it is imported only where it is used.
"""

import re
import runpy
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from pipelines.events import Usage
from pipelines.models.providers import ANTHROPIC, PROVIDERS, Provider
from pipelines.tools.base import Json

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice

Price = tuple[float, float]  # dollars per million tokens, in and out

_DOLLARS_PER_SEARCH = 0.01  # A search costs this much even when the model is not on the price list.
# A configured price has no rates for the cache, so they are taken as Anthropic's usual multiples of the input rate.
_CACHE_WRITE_FACTOR = Decimal("1.25")
_CACHE_READ_FACTOR = Decimal("0.1")
_REGIONAL_FACTOR = Decimal("1.1")  # The list has only the rates of Vertex's global endpoint, and the others cost more.
_NAME_WITHIN_ID = re.compile(r"claude-[a-z]+(-\d{1,2}\b)+")


def known_price(model: str, provider: Provider = ANTHROPIC) -> bool:
    """Whether the price list has this model."""
    return _find_model(model, provider) is not None


def priced(
    model: str, usage: Json, price: Price | None = None, provider: Provider = ANTHROPIC, is_regional: bool = False
) -> Usage:
    """The usage that Claude reported, with its cost. Tokens are free for a model with no price."""
    import genai_prices

    uncached = usage.get("input_tokens") or 0
    cache_write = usage.get("cache_creation_input_tokens") or 0
    cache_read = usage.get("cache_read_input_tokens") or 0
    output = usage.get("output_tokens") or 0
    server_tools = usage.get("server_tool_use") or {}
    searches = server_tools.get("web_search_requests") or 0

    total_input = uncached + cache_write + cache_read
    tokens = genai_prices.Usage(
        input_tokens=total_input, cache_write_tokens=cache_write, cache_read_tokens=cache_read, output_tokens=output
    )
    rates = _configured_rates(price) if price else _published_rates(model, provider)
    token_cost = rates.calc_price(tokens)["total_price"] if rates else Decimal(0)
    if is_regional and not price:
        token_cost *= _REGIONAL_FACTOR
    cost = float(token_cost) + searches * _DOLLARS_PER_SEARCH
    return Usage(model=model, input=total_input, output=output, cost=round(cost, 8))


def _configured_rates(price: Price) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    input_rate, output_rate = (Decimal(str(rate)) for rate in price)
    return ModelPrice(
        input_mtok=input_rate,
        cache_write_mtok=_CACHE_WRITE_FACTOR * input_rate,
        cache_read_mtok=_CACHE_READ_FACTOR * input_rate,
        output_mtok=output_rate,
    )


def _published_rates(model: str, provider: Provider) -> "ModelPrice | None":
    info = _find_model(model, provider)
    return info.get_prices(datetime.now(UTC)) if info else None


def _find_model(model: str, provider: Provider) -> "ModelInfo | None":
    """A model that a cloud's list lacks is priced as at Anthropic, if its id holds its name."""
    info = _look_up(provider.model_id(model), provider.price_list)
    if info or provider.price_list == ANTHROPIC.price_list:
        return info
    name = _NAME_WITHIN_ID.search(model)
    return _look_up(name[0], ANTHROPIC.price_list) if name else None


@cache
def _look_up(model: str, price_list: str) -> "ModelInfo | None":
    try:
        _, info = _price_lists().find_provider_model(model, None, price_list, None)
    except LookupError:
        return None
    return info


@cache
def _price_lists() -> "DataSnapshot":
    """The lists of those who serve Claude. An import would keep every other provider's too, which take 7 MB."""
    from genai_prices.data_snapshot import DataSnapshot

    wanted = {provider.price_list for provider in PROVIDERS.values()}
    everyone = runpy.run_module("genai_prices.data")["providers"]
    return DataSnapshot([each for each in everyone if each.id in wanted], from_auto_update=False)
