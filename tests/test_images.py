"""Decoding and resizing, against Pillow."""

import struct
import subprocess
import zlib

import numpy as np
import PIL
import pytest
from PIL import Image, ImageOps

from tests import pictures
from tests.conftest import refusal
from tools.engine import Probe, embeddings
from tools.seeded import FIXTURE
from tools.seeded_encoders import IMAGE_TOWER

RGB = Image.fromarray(pictures.pixels(67, 45))
ALPHA = Image.fromarray(pictures.pixels(67, 45, seed=1)[..., 0])
RGBA = Image.merge("RGBA", [*RGB.split(), ALPHA])
BORDERED = ImageOps.expand(RGBA, 6)  # an animation stores only the part that shows
needs_pillow_13 = pytest.mark.skipif(
    int(PIL.__version__.split(".")[0]) < 13, reason="its passes have another order"
)


@pytest.fixture
def probe():
    with Probe(FIXTURE) as running:
        yield running


def distance(got, image):
    assert got.shape[:2] == image.size[::-1]
    over_white = Image.alpha_composite(
        Image.new("RGBA", image.size, "white"), image.convert("RGBA")
    )
    return np.abs(got - np.asarray(over_white.convert("RGB"), int)).max()


@pytest.mark.parametrize(
    ("image", "kind", "options", "slack"),
    [
        (RGB, "JPEG", {}, 0),
        (RGB, "JPEG", {"progressive": True}, 0),
        (RGB.convert("L"), "JPEG", {}, 0),
        (Image.merge("CMYK", RGBA.split()), "JPEG", {}, 1),
        (RGB, "PNG", {}, 0),
        (RGB.convert("1"), "PNG", {}, 0),
        (RGB.quantize(), "PNG", {"transparency": 3}, 0),
        (RGBA, "PNG", {}, 1),
        (RGBA.convert("LA"), "PNG", {}, 1),
        (RGB, "WEBP", {}, 0),
        (RGBA, "WEBP", {"lossless": True}, 1),
        (RGB, "WEBP", {"save_all": True, "append_images": [ImageOps.flip(RGB)]}, 0),
        (BORDERED, "WEBP", {"save_all": True, "append_images": [ImageOps.flip(BORDERED)]}, 1),
    ],
)
def test_content_decides_the_type(probe, tmp_path, image, kind, options, slack):
    path = tmp_path / "picture.TXT"
    image.save(path, kind, **options)
    assert distance(probe.pixels(path), Image.open(path)) <= slack


def test_sixteen_bits_keep_their_brightness(probe, tmp_path):
    Image.fromarray(np.asarray(ALPHA).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert distance(probe.pixels(tmp_path / "deep.png"), ALPHA) == 0


def test_avif_is_turned_upright(probe, tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    RGB.save(tmp_path / "a.avif", quality=100, subsampling="4:4:4", exif=exif)
    assert distance(probe.pixels(tmp_path / "a.avif"), RGB.rotate(-90, expand=True)) <= 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_all_eight_orientations(probe, tmp_path, kind):
    for orientation in range(1, 9):
        exif, path = Image.Exif(), tmp_path / "turned"
        exif[0x112] = orientation
        RGB.save(path, kind, exif=exif)
        assert distance(probe.pixels(path), ImageOps.exif_transpose(Image.open(path))) == 0


def test_a_png_may_be_interlaced_and_end_with_its_orientation(probe, tmp_path):
    RGBA.save(tmp_path / "plain.png")
    path, exif = tmp_path / "laced.png", Image.Exif()
    command = ["ffmpeg", "-v", "error", "-i", tmp_path / "plain.png", "-flags", "+ildct", path]
    subprocess.run(command, check=True)
    exif[0x112] = 6
    chunk, data = b"eXIf" + exif.tobytes()[6:], path.read_bytes()
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(data[:-12] + framed + data[-12:])
    assert data[28] == 1  # Adam7
    assert distance(probe.pixels(path), RGBA.rotate(-90, expand=True)) <= 1


@needs_pillow_13
def test_a_turned_image_is_resized_as_if_it_were_upright(checkpoint, tmp_path):
    stored, fitted, side = [], [], IMAGE_TOWER["image_size"]
    for i, size in enumerate([(301, 97), (83, 290), (40, side), (120, 131)] * 8):
        exif = Image.Exif()
        exif[0x112] = 1 + i // 4
        stored.append(pictures.draw(tmp_path / f"{i}.png", *size, exif=exif, compress_level=0))
        fitted.append(tmp_path / f"{i} fitted.png")
        ImageOps.exif_transpose(Image.open(stored[-1])).resize((side, side)).save(fitted[-1])
    got, want = np.split(embeddings(checkpoint("siglip"), *stored, *fitted), 2)
    assert (got == want).all()


@needs_pillow_13
@pytest.mark.parametrize("resample", [2, 3])
def test_resizing_equals_pillow(probe, tmp_path, resample):
    random = np.random.RandomState(resample)
    for seed in range(40):
        before, after = (
            tuple(map(int, random.choice([1, 2, 32, *random.randint(3, 400, 3)], 2))) for _ in "ab"
        )
        path = pictures.draw(tmp_path / "a.png", *before, seed=seed)
        want = Image.open(path).resize(after, resample)
        assert distance(probe.pixels(path, after, resample), want) == 0, (before, after)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_a_cut_off_file_says_so(tmp_path, kind):
    path = pictures.draw(tmp_path / "cut", 200, 200, format=kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut is cut off or damaged" in refusal("run", FIXTURE, "Hi", "--image", path)


def test_other_bad_images_are_named(tmp_path):
    def complaint(path):
        return refusal("run", FIXTURE, "Hi", "--image", path)

    data = bytearray(pictures.draw(tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", 30000, 30000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    assert "30000 x 30000, past the limit of 250 megapixels" in complaint(tmp_path / "huge.png")
    assert "camera RAW" in complaint(pictures.draw(tmp_path / "a.NEF", format="TIFF"))
    assert "is GIF" in complaint(pictures.draw(tmp_path / "a.gif"))
    assert "is BMP" in complaint(pictures.draw(tmp_path / "a.bmp"))
    assert "times as long" in complaint(pictures.draw(tmp_path / "thin.png", 900, 2))
    assert "not an image" in complaint(FIXTURE / "config.json")
    assert "No such file" in complaint(tmp_path / "missing.jpg")
