"""Compares a checkpoint in Gander with the same one in transformers, in fp32."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tools import check_encoder, samples
from tools.bench_quality import compare_heads
from tools.engine import Probe, gander_json, mean_kl
from tools.reference import Reference

WINDOWS = 4

Verdicts = Iterator[tuple[bool, str]]


def check_tokens(folder: Path, probe: Probe) -> Verdicts:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [*samples.SCRIPTS, *samples.scrambled(2000), samples.prose()]
    wrong = [t for t in texts if probe.tokenize(t, control=True) != tokenizer.encode(t).ids]
    example = f", such as {wrong[0][:60]!r}" if wrong else ""
    yield not wrong, f"token ids: {len(wrong)} of {len(texts)} texts differ{example}"


def check_prompts(folder: Path, probe: Probe) -> Verdicts:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs: Any = AutoTokenizer.from_pretrained(folder)
    modes = [None, False, True] if "<think>" in theirs.chat_template else [None]
    cases = [(messages, think) for messages in samples.conversations(100) for think in modes]
    wrong = 0
    for messages, think in cases:
        options = {} if think is None else {"enable_thinking": think}
        text = theirs.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **options
        )
        wrong += probe.prompt(messages, think) != tokenizer.encode(text).ids
    yield not wrong, f"chat format: {wrong} of {len(cases)} prompts differ"


def check_greedy(folder: Path, probe: Probe, reference: Reference) -> Verdicts:
    """Each token of Gander's must be the reference's choice after the same text, or nearly."""
    options = [
        "--quant",
        "bf16",
        "--temperature",
        0,
        "--no-think",
        "--max-tokens",
        samples.GREEDY_TOKENS,
    ]
    for text in samples.PROMPTS:
        prompt = probe.prompt([{"role": "user", "content": text}], think=False)
        tokens = gander_json("run", folder, text, *options)["tokens"]
        logits = reference.read(prompt + tokens, len(prompt) - 1)[0][:-1]
        gaps = logits.max(-1) - logits[np.arange(len(tokens)), tokens]
        ties = f", the others within {gaps.max():.3f} of the best" if gaps.any() else ""
        equal = f"{(gaps == 0).sum()} of {len(tokens)} equal{ties}"
        yield bool(tokens) and gaps.max() < samples.NEAR_TIE, f"greedy tokens for {text!r}: {equal}"


def check_divergence(folder: Path, probe: Probe, reference: Reference) -> Verdicts:
    tokens = probe.tokenize(samples.prose())
    windows = [tokens[at : at + 512] for at in range(0, len(tokens) - 511, 512)][:WINDOWS]
    wanted = [reference.read(window, 256)[0] for window in windows]
    for quant, limit in samples.KL_LIMITS.items():
        with Probe(folder, quant) as engine:
            got = (engine.read(window, logits_from=256)[0] for window in windows)
            kl = float(np.mean([mean_kl(*pair) for pair in zip(wanted, got, strict=True)]))
        yield kl <= limit, f"mean KL in {quant}: {kl:.5f} (limit {limit})"


def check_shortcuts(folder: Path) -> Verdicts:
    heads = compare_heads(str(folder), "q8", samples.prose(), WINDOWS * 512)
    passed = heads["same_top"] > 0.999 and heads["kl"] < 1e-4
    found = f"the same top token at {heads['same_top']:.2%}, KL {heads['kl']:.1e}"
    yield passed, f"split head: {found}, {heads['refined_sampling']:.1%} refined"
    for text in samples.PROMPTS:
        options = ["run", folder, text, "--temperature", 0, "--max-tokens", 128, "--speculate"]
        plain, drafting = gander_json(*options, "off"), gander_json(*options, 3)
        share = f"{drafting['accepted_tokens']} of {drafting['drafted_tokens']} accepted"
        yield plain["tokens"] == drafting["tokens"], f"drafts for {text!r}: {share}"


def check(folder: Path) -> Verdicts:
    reference = Reference(folder)
    with Probe(folder) as probe:
        yield from check_tokens(folder, probe)
        yield from check_prompts(folder, probe)
        yield from check_greedy(folder, probe, reference)
        yield from check_divergence(folder, probe, reference)
    yield from check_shortcuts(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("--images", type=Path, help="for an encoder, a folder of images")
    args = parser.parse_args()
    encodes = gander_json("info", args.model)["model"]["architecture"] in ("siglip", "vit")
    if encodes and not args.images:
        parser.error("an encoder needs a folder of images: make check-model IMAGES=...")
    folder = Path(gander_json("pull", args.model)["folder"])
    failed = False
    for passed, line in check_encoder.check(folder, args.images) if encodes else check(folder):
        print("ok    " if passed else "FAILED", line, flush=True)
        failed |= not passed
    sys.exit(failed)


if __name__ == "__main__":
    main()
