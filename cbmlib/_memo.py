"""What the folds of one study share. Outside a study, nothing is remembered."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_memo: ContextVar[dict[Hashable, Any] | None] = ContextVar("memo", default=None)


@contextmanager
def one_study() -> Iterator[None]:
    """Inside, image files and frozen weights are taken to stay as they are."""
    token = _memo.set(_memo.get() or {"start": time.time_ns()})
    try:
        yield
    finally:
        _memo.reset(token)


def remembered(key: Hashable, compute: Callable[[], _Value]) -> _Value:
    memo = _memo.get()
    if memo is None:
        return compute()
    if key not in memo:
        memo[key] = compute()
    return memo[key]


def start_of_study() -> int:
    """In nanoseconds. Outside a study, it is now."""
    return remembered("start", time.time_ns)
