"""Frozen, validated values that forgive letter case and name the nearest valid spelling."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from nas_mask.base.errors import UserError, unknown

_NOTHING = {"", "~", "null", "none"}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def plain(name: Any) -> str:
    """The spelling under which names are compared."""
    return re.sub(r"[\s_-]+", "", str(name)).lower()


def is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and plain(value) in _NOTHING)


def pick(kind: str, given: Any, names: Collection[str]) -> str:
    """Returns the one of `names` that `given` spells."""
    wanted = "none" if is_nothing(given) else plain(given)
    for name in names:
        if plain(name) == wanted:
            return name
    raise ValueError(unknown(kind, str(given), names))


def choose(kind: str, given: Any, names: Collection[str]) -> str:
    """`pick` for an argument rather than a field."""
    try:
        return pick(kind, given, names)
    except ValueError as error:
        raise UserError(str(error)) from error


def one_of(kind: str, names: Collection[str]) -> BeforeValidator:
    return BeforeValidator(lambda given: pick(kind, given, names))


def listed(value: Any) -> Any:
    """Lets a list be written as nothing, as one item, or as items between commas."""
    if is_nothing(value):
        return ()
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def seconds(duration: Any) -> float:
    """Reads `90`, `90s`, `30 min` or `1h30m`."""
    text = str(duration).strip().lower()
    part = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*"
    parts = re.findall(part, text)
    units = [unit for _, unit in parts]
    understood = not re.sub(part, "", text) and set(units) <= set(_SECONDS_PER_UNIT)
    if understood and (len(parts) == 1 or all(units)):
        total = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
        if total > 0:
            return total
    raise ValueError(f"'{duration}' is not a duration; write it like 90s, 30m or 1h30m")


Seconds = Annotated[float, BeforeValidator(seconds)]


def _count(given: Any) -> Any:
    """Reads `500k`, `1.5M` and `1e6`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?) ?([km]?)", str(given).strip().lower())
    if not match:
        return given
    return round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]], 6)


Count = Annotated[int, BeforeValidator(_count), Field(gt=0)]


def worded(error: ValidationError) -> str:
    """The first fault, with the nearest valid number where there is one."""
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ")
    if first["type"] not in ("value_error", "missing"):
        cause += f", not {str(first['input'])[:60]!r}"
    if first["type"] == "multiple_of":
        step = first["ctx"]["multiple_of"]
        cause += f"; did you mean {step * max(1, round(float(first['input']) / step))}?"
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    return f"{key}: {cause}" if key else cause


DIGEST_GLOB = "[0-9a-f]" * 16


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def differences(before: Any, now: Any, name: str = "") -> list[str]:
    """Words how two JSON values differ, one entry per changed key."""
    if isinstance(before, dict) and isinstance(now, dict):
        keys = dict.fromkeys([*before, *now])
        prefix = f"{name}." if name else ""
        return [d for k in keys for d in differences(before.get(k), now.get(k), f"{prefix}{k}")]
    return [] if before == now else [f"{name} was {str(before)[:80]} and is now {str(now)[:80]}"]


class Value(BaseModel):
    """Base of everything that users write in YAML and that runs store as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields: dict[str, Any] = {}
        known = cls.model_fields
        for key, value in given.items():
            name = key if key in known else pick("key", key, known)
            if name in fields:
                raise ValueError(f"'{name}' is given twice")
            optional = known[name].default is None
            fields[name] = None if optional and is_nothing(value) else value
        return fields

    @classmethod
    def parse(cls, given: Any, source: object = "") -> Self:
        """Validates `given`; an error names `source`, the key and the cause."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise UserError(f"{source}: {worded(error)}".removeprefix(": ")) from error

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        from nas_mask.base.tables import fields_table

        return fields_table(self.to_json())._repr_html_()

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def replace(self, **changes: Any) -> Self:
        return self.parse({**self.to_json(), **changes})
