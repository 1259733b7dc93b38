"""A GPU for machines that have none.

It computes on the CPU, remembers which tensors would be on the GPU, and raises where CUDA or MPS
would. So it finds a tensor on the wrong device, but shows nothing of kernels, numerics or memory.
"""

from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch._dynamo  # an optimiser imports it, which fails once torch is patched
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
T4 = (7, 5)  # Colab's free card, for which "auto" precision is float16
# These take a device, or tensors on two devices, and compute nothing.
UNCHECKED = {"device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "copy_"}


def device_of(tensor):
    """The mark is on the storage, so that views and parameters share it."""
    if tensor.is_sparse:  # it has none; only chapter 3's calls to dhg make one, on the CPU
        return CPU
    return getattr(tensor.untyped_storage(), "pretend_device", CPU)


def tensors_in(*values):
    """This runs for every operation, where torch's own tree_leaves is too slow."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += tensors_in(*value)
        elif isinstance(value, dict):
            found += tensors_in(*value.values())
    return found


class PretendGPU(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.dtypes = set()  # of all that was computed on the GPU

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in UNCHECKED or str(kwargs.get("device")) == "meta":  # which holds no numbers
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name == "pin_memory":
            if self.device.type != "cuda" or device_of(args[0]) != CPU:
                raise RuntimeError("Only a CPU tensor can be pinned, and only for CUDA")
            return args[0].clone()

        # The memo of a deep copy holds what was copied before, from any device.
        inputs = args[:1] if name == "__deepcopy__" else tensors_in(args, kwargs)
        on_gpu = any(device_of(tensor) != CPU for tensor in inputs)
        if kwargs.get("device") is not None:  # it makes a tensor, on the device that is named
            on_gpu = torch.device(kwargs["device"]).type == self.device.type
            kwargs = kwargs | {"device": CPU}
            if name in ("as_tensor", "asarray"):  # which may share memory with their argument
                return self.move("to", function(*args, **kwargs), self.device if on_gpu else CPU)
        elif on_gpu:
            self.check(name, args, kwargs, inputs)
        if on_gpu and kwargs.get("generator") and kwargs["generator"].device == CPU:
            raise RuntimeError(f"Expected a {self.device.type} generator, but found a CPU one")
        result = function(*args, **kwargs)
        return self.mark(result) if on_gpu else result

    def check(self, name, args, kwargs, inputs):
        """Raise if this call, which has an argument on the GPU, would fail there."""
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"Cannot convert a {self.device} tensor to numpy")
        if name in ("quantile", "nanquantile") and self.device.type == "mps":
            raise RuntimeError("Quantiles are reported to be wrong on MPS")
        if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU
            mixed = device_of(args[0]) == CPU and any(
                device_of(index) != CPU for index in tensors_in(args[1])
            )
        else:  # and so may a single number
            mixed = any(device_of(tensor) == CPU and tensor.ndim for tensor in inputs)
        if mixed:
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")

    def mark(self, result):
        for tensor in tensors_in(result):
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                raise TypeError("MPS does not support float64")
            tensor.untyped_storage().pretend_device = self.device
            self.dtypes.add(tensor.dtype)
        return result

    def attribute(self, getter, tensor):
        if tensor.is_meta:
            return getter(tensor)
        name, device = getter.__self__.__name__, device_of(tensor)
        if name == "device":
            return device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{device.type}"
        value = getter(tensor)
        return value if device == CPU else self.mark(value)  # such as its gradient

    def move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        elif args and isinstance(args[0], Tensor):
            args = (device_of(args[0]), args[0].dtype)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        kind = (device or device_of(tensor)).type
        if kind not in ("cpu", self.device.type):
            raise RuntimeError(f"There is no device {device}")
        moved = tensor.to(
            dtype or tensor.dtype,
            copy=copy or kind != device_of(tensor).type,
            memory_format=layout or torch.preserve_format,
        )
        return moved if kind == "cpu" else self.mark(moved)


@contextmanager
def pretend_gpu(kind):
    """Inside, torch has one GPU of this kind: "cuda" or "mps"."""
    autocast, cuda = torch.autocast, kind == "cuda"

    class AutocastOnTheCPU(autocast):
        def __init__(self, device_type, *args, **kwargs):
            super().__init__("cpu", *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", AutocastOnTheCPU)
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        patch.setattr(torch.backends.mps, "is_available", lambda: not cuda)
        patch.setattr(torch.cuda, "is_available", lambda: cuda)
        patch.setattr(torch.cuda, "device_count", lambda: int(cuda))
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: T4)
        patch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75"])
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.cuda, "get_device_name", lambda device=None: "a pretend T4")
        patch.setattr(torch.cuda, "device", nullcontext)
        for module in (torch.cuda, torch.mps):  # the CPU draws all the random numbers
            patch.setattr(module, "manual_seed", lambda seed: None)
            patch.setattr(module, "get_rng_state", lambda device=None: None)
            patch.setattr(module, "set_rng_state", lambda state, device=None: None)
        with PretendGPU(kind) as gpu:
            yield gpu
