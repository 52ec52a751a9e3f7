"""What a call of gander.ops costs, on operands so small that the kernel takes no time."""

from argparse import Namespace
from functools import partial
from typing import Any

import torch
from gander import ops

from tools.bench_kernels.timing import Work, race


def _calls(make: Any, whole: Any) -> dict[str, Work]:
    x, gate, state = make(1, 1, 1, 16), make(1, 1, 1), make(1, 1, 16, 16)
    rule: dict[str, Any] = {
        "g": gate,
        "beta": gate,
        "initial_state": state,
        "output_final_state": True,
    }
    paged = (
        make(1, 1, 16),
        x,
        x,
        make(1, 1, 16),
        whole([0, 1]),
        1,
        whole([1]),
        1,
        0.25,
        True,
        (-1, -1),
        whole([[0]]),
    )
    return {
        "chunk_gated_delta_rule": partial(ops.chunk_gated_delta_rule, x, x, x, **rule),
        "fused_recurrent_gated_delta_rule": partial(
            ops.fused_recurrent_gated_delta_rule, x, x, x, **rule
        ),
        "causal_conv1d_fn": partial(ops.causal_conv1d_fn, make(1, 16, 2), make(16, 4)),
        "causal_conv1d_update": partial(
            ops.causal_conv1d_update, make(1, 16), make(1, 16, 3), make(16, 4)
        ),
        "unified_attention": partial(ops.unified_attention, *paged),
    }


def measure(settings: Namespace) -> None:
    whole = partial(torch.tensor, dtype=torch.int32)
    kinds = {
        "PyTorch": _calls(torch.rand, whole),
        "NumPy": _calls(lambda *shape: torch.rand(shape).numpy(), lambda x: whole(x).numpy()),
    }
    for kind, calls in kinds.items():
        times = race(calls, settings.runs, rest=0)
        print(
            f"python, {kind}, us a call:",
            ", ".join(f"{name} {1e6 * s:.1f}" for name, s in times.items()),
        )
