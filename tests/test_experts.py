"""Mixtures of experts and FP8, beyond their match with transformers."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.conftest import edit_json, refusal
from tests.references import TOKENS
from tools import checkpoint as files
from tools import seeded
from tools.engine import Probe, gander_json, relative_error
from tools.shapes import FP8, SHAPES


@pytest.mark.parametrize("quant", ["q8", "bf16"])
def test_a_rows_bits_do_not_depend_on_its_company(checkpoint, quant):
    with Probe(checkpoint("moe"), quant) as probe:
        alone, together = (probe.read(TOKENS[:48], steps) for steps in ([1] * 48, [16, 9, 16, 7]))
    assert [part.tobytes() for part in alone] == [part.tobytes() for part in together]


def test_drafts_from_a_mixture_change_no_text(checkpoint):
    options = ["run", checkpoint("moe"), "Hello", "--max-tokens", 30, "--seed", 1, "--speculate"]
    plain, drafted = (gander_json(*options, mode) for mode in ("off", 2))
    assert (drafted["tokens"], drafted["drafted_tokens"] > 0) == (plain["tokens"], True)


def test_a_mixture_is_sized_from_its_config_and_refused_by_name(checkpoint, tmp_path):
    config = shutil.copy(checkpoint("moe") / "config.json", tmp_path)
    layout = seeded.layout(SHAPES["moe"])
    count = sum(
        np.prod(shape) for name, shape in layout if not name.startswith(("mtp", "model.visual"))
    )
    assert gander_json("info", config)["model"]["parameters"] == count
    assert "only on a CPU" in refusal("run", checkpoint("moe"), "Hi", "--device", "cuda")
    edit_json(tmp_path / "config.json", lambda c: c["text_config"].update(num_experts_per_tok=12))
    assert "num_experts_per_tok" in refusal("info", config)


def test_fp8_blocks_may_be_ragged_and_need_their_scales(tmp_path):
    config, codes, values = SHAPES["ratio3"], {}, {}
    for name, shape in seeded.layout(config):
        codes |= seeded.in_fp8(name, seeded.values(name, shape, True))
        values[name] = files.stored(name, codes[name]).astype(np.float32)
        if (scales := codes.get(f"{name}_scale_inv")) is not None:
            values[name] *= np.kron(scales.astype(np.float32), np.ones((128, 128)))[
                : shape[0], : shape[1]
            ]

    def logits(name, tensors, **more):
        files.write(tmp_path / name, config | more, tensors)
        if not more:  # in F32, which holds a code times its scale
            save_file(tensors, next((tmp_path / name).glob("*.safetensors")))
        with Probe(tmp_path / name) as probe:
            return probe.read(TOKENS[:20])[0]

    assert (
        relative_error(logits("fp8", codes, quantization_config=FP8), logits("plain", values)) == 0
    )
    lost = "model.language_model.layers.0.mlp.up_proj.weight_scale_inv"
    del codes[lost]
    files.write(tmp_path / "lost", config | {"quantization_config": FP8}, codes)
    assert f"lacks {lost}" in refusal("bench", tmp_path / "lost")
