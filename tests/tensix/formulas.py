"""A layer in float64, and what the card's number formats may do to it."""

import numpy as np

from tests.package import formulas
from tools.tensix import EPSILON

FP32 = 2.0**-24
# The matrix unit cuts its left operand to 10 bits of mantissa, and its right one to 9.
RIGHT, PRODUCT = 2.0**-9, 2.0**-9 + 2.0**-10


def conv_bound(shape, chunked):
    """Of each output, as a share of the sum of its terms' sizes. SiLU's slope is at most 1.1, and
    it takes some 16 roundings itself. A shift's left operand is exact."""
    return 1.1 * ((shape.taps + 16) * FP32 + chunked * RIGHT)


def delta_bound(shape, chunked):
    """Relative, in the 2-norm. A row sums over the keys, between two norms and a gate. In a chunk,
    a state reaches an output through three products: K S, inv(A) R and (Q K') U."""
    return (shape.key_size + 32) * FP32 + chunked * 3 * PRODUCT


def conv(layer, x, window=None):
    """The output, its terms' sizes, and the window after each row."""
    history = np.concatenate([layer.first_window if window is None else window, x])
    runs = np.lib.stride_tricks.sliding_window_view(np.abs(history), layer.shape.taps, 0)
    sizes = (runs * np.abs(layer.weight.T)).sum(-1) + np.abs(layer.bias)
    windows = [history[t + 1 : t + layer.shape.taps] for t in range(len(x))]
    return formulas.conv(history.T, layer.weight.T, layer.bias[0]).T, sizes, windows


def delta(layer, rows, qkv, state=None):
    """The output and the last state."""
    shape, count = layer.shape, len(qkv)
    q, k, v = np.split(qkv, [shape.keys, 2 * shape.keys], 1)
    q, k = (x.reshape(count, shape.key_heads, -1) for x in (q, k))
    if shape.interleaved:
        q, k = (np.tile(x, (1, shape.value_heads // shape.key_heads, 1)) for x in (q, k))
    state = (layer.first_state if state is None else state).transpose(0, 2, 1)
    v = v.reshape(count, shape.value_heads, -1)
    out, state = formulas.delta_rule(q, k, v, rows.g, rows.beta, state)
    out *= layer.norm_weight / np.sqrt((out * out).mean(-1, keepdims=True) + EPSILON)
    (gate,) = formulas.wide(rows.gate.reshape(out.shape))
    out *= gate / (1 + np.exp(-gate))
    return out.reshape(count, -1), state.transpose(0, 2, 1)
