"""A refund and its preview. They are not `http` tools, because Stripe takes forms and a card needs a short text."""

import os
from datetime import UTC, datetime
from typing import Annotated

import httpx2
from pydantic import Field

from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError

CHARGES = "https://api.stripe.com/v1/charges"
REFUNDS = "https://api.stripe.com/v1/refunds"

# The currencies whose smallest unit, in Stripe's API, is not a hundredth.
NO_DECIMALS = {"bif", "clp", "djf", "gnf", "jpy", "kmf", "krw", "mga", "pyg", "rwf", "vnd", "vuv", "xaf", "xof", "xpf"}
THREE_DECIMALS = {"bhd", "jod", "kwd", "omr", "tnd"}


async def charge_state(charge: Annotated[str, Field(pattern=r"^\w+$")], amount: int) -> str:
    """Describe a charge as it is before a refund.

    Args:
        charge: The charge's id.
        amount: The refund, in the smallest unit of the charge's currency.
    """
    async with httpx2.AsyncClient(timeout=60) as client:
        response = await client.get(f"{CHARGES}/{charge}", headers=_authorization())
    if not response.is_success:
        raise ToolError(f"Stripe answered HTTP {response.status_code} when asked for this charge.")
    found = response.json()
    currency = found["currency"]
    day = datetime.fromtimestamp(found["created"], UTC).date()
    facts = [
        f"{_money(found['amount'], currency)} on {day}",
        found["status"],
        f"{_money(found['amount_refunded'], currency)} refunded so far",
        "DISPUTED" if found["disputed"] else "not disputed",
        found["billing_details"]["email"] or found["customer"] or "no customer",
    ]
    state = ", ".join(facts)
    if currency in NO_DECIMALS | THREE_DECIMALS:  # the card's title shows every amount as hundredths
        return f"This refund is really {_money(amount, currency)}. The charge: {state}"
    return state


async def refund(charge: str, amount: Annotated[int, Field(ge=1)], context: ToolContext) -> str:
    """Refund all or part of a charge.

    Args:
        charge: The charge's id.
        amount: How much, in the smallest unit of the charge's currency, such as cents.
    """
    headers = _authorization() | {"Idempotency-Key": context.call_id}
    try:
        async with httpx2.AsyncClient(timeout=60) as client:
            response = await client.post(REFUNDS, data={"charge": charge, "amount": amount}, headers=headers)
    except httpx2.TransportError as error:
        raise OutcomeUnknownError("Stripe did not answer.") from error
    if response.is_server_error:
        raise OutcomeUnknownError(f"Stripe failed with HTTP {response.status_code}.")
    if not response.is_success:
        raise ToolError(response.text)
    return response.text


def _authorization() -> dict[str, str]:
    return {"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}"}


def _money(amount: int, currency: str) -> str:
    decimals = 2
    if currency in NO_DECIMALS:
        decimals = 0
    elif currency in THREE_DECIMALS:
        decimals = 3
    return f"{amount / 10**decimals:,.{decimals}f} {currency.upper()}"
