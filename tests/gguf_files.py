"""Writes a checkpoint as GGUF files, in the layouts of llama.cpp's converter and of Ollama's."""

import json
import re
import subprocess
from dataclasses import dataclass
from io import BytesIO
from random import Random

import gguf
import numpy as np
from safetensors.numpy import load_file

from tools.engine import BUILD

TEXT_NAMES = {
    r"^model\.(language_model\.)?": "",
    r"^layers": "blk",
    r"^embed_tokens": "token_embd",
    r"^norm": "output_norm",
    r"^lm_head": "output",
    r"input_layernorm": "attn_norm",
    r"post_attention_layernorm": "post_attention_norm",
    r"self_attn\.o_proj": "attn_output",
    r"self_attn\.(.)_proj": r"attn_\1",
    r"self_attn\.": "attn_",
    r"linear_attn\.in_proj_qkv": "attn_qkv",
    r"linear_attn\.in_proj_z": "attn_gate",
    r"linear_attn\.in_proj_a": "ssm_alpha",
    r"linear_attn\.in_proj_b": "ssm_beta",
    r"linear_attn\.A_log": "ssm_a",
    r"linear_attn\.dt_bias": "ssm_dt.bias",
    r"linear_attn\.out_proj": "ssm_out",
    r"linear_attn\.": "ssm_",
    r"mlp\.shared_expert_gate": "ffn_gate_inp_shexp",
    r"mlp\.shared_expert\.(\w+)_proj": r"ffn_\1_shexp",
    r"mlp\.experts\.(\w+)_proj": r"ffn_\1_exps.weight",
    r"mlp\.gate\.": "ffn_gate_inp.",
    r"mlp\.(\w+)_proj": r"ffn_\1",
}
MTP_NAMES = {
    r"^mtp\.fc": "mtp.layers.0.nextn.eh_proj",
    r"^mtp\.pre_fc_norm_(.)\w+": r"mtp.layers.0.nextn.\1norm",
    r"^mtp\.norm": "mtp.layers.0.nextn.shared_head_norm",
}
OLLAMA_TOWER_NAMES = {
    r"^model\.visual": "v",
    r"blocks": "blk",
    r"patch_embed\.proj": "patch_embed",
    r"attn\.qkv": "attn_qkv",
    r"attn\.proj": "attn_out",
}
MMPROJ_NAMES = OLLAMA_TOWER_NAMES | {
    r"patch_embed": "patch_embd",
    r"pos_embed": "position_embd",
    r"merger\.norm": "post_ln",
    r"v\.merger\.linear_fc1": "mm.0",
    r"v\.merger\.linear_fc2": "mm.2",
    r"norm(\d)": r"ln\1",
    r"mlp\.linear_fc1": "ffn_up",
    r"mlp\.linear_fc2": "ffn_down",
}


@dataclass
class File:
    """A tensor is an array, or a pair of bytes and their type."""

    architecture: str
    keys: dict
    tensors: dict

    def write(self, path, **options):
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        for key, value in self.keys.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, tensor in self.tensors.items():
            data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def fuse(self, whole, *parts):
        for block in range(self.keys[f"{self.architecture}.block_count"]):
            names = [f"blk.{block}.{part}.weight" for part in parts]
            if all(name in self.tensors for name in names):
                rows = [self.tensors.pop(name) for name in names]
                self.tensors[f"blk.{block}.{whole}.weight"] = np.concatenate(rows)

    def quantise(self, types, seed):
        """Gives each matrix that has whole blocks any of the types."""
        random = Random(seed)
        for name, x in self.tensors.items():
            if x.ndim > 1 and x.shape[-1] % 32 == 0 and "gate_inp" not in name:
                kind = gguf.GGMLQuantizationType[random.choice(types)]
                self.tensors[name] = gguf.quantize(x, kind), kind
        return self

    def take(self, prefix):
        """Moves some tensors to a file of their own."""
        names = [name for name in self.tensors if name.startswith(prefix)]
        return File(self.architecture, dict(self.keys), {n: self.tensors.pop(n) for n in names})


def renamed(name, rules):
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def stored_tensors(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: x.astype(np.float32) for file in files for name, x in load_file(file).items()}


def transposed(x, first, outer, inner):
    """Rows from `first` on go from [outer][inner][...] to [inner][outer][...]."""
    return np.concatenate(
        [x[:first], x[first:].reshape(outer, inner, -1).swapaxes(0, 1).reshape(-1, *x.shape[1:])]
    )


def converted(name, x, c):
    if c["model_type"] == "llama":
        if re.search(r"[qk]_proj", name):
            heads = np.split(x, len(x) * c["num_attention_heads"] // c["hidden_size"])
            return np.concatenate([transposed(head, 0, 2, len(head) // 2) for head in heads])
        return x
    keys = c["linear_num_key_heads"]
    heads = keys, c["linear_num_value_heads"] // keys
    if "linear_attn" not in name:
        return x + 1 if "norm" in name else x
    if "qkv" in name or "conv1d" in name:
        return transposed(x.reshape(len(x), -1), 2 * keys * c["linear_key_head_dim"], *heads)
    if "out_proj" in name:
        return transposed(x.T, 0, *heads).T
    return x if "norm" in name else transposed(-np.exp(x) if "A_log" in name else x, 0, *heads)


def tokenizer_keys(folder, size):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens, types = [f"[PAD{i}]" for i in range(size)], [5] * size
    for text, i in tokenizer["model"]["vocab"].items():
        tokens[i], types[i] = text, 1
    for token in tokenizer["added_tokens"]:
        tokens[token["id"]], types[token["id"]] = token["content"], 3 if token["special"] else 4
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen35",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": tokens.index("<|im_end|>"),
        "tokenizer.chat_template": (folder / "chat_template.jinja").read_text(),
    }


def shape_keys(c):
    keys = {
        "block_count": c["num_hidden_layers"],
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": c["rms_norm_eps"],
        "rope.freq_base": float(c.get("rope_parameters", c)["rope_theta"]),
    }
    mlp = {
        "feed_forward_length": "intermediate_size",
        "expert_count": "num_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
        "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    }
    keys |= {key: c[name] for key, name in mlp.items() if name in c}
    if c["model_type"] == "llama":
        return keys
    return keys | {
        "block_count": c["num_hidden_layers"] + 1,
        "nextn_predict_layers": 1,
        "attention.key_length": c["head_dim"],
        "rope.dimension_count": c["head_dim"] // 4,
        "rope.dimension_sections": [*c["rope_parameters"]["mrope_section"], 0],
        "ssm.conv_kernel": c["linear_conv_kernel_dim"],
        "ssm.state_size": c["linear_key_head_dim"],
        "ssm.group_count": c["linear_num_key_heads"],
        "ssm.time_step_rank": c["linear_num_value_heads"],
        "ssm.inner_size": c["linear_num_value_heads"] * c["linear_value_head_dim"],
    }


def under(prefix, keys):
    return {f"{prefix}.{key}": value for key, value in keys.items()}


def text_config(folder):
    config = json.loads((folder / "config.json").read_text())
    return config.get("text_config", config)


def with_experts_stacked(tensors):
    for first in [name for name in tensors if ".experts.0." in name]:
        names = (first.replace("experts.0.", f"experts.{i}.") for i in range(len(tensors)))
        stack = np.stack([tensors.pop(name) for name in list(names) if name in tensors])
        tensors[first.replace("experts.0.", "experts.").removesuffix(".weight")] = stack
    return tensors


def language_model(folder):
    c = text_config(folder)
    architecture = (
        "llama" if c["model_type"] == "llama" else "qwen35" + "moe" * ("num_experts" in c)
    )
    rules = MTP_NAMES | TEXT_NAMES | {r"^mtp\.layers\.0": f"blk.{c['num_hidden_layers']}"}
    if architecture == "llama":
        rules["post_attention_norm"] = "ffn_norm"
    tensors = {
        renamed(name, rules): converted(name, x, c)
        for name, x in with_experts_stacked(stored_tensors(folder)).items()
        if "visual" not in name
    }
    keys = under(architecture, shape_keys(c)) | tokenizer_keys(folder, c["vocab_size"])
    return File(architecture, keys, tensors)


def tower(folder, rules):
    c = json.loads((folder / "config.json").read_text())["vision_config"]
    keys = {
        "block_count": c["depth"],
        "embedding_length": c["hidden_size"],
        "attention.head_count": c["num_heads"],
        "patch_size": c["patch_size"],
    }
    if (path := folder / "preprocessor_config.json").exists():
        keys |= json.loads(path.read_text())["size"]
    return keys, {renamed(n, rules): x for n, x in stored_tensors(folder).items() if "visual" in n}


def mmproj(folder):
    keys, tensors = tower(folder, MMPROJ_NAMES)
    frames = tensors.pop("v.patch_embd.weight")
    tensors |= {"v.patch_embd.weight": frames[:, :, 0], "v.patch_embd.weight.1": frames[:, :, 1]}
    keys = under("clip.vision", keys) | {"clip.projector_type": "qwen3vl_merger"}
    return File("clip", keys, tensors)


def ollama(folder):
    c, file = text_config(folder), language_model(folder)
    file.take(f"blk.{c['num_hidden_layers']}.")
    file.tensors = {name.replace("dt.bias", "dt"): x for name, x in file.tensors.items()}
    stored = stored_tensors(folder)
    file.tensors |= {renamed(n, TEXT_NAMES): x for n, x in stored.items() if n.startswith("mtp.")}
    keys, tensors = tower(folder, OLLAMA_TOWER_NAMES)
    for name, x in tensors.items():
        if "qkv" in name:
            parts = zip("qkv", np.split(x, 3), strict=True)
            file.tensors |= {name.replace("qkv", part): rows for part, rows in parts}
        else:
            file.tensors[name] = x.reshape(-1, *x.shape[2:]) if x.ndim == 5 else x
    kv_heads = [c["num_key_value_heads"] * (kind == "full_attention") for kind in c["layer_types"]]
    del file.keys["qwen35.nextn_predict_layers"]
    file.keys |= under("qwen35.vision", keys) | {
        "qwen35.block_count": c["num_hidden_layers"],
        "qwen35.attention.head_count_kv": kv_heads,
        "qwen35.rope.dimension_sections": c["rope_parameters"]["mrope_section"],
    }
    return file


def as_read(model):
    """The engine's config and tensors, and the values that the coded ones' codes stand for."""
    stream = BytesIO(subprocess.check_output([BUILD / "tests" / "tensors", model]))
    config, tensors, coded = json.loads(stream.readline()), {}, {}
    while line := stream.readline():
        name, shape, (bits, span, curved, shifted) = json.loads(line)
        tensors[name] = np.frombuffer(stream.read(4 * np.prod(shape)), np.float32).reshape(shape)
        if bits:
            spans = ("f4", shape[1] // span)
            row = np.dtype([("codes", "u1", shape[1]), ("scales", *spans), ("offsets", *spans)])
            rows = np.frombuffer(stream.read(row.itemsize * shape[0]), row)
            assert rows["codes"].max() < 1 << bits
            assert shifted or not rows["offsets"].any()
            curve = gguf.quants.IQ4_NL.kvalues if curved else np.arange(32) - (1 << bits - 1)
            levels = np.take(curve, rows["codes"])
            coded[name] = rows["scales"].repeat(span, 1) * levels + rows["offsets"].repeat(span, 1)
    return config, tensors, coded


def smallest():
    """Every kind of view in a few kilobytes, for the fuzzer to start from."""
    keys = {"block_count": 3, "nextn_predict_layers": 1, "embedding_length": 2}
    keys |= {"attention.head_count": 1, "attention.head_count_kv": [0, 1], "expert_count": 2}
    keys |= under("ssm", {"group_count": 2, "state_size": 1, "time_step_rank": 4, "inner_size": 4})
    tokenizer = {"model": "gpt2", "pre": "qwen35", "tokens": ["a", "b", "ab", "<a>"]}
    tokenizer |= {"token_type": [1, 1, 1, 3], "merges": ["a b"]}
    shapes = {
        "token_embd.weight": (4, 2),
        "blk.0.attn_norm.weight": (2,),
        "blk.0.ssm_a": (4,),
        "blk.0.ssm_conv1d.weight": (8, 2),
        "blk.0.attn_qkv_gate.weight": (12, 2),
        "blk.1.attn_qkv.weight": (8, 2),
        "blk.1.ffn_gate_up_exps.weight": (2, 2, 2),
        "blk.2.nextn.eh_proj.weight": (2, 4),
        "v.patch_embd.weight": (2, 1, 2, 2),
        "v.patch_embd.weight.1": (2, 1, 2, 2),
        "mm.2.weight": (2, 2),
    }
    tensors = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    tensors["blk.0.ssm_out.weight"] = np.ones((1, 144), np.uint8), gguf.GGMLQuantizationType.Q4_K
    return File("qwen35moe", under("qwen35moe", keys) | under("tokenizer.ggml", tokenizer), tensors)
