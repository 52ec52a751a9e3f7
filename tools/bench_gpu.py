"""Times the kernels, a decoder and an encoder on a CUDA device, and prints one table."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from gander import ops

from tools.engine import gander_json
from tools.shapes import SHAPES, SO400M

Work = Callable[[], object]
Row = tuple[str, str, str]
COLD_BYTES = 400e6  # several times the L2 cache
normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


def seconds(works: Sequence[Work], calls: int = 24) -> float:
    """The GPU's median time for a call. A delay lets the host queue them all first."""
    times = []
    for _ in range(6):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(10_000_000)
        start.record()
        for i in range(calls):
            works[i % len(works)]()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return float(median(times[1:]))


def copy_rate() -> float:
    source = normal(2**29)
    return float(2 * source.nbytes / seconds([partial(torch.empty_like(source).copy_, source)], 4))


def delta_call(batch: int, length: int, **options: Any) -> Work:
    q, k, v = (normal(batch, length, heads, 128) for heads in (16, 16, 32))
    g, beta = -torch.rand(batch, length, 32, device="cuda") / 8, normal(batch, length, 32).sigmoid()
    state = torch.randn(batch, 32, 128, 128, device="cuda")
    options |= {"use_qk_l2norm_in_kernel": True, "inplace_final_state": True}
    return partial(ops.chunk_gated_delta_rule, q, k, v, g, beta, initial_state=state, **options)


def attention_call(
    heads: int, kv_heads: int, size: int, keys: int, rows: int = 1, dtype: Any = torch.bfloat16
) -> Work:
    """One sequence in shuffled pages of 64. Calls share their table, as a model's layers do."""
    torch.manual_seed(0)
    q, pages = normal(rows, heads, size), keys // 64
    k, v = (normal(pages, 64, kv_heads, size).to(dtype) for _ in range(2))
    starts, lengths, table = (
        torch.tensor([0, rows]),
        torch.tensor([keys]),
        torch.randperm(pages)[None],
    )
    indices = starts.int(), rows, lengths.int(), keys
    return partial(
        ops.unified_attention, q, k, v, torch.empty_like(q), *indices, block_table=table.int()
    )


def kernel_rows(rate: float) -> Iterator[Row]:
    def streamed(name: str, size: float, make: Callable[[], Work]) -> Row:
        time = seconds([make() for _ in range(max(2, round(COLD_BYTES / size)))])
        return name, f"{time * 1e6:.1f} us", f"{size / time / rate:.0%} of the copy rate"

    time = seconds([delta_call(1, 8192) for _ in range(2)])
    yield "chunkwise delta, 8,192 tokens, 16/32 heads", f"{time * 1e3:.3f} ms", ""
    yield streamed(
        "delta decode, batch 64", 2 * 64 * 32 * 128 * 128 * 4, partial(delta_call, 64, 1)
    )
    for heads, kv_heads, size in (32, 8, 128), (16, 4, 256), (8, 2, 256):
        name = f"attention decode, 32K keys, {heads}/{kv_heads} heads of {size}"
        yield streamed(
            name, 4 * 32768 * kv_heads * size, partial(attention_call, heads, kv_heads, size, 32768)
        )
    fp8 = partial(attention_call, 32, 8, 128, 32768, dtype=torch.float8_e4m3fn)
    yield streamed("attention decode, 32K FP8 keys, 32/8 heads of 128", 2 * 32768 * 8 * 128, fp8)
    ours = seconds([attention_call(32, 8, 128, 4096, 4096)], 4)
    q, k = normal(1, 32, 4096, 128), normal(1, 8, 4096, 128)
    attend = torch.nn.functional.scaled_dot_product_attention
    theirs = seconds([partial(attend, q, k, k, is_causal=True, enable_gqa=True)], 4)
    yield (
        "attention prefill, 4,096 tokens, 32/8 heads of 128",
        f"{ours * 1e3:.2f} ms",
        f"{theirs / ours:.2f}x PyTorch",
    )


def bench(config: Any, *options: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "config.json").write_text(json.dumps(config))
        return gander_json("bench", path, "--device", "cuda", *options)


def decoder_rows() -> Iterator[Row]:
    cases = {
        "q8": "",
        "bf16": "--quant bf16",
        "q8, depth 8,000": "--depth 8000",
        "q8, batch 8": "--batch 8",
    }
    for name, options in cases.items():
        got = bench(SHAPES["qwen3.5-0.8b"], *options.split())
        share = f"{got['decode_share_of_ceiling']:.0%} of the copy rate"
        yield f"0.8B shape, {name}: decode", f"{got['decode_tokens_per_s']:,.0f} tokens/s", share
        yield f"0.8B shape, {name}: prefill", f"{got['prefill_tokens_per_s']:,.0f} tokens/s", ""


def encoder_rows() -> Iterator[Row]:
    """PyTorch starts from pixels that are already floats on the GPU."""
    from transformers import SiglipVisionConfig, SiglipVisionModel

    with torch.device("cuda"):
        peer = SiglipVisionModel(SiglipVisionConfig(**SO400M)).to(torch.bfloat16).eval()
    for batch in 1, 32:
        ours = 1 / bench(SO400M, "--batch", batch, "--repeat", 9)["images_per_s"]
        theirs = seconds([partial(peer, normal(batch, 3, 384, 384))], 2) / batch
        yield (
            f"So400m, batch {batch}",
            f"{ours * 1e3:.2f} ms an image",
            f"{theirs / ours:.2f}x PyTorch in bf16",
        )


@torch.no_grad()  # type: ignore[untyped-decorator]
def main() -> None:
    rate = copy_rate()
    print(f"{torch.cuda.get_device_name()}, which copies {rate / 1e12:.2f} TB/s, read and written")
    parts: dict[str, Callable[[], Iterator[Row]]] = {
        "kernels": partial(kernel_rows, rate),
        "decoder": decoder_rows,
        "encoder": encoder_rows,
    }
    for part in sys.argv[1:] or parts:
        for name, figure, beside in parts[part]():
            print(f"{name:54}{figure:>18}  {beside}", flush=True)


if __name__ == "__main__":
    main()
