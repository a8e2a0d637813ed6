"""Times are Unix milliseconds, and money is exact. All rounding happens here."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

DAY_MS = 86_400_000
NEVER = 2**62  # later than any time and above any step, so that facts merge by `min`
_UNIX_ZERO = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_HUNDREDTH, _THOUSANDTH = Decimal("0.01"), Decimal("0.001")
ZERO, _NO_SECONDS = Decimal("0.00"), Decimal("0.000")


def half_up(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)


def cost(quantity: int, unit_price: Decimal, per: int, decimals: int = 2) -> Decimal:
    """What `quantity` costs at `unit_price` for every `per` units, to 2 or 0 decimals, written with 2."""
    numerator, denominator, minor_unit = _in_minor_units(unit_price, per, decimals)
    return minor_unit * half_up(quantity * numerator, denominator)


@lru_cache(maxsize=4096)
def _in_minor_units(unit_price: Decimal, per: int, decimals: int) -> tuple[int, int, Decimal]:
    """The price of one, as a fraction of the minor unit, and that unit."""
    numerator, denominator = unit_price.as_integer_ratio()
    return numerator * 10**decimals, per * denominator, _HUNDREDTH * 10 ** (2 - decimals)


def plain_price(price: Decimal) -> Decimal:
    """One spelling for each price, with at least two decimals, so that 100 and 100.0 are the same line."""
    cents = price.quantize(_HUNDREDTH)
    return abs(cents if cents == price else price.normalize())


def to_datetime(at_ms: int) -> datetime:
    return _UNIX_ZERO + _MILLISECOND * at_ms


def datetime_or_none(at_ms: int) -> datetime | None:
    return None if at_ms == NEVER else to_datetime(at_ms)


def to_ms(moment: datetime) -> int:
    return (moment - _UNIX_ZERO) // _MILLISECOND


def to_seconds(elapsed_ms: int) -> Decimal:
    return _THOUSANDTH * elapsed_ms if elapsed_ms else _NO_SECONDS


def hours(seconds: int | Decimal) -> Decimal:
    """To two decimals. A half goes away from zero, so that a refund mirrors its charge."""
    hundredths = half_up(abs(int(seconds * 1000)), 36_000)
    return Decimal(-hundredths if seconds < 0 else hundredths).scaleb(-2)
