"""Tiny SigLIP and ViT checkpoints with random weights, and sizes that fill no tile."""

from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from tools import checkpoint, seeded
from tools.seeded import Layout, Shape

WIDTH, INNER, PATCH, SIDE, CLASSES, CAPTION_TOKENS = 72, 136, 6, 9, 7, 16
TOWER = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
}
IMAGE_TOWER = TOWER | {"patch_size": PATCH, "image_size": PATCH * SIDE + 2}
SPECIAL = ["<pad>", "</s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
MERGES = [("▁", "a"), ("o", "f"), ("▁", "of"), ("p", "h"), ("t", "o"), ("ph", "o"), ("a", "t")]
PIECES = [*"▁abcdefghijklmnopqrstuvwxyzé", *(left + right for left, right in MERGES)]


def biased(shapes: dict[str, Shape], prefix: str) -> Layout:
    for name, shape in shapes.items():
        yield f"{prefix}{name}.weight", shape
        yield f"{prefix}{name}.bias", shape[:1]


def blocks(prefix: str, norms: list[str], squares: list[str], up: str, down: str) -> Layout:
    shapes: dict[str, Shape] = {up: (INNER, WIDTH), down: (WIDTH, INNER)}
    shapes |= dict.fromkeys(norms, (WIDTH,)) | dict.fromkeys(squares, (WIDTH, WIDTH))
    for layer in range(TOWER["num_hidden_layers"]):
        yield from biased(shapes, f"{prefix}.{layer}.")


def siglip_layout() -> Layout:
    for tower in "vision_model", "text_model":
        squares = [f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")]
        norms = ["layer_norm1", "layer_norm2"]
        yield from blocks(f"{tower}.encoder.layers", norms, squares, "mlp.fc1", "mlp.fc2")
    vision: dict[str, Shape] = {
        "embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH),
        "post_layernorm": (WIDTH,),
        "head.attention.out_proj": (WIDTH, WIDTH),
        "head.layernorm": (WIDTH,),
        "head.mlp.fc1": (INNER, WIDTH),
        "head.mlp.fc2": (WIDTH, INNER),
    }
    yield from biased(vision, "vision_model.")
    yield from biased({"final_layer_norm": (WIDTH,), "head": (WIDTH, WIDTH)}, "text_model.")
    yield "vision_model.embeddings.position_embedding.weight", (SIDE * SIDE, WIDTH)
    yield "vision_model.head.probe", (1, 1, WIDTH)
    yield "vision_model.head.attention.in_proj_weight", (3 * WIDTH, WIDTH)
    yield "vision_model.head.attention.in_proj_bias", (3 * WIDTH,)
    yield "text_model.embeddings.token_embedding.weight", (len(SPECIAL + PIECES), WIDTH)
    yield "text_model.embeddings.position_embedding.weight", (CAPTION_TOKENS, WIDTH)
    yield "logit_scale", (1,)
    yield "logit_bias", (1,)


def vit_layout() -> Layout:
    squares = [f"attention.attention.{part}" for part in ("query", "key", "value")]
    squares.append("attention.output.dense")
    norms = ["layernorm_before", "layernorm_after"]
    yield from blocks("vit.encoder.layer", norms, squares, "intermediate.dense", "output.dense")
    ends: dict[str, Shape] = {
        "vit.embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH),
        "vit.layernorm": (WIDTH,),
        "classifier": (CLASSES, WIDTH),
    }
    yield from biased(ends, "")
    yield "vit.embeddings.cls_token", (1, 1, WIDTH)
    yield "vit.embeddings.position_embeddings", (1, SIDE * SIDE + 1, WIDTH)


def caption_tokenizer(version: int) -> Tokenizer:
    if version == 1:
        scores = [(piece, 0.0) for piece in SPECIAL]
        scores += [(piece, -3 - i / 16) for i, piece in enumerate(PIECES)]
        tokenizer = Tokenizer(models.Unigram(scores, unk_id=2, byte_fallback=True))
        punctuation = normalizers.Replace(Regex(r"[!-/:-@\[-`{-~]"), "")
        spaces = normalizers.Replace(Regex(r"\s+"), " ")
        tokenizer.normalizer = normalizers.Sequence([punctuation, spaces, normalizers.Strip()])
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        ids = {piece: i for i, piece in enumerate(SPECIAL + PIECES)}
        tokenizer = Tokenizer(models.BPE(ids, MERGES, unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    return tokenizer


def write(folder: Path, name: str) -> None:
    """`name` is siglip, siglip2 or vit."""
    text = TOWER | {
        "vocab_size": len(SPECIAL + PIECES),
        "max_position_embeddings": CAPTION_TOKENS,
    }
    config: checkpoint.Config = {
        "model_type": "siglip",
        "vision_config": IMAGE_TOWER,
        "text_config": text,
    }
    if name == "vit":
        config = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
        config |= IMAGE_TOWER | {"id2label": {str(i): f"class {i}" for i in range(CLASSES)}}
    layout = vit_layout() if name == "vit" else siglip_layout()
    checkpoint.write(folder, config, {n: seeded.values(n, shape, False) for n, shape in layout})
    preprocessor = {
        "size": dict.fromkeys(["height", "width"], IMAGE_TOWER["image_size"]),
        "resample": 3 if name == "siglip" else 2,
        "image_mean": [0.48, 0.46, 0.41],
        "image_std": [0.23, 0.26, 0.3],
    }
    checkpoint.write_json(folder / "preprocessor_config.json", preprocessor)
    caption_tokenizer(2 if name == "siglip2" else 1).save(str(folder / "tokenizer.json"))
    pad = "<pad>" if name == "siglip2" else "</s>"
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": pad}
    checkpoint.write_json(folder / "tokenizer_config.json", settings)
