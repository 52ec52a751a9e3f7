"""Writes checkpoints in the layout that Qwen publishes."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Config = dict[str, Any]
Tensors = dict[str, NDArray[Any]]

TOKENIZER_CONFIG = {
    "tokenizer_class": "Qwen2Tokenizer",
    "eos_token": "<|im_end|>",
    "pad_token": "<|endoftext|>",
    "bos_token": None,
    "unk_token": None,
}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def stored(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """`values` in the type that the published files give this tensor."""
    if values.dtype == ml_dtypes.float8_e4m3fn:
        return values
    wide = name.endswith(("A_log", "linear_attn.norm.weight"))
    return values.astype(np.float32 if wide else ml_dtypes.bfloat16, copy=False)


def write(folder: Path, config: Config, tensors: Tensors, shards: int = 1) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer_config.json", TOKENIZER_CONFIG)
    weight_map: dict[str, str] = {}
    total_size = 0
    for shard in range(shards):
        file = f"model.safetensors-{shard + 1:05}-of-{shards:05}.safetensors"
        part = {name: stored(name, tensors[name]) for name in list(tensors)[shard::shards]}
        save_file(part, folder / file, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(part, file)
        total_size += sum(values.nbytes for values in part.values())
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    write_json(folder / "model.safetensors.index.json", index)
