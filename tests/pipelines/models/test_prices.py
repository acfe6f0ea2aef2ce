import genai_prices
import pytest

from pipelines.models.prices import priced


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5", "claude-fable-5-2"])
@pytest.mark.parametrize("fresh", [0, 1_000, 97_000, 97_001, 500_000])
def test_costs_agree_with_the_price_list_on_both_sides_of_a_tier(model, fresh):
    cached = {"cache_creation_input_tokens": 1_000, "cache_read_input_tokens": 2_000}
    usage = {"input_tokens": fresh, "output_tokens": 700, "server_tool_use": {"web_search_requests": 2}, **cached}
    counts = genai_prices.Usage(
        input_tokens=fresh + 3_000, cache_write_tokens=1_000, cache_read_tokens=2_000, output_tokens=700, web_searches=2
    )

    assert priced(model, usage).cost == pytest.approx(float(genai_prices.calc_price(counts, model).total_price))


def test_a_configured_price_also_sets_the_rates_for_the_cache():
    usage = {
        "input_tokens": 1_000_000,
        "cache_creation_input_tokens": 2_000_000,
        "cache_read_input_tokens": 10_000_000,
        "output_tokens": 100_000,
    }
    assert priced("claude-sonnet-5-6", usage, (2, 10)).cost == 2 + 5 + 2 + 1


def test_a_model_with_no_price_costs_only_its_searches():
    usage = {"input_tokens": 1_000, "output_tokens": 700, "server_tool_use": {"web_search_requests": 2}}
    assert priced("private-model", usage).cost == 0.02
