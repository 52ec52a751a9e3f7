"""What models and encoders share: a lifetime, and options, strings and media in C's terms."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Literal, get_args

from typing_extensions import Self

from gander._library import ffi, load

Quant = Literal["q8", "q5", "q4", "bf16"]
FilePath = str | os.PathLike[str]
Image = FilePath | bytes
"""A file's path, or its bytes."""


def engine() -> Any:
    return load("gander")


class Resource:
    """Owns something of C's, which one thread at a time may use."""

    def __init__(self, release: Callable[..., None], *arguments: Any) -> None:
        self._lock = threading.Lock()
        self._release = weakref.finalize(self, release, *arguments)
        self._release.atexit = False  # another thread may still be inside it

    def close(self) -> None:
        with self._lock:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Strings:
    """Makes C strings, and keeps them alive as long as itself."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def keep(self, value: Any) -> Any:
        self._kept.append(value)
        return value

    def add(self, text: str | bytes | None) -> Any:
        if text is None:
            return ffi.NULL
        if not isinstance(text, str | bytes):
            raise TypeError(f"expected a string, not {type(text).__name__}")
        data = text.encode() if isinstance(text, str) else text
        if b"\0" in data:
            raise ValueError("a text or path may not hold a NUL character")
        return self.keep(ffi.new("char[]", data))

    def media(self, source: Image, video: bool = False) -> dict[str, Any]:
        if isinstance(source, bytes):
            data = self.keep(ffi.from_buffer(source))
            return {"path": self.add("the image"), "data": data, "bytes": len(source)}
        return {"path": self.add(os.fsencode(source)), "video": video}


def options(quant: Quant, device: str, strings: Strings, **counts: int) -> Any:
    if quant not in get_args(Quant):
        raise ValueError(f"there is no precision '{quant}'; choose q8, q5, q4 or bf16")
    for name, count in counts.items():
        if count < 0:
            raise ValueError(f"{name} must not be negative")
    code = getattr(engine(), f"GANDER_{quant.upper()}")
    return ffi.new("gander_options *", {"quant": code, "device": strings.add(device), **counts})
