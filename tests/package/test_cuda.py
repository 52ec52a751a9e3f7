"""The package on a CUDA device, against itself on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import gander
import pytest
from gander import ops

from tests.package.test_ops_torch import layer, layer_inputs
from tools.seeded import FIXTURE

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]
ROUNDED = {"atol": 0.05, "rtol": 0.02, "check_device": False}


def on_gpu(tensors):
    return [x.cuda() for x in tensors]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("length", [1, 20, 45])
def test_the_operators_match_the_cpu(length, dtype):
    here = layer_inputs(length, dtype)
    there = on_gpu(here)
    torch.testing.assert_close(layer(*there), layer(*here), **ROUNDED)
    torch.testing.assert_close(there, here, **ROUNDED)


def test_they_compile_into_one_graph():
    inputs = layer_inputs(20)
    got = torch.compile(layer, fullgraph=True, backend="aot_eager")(*on_gpu(inputs))
    torch.testing.assert_close(got, layer(*inputs), **ROUNDED)


def test_they_run_on_the_current_stream():
    inputs = layer_inputs(20)
    there, stream = on_gpu(inputs), torch.cuda.Stream()
    late = torch.zeros_like(there[0])
    with torch.cuda.stream(stream):
        layer(late, *on_gpu(inputs[1:]))
        torch.cuda._sleep(200_000_000)
        got = layer(late.copy_(there[0]), *there[1:])
    stream.synchronize()
    torch.testing.assert_close(got, layer(*inputs), **ROUNDED)


def test_an_fp8_cache_takes_indices_and_scales_from_the_gpu():
    torch.manual_seed(0)
    q, cache = torch.randn(3, 4, 64), torch.randn(8, 16, 2, 64).to(torch.float8_e4m3fn)
    here = [q, cache, torch.tensor([0, 1, 3]), torch.tensor([60, 17]), torch.arange(8).view(2, 4)]

    def attend(q, cache, starts, lengths, table):
        options = {"block_table": table, "k_descale": 0.5, "v_descale": q.new_full((8, 16, 2), 2)}
        return ops.unified_attention(
            q, cache, cache, torch.empty_like(q), starts, 0, lengths, 0, **options
        )

    torch.testing.assert_close(attend(*on_gpu(here)), attend(*here), **ROUNDED)
    with pytest.raises(ValueError, match="block_table"):
        attend(*on_gpu([*here[:4], here[4] + 100]))


def test_tensors_on_two_devices_are_refused():
    x, weight, *_ = layer_inputs(5)
    with pytest.raises(ValueError, match="on cpu and cuda:0"):
        ops.causal_conv1d_fn(x.cuda(), weight)


def test_a_model_answers():
    with gander.LLM(FIXTURE, device="cuda") as model:
        assert (
            model.chat([{"role": "user", "content": "What is 3 + 4?"}], temperature=0).text
            == "It is 7."
        )


def test_models_run_beside_threads_that_wait_for_the_whole_gpu():
    def ask():
        test_a_model_answers()
        torch.cuda.synchronize()

    with ThreadPoolExecutor(4) as pool:
        for result in [pool.submit(ask) for _ in range(16)]:
            result.result()
