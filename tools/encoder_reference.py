"""A SigLIP or a ViT as transformers runs it, in fp32, on pixels that Pillow has resized."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from tools.engine import Floats


def upright(path: Path) -> Image.Image:
    """With any transparency over white."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def unit(rows: Any) -> Floats:
    return np.asarray(torch.nn.functional.normalize(rows, dim=-1), np.float32)


class EncoderReference:
    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.folder = folder
        self.reads_text = transformers.AutoConfig.from_pretrained(folder).model_type == "siglip"
        family = "Siglip" if self.reads_text else "ViT"
        kind = (
            transformers.SiglipModel if self.reads_text else transformers.ViTForImageClassification
        )
        self.model = kind.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
        self.processor = getattr(transformers, f"{family}ImageProcessorPil").from_pretrained(folder)

    def pixels(self, paths: Sequence[Path]) -> Any:
        return self.processor([upright(p) for p in paths], return_tensors="pt")["pixel_values"]

    def images(self, paths: Sequence[Path]) -> Floats:
        if self.reads_text:
            return unit(self.model.vision_model(self.pixels(paths)).pooler_output)
        return unit(self.model.vit(self.pixels(paths)).last_hidden_state[:, 0])

    def chances(self, paths: Sequence[Path]) -> Floats:
        return np.asarray(self.model(self.pixels(paths)).logits.softmax(-1), np.float32)

    def texts(self, texts: Sequence[str]) -> Floats:
        """Version 2 was trained on lower case, which not every tokenizer class applies."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        length = self.model.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "truncation": True, "max_length": length}
        ids = tokenizer([text.lower() for text in texts], **options)["input_ids"]
        return unit(self.model.text_model(torch.tensor(ids)).pooler_output)
