"""Stand-ins for the numbers of a usage object, which note what the reader does with them.

Whatever they cannot note raises a TypeError, so a trace is complete or there is none.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn


def _noting(template: str, apply: Callable[[Any, Any], Any]) -> Callable[["Traced", object], Any]:
    def method(self: "Traced", other: object) -> Any:
        if not isinstance(other, int | float | Traced):
            return NotImplemented
        if apply is operator.add and type(other) is int and not other:
            return self  # the reader adds 0 for each count that is missing
        source, value = (other.source, other.value) if isinstance(other, Traced) else (repr(other), other)
        result = type(self)(template.format(self.source, source), apply(self.value, value), self.tests)
        return bool(result) if type(result.value) is bool else result

    return method


class Traced:
    """`source` is the Python that gives `value`. `tests` gathers the outcome of every test on the way."""

    def __init__(self, source: str, value: float, tests: dict[str, bool]) -> None:
        self.source, self.value, self.tests = source, value, tests

    def __bool__(self) -> bool:
        return self.tests.setdefault(self.source, bool(self.value))

    def __str__(self) -> NoReturn:
        raise TypeError("the digits of a traced number cannot be noted")

    __add__ = __radd__ = _noting("({} + {})", operator.add)
    __sub__ = _noting("({} - {})", operator.sub)
    __rsub__ = _noting("({1} - {0})", lambda own, other: other - own)
    __eq__ = _noting("{} == {}", operator.eq)
    __lt__, __le__ = _noting("{} < {}", operator.lt), _noting("{} <= {}", operator.le)
    __gt__, __ge__ = _noting("{} > {}", operator.gt), _noting("{} >= {}", operator.ge)


class TracedInt(Traced):
    def __round__(self) -> "TracedInt":
        return self
