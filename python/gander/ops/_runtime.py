"""The one runtime that the operators share."""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

from gander._library import call, failure, ffi, kernels, text_of
from gander.ops._arrays import torch


def _torch_threads() -> Any:
    """The entry to PyTorch's OpenMP library, if it has one."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0) if torch else 0
    return ffi.cast("gander_openmp_fn *", ctypes.cast(entry, ctypes.c_void_p).value or 0)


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

    def start(self, threads: int) -> None:
        options = ffi.new(
            "gander_runtime_options *", {"threads": threads, "gomp_parallel": self.openmp}
        )
        created = ffi.new("gander_runtime **")
        call(kernels.gander_runtime_create, created, options)
        kernels.gander_runtime_destroy(self.runtime)
        self.runtime, self.started = created[0], threads


_shared = _Shared()
os.register_at_fork(after_in_child=_shared.forget)


def set_threads(count: int) -> None:
    """The default, 0, follows PyTorch, and without it is the physical cores that may be used."""
    if not 0 <= count <= kernels.GANDER_MAX_THREADS:
        raise ValueError(f"count must be from 0 to {kernels.GANDER_MAX_THREADS}")
    _shared.chosen = count


def run(function: Callable[..., int], args: Any, names: Mapping[str, str]) -> None:
    """`names` gives the caller's word for a field of `args`, for messages."""
    with _shared.lock:
        threads = _shared.chosen or (torch.get_num_threads() if torch else 0)
        if threads != _shared.started or not _shared.runtime:
            _shared.start(threads)
        if status := function(_shared.runtime, args, _shared.error):
            message = text_of(_shared.error.message)
            raise failure(
                status, re.sub(r"[\w.]+", lambda word: names.get(word[0], word[0]), message)
            )
