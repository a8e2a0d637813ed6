"""The minor units of currencies, by ISO 4217."""

from functools import cache


@cache
def minor_unit(currency: str) -> int | None:
    """How many decimals it has; None if it is unknown, or no money."""
    from iso4217 import Currency  # it parses its table on import, which most commands never need

    try:
        return Currency(currency).exponent
    except ValueError:
        return None


@cache
def decimals_of(currency: str) -> int:
    """Amounts are stored with two decimals, which an already published book in any other currency keeps."""
    return 0 if minor_unit(currency) == 0 else 2
