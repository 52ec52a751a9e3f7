"""Times real replies, with speculation, beside llama.cpp's servers with theirs."""

import argparse
import inspect
from collections import defaultdict
from random import Random
from statistics import geometric_mean, median

from tools import checkpoint, peers, samples
from tools.engine import Probe, gander_json
from tools.peers import Peer

REPLY_TOKENS = 200
SAMPLING = {"greedy": 0.0, "sampled": 0.2}  # temperatures; SmolLM2's advice, with this top-p
TOP_P = 0.9
SPECULATION = [  # the best of ik_llama.cpp's on these prompts; llama.cpp takes --spec-type
    "none",
    "ngram-simple:ngram_size_n=4,ngram_size_m=8",
    "ngram-mod:ngram_size_n=6,n_max=8,n_min=1",
    "suffix:n_max=6",
]

NEWS = """\
The regional water board voted on Thursday to build a second reservoir above the town of
Aldermoor, ending a debate that began after the drought of 2018. The reservoir will hold nine
billion litres, enough to supply the valley for five months, and is expected to cost 140 million
pounds. Construction will start in the spring of next year and should take four years.

Farmers in the upper valley opposed the plan, because it will flood three hundred hectares of
pasture and a stretch of the old drovers' road. The board has offered them land elsewhere and a
payment for each hectare lost. Environmental groups were divided. Some said that fixing leaking
pipes, which lose a fifth of the supply, would be cheaper. Others welcomed the promise of a
wetland for wading birds.

Household bills will rise by about eleven pounds a year to pay for the work. The chair of the
board said that doing nothing was no longer an option, since the population has grown by a third
in twenty years and the summers are getting drier. A public meeting will be held in the town
hall next month."""


def edit(task: str, function: object) -> str:
    assert callable(function)
    return f"{task} Give the whole function.\n\n```python\n{inspect.getsource(function)}```"


PROMPTS = {
    "chat": [
        "Explain how vaccines work, and why some need a booster.",
        "I have a free weekend in a city that I don't know. How should I plan it?",
    ],
    "code editing": [
        edit("Rename the variable `part` to `piece`.", checkpoint.write),
        edit("Add a docstring to this function.", samples.conversations),
    ],
    "summary": [
        f"Summarize this article.\n\n{NEWS}",
        f"{NEWS}\n\nList the main points of the article above.",
    ],
    "random text": [
        "Go on with this: " + "".join(Random(1).choices("abcdefghijklmnopqrstuvwxyz   ", k=400))
    ],
}
Cell = tuple[str, str]  # a kind of prompt, and of sampling
Timing = tuple[float, float]  # tokens and seconds


def rate(timings: list[Timing]) -> float:
    return sum(tokens for tokens, _ in timings) / sum(seconds for _, seconds in timings)


def time_gander(args: argparse.Namespace, speculate: str, seed: int) -> dict[Cell, float]:
    def reply(text: str, temperature: float) -> Timing:
        options = ["--quant", args.quant, "--speculate", speculate, "--threads", args.threads]
        options += ["--temperature", temperature, "--top-p", TOP_P, "--seed", seed]
        result = gander_json("run", args.model, text, *options, "--max-tokens", REPLY_TOKENS)
        picks = len(result["tokens"]) - (result["finish"] != "end")
        return picks, picks / result["decode_tokens_per_s"]

    return {
        (kind, sampling): rate([reply(text, temperature) for text in texts])
        for kind, texts in PROMPTS.items()
        for sampling, temperature in SAMPLING.items()
    }


def time_peer(peer: Peer, mode: str, prompts: dict[str, list[int]], seed: int) -> dict[Cell, float]:
    """Each reply has a server of its own, so that it cannot draft from an earlier one."""

    def reply(text: str, temperature: float) -> Timing:
        request = {"prompt": prompts[text], "n_predict": REPLY_TOKENS, "seed": seed}
        sampling = {"temperature": temperature, "top_p": TOP_P, "min_p": 0}
        with peer.server("-c", 4096, "-np", 1, "--spec-type", mode) as server:
            timings = server.ask("/completion", request | sampling)["timings"]
        return timings["predicted_n"], timings["predicted_ms"] / 1000

    return {
        (kind, sampling): rate([reply(text, temperature) for text in texts])
        for kind, texts in list(PROMPTS.items())[:-1]
        for sampling, temperature in SAMPLING.items()
    }


def best_setting(peer: Peer) -> Peer:
    settings = peer.settings()
    trials = [[each.rate(0, 64, 1) for each in settings] for _ in range(5)]
    rates = [median(runs) for runs in zip(*trials, strict=True)]
    return settings[rates.index(max(rates))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("--quant", default="q8")
    parser.add_argument("--peer", action="append", default=[], metavar=peers.METAVAR)
    parser.add_argument("--spec-type", action="append", help="for the peers; include none")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--threads", type=int, default=gander_json("info")["machine"]["threads"])
    args = parser.parse_args()
    field = [best_setting(Peer.parse(text, args.threads)) for text in args.peer]
    with Probe(args.model, args.quant) as probe:
        texts = [text for each in PROMPTS.values() for text in each]
        prompts = {text: probe.prompt([{"role": "user", "content": text}]) for text in texts}

    runs: dict[Cell, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(args.runs):
        turn = {mode: time_gander(args, mode, seed) for mode in ("auto", "off")}
        for peer in field:
            for mode in args.spec_type or SPECULATION:
                turn[f"{peer} {mode}"] = time_peer(peer, mode, prompts, seed)
        for name, rates in turn.items():
            for cell, tokens_per_s in rates.items():
                runs[cell][name].append(tokens_per_s)

    print(f"Tokens a second in {args.quant}, the median of {args.runs} runs")
    print(f"{'':22}{'Gander':>8}{'plain':>8}{'peer':>8}{'plain':>8}")
    ratios = []
    for cell, contenders in runs.items():
        medians = {name: median(rates) for name, rates in contenders.items()}
        auto, off = medians.pop("auto"), medians.pop("off")
        print(f"{', '.join(cell):22}{auto:8.0f}{off:8.0f}", end="")
        if medians:
            best = max(medians, key=medians.__getitem__)
            plain = max(r for name, r in medians.items() if name.endswith("none"))
            ratios.append((auto / medians[best], off / plain))
            print(f"{medians[best]:8.0f}{plain:8.0f}  {best}", end="")
        print()
    if ratios:
        drafting, plain = map(geometric_mean, zip(*ratios, strict=True))
        print(f"Geometric mean: {drafting:.2f}x the fastest peer, and {plain:.2f}x with no drafts")


if __name__ == "__main__":
    main()
