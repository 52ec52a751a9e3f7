"""Scores Gander's precisions and llama.cpp's on the same tokens, and checks the split head."""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tools import samples
from tools.engine import STEP_ROWS, Probe, gander_json, mean_kl
from tools.peers import Peer

QUANTS = ("q8", "q5", "q4")


def score_against(path: Path, probe: Probe) -> float:
    """Mean KL to the log-probabilities that llama-perplexity saved, on its tokens.

    After a header and the tokens, each scored position is a float scale, a float offset and a
    16-bit code for each token.
    """
    context, vocabulary, windows = map(int, np.fromfile(path, np.int32, 3, offset=8))
    tokens = np.fromfile(path, np.int32, windows * context, offset=20).reshape(windows, context)
    row = np.dtype([("scale", "f4"), ("least", "f4"), ("codes", "u2", vocabulary + vocabulary % 2)])
    saved = np.memmap(path, row, "r", offset=20 + tokens.nbytes).reshape(windows, -1)
    scores = []
    for window, rows in zip(tokens, saved, strict=True):
        codes = rows["codes"][:, :vocabulary]
        # A code of 0 stands for anything smaller, which llama-perplexity leaves out too.
        reference = np.where(codes, codes * rows["scale"][:, None] + rows["least"][:, None], -99)
        logits = probe.read(window.tolist(), logits_from=context // 2)[0][:-1]
        scores.append(mean_kl(reference, logits))
    return float(np.mean(scores))


def compare(model: str, text: str, original: Peer, quantised: list[Path]) -> None:
    sizes = gander_json("info", model)["model"]["precisions"]
    with tempfile.TemporaryDirectory() as folder:
        plain, saved = Path(folder, "text"), Path(folder, "logits")
        plain.write_text(text)
        common = ["-c", 512, "--chunks", 8, "-t", original.threads, "--kl-divergence-base", saved]
        original.run("llama-perplexity", *common, "-m", original.gguf, "-f", plain)
        for quant in QUANTS:
            with Probe(model, quant) as probe:
                kl = score_against(saved, probe)
            print(f"{kl:9.4f}{sizes[quant]['weight_bytes'] / 1e6:8.1f} MB  Gander {quant}")
        for gguf in quantised:
            report = original.run("llama-perplexity", *common, "-m", gguf, "--kl-divergence")
            [theirs] = re.findall(r"Mean +KLD: +(\S+)", report)
            print(f"{float(theirs):9.4f}{gguf.stat().st_size / 1e6:8.1f} MB  {gguf.name}")
            own = gander_json("info", gguf)["model"]["precisions"]["q8"]["weight_bytes"]
            with Probe(gguf) as probe:
                print(f"{score_against(saved, probe):9.4f}{own / 1e6:8.1f} MB  Gander on it")


def compare_heads(model: str, quant: str, text: str, most: int) -> dict[str, float]:
    """Means over the text's first positions, and their number."""
    sums: Counter[str] = Counter()
    with Probe(model, quant) as probe:
        tokens = probe.tokenize(text)[:most]
        for at in range(0, len(tokens), STEP_ROWS):
            sums.update(probe.compare_heads(tokens[at : at + STEP_ROWS]))
    return {name: total / len(tokens) for name, total in sums.items()} | {"positions": len(tokens)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("--text", type=Path, action="append", help="default: the manual")
    parser.add_argument("--original", metavar="LLAMA_PERPLEXITY:F32_GGUF")
    parser.add_argument("--gguf", type=Path, action="append", default=[])
    parser.add_argument("--head-positions", type=int, default=4096, help="from each text")
    args = parser.parse_args()
    texts = {path.name: path.read_text() for path in args.text or []}
    threads = gander_json("info")["machine"]["threads"]
    for name, text in (texts or {"the manual": samples.prose()}).items():
        print(name, flush=True)
        if args.original:
            compare(args.model, text, Peer.parse(args.original, threads), args.gguf)
        for quant in ("q8", "q4") if args.head_positions else ():
            h = compare_heads(args.model, quant, text, args.head_positions)
            print(
                f"split head in {quant}, at {h['positions']} positions: the same top token at "
                f"{h['same_top']:.3%}, KL {h['kl']:.1e}; refined {h['refined_greedy']:.1%} when "
                f"greedy and {h['refined_sampling']:.1%} when sampling"
            )


if __name__ == "__main__":
    main()
