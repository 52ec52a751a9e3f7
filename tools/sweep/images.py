"""Images, video, captions and the photo index.

Most groups run the tests' tiny encoder or model, so that nothing hides behind a large tower.
"""

import base64
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import gander
import numpy as np
from PIL import Image, ImageOps

from tools import seeded_encoders
from tools.engine import gander_json
from tools.seeded import FIXTURE
from tools.server import Server
from tools.sweep import Case, Setup, Timer, launched, plus, timed

MANY = 1000
PHOTO = 4000, 3000
HUGE = {"JPEG": (12000, 8400), "PNG": (12000, 8400), "WebP": (8000, 6000)}  # a lossy WebP fills up
TINY_SIDE = seeded_encoders.IMAGE_TOWER["image_size"]
CAPTIONS = [f"a photo of {i} cats" for i in range(MANY)]
ORIENTATION, SIDEWAYS = 0x112, 6
EMBEDDINGS = "/v1/embeddings"


def tiny_encoder(setup: Setup) -> Path:
    if not (folder := setup.folder / "tiny").exists():
        seeded_encoders.write(folder, "siglip")
    return folder


def draw(path: Path, size: tuple[int, int], seed: int = 0) -> Path:
    """Soft colours with grain, which compress as a photo does. Every other one lies on its side."""
    if not path.exists():
        random = np.random.default_rng(seed)
        colours = Image.fromarray(random.integers(0, 244, (24, 32, 3), np.uint8))
        pixels = np.array(colours.resize(size, Image.Resampling.BILINEAR))
        pixels += random.integers(0, 12, (*size[::-1], 1), np.uint8)
        exif = Image.Exif()
        exif[ORIENTATION] = SIDEWAYS if seed % 2 else 1
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(path, exif=exif, quality=90, compress_level=1, method=0)
    return path


def album(setup: Setup, count: int, size: tuple[int, int]) -> list[Path]:
    return [draw(setup.folder / f"{count} of {size}/{i}.jpg", size, i) for i in range(count)]


def pillow(files: Sequence[Path], size: tuple[int, int] = (TINY_SIDE, TINY_SIDE)) -> Timer:
    """Decodes and resizes, on every core."""

    def read(file: Path) -> None:
        with Image.open(file) as image:
            ImageOps.exif_transpose(image, in_place=True)
            image.resize(size, Image.Resampling.BICUBIC)

    def read_all() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(read, files))

    return timed(read_all)


def tower(encoder: Path | str, images: int) -> Timer:
    """From pixels to embeddings, at the rate that `gander bench` finds."""
    rate = gander_json("bench", encoder, "--batch", min(images, 64))["images_per_s"]
    return lambda: float(images / rate)


def part(file: Path) -> dict[str, object]:
    url = f"data:image/{file.suffix[1:]};base64,{base64.b64encode(file.read_bytes()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def post(server: Server, inputs: Sequence[object]) -> Timer:
    """As OpenAI's client asks."""
    return timed(server.ask, EMBEDDINGS, {"input": inputs, "encoding_format": "base64"})


def embedded(feature: str, model: Path | str, files: list[Path]) -> Iterator[Case]:
    with gander.Encoder(model) as encoder, Server(model) as server:
        side = encoder.image_shape[0]
        ideal = plus(tower(model, len(files)), pillow(files, (side, side)))
        for interface, timer in {
            "CLI": launched("embed", model, *files),
            "Python": timed(encoder.embed_images, files),
            "HTTP": post(server, [part(file) for file in files]),
        }.items():
            yield Case(feature, interface, timer, "Pillow, then the tower", ideal)


def thumbnails(setup: Setup) -> Iterator[Case]:
    files = album(setup, MANY, (32, 24))
    yield from embedded("Embed 1,000 tiny images", tiny_encoder(setup), files)


def photos(setup: Setup) -> Iterator[Case]:
    files = album(setup, 8, PHOTO)
    yield from embedded("Embed 8 photos of 12 MP", tiny_encoder(setup), files)


def huge(setup: Setup) -> Iterator[Case]:
    Image.MAX_IMAGE_PIXELS = None
    for kind, size in HUGE.items():
        file = draw(setup.folder / f"huge.{kind.lower()}", size)
        feature = f"Embed a {kind} of {size[0] * size[1] // 10**6} MP"
        timer = launched("embed", tiny_encoder(setup), file)
        yield Case(feature, "CLI", timer, "Pillow", pillow([file]))


def texts(setup: Setup) -> Iterator[Case]:
    model, files = tiny_encoder(setup), album(setup, 8, (32, 24))
    with gander.Encoder(model) as encoder, Server(model) as server:
        in_c = timed(encoder.embed_texts, CAPTIONS)
        start = launched("embed", model, "--text", "a")
        options = [f"--text={text}" for text in CAPTIONS]
        command = launched("embed", model, *options, "--output", setup.folder / "texts.npy")
        yield Case("Embed 1,000 texts", "CLI", command, "A launch, and one call", plus(start, in_c))
        yield Case("Embed 1,000 texts", "HTTP", post(server, CAPTIONS), "One call", in_c)

        def classify() -> None:
            encoder.classify(files[0], ["a"])  # it forgets the last run's labels
            for file in files:
                encoder.classify(file, CAPTIONS)

        feature, against = "1,000 labels for 8 images", "Embedding them"
        command = launched("classify", model, *files, "--labels", ",".join(CAPTIONS), "--top", 5)
        ideal = plus(in_c, timed(encoder.embed_images, files))
        yield Case(feature, "CLI", command, against, plus(start, ideal))
        yield Case(feature, "Python", timed(classify), against, ideal)


def index(setup: Setup) -> Iterator[Case]:
    model, path = tiny_encoder(setup), setup.folder / "photos.db"
    folder = album(setup, 10 * MANY, (32, 24))[0].parent
    update = launched("embed", model, folder, "--index", path)
    afresh = plus(timed(path.unlink, missing_ok=True), update)
    to_array = launched("embed", model, folder, "--output", setup.folder / "photos.npy")
    yield Case("Index 10,000 tiny images", "CLI", afresh, "Embedding them", to_array)
    stamps = timed(lambda: [file.stat() for file in os.scandir(folder)])
    ideal = plus(launched("embed", model, folder / "0.jpg", "--index", path), stamps)
    yield Case("Index them again", "CLI", update, "A launch, and a stat of each", ideal)


def search(setup: Setup) -> Iterator[Case]:
    rows, example = 200 * MANY, draw(setup.folder / "example.jpg", (32, 24))
    small, large, array = (setup.folder / name for name in ("one.db", "large.db", "large.npy"))
    if not array.exists():
        for path in small, large:
            launched("embed", setup.encoder, example, "--index", path)()
        with closing(sqlite3.connect(large)) as db, db:
            [(width,)] = db.execute("SELECT dimensions FROM model")
            codes = np.random.default_rng(0).integers(-1000, 1000, (rows, width), np.int16)
            db.executemany("INSERT INTO images VALUES (NULL, randomblob(32), ?)", zip(codes))
            db.execute("REPLACE INTO files SELECT '/photos/' || id, 1, 1, id FROM images")
        np.save(array, codes.astype(np.float32))

    def rank() -> None:
        matrix = np.load(array, mmap_mode="r")
        np.argpartition(matrix @ matrix[0], -10)

    timer, ideal = launched("search", large, "a cat"), launched("search", small, "a cat")
    against = "The query alone, then NumPy on a mapped array"
    yield Case("Search 200,000 images", "CLI", timer, against, plus(ideal, timed(rank)))


def real(setup: Setup) -> Iterator[Case]:
    """The chosen encoder. It must be a SigLIP."""
    model, [file] = setup.encoder, album(setup, 1, (32, 24))
    with gander.Encoder(model) as encoder, Server(model) as server:
        for name, operands, warm, inputs in (
            ("image", [file], timed(encoder.embed_images, [file]), [part(file)]),
            ("text", ["--text=a cat"], timed(encoder.embed_texts, ["a cat"]), ["a cat"]),
        ):
            cold, ideal = launched("embed", model, *operands), plus(launched("--version"), warm)
            yield Case(f"One {name}, from launch", "CLI", cold, "A launch, and a warm call", ideal)
            yield Case(f"One {name}", "HTTP", post(server, inputs), "A warm call", warm)


def chat(setup: Setup) -> Iterator[Case]:
    ask = "run", FIXTURE, "What is it?", "--max-tokens", 1, "--image-tokens", 256
    photo, clip = album(setup, 8, PHOTO)[1], setup.folder / "clip.mp4"
    small = launched(*ask, "--image", draw(setup.folder / "small.jpg", (416, 576)))
    timer, ideal = launched(*ask, "--image", photo), plus(pillow([photo], (416, 576)), small)
    yield Case("Ask about a photo of 12 MP", "CLI", timer, "Pillow, then a small image", ideal)

    ffmpeg = partial(launched, program=Path("ffmpeg"))
    ffmpeg(*"-y -f lavfi -i testsrc2=s=1920x1080:d=20 -preset ultrafast".split(), clip)()
    ideal = ffmpeg("-i", clip, *"-vf fps=2,scale=288:160 -pix_fmt rgb24 -f null -".split())
    timer = launched(*ask, "--video", clip)
    yield Case("Ask about 20 s of 1080p", "CLI", timer, "ffmpeg's sampling and scaling", ideal)


GROUPS: list[Callable[[Setup], Iterator[Case]]] = [
    thumbnails,
    photos,
    huge,
    texts,
    index,
    search,
    real,
    chat,
]
