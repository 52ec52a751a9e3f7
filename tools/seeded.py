"""Makes a checkpoint with random weights that hide no mistakes.

Every norm weight and bias is random, memories run from a few tokens to hundreds, and a few
channels are a hundred times larger than the rest, as in trained models.
"""

import argparse
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tools import checkpoint, vocabulary
from tools.checkpoint import Config
from tools.shapes import SHAPES

FIXTURE = Path(__file__).parent.parent / "tests" / "fixture" / "model"
Shape = tuple[int, ...]
Layout = Iterator[tuple[str, Shape]]


def delta_layout(c: Config) -> Layout:
    width, heads = c["hidden_size"], c["linear_num_value_heads"]
    values = heads * c["linear_value_head_dim"]
    channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
    yield "linear_attn.in_proj_qkv.weight", (channels, width)
    yield "linear_attn.in_proj_z.weight", (values, width)
    yield "linear_attn.in_proj_a.weight", (heads, width)
    yield "linear_attn.in_proj_b.weight", (heads, width)
    yield "linear_attn.conv1d.weight", (channels, 1, c["linear_conv_kernel_dim"])
    yield "linear_attn.A_log", (heads,)
    yield "linear_attn.dt_bias", (heads,)
    yield "linear_attn.norm.weight", (c["linear_value_head_dim"],)
    yield "linear_attn.out_proj.weight", (width, values)


def attention_layout(c: Config) -> Layout:
    width, heads, gated = c["hidden_size"], c["num_attention_heads"], c["model_type"] != "llama"
    size = c.get("head_dim", width // heads)
    yield "self_attn.q_proj.weight", (heads * size * (1 + gated), width)
    for name in "kv":
        yield f"self_attn.{name}_proj.weight", (c["num_key_value_heads"] * size, width)
    yield "self_attn.o_proj.weight", (width, heads * size)
    for name in "qk" if gated else "":
        yield f"self_attn.{name}_norm.weight", (size,)


def mlp_layout(prefix: str, width: int, inner: int) -> Layout:
    yield prefix + "gate_proj.weight", (inner, width)
    yield prefix + "up_proj.weight", (inner, width)
    yield prefix + "down_proj.weight", (width, inner)


def mixture_layout(c: Config, prefix: str) -> Layout:
    width, inner, experts = c["hidden_size"], c["moe_intermediate_size"], c["num_experts"]
    yield prefix + "gate.weight", (experts, width)
    yield prefix + "shared_expert_gate.weight", (1, width)
    yield from mlp_layout(prefix + "shared_expert.", width, c["shared_expert_intermediate_size"])
    if prefix.startswith("mtp") or "quantization_config" in c:
        for expert in range(experts):
            yield from mlp_layout(f"{prefix}experts.{expert}.", width, inner)
    else:
        yield prefix + "experts.gate_up_proj", (experts, 2 * inner, width)
        yield prefix + "experts.down_proj", (experts, width, inner)


def layer_layout(c: Config, prefix: str, kind: str) -> Layout:
    width = c["hidden_size"]
    for name, shape in delta_layout(c) if kind == "linear_attention" else attention_layout(c):
        yield prefix + name, shape
    yield prefix + "input_layernorm.weight", (width,)
    yield prefix + "post_attention_layernorm.weight", (width,)
    if "num_experts" in c:
        yield from mixture_layout(c, prefix + "mlp.")
    else:
        yield from mlp_layout(prefix + "mlp.", width, c["intermediate_size"])


def vision_layout(c: Config) -> Layout:
    width, inner = c["hidden_size"], c["intermediate_size"]
    biased: dict[str, Shape] = {
        "patch_embed.proj": (width, 3, 2, 16, 16),
        "merger.norm": (width,),
        "merger.linear_fc1": (4 * width, 4 * width),
        "merger.linear_fc2": (c["out_hidden_size"], 4 * width),
    }
    for block in range(c["depth"]):
        biased |= {
            f"blocks.{block}.norm1": (width,),
            f"blocks.{block}.norm2": (width,),
            f"blocks.{block}.attn.qkv": (3 * width, width),
            f"blocks.{block}.attn.proj": (width, width),
            f"blocks.{block}.mlp.linear_fc1": (inner, width),
            f"blocks.{block}.mlp.linear_fc2": (width, inner),
        }
    yield "model.visual.pos_embed.weight", (c["num_position_embeddings"], width)
    for name, shape in biased.items():
        yield f"model.visual.{name}.weight", shape
        yield f"model.visual.{name}.bias", shape[:1]


def layout(config: Config) -> Layout:
    c, hybrid = config.get("text_config", config), "text_config" in config
    prefix, width = "model.language_model." if hybrid else "model.", c["hidden_size"]
    yield prefix + "embed_tokens.weight", (c["vocab_size"], width)
    yield prefix + "norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (c["vocab_size"], width)
    kinds = c.get("layer_types", ["full_attention"] * c["num_hidden_layers"])
    for layer, kind in enumerate(kinds):
        yield from layer_layout(c, f"{prefix}layers.{layer}.", kind)
    if hybrid:
        yield "mtp.fc.weight", (width, 2 * width)
        for name in "norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden":
            yield f"mtp.{name}.weight", (width,)
        yield from layer_layout(c, "mtp.layers.0.", "full_attention")
        yield from vision_layout(config["vision_config"])


def values(name: str, shape: Shape, norms_add_one: bool) -> NDArray[Any]:
    # RandomState's stream is frozen, so committed reference values outlive NumPy releases.
    random = np.random.RandomState(zlib.crc32(name.encode()))
    noise = random.uniform(-1, 1, shape).astype(np.float32)
    if name.endswith("A_log"):
        return noise / 4 + np.linspace(-5.5, -1, shape[0], dtype=np.float32)
    if name.endswith("bias"):
        return noise / 2
    if len(shape) == 1:
        centred = norms_add_one and "linear_attn" not in name and "visual" not in name
        return noise / 2 + np.float32(not centred)
    weights = noise * np.float32(
        (3 / np.prod(shape[2 if "experts" in name and len(shape) == 3 else 1 :])) ** 0.5
    )
    if name.endswith("mlp.gate.weight"):
        weights *= 3  # so that little hangs on the last expert, which rounding may change
    if name.endswith("layers.1.mlp.up_proj.weight"):
        weights[[3, 77]] *= 100
    if name.endswith("layers.1.mlp.down_proj.weight"):
        weights[:, [3, 77]] /= 100
    if name.endswith("embed_tokens.weight"):
        weights[:, [5, 90]] *= 5
    return weights


def in_fp8(name: str, weights: NDArray[Any]) -> checkpoint.Tensors:
    """Each block's scale differs, so that one in the wrong place shows."""
    if not re.search(r"(_proj|_qkv|_z)\.weight$", name):
        return {name: weights}
    blocks = tuple(-(-size // 128) for size in weights.shape)
    spread = np.random.RandomState(zlib.crc32(name.encode())).uniform(1, 4, blocks)
    scales = (spread * float(np.abs(weights).max()) / 400).astype(ml_dtypes.bfloat16)
    each = (
        scales.astype(np.float32).repeat(128, 0).repeat(128, 1)[: len(weights), : weights.shape[1]]
    )
    codes = (weights.astype(np.float32) / each).astype(ml_dtypes.float8_e4m3fn)
    return {name: codes, f"{name}_scale_inv": scales}


def write(folder: Path, config: Config, shards: int = 1, published_tokenizer: bool = True) -> None:
    hybrid = config["model_type"] != "llama"
    tensors = {
        name: checkpoint.stored(name, values(name, shape, hybrid)) for name, shape in layout(config)
    }
    if "quantization_config" in config:
        tensors = {key: part for item in tensors.items() for key, part in in_fp8(*item).items()}
    checkpoint.write(folder, config, tensors, shards)
    shutil.copy(FIXTURE / "chat_template.jinja", folder)
    if published_tokenizer and config.get("text_config", config)["vocab_size"] > 248044:
        vocabulary.published().save(str(folder / "tokenizer.json"))
    else:
        shutil.copy(FIXTURE / "tokenizer.json", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    write(args.folder, SHAPES[args.shape])


if __name__ == "__main__":
    main()
