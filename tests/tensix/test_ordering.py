"""The model on host threads catches mistakes that are planted in the card's own sources."""

import shutil
import subprocess

import pytest
from gander import GanderError
from gander.tensix import Device

from tests.tensix.transports import Threads
from tools.engine import BUILD, ROOT
from tools.tensix import Layer, Shape

pytestmark = pytest.mark.tensix

# The file, its text, what replaces that, and the model's complaint.
MISTAKES = {
    "overrun": ("worker.c", "w->pages[b] - PAGES", "w->pages[b] - PAGES - 1", "an overrun"),
    "second producer": (
        "conv.c",
        "send(w, OUTPUTS, history,",
        "send(w, INPUTS, history,",
        "compute made a second producer on INPUTS",
    ),
    "release before the acknowledgement": (
        "writer.c",
        "    noc_barrier(w);\n",
        "",
        "the writer made an early release",
    ),
    "push before the data": (
        "reader.c",
        "    noc_barrier(w);\n",
        "",
        "reader made an early release",
    ),
    "pop before the unpack": (
        "compute.c",
        "    finish();\n    pop_page",
        "    pop_page",
        "compute made an early release of a page of INPUTS",
    ),
    "read with no wait": (
        "worker.c",
        "await(w, b, MAIL(report.pushed) + 4 * b, w->pages[b], false);",
        "",
        "before its page came",
    ),
    "no wait for the unpacker": ("tiles.c", "wait_for(UNPACKER_0);", "", "with no wait before it"),
    "no gap after a sum": ("instructions.h", "instruct(SFPNOP, 0);", "", "would not hold back"),
    "no fence": ("worker.h", "fence(), (peek", "(peek", "timed out"),
}


def build_with(folder, name, text, replacement):
    """Compiles what the change touches, and takes the rest from the build."""
    card = shutil.copytree(ROOT / "src/tensix/card", folder / "tensix/card")
    source = (card / name).read_text()
    assert source.count(text) == 1
    (card / name).write_text(source.replace(text, replacement))
    changed = [name] if name.endswith(".c") else ["conv.c", "delta_row.c", "worker.c"]
    built = (BUILD / "tests/tensix/CMakeFiles").glob("tensix_c*.dir/**/*.o")
    objects = [path for path in built if path.stem not in changed]
    sources = [card / file for file in changed]
    command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", "-I", folder, "-I", ROOT / "src"]
    subprocess.run([*command, *sources, *objects, "-lm", "-o", folder / "model.so"], check=True)
    return folder / "model.so"


def exercise(link):
    layer = Layer(Device(link), Shape(2, 4, 64, 96))
    for _ in range(5):
        layer.run(layer.rows(16))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_caught(mistake, tmp_path):
    *change, complaint = MISTAKES[mistake]
    link = Threads(library=build_with(tmp_path, *change))
    link.timeout = 3
    with pytest.raises(GanderError, match=complaint):
        exercise(link)


@pytest.mark.parametrize("seed", range(4))
def test_the_true_sources_pass_the_same_way(seed, tmp_path):
    same = "writer.c", "void run_writer(void)", "void run_writer(void)"
    exercise(Threads(seed=seed, library=build_with(tmp_path, *same)))
