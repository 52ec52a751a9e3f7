"""Remembers a call's struct by its operands' layouts. Decoding repeats the same few, and then only
the addresses need filling in, which halves the cost of a call."""

from array import array
from collections.abc import Hashable, Sequence
from typing import Any

import _cffi_backend
import numpy as np

from gander._library import ffi
from gander.ops._arrays import Array, numpy_pointer, torch

_MOST = 256
_ndarray, _Tensor, _NUMBER = np.ndarray, torch.Tensor if torch else (), ffi.typeof("uintptr_t")


def layouts(operands: Sequence[Array]) -> tuple[Hashable, ...]:
    """All that the checks depend on. What is not an array or a tensor equals nothing."""
    return tuple(
        [
            (x.shape, x.stride(), x.dtype)
            if isinstance(x, _Tensor)
            else (x.shape, x.strides, x.dtype, x.flags.writeable)
            if isinstance(x, _ndarray)
            else x is None or object()
            for x in operands
        ]
    )


class Structs:
    def __init__(self, struct: str, fields: Sequence[str]) -> None:
        """`fields` names the pointer to each operand."""
        self._type = ffi.typeof(f"{struct} *")
        self._words = [ffi.offsetof(struct, *field.split(".")) // 8 for field in fields]
        self._known: dict[Hashable, bytes] = {}

    def remember(self, key: Hashable, args: Any) -> None:
        if len(self._known) >= _MOST:
            self._known.clear()
        self._known[key] = bytes(ffi.buffer(args))

    def recall(self, key: Hashable, operands: Sequence[Array]) -> Any:
        if (known := self._known.get(key)) is None:
            return None
        words = array("Q", known)
        for word, x in zip(self._words, operands, strict=True):
            if isinstance(x, _ndarray):
                words[word] = int(_cffi_backend.cast(_NUMBER, numpy_pointer(x)))
            elif x is not None:
                words[word] = x.data_ptr()
        return _cffi_backend.from_buffer(self._type, words)
