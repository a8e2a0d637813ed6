"""The field types of the wire contract. Each refusal is worded here, once."""

import re
import sys
from dataclasses import dataclass
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from rftbill.ids import ID_PATTERN

CorePhase = Literal["rollout", "grading", "update", "validation"]
FreePhase = Literal[
    "dataset_validation",
    "safety_checks",
    "queued",
    "downloading",
    "rendering",
    "checkpointing",
    "safety_evaluation",
]
CORE_PHASES: tuple[CorePhase, ...] = get_args(CorePhase)
FREE_PHASES: tuple[FreePhase, ...] = get_args(FreePhase)

MAX_RECORD_BYTES = 64 * 1024
MOST_TOKENS = 10**12
LONGEST_SECONDS = 30 * 86_400
YEAR_2000, YEAR_2100 = 946_684_800, 4_102_444_800
MODEL_PATTERN = r"^[A-Za-z0-9/][A-Za-z0-9_.:/@-]{0,199}$"
LABEL_PATTERN = r"^[^\x00-\x1f\x7f]{1,100}$"
SERVING_PATTERN = r"^[A-Za-z0-9_-]{1,20}$"  # of a grader call's `speed` and `inference_geo`
_RFC_3339 = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}:?[0-9]{2})$"
)


def milliseconds(seconds: float) -> int:
    """`at` and `seconds` count to the nearest millisecond."""
    return int(seconds * 1000 + 0.5)


@dataclass(frozen=True)
class _Must:
    """Replaces pydantic's complaints about a type, one for each branch of a union, with one cause."""

    cause: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        if schema["type"] == "union":
            # The usual spelling comes first, and costs no Python call.
            schema = core_schema.union_schema(schema["choices"], mode="left_to_right")
        return core_schema.custom_error_schema(schema, "contract", custom_error_message=f"must {self.cause}")


def _exactly_whole(number: float) -> int:
    if not number.is_integer():
        raise ValueError
    return int(number)


def _whole(least: int, power: int) -> Any:
    bounds = Field(strict=True, ge=least, le=10**power)
    return Annotated[
        Annotated[int, bounds]
        | Annotated[float, bounds, Field(multiple_of=1), AfterValidator(_exactly_whole)],
        _Must(f"be a whole number from {least} to 10^{power}"),
    ]


def _thousandths(number: float) -> float:
    if round(number, 3) != number:
        raise ValueError
    return int(number) if number == int(number) else number  # 8.0 and 8 must be one fact, with one hash


def _unix_seconds(text: str) -> float:
    if text[17:19] == "60":  # a leap second, which RFC 3339 allows and `datetime` does not
        return _unix_seconds(f"{text[:17]}59{text[19:]}") + 1
    if sys.version_info < (3, 11):  # the client runs on 3.10, which reads only its own spelling
        fraction, offset = re.findall(r"\.?(\d*)(.+)", text[19:].upper().replace("Z", "+00:00"))[0]
        text = f"{text[:19]}.{fraction[:6]:0<6}{offset[:3]}:{offset[-2:]}"
    # Half a microsecond more, so that a float just below a written half millisecond still rounds up.
    seconds = milliseconds(datetime.fromisoformat(text.upper()).timestamp() + 5e-7) / 1000
    if not YEAR_2000 <= seconds < YEAR_2100:
        raise ValueError
    return seconds


Id = Annotated[
    str,
    Field(strict=True, pattern=ID_PATTERN),
    _Must("be 1 to 200 of A-Z a-z 0-9 _ . : / -, starting with a letter or digit"),
]
GraderModel = Annotated[
    str,
    Field(strict=True, pattern=MODEL_PATTERN),
    _Must("be 1 to 200 of A-Z a-z 0-9 _ . : / @ -, starting with a letter, a digit or /"),
]
UsageId = Annotated[
    str, Field(strict=True, min_length=1, max_length=1024), _Must("be text of 1 to 1,024 characters")
]
Label = Annotated[str, Field(strict=True, pattern=LABEL_PATTERN), _Must("be one line of 1 to 100 characters")]
Text = Annotated[str, Field(strict=True), _Must("be text")]
Seconds = Annotated[
    float,
    Field(strict=True, ge=0, le=LONGEST_SECONDS, allow_inf_nan=False),
    _Must("be a finite number of seconds from 0 to 30 days"),
]
GpuCount = Annotated[
    float,
    Field(strict=True, ge=0, le=10**6, allow_inf_nan=False),
    AfterValidator(_thousandths),
    _Must("be a number from 0 to 10^6, with at most three decimals"),
]
Dollars = Annotated[
    Decimal,
    Field(ge=0, le=10**12),
    # Rounded, since refusing a creation would hold the job. And ClickHouse cannot read 0e50.
    AfterValidator(lambda amount: amount.quantize(Decimal("0.01"), ROUND_HALF_UP)),
    _Must("be an amount from 0 to 10^12"),
]

# These are plain numbers once read. A type checker sees that, and pydantic sees the spellings allowed.
if TYPE_CHECKING:
    Time = float
    AttemptNumber = int
    AttemptOrZero = int
    StepNumber = int
    TokenCount = int
else:
    Time = Annotated[
        Annotated[float, Field(strict=True, ge=YEAR_2000, lt=YEAR_2100, allow_inf_nan=False)]
        | Annotated[str, Field(strict=True, pattern=_RFC_3339), AfterValidator(_unix_seconds)],
        _Must("be RFC 3339 with an offset, or Unix seconds (not milliseconds), in the years 2000 to 2099"),
    ]
    AttemptNumber = _whole(1, 12)
    AttemptOrZero = StepNumber = TokenCount = _whole(0, 12)
