"""The planner's tables, through `gander plan`."""

import random

import pytest

from tests.conftest import refusal
from tools.engine import gander_json

PREFILL = "--queries 512 --keys 4096"
LOCAL_KIB = {"sm_80": 163, "sm_86": 99, "nvidia": 227, "gfx942": 64, "gfx950": 160, "gfx1250": 320}


def plan(target, options):
    return gander_json("plan", "--target", target, *options.split())


def fields(text):
    pairs = [word.split("=") for word in text.split()]
    return {key: int(value) if value.isdigit() else value for key, value in pairs}


RULES = [
    ("cpu-split-decode", "--threads 8 --heads 8 --kv-heads 2", "path=split segments=8"),
    ("cpu-tiled-decode", "--threads 8 --heads 8 --kv-heads 2 --batch 64", "path=tiled segments=1"),
    ("cpu-tiled-decode", "--threads 1 --heads 1", "path=tiled"),
    ("cpu-tiled-decode", "--threads 8 --heads 1 --window 200", "path=tiled"),
    ("cpu-split-prefill", "--threads 64 --heads 2 --queries 32", "path=split"),
    ("cpu-tiled-prefill", f"--threads 8 --isa scalar {PREFILL}", "wave=1 instruction=fma"),
    ("nvidia-split-decode", "--kv-heads 8 --keys 32768", "path=split wave=32 segments=64"),
    ("nvidia-split-fp8", "--kv-heads 8 --keys 32768 --kv fp8", "segments=128 key_buffers=1"),
    ("nvidia-tiled-decode", "--kv-heads 8 --batch 128", "path=tiled"),
    ("nvidia-tiled-decode", "--keys 64", "path=tiled"),
    ("nvidia-split-prefill", f"--head-size 256 --heads 8 --kv-heads 2 {PREFILL}", "segments=4"),
    ("nvidia-stacked", f"--batch 2 {PREFILL}", "waves=4 tile_queries=128 kernel=attention_128x2"),
    ("nvidia-one-round", PREFILL, "waves=8 tile_queries=128 tile_keys=128"),
    ("nvidia-prefill", f"--head-size 256 --batch 2 {PREFILL}", "tile_queries=64 key_buffers=2"),
    ("gfx1250-split-decode", "", "path=split wave=32 waves=1"),
    ("gfx1250-tiled", PREFILL, "wave=32 waves=1 tile_queries=16 instruction=wmma-16x16x32"),
    ("gfx942-split-decode", "", "path=split wave=64"),
    ("gfx942-tiled-decode", "--batch 64", "path=tiled"),
    (
        "gfx942-bf16-64",
        f"--head-size 64 {PREFILL}",
        "wave=64 waves=4 tile_keys=64 instruction=mfma-32x32x8 scores=transposed",
    ),
    (
        "gfx942-bf16-128",
        PREFILL,
        "waves=2 key_buffers=1 instruction=mfma-32x32x8 scores=transposed",
    ),
    ("gfx942-wide-heads", f"--head-size 256 {PREFILL}", "instruction=mfma-16x16x16 tile_keys=32"),
    ("gfx942-prefill", f"--head-size 64 --kv fp8 {PREFILL}", "instruction=mfma-32x32x8"),
    ("gfx950-split-decode", "", "path=split wave=64"),
    ("gfx950-tiled-decode", "--batch 64", "path=tiled"),
    ("gfx950-biased", "--biased --queries 512 --keys 512", "scores=local"),
    ("gfx950-short-prefill", "--queries 512 --keys 512", "value_buffers=2 scores=transposed"),
    ("gfx950-wide-heads", f"--head-size 256 {PREFILL}", "key_buffers=2 tile_keys=64"),
    (
        "gfx950-wide-heads",
        f"--head-size 256 {PREFILL} --set waves=2",
        "key_buffers=1 tile_keys=128",
    ),
    ("gfx950-prefill", PREFILL, "instruction=mfma-32x32x16 key_buffers=2 value_buffers=1"),
]


@pytest.mark.parametrize(("rule", "options", "wanted"), RULES)
def test_the_first_matching_rule_wins(rule, options, wanted):
    got = plan(rule.split("-")[0], options)
    assert got.items() >= (fields(wanted) | {"rule": rule}).items()


@pytest.mark.parametrize("target", LOCAL_KIB)
def test_any_problem_gets_a_plan_that_fits(target):
    draw = random.Random(target)
    for _ in range(12):
        size, kv_heads = draw.choice([1, 64, 72, 128, 200, 256]), draw.randint(1, 8)
        queries, keys, batch = (int(2 ** draw.uniform(0, top)) for top in (12, 20, 8))
        shape = f"--head-size {size} --heads {kv_heads * draw.randint(1, 9)} --kv-heads {kv_heads}"
        got = plan(target, f"{shape} --queries {queries} --keys {keys} --batch {batch}")
        buffers = got["key_buffers"] + got["value_buffers"]
        assert 2 * got["tile_keys"] * size * buffers <= 1024 * LOCAL_KIB[target]
        assert (got["segments"] > 1) == (got["path"] == "split")
        assert got["address_bits"] == (64 if 4 * batch * keys * kv_heads * size > 2**31 else 32)


def test_overrides_replace_fields_and_the_rest_follow():
    got = plan("gfx942", f"{PREFILL} --set waves=4 --set segments=8 --set scores=transposed")
    assert got.items() >= fields("waves=4 tile_queries=128 path=split scores=transposed").items()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--target tpu", "no target 'tpu'"),
        ("--heads 6 --kv-heads 4", "multiple of kv_heads"),
        ("--set depth=2", "FIELD=VALUE"),
        ("--set path=diagonal", "path cannot be"),
        ("--set path=tiled --set segments=4", "plan.segments"),
        ("--set tile_keys=128", "plan.tile_keys"),
        ("--set address_bits=32", "plan.address_bits"),
        ("--target gfx942 --set wave=32", "plan.wave"),
        ("--target gfx942 --set instruction=mfma-32x32x16", "plan.instruction"),
        ("--target gfx942 --set tile_keys=512", "shared memory"),
        ("--target gfx942 --set scores=registers", "plan.scores"),
        ("--target nvidia --head-size 256 --set tile_queries=64", "plan.tile_queries"),
        ("--target gfx1250 --set tile_queries=24", "plan.tile_queries"),
        ("--target nvidia --keys 1000000 --set address_bits=32", "plan.address_bits"),
    ],
)
def test_an_impossible_plan_is_refused(options, named):
    assert named in refusal("plan", *options.split(), status=2)
