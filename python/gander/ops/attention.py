"""Attention over a paged cache, as vLLM and AITER call it."""

from typing import Any

from gander._library import ffi, kernels
from gander.ops._arrays import (
    FLOAT8,
    FLOAT32,
    INT32,
    Array,
    dense,
    empty,
    operator,
    shape_of,
    view,
)
from gander.ops._runtime import run

_ARGS = ffi.typeof("gander_attention_args *")
_NAMES = {
    "batch.starts": "cu_seqlens_q",
    "cache.table": "block_table",
    "cache.table_stride": "block_table's width",
    "cache.lengths": "seqused_k",
    "cache.keys": "k",
    "cache.values": "v",
    "cache.heads": "k's heads",
    "cache.pages": "len(k)",
    "cache.head_size": "q's last axis",
    "qq_size": "len(qq_bias)",
}


def _heads(name: str, x: Array, shape: tuple[int, ...], written: bool = False) -> tuple[Any, ...]:
    """The address, the type, and the strides but for the last."""
    pointer, code, strides = view(name, x, shape, written)
    if strides[-1] != 1 and shape[-1] > 1 and shape[0]:
        raise ValueError(f"{name} has a last stride of {strides[-1]}; it must be 1")
    return pointer, code, *strides[:-1]


def _only_value(name: str, x: Array | None, otherwise: float) -> float:
    """vLLM passes one scale, expanded to a larger shape."""
    if x is None:
        return otherwise
    values = x.reshape(-1)
    if not len(values) or (len(values) > 1 and not (values == values[0]).all()):
        raise ValueError(f"{name} must hold one value")
    return float(values[0])


def _scales(name: str, x: Array | None, like: Array, kept: list[Array]) -> Any:
    if x is None:
        return ()
    if x.ndim == 3:
        pointer, code, strides = view(name, x, like.shape[:3])
        if code != FLOAT32:
            raise TypeError(f"{name} must be float32")
        kept.append(x)
        return pointer, *strides
    kept.append(_as_array(like, _only_value(name, x, 1)))
    return (dense(name, kept[-1], (1,), FLOAT32, kept),)


@operator(
    "unified_attention",
    "Tensor(a!) out, Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor seqused_k, "
    "Tensor? block_table, Tensor? q_descale, Tensor? k_descale, Tensor? v_descale, "
    "Tensor? alibi_slopes, Tensor? output_scale, Tensor? qq_bias, Tensor? sinks, float scale, "
    "bool causal, int left, int right, float softcap",
)
def _unified_attention(
    out: Array,
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    seqused_k: Array,
    block_table: Array | None,
    q_descale: Array | None,
    k_descale: Array | None,
    v_descale: Array | None,
    alibi_slopes: Array | None,
    output_scale: Array | None,
    qq_bias: Array | None,
    sinks: Array | None,
    scale: float,
    causal: bool,
    left: int,
    right: int,
    softcap: float,
) -> None:
    shape = rows, heads, size = shape_of("q", q, "THD")
    pages, tokens, kv_heads, _ = shape_of("k", k, "PTHD")
    count = shape_of("seqused_k", seqused_k, "N")[0]
    width = 0 if block_table is None else shape_of("block_table", block_table, "NP")[1]
    paged = pages, tokens, kv_heads, size
    kept: list[Array] = []
    scales: list[Array] = []
    keys, code, *key_strides = _heads("k", k, paged)
    values, value_code, *value_strides = _heads("v", v, paged)
    if code != value_code:
        raise TypeError(f"v is {v.dtype}, and k is {k.dtype}; they must be alike")
    fp8 = code == FLOAT8  # as in vLLM, another cache ignores its scales

    # In the order of the structs' fields.
    cache = (
        *(code, *paged, (keys, *key_strides), (values, *value_strides)),
        _scales("k_descale", k_descale, k, scales) if fp8 else (),
        _scales("v_descale", v_descale, k, scales) if fp8 else (),
        *(False, dense("block_table", block_table, (count, width), INT32, kept), width),
        dense("seqused_k", seqused_k, (count,), INT32, kept),
    )
    args = ffi.new(
        _ARGS,
        (
            (count, rows, dense("cu_seqlens_q", cu_seqlens_q, (count + 1,), INT32, kept)),
            *(heads, _heads("q", q, shape), _heads("out", out, shape, True), cache),
            *(scale * _only_value("q_descale", q_descale, 1), causal, left, right, softcap),
            dense("alibi_slopes", alibi_slopes, (heads,), FLOAT32, kept),
            dense("sinks", sinks, (heads,), FLOAT32, kept),
        ),
    )
    if qq_bias is not None:
        side = args.qq_size = shape_of("qq_bias", qq_bias, "QQ")[0]
        pointer, code, strides = view("qq_bias", qq_bias, (side, side))
        args.qq_bias = pointer, code, *strides
    if output_scale is not None:
        args.out_scale = _only_value("output_scale", output_scale, 1)
    args.round_to_bf16 = getattr(out, "is_cuda", False)
    if count:
        operands = out, q, k, v, alibi_slopes, sinks, qq_bias, *scales
        run(kernels.gander_attention, args, _NAMES, operands)


def _as_array(like: Array, value: Array | float | None) -> Array | None:
    if not isinstance(value, int | float):
        return value
    array = empty(like, (1,), float32=True)
    array[...] = value
    return array


def unified_attention(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    cu_seqlens_q: Array,
    max_seqlen_q: int,
    seqused_k: Array,
    max_seqlen_k: int,
    softmax_scale: float | None = None,
    causal: bool = True,
    window_size: tuple[int, int] | None = None,
    block_table: Array | None = None,
    softcap: float | None = 0.0,
    q_descale: Array | float | None = None,
    k_descale: Array | float | None = None,
    v_descale: Array | float | None = None,
    alibi_slopes: Array | None = None,
    output_scale: Array | float | None = None,
    qq_bias: Array | None = None,
    sinks: Array | None = None,
) -> Array:
    """Writes `out`, and returns it.

    `q` and `out` are [tokens, H, D]. `k` and `v` are [blocks, block size, HKV, D], and already hold
    the new tokens; with no `block_table`, block i is sequence i. `window_size` counts the keys seen
    before and after a row's own, with -1 for all. A scale for FP8 is one value, or for the cache
    [blocks, block size, HKV]. The two maxima are not needed.
    """
    if softmax_scale is not None and not softmax_scale > 0:
        raise ValueError("softmax_scale must be above 0")
    left, right = window_size or (-1, -1)
    scale = softmax_scale or max(shape_of("q", q, "THD")[2], 1) ** -0.5
    _unified_attention(
        out,
        q,
        k,
        v,
        cu_seqlens_q,
        seqused_k,
        block_table,
        _as_array(q, q_descale),
        _as_array(q, k_descale),
        _as_array(q, v_descale),
        alibi_slopes,
        _as_array(q, output_scale),
        qq_bias,
        sinks,
        scale,
        causal,
        max(left + 1, 0),
        0 if causal else max(right + 1, 0),
        softcap or 0.0,
    )
    return out
