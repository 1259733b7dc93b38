"""Settings that check themselves when they are made."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from cbmlib.errors import InputError, check_choice

_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
}


def number(default: float | None, low: float = 0, high: float = math.inf) -> Any:
    """A setting with bounds. It is whole if its default is, and optional if that is None."""
    return field(default=default, metadata={"bounds": (low, high)})


def choice(*names: str | bool) -> Any:
    """A setting that is one of several names, by default the first."""
    return field(default=names[0], metadata={"choices": names})


def boxes(text: str) -> list[list[float]]:
    """Parse "x0 y0 x1 y1", in shares of an image's sides. Semicolons separate several boxes."""
    parts = [part.replace(",", " ").split() for part in str(text).split(";") if part.strip()]
    try:
        found = [[float(number) for number in part] for part in parts]
        if all(0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1 for x0, y0, x1, y1 in found):
            return found
    except ValueError:
        pass
    raise InputError(
        f'{text!r} is no box. Give "x0 y0 x1 y1" as text, in shares of the image from 0 to 1: '
        '"0 0 1 0.1" is its top tenth.'
    )


@dataclass(frozen=True)
class Settings:
    """Base of all settings: each field is checked against its default's type and its bounds."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            name = setting.name
            value = getattr(self, setting.name)
            if "choices" in setting.metadata:
                check_choice(name, value, setting.metadata["choices"])
                continue
            if "parse" in setting.metadata:
                setting.metadata["parse"](value)
                continue
            if setting.default is None and value in (None, "none"):  # TOML has no None
                object.__setattr__(self, name, None)
                continue
            kind: Any = float if setting.default is None else type(setting.default)
            accepted, in_words = _KINDS[kind]
            low, high = setting.metadata.get("bounds", (0, 1))
            if not isinstance(value, accepted) or not low <= value <= high:
                span = f" of at least {low}" if high == math.inf else f" from {low} to {high}"
                wanted = in_words if kind is bool else in_words + span
                raise InputError(f"The setting {name} must be {wanted}, not {value!r}.")
            object.__setattr__(self, name, kind(value))  # a NumPy number would not go into JSON
