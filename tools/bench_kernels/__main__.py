import argparse
from pathlib import Path

import torch

from tools.bench_kernels import attention, delta, overhead
from tools.engine import gander_json

PARTS = {
    "delta": delta.compare,
    "prefill": attention.prefill,
    "decode": attention.decode,
    "planner": attention.planner,
    "python": overhead.measure,
}

parser = argparse.ArgumentParser(description=f"Runs some or all of: {', '.join(PARTS)}.")
parser.add_argument("parts", nargs="*", default=list(PARTS))
parser.add_argument("--ggml", type=Path, action="append", default=[], help="a ggml CPU library")
parser.add_argument("--vllm", type=Path, help="vLLM's _C library for this CPU")
parser.add_argument("--isa", help="for Gander alone")
parser.add_argument("--runs", type=int, default=7)
settings = parser.parse_args()
settings.threads = gander_json("info")["machine"]["threads"]
torch.set_num_threads(settings.threads)
torch.set_grad_enabled(False)
for part in settings.parts:
    PARTS[part](settings)
