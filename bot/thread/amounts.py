"""Amounts of money and the like. They are decimals throughout, so that a total is exact."""

from decimal import Decimal, InvalidOperation


def as_number(value: object) -> Decimal | None:
    """An argument as a finite number, if it is one. A Python tool's `Decimal` is held as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < 400 else None


def show_amount(number: Decimal | float, *, as_cents: bool = False) -> str:
    """It has no separators, because "1,250" reads as one and a quarter in much of the world."""
    sign, digits, exponent = Decimal(str(number)).as_tuple()
    assert isinstance(exponent, int)
    shifted = Decimal((sign, digits, exponent - 2 if as_cents else exponent))  # unlike division, this never rounds
    whole, _, fraction = f"{shifted:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(2 if as_cents else 0, "0")
    return f"{whole}.{fraction}" if fraction else whole
