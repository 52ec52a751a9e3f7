"""The decoder's steps: sizes that nothing was tuned to, threads, interfaces and start-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import gander

from tools.engine import gander_json
from tools.server import Server
from tools.sweep import Case, Setup, Timer, launched, manual_words, timed

STEPS = 32
LONG = 65_536


def bench(setup: Setup, *options: object, prompt: int = 0, generate: int = 0) -> Any:
    return gander_json("bench", setup.model, "--prompt", prompt, "--generate", generate, *options)


def prefill(setup: Setup, tokens: int, *options: object) -> float:
    return float(tokens / bench(setup, *options, prompt=tokens)["prefill_tokens_per_s"])


def decode(setup: Setup, *options: object) -> float:
    return float(STEPS / bench(setup, *options, generate=STEPS)["decode_tokens_per_s"])


def against_ceiling(
    feature: str, setup: Setup, *options: object, prompt: int = 0, lengthy: bool = False
) -> Case:
    """One run gives both times, since the machine's speed moves."""
    report: dict[str, float] = {}
    phase = "prefill" if prompt else "decode"

    def run() -> float:
        sizes = {"prompt": prompt, "generate": 0 if prompt else STEPS}
        report.update(bench(setup, *options, *["--repeat", 1] * lengthy, **sizes))
        return (prompt or STEPS) / report[f"{phase}_tokens_per_s"]

    def ideal() -> float:
        rate, share = report[f"{phase}_tokens_per_s"], report[f"{phase}_share_of_ceiling"]
        return (prompt or STEPS) / rate * share

    return Case(feature, "C", run, "the ceiling", ideal, lengthy)


def lengths(setup: Setup) -> Iterator[Case]:
    for tokens in 1, 7, 17, 65, 513, 5003:
        yield against_ceiling(f"Prefill of {tokens:,}", setup, prompt=tokens, lengthy=tokens > 5000)
    for quant in "q8", "q4", "bf16":
        yield against_ceiling(f"{STEPS} steps in `{quant}`", setup, "--quant", quant)
    for batch in 5, 13:
        yield against_ceiling(
            f"{STEPS} tokens, from {batch} sequences at once", setup, "--batch", batch
        )


def long_context(setup: Setup) -> Iterator[Case]:
    tokens = min(LONG, gander_json("info", setup.model)["model"]["context"] - STEPS)
    yield against_ceiling(f"Prefill of {tokens:,}", setup, prompt=tokens, lengthy=True)
    yield against_ceiling(f"{STEPS} steps after it", setup, "--depth", tokens, lengthy=True)


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def threads(setup: Setup) -> Iterator[Case]:
    cores = gander_json("info")["machine"]["threads"]
    yield against_ceiling("Prefill of 300, 1 thread", setup, "--threads", 1, prompt=300)
    yield against_ceiling(f"{STEPS} steps, 1 thread", setup, "--threads", 1)

    def crowded(job: Timer) -> float:
        with busy_neighbour():
            return job()

    def fair_share(job: Timer) -> float:
        return float(job() * (cores + 1) / cores)

    jobs = {
        "Prefill of 300": partial(prefill, setup, 300),
        f"{STEPS} steps": partial(decode, setup),
    }
    for name, job in jobs.items():
        many = partial(job, "--threads", 8 * cores)
        yield Case(f"{name}, 8 threads a core", "C", many, "1 a core", job)
        yield Case(
            f"{name}, busy neighbour",
            "C",
            partial(crowded, job),
            "a fair share of the cores",
            partial(fair_share, job),
        )


def first_token(setup: Setup, interface: str, read: Callable[[str], int], words: int) -> Case:
    """`read` gives the prompt's tokens. No text comes twice, so the prefix cache is no help."""
    random, pool = Random(words), manual_words()
    counts: list[int] = []
    timer = timed(lambda: counts.append(read(" ".join(random.choices(pool, k=words)))))
    job = f"First token after {words:,} word{'s' * (words > 1)}"
    if interface != "CLI":
        return Case(job, interface, timer, "C's steps", lambda: prefill(setup, counts[-1]))
    launch = launched("run", setup.model, "--raw", "--max-tokens", 1, "a")
    against = "C's steps, and a launch"
    return Case(job, interface, timer, against, lambda: prefill(setup, counts[-1]) + launch())


def interfaces(setup: Setup) -> Iterator[Case]:
    def through_cli(text: str) -> int:
        options = "--raw", "--max-tokens", 1
        return int(gander_json("run", setup.model, *options, stdin=text.encode())["prompt_tokens"])

    def through_python(text: str) -> int:
        return llm.generate(text, max_tokens=1).prompt_tokens

    def through_http(text: str) -> int:
        reply = server.ask("/v1/completions", {"prompt": text, "max_tokens": 1})
        return int(reply["usage"]["prompt_tokens"])

    yield first_token(setup, "CLI", through_cli, 700)
    with gander.LLM(setup.model) as llm, Server(setup.model) as server:
        for interface, read in ("Python", through_python), ("HTTP", through_http):
            read("Warm up.")
            yield from (first_token(setup, interface, read, words) for words in (1, 700))


def start(setup: Setup) -> Iterator[Case]:
    launch = launched("run", setup.model, "Hello", "--max-tokens", 1)
    cache = Path(tempfile.mkdtemp(dir=setup.folder))

    def files() -> list[Path]:
        return [path for path in cache.rglob("*") if path.is_file()]

    def from_disk(job: Timer) -> float:
        for path in files():
            with path.open() as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return job()

    def read() -> float:
        return cat() + step

    with patch.dict(os.environ, GANDER_CACHE=str(cache)):
        tokens = gander_json("run", setup.model, "Hello", "--max-tokens", 1)["prompt_tokens"]
        step = prefill(setup, tokens)
        cat = launched(*files(), program=Path("cat"))
        against = "`cat` of the prepared files, and C's step"
        yield Case("Launch to first token", "CLI", launch, against, read)
        cold, cold_read = partial(from_disk, launch), partial(from_disk, read)
        yield Case("The same, from disk", "CLI", cold, against, cold_read)


GROUPS = [lengths, threads, interfaces, start, long_context]
