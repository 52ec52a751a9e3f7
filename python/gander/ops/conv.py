"""The causal convolution, as causal-conv1d calls it."""

from typing import Any

import numpy as np

from gander._library import ffi, kernels
from gander.ops._arrays import INT32, Array, contiguous, dense, empty, operator, shape_of, view
from gander.ops._runtime import run

_ARGS = ffi.typeof("gander_conv_args *")
_NAMES = {
    "windows.in": "conv_state",
    "windows.out": "conv_state",
    "windows.in.indices": "conv_state_indices",
    "windows.in.count": "len(conv_state)",
    "window_rows": "conv_state's last axis",
    "taps": "weight's last axis",
}


def _rows(name: str, x: Array, shape: tuple[int, ...], written: bool) -> tuple[Any, ...]:
    """[B, D, T], or [B, D], as a gander_tensor of B T rows."""
    pointer, code, strides = view(name, x, shape, written)
    return pointer, code, strides[2 if len(shape) == 3 and shape[2] > 1 else 0], strides[1]


def _set_windows(args: Any, state: Array, indices: Array | None, kept: list[Array]) -> None:
    slots, _, rows = shape_of("conv_state", state, "NDS")
    pointer, code, strides = view("conv_state", state, (slots, args.channels, rows), True)
    if rows < args.taps - 1:
        raise ValueError(f"conv_state holds {rows} inputs; it needs {args.taps - 1}")
    by_channel = (rows == 1 or strides[2] == 1) and (args.channels == 1 or strides[1] == rows)
    if not by_channel and not (strides[1] == 1 and strides[2] == args.channels):
        raise ValueError("conv_state must be contiguous in its last two axes, in either order")
    chosen = dense("conv_state_indices", indices, (args.batch.sequences,), INT32, kept)
    args.windows = ((pointer, slots, strides[0], chosen),) * 2
    args.window_type, args.window_rows, args.channels_first = code, rows, by_channel and rows > 1


def _starts(seq_idx: Array, shape: tuple[int, int]) -> Array:
    labels = np.asarray(seq_idx.cpu() if getattr(seq_idx, "is_cuda", False) else seq_idx)
    if labels.shape != shape:
        raise ValueError(f"seq_idx has shape {labels.shape}; it must be {shape}")
    begins = np.ones(shape, bool)
    begins[:, 1:] = labels[:, 1:] != labels[:, :-1]
    return np.append(np.flatnonzero(begins), labels.size).astype(np.int32)


@operator(
    "causal_conv1d",
    "Tensor(a!) out, Tensor(b!)? state, Tensor x, Tensor weight, Tensor? bias, Tensor? seq_idx, "
    "Tensor? indices, bool silu",
)
def _causal_conv1d(
    out: Array,
    state: Array | None,
    x: Array,
    weight: Array,
    bias: Array | None,
    seq_idx: Array | None,
    indices: Array | None,
    silu: bool,
) -> None:
    shape = x.shape
    batch, channels, length = shape if len(shape) == 3 else (*shape, 1)
    taps = shape_of("weight", weight, "DW")[1]
    kept: list[Array] = []
    if batch > 1 and length > 1:  # the rows of all the sequences must be evenly spaced
        strides, out_strides = view("x", x, shape)[2], view("out", out, shape)[2]
        if out_strides[0] != length * out_strides[2]:
            raise ValueError("out must have its channels last")
        if strides[0] != length * strides[2]:
            x = contiguous(x.swapaxes(1, 2)).swapaxes(1, 2)
    pointer, code, strides = view("weight", weight, (channels, taps))
    rows = _rows("x", x, shape, False), _rows("out", out, shape, True)
    filters = pointer, code, strides[1], strides[0]
    args = ffi.new(_ARGS, ((batch, batch * length), channels, taps, *rows, filters))
    args.linear = not silu
    if bias is not None:
        pointer, code, strides = view("bias", bias, (channels,))
        args.bias = pointer, code, 0, strides[0]
    if seq_idx is not None:
        starts = _starts(seq_idx, (batch, length))
        args.batch.sequences = len(starts) - 1
        args.batch.starts = dense("seq_idx", starts, starts.shape, INT32, kept)
    if state is not None:
        _set_windows(args, state, indices, kept)
    if args.batch.sequences:
        run(kernels.gander_conv, args, _NAMES, (out, state, x, weight, bias))


def _is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise ValueError(f"activation is {activation!r}; it must be None, 'silu' or 'swish'")
    return activation is not None


def _channels_last(x: Array, length: int) -> Array:
    return empty(x, (x.shape[0], length, x.shape[1])).swapaxes(1, 2)


def _check_like(name: str, x: Array, like: Array) -> None:
    if shape_of(name, x, "BDW") != like.shape:
        raise ValueError(f"{name} has shape {tuple(x.shape)}; it must be {tuple(like.shape)}")


def causal_conv1d_fn(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    seq_idx: Array | None = None,
    initial_states: Array | None = None,
    return_final_states: bool = False,
    final_states_out: Array | None = None,
    activation: str | None = None,
) -> Array:
    """Returns the output, like `x` with its channels last in memory, and if asked the final states.

    `x` is [B, D, T], `weight` [D, W] and the states [B, D, W - 1]. A sequence starts wherever
    `seq_idx`, [B, T], changes.
    """
    out, state = _channels_last(x, shape_of("x", x, "BDT")[2]), None
    if initial_states is not None or return_final_states:
        if seq_idx is not None:
            raise ValueError("seq_idx cannot be used with initial or final states")
        state = _channels_last(x, max(shape_of("weight", weight, "DW")[1] - 1, 0))
        if initial_states is not None:
            _check_like("initial_states", initial_states, state)
        if final_states_out is not None:
            _check_like("final_states_out", final_states_out, state)
        state[...] = 0 if initial_states is None else initial_states
    _causal_conv1d(out, state, x, weight, bias, seq_idx, None, _is_silu(activation))
    if not return_final_states:
        return out
    if final_states_out is None:
        return out, state
    final_states_out[...] = state
    return out, final_states_out


def _update_rings(
    x: Array, state: Array, weight: Array, counts: Array, indices: Array | None, **options: Any
) -> Array:
    """Each slot is a ring, whose next input goes at its sequence's count."""
    batch, size = len(x), shape_of("conv_state", state, "NDS")[2]
    slots = list(range(batch)) if indices is None else indices.tolist()
    if tuple(counts.shape) != (batch,) or len(slots) != batch:
        raise ValueError(f"cache_seqlens and conv_state_indices must have shape ({batch},)")
    if len(set(slots)) < batch or not all(0 <= slot < len(state) for slot in slots):
        raise ValueError(f"conv_state_indices must be distinct, and within the {len(state)} slots")

    def order(count: int) -> list[int]:
        return [(count + i) % size for i in range(size)]

    places = list(zip(slots, counts.tolist(), strict=True))
    windows = empty(state, (batch, state.shape[1], size))
    for window, (slot, count) in zip(windows, places, strict=True):
        window[...] = state[slot][:, order(count)]
    out = causal_conv1d_update(x, windows, weight, **options)
    for window, (slot, count) in zip(windows, places, strict=True):
        state[slot][:, order(count + (x.shape[2] if x.ndim == 3 else 1))] = window
    return out


def causal_conv1d_update(
    x: Array,
    conv_state: Array,
    weight: Array,
    bias: Array | None = None,
    activation: str | None = None,
    cache_seqlens: Array | None = None,
    conv_state_indices: Array | None = None,
) -> Array:
    """Returns the output, like `x`, and rolls `conv_state` in place.

    `x` is [B, D] or [B, D, T], and `conv_state` [slots, D, at least W - 1].
    """
    flat = getattr(x, "ndim", 0) == 2
    out = empty(x, x.shape) if flat else _channels_last(x, shape_of("x", x, "BDT")[2])
    shape_of("conv_state", conv_state, "NDS")
    if cache_seqlens is not None:
        rings = x, conv_state, weight, cache_seqlens, conv_state_indices
        return _update_rings(*rings, bias=bias, activation=activation)
    _causal_conv1d(out, conv_state, x, weight, bias, None, conv_state_indices, _is_silu(activation))
    return out
