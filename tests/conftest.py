import json
import os
import shutil
import subprocess
from functools import cache

import pytest

from tools import seeded, seeded_encoders
from tools.engine import GANDER
from tools.shapes import SHAPES

QUICK = os.environ.get("GANDER_QUICK") == "ON"  # CI samples the longest sweeps


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GANDER_CACHE", str(tmp_path / "prepared"))
    # A sanitizer's report must not pass for one of the command's own failures.
    for sanitizer in "ASAN_OPTIONS", "UBSAN_OPTIONS":
        monkeypatch.setenv(sanitizer, "exitcode=70")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of the fixture, of a seeded shape in three shards, or of a seeded encoder."""

    @cache
    def make(name):
        if name == "fixture":
            return seeded.FIXTURE
        folder = tmp_path_factory.mktemp(name)
        if name in SHAPES:
            seeded.write(folder, SHAPES[name], shards=3)
        else:
            seeded_encoders.write(folder, name)
        return folder

    return make


@pytest.fixture
def model(tmp_path):
    """A copy of the fixture that a test may spoil."""
    return shutil.copytree(seeded.FIXTURE, tmp_path / "model")


def gander(*arguments, stdin=b"", env=None, **options):
    command = [str(part) for part in (GANDER, *arguments)]
    environment = os.environ | {key: str(value) for key, value in (env or {}).items()}
    return subprocess.run(
        command, input=stdin, capture_output=True, env=environment, timeout=120, **options
    )


def answer(model, *arguments, **options):
    result = gander("run", model, "--temperature", 0, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().removesuffix("\n")


def works(model, **options):
    return answer(model, "What is 2 + 2?", **options) == "It is 4."


def refusal(*arguments, status=1, **options):
    """The one line of a command that must fail."""
    result = gander(*arguments, **options)
    assert (result.returncode, result.stdout) == (status, b""), result.stderr
    [line] = result.stderr.decode().splitlines()
    return line


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))
