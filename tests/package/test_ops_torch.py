"""gander.ops on PyTorch tensors, compiled, and inside transformers."""

import pytest
from gander import ops

from tools.seeded import FIXTURE

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch


def layer(x, weight, window, state, cache):
    """Every operator, each feeding the next."""
    mixed = ops.causal_conv1d_fn(x, weight, activation="silu")
    mixed = ops.causal_conv1d_update(mixed, window, weight).transpose(1, 2)
    q, k, v = mixed.reshape(1, -1, 3, 2, 16).unbind(2)
    gates = {"g": -v[..., 0].abs(), "beta": v[..., 1].sigmoid(), "use_qk_l2norm_in_kernel": True}
    v, final = ops.chunk_gated_delta_rule(q, k, v, **gates, output_final_state=True)
    options = {"initial_state": state, "inplace_final_state": True}
    v, _ = ops.fused_recurrent_gated_delta_rule(q, k, v, **gates, **options)
    starts, lengths = torch.tensor([0, v.shape[1]]), torch.tensor([50])
    out = torch.empty_like(v[0])
    return ops.unified_attention(v[0], cache, cache, out, starts, 0, lengths, 0, 0.25), final


def layer_inputs(length, dtype=torch.float32):
    torch.manual_seed(length)
    x, weight, window = (torch.randn(s).to(dtype) for s in [(1, 96, length), (96, 4), (1, 96, 3)])
    return [x, weight, window, torch.randn(1, 2, 16, 16), torch.randn(1, 50, 1, 16).to(dtype)]


def test_tensors_give_what_arrays_do():
    x, weight, window, *_ = layer_inputs(20)
    arrays = [t.clone().numpy() for t in (x, window, weight)]
    assert (
        ops.causal_conv1d_update(x, window, weight).numpy() == ops.causal_conv1d_update(*arrays)
    ).all()
    assert (window.numpy() == arrays[1]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_operators_compile_into_one_graph(dtype):
    compiled = torch.compile(layer, fullgraph=True)
    for length in 20, 33, 1:
        eager, traced = layer_inputs(length, dtype), layer_inputs(length, dtype)
        tolerance = {} if dtype == torch.float32 else {"atol": 0.05, "rtol": 0.02}
        torch.testing.assert_close(compiled(*traced), layer(*eager), **tolerance)
        torch.testing.assert_close(traced, eager, **tolerance)


def test_wanting_a_gradient_raises():
    inputs = layer_inputs(5)
    inputs[1].requires_grad_()
    with pytest.raises(RuntimeError, match="no backward"):
        layer(*inputs)
    with pytest.raises(RuntimeError, match="no backward"):
        torch.ops.gander.causal_conv1d(
            torch.empty(1, 96, 5), None, *inputs[:2], None, None, None, True
        )
    with torch.no_grad():
        assert layer(*inputs)[0].isfinite().all()


def test_a_patched_model_gives_the_same_logits_and_tokens():
    from transformers import AutoModelForImageTextToText as Auto

    plain, patched = (Auto.from_pretrained(FIXTURE, dtype=torch.float32) for _ in range(2))
    assert ops.patch_model(patched) is patched
    tokens = torch.randint(5, 200, (2, 70), generator=torch.Generator().manual_seed(1))
    with pytest.raises(RuntimeError, match="no backward"):
        patched(tokens)
    torch.testing.assert_close(
        plain(tokens).logits.detach(), torch.no_grad()(patched)(tokens).logits, atol=1e-3, rtol=0
    )
    greedy = {"max_new_tokens": 48, "min_new_tokens": 48, "do_sample": False}
    assert plain.generate(tokens, **greedy).equal(patched.generate(tokens, **greedy))
