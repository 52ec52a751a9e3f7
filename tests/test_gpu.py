"""The GPU back end, held to the CPU's references and bounds.

It runs on fibres, at wave 32 and wave 64, unless GANDER_TEST_DEVICE names a real GPU.
"""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from tests import pictures, references
from tests.conftest import refusal
from tests.references import CHECKPOINTS, TOKENS
from tests.server import said
from tests.test_encoders import COSINES, SAVED, TEXTS, lowest_cosine
from tests.test_models import (
    ALLOWED_NOISE,
    GREEDY,
    QUANTS,
    STEPS,
    check_full_shape,
    check_greedy,
    errors,
)
from tests.test_seeing import check_scenes
from tools.engine import BUILD, GANDER, Probe, embeddings, gander_json, gander_lines
from tools.seeded import FIXTURE, write
from tools.server import Server
from tools.shapes import SHAPES

pytestmark = pytest.mark.gpu
REAL = os.environ.get("GANDER_TEST_DEVICE")


@dataclass
class Gpu:
    name: str

    @property
    def command(self):
        return GANDER if REAL else BUILD / "tests/gpu/gander_fibres"

    def program(self, name):
        return name if REAL else f"gpu/{name}_fibres"

    def probe(self, model, quant):
        return Probe(model, quant, program=self.program("probe"), device=self.name)


def on(*targets):
    return pytest.mark.parametrize(
        "gpu", [Gpu(name) for name in ([REAL] if REAL else targets)], ids=lambda gpu: gpu.name
    )


@on("sm_90", "gfx942", "gfx950", "gfx1250")
def test_every_kernel_matches_float64(gpu):
    """Each target meets other cases, since CI gives each only a few."""
    seed = {"gfx942": 2, "gfx950": 3, "gfx1250": 4}.get(gpu.name, 1)
    result = gander_json("selftest", "--device", gpu.name, "--seed", seed, program=gpu.command)
    assert result["passed"]
    assert len(result["checks"]) == 13


@on("sm_86")
def test_steps_match_the_cpu(gpu):
    subprocess.run([BUILD / "tests" / gpu.program("test_gpu"), FIXTURE, gpu.name], check=True)


def model_cases():
    """On fibres, each model and precision gets one target and one way to cut the tokens."""
    if REAL:
        dense = [name for name in CHECKPOINTS if name not in ("moe", "fp8")]
        return [(Gpu(REAL), name, quant, list(STEPS)) for name in dense for quant in QUANTS]
    cases = [
        ("sm_90", "ratio3", "q8", "short"),
        ("gfx942", "ratio3", "bf16", "pages"),
        ("gfx950", "llama", "q8", "pages"),
        ("gfx1250", "ratio1", "q8", "prefill"),
        ("sm_80", "ratio2", "bf16", "pages"),
    ]
    return [(Gpu(target), name, quant, [cut]) for target, name, quant, cut in cases]


@pytest.mark.parametrize(("gpu", "name", "quant", "cuts"), model_cases())
def test_logits_and_state_match_transformers(checkpoint, gpu, name, quant, cuts):
    with gpu.probe(checkpoint(name), quant) as probe:
        for cut in cuts:
            assert max(errors(name, quant, *probe.read(TOKENS, STEPS[cut]))) < ALLOWED_NOISE, cut


@on("sm_90")
@pytest.mark.parametrize("quant", QUANTS if REAL else ["q8"])
def test_the_fixture_gives_the_same_greedy_tokens(gpu, quant):
    check_greedy(FIXTURE, GREEDY["fixture"], quant, "--device", gpu.name, program=gpu.command)


@pytest.mark.skipif(not REAL, reason="too large for fibres")
def test_the_full_shape_matches_transformers(tmp_path):
    write(tmp_path, SHAPES["qwen3.5-0.8b"], published_tokenizer=False)
    check_full_shape(tmp_path, Gpu(REAL).probe)


@on("gfx942")
def test_logits_match_with_images(checkpoint, tmp_path, gpu):
    scenes = pictures.scenes(tmp_path, video=shutil.which("ffmpeg"))
    with gpu.probe(checkpoint(references.SEEING_CHECKPOINT), "bf16") as probe:
        check_scenes(probe, scenes, "bf16")


@on("sm_90", "gfx950")
@pytest.mark.parametrize("name", references.ENCODERS)
def test_embeddings_match(checkpoint, tmp_path, gpu, name):
    cases = {"images": pictures.stills(tmp_path)} | ({} if name == "vit" else {"texts": TEXTS})
    for kind, inputs in cases.items():
        got = embeddings(checkpoint(name), *inputs, "--device", gpu.name, program=gpu.command)
        assert lowest_cosine(got, SAVED[f"{name}_{kind}"]) > COSINES["bf16"]


@on("sm_90")
def test_a_classifier_gives_its_own_classes(checkpoint, tmp_path, gpu):
    options = [*pictures.stills(tmp_path), "--device", gpu.name, "--top", 1]
    lines = gander_lines("classify", checkpoint("vit"), *options, program=gpu.command)
    scores = [line["labels"][0]["score"] for line in lines]
    assert scores == pytest.approx(np.max(SAVED["vit_chances"], -1), abs=0.01)


@pytest.mark.parametrize("command", ["run", "bench", "info", "selftest"])
def test_a_missing_gpu_is_never_replaced_by_the_cpu(command):
    operands = {"run": [FIXTURE, "Hi"], "selftest": ["--seed", 1]}.get(command, [FIXTURE])
    result = subprocess.run(
        [GANDER, command, *map(str, operands), "--device", "cuda"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert any(
        cause in result.stderr for cause in ("no NVIDIA driver", "finds no GPU", "no GPU kernels")
    )


def test_an_unknown_device_is_refused():
    assert "no device 'tpu'" in refusal("run", FIXTURE, "Hi", "--device", "tpu")


@pytest.mark.skipif(bool(REAL), reason="only fibres can be made small")
def test_too_little_memory_is_refused_with_the_sizes():
    gpu = Gpu("sm_90")
    result = subprocess.run(
        [gpu.command, "run", FIXTURE, "Hi", "--device", gpu.name],
        env=os.environ | {"FIBRE_MEGABYTES": "20"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "GB of the GPU's memory in q8, and 0.02 GB is free" in result.stderr


@on("sm_90")
def test_a_session_and_a_schema_work_as_on_the_cpu(gpu, tmp_path):
    options = ["--temperature", 0, "--device", gpu.name, "--session", tmp_path / "chat"]
    gander_json("run", FIXTURE, "Remember the word violin.", *options, program=gpu.command)
    reply = gander_json("run", FIXTURE, "What was the word?", *options, program=gpu.command)
    assert (reply["text"], reply["cached_tokens"] > 10) == ("The word was violin.", True)

    form = {"type": "json_schema", "schema": {"enum": ["yes"]}}
    with (
        Server(FIXTURE, "--device", gpu.name, program=gpu.command) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        replies = pool.map(
            lambda more: said(server, "What is 2 + 2?", **more), [{"response_format": form}, {}]
        )
        assert list(replies) == ['"yes"', "It is 4."]
