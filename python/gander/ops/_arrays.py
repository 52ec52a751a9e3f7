"""NumPy arrays and PyTorch tensors behind one description. Every call passes through here, so it is
written for speed."""

from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import _cffi_backend
import numpy as np

from gander._library import ffi

Array = Any
"""A NumPy array or a PyTorch tensor on the CPU or a CUDA device. Results are of the same kind."""

torch: Any = import_module("torch") if find_spec("torch") else None

_TYPE_NAMES = ("float32", "bfloat16", "float16", "float8_e4m3fn")  # in the order of gander_dtype
FLOAT32, BFLOAT16, FLOAT8, INT32 = 0, 1, 3, -1
_CODES: dict[Any, int] = {}
_NUMPY_TYPES = {FLOAT32: np.dtype(np.float32), INT32: np.dtype(np.int32)}
_VOID, _BYTES = ffi.typeof("void *"), ffi.typeof("char[]")
# The backend's own functions, since cffi's wrappers in Python would double their cost.
_cast, _from_buffer = _cffi_backend.cast, partial(_cffi_backend.from_buffer, _BYTES)
_ndarray, _Tensor = np.ndarray, torch.Tensor if torch else ()
NULL = ffi.NULL

View = tuple[Any, int, tuple[int, ...]]
"""The address, the gander_dtype, and the strides in elements."""


def _code(name: str, dtype: Any) -> int:
    text = str(dtype).removeprefix("torch.")
    if text not in _TYPE_NAMES:
        raise TypeError(f"{name} is {text}; it must be one of {', '.join(_TYPE_NAMES)}")
    return _CODES.setdefault(dtype, _TYPE_NAMES.index(text))


def _not_an_array(name: str, x: object) -> TypeError:
    return TypeError(f"{name} must be an array or a tensor, not {type(x).__name__}")


def _misshapen(name: str, x: Array, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"{name} has shape {tuple(x.shape)}; it must be {tuple(shape)}")


@lru_cache(256)
def _in_elements(strides: tuple[int, ...], size: int) -> tuple[int, ...] | None:
    whole = all(stride >= 0 and stride % size == 0 for stride in strides)
    return tuple(stride // size for stride in strides) if whole else None


def numpy_pointer(x: Array) -> Any:
    """The buffer protocol is the quicker, but takes neither gaps nor added types."""
    return _from_buffer(x) if x.flags.c_contiguous and x.dtype.isbuiltin == 1 else x.ctypes.data


def view(name: str, x: Array, shape: tuple[int, ...], written: bool = False) -> View:
    if isinstance(x, _ndarray):
        strides = _in_elements(x.strides, x.itemsize)
        if x.shape != shape:
            raise _misshapen(name, x, shape)
        if strides is None:
            raise ValueError(f"{name} has a stride that is negative or uneven; make a copy of it")
        if written and not x.flags.writeable:
            raise ValueError(f"{name} is read-only")
        pointer = _cast(_VOID, numpy_pointer(x))
    elif isinstance(x, _Tensor):
        if x.shape != shape:
            raise _misshapen(name, x, shape)
        pointer, strides = _cast(_VOID, x.data_ptr()), x.stride()
    else:
        raise _not_an_array(name, x)
    code = _CODES.get(x.dtype)
    return pointer, _code(name, x.dtype) if code is None else code, strides


def shape_of(name: str, x: Array, axes: str) -> tuple[int, ...]:
    """`axes` has a letter for each."""
    shape: tuple[int, ...] | None = getattr(x, "shape", None)
    if shape is None:
        raise _not_an_array(name, x)
    if len(shape) != len(axes):
        raise ValueError(f"{name} has shape {tuple(shape)}; it must be [{', '.join(axes)}]")
    return shape


def contiguous(x: Array) -> Array:
    return np.ascontiguousarray(x) if isinstance(x, _ndarray) else x.contiguous()


def empty(like: Array, shape: tuple[int, ...], float32: bool = False) -> Array:
    if isinstance(like, _ndarray):
        return np.empty(shape, np.float32 if float32 else like.dtype)
    return like.new_empty(*shape, dtype=torch.float32) if float32 else like.new_empty(*shape)


def dense(name: str, x: Array | None, shape: tuple[int, ...], code: int, kept: list[Array]) -> Any:
    """The address of a contiguous input in float32 or int32, converted if it has to be. Indices
    are checked on the host, so they come to it."""
    if x is None:
        return NULL
    if isinstance(x, _ndarray):
        wanted, right = _NUMPY_TYPES[code], x.flags.c_contiguous
    elif isinstance(x, _Tensor):
        if code == INT32 and not x.is_cpu:
            kept.append(x := x.cpu())
        wanted, right = torch.int32 if code == INT32 else torch.float32, x.is_contiguous()
    else:
        raise _not_an_array(name, x)
    if x.dtype != wanted or not right:
        x = _converted(name, x, wanted, code == INT32)
        kept.append(x)
    if x.shape != shape:
        raise _misshapen(name, x, shape)
    return _cast(_VOID, _from_buffer(x) if isinstance(x, _ndarray) else x.data_ptr())


def _converted(name: str, x: Array, wanted: Any, whole: bool) -> Array:
    if whole != ("int" in str(x.dtype)):
        raise TypeError(f"{name} is {x.dtype}; it must hold {'integers' if whole else 'floats'}")
    if whole and "64" in str(x.dtype):  # so that a wild index stays wild, and does not wrap
        x = x.clip(0 if "uint" in str(x.dtype) else -1, 2**31 - 1)
    return contiguous(x.astype(wanted) if isinstance(x, _ndarray) else x.to(wanted))


def _refuse_gradients(arguments: tuple[Any, ...]) -> None:
    if torch.is_grad_enabled():
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                raise RuntimeError("gander.ops has no backward pass; use torch.no_grad()")


Kernel = TypeVar("Kernel", bound=Callable[..., None])


def operator(name: str, schema: str) -> Callable[[Kernel], Kernel]:
    """Registers a function that writes into its arguments as `torch.ops.gander.NAME`.

    Only compiled code goes through PyTorch's dispatcher, which would double the cost of a call.
    """

    def register(function: Kernel) -> Any:
        if torch is None:
            return function

        def checked(*arguments: Any) -> None:
            _refuse_gradients(arguments)
            function(*arguments)

        torch.library.define(f"gander::{name}", f"({schema}) -> ()")
        torch.library.impl(f"gander::{name}", ("cpu", "cuda"), checked)
        torch.library.register_fake(f"gander::{name}", lambda *_: None)
        registered = getattr(torch.ops.gander, name).default

        def dispatch(*arguments: Any) -> None:
            _refuse_gradients(arguments)
            (registered if torch.compiler.is_compiling() else function)(*arguments)

        return dispatch

    return register
