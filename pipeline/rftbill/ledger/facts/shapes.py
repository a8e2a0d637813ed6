"""Reads a grader call by what `read_usage` did with an earlier usage object of the same shape.

Providers send few shapes. `read_usage` is run once on traced numbers, and its tests and sums become a rule.
An object of that shape that passes the same tests would take the same way through the reader, so the rule
gives its call. A shape's rules are compiled into one expression. Nothing here knows what a field means.
"""

from collections.abc import Callable
from contextlib import suppress
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Raw, defstruct, json
from msgspec.structs import astuple

from rftbill.events._fields import MOST_TOKENS
from rftbill.events._tracing import Traced, TracedInt
from rftbill.events._usage import read_usage
from rftbill.ledger.facts.calls import Call, call_with

Count = Annotated[int, Meta(ge=0, le=MOST_TOKENS)]
_Shape = tuple[str | None, bytes]  # the event's tier, and the object's text without its digits
_DIGITS = b"0123456789"
_MOST_SHAPES, _MOST_RULES = 512, 16
_MOST_BYTES, _MOST_OBJECTS = 2000, 16  # of a shape that is learnt
# Learning costs as much as dozens of readings, so it is tried only at these counts of a shape's misses.
_LEARN_AT = 32, 256, 4096
_misses: dict[_Shape, int] = {}


class _Rule(NamedTuple):
    tests: list[tuple[str, bool]]  # in the reader's order, each with its outcome
    call: str
    names: dict[str, object]  # those in `call`


# Each one's decoder, what its rules compile to, and the rules.
_shapes: dict[_Shape, tuple[Callable[[Raw], Any], Callable[[Any, str], Call | None], list[_Rule]]] = {}


def known_call(model: str, usage: Raw, tier: str | None) -> Call | None:
    """None unless a rule fits."""
    try:
        decode, read, _ = _shapes[tier, bytes(usage).translate(None, _DIGITS)]
        return read(decode(usage), model)
    except (KeyError, ValueError):
        return None


def read_call(model: str, usage: Raw, tier: str | None) -> Call:
    """By `read_usage`, whose ValueError it raises. It may learn a rule for the next time."""
    given, text = json.decode(usage, type=dict), bytes(usage).translate(None, _DIGITS)
    call, shape = call_with(model, read_usage(given), tier or ""), (tier, text)
    if len(_misses) >= _MOST_SHAPES:
        _misses.clear()
    misses = _misses[shape] = _misses.get(shape, 0) + 1
    if misses in _LEARN_AT and len(text) <= _MOST_BYTES and text.count(b"{") <= _MOST_OBJECTS:
        with suppress(TypeError, ValueError):  # it cannot be traced, or msgspec cannot describe it
            _learn(shape, given, usage)
    return call


def _learn(shape: _Shape, given: dict[str, Any], usage: Raw) -> None:
    tests: dict[str, bool] = {}
    kind, traced = _trace(given, "u", tests)
    ensured = len(tests)
    call = call_with("", read_usage(traced), shape[0] or "")
    if len(_shapes) >= _MOST_SHAPES:
        _shapes.clear()
    decode, _, rules = _shapes.get(shape) or (json.Decoder(kind).decode, None, [])
    # Its names and labels may differ from the shape's in their digits, and then the fields' numbers may too.
    if len(rules) < _MOST_RULES and json.encode(decode(usage)) == json.encode(given):
        # No text of the sender's is in the source: fields go by number, and the variant by name.
        form, variant = type(call).__name__, f"variant{len(rules)}"
        source = f"{form}(model, {_source(astuple(call)[1:], variant)})"
        rule = _Rule(list(tests.items())[ensured:], source, {form: type(call), variant: call.variant})
        rules = [*rules, rule]
        names = {name: value for one in rules for name, value in one.names.items()}
        _shapes[shape] = decode, eval(f"lambda u, model: {_choice(rules)} or None", names), rules
        _misses[shape] = 0


def _choice(rules: list[_Rule], first: int = 0) -> str:
    """Makes each test from `first` on only once. It is false for an object that takes no rule's way."""
    shared: list[str] = []
    for number, (test, outcome) in enumerate(rules[0].tests[first:], first):
        yes = [rule for rule in rules if rule.tests[number : number + 1] == [(test, True)]]
        no = [rule for rule in rules if rule.tests[number : number + 1] == [(test, False)]]
        if yes and no:
            fork = f"({_choice(yes, number + 1)} if {test} else {_choice(no, number + 1)})"
            return " and ".join([*shared, fork])
        rules = yes or no
        shared.append(test if outcome else f"not {test}")
    return " and ".join([*shared, rules[0].call])


def _trace(value: Any, source: str, tests: dict[str, bool]) -> tuple[Any, Any]:
    """The type that decodes only what is shaped as `value`, and `value` with its numbers traced."""
    if type(value) is dict:
        names = {f"f{number}": name for number, name in enumerate(value)}
        inner = {field: _trace(value[name], f"{source}.{field}", tests) for field, name in names.items()}
        fields = [(field, kind) for field, (kind, _) in inner.items()]
        kind = defstruct("Shape", fields, rename=names, forbid_unknown_fields=True, gc=False)
        return kind, {names[field]: traced for field, (_, traced) in inner.items()}
    if type(value) is list:
        entries = [_trace(entry, f"{source}[{number}]", tests) for number, entry in enumerate(value)]
        return GenericAlias(tuple, tuple(kind for kind, _ in entries)), [traced for _, traced in entries]
    if type(value) is int:
        tests |= {f"{source} >= 0": True, f"{source} <= {MOST_TOKENS}": True}  # the decoder ensures these
        return Count, TracedInt(source, value, tests)
    if type(value) is float:
        return float, Traced(source, value, tests)
    return Literal[value] if type(value) is str else type(value), value


def _source(value: Any, variant: str) -> str:
    if type(value) is tuple:
        return "".join(f"({_source(part, variant)})," for part in value)
    return value.source if isinstance(value, Traced) else variant if type(value) is str else f"{value:d}"
