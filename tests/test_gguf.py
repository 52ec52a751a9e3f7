"""A GGUF model is the checkpoint that it was made from."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests import gguf_files, pictures, references
from tests.conftest import answer, refusal, works
from tests.gguf_files import as_read, language_model, mmproj, stored_tensors
from tests.references import TOKENS
from tests.test_models import ALLOWED_NOISE
from tests.test_seeing import QUESTION, ask, swatch
from tools.engine import Probe, gander_json, relative_error
from tools.seeded import FIXTURE

Type = gguf.GGMLQuantizationType
UNCODED = "F32 F16 BF16 Q8_0 Q6_K".split()
CODED = "Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K IQ4_NL IQ4_XS IQ3_S".split()
TEXT = "It's  2,048 e\u0301t\xe9s\n\n<think> \u0915\u093f <|im_end|>[PAD895]"


def assert_same_tensors(path, folder):
    want = {n.replace("language_model.", ""): x for n, x in stored_tensors(folder).items()}
    got = as_read(path)[1]
    assert got.keys() == want.keys()
    for name, x in want.items():
        np.testing.assert_allclose(got[name].ravel(), x.ravel(), atol=2e-7, rtol=0, err_msg=name)


def assert_same_logits(path, folder, tokens=TOKENS[:40], files=()):
    """A_log comes back from -exp(A_log) a rounding away, which bf16 can magnify."""
    results = []
    for model in path, folder:
        with Probe(model, "bf16") as probe:
            prompt = ask(probe, files) if files else tokens
            results.append((probe.tokenize(TEXT, True), probe.read(prompt)[0]))
    assert results[0][0] == results[1][0]
    assert relative_error(results[0][1], results[1][1]) < 2e-3


def random_blocks(kind, rows, columns):
    """Any bytes that stand for finite values."""
    items, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (2 * rows * columns // items, size), "u1")
    with np.errstate(invalid="ignore"):
        finite = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(1)]
    return finite[: rows * columns // items].reshape(rows, -1)


@pytest.mark.parametrize("name", UNCODED + CODED)
def test_each_type_decodes_as_the_gguf_package_does(tmp_path, name):
    file, blocks = gguf_files.smallest(), random_blocks(Type[name], 40, 768)
    file.tensors["blk.0.ssm_out.weight"] = file.tensors["output.weight"] = blocks, Type[name]
    _, tensors, coded = as_read(file.write(tmp_path / "model.gguf"))
    plain = gguf.dequantize(blocks, Type[name])
    untiled = gguf_files.transposed(plain.T, 0, 2, 2).T
    assert bool(coded) == (name in CODED)
    for key, want in ("lm_head", plain), ("model.layers.0.linear_attn.out_proj", untiled):
        assert tensors[f"{key}.weight"].tobytes() == want.tobytes()
        if coded:
            spans = np.abs(want).reshape(40, -1, 32).max(-1).repeat(32, 1)
            assert (np.abs(coded[f"{key}.weight"] - want) <= 1e-5 * spans).all()


@pytest.mark.parametrize("name", ["ratio3", "llama"])
def test_separate_and_fused_tensors_give_the_original(checkpoint, tmp_path, name):
    folder = checkpoint(name)
    file = language_model(folder)
    if name != "llama":
        mmproj(folder).write(tmp_path / "mmproj-F32.gguf")
    assert_same_tensors(file.write(tmp_path / "separate.gguf"), folder)
    file.fuse("attn_qkv_gate", "attn_qkv", "attn_gate")
    file.fuse("ssm_beta_alpha", "ssm_beta", "ssm_alpha")
    file.fuse("attn_qkv", "attn_q", "attn_k", "attn_v")
    assert_same_tensors(file.write(tmp_path / "fused.GGUF"), folder)
    assert_same_logits(tmp_path / "fused.GGUF", folder)


def test_experts_come_one_by_one(tmp_path):
    file = gguf_files.smallest()
    gate_up, down = np.random.default_rng(0).random((2, 2, 6, 2), np.float32)
    file.keys |= {"qwen35moe.expert_used_count": 1, "qwen35moe.expert_feed_forward_length": 3}
    file.tensors |= {
        "blk.1.ffn_gate_up_exps.weight": gate_up,
        "blk.1.ffn_down_exps.weight": down,
        "blk.1.ffn_gate_inp_shexp.weight": down[0, 0],
    }
    config, tensors, _ = as_read(file.write(tmp_path / "model.gguf"))
    keys = "model_type num_experts num_experts_per_tok moe_intermediate_size".split()
    assert [config[key] for key in keys] == ["qwen3_5_moe_text", 2, 1, 3]
    for part, want in ("gate", gate_up[1, :3]), ("up", gate_up[1, 3:]), ("down", down[1]):
        assert (tensors[f"model.layers.1.mlp.experts.1.{part}_proj.weight"] == want).all()
    assert tensors["model.layers.1.mlp.shared_expert_gate.weight"].shape == (1, 2)


def test_a_mixture_gives_the_same_logits(checkpoint, tmp_path):
    folder = checkpoint("moe")
    assert_same_logits(language_model(folder).write(tmp_path / "model.gguf"), folder)


@pytest.mark.parametrize(
    ("name", "seed"), [("fixture", 0), ("fixture", 1), ("moe", 2), ("llama", 3)]
)
def test_mixed_low_bit_types_keep_their_size_and_match_as_q8_does(checkpoint, tmp_path, name, seed):
    """In bf16, the file's values are taken almost as they are."""
    file = language_model(checkpoint(name)).quantise("Q4_0 Q4_1 Q5_0 Q5_1 Q8_0".split(), seed)
    path = file.write(tmp_path / "model.gguf")
    with Probe(path, "bf16") as exact, Probe(path) as own:
        want, got = exact.read(TOKENS)[0], own.read(TOKENS, [200, 16, 7, 4, 3, 2, *[1] * 68])[0]
    noise = np.load(references.FOLDER / f"{name}.npz")["logits_noise_q8"]
    assert relative_error(got, want) < ALLOWED_NOISE * noise
    sizes = [
        gander_json("info", model)["model"]["precisions"]["q8"]["weight_bytes"]
        for model in (path, checkpoint(name))
    ]
    assert sizes[0] < 0.85 * sizes[1]
    if name == "fixture":
        reply = gander_json("run", path, "Count to twenty.", "--temperature", 0, "--speculate", 3)
        assert reply["text"].endswith("18, 19, 20.")
        assert reply["accepted_tokens"] > 0.8 * reply["drafted_tokens"] > 0


def sees(model, folder):
    return "red" in answer(model, QUESTION, "--image", swatch(folder / "red.png", "red"))


def test_a_split_model_finds_its_parts_and_companions(checkpoint, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    file = language_model(FIXTURE)
    mtp = file.take("blk.4.")
    mtp.tensors["token_embd.weight"] = file.tensors["token_embd.weight"]
    file.write(folder / "tiny.gguf", split_max_tensors=30, small_first_shard=True)
    part = folder / "tiny-00002-of-00003.gguf"
    mmproj(checkpoint("ratio3")).write(folder / "mmproj-tiny-for-another.gguf")
    assert "mmproj" in refusal("run", part, "Hi", "--image", swatch(tmp_path / "a.png", "red"))
    mmproj(FIXTURE).write(folder / "mmproj-F32.gguf")
    assert "only a part" in refusal("info", mtp.write(folder / "mtp-tiny.gguf"))
    assert_same_tensors(part, FIXTURE)
    assert sees(folder, tmp_path)
    part.rename(tmp_path / "moved.gguf")
    assert f"{part} is missing" in refusal("info", folder)
    assert "one part of a split" in refusal("info", tmp_path / "moved.gguf")


def test_a_blob_of_ollamas_holds_everything(tmp_path):
    blob = gguf_files.ollama(FIXTURE).write(tmp_path / "sha256-0123")
    assert sees(blob, tmp_path)
    got, want = as_read(blob)[1], stored_tensors(FIXTURE)
    assert all((got[name] == x).all() for name, x in want.items() if name.startswith("mtp."))


def test_each_file_is_prepared_once_and_apart(tmp_path):
    file = language_model(FIXTURE)
    paths = [file.write(tmp_path / f"{name}.gguf") for name in "ab"]

    def prepared():
        assert all(works(path) for path in paths)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("prepared/*/*")}

    first = prepared()
    assert len({path.parent for path in first}) == 2
    assert prepared() == first
    assert "one of a.gguf, b.gguf" in refusal("info", tmp_path)
    assert gander_json("pull", paths[0])["folder"] == str(paths[0])


ZEROES = np.zeros(32, np.float32)
REFUSALS = {
    "architecture 'gemma3'": {"general.architecture": "gemma3"},
    "pre-tokenizer 'llama-bpe'": {"tokenizer.ggml.pre": "llama-bpe"},
    "add_bos_token": {"tokenizer.ggml.add_bos_token": True},
    "inconsistent vocabulary": {"tokenizer.ggml.token_type": [1]},
    'rope.scaling.type to "yarn"': {"qwen35moe.rope.scaling.type": "yarn"},
    "prism.hadamard": {"prism.hadamard.block_size": 128},
    "block_count is not": {"qwen35moe.block_count": 1 << 20},
    "blk.0.ffn_up.scale": {"blk.0.ffn_up.scale": ZEROES},
    "rope_freqs.weight": {"rope_freqs.weight": ZEROES},
    "(IQ2_XXS)": {"output.weight": (np.zeros((1, 66), np.uint8), Type.IQ2_XXS)},
    "does not fit its keys for blk.0.ssm_a": {"blk.0.ssm_a": ZEROES[:3]},
}


@pytest.mark.parametrize("complaint", REFUSALS)
def test_what_cannot_run_is_named(tmp_path, complaint):
    file = gguf_files.smallest()
    for key, value in REFUSALS[complaint].items():
        if key == "general.architecture":
            file.architecture = value
        else:
            (file.tensors if isinstance(value, np.ndarray | tuple) else file.keys)[key] = value
    assert complaint in refusal("tokenize", file.write(tmp_path / "model.gguf"))


def test_a_damaged_file_is_refused(tmp_path):
    path = gguf_files.smallest().write(tmp_path / "model.gguf")
    whole, huge = path.read_bytes(), struct.pack("<Q", 1 << 62)
    shape = whole.index(b"token_embd.weight") + len("token_embd.weight") + 4
    for data, complaint in [
        (b"", "not a GGUF"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"GGUF\0\0\0\3" + whole[8:], "big-endian"),
        (whole[:300], "header that is cut off"),
        (whole[:-40], "cut off before the end"),
        *((whole[:at] + huge + whole[at + 8 :], "inconsistent") for at in (8, 16, 24, shape)),
    ]:
        path.write_bytes(data)
        assert complaint in refusal("info", path)
    assert "was not found" in refusal("info", "models/absent.gguf")


# ---- With llama.cpp's own converter, from the folder that LLAMA_CPP names ----

# It knows a pre-tokenizer by a hash of its output, and so not with the fixture's vocabulary.
CONVERT = """
import runpy, sys
sys.path[:0] = sys.argv[1], sys.argv[1] + "/gguf-py"
from conversion import base
if sys.argv[2]:
    base.TextModel.get_vocab_base_pre = lambda *_, pre=sys.argv[2]: pre
sys.argv[:3] = [sys.argv[1] + "/convert_hf_to_gguf.py"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def convert(folder, path, *options, pre="qwen35"):
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("LLAMA_CPP names no copy of llama.cpp")
    command = [sys.executable, "-c", CONVERT, os.environ["LLAMA_CPP"], pre, folder, *options]
    subprocess.run([*command, "--outtype", "f32", "--outfile", path], check=True)
    return path


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "options"), [("fixture", []), ("ratio3", ["--fuse-qkv"]), ("ratio3", ["--no-mtp"])]
)
def test_a_converted_qwen_gives_the_same_logits(checkpoint, tmp_path, name, options):
    folder = shutil.copytree(checkpoint(name), tmp_path / "original")
    # The converter keeps no limits on an image's size.
    pixels = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.4, 0.3]}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    path = convert(folder, tmp_path / "model.gguf", *options)
    convert(folder, tmp_path / "mmproj-model.gguf", "--mmproj")
    if "--no-mtp" in options:
        convert(folder, tmp_path / "mtp-model.gguf", "--mtp")
    assert_same_tensors(path, folder)
    assert_same_logits(path, folder, TOKENS)
    assert_same_logits(path, folder, files=next(iter(pictures.scenes(tmp_path).values())))


@pytest.mark.torch
def test_a_converted_smollm_gives_the_same_logits(tmp_path):
    folder = Path(gander_json("pull", "HuggingFaceTB/SmolLM2-135M-Instruct")["folder"])
    path = convert(folder, tmp_path / "model.gguf", pre="")
    assert_same_tensors(path, folder)
    assert_same_logits(path, folder, TOKENS)
    assert answer(path, "Hello", "--max-tokens", 30) == answer(folder, "Hello", "--max-tokens", 30)
