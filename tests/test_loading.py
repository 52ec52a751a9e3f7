"""Checkpoints as people save them, spoiled ones, and the cache of prepared weights."""

import json
import os
import resource
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.conftest import answer, edit_json, gander, refusal, works
from tools.engine import GANDER, gander_json

SHARD = "model.safetensors-00001-of-00001.safetensors"
INDEX = "model.safetensors.index.json"
LAYER = "model.language_model.layers.1."


def edit_tensors(model, change):
    tensors = load_file(model / SHARD)
    change(tensors)
    save_file(tensors, model / SHARD)


def set_text_config(model, **values):
    edit_json(model / "config.json", lambda config: config["text_config"].update(values))


def test_files_saved_on_windows_work(model):
    for file in [*model.glob("*.json"), model / "chat_template.jinja"]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert works(model)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_flat_text_only_save_works(model, dtype):
    tensors = load_file(model / SHARD)
    flat = {name.replace("language_model.", ""): t.astype(dtype) for name, t in tensors.items()}
    save_file(flat, model / "model.safetensors")
    (model / SHARD).unlink()
    config = json.loads((model / "config.json").read_text())["text_config"]
    config |= config.pop("rope_parameters")
    del config["layer_types"]
    (model / "config.json").write_text(json.dumps(config))
    assert works(model)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"hidden_act": "gelu"}, 'hidden_act to "gelu"'),
        ({"attention_bias": True}, "attention_bias"),
        ({"attn_output_gate": False}, "attn_output_gate"),
        ({"sliding_window": 512}, "sliding_window"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, '"yarn"'),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, '"linear"'),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]}}, "block"),
        ({"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ({"layer_types": ["full_attention"]}, "does not list"),
        ({"head_dim": 24}, "multiples of 16"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": -128}, "hidden_size is not a whole number"),
        ({"num_key_value_heads": 3}, "does not divide"),
        ({"intermediate_size": 320}, "[256, 128], but the config calls for [320, 128]"),
        ({"num_hidden_layers": 8, "layer_types": None}, "lacks model.language_model.layers.4"),
        ({"hidden_size": 65536, "vocab_size": 4_000_000, "intermediate_size": 262144,
          "num_hidden_layers": 256, "layer_types": None}, "no precision fits"),
    ],
)  # fmt: skip
def test_a_config_is_honoured_or_refused(model, values, complaint):
    set_text_config(model, **values)
    assert complaint in refusal("run", model, "Hi")


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


def poison(tensors):
    tensors[LAYER + "mlp.up_proj.weight"][200, 5] = np.nan


def overflow(tensors):
    tensors[LAYER + "mlp.up_proj.weight"][:] = ml_dtypes.bfloat16(3e38)


FAULTS = {
    "'gpt2' is not supported": lambda m: edit_json(
        m / "config.json", lambda c: c.update(model_type="gpt2")
    ),
    "lacks lm_head.weight": lambda m: edit_json(
        m / "config.json", lambda c: c.update(tie_word_embeddings=False)
    ),
    "has no config.json": lambda m: (m / "config.json").unlink(),
    "config.json is damaged": lambda m: cut(m / "config.json", 100),
    "tokenizer.json is damaged": lambda m: cut(m / "tokenizer.json", 0),
    "no tokenizer.json": lambda m: (m / "tokenizer.json").unlink(),
    "inconsistent vocabulary": lambda m: edit_json(
        m / "tokenizer.json", lambda t: t["model"]["merges"].append(["no", "such"])
    ),
    "has a normalizer": lambda m: edit_json(
        m / "tokenizer.json", lambda t: t.update(normalizer={"type": "Lowercase"})
    ),
    "no chat template": lambda m: (m / "chat_template.jinja").unlink(),
    "unknown family": lambda m: (m / "chat_template.jinja").write_text("[INST] {{ x }}"),
    "num_beams": lambda m: (m / "generation_config.json").write_text('{"num_beams": 4}'),
    f"{SHARD} is missing": lambda m: (m / SHARD).unlink(),
    "cut off before the end": lambda m: cut(m / SHARD, -1),
    "is cut off, or": lambda m: cut(m / SHARD, 500),
    "git lfs pull": lambda m: (m / SHARD).write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    ),
    "no plain file name": lambda m: edit_json(
        m / INDEX, lambda i: i["weight_map"].update(x="../y")
    ),
    "up_proj.weight holds values that are not finite": lambda m: edit_tensors(m, poison),
    "overflowed": lambda m: edit_tensors(m, overflow),
    "has the type I8": lambda m: edit_tensors(
        m, lambda t: t.update({LAYER + "linear_attn.A_log": np.zeros(4, np.int8)})
    ),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_spoiled_model_gets_one_line_with_a_way_out(model, complaint):
    FAULTS[complaint](model)
    line = refusal("run", model, "Hi")
    assert complaint in line
    assert ";" in line


@pytest.mark.parametrize("quant", ["q8", "q4"])
@pytest.mark.parametrize(
    "name",
    [LAYER + "mlp.down_proj.weight", "model.language_model.embed_tokens.weight", "mtp.fc.weight"],
)
@pytest.mark.sweep
def test_weights_that_are_not_finite_are_named(model, tmp_path, name, quant):
    edit_tensors(model, lambda tensors: tensors[name][101].fill(np.inf))
    line = gander("run", model, "Hi", "--quant", quant).stderr.decode().splitlines()[-1]
    assert f"{name} holds values that are not finite" in line
    assert not list((tmp_path / "prepared").glob("*/*.incomplete"))


def test_a_checkpoint_without_its_mtp_layer_drafts_from_the_text(model):
    def drop_mtp(names):
        for name in [name for name in names if name.startswith("mtp.")]:
            del names[name]

    story = ["run", model, "Tell me a story.", "--temperature", 0, "--speculate", 2]
    whole = gander_json(*story)
    edit_tensors(model, drop_mtp)
    edit_json(model / INDEX, lambda index: drop_mtp(index["weight_map"]))
    cut_down = gander_json(*story)
    assert cut_down["tokens"] == whole["tokens"]
    assert 0 < cut_down["accepted_tokens"] < whole["accepted_tokens"]


def test_other_mistakes_get_one_line(model):
    assert "was not found" in refusal("run", "./no/such/folder", "Hi")
    assert "cannot open as a model" in refusal("run", model / SHARD, "Hi")
    assert "than the context of 20" in refusal("run", model, "word " * 30, "--context", 20)
    assert "at most 32768" in refusal("run", model, "Hi", "--context", 40000)
    assert "binary or UTF-16" in refusal("run", model, stdin="Hi".encode("utf-16"))


def test_a_named_format_overrides_the_template(model):
    (model / "chat_template.jinja").unlink()
    assert answer(model, "What is 2 + 2?", "--chat-format", "qwen3.5") == "It is 4."
    assert "no thinking mode" in refusal("run", model, "Hi", "--chat-format", "chatml", "--think")


@pytest.mark.unsanitized
@pytest.mark.parametrize(("asked", "fitting"), [("bf16", "q8"), ("q8", "q5")])
def test_too_little_memory_names_a_precision_that_fits(model, asked, fitting):
    set_text_config(model, vocab_size=4_000_000)
    sizes = gander_json("info", model)["model"]["precisions"]
    limit = (sizes[fitting]["weight_bytes"] + sizes[asked]["weight_bytes"]) // 2 + 100_000_000

    def shrink():
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

    line = refusal("run", model, "Hi", "--quant", asked, "--threads", 1, preexec_fn=shrink)
    assert f"of memory in {asked}" in line
    assert f"--quant {fitting} fits" in line


def prepared_file(tmp_path, name):
    [path] = (tmp_path / "prepared").glob(f"*/{name}")
    return path


@pytest.mark.parametrize("name", ["weights-q8", "mtp-q8", "tokenizer"])
def test_a_prepared_file_is_reused_until_it_is_damaged(model, tmp_path, name):
    assert works(model)
    path = prepared_file(tmp_path, name)
    good, written = path.read_bytes(), path.stat().st_mtime_ns
    assert works(model)
    assert path.stat().st_mtime_ns == written
    middle = len(good) // 2
    flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
    for damaged in flipped, good[:middle], b"":
        path.write_bytes(damaged)
        path.with_name(f"{name}.incomplete").write_bytes(good[:middle])
        assert works(model)
        assert path.read_bytes() == good
        assert not list(path.parent.glob("*.incomplete"))


def test_new_weights_are_noticed_even_with_the_old_time(model):
    assert works(model)
    before = (model / SHARD).stat()
    edit_tensors(model, lambda tensors: tensors.update({n: -t for n, t in tensors.items()}))
    os.utime(model / SHARD, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(model, "What is 2 + 2?", "--max-tokens", 5) != "It is 4."


def test_several_processes_may_start_at_once(model):
    command = [GANDER, "run", model, "What is 2 + 2?", "--temperature", "0"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(command, **pipes) for _ in range(6)]
    assert {process.communicate()[0] for process in processes} == {b"It is 4.\n"}


def test_a_full_or_unwritable_cache_says_what_to_do(model, tmp_path):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    assert "make room, or set GANDER_CACHE" in refusal("run", model, "Hi", preexec_fn=fill_up)
    assert not list((tmp_path / "prepared").glob("*/weights-q8.incomplete"))
    unwritable = {"GANDER_CACHE": model / "config.json"}
    assert "set GANDER_CACHE to a writable" in refusal("run", model, "Hi", env=unwritable)
    assert works(model)
