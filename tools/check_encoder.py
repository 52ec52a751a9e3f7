"""Compares an encoder in Gander with the same one in transformers, on a folder of images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tools import samples
from tools.encoder_reference import EncoderReference
from tools.engine import embeddings, gander_lines

COSINE_LIMITS = {"bf16": 0.9999, "q8": 0.999}


def check(folder: Path, pictures: Path) -> Iterator[tuple[bool, str]]:
    reference = EncoderReference(folder)
    paths = sorted(pictures.iterdir())
    images = np.concatenate([reference.images([path]) for path in paths])
    if reference.reads_text:
        texts = reference.texts(samples.CAPTIONS)
        winners = [
            samples.LABELS[i] for i in (images @ reference.texts(samples.LABELS).T).argmax(-1)
        ]
    else:
        winners = [reference.model.config.id2label[i] for i in reference.chances(paths).argmax(-1)]

    for quant, limit in COSINE_LIMITS.items():
        lowest = (embeddings(folder, *paths, "--quant", quant) * images).sum(-1).min()
        yield lowest >= limit, f"{quant}: the lowest cosine of {len(paths)} images is {lowest:.6f}"
        labels = ["--labels", ",".join(samples.LABELS)] if reference.reads_text else []
        if reference.reads_text:
            options = [f"--text={text}" for text in samples.CAPTIONS]
            lowest = (embeddings(folder, *options, "--quant", quant) * texts).sum(-1).min()
            yield lowest >= limit, f"{quant}: that of {len(texts)} captions is {lowest:.6f}"
        lines = gander_lines("classify", folder, *paths, *labels, "--quant", quant)
        same = sum(line["labels"][0]["label"] == w for line, w in zip(lines, winners, strict=True))
        yield same == len(paths), f"{quant}: {same} of {len(paths)} winners are the same"
