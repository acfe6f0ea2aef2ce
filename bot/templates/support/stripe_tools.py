"""Stripe takes forms and not JSON, so its one write is a function instead of an `http` tool."""

import os
from typing import Annotated

import httpx2
from pydantic import Field

from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError

REFUNDS = "https://api.stripe.com/v1/refunds"


async def refund(charge: str, amount: Annotated[int, Field(ge=1)], context: ToolContext) -> str:
    """Refund all or part of a charge.

    Args:
        charge: The charge's id.
        amount: How much, in the smallest unit of the charge's currency, such as cents.
    """
    headers = {"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}", "Idempotency-Key": context.call_id}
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
