"""Taking turns, and calling the C library with no Python in between."""

import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

from gander._library import call, ffi, kernels
from gander.ops._arrays import view

Work = Callable[[], object]


def _seconds(work: Work, turn: float) -> float:
    work()
    times: list[float] = []
    while sum(times) < turn:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def race(works: Mapping[str, Work], runs: int, rest: float = 0.25) -> dict[str, float]:
    """Median seconds a call. The rest lets one contender's threads stop spinning."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(runs):
        for name, work in works.items():
            time.sleep(rest)
            times[name].append(_seconds(work, 0.1 if rest else 0.02))
    return {name: median(values) for name, values in times.items()}


def runtime(settings: Namespace) -> Any:
    created = ffi.new("gander_runtime **")
    isa = ffi.new("char[]", settings.isa.encode()) if settings.isa else ffi.NULL
    call(kernels.gander_runtime_create, created, ffi.new("gander_runtime_options *", [0, isa]))
    return ffi.gc(created[0], kernels.gander_runtime_destroy)


def address(x: Any) -> Any:
    return ffi.cast("void *", x.data_ptr())


def tensor(x: Any) -> tuple[Any, ...]:
    """[rows, heads] or [rows, heads, size] as a gander_tensor."""
    pointer, code, strides = view("x", x, x.shape)
    return pointer, code, *strides[:2]
