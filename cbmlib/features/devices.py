"""Which device to compute on, in which precision, and what to say when it runs out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cbmlib.errors import InputError, TrainingError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default CUDA if there is one, then Apple's MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["cuda"] * bool(present) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name is None:
        return torch.device(next(kind for kind in present if ":" not in kind))
    if str(name).replace("mps:0", "mps") not in present:
        raise InputError(f"There is no device {name!r} here. Choose from: {', '.join(present)}.")
    return torch.device(name)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """16-bit arithmetic only where the hardware has it: emulated, it is slower than 32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]  # a T4 is 7, an A100 is 8
        if generation >= 7:
            return torch.float16 if generation == 7 else torch.bfloat16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


@contextmanager
def private_random_state(device: torch.device) -> Iterator[None]:
    """Leave the caller's random numbers as they were, whatever is seeded or drawn inside."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        yield


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without making the host wait for a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def memory_advice(batch_size: int, image_size: int) -> Iterator[None]:
    """Turn running out of memory, on any device, into advice."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        signs = "out of memory", "can't allocate memory", "not enough memory"
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise TrainingError(
            f"Out of memory with batches of {batch_size} images at {image_size} px. Halve "
            "batch_size, lower image_size, take a smaller backbone, or freeze it (frozen=True). "
            "In a notebook, restart the kernel first to free what earlier runs hold."
        ) from error
