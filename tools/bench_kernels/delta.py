"""The delta rule beside ggml, vLLM and transformers."""

from argparse import Namespace
from typing import Any

import torch
from gander._library import call, ffi, kernels
from transformers.models.qwen3_5 import modeling_qwen3_5 as reference

from tools.bench_kernels import ggml
from tools.bench_kernels.timing import Work, address, race, runtime, tensor

KEY_HEADS, SIZE = 16, 128
DECODE_LAYERS = 18  # as in Qwen3.5-0.8B, so that a state has left the nearest caches by its turn


class Case:
    def __init__(self, tokens: int, heads: int, dtype: Any) -> None:
        self.tokens, self.heads = tokens, heads
        self.q, self.k = torch.nn.functional.normalize(
            torch.randn(2, 1, tokens, KEY_HEADS, SIZE), dim=-1
        ).to(dtype)
        self.v = torch.randn(1, tokens, heads, SIZE).to(dtype)
        self.g, self.beta = (
            -0.1 * torch.rand(1, tokens, heads),
            torch.rand(1, tokens, heads).to(dtype),
        )
        self.out = torch.empty_like(self.v)
        self.states = torch.randn(DECODE_LAYERS if tokens == 1 else 1, 1, heads, SIZE, SIZE)

    def gander(self, threads: Any) -> Work:
        fields = {name: tensor(getattr(self, name)[0]) for name in "q k v g beta out".split()}
        shape = (1, self.tokens), KEY_HEADS, self.heads, SIZE, SIZE
        calls = [ffi.new("gander_delta_args *", shape) for _ in self.states]
        for args, state in zip(calls, self.states, strict=True):
            args[0] = fields | {"states": [(address(state), 1)] * 2, "l2_norm": True}
            args.round_to_bf16 = self.k.dtype == torch.bfloat16
            call(kernels.gander_delta, threads, args)
        return lambda: [kernels.gander_delta(threads, args, ffi.NULL) for args in calls]

    def ggml(self, graph: ggml.Graph, threads: int) -> Work:
        for state in self.states:
            graph.add_delta(self.q, self.k, self.v, self.g, self.beta, state)
        return graph.work(threads)

    def vllm(self) -> Work:
        ops, inputs = torch.ops._C, (self.q, self.k, self.v)
        slot, starts = torch.zeros(1).int(), torch.tensor([0, self.tokens]).int()
        states = list(self.states.clone())
        if self.tokens > 1:
            rest = self.g, self.beta, states[0], True, starts, False, True, slot
            return lambda: ops.chunk_gated_delta_rule_cpu(*inputs, *rest)
        gates = torch.full((self.heads,), -3.0), torch.zeros(self.heads).bfloat16()
        a, step = self.beta[0], ops.fused_sigmoid_gating_delta_rule_update_cpu.default
        return lambda: [step(*gates, *inputs, a, a, state, slot, starts, True) for state in states]

    def transformers(self) -> Work:
        form = "chunk" if self.tokens > 1 else "recurrent"
        rule = getattr(reference, f"torch_{form}_gated_delta_rule")
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        inputs, states = (self.q, self.k, self.v, self.g, self.beta), list(self.states.clone())
        return lambda: [rule(*inputs, initial_state=state, **options) for state in states]


def compare(settings: Namespace) -> None:
    threads = runtime(settings)
    if settings.vllm:
        torch.ops.load_library(settings.vllm)
    for tokens, heads in (1, 16), (1, 32), (2048, 16), (2048, 32):
        wide, narrow = Case(tokens, heads, torch.float32), Case(tokens, heads, torch.bfloat16)
        works = {"fp32": wide.gander(threads), "bf16": narrow.gander(threads)}
        works["transformers"] = wide.transformers()
        for path in settings.ggml:
            graph = ggml.Graph(path, 1 << 30)
            works["ik_llama.cpp" if graph.is_ik else "llama.cpp"] = wide.ggml(
                graph, settings.threads
            )
        if settings.vllm:
            works["vLLM bf16"] = narrow.vllm()
        times = {name: 1e6 * s / len(wide.states) for name, s in race(works, settings.runs).items()}
        ours = {name: times.pop(name) for name in ("fp32", "bf16")}
        peers = [
            f"{name} {t:.1f} ({t / ours['bf16' if 'bf16' in name else 'fp32']:.2f}x)"
            for name, t in times.items()
        ]
        print(
            f"delta, {tokens} tokens, {KEY_HEADS}/{heads} heads, us:",
            f"Gander fp32 {ours['fp32']:.1f}, bf16 {ours['bf16']:.1f};",
            ", ".join(peers),
            flush=True,
        )
