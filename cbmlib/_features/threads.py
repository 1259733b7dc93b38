"""Small computations on one thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any

import torch


@contextmanager
def one_thread() -> Iterator[None]:
    """Torch's threads meet after every operation, and spin until the last one arrives.

    On a busy machine one of them is often not running, so each of a thousand small operations can
    cost a whole time slice. On a quiet one, such operations gain little from further threads.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def on_one_thread_if_frozen(step: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a step of the trainer. On frozen features it runs only a method's small layers."""

    @wraps(step)
    def run(trainer: Any, *arguments: Any) -> Any:
        with one_thread() if trainer.train.frozen else nullcontext():
            return step(trainer, *arguments)

    return run
