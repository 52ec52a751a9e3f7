"""Each layer includes only those before it, and applications only the public headers."""

import re

from tools.engine import ROOT

LAYERS = (
    "gander base simd plan kernels gpu ops tensix selftest backend format text media models engine"
).split()


def included_folders(file):
    return set(re.findall(r'#include "([^"/]+)/', file.read_text()))


def test_includes_follow_the_layers():
    for file in (ROOT / "src").rglob("*.[ch]"):
        layer = file.relative_to(ROOT / "src").parts[0]
        assert included_folders(file) <= set(LAYERS[: LAYERS.index(layer) + 1]), file
    for file in (ROOT / "apps").rglob("*.[ch]"):
        assert included_folders(file) <= {"gander"}, file


def test_intrinsics_stay_in_the_vocabulary():
    users = {
        f.parent.name
        for f in (ROOT / "src").rglob("*.[ch]")
        if re.search(r"_mm|q_[fsu]32", f.read_text())
    }
    assert users == {"simd"}
