"""The errors that cbmlib raises on purpose. Each message says how to mend the cause."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


class InputError(ValueError):
    """A setting, table, image or saved model cannot be used as it is."""


class TrainingError(RuntimeError):
    """Training began and could not go on."""


def check_choice(kind: str, name: object, choices: Collection[str | bool]) -> None:
    """Refuse a name that is not among the choices, and point to the nearest one."""
    if isinstance(name, str | bool) and name in choices:
        return
    names = list(map(str, choices))
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def check_share(name: str, value: float) -> None:
    """Refuse a share outside 0..1, such as a percentage."""
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be between 0 and 1 (0.1 means 10%), not {value}.")


def check_count(name: str, count: int) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"{name} must be a whole number, 1 or more, not {count!r}.")
