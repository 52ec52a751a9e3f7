"""SigLIP and ViT encoders."""

import os
import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gander._engine import FilePath, Image, Quant, Resource, Strings, engine, options
from gander._library import call, ffi, text_of

Floats = NDArray[np.float32]
Picture = Image | NDArray[np.uint8]
"""A file's path or bytes, or RGB pixels of the model's own size."""

_AT_ONCE = 64  # images in one call, which Ctrl-C cannot stop


def _floats(array: Floats) -> Any:
    return ffi.from_buffer("float[]", array) if array.size else ffi.NULL


class Encoder(Resource):
    """Embeds images and texts. `model` is a Hugging Face name or a folder."""

    def __init__(
        self, model: FilePath, *, quant: Quant = "q8", threads: int = 0, device: str = "cpu"
    ) -> None:
        opened = ffi.new("gander_encoder **")
        strings = Strings()
        chosen = options(quant, device, strings, threads=threads)
        call(engine().gander_encoder_open, opened, strings.add(os.fsencode(model)), chosen)
        self._opened = opened[0]
        super().__init__(engine().gander_encoder_close, self._opened)
        self._labelled: tuple[tuple[str, ...], Floats] = (), np.empty(0, np.float32)
        info = engine().gander_encoder_get_info(self._opened)
        self.dimensions: int = info.dimensions
        self.image_shape: tuple[int, int, int] = (info.image_height, info.image_width, 3)
        self.classes: list[str] = [
            text_of(engine().gander_encoder_class_name(self._opened, i))
            for i in range(info.classes)
        ]

    @property
    def _encoder(self) -> Any:
        if not self._release.alive:
            raise ValueError("the encoder is closed")
        return self._opened

    def _see_alike(self, embeddings: Floats, chances: Floats, images: Sequence[Any]) -> None:
        """All are pixels, or none."""
        strings = Strings()
        if not isinstance(images[0], np.ndarray):
            embed, inputs = engine().gander_embed_images, [strings.media(x) for x in images]
        elif all(x.shape == self.image_shape and x.dtype == np.uint8 for x in images):
            pixels = np.ascontiguousarray(images)
            embed, inputs = engine().gander_embed_pixels, ffi.from_buffer("uint8_t[]", pixels)
        else:
            raise ValueError(f"pixels must be uint8 of shape {self.image_shape}")
        with self._lock:
            call(embed, _floats(embeddings), _floats(chances), self._encoder, inputs, len(images))

    def _see(self, images: Sequence[Picture], classes: int = 0) -> tuple[Floats, Floats]:
        embeddings = np.empty((len(images), self.dimensions), np.float32)
        chances = np.empty((len(images), classes), np.float32)
        runs = groupby(
            range(len(images)), lambda i: (i // _AT_ONCE, isinstance(images[i], np.ndarray))
        )
        for _, (first, *others) in runs:
            run = slice(first, first + 1 + len(others))
            self._see_alike(embeddings[run], chances[run], images[run])
        return embeddings, chances

    def embed_images(self, images: Sequence[Picture]) -> Floats:
        """[images][dimensions], each of length 1."""
        if isinstance(images, str | bytes):
            raise TypeError("images must be a list")
        return self._see(list(images))[0]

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

    def _match(self, embedding: Floats, labels: Sequence[str]) -> list[float]:
        known, texts = self._labelled
        if tuple(labels) != known:
            texts = self.embed_texts(labels)
            self._labelled = tuple(labels), texts
        match, image, rows = engine().gander_encoder_match, _floats(embedding), _floats(texts)
        with self._lock:
            encoder = self._encoder
            return [match(encoder, image, rows + at) for at in range(0, texts.size, texts.shape[1])]

    def classify(self, image: Picture, labels: Sequence[str] = ()) -> list[tuple[str, float]]:
        """Each label's probability, best first. With no labels, the model's own classes.

        The latest labels are remembered, so each further image costs only itself.
        """
        if not labels and not self.classes:
            raise ValueError("this model has no classes of its own; give labels")
        [embedding], [chances] = self._see([image], len(self.classes))
        scores = self._match(embedding, labels) if labels else chances.tolist()
        return sorted(zip(labels or self.classes, scores, strict=True), key=lambda pair: -pair[1])
