"""The Tensix back end, in the simulator and on host threads."""

import tests.package  # noqa: F401 (it puts the built package on the path)
