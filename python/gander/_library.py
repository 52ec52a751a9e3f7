"""Loads the C libraries, with declarations read from their own headers."""

import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cffi

FOLDER = Path(__file__).parent
_NAMES = "status", "kernels", "tensix", "gander"
_HEADERS = "".join((FOLDER / f"{name}.h").read_text() for name in _NAMES)
VERSION: str = re.findall(r'GANDER_VERSION "(.+)"', _HEADERS)[0]

ffi: Any = cffi.FFI()
ffi.cdef(re.sub(r"(?m)^#ifdef __cplusplus\n.*\n|^#(?!define \w+ \d).*", "", _HEADERS))


@cache
def load(name: str) -> Any:
    return ffi.dlopen(str(FOLDER / f"lib{name}.{'dylib' if sys.platform == 'darwin' else 'so'}"))


kernels = load("gander_kernels")


class GanderError(RuntimeError):
    """A failure that is not a bad argument, a missing file or a lack of memory."""


_EXCEPTIONS: dict[int, type[Exception]] = {
    kernels.GANDER_BAD_ARGUMENT: ValueError,
    kernels.GANDER_NOT_FOUND: FileNotFoundError,
    kernels.GANDER_NO_MEMORY: MemoryError,
}


def text_of(pointer: Any) -> str:
    return str(ffi.string(pointer).decode(errors="replace"))


def failure(status: int, message: str) -> Exception:
    return _EXCEPTIONS.get(status, GanderError)(message)


def call(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function whose last parameter is its error, with the GIL released."""
    error = ffi.new("gander_error *")
    if status := function(*arguments, error):
        raise failure(status, text_of(error.message))
