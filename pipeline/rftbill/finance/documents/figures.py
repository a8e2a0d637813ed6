"""How documents write money, time and line items."""

from datetime import datetime
from decimal import Decimal

from rftbill.finance.invoices import hours

ITEM_NAMES = {
    "training": "Training",
    "grader_input": "Grader input",
    "grader_cached_input": "Grader cached input",
    "grader_output": "Grader output",
    "credit": "Credit",
}


def money(amount: Decimal, currency: str) -> str:
    """A price keeps the decimals that it has beyond the cent."""
    decimals = f"{abs(amount):f}".partition(".")[2].rstrip("0")
    figure, sign = f"{abs(amount):,.{max(len(decimals), 2)}f}", "-" * (amount < 0)
    return f"{sign}${figure}" if currency == "USD" else f"{sign}{figure} {currency}"


def seconds(elapsed: Decimal | int) -> str:
    return f"{Decimal(elapsed):,.3f}".rstrip("0").rstrip(".") + " s"


def duration(elapsed: Decimal | int) -> str:
    return f"{hours(elapsed):,} h ({seconds(elapsed)})"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S}"
