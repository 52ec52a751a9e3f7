"""Times Gander beside llama.cpp and its forks, in turns, and compares q8's quality with Q8_0's."""

import argparse
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

from tools import samples
from tools.engine import Probe, gander_json, mean_kl

TESTS = ("prefill", "decode")
Rates = dict[str, float]


def peer_settings(program: str) -> list[list[str]]:
    """Flash attention off and on, and where a fork offers it, repacked weights too."""
    usage = subprocess.run([program, "--help"], capture_output=True, text=True).stdout
    repacking = [[], ["-rtr", "1"]] if "-rtr" in usage else [[]]
    return [["-fa", flash, *repack] for flash in "01" for repack in repacking]


def time_peer(command: list[str], args: argparse.Namespace) -> Rates:
    sizes = ["-t", args.threads, "-p", args.prompt, "-n", args.generate, "-r", 1, "-o", "json"]
    result = subprocess.run([*command, *map(str, sizes)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr[-500:]}")
    return {TESTS[not row["n_prompt"]]: row["avg_ts"] for row in json.loads(result.stdout)}


def time_gander(args: argparse.Namespace) -> Rates:
    sizes = ["--threads", args.threads, "--prompt", args.prompt, "--generate", args.generate]
    result = gander_json("bench", args.model, *sizes, "--repeat", 1)
    rates = {test: result[f"{test}_tokens_per_s"] for test in TESTS}
    return rates | {f"{test} share": result[f"{test}_share_of_ceiling"] for test in TESTS}


def race(args: argparse.Namespace) -> None:
    peers = {}
    for peer in args.peer:
        program, gguf = peer.split(":")
        for setting in peer_settings(program):
            peers[" ".join([program, *setting])] = [program, "-m", gguf, *setting]
    runs: dict[str, list[Rates]] = defaultdict(list)
    for _ in range(args.runs):
        runs["gander"].append(time_gander(args))
        for name, command in peers.items():
            runs[name].append(time_peer(command, args))

    medians = {n: {key: median(r[key] for r in rs) for key in rs[0]} for n, rs in runs.items()}
    print(f"{'prefill':>9}{'decode':>9}  tokens a second, the median of {args.runs} runs")
    for name, rates in medians.items():
        print(f"{rates['prefill']:9.1f}{rates['decode']:9.1f}  {name}")
    ours = medians.pop("gander")
    print(*(f"{ours[f'{t} share']:9.0%}" for t in TESTS), "  of the measured ceiling", sep="")
    if not medians:
        print('To race other engines: make bench PEERS="PATH/llama-bench:MODEL-Q8_0.gguf ..."')
        return
    ratios = (ours[test] / max(rates[test] for rates in medians.values()) for test in TESTS)
    print(*(f"{ratio:8.2f}x" for ratio in ratios), "  the fastest peer", sep="")


def score_against(path: Path, model: str) -> float:
    """Mean KL to the log-probabilities that llama-perplexity saved, on its tokens.

    After a header and the tokens, each scored position is a float scale, a float offset and a
    16-bit code for each token.
    """
    context, vocabulary, windows = map(int, np.fromfile(path, np.int32, 3, offset=8))
    tokens = np.fromfile(path, np.int32, windows * context, offset=20).reshape(windows, context)
    row = np.dtype([("scale", "f4"), ("least", "f4"), ("codes", "u2", vocabulary + vocabulary % 2)])
    saved = np.memmap(path, row, "r", offset=20 + tokens.nbytes).reshape(windows, -1)
    scores = []
    with Probe(model) as probe:
        for window, rows in zip(tokens, saved, strict=True):
            codes = rows["codes"][:, :vocabulary]
            # A code of 0 stands for anything smaller, which llama-perplexity leaves out too.
            reference = np.where(
                codes, codes * rows["scale"][:, None] + rows["least"][:, None], -99
            )
            logits = probe.read(window.tolist(), logits_from=context // 2)[0][:-1]
            scores.append(mean_kl(reference, logits))
    return float(np.mean(scores))


def compare_quality(args: argparse.Namespace) -> None:
    program, original, quantised = args.quality.split(":")
    with tempfile.TemporaryDirectory() as folder:
        text, saved = Path(folder, "text"), Path(folder, "logits")
        text.write_text(args.text.read_text() if args.text else samples.prose())
        common = [
            program,
            "-c",
            "512",
            "--chunks",
            "8",
            "-t",
            str(args.threads),
            "--kl-divergence-base",
            str(saved),
        ]
        subprocess.run([*common, "-m", original, "-f", str(text)], capture_output=True, check=True)
        command = [*common, "-m", quantised, "--kl-divergence"]
        report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
        [theirs] = re.findall(r"Mean +KLD: +(\S+)", report)
        print(f"mean KL: gander {score_against(saved, args.model):.5f}, peer {float(theirs):.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name, a folder or a config.json")
    parser.add_argument("--peer", action="append", default=[], metavar="LLAMA_BENCH:Q8_0_GGUF")
    parser.add_argument("--quality", metavar="LLAMA_PERPLEXITY:F32_GGUF:Q8_0_GGUF")
    parser.add_argument("--text", type=Path, help="for --quality (default: the manual)")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--runs", type=int, default=5, help="0 skips the race")
    machine = gander_json("info")["machine"]
    parser.add_argument("--threads", type=int, default=machine["threads"])
    args = parser.parse_args()
    print(f"{args.model} in q8 on {machine['cpu']}, {machine['isa']}, {args.threads} threads")
    if args.runs:
        race(args)
    if args.quality:
        compare_quality(args)


if __name__ == "__main__":
    main()
