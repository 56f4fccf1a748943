"""The width and height of a network's input."""

import re
from typing import Any, NamedTuple

from pydantic_core import core_schema

from nas_mask.base.errors import UserError

MAX_STRIDE = 32
SMALLEST_SIDE, LARGEST_SIDE = 64, 16384

Size = int | str  # as users write it and JSON holds it: 320, or "448x256"


class InputShape(NamedTuple):
    width: int
    height: int

    @classmethod
    def parse(cls, given: Any) -> "InputShape":
        """Reads `320`, `448x256` or a (width, height) pair."""
        try:
            return cls._validate(given)
        except ValueError as error:
            raise UserError(f"size: {error}") from error

    @classmethod
    def _validate(cls, given: Any) -> "InputShape":
        text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        match = re.fullmatch(r"(\d{1,9})(?:\.0*)?(?:\s*[xX\u00d7]\s*(\d{1,9}))?", text.strip())
        if not match:
            raise ValueError(f"'{text[:60]}' is not a size; write it like 320 or 448x256")
        shape = cls(int(match[1]), int(match[2] or match[1]))
        rounded = (MAX_STRIDE * round(side / MAX_STRIDE) for side in shape)
        nearest = cls(*(min(LARGEST_SIDE, max(SMALLEST_SIDE, side)) for side in rounded))
        if shape != nearest:
            raise ValueError(
                f"sides must be multiples of {MAX_STRIDE} from {SMALLEST_SIDE} to {LARGEST_SIDE}, "
                f"not {shape}; did you mean {nearest}?"
            )
        return shape

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        as_json = core_schema.plain_serializer_function_ser_schema(cls.to_json)
        return core_schema.no_info_plain_validator_function(cls._validate, serialization=as_json)

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def chw(self) -> tuple[int, int, int]:
        """The shape of one input tensor."""
        return 3, self.height, self.width

    def to_json(self) -> Size:
        return self.width if self.width == self.height else f"{self.width}x{self.height}"

    def __str__(self) -> str:
        return str(self.to_json())
