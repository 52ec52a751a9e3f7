"""SigLIP and ViT encoders."""

import os
import threading
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gander._engine import FilePath, Image, Quant, Strings, engine, options
from gander._library import call, ffi, text_of

Floats = NDArray[np.float32]
Picture = Image | NDArray[np.uint8]
"""A file's path or bytes, or RGB pixels of the model's own size."""


def _floats(array: Floats) -> Any:
    return ffi.from_buffer("float[]", array) if array.size else ffi.NULL


class Encoder:
    """Embeds images and texts. `model` is a Hugging Face name or a folder."""

    def __init__(
        self, model: FilePath, *, quant: Quant = "q8", threads: int = 0, device: str = "cpu"
    ) -> None:
        opened = ffi.new("gander_encoder **")
        strings = Strings()
        chosen = options(quant, device, strings, threads=threads)
        call(engine().gander_encoder_open, opened, strings.add(os.fsencode(model)), chosen)
        self._opened = opened[0]
        self._lock = threading.Lock()
        self._release = weakref.finalize(self, engine().gander_encoder_close, self._opened)
        self._release.atexit = False  # another thread may still be inside it
        info = engine().gander_encoder_get_info(self._opened)
        self.dimensions: int = info.dimensions
        self.image_shape: tuple[int, int, int] = (info.image_height, info.image_width, 3)
        self.classes: list[str] = [
            text_of(engine().gander_encoder_class_name(self._opened, i))
            for i in range(info.classes)
        ]

    def close(self) -> None:
        with self._lock:
            self._release()

    def __enter__(self) -> "Encoder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _encoder(self) -> Any:
        if not self._release.alive:
            raise ValueError("the encoder is closed")
        return self._opened

    def _see(self, image: Picture) -> tuple[Floats, Floats]:
        embedding = np.empty(self.dimensions, np.float32)
        chances = np.empty(len(self.classes), np.float32)
        outputs = _floats(embedding), _floats(chances)
        with self._lock:
            if isinstance(image, np.ndarray):
                if image.shape != self.image_shape or image.dtype != np.uint8:
                    raise ValueError(f"pixels must be uint8 of shape {self.image_shape}")
                pixels = ffi.from_buffer("uint8_t[]", np.ascontiguousarray(image))
                call(engine().gander_embed_pixels, *outputs, self._encoder, pixels, 1)
            else:
                strings = Strings()
                media = ffi.new("gander_media *", strings.media(image))
                call(engine().gander_embed_image, *outputs, self._encoder, media)
        return embedding, chances

    def embed_images(self, images: Sequence[Picture]) -> Floats:
        """[images][dimensions], each of length 1."""
        if isinstance(images, str | bytes):
            raise TypeError("images must be a list")
        rows = [self._see(image)[0] for image in images]
        return np.array(rows, np.float32).reshape(-1, self.dimensions)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """[texts][dimensions], each of length 1. Warns when it cuts a text to the model's limit."""
        if isinstance(texts, str):
            raise TypeError("texts must be a list")
        strings, cut = Strings(), ffi.new("size_t *")
        pointers = [strings.add(text) for text in texts]
        out = np.empty((len(pointers), self.dimensions), np.float32)
        with self._lock:
            embed = engine().gander_embed_texts
            call(embed, _floats(out), cut, self._encoder, pointers, len(pointers))
        if cut[0]:
            warnings.warn(f"{cut[0]} of the texts were cut to fit the model", stacklevel=2)
        return out

    def classify(self, image: Picture, labels: Sequence[str] = ()) -> list[tuple[str, float]]:
        """Each label's probability, best first. With no labels, the model's own classes."""
        if not labels and not self.classes:
            raise ValueError("this model has no classes of its own; give labels")
        embedding, chances = self._see(image)
        scores = chances.tolist()
        if labels:
            texts, match = self.embed_texts(labels), engine().gander_encoder_match
            with self._lock:
                scores = [match(self._encoder, _floats(embedding), _floats(t)) for t in texts]
        return sorted(zip(labels or self.classes, scores, strict=True), key=lambda pair: -pair[1])
