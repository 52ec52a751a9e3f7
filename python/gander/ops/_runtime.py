"""The runtimes that the operators share: one for the CPU, and one for each CUDA stream."""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gander._library import call, failure, ffi, kernels, text_of
from gander.ops._arrays import Array, torch


def _torch_threads() -> Any:
    """The entry to PyTorch's OpenMP library, if it has one."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0) if torch else 0
    return ffi.cast("gander_openmp_fn *", ctypes.cast(entry, ctypes.c_void_p).value or 0)


def _create(**options: Any) -> Any:
    created = ffi.new("gander_runtime **")
    call(kernels.gander_runtime_create, created, ffi.new("gander_runtime_options *", options))
    return created[0]


class _Shared:
    def __init__(self) -> None:
        self.error = ffi.new("gander_error *")
        self.chosen = self.started = 0
        self.forget()
        self.openmp = _torch_threads()

    def forget(self) -> None:
        """A child process has none of its parent's threads, so it starts its own."""
        self.lock = threading.Lock()
        self.runtime = self.openmp = ffi.NULL
        self.streams: dict[tuple[int, int], Any] = {}

    def on_cpu(self) -> Any:
        threads = self.chosen or (torch.get_num_threads() if torch else 0)
        if threads != self.started or not self.runtime:
            created = _create(threads=threads, gomp_parallel=self.openmp)
            kernels.gander_runtime_destroy(self.runtime)
            self.runtime, self.started = created, threads
        return self.runtime

    def on_gpu(self, index: int) -> Any:
        place = index, torch.cuda.current_stream(index).cuda_stream
        if place not in self.streams:
            name = ffi.new("char[]", b"cuda:%d" % index)
            self.streams[place] = _create(device=name, stream=ffi.cast("void *", place[1]))
        return self.streams[place]


_shared = _Shared()
os.register_at_fork(after_in_child=_shared.forget)


def set_threads(count: int) -> None:
    """The default, 0, follows PyTorch, and without it is the physical cores that may be used."""
    if not 0 <= count <= kernels.GANDER_MAX_THREADS:
        raise ValueError(f"count must be from 0 to {kernels.GANDER_MAX_THREADS}")
    _shared.chosen = count


def _gpu_of(operands: Sequence[Array]) -> int | None:
    if all([getattr(x, "is_cpu", True) for x in operands]):  # noqa: C419 (a list is quicker)
        return None
    devices = {str(getattr(x, "device", "cpu")) for x in operands if x is not None}
    if len(devices) > 1 or not operands[0].is_cuda:
        listed = " and ".join(sorted(devices))
        raise ValueError(f"the tensors are on {listed}; they must be on the CPU, or on one GPU")
    return int(operands[0].get_device())


def run(
    function: Callable[..., int], args: Any, names: Mapping[str, str], operands: Sequence[Array]
) -> None:
    """`names` gives the caller's word for a field of `args`, for messages. `operands` are those
    that the kernel uses where they lie, starting with the output."""
    gpu = _gpu_of(operands)
    with _shared.lock:
        runtime = _shared.on_cpu() if gpu is None else _shared.on_gpu(gpu)
        if status := function(runtime, args, _shared.error):
            message = text_of(_shared.error.message)
            raise failure(
                status, re.sub(r"[\w.]+", lambda word: names.get(word[0], word[0]), message)
            )
