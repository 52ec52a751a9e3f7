"""Installs as a user would, then builds and runs the examples against that."""

import os
import subprocess
import sys

import pytest

from tools.engine import BUILD, ROOT
from tools.seeded import FIXTURE

pytestmark = pytest.mark.install
EXAMPLES = ROOT / "examples"
QUESTION = FIXTURE, "What is 3 + 4?"
ROLLED_BACK = "The last row read 7 8. The first key now holds 1 2.\n"


def output(*command, **variables):
    environment = os.environ | {k: str(v) for k, v in variables.items()}
    return subprocess.check_output(
        [str(part) for part in command], env=environment, text=True, cwd="/"
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_the_cmake_package(prefix, tmp_path):
    output("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path)
    for kind in "", "_static":
        assert output(tmp_path / f"kernels{kind}") == ROLLED_BACK
        assert output(tmp_path / f"ask{kind}", *QUESTION) == "It is 7.\n"
    assert output(prefix / "bin/gander", "--version").startswith("gander ")


def test_pkg_config(prefix, tmp_path):
    [folder] = prefix.rglob("pkgconfig")

    def build(source, module, *static):
        flags = output("pkg-config", "--cflags", "--libs", *static, module, PKG_CONFIG_PATH=folder)
        output("cc", EXAMPLES / source, *flags.split(), *static, "-o", tmp_path / "program")
        return tmp_path / "program"

    found = {"LD_LIBRARY_PATH": folder.parent}
    assert output(build("ask.c", "gander"), *QUESTION, **found) == "It is 7.\n"
    assert output(build("kernels.c", "gander-kernels"), **found) == ROLLED_BACK
    assert output(build("kernels.c", "gander-kernels", "--static")) == ROLLED_BACK


def test_the_kernels_need_only_libc_and_export_only_their_header(prefix):
    [library] = prefix.rglob("libgander_kernels.so")
    needed = [
        line.split()[1]
        for line in output("objdump", "-p", library).splitlines()
        if "NEEDED" in line
    ]
    assert {name.split(".")[0] for name in needed} <= {"libc", "libm", "libpthread"}
    header = "".join((prefix / f"include/gander/{h}.h").read_text() for h in ("kernels", "tensix"))
    exported = output("nm", "-D", "--defined-only", "--just-symbols", library).split()
    assert exported
    assert [name for name in exported if f"{name}(" not in header] == []


def test_pip_install(tmp_path):
    output(sys.executable, "-m", "venv", tmp_path)
    python = tmp_path / "bin/python"
    output(python, "-m", "pip", "install", "-q", ROOT, SKBUILD_CMAKE_DEFINE="GANDER_CUDA=OFF")
    assert output(python, EXAMPLES / "kernels.py") == "The first key holds 1.0 2.0\n"
    assert output(python, EXAMPLES / "ask.py", *QUESTION) == "It is 7.\n"
    assert output(tmp_path / "bin/gander", "run", *QUESTION) == "It is 7.\n"
    assert list(tmp_path.rglob("gander/py.typed"))
    command = [tmp_path / "bin/gander", "run", *QUESTION, "--device", "cuda"]
    assert "no GPU kernels" in subprocess.run(command, capture_output=True, text=True).stderr
