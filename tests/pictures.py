"""Images and videos that the tests draw."""

import subprocess

import numpy as np
from PIL import Image

VIDEO_RATE = 5


def pixels(width, height, seed=0):
    """Coloured blocks with noise on them, so that every place and channel differs."""
    random = np.random.RandomState(seed)
    blocks = random.randint(0, 216, (height // 11 + 1, width // 13 + 1, 3))
    spread = blocks.repeat(11, 0).repeat(13, 1)[:height, :width]
    return (spread + random.randint(0, 40, spread.shape)).astype(np.uint8)


def draw(path, width=90, height=70, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(width, height, seed)).save(path, **options)
    return path


def frames():
    """Enough for five to be sampled, one of them at a tie."""
    return np.stack([pixels(100, 60, seed) for seed in range(14)])


def film(path, rgb):
    height, width = rgb.shape[1:3]
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {VIDEO_RATE} -i -".split()
    command = ["ffmpeg", "-v", "error", *source, "-c:v", "ffv1", "-pix_fmt", "bgr0", path]
    subprocess.run(command, input=rgb.tobytes(), check=True)
    return path


def scenes(folder, video=True):
    """The files of each conversation that is compared with transformers."""
    wide, tall = draw(folder / "wide.png", 400, 208), draw(folder / "tall.png", 50, 130, seed=1)
    clips = {"video": [film(folder / "clip.mkv", frames())]} if video else {}
    return {"one": [wide], "two": [tall, wide]} | clips


def stills(folder):
    return [
        draw(folder / f"{i}.png", *size, seed=i) for i, size in enumerate([(90, 70), (31, 200)])
    ]
