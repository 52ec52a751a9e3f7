"""Saved conversations."""

import resource
import shutil
import signal
import subprocess

import pytest
from PIL import Image

from tests.conftest import answer, gander, refusal
from tests.fixture.dialogues import COLOURS
from tools.engine import GANDER, ROOT, gander_json
from tools.seeded import FIXTURE

FIRST_FORMAT = ROOT / "tests/references/version1.session"


@pytest.fixture
def session(tmp_path):
    """It has heard a word and seen an image, whose file is gone."""
    path, image = tmp_path / "chat.session", tmp_path / "image.png"
    Image.new("RGB", (64, 64), COLOURS["green"]).save(image)
    assert answer(FIXTURE, "Remember the word violin.", "--session", path) == "I will remember it."
    assert (
        answer(FIXTURE, "What colour is this?", "--image", image, "--session", path)
        == "It is green."
    )
    image.unlink()
    return path


def recall(session, *options, model=FIXTURE):
    reply = gander_json(
        "run", model, "What was the word?", "--temperature", 0, "--session", session, *options
    )
    assert reply["text"] == "The word was violin."
    return reply


def test_a_restart_reads_and_encodes_nothing_again(session, model, tmp_path):
    """The model has moved, so its tower would have to be prepared anew."""
    alone = gander_json("run", FIXTURE, "What was the word?")["prompt_tokens"]
    shutil.rmtree(tmp_path / "prepared")
    reply = recall(session, model=model)
    assert reply["prompt_tokens"] - reply["cached_tokens"] == alone
    prepared = {file.name for file in (tmp_path / "prepared").rglob("*")}
    assert ("weights-q8" in prepared, "vision-q8" in prepared) == (True, False)
    assert session.stat().st_mode & 0o77 == 0


@pytest.mark.parametrize(
    "options", [["--quant", "bf16"], ["--kv", "fp8"], ["--speculate", "off"]], ids=" ".join
)
def test_other_options_rebuild_the_state_from_the_messages(session, options):
    assert recall(session, *options)["cached_tokens"] == 0
    assert recall(session, *options)["cached_tokens"] > 0


def test_a_damaged_state_is_rebuilt_and_damaged_messages_are_refused(session):
    whole = session.read_bytes()
    for damaged in whole[:-1], whole[:2000], whole[:9000] + b"\x55" * 4 + whole[9004:]:
        session.write_bytes(damaged)
        assert recall(session)["cached_tokens"] == 0
    for damaged, words in [
        (whole.replace(b"violin", b"violet"), "damaged"),
        (whole[:100], "damaged"),
        (whole[:8] + b"\x02" + whole[9:], "later Gander"),
        (b"My notes\n", "not a saved conversation"),
    ]:
        session.write_bytes(damaged)
        assert words in refusal("run", FIXTURE, "Hello!", "--session", session)
        assert session.read_bytes() == damaged


def test_another_model_or_system_message_is_refused(session, checkpoint):
    assert "another model" in refusal("run", checkpoint("ratio2"), "Hello!", "--session", session)
    assert "system message" in refusal(
        "run", FIXTURE, "Hello!", "--session", session, "--system", "Be brief."
    )


def test_a_save_that_fails_or_is_killed_leaves_the_earlier_file(session):
    before = session.read_bytes()
    command = ["run", FIXTURE, "Hello!", "--session", session]
    result = gander(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert (result.returncode, b"cannot write" in result.stderr) == (1, True)
    assert (session.read_bytes(), list(session.parent.glob("*.tmp"))) == (before, [])

    for _ in range(50):
        before = session.read_bytes()
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen([GANDER, *command], **quiet) as process:
            draft = session.with_name(f"{session.name}.{process.pid}.tmp")
            while process.poll() is None and not draft.exists():
                continue
            process.send_signal(signal.SIGKILL)
        if draft.exists():
            break
    assert draft.exists()
    assert session.read_bytes() == before


def test_the_first_format_still_opens(tmp_path):
    recall(shutil.copy(FIRST_FORMAT, tmp_path))
