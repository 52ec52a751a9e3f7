"""The config.json of each model shape that we test or time."""

from typing import Any

from tools.checkpoint import Config


def qwen35(vision: Config, **text: Any) -> Config:
    """Qwen3.5-0.8B, with the given fields replaced."""
    text_config: Config = {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "full_attention_interval": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "attn_output_gate": True,
        "attention_bias": False,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 262144,
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
        "tie_word_embeddings": True,
        "eos_token_id": 248044,
        "dtype": "bfloat16",
        "mamba_ssm_dtype": "float32",
        "rope_parameters": rope([11, 11, 10]),
    } | text
    text_config["layer_types"] = [
        "linear_attention" if (layer + 1) % 4 else "full_attention"
        for layer in range(text_config["num_hidden_layers"])
    ]
    vision_config = {
        "model_type": "qwen3_5",
        "depth": 12,
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_heads": 12,
        "num_position_embeddings": 2304,
        "out_hidden_size": text_config["hidden_size"],
        "in_channels": 3,
        "patch_size": 16,
        "temporal_patch_size": 2,
        "spatial_merge_size": 2,
        "hidden_act": "gelu_pytorch_tanh",
        "deepstack_visual_indexes": [],
    } | vision
    first_control = text_config["eos_token_id"]
    return {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": text_config["tie_word_embeddings"],
        "vision_start_token_id": first_control + 9,
        "vision_end_token_id": first_control + 10,
        "image_token_id": first_control + 12,
        "video_token_id": first_control + 13,
        "text_config": text_config,
        "vision_config": vision_config,
    }


def rope(sections: list[int]) -> Config:
    return {
        "rope_type": "default",
        "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": sections,
    }


def tiny(**text: Any) -> Config:
    """The fixture's shape, with the given fields replaced."""
    vision = {
        "depth": 2,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_heads": 2,
        "num_position_embeddings": 64,
    }
    defaults = {
        "vocab_size": 896,
        "eos_token_id": 864,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "head_dim": 32,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "max_position_embeddings": 32768,
        "rope_parameters": rope([2, 1, 1]),
    }
    return qwen35(vision, **(defaults | text))


def mixture(config: Config, experts: int, chosen: int, inner: int, shared: int) -> Config:
    text = {
        key: value for key, value in config["text_config"].items() if key != "intermediate_size"
    }
    text |= {
        "model_type": "qwen3_5_moe_text",
        "num_experts": experts,
        "num_experts_per_tok": chosen,
        "moe_intermediate_size": inner,
        "shared_expert_intermediate_size": shared,
    }
    return config | {
        "architectures": ["Qwen3_5MoeForConditionalGeneration"],
        "model_type": "qwen3_5_moe",
        "text_config": text,
        "vision_config": config["vision_config"] | {"model_type": "qwen3_5_moe"},
    }


FP8 = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}

SHAPES: dict[str, Config] = {
    "qwen3.5-0.8b": qwen35({}),
    "ratio1": tiny(linear_num_value_heads=2, linear_key_head_dim=64, linear_conv_kernel_dim=2),
    "ratio2": tiny(num_hidden_layers=8, head_dim=64, rope_parameters=rope([3, 3, 2])),
    # Nothing here fills a tile, and the head is a tensor of its own.
    "ratio3": tiny(
        linear_num_value_heads=6,
        linear_value_head_dim=48,
        hidden_size=328,
        intermediate_size=200,
        num_attention_heads=6,
        vocab_size=901,
        tie_word_embeddings=False,
    ),
    "moe": mixture(tiny(hidden_size=160), experts=11, chosen=4, inner=72, shared=96),
    # A text-only save, whose experts lie one by one.
    "fp8": mixture(
        tiny(
            hidden_size=256, head_dim=64, rope_parameters=rope([3, 3, 2]), tie_word_embeddings=False
        ),
        experts=4,
        chosen=3,
        inner=256,
        shared=128,
    )["text_config"]
    | {"architectures": ["Qwen3_5MoeForCausalLM"], "quantization_config": FP8},
    "llama": {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 896,
        "hidden_size": 192,
        "intermediate_size": 320,
        "num_hidden_layers": 3,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100_000,
        "max_position_embeddings": 2048,
        "tie_word_embeddings": True,
        "eos_token_id": 866,
    },
}

SO400M: Config = {
    "model_type": "siglip_vision_model",
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "image_size": 384,
    "patch_size": 14,
}
