"""embed, classify and the profile, on seeded encoders."""

import itertools
import json
import os
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import pictures, references
from tests.conftest import edit_json, gander, refusal
from tools import samples
from tools.engine import embeddings, gander_json, gander_lines
from tools.seeded import FIXTURE

SAVED = np.load(references.FOLDER / "vision.npz")
COSINES = {"bf16": 0.9999, "q8": 0.999}
TEXTS = [f"--text={text}" for text in samples.CAPTIONS]


def lowest_cosine(got, want):
    return (got * want).sum(-1).min()


@pytest.mark.parametrize("quant", COSINES)
@pytest.mark.parametrize("name", references.ENCODERS)
def test_embeddings_match_alone_and_in_a_batch(checkpoint, tmp_path, name, quant):
    cases = {"images": pictures.stills(tmp_path)} | ({} if name == "vit" else {"texts": TEXTS})
    for kind, inputs in cases.items():
        together = embeddings(checkpoint(name), *inputs, "--quant", quant)
        assert lowest_cosine(together, SAVED[f"{name}_{kind}"]) > COSINES[quant]
        alone = embeddings(checkpoint(name), inputs[-1], "--quant", quant, "--threads", 1)
        assert (alone == together[-1]).all()


def test_an_option_repeats_without_limit(checkpoint):
    rows = embeddings(checkpoint("siglip"), *["--text=a"] * 300, "--text=b")
    assert (rows[-2:] == embeddings(checkpoint("siglip"), "--text=a", "--text=b")).all()
    assert len(rows) == 301


@pytest.mark.download
def test_a_real_encoder_matches(tmp_path):
    got = embeddings(references.REAL_ENCODER, *pictures.stills(tmp_path))
    assert lowest_cosine(got, SAVED["real_images"]) > COSINES["q8"]


def test_a_classifier_gives_its_own_classes(checkpoint, tmp_path):
    files = pictures.stills(tmp_path)
    lines = gander_lines("classify", checkpoint("vit"), *files, "--quant", "bf16", "--top", 3)
    for line, want in zip(lines, SAVED["vit_chances"], strict=True):
        best = want.argsort()[::-1][:3]
        assert [item["label"] for item in line["labels"]] == [f"class {i}" for i in best]
        assert [item["score"] for item in line["labels"]] == pytest.approx(want[best], abs=0.01)


def test_zero_shot_scores_are_a_sigmoid_for_each_label(checkpoint, tmp_path):
    model, [file, _] = checkpoint("siglip"), pictures.stills(tmp_path)
    tensors = load_file(next(model.glob("*.safetensors")))
    scale, bias = (float(tensors[name][0]) for name in ("logit_scale", "logit_bias"))
    logits = np.exp(scale) * SAVED["siglip_texts"][:3] @ SAVED["siglip_images"][0] + bias
    labels = ["--labels", " , ".join(samples.CAPTIONS[:2]), "--labels", samples.CAPTIONS[2]]
    [line] = gander_lines("classify", model, file, *labels, "--quant", "bf16")
    want = dict(zip(samples.CAPTIONS, 1 / (1 + np.exp(-logits)), strict=False))
    assert {i["label"]: i["score"] for i in line["labels"]} == pytest.approx(want, abs=0.005)


def test_a_folder_is_walked_and_rows_stay_with_their_files(checkpoint, tmp_path):
    model, root = checkpoint("vit"), tmp_path / "photos"
    good = [pictures.draw(root / f"a/{i:02}.png", seed=i) for i in range(45)]
    good.append(pictures.draw(root / "b c/deep/no extension", format="JPEG"))
    pictures.draw(root / "Thumbs/x.png")
    pictures.draw(root / "a/07.small.png")
    (root / "a/10 broken.JPG").write_bytes(b"")
    (root / "a/._11.png").write_bytes(b"Mac OS X")
    (root / "notes.txt").write_text("not an image")
    (root / "b c/loop").symlink_to(root)
    os.mkfifo(root / "pipe")

    options = ["--exclude", "thumbs", "--exclude", "*.small.*", "--threads", 9]
    result = gander("embed", model, root, *options, "--output", tmp_path / "out.NPY")
    assert result.returncode == 1
    assert b"10 broken.JPG is empty" in result.stderr
    assert b"2 not images, 1 failed" in result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert lines == [{"input": str(path), "row": row} for row, path in enumerate(good)]
    array = np.load(tmp_path / "out.NPY")
    assert array == pytest.approx(embeddings(model, *good[::-1])[::-1], abs=1e-6)

    assert gander("embed", model, root / "notes.txt", "--output", tmp_path / "out.NPY").returncode
    assert (np.load(tmp_path / "out.NPY") == array).all()


def test_fp8_weights_load(checkpoint, tmp_path):
    """Scales that are powers of two make the FP8 file and its bf16 twin the same model."""
    results = []
    for fp8 in False, True:
        model = shutil.copytree(checkpoint("vit"), tmp_path / str(fp8))
        shard = next(model.glob("*.safetensors"))
        tensors = load_file(shard)
        for name in [n for n in tensors if n.endswith("dense.weight")]:
            rows = 1 if "attention" in name else len(tensors[name])
            scale = np.float32(2) ** -(8 + np.arange(rows, dtype=np.float32)[:, None] % 3)
            codes = (tensors[name].astype(np.float32) / scale).astype(ml_dtypes.float8_e4m3fn)
            plain = {name: codes.astype(np.float32) * scale}
            tensors |= {name: codes, f"{name}_scale": scale} if fp8 else plain
        save_file(tensors, shard)
        results.append(embeddings(model, pictures.draw(tmp_path / "a.png")))
    assert (results[0] == results[1]).all()


def test_the_wrong_kind_of_model_is_refused(checkpoint, tmp_path):
    image = pictures.draw(tmp_path / "a.png")
    assert "use embed or classify" in refusal("run", checkpoint("vit"), "Hi")
    assert "not an encoder" in refusal("embed", FIXTURE, image)
    assert "no text tower" in refusal("embed", checkpoint("vit"), "--text", "a cat")
    assert "give --labels" in refusal("classify", checkpoint("siglip"), image, status=2)
    model = shutil.copytree(checkpoint("vit"), tmp_path / "model")
    edit_json(model / "preprocessor_config.json", lambda rules: rules.update(do_center_crop=True))
    assert "do_center_crop" in refusal("embed", model, image)


@pytest.mark.unsanitized
def test_bench_and_its_profile(checkpoint, tmp_path):
    config = shutil.copy(checkpoint("siglip") / "config.json", tmp_path)
    page = tmp_path / "run.html"
    assert gander_json("bench", config, "--batch", 3, "--profile", page)["images_per_s"] > 0
    events = json.loads((tmp_path / "run.trace.json").read_text())["traceEvents"]
    assert {"q8 product", "attention", "norm and pack"} <= {event["name"] for event in events}
    lane = [event for event in events if event["tid"] == 0]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(lane))
    assert "</i>q8 product<td>" in page.read_text()
    assert "http" not in page.read_text()
