"""The engine's logits, state and greedy tokens against transformers in fp32."""

import json

import numpy as np
import pytest

from tests import references
from tests.conftest import gander
from tests.references import CHECKPOINTS, LOGIT_COLUMNS, STATE_ITEMS, TOKENS
from tools import samples, seeded
from tools.engine import BUILD, Probe, gander_json, relative_error
from tools.shapes import SHAPES

QUANTS = ["bf16", "q8"]
# Random models magnify rounding, so errors are measured in units of what rounding the products
# does to transformers itself. The engine also rounds its keys and values.
ALLOWED_NOISE = 2
STEPS = {
    "prefill": [300],
    "decode": [1] * 300,
    "short": [*range(1, 11), 15, 16, 17, 31, 32, 33, 101],
    "pages": [63, 1, 1, 62, 2, 126, 1, 1, 43],
}


def sweep(value):
    return pytest.param(value, marks=pytest.mark.sweep)


def errors(name, quant, logits, state):
    """Of the logits, over all and in the worst stretch, and of the state."""
    want = np.load(references.FOLDER / f"{name}.npz")
    got, noise = logits[:, LOGIT_COLUMNS], want[f"logits_noise_{quant}"]
    stretches = zip(np.split(got, 10), np.split(want["logits"], 10), strict=True)
    state_noise = max(want[f"state_noise_{quant}"], 1e-9)
    return (
        relative_error(got, want["logits"]) / noise,
        max(relative_error(*pair) for pair in stretches) / noise / 2,
        relative_error(state[STATE_ITEMS], want["state"]) / state_noise,
    )


@pytest.mark.parametrize("quant", QUANTS)
@pytest.mark.parametrize("name", [sweep(n) if n == "ratio2" else n for n in CHECKPOINTS])
def test_logits_and_state_match_however_the_tokens_are_cut(checkpoint, name, quant):
    with Probe(checkpoint(name), quant) as probe:
        for cut, steps in STEPS.items():
            assert max(errors(name, quant, *probe.read(TOKENS, steps))) < ALLOWED_NOISE, cut


@pytest.mark.parametrize("quant", QUANTS)
@pytest.mark.parametrize("isa", [sweep("scalar"), "avx2", "avxvnni", "avx512", "avx512bf16"])
def test_every_instruction_set_matches(checkpoint, isa, quant):
    native = gander("info", "--isa", isa).returncode == 0
    program = "probe" if native else "probe_emulated"
    emulated = "512" in isa and gander("info", "--isa", "avx2").returncode == 0
    if not native and not (emulated and (BUILD / "tests" / program).exists()):
        pytest.skip("this build can neither run nor emulate it")
    with Probe(checkpoint("ratio3"), quant, isa, program) as probe:
        assert max(errors("ratio3", quant, *probe.read(TOKENS, STEPS["short"]))) < ALLOWED_NOISE


@pytest.mark.parametrize("name", ["fixture", "ratio1", "ratio2", "ratio3"])
def test_the_gate_fails_when_the_state_is_zeroed(checkpoint, name):
    with Probe(checkpoint(name), "bf16") as probe:
        result = probe.read(TOKENS, [290, 10], forget_at=290)
    assert min(errors(name, "bf16", *result)) > 2 * ALLOWED_NOISE


def check_greedy(model, replies, quant, *more, **program):
    for text in samples.PROMPTS:
        options = ["--quant", quant, "--temperature", 0, "--max-tokens", samples.GREEDY_TOKENS]
        got, want = (
            gander_json("run", model, text, *options, *more, **program)["tokens"],
            replies[text],
        )
        parts = [i for i, (a, b) in enumerate(zip(got, want["tokens"], strict=False)) if a != b]
        assert want["margins"][parts[0]] < samples.NEAR_TIE if parts else got == want["tokens"], (
            text
        )


GREEDY = json.loads((references.FOLDER / "greedy.json").read_text())


@pytest.mark.parametrize("quant", QUANTS)
def test_the_fixture_gives_the_same_greedy_tokens(quant):
    check_greedy(seeded.FIXTURE, GREEDY["fixture"], quant)


@pytest.mark.download
def test_a_real_model_gives_the_same_greedy_tokens_and_q8_stays_close(tmp_path):
    check_greedy(references.REAL_MODEL, GREEDY["real"], "bf16")
    text = tmp_path / "manual.txt"
    text.write_text(samples.prose())
    scores = gander_json("eval", references.REAL_MODEL, "--text", text, "--windows", 4)
    assert 0 < scores["mean_kl"] < 0.0045
    assert scores["top1_agreement"] > 0.93


def test_the_full_shape_has_the_published_counts():
    shapes = [shape for _, shape in seeded.layout(SHAPES["qwen3.5-0.8b"])]
    assert (len(shapes), sum(map(np.prod, shapes))) == (488, 873_438_784)


def check_full_shape(folder, open_probe):
    from tools.reference import Reference

    tokens = np.random.RandomState(1).randint(0, 248044, 90).tolist()
    want = Reference(folder).read(tokens, 50)
    for quant in QUANTS:
        rounded = Reference(folder, quant).read(tokens, 50)
        with open_probe(folder, quant) as probe:
            got = probe.read(tokens, [70, 4, *[1] * 16], 50)
        for ours, noisy, exact in zip(got, rounded, want, strict=True):
            error, noise = relative_error(ours, exact), relative_error(noisy, exact)
            print(f"{quant}: error {error:.4f}, from rounding alone {noise:.4f}")
            assert error < ALLOWED_NOISE * noise


@pytest.mark.torch
def test_the_full_shape_matches_transformers(checkpoint):
    check_full_shape(checkpoint("qwen3.5-0.8b"), Probe)
