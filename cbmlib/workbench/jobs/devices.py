"""Carry out one piece of training on a worker's own device, and turn a fault into a message."""

import threading
from collections.abc import Callable
from typing import TypeVar

import torch

from cbmlib._features.devices import choose_device
from cbmlib.errors import InputError, TrainingError

Result = TypeVar("Result")
# Seeds belong to the whole process, so two runs must never share one at the same time.
_one_at_a_time = threading.Lock()


def attempt_on(
    name: str | torch.device | None, slot: int | None, work: Callable[[torch.device], Result]
) -> Result | str:
    """Workers on one machine have different slots, and so different GPUs."""
    try:
        with _one_at_a_time:
            device = choose_device(name)
            if slot is not None and device == torch.device("cuda"):
                device = torch.device("cuda", slot % torch.cuda.device_count())
            return work(device)
    except (InputError, TrainingError) as error:
        return str(error)
    except Exception as error:  # whatever it was, the other runs go on
        return f"{type(error).__name__}: {error}"
