"""Times a SigLIP image tower in Gander beside PyTorch and, if it is installed, OpenVINO."""

import argparse
import importlib.util
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from tools.encoder_reference import EncoderReference
from tools.engine import gander_json

Peer = Callable[[Any], object]


def peers(tower: Any, example: Any, machine: Any) -> dict[str, Peer]:
    def in_bf16(pixels: Any) -> object:
        with torch.autocast("cpu", torch.bfloat16):
            return tower(pixels)

    found: dict[str, Peer] = {"PyTorch fp32": tower}
    if machine["isa"] == "avx512bf16":
        found["PyTorch bf16"] = in_bf16
    if importlib.util.find_spec("openvino"):
        import openvino

        converted = openvino.convert_model(
            tower, example_input=example, input=[-1, *example.shape[1:]]
        )
        settings = {"INFERENCE_NUM_THREADS": machine["threads"], "PERFORMANCE_HINT": "LATENCY"}
        found["OpenVINO"] = openvino.compile_model(converted, "CPU", settings)
    return found


def images_per_s(peer: Peer, pixels: Any) -> float:
    start = time.perf_counter()
    peer(pixels)
    return len(pixels) / (time.perf_counter() - start)


def time_gander(model: str, batch: int) -> float:
    return float(gander_json("bench", model, "--batch", batch, "--repeat", 1)["images_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    machine = gander_json("info")["machine"]
    torch.set_num_threads(machine["threads"])
    tower = EncoderReference(Path(gander_json("pull", args.model)["folder"])).model.vision_model
    shape = (3, tower.config.image_size, tower.config.image_size)
    others = peers(tower, torch.rand(1, *shape), machine)
    for peer in others.values():
        peer(torch.rand(1, *shape))

    for batch in args.batch:
        pixels = torch.rand(batch, *shape)
        timers: dict[str, Callable[[], float]] = {"gander": partial(time_gander, args.model, batch)}
        timers |= {name: partial(images_per_s, peer, pixels) for name, peer in others.items()}
        runs = [{name: timer() for name, timer in timers.items()} for _ in range(args.runs)]
        rates = {name: median(run[name] for run in runs) for name in timers}
        times = ", ".join(f"{name} {1 / rate:.2f}" for name, rate in rates.items())
        ratio = rates.pop("gander") / max(rates.values())
        print(f"batch {batch}, seconds an image: {times}; {ratio:.2f}x the fastest", flush=True)


if __name__ == "__main__":
    main()
