"""Draws docs/speed-and-quality.svg from the table under it in docs/performance.md."""

import re

import matplotlib.pyplot as plt

from tools.engine import ROOT

ROW = re.compile(r"^\| (Gander|\S+cpp) \| `?(\w+)`? \| [\d.]+ \| ([\d.]+) \|.* (\d+) \|$", re.M)
TICKS = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2]


def main() -> None:
    rows = ROW.findall((ROOT / "docs" / "performance.md").read_text())
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "gander"}
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for engine in dict.fromkeys(row[0] for row in rows):
        points = sorted((float(kl), int(rate), name) for e, name, kl, rate in rows if e == engine)
        axes.plot([p[0] for p in points], [p[1] for p in points], "o-", label=engine)
        for kl, rate, name in points:
            above = 7 if engine != "llama.cpp" else -13
            axes.annotate(
                name, (kl, rate), (0, above), textcoords="offset points", ha="center", size=8
            )
    axes.set(xscale="log", xlabel="Mean KL on English prose", ylabel="Tokens a second, no drafts")
    axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
    axes.margins(0.1)
    axes.set_ylim(bottom=0)
    axes.legend(loc="upper left")
    figure.savefig(ROOT / "docs" / "speed-and-quality.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
