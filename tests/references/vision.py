"""Saves the references for images: python -m tests.references.vision"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from tests import pictures, references
from tools import samples, seeded, seeded_encoders
from tools.encoder_reference import EncoderReference
from tools.engine import gander_json, relative_error
from tools.reference import ROUNDINGS, Reference
from tools.shapes import SHAPES

PIXEL_RULES = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def chat_inputs(folder, files):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(
            size={"shortest_edge": 65536, "longest_edge": 16777216}, **PIXEL_RULES
        ),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(
            size={"shortest_edge": 4096, "longest_edge": 25165824}, **PIXEL_RULES
        ),
    )
    video = files[0].suffix == ".mkv"
    content = [{"type": "video" if video else "image"} for _ in files]
    content.append({"type": "text", "text": references.QUESTION})
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
    )
    frames = pictures.frames()
    metadata = [{"fps": pictures.VIDEO_RATE, "total_num_frames": len(frames)}]
    media = (
        {"videos": [frames], "video_metadata": metadata}
        if video
        else {"images": [Image.open(file) for file in files]}
    )
    return processor(text=[text], return_tensors="pt", **media)


def chat_references(folder):
    seeded.write(folder, SHAPES[references.SEEING_CHECKPOINT])
    for name, files in pictures.scenes(folder).items():
        inputs = chat_inputs(folder, files)

        def logits(rounding, inputs=inputs):
            with torch.no_grad():
                model = Reference(folder, rounding, sees=True).model
                return model(**inputs).logits[0, :, references.LOGIT_COLUMNS].numpy()

        exact = logits(None)
        yield name, exact
        for rounding in ROUNDINGS:
            yield f"{name}_noise_{rounding}", relative_error(logits(rounding), exact)


def encoder_references(folder, name):
    seeded_encoders.write(folder, name)
    reference, files = EncoderReference(folder), pictures.stills(folder)
    yield f"{name}_images", reference.images(files)
    if name == "vit":
        yield "vit_chances", reference.chances(files)
    else:
        yield f"{name}_texts", reference.texts(samples.CAPTIONS)


with tempfile.TemporaryDirectory() as temporary:
    saved = dict(chat_references(Path(temporary, "chat")))
    for encoder in references.ENCODERS:
        saved |= dict(encoder_references(Path(temporary, encoder), encoder))
    real = EncoderReference(Path(gander_json("pull", references.REAL_ENCODER)["folder"]))
    saved["real_images"] = real.images(pictures.stills(Path(temporary)))
np.savez(references.FOLDER / "vision", **saved)
