"""Images and video in a chat."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests import pictures, references
from tests.conftest import answer, refusal
from tests.fixture.dialogues import COLOURS
from tests.terminal import Terminal
from tests.test_models import ALLOWED_NOISE, QUANTS
from tools.engine import GANDER, Probe, gander_json, relative_error
from tools.seeded import FIXTURE

QUESTION = "What colour is this?"


def swatch(path, colour, size=(80, 100)):
    Image.new("RGB", size, COLOURS[colour]).save(path)
    return path


def ask(probe, files, text=references.QUESTION):
    return probe.prompt([{"role": "user", "content": text, "media": list(map(str, files))}])


def check_scenes(probe, scenes, quant):
    saved = np.load(references.FOLDER / "vision.npz")
    for name, files in scenes.items():
        tokens, want = ask(probe, files), saved[name]
        assert len(tokens) == len(want), name
        for steps in [], [9, 20, len(tokens) - 33, 1, 1, 1, 1]:
            got = probe.read(tokens, steps)[0][:, references.LOGIT_COLUMNS]
            allowed = ALLOWED_NOISE * saved[f"{name}_noise_{quant}"]
            assert relative_error(got, want) < allowed, name
            assert relative_error(got[-15:], want[-15:]) < 2 * allowed, name


@pytest.mark.parametrize("quant", QUANTS)
def test_logits_match_with_one_image_two_and_a_video(checkpoint, tmp_path, quant):
    with Probe(checkpoint(references.SEEING_CHECKPOINT), quant) as probe:
        check_scenes(probe, pictures.scenes(tmp_path), quant)


@pytest.mark.parametrize("colour", COLOURS)
def test_the_fixture_names_a_colour(tmp_path, colour):
    image = swatch(tmp_path / "PHOTO.JPG", colour)
    assert answer(FIXTURE, QUESTION, "--image", image) == f"It is {colour}."


def test_images_are_known_by_content(tmp_path):
    red, blue = swatch(tmp_path / "a.png", "red"), swatch(tmp_path / "b.png", "blue")
    with Probe(FIXTURE) as probe:
        first, other = ask(probe, [red]), ask(probe, [blue])
        assert first != other
        assert ask(probe, [shutil.copy(red, tmp_path / "copy")]) == first
        assert ask(probe, [shutil.copy(blue, red)]) == other


def test_an_image_may_come_in_mid_chat_and_then_vanish(tmp_path):
    image = swatch(tmp_path / "my photo.png", "green")
    terminal = Terminal(FIXTURE, "--temperature", 0)
    terminal.expect(">>> ")
    terminal.say("Hello!\n")
    terminal.say(f"/image '{image}' \n", until="\n>>> ")
    image.unlink()
    assert "It is green." in terminal.say(QUESTION + "\n")
    read = terminal.say("What is 1 + 1?\n").partition("[read ")[2].split()[0]
    assert int(read) < 30
    assert terminal.leave("\x04") == 0


@pytest.mark.unsanitized
def test_a_phone_photo_obeys_the_cap_in_bounded_memory(checkpoint, tmp_path):
    model, photo = checkpoint("ratio1"), swatch(tmp_path / "a.jpg", "red", (4000, 3000))

    def image_tokens(*options):
        common = ["run", model, "Hi", "--max-tokens", 1]
        with_image = gander_json(*common, "--image", photo, *options)["prompt_tokens"]
        return with_image - gander_json(*common)["prompt_tokens"] - 2

    assert [image_tokens(), image_tokens("--image-tokens", 50)] == [27 * 36, 6 * 8]
    assert image_tokens("--image-tokens", 1300) == 31 * 41
    command = [GANDER, "run", model, "Hi", "--max-tokens", "1", "--image", photo]
    measured = subprocess.run(
        ["time", "-f", "%M", *command], stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    assert int(measured.stderr.split()[-1]) < 150_000


def test_what_cannot_be_seen_is_refused(checkpoint, tmp_path):
    image = swatch(tmp_path / "a.png", "red")
    assert "no vision tower" in refusal("run", checkpoint("llama"), "Hi", "--image", image)
    playlist = tmp_path / "list.mp4"
    playlist.write_text("ffconcat version 1.0\nfile clip.mkv\n")
    clip = pictures.film(tmp_path / "clip.mkv", pictures.frames())
    assert "not a video" in refusal("run", FIXTURE, "Hi", "--video", playlist)
    no_tools = {"PATH": os.devnull}
    assert "install ffmpeg" in refusal("run", FIXTURE, "Hi", "--video", clip, env=no_tools)


def test_a_trimmed_phone_video_is_read_to_its_end(tmp_path):
    """Such a file keeps frames before its start, which are never shown."""
    whole, trimmed = tmp_path / "whole.mp4", tmp_path / "-trimmed: it's.MOV"
    ffmpeg = ["ffmpeg", "-v", "error"]
    source = ["-f", "lavfi", "-i", "testsrc=size=96x64:rate=10:duration=6", "-g", "100"]
    subprocess.run([*ffmpeg, *source, "-c:v", "mpeg4", whole], check=True)
    subprocess.run([*ffmpeg, "-ss", "2", "-i", whole, "-c", "copy", trimmed], check=True)
    options = ["run", FIXTURE, "Hi", "--max-tokens", 1]
    lengths = [gander_json(*options, "--video", v)["prompt_tokens"] for v in (whole, trimmed)]
    plain = gander_json(*options)["prompt_tokens"]
    assert (lengths[1] - plain) / (lengths[0] - plain) == pytest.approx(4 / 6, abs=0.05)


def test_a_video_that_changes_size_is_sampled_as_any_other(checkpoint, tmp_path):
    """As a recorded call does. Each frame has a grey of its own."""

    def logits(name, later_size):
        for i in range(14):
            frame = Image.new("L", (64, 64) if i < 4 else later_size, 18 * i)
            frame.save(tmp_path / f"{i}.png")
        source = ["-framerate", "5", "-i", tmp_path / "%d.png", "-c", "copy"]
        subprocess.run(["ffmpeg", "-v", "error", *source, tmp_path / name], check=True)
        return probe.read(ask(probe, [tmp_path / name]))[0]

    with Probe(checkpoint(references.SEEING_CHECKPOINT)) as probe:
        assert (logits("steady.mkv", (64, 64)) == logits("changing.mkv", (96, 80))).all()
