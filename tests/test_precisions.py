"""q5 and q4, and how every precision holds up over a long context."""

import numpy as np
import pytest

from tests import references
from tests.conftest import QUICK, gander, refusal, works
from tests.test_models import GREEDY, check_greedy
from tools import samples, seeded
from tools.bench_quality import compare_heads
from tools.engine import Probe, gander_json, mean_kl, relative_error

CODED = ["q5", "q4"]
# The relative error of a weight. Max's table gives it for the best levels of a normal distribution.
ROUNDING = {"q5": 0.05, "q4": 0.098}
Q8_ROUNDING = 0.007


@pytest.mark.parametrize("quant", CODED)
@pytest.mark.sweep
def test_the_fixture_gives_the_same_greedy_tokens(quant):
    check_greedy(seeded.FIXTURE, GREEDY["fixture"], quant)


@pytest.mark.parametrize("quant", CODED)
@pytest.mark.parametrize("name", ["ratio3", "llama", "moe"])
@pytest.mark.sweep
def test_errors_grow_no_faster_than_the_rounding(checkpoint, name, quant):
    want = np.load(references.FOLDER / f"{name}.npz")
    with Probe(checkpoint(name), quant) as probe:
        logits, _ = probe.read(references.TOKENS, [200, 7, 13, *[1] * 80])
    error = relative_error(logits[:, references.LOGIT_COLUMNS], want["logits"])
    assert error < want["logits_noise_q8"] * ROUNDING[quant] / Q8_ROUNDING


@pytest.mark.sweep
def test_calibration_does_not_depend_on_the_threads(model, tmp_path):
    for threads in 1, 3:
        cache = {"GANDER_CACHE": tmp_path / f"cache{threads}"}
        options = ["--quant", "q4", "--threads", threads]
        assert gander("run", model, "Hi", *options, env=cache).returncode == 0
    first, second = (file.read_bytes() for file in tmp_path.glob("cache*/*/weights-q4"))
    assert first == second


@pytest.mark.sweep
def test_they_need_no_tokenizer_and_no_weights(model):
    assert works(model)
    (model / "tokenizer.json").unlink()
    sizes = ["--quant", "q4", "--prompt", 40, "--generate", 8, "--speculate", 3]
    assert gander_json("bench", model, *sizes)["decode_tokens_per_s"] > 0
    for file in model.glob("model.*"):
        file.unlink()
    assert gander_json("bench", model, *sizes)["seeded"]


def test_they_are_refused_where_they_do_not_run(checkpoint):
    assert "only on a CPU" in refusal(
        "run", seeded.FIXTURE, "Hi", "--quant", "q4", "--device", "cuda"
    )
    assert "for language models" in refusal(
        "embed", checkpoint("siglip"), "--text", "a", "--quant", "q5"
    )
    assert "auto, off or a number" in refusal(
        "run", seeded.FIXTURE, "Hi", "--speculate", 16, status=2
    )


def divergences(model, length):
    """For each precision, its stated bound and its KL after 512 tokens and after `length`."""

    def last_logits(quant, kv):
        with Probe(model, quant, kv=kv) as probe:
            tokens = (probe.tokenize(samples.prose()) * 2)[:length]
            return [probe.read(tokens[-n:], logits_from=n - 256)[0] for n in (512, length)]

    exact = last_logits("bf16", "bf16")
    for quant in "q8", *CODED:
        yield samples.KL_LIMITS[quant], *map(mean_kl, exact, last_logits(quant, "bf16"))
    yield samples.FP8_CACHE_KL, *map(mean_kl, exact, last_logits("bf16", "fp8"))


@pytest.mark.unsanitized
def test_no_precision_drifts_over_16k_tokens(checkpoint):
    """Random weights magnify rounding, so only the trained model meets the stated bounds."""
    for _, short, long in divergences(checkpoint("ratio2"), 4096 if QUICK else 16384):
        assert 0 < long < 1.5 * short
    for limit, *found in divergences(seeded.FIXTURE, 16384):
        assert 0 < max(found) < limit


@pytest.mark.download
@pytest.mark.long
def test_a_real_model_holds_each_bound_to_the_end_of_its_context():
    for limit, *found in divergences(references.REAL_MODEL, 8192):
        assert 0 < max(found) < limit


@pytest.mark.download
def test_a_real_model_stays_close_in_q4_and_its_split_head_is_exact(tmp_path):
    text = tmp_path / "manual.txt"
    text.write_text(samples.prose())
    options = ["--text", text, "--windows", 2, "--quant", "q4"]
    assert (
        0
        < gander_json("eval", references.REAL_MODEL, *options)["mean_kl"]
        < samples.KL_LIMITS["q4"]
    )
    heads = compare_heads(references.REAL_MODEL, "q4", samples.prose(), 1024)
    assert heads["same_top"] == 1
    assert heads["kl"] < 1e-4
    assert heads["refined_sampling"] < 0.5
