"""What a model call costs."""

from functools import cache
from typing import TYPE_CHECKING

from pipelines.events import Usage
from pipelines.tools import Json

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Price = tuple[float, float]  # dollars per million tokens, in and out


def known_price(model: str) -> bool:
    return _listed(model) is not None


def priced(model: str, usage: Json, price: Price | None = None) -> Usage:
    """The usage that Claude reported, with its cost. That is 0 for a model with no price."""
    fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    written, read = usage.get("cache_creation_input_tokens") or 0, usage.get("cache_read_input_tokens") or 0
    searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    total, cost = fresh + written + read, 0.0
    if price:
        cost = ((fresh + 1.25 * written + 0.1 * read) * price[0] + output * price[1]) / 1e6 + searches / 100
    elif listed := _listed(model):
        from datetime import UTC, datetime

        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=total,
            cache_write_tokens=written,
            cache_read_tokens=read,
            output_tokens=output,
            web_searches=searches,
        )
        cost = float(listed.get_prices(datetime.now(UTC)).calc_price(counts)["total_price"])
    return Usage(model=model, input=total, output=output, cost=round(cost, 8))


@cache
def _listed(model: str) -> "ModelInfo | None":
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id="anthropic").model
    except LookupError:
        return None
