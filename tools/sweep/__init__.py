"""Times each feature through each interface, beside what it should cost."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

from tools.engine import GANDER
from tools.samples import prose

Timer = Callable[[], float]  # does a job once, and gives its seconds
TOKENS = 48  # of a reply


@dataclass(frozen=True)
class Setup:
    model: str
    encoder: str
    folder: Path  # for inputs; it is removed afterwards


@dataclass(frozen=True)
class Case:
    feature: str
    interface: str
    timer: Timer
    against: str  # names the ceiling or the peer
    ideal: Timer
    lengthy: bool = False  # takes minutes, so it runs once


def timed(job: Callable[..., object], *arguments: object, **options: object) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        job(*arguments, **options)
        return time.perf_counter() - start

    return timer


def launched(*arguments: object, stdin: bytes = b"", program: Path = GANDER) -> Timer:
    """From launch to exit."""
    command = [str(part) for part in (program, *arguments)]
    quiet = subprocess.DEVNULL
    return timed(subprocess.run, command, input=stdin, stdout=quiet, stderr=quiet, check=True)


def plus(*timers: Timer) -> Timer:
    return lambda: sum(timer() for timer in timers)


@cache
def manual_words() -> list[str]:
    return prose().split()


def words(count: int, seed: int = 0) -> str:
    return " ".join(Random(seed).choices(manual_words(), k=count))


def user(content: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": content}]
