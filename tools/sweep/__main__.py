"""Prints the sweep as a Markdown table."""

import argparse
import re
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import median

from tools.sweep import Case, Setup

# Each module's groups are generators of cases, and hold a model or a server only while they run.
MODULES = ["decoder", "replies", "text", "images"]
FAR = 1.5


def measure(case: Case, runs: int) -> str:
    turns = [(case.timer(), case.ideal()) for _ in range(1 if case.lengthy else runs)]
    seconds, ideal = map(median, zip(*turns, strict=True))
    ratio = f"**{seconds / ideal:.2f}**" if seconds > FAR * ideal else f"{seconds / ideal:.2f}"
    return f"{case.feature} | {case.interface} | {seconds:.3g} | {case.against} | {ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("encoder")
    parser.add_argument("--only", default="", metavar="REGEX", help="of MODULE.GROUP")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    print("| Job | Through | Seconds | Against | Times as long |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(args.model, args.encoder, Path(folder))
        for name in MODULES:
            for group in import_module(f"tools.sweep.{name}").GROUPS:
                if re.search(args.only, f"{name}.{group.__name__}"):
                    for case in group(setup):
                        print(f"| {measure(case, args.runs)} |", flush=True)


if __name__ == "__main__":
    main()
