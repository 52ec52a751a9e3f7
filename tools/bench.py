"""Times Gander's prefill and plain decode beside llama.cpp and its forks, in turns."""

import argparse
from dataclasses import dataclass
from statistics import median

from tools import peers
from tools.engine import gander_json
from tools.peers import Peer

LONGEST_TRIAL = 1024


@dataclass(frozen=True)
class Test:
    prompt: int = 0
    generate: int = 0
    batch: int = 1

    def __str__(self) -> str:
        return f"prefill {self.prompt}" if self.prompt else f"decode {self.batch} x {self.generate}"


def time_gander(test: Test, args: argparse.Namespace) -> tuple[float, float]:
    """Tokens a second, and their share of the ceiling."""
    sizes = ["--prompt", test.prompt, "--generate", test.generate, "--batch", test.batch]
    options = ["--quant", args.quant, "--threads", args.threads, "--repeat", 1]
    result = gander_json("bench", args.model, *sizes, *options)
    phase = "prefill" if test.prompt else "decode"
    return result[f"{phase}_tokens_per_s"], result[f"{phase}_share_of_ceiling"]


def race(test: Test, field: list[Peer], args: argparse.Namespace) -> None:
    def trial(peer: Peer) -> float:
        sizes = min(test.prompt, LONGEST_TRIAL), min(test.generate, 32), test.batch
        return max(peer.rate(*sizes) for _ in range(args.trials))

    theirs: dict[Peer, list[float]] = {p: [] for p in sorted(field, key=trial)[-args.finalists :]}
    ours = []
    for _ in range(args.runs):
        ours.append(time_gander(test, args))
        for peer, rates in theirs.items():
            rates.append(peer.rate(test.prompt, test.generate, test.batch))
    rate, share = map(median, zip(*ours, strict=True))
    print(f"{test!s:16}{rate:9.1f}{share:9.0%}", end="")
    if theirs:
        best = max(theirs, key=lambda peer: median(theirs[peer]))
        print(f"{median(theirs[best]):9.1f}{rate / median(theirs[best]):8.2f}x  {best}", end="")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name, a folder or a config.json")
    parser.add_argument("--quant", default="q8")
    parser.add_argument("--peer", action="append", default=[], metavar=peers.METAVAR)
    parser.add_argument("--prompt", type=int, nargs="*", default=[64, 512])
    parser.add_argument("--batch", type=int, nargs="*", default=[1, 8])
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--finalists", type=int, default=3, help="of the peers' settings")
    parser.add_argument("--trials", type=int, default=2, help="of each, to choose those")
    machine = gander_json("info")["machine"]
    parser.add_argument("--threads", type=int, default=machine["threads"])
    args = parser.parse_args()
    print(f"{args.model} in {args.quant} on {machine['cpu']}, {machine['isa']}", end="")
    print(f", {args.threads} threads\nTokens a second, the median of {args.runs} runs")
    print(f"{'':16}{'Gander':>9}{'ceiling':>9}{'peer':>9}{'ratio':>9}")
    field = [each for text in args.peer for each in Peer.parse(text, args.threads).settings()]
    for prompt in args.prompt:
        race(Test(prompt), field, args)
    for batch in args.batch:
        race(Test(0, args.generate, batch), field, args)
    if not field:
        print(
            'To race other engines: make bench-steps PEERS="PATH/llama-bench:MODEL-Q8_0.gguf ..."'
        )


if __name__ == "__main__":
    main()
