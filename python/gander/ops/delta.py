"""The gated delta rule, as flash-linear-attention calls it."""

from typing import Any

from gander._library import ffi, kernels
from gander.ops._arrays import (
    BFLOAT16,
    FLOAT32,
    INT32,
    Array,
    contiguous,
    dense,
    empty,
    operator,
    shape_of,
    view,
)
from gander.ops._recall import Structs, layouts
from gander.ops._runtime import run

_ARGS = ffi.typeof("gander_delta_args *")
_TENSORS = [f"{name}.data" for name in "out states.out q k v g beta states.in".split()]
_STRUCTS = Structs("gander_delta_args", [*_TENSORS, "a_log", "dt_bias"])
_NAMES = {
    "batch.starts": "cu_seqlens",
    "states.in": "initial_state",
    "states.out": "the final state",
}
_UNSUPPORTED = ("gk", "gv", "head_first", "cp_context", "return_intermediate_states")
_HINTS = {"chunk_size", "chunk_indices", "cu_seqlens_cpu", "disable_recompute", "use_graph"}


def _rows(name: str, x: Array, shape: tuple[int, ...], kept: list[Array]) -> tuple[Any, ...]:
    """[B, T, ...] as a gander_tensor of B T rows."""
    pointer, code, strides = view(name, x, shape)
    uneven = shape[0] > 1 and shape[1] > 1 and strides[0] != shape[1] * strides[1]
    if uneven or (strides[-1] != 1 and len(shape) == 4 and shape[3] > 1):
        kept.append(contiguous(x))
        pointer, code, strides = view(name, kept[-1], shape)
    return pointer, code, strides[shape[1] > 1], strides[2]


@operator(
    "gated_delta_rule",
    "Tensor(a!) out, Tensor(b!)? final_state, Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, "
    "Tensor? initial_state, Tensor? cu_seqlens, Tensor? A_log, Tensor? dt_bias, float scale, "
    "float beta_sigmoid, bool l2_norm, bool v_first, bool in_place",
)
def _gated_delta_rule(
    out: Array,
    final_state: Array | None,
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    initial_state: Array | None,
    cu_seqlens: Array | None,
    a_log: Array | None,
    dt_bias: Array | None,
    scale: float,
    beta_sigmoid: float,
    l2_norm: bool,
    v_first: bool,
    in_place: bool,
) -> None:
    first_state = final_state if in_place else initial_state
    operands = out, final_state, q, k, v, g, beta, first_state, a_log, dt_bias
    key = layouts(operands), scale, beta_sigmoid, l2_norm, v_first, in_place
    if cu_seqlens is None and (args := _STRUCTS.recall(key, operands)):
        run(kernels.gander_delta, args, _NAMES, operands)
        return

    keyed = batch, length, key_heads, key_size = shape_of("q", q, "BTHK")
    heads, size = shape_of("v", v, "BTHV")[2:]
    valued, gated = (batch, length, heads, size), (batch, length, heads)
    count = batch if cu_seqlens is None else shape_of("cu_seqlens", cu_seqlens, "N")[0] - 1
    state = (count, heads, size, key_size) if v_first else (count, heads, key_size, size)
    cells = heads * size * key_size
    kept: list[Array] = []

    final = ffi.NULL
    if final_state is not None:
        name = "initial_state" if in_place else "final_state"
        final, code, _ = view(name, final_state, state, True)
        if code != FLOAT32 or contiguous(final_state) is not final_state:
            raise ValueError(f"{name} is written, so it must be contiguous float32")
    first = final if in_place else dense("initial_state", initial_state, state, FLOAT32, kept)
    # In the order of the struct's fields.
    args = ffi.new(
        _ARGS,
        (
            (count, batch * length, dense("cu_seqlens", cu_seqlens, (count + 1,), INT32, kept)),
            key_heads,
            heads,
            key_size,
            size,
            False,
            _rows("q", q, keyed, kept),
            _rows("k", k, keyed, kept),
            _rows("v", v, valued, kept),
            (*view("out", out, valued, True)[:2], heads * size, size),
            _rows("g", g, gated, kept),
            _rows("beta", beta, gated, kept),
            ((first, count, cells), (final, count, cells)),
            not v_first,
            scale,
            l2_norm,
        ),
    )
    if contiguous(out) is not out:
        raise ValueError("out must be contiguous")
    args.a_log = dense("A_log", a_log, (heads,), FLOAT32, kept)
    args.dt_bias = dense("dt_bias", dt_bias, (heads,), FLOAT32, kept)
    args.beta_sigmoid = beta_sigmoid
    args.round_to_bf16 = args.k.type == BFLOAT16
    if (
        count
        and cu_seqlens is not None
        and (args.batch.starts[0], args.batch.starts[count]) != (0, length)
    ):
        raise ValueError(f"cu_seqlens must run from 0 to {length}")
    if count:
        run(kernels.gander_delta, args, _NAMES, operands)
    if count and cu_seqlens is None and not kept:
        _STRUCTS.remember(key, args)


def _read_options(options: dict[str, Any]) -> tuple[Array | None, Array | None, bool]:
    """A_log, dt_bias, and whether to work in place."""
    for name in _UNSUPPORTED:
        if (value := options.pop(name, None)) is not None and value is not False:
            raise NotImplementedError(f"gander.ops does not support {name}")
    a_log, dt_bias = options.pop("A_log", None), options.pop("dt_bias", None)
    if not options.pop("use_gate_in_kernel", False):
        a_log = dt_bias = None
    elif a_log is None:
        raise ValueError("use_gate_in_kernel needs A_log")
    in_place = options.pop("inplace_final_state", False)
    if unknown := [name for name in options if name not in _HINTS]:
        raise TypeError(f"there is no option {', '.join(unknown)}")
    return a_log, dt_bias, in_place


def chunk_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    **options: Any,
) -> tuple[Array, Array | None]:
    """Returns the output, like `v`, and if asked the float32 final state.

    `q` and `k` are [B, T, H, K], `v` is [B, T, HV, V], and `g` (a log) and `beta` are [B, T, HV].
    A state is [N, HV, K, V], or with `state_v_first` [N, HV, V, K]. With `cu_seqlens`, B is 1.
    `use_gate_in_kernel` takes `A_log` and `dt_bias`. `inplace_final_state` overwrites the initial
    state.
    """
    a_log, dt_bias, in_place = _read_options(options) if options else (None, None, False)
    batch, _, heads, size = shape = shape_of("v", v, "BTHV")
    if cu_seqlens is not None and batch != 1:
        raise ValueError(f"v has a batch of {batch}; with cu_seqlens it must be 1")
    if scale == 0:
        raise ValueError("scale must not be 0")
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ValueError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")

    final = None
    if in_place:
        if initial_state is None:
            raise ValueError("inplace_final_state needs initial_state")
        final, initial_state = initial_state, None
    elif output_final_state:
        count = batch if cu_seqlens is None else shape_of("cu_seqlens", cu_seqlens, "N")[0] - 1
        keys = shape_of("q", q, "BTHK")[3]
        sizes = (size, keys) if state_v_first else (keys, size)
        final = empty(v, (count, heads, *sizes), float32=True)
    out = empty(v, shape)
    beta_sigmoid = (2.0 if allow_neg_eigval else 1.0) if use_beta_sigmoid_in_kernel else 0.0
    _gated_delta_rule(
        *(out, final, q, k, v, g, beta, initial_state, cu_seqlens, a_log, dt_bias),
        *(scale or 0.0, beta_sigmoid, use_qk_l2norm_in_kernel, state_v_first, in_place),
    )
    return out, final


def _constant(v: Array, value: float) -> Array:
    gates = empty(v, shape_of("v", v, "BTHV")[:3], float32=True)
    gates[...] = value
    return gates


def fused_recurrent_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array | None = None,
    gk: None = None,
    gv: None = None,
    beta: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **options: Any,
) -> tuple[Array, Array | None]:
    """`chunk_gated_delta_rule` in FLA's other order, where `beta` must go by keyword.

    Both choose the form by length: up to 16 rows give the bits of one call for each.
    """
    if gk is not None or gv is not None:
        raise NotImplementedError("gander.ops does not support gk or gv; pass beta by keyword")
    return chunk_gated_delta_rule(
        *(q, k, v, _constant(v, 0) if g is None else g, _constant(v, 1) if beta is None else beta),
        *(scale, initial_state, output_final_state, use_qk_l2norm_in_kernel),
        **options,
    )
