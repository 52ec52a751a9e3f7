"""gander.ops on NumPy arrays."""

import threading
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from gander import ops
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.testing import assert_allclose, assert_array_equal

from tests.package import formulas

FINAL = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}


@pytest.fixture
def draw():
    random = np.random.default_rng(5)
    return lambda *shape: random.uniform(-1, 1, shape).astype(np.float32)


def rule_inputs(draw, batch, length, keys=24, values=40):
    """Two key heads and four value heads, as views of one projection."""
    mixed = draw(batch, length, 4 * keys + 4 * values)
    q, k, v = np.split(mixed, [2 * keys, 4 * keys], -1)
    q, k = (x.reshape(batch, length, 2, keys) for x in (q, k))
    gates = {"g": -0.1 * abs(draw(batch, length, 4)), "beta": abs(draw(batch, length, 4))}
    return {"q": q, "k": k, "v": v.reshape(batch, length, 4, values), **gates}


def assert_follows_the_rule(inputs, state, out, final, tolerance=2e-6):
    for b in range(len(out)):
        want = formulas.delta_rule(*(x[b] for x in inputs.values()), state[b])
        assert_allclose(out[b].astype(np.float64), want[0], atol=tolerance, rtol=0)
        assert_allclose(final[b], want[1], atol=tolerance, rtol=0)


@pytest.mark.parametrize("rule", [ops.chunk_gated_delta_rule, ops.fused_recurrent_gated_delta_rule])
@pytest.mark.parametrize("length", [0, 1, 16, 17, 65])
def test_the_delta_rule_in_both_state_layouts(draw, rule, length):
    inputs, state = rule_inputs(draw, 2, length), draw(2, 4, 24, 40)
    untouched = state.copy()
    assert_follows_the_rule(inputs, state, *rule(**inputs, initial_state=state, **FINAL))
    out, final = rule(**inputs, initial_state=state.swapaxes(2, 3), state_v_first=True, **FINAL)
    assert_follows_the_rule(inputs, state, out, final.swapaxes(2, 3))
    assert_array_equal(state, untouched)
    out, final = rule(**inputs, initial_state=state, inplace_final_state=True, **FINAL)
    assert final is state
    assert_follows_the_rule(inputs, untouched, out, final)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (bfloat16, 2**-7)])
@pytest.mark.parametrize("order", [(0, -30, -100), (-100, 0, -30), (0, 0, 0)])
def test_log_decays_of_0_minus_30_and_minus_100(draw, order, dtype, tolerance):
    inputs, state = rule_inputs(draw, 1, 192), draw(1, 4, 24, 40)
    inputs["g"][:] = np.repeat(order, 64)[:, None]
    inputs = {name: x.astype(dtype) for name, x in inputs.items()}
    results = ops.chunk_gated_delta_rule(**inputs, initial_state=state, **FINAL)
    assert_follows_the_rule(inputs, state, *results, tolerance)


def test_32k_steps_do_not_drift(draw):
    inputs, state = rule_inputs(draw, 1, 32768, 16, 4), np.zeros((1, 4, 16, 4), np.float32)
    inputs["g"] *= np.float32([0, 1e-3, 1e-2, 1])
    chunked = ops.chunk_gated_delta_rule(**inputs, **FINAL)
    stepped, outs = state.copy(), []
    for at in range(0, 32768, 16):
        some = {name: x[:, at : at + 16] for name, x in inputs.items()}
        options = {"initial_state": stepped, "inplace_final_state": True, **FINAL}
        outs.append(ops.fused_recurrent_gated_delta_rule(**some, **options)[0])
    both = {name: np.concatenate([x, x]) for name, x in inputs.items()}
    results = map(np.concatenate, zip(chunked, (np.concatenate(outs, 1), stepped), strict=True))
    assert_follows_the_rule(both, np.concatenate([state, state]), *results)


def test_ragged_sequences_and_gates_in_the_kernel(draw):
    inputs, states, starts = (
        rule_inputs(draw, 1, 60),
        draw(4, 4, 24, 40),
        np.array([0, 1, 1, 41, 60]),
    )
    raw, a_log, dt_bias = {"g": draw(1, 60, 4), "beta": draw(1, 60, 4)}, draw(4), draw(4)
    options = {"use_gate_in_kernel": True, "A_log": a_log, "dt_bias": dt_bias, **FINAL}
    options |= {"use_beta_sigmoid_in_kernel": True, "initial_state": states, "cu_seqlens": starts}
    out, final = ops.chunk_gated_delta_rule(**(inputs | raw), **options)
    inputs["g"] = -np.exp(a_log) * np.log1p(np.exp(raw["g"] + dt_bias))
    inputs["beta"] = 1 / (1 + np.exp(-raw["beta"]))
    for n, (first, end) in enumerate(pairwise(starts)):
        some = {name: x[:, first:end] for name, x in inputs.items()}
        assert_follows_the_rule(some, states[n:], out[:, first:end], final[n:])


def test_a_repeated_layout_uses_the_new_operands(draw):
    cases = [(rule_inputs(draw, 2, 1), draw(2, 4, 24, 40)) for _ in range(3)]
    results = [ops.chunk_gated_delta_rule(**x, initial_state=state, **FINAL) for x, state in cases]
    for case, result in zip(cases, results, strict=True):
        assert_follows_the_rule(*case, *result)


def test_operands_are_not_copied(draw):
    inputs = rule_inputs(draw, 2, 1024)
    tracemalloc.start()
    out, _ = ops.chunk_gated_delta_rule(**inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes + inputs["g"].nbytes


def test_threads_may_share_the_operators(draw):
    inputs, results = rule_inputs(draw, 1, 300), []

    def work():
        results.extend(ops.chunk_gated_delta_rule(**inputs, **FINAL)[0] for _ in range(20))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    ops.set_threads(3)
    for thread in threads:
        thread.join()
    ops.set_threads(0)
    assert len(results) == 60
    assert all((result == results[0]).all() for result in results)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 2), (1, 37), (3, 37)])
def test_conv_with_initial_and_final_states(draw, batch, length, channels_last):
    x = draw(batch, length, 21).swapaxes(1, 2) if channels_last else draw(batch, 21, length)
    weight, bias, window = draw(21, 4), draw(21), draw(batch, 21, 3)
    out, final = ops.causal_conv1d_fn(x, weight, bias, None, window, True, activation="silu")
    whole = np.concatenate([window, x], -1)
    assert_allclose(out, formulas.conv(whole, weight, bias), atol=1e-6)
    assert_array_equal(final, whole[..., -3:])


def test_conv_restarts_where_seq_idx_changes(draw):
    x, weight = draw(1, 5, 9), draw(5, 3)
    out = ops.causal_conv1d_fn(x, weight, seq_idx=np.int32([[0] * 4 + [1] * 5]), activation="silu")
    parts = [np.pad(part, [(0, 0), (0, 0), (2, 0)]) for part in np.split(x, [4], -1)]
    assert_allclose(out, np.concatenate([formulas.conv(p, weight) for p in parts], -1), atol=1e-6)


@pytest.mark.parametrize("shape", [(2, 7), (2, 7, 1), (2, 7, 3)])
@pytest.mark.parametrize("ring", [None, [7, 2]])
def test_conv_update_rolls_the_chosen_slots(draw, shape, ring):
    x, weight, states, slots = draw(*shape), draw(7, 4), draw(4, 7, 5), np.array([3, 1])
    rows, want = x.reshape(2, 7, -1), states.copy()
    out = ops.causal_conv1d_update(x, states, weight, None, "silu", ring and np.array(ring), slots)
    for b, slot in enumerate(slots):
        whole = np.concatenate([np.roll(want[slot], -ring[b] if ring else 0, -1), rows[b]], -1)
        assert_allclose(out[b].reshape(7, -1), formulas.conv(whole[:, 2:], weight), atol=1e-6)
        want[slot] = np.roll(whole[:, -5:], ring[b] + rows.shape[2] if ring else 0, -1)
    assert_array_equal(states, want)


def paged_inputs(draw, dtype=np.float32):
    """A decode, a verify and a prefill. Blocks that are not in the table hold NaN."""
    k, v = draw(2, 61, 16, 2, 72).astype(dtype)
    k[0] = v[0] = np.nan
    q = draw(44, 6, 72).astype(bfloat16).astype(np.float32)
    return {
        **{"q": q, "k": k, "v": v, "out": np.zeros_like(q)},
        **{"cu_seqlens_q": np.int32([0, 1, 4, 44]), "max_seqlen_q": 40},
        **{"seqused_k": np.int32([300, 17, 65]), "max_seqlen_k": 300, "softmax_scale": 0.3},
        "block_table": np.arange(60, 0, -1).reshape(3, 20),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, float8_e4m3fn])
@pytest.mark.parametrize("featured", [False, True])
def test_attention_as_vllm_defines_it(draw, dtype, featured):
    inputs, features, options = paged_inputs(draw, dtype), {}, {}
    if featured:
        features = {"softcap": 2.0, "qq_bias": draw(40, 40), "sinks": draw(6)}
        options = features | {"window_size": (20, 0), "alibi_slopes": 0.1 * draw(6)}
        features |= {"left": 20, "slopes": options["alibi_slopes"]}
    k, v = formulas.wide(inputs["k"], inputs["v"])
    if dtype == float8_e4m3fn:
        options |= {
            "k_descale": np.full((3, 2), 0.5, np.float32),
            "v_descale": abs(draw(61, 16, 2)),
        }
        k, v = 0.5 * k, options["v_descale"][..., None] * v
    out = ops.unified_attention(**inputs, **options)
    assert out is inputs["out"]
    for n, (first, end) in enumerate(pairwise(inputs["cu_seqlens_q"])):
        own = [
            x[inputs["block_table"][n]].reshape(-1, 2, 72)[: inputs["seqused_k"][n]] for x in (k, v)
        ]
        want = formulas.attention(inputs["q"][first:end], *own, 0.3, **features)
        assert_allclose(
            out[first:end], want, atol=2e-6 if dtype in (np.float32, np.float16) else 2**-8
        )


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("k", lambda x: x[:, 1:], "k has shape"),
        ("g", lambda x: x[:, :, :3], "g has shape"),
        ("q", lambda x: x.astype(np.float64), "q is float64"),
        ("beta", lambda x: x.tolist(), "beta must be an array"),
        ("g", lambda x: x[:, ::-1], "g has a stride"),
        ("initial_state", lambda x: x.swapaxes(2, 3), "initial_state has shape"),
        ("initial_state", lambda x: np.broadcast_to(x, x.shape), "initial_state is read-only"),
        ("cu_seqlens", lambda x: np.array([0, 4]), "cu_seqlens must run"),
        ("cu_seqlens", lambda x: np.array([0.0, 5.0]), "cu_seqlens is float64"),
        ("head_first", lambda x: True, "head_first"),
        ("intial_state", lambda x: 0, "no option intial_state"),
    ],
)
def test_a_bad_rule_input_is_named_and_the_state_kept(draw, name, spoil, message):
    inputs = rule_inputs(draw, 1, 5) | {"initial_state": draw(1, 4, 24, 40)}
    before = inputs["initial_state"].copy()
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        ops.chunk_gated_delta_rule(
            **inputs | {name: spoil(inputs.get(name))}, inplace_final_state=True
        )
    assert_array_equal(inputs["initial_state"], before)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("block_table", lambda x: x + 1, r"block_table\[0\]\[0\] is 61"),
        ("block_table", lambda x: x + 2**32, "block_table"),
        ("block_table", lambda x: x[:, :3], r"seqused_k\[0\] is 300"),
        ("cu_seqlens_q", lambda x: x + 1, r"cu_seqlens_q\[3\]"),
        ("v", lambda x: x.astype(np.float16), "must be alike"),
        ("k", lambda x: np.repeat(x, 2, -1)[..., ::2], "k has a last stride"),
        ("out", lambda x: x[1:], "out has shape"),
        ("sinks", lambda x: np.zeros(5, np.float32), "sinks has shape"),
    ],
)
def test_a_bad_attention_input_is_named_and_nothing_written(draw, name, spoil, message):
    inputs = paged_inputs(draw)
    with pytest.raises((ValueError, TypeError), match=message):
        ops.unified_attention(**inputs | {name: spoil(inputs.get(name))})
    assert not inputs["out"].any()


@pytest.mark.parametrize(
    ("slots", "message"), [([0, 2], r"conv_state_indices\[1\]"), ([1, 1], "overlaps")]
)
def test_a_bad_slot_is_named_and_the_state_kept(draw, slots, message):
    states = draw(2, 7, 3)
    before = states.copy()
    with pytest.raises(ValueError, match=message):
        ops.causal_conv1d_update(draw(2, 7), states, draw(7, 4), conv_state_indices=np.array(slots))
    assert_array_equal(states, before)
