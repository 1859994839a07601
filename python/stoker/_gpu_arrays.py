"""Arrays on the GPU, which pass by DLPack. A library is imported only once one of its arrays has been seen."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np


class Library(Hashable, Protocol):
    def gpu_of(self, array: Any) -> int | None:
        """None for an array in host memory."""

    def capsule_of(self, array: Any) -> object:
        """Dense, and ready for work in the stream."""

    def stream(self, gpu: int) -> int | None:
        """The one that the caller's own work goes to. Without one, the call waits for its results."""

    def allocator(self, gpu: int) -> Callable[[list[int], str], tuple[object, object]] | None:
        """Gives an array and its capsule. The library then knows when the memory is free, in the stream's order."""

    def adopt(self, result: Any, gpu: int) -> object:
        """From NumPy, or from Stoker's own memory on the GPU."""

    def to_host(self, array: Any) -> object: ...


class _PyTorch:
    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.to_dlpack = torch.utils.dlpack.to_dlpack

    def gpu_of(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def capsule_of(self, array: Any) -> object:
        # A conjugated or negated view only marks its memory as such.
        is_marked = array.is_conj() or array.is_neg()
        return self.to_dlpack((array.resolve_conj().resolve_neg() if is_marked else array).contiguous())

    # The public way makes a Stream object, which takes as long as all the rest of a call.
    def stream(self, gpu: int) -> int:
        return self.torch._C._cuda_getCurrentRawStream(gpu)

    def allocator(self, gpu: int) -> Callable[[list[int], str], tuple[object, object]]:
        torch, device = self.torch, self.torch.device("cuda", gpu)

        def allocate(shape: list[int], dtype: str) -> tuple[object, object]:
            array = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
            return array, self.to_dlpack(array)

        return allocate

    def adopt(self, result: Any, gpu: int) -> object:
        return self.torch.from_numpy(result).cuda(gpu)

    def to_host(self, array: Any) -> object:
        return (array.float() if array.dtype == self.torch.bfloat16 else array).numpy(force=True)


class _CuPy:
    def __init__(self) -> None:
        import cupy

        self.cupy = cupy

    def gpu_of(self, array: Any) -> int:
        return array.device.id

    def capsule_of(self, array: Any) -> object:
        return (array if array.flags.c_contiguous else array.copy()).__dlpack__(stream=-1)

    def stream(self, gpu: int) -> int:
        return self.cupy.cuda.get_current_stream(gpu).ptr

    def allocator(self, gpu: int) -> Callable[[list[int], str], tuple[object, object]]:
        def allocate(shape: list[int], dtype: str) -> tuple[object, object]:
            with self.cupy.cuda.Device(gpu):
                array = self.cupy.empty(shape, dtype)
                return array, self.capsule_of(array)

        return allocate

    def adopt(self, result: Any, gpu: int) -> object:
        with self.cupy.cuda.Device(gpu):
            return self.cupy.asarray(result)

    def to_host(self, array: Any) -> object:
        return array.get()


class _Jax:
    """It keeps its streams to itself, and its arrays cannot be written."""

    def __init__(self) -> None:
        import jax

        self.jax = jax

    def gpu_of(self, array: Any) -> int | None:
        device, *others = array.devices()
        return device.local_hardware_id if device.platform == "gpu" and not others else None

    def capsule_of(self, array: Any) -> object:
        return array.block_until_ready().__dlpack__()

    def stream(self, gpu: int) -> None:
        return None

    def allocator(self, gpu: int) -> None:
        return None

    def adopt(self, result: Any, gpu: int) -> object:
        if not isinstance(result, np.ndarray):
            return self.jax.numpy.from_dlpack(result)
        return self.jax.device_put(result, next(x for x in self.jax.devices("gpu") if x.local_hardware_id == gpu))

    def to_host(self, array: Any) -> object:
        return array


@functools.cache
def _library_called(name: str) -> Library | None:
    known: dict[str, Callable[[], Library]] = {"torch": _PyTorch, "cupy": _CuPy, "jaxlib": _Jax}
    return known[name]() if name in known else None


@functools.cache
def allocator_of(library: Library, gpu: int) -> Callable[[list[int], str], tuple[object, object]] | None:
    return library.allocator(gpu)


@functools.cache
def library_of(kind: type) -> Library | None:
    return next(filter(None, (_library_called(base.__module__.partition(".")[0]) for base in kind.__mro__)), None)


def to_host(given: object) -> object:
    kind: type = type(given)
    library = library_of(kind)
    return given if library is None else library.to_host(given)
