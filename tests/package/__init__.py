"""Tests of the Python package, as the build lays it out."""

import sys

from tools.engine import BUILD

sys.path.insert(0, str(BUILD / "python"))
