"""The operators in float64 NumPy, in the peers' layouts."""

import numpy as np


def wide(*arrays):
    return [np.asarray(x, np.float64) for x in arrays]


def delta_rule(q, k, v, g, beta, state, l2_norm=True):
    """One sequence, with its state as [HV, K, V]."""
    q, k, v, g, beta, state = wide(q, k, v, g, beta, state)
    if l2_norm:
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
    q, k = (x.repeat(v.shape[1] // x.shape[1], 1) for x in (q, k))
    out = np.empty_like(v)
    for t in range(len(v)):
        state = state * np.exp(g[t])[:, None, None]
        update = beta[t][:, None, None] * (v[t][:, None] - k[t][:, None] @ state)
        state = state + k[t][:, :, None] * update
        out[t] = (q[t][:, None] @ state)[:, 0] / np.sqrt(q.shape[-1])
    return out, state


def conv(inputs, weight, bias=0.0):
    """With SiLU, over [..., D, T] inputs that start with their window."""
    inputs, weight, bias = wide(inputs, weight, bias)
    runs = np.lib.stride_tricks.sliding_window_view(inputs, weight.shape[1], -1)
    total = (runs * weight[:, None]).sum(-1) + bias[..., None]
    return total / (1 + np.exp(-total))


def attention(q, k, v, scale, left=-1, softcap=0.0, slopes=None, qq_bias=None, sinks=None):
    """One causal sequence, whose last keys are those of `q`."""
    q, k, v = wide(q, k, v)
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = scale * np.einsum("qhd,khd->hqk", q, k)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    among_new = np.arange(len(k)) - (len(k) - len(q))
    if slopes is not None:
        scores += slopes[:, None, None] * among_new
    if qq_bias is not None:
        scores[:, :, -len(q) :] += qq_bias[: len(q), : len(q)]
    behind = np.arange(len(q))[:, None] - among_new
    weights = np.exp(scores) * ((behind >= 0) & ((left < 0) | (behind <= left)))
    total = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    return np.einsum("hqk,khd->qhd", weights / total, v)
