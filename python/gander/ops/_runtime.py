"""The one runtime that the operators share."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

from gander._library import call, failure, ffi, kernels, text_of


class _Shared:
    def __init__(self) -> None:
        self.options = ffi.new("gander_runtime_options *")
        self.error = ffi.new("gander_error *")
        self.forget()

    def forget(self) -> None:
        """A child process has none of its parent's threads, so it starts its own."""
        self.lock = threading.Lock()
        self.runtime = ffi.NULL

    def start(self, options: Any) -> Any:
        created = ffi.new("gander_runtime **")
        call(kernels.gander_runtime_create, created, options)
        kernels.gander_runtime_destroy(self.runtime)
        self.options, self.runtime = options, created[0]
        return self.runtime


_shared = _Shared()
os.register_at_fork(after_in_child=_shared.forget)


def set_threads(count: int) -> None:
    """The default, 0, is the physical cores that this process may use."""
    if count < 0:
        raise ValueError("count must not be negative")
    with _shared.lock:
        _shared.start(ffi.new("gander_runtime_options *", [count]))


def run(function: Callable[..., int], args: Any, names: Mapping[str, str]) -> None:
    """`names` gives the caller's word for a field of `args`, for messages."""
    with _shared.lock:
        runtime = _shared.runtime or _shared.start(_shared.options)
        if status := function(runtime, args, _shared.error):
            message = text_of(_shared.error.message)
            raise failure(
                status, re.sub(r"[\w.]+", lambda word: names.get(word[0], word[0]), message)
            )
