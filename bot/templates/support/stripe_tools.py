"""Charges and refunds. They are not `http` tools, because Stripe takes forms and gives long answers."""

import os
from datetime import UTC, datetime
from typing import Annotated, Any

import httpx2
from pydantic import Field

from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError

CHARGES = "https://api.stripe.com/v1/charges"
REFUNDS = "https://api.stripe.com/v1/refunds"

# The currencies whose smallest unit, in Stripe's API, is not a hundredth.
NO_DECIMALS = {"bif", "clp", "djf", "gnf", "jpy", "kmf", "krw", "mga", "pyg", "rwf", "vnd", "vuv", "xaf", "xof", "xpf"}
THREE_DECIMALS = {"bhd", "jod", "kwd", "omr", "tnd"}


async def charges(customer: Annotated[str, Field(pattern=r"^cus_\w+$")], older_than: str | None = None) -> str:
    """List a customer's charges, newest first and 100 at a time, with how much of each has been refunded.

    Args:
        customer: The customer's id.
        older_than: A charge's id, to list the ones before it.
    """
    query = {"customer": customer, "limit": 100} | ({"starting_after": older_than} if older_than else {})
    page = await _get(CHARGES, query)
    lines = [f"{found['id']}: amount {found['amount']}, {_describe(found)}" for found in page["data"]]
    if page["has_more"]:
        lines.append(f"There are older charges. To list them, set older_than to {page['data'][-1]['id']}.")
    return "\n".join(lines) or "This customer has no charges."


async def charge_state(charge: Annotated[str, Field(pattern=r"^\w+$")], amount: int) -> str:
    """Describe a charge as it is before a refund.

    Args:
        charge: The charge's id.
        amount: The refund, in the smallest unit of the charge's currency.
    """
    found = await _get(f"{CHARGES}/{charge}", {})
    currency = found["currency"]
    state = _describe(found)
    if currency in NO_DECIMALS | THREE_DECIMALS:  # the card's title shows every amount as hundredths
        return f"This refund is really {_money(amount, currency)}. The charge: {state}"
    return state


async def refund(charge: str, amount: Annotated[int, Field(ge=1)], context: ToolContext) -> str:
    """Refund all or part of a charge.

    Args:
        charge: The charge's id.
        amount: How much, in the smallest unit of the charge's currency, such as cents.
    """
    # Stripe forgets an idempotency key after a day, and `Run again` can come later. So each refund names its call.
    earlier = await _get(REFUNDS, {"charge": charge, "limit": 100})
    for found in earlier["data"]:
        if found["metadata"].get("touchline_call") == context.call_id:
            return f"An earlier attempt made this refund: {found['id']}, which is {found['status']}."

    form = {"charge": charge, "amount": amount, "metadata[touchline_call]": context.call_id}
    headers = _authorization() | {"Idempotency-Key": context.call_id}
    try:
        async with httpx2.AsyncClient(timeout=60) as client:
            response = await client.post(REFUNDS, data=form, headers=headers)
    except httpx2.TransportError as error:
        raise OutcomeUnknownError("Stripe did not answer.") from error
    if response.is_server_error:
        raise OutcomeUnknownError(f"Stripe failed with HTTP {response.status_code}.")
    if not response.is_success:
        raise ToolError(response.text)
    return response.text


async def _get(url: str, query: dict[str, Any]) -> Any:
    try:
        async with httpx2.AsyncClient(timeout=60) as client:
            response = await client.get(url, params=query, headers=_authorization())
    except httpx2.TransportError as error:
        raise ToolError("Stripe did not answer, and nothing was changed.") from error
    if not response.is_success:
        raise ToolError(f"Stripe answered HTTP {response.status_code}, and nothing was changed.")
    return response.json()


def _describe(charge: dict[str, Any]) -> str:
    currency = charge["currency"]
    day = datetime.fromtimestamp(charge["created"], UTC).date()
    facts = [
        f"{_money(charge['amount'], currency)} on {day}",
        charge["status"],
        f"{_money(charge['amount_refunded'], currency)} refunded so far",
        "DISPUTED" if charge["disputed"] else "not disputed",
        charge["billing_details"]["email"] or charge["customer"] or "no customer",
    ]
    return ", ".join(facts)


def _authorization() -> dict[str, str]:
    return {"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}"}


def _money(amount: int, currency: str) -> str:
    decimals = 2
    if currency in NO_DECIMALS:
        decimals = 0
    elif currency in THREE_DECIMALS:
        decimals = 3
    return f"{amount / 10**decimals:,.{decimals}f} {currency.upper()}"
