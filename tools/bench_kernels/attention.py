"""Attention beside PyTorch, the machine's ceilings, and the planner's other choices."""

from argparse import Namespace
from functools import partial
from itertools import product
from statistics import median
from typing import Any

import numpy as np
import torch
from gander._engine import engine
from gander._library import call, ffi, kernels
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tools.bench_kernels.timing import Work, address, race, runtime, tensor

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


class Case:
    """Sequences of equal length.

    The layout is `contiguous`, `paged` as in vLLM, the same with its pages `shuffled`, or `packed`
    as in the engine.
    """

    def __init__(
        self,
        threads: Any,
        shape: tuple[int, ...],
        layout: str,
        dtype: Any = BF16,
        causal: bool = True,
    ) -> None:
        batch, queries, keys, heads, kv_heads, size = shape
        tokens = {"contiguous": keys, "paged": 16, "shuffled": 16, "packed": 64}[layout]
        pages = -(-keys // tokens)
        self.threads = threads
        self.q = torch.randn(batch * queries, heads, size).bfloat16()
        self.out = torch.empty_like(self.q)
        # NumPy asks for huge pages, as the engine and the ceiling's probe do.
        memory = np.empty(
            2 * batch * pages * tokens * kv_heads * size * dtype.itemsize + 64, np.uint8
        )
        aligned = torch.from_numpy(memory[-memory.ctypes.data % 64 :][: len(memory) - 64])
        self.k, self.v = aligned.view(dtype).view(2, batch * pages, tokens, kv_heads, size)
        self.table, self.lengths = (
            (torch.randperm if layout == "shuffled" else torch.arange)(batch * pages).int(),
            torch.full((batch,), keys).int(),
        )
        strides = (
            (tokens * size, 0, batch * pages * tokens * size)
            if layout == "packed"
            else self.k.stride()[:3]
        )
        cache = {
            "type": tensor(self.k)[1],
            **dict(zip(("pages", "page_tokens", "heads", "head_size"), self.k.shape, strict=True)),
            "keys": (address(self.k), *strides),
            "values": (address(self.v), *strides),
            "packed": layout == "packed",
            "table": address(self.table),
            "table_stride": pages,
            "lengths": address(self.lengths),
        }
        rows = torch.randn(batch * keys, kv_heads, size)
        write = (batch, batch * keys), tensor(rows), tensor(rows), cache
        call(kernels.gander_cache_write, threads, ffi.new("gander_cache_write_args *", write))
        self.fields = (
            (batch, batch * queries),
            heads,
            tensor(self.q),
            tensor(self.out),
            cache,
            0,
            causal,
        )

    def work(self, **plan: int) -> Work:
        args = ffi.new("gander_attention_args *", self.fields)
        args.plan = plan
        call(kernels.gander_attention, self.threads, args)
        return lambda: kernels.gander_attention(self.threads, args, ffi.NULL)


def ceilings() -> Any:
    """Those of bf16 products and of reading memory."""
    measured = ffi.new("gander_ceilings *")
    call(
        engine().gander_machine_measure,
        measured,
        ffi.new("gander_options *", [engine().GANDER_BF16]),
    )
    return measured


def prefill(settings: Namespace) -> None:
    threads = runtime(settings)
    shapes = (
        (729, 16, 16, 72, False),
        (4096, 16, 16, 72, False),
        (2048, 32, 8, 128, True),
        (2048, 8, 2, 256, True),
    )
    for tokens, heads, kv_heads, size, causal in shapes:
        case = Case(
            threads, (1, tokens, tokens, heads, kv_heads, size), "contiguous", causal=causal
        )
        works = {"Gander": case.work()}
        for dtype in torch.float32, BF16:
            inputs = [
                torch.randn(1, n, tokens, size).to(dtype) for n in (heads, kv_heads, kv_heads)
            ]
            works[str(dtype)] = partial(
                sdpa, *inputs, is_causal=causal, enable_gqa=heads > kv_heads
            )
        times = race(works, settings.runs)
        listed = ", ".join(f"{name} {1e3 * s:.2f}" for name, s in times.items())
        ours = times.pop("Gander")
        rate = 4 * heads * size * tokens * ((tokens + 1) / 2 if causal else tokens) / ours
        print(
            f"prefill, {tokens} tokens, {heads}/{kv_heads} heads of {size}, ms: {listed};",
            f"{min(times.values()) / ours:.2f}x,",
            f"{rate / ceilings().operations_per_s:.0%} of the peak",
            flush=True,
        )


def _in_turn(works: list[Work]) -> Work:
    return lambda: [work() for work in works]


def decode(settings: Namespace) -> None:
    """Layers take turns, so that none is found in the CPU's cache."""
    threads, keys = runtime(settings), 32768
    kinds = ("packed", BF16), ("paged", BF16), ("shuffled", BF16), ("packed", FP8)
    for (heads, kv_heads, size), (layout, dtype) in product(
        [(8, 2, 256), (32, 8, 128), (9, 3, 64)], kinds
    ):
        layer_bytes = 2 * keys * kv_heads * size * dtype.itemsize
        cases = [
            Case(threads, (1, 1, keys, heads, kv_heads, size), layout, dtype)
            for _ in range((512 << 20) // layer_bytes)
        ]
        work, size_of_all = _in_turn([case.work() for case in cases]), layer_bytes * len(cases)
        # The bandwidth moves with the neighbours' load, so each run has its own measurement.
        rates, shares = [], []
        for _ in range(settings.runs):
            ceiling = ceilings().read_bytes_per_s
            rates.append(size_of_all / race({"": work}, 3, rest=0)[""])
            shares.append(rates[-1] / ceiling)
        rate = median(rates)
        print(
            f"decode, {heads}/{kv_heads} heads of {size}, {layout} {dtype}:",
            f"{1e3 * layer_bytes / rate:.2f} ms, {rate / 1e9:.1f} GB/s,",
            f"{median(shares):.0%} of the bandwidth",
            flush=True,
        )


def planner(settings: Namespace) -> None:
    threads, worst = runtime(settings), 0.0
    lengths = (
        (1, 1, 200),
        (1, 1, 1000),
        (1, 1, 16384),
        (8, 1, 2048),
        (1, 4, 4096),
        (1, 24, 8192),
        (1, 128, 128),
        (1, 512, 2048),
        (4, 200, 200),
    )
    for head, length, layout in product(
        [(8, 2, 256), (9, 3, 64), (16, 1, 128)], lengths, ["packed", "paged"]
    ):
        # A model's weights push its keys out of the CPU's cache between two decode steps.
        copies = (
            1
            if length[1] > 16
            else -(-(128 << 20) // (4 * length[0] * length[2] * head[1] * head[2]))
        )
        cases = [Case(threads, (*length, *head), layout) for _ in range(copies)]
        plans: list[dict[str, int]] = [{"segments": count} for count in (1, 2, 4, 16)]
        plans.append({"key_buffers": 1, "value_buffers": 1})
        if length[1] > kernels.GANDER_EXACT_ROWS:
            plans += [{"tile_queries": count} for count in (48, 96, 192, 384, 768)]
            plans += [{"tile_keys": count} for count in (128, 256, 512)]
        elif layout != "packed":
            plans += [{"tile_heads": count} for count in {1, head[1]}]
        works = {str(plan): _in_turn([case.work(**plan) for case in cases]) for plan in plans}
        first = race(works, 3, rest=0)
        best = min(first, key=first.__getitem__)
        # The winner runs again, since the least of many noisy times is too low.
        times = race(
            {"chosen": _in_turn([case.work() for case in cases]), best: works[best]},
            settings.runs,
            rest=0,
        )
        worst = max(worst, gap := times["chosen"] / times[best] - 1)
        print(
            f"planner, {length} x {head}, {layout}:",
            f"{1e6 * times['chosen'] / copies:.0f} us, {gap:+.0%} beside {best}",
            flush=True,
        )
    print(f"planner: at worst {worst:.0%} slower than the best forced plan")
