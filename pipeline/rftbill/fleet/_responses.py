"""Finds the usage, the model and the service tier in a provider's or a framework's whole response."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

_USAGE = "usage", "usage_metadata", "usageMetadata", "meta"  # the last is Cohere's first API
_MODEL = (
    *("model", "model_version", "modelVersion", "model_name"),
    *("response_metadata.model_name", "response_metadata.model"),  # LangChain
)
_TIER = (
    *("service_tier", "serviceTier.type"),  # the second is Bedrock's
    *("response_metadata.service_tier", "provider_details.service_tier"),
)
# What LangChain and Pydantic AI leave out of their own usage objects, and where they keep it.
_LEFT_OUT = "service_tier", "speed", "inference_geo", "traffic_type", "server_tool_use"
_KEPT_IN = "response_metadata.usage", "provider_details"
# A response with no usage, such as a stream's first chunk, must not be sent as one: it has a customer's text.
_OF_A_RESPONSE = "choices", "candidates", "content", "delta", "message", "output", "response", "text"
_ABSENT = object()


def call_fields(given: object, model: str | None, service_tier: str | None) -> dict[str, Any]:
    """A `grader_usage` event's `usage`, `model` and `service_tier`. `given` may be the usage alone."""
    if not _has(given, (*_USAGE, *_OF_A_RESPONSE)):
        return {"usage": _whole(given), "model": model, "service_tier": service_tier}
    usage = _whole(_first(given, *_USAGE))
    if isinstance(usage, Mapping):
        left_out = {name: _first(given, *(f"{place}.{name}" for place in _KEPT_IN)) for name in _LEFT_OUT}
        usage = {name: value for name, value in left_out.items() if value} | dict(usage)
    # The tier that was served beats the one asked for. But OpenAI's batches are no tier of their responses.
    tier = service_tier if service_tier == "batch" else _first(given, *_TIER) or service_tier
    return {"usage": usage, "model": model or _first(given, *_MODEL), "service_tier": tier}


def _whole(usage: Any) -> Any:
    """Pydantic AI's dataclass has more counts than it has fields."""
    is_dataclass = not _lacks(usage, ["__dataclass_fields__"]) and hasattr(usage, "__dataclass_fields__")
    return vars(usage) if is_dataclass and hasattr(usage, "__dict__") else usage


def _has(value: object, names: Collection[str]) -> bool:
    return not _lacks(value, names) and any(_field(value, name) is not _ABSENT for name in names)


def _first(response: object, *paths: str) -> Any:
    for path in paths:
        value = response
        for name in path.split("."):
            if (value := _field(value, name)) is _ABSENT:
                break
        if value is not _ABSENT and value is not None and value != "":
            return value
    return None


def _field(value: object, name: str) -> object:
    if _lacks(value, [name]):
        return _ABSENT
    return value.get(name, _ABSENT) if isinstance(value, Mapping) else getattr(value, name, _ABSENT)


def _lacks(value: Any, names: Collection[str]) -> bool:
    """True only if it surely has none of them. A pydantic model takes microseconds to deny each one."""
    kind: type = type(value)
    return (
        (declared := _declared(kind)) is not None
        and declared.isdisjoint(names)
        and value.__dict__.keys().isdisjoint(names)
        and (value.__pydantic_extra__ or {}).keys().isdisjoint(names)
    )


@lru_cache(maxsize=256)
def _declared(kind: Any) -> frozenset[str] | None:
    """A pydantic model's class attributes. None for any class that has its own way to look a name up."""
    ways = ("__getattr__", "__getattribute__")
    is_plain = all(getattr(kind, way, None) is getattr(BaseModel, way) for way in ways)
    return frozenset(dir(kind)) if is_plain and not issubclass(kind, Mapping) else None
