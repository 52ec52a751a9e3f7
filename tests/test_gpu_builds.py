"""What clang makes of the GPU kernels for AMD, and that every plan names a kernel."""

import random
import re

import pytest

from tests.conftest import QUICK
from tests.test_plan import PREFILL, RULES, plan
from tools import amd
from tools.engine import ROOT

pytestmark = pytest.mark.gpu
KERNELS = {
    name
    for source in amd.SOURCES
    for name in re.findall(r"^KERNEL\((\w+)", source.read_text(), re.MULTILINE)
}
# Of 512, a wave that uses 256 leaves room for a second. The large ones hold 256 keys of a state.
REGISTERS, LARGE_REGISTERS = 256, 448
LARGE = {"delta_any_256", "delta_replay", "delta_chunks_256"}
# CI builds each instruction only for the first chip that has it.
SHARED = set(amd.INSTRUCTIONS["gfx942"]) if QUICK else set()
INSTRUCTIONS = amd.INSTRUCTIONS | {
    "gfx950": [name for name in amd.INSTRUCTIONS["gfx950"] if name not in SHARED]
}


@pytest.fixture(scope="module")
def built():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(amd, "INSTRUCTIONS", INSTRUCTIONS)
        return amd.build()


def mnemonic(instruction):
    family, shape = instruction.split("-")
    return f"v_{family}_f32_{shape}_bf16"


def test_launches_name_just_the_kernels_that_exist():
    hosts = [
        *(ROOT / "src/gpu").glob("*.c"),
        *(ROOT / "src/backend/gpu").glob("*.c"),
        ROOT / "src/plan/gpu_rules.c",
    ]
    assert {
        word for file in hosts for word in re.findall(r'"([a-z]\w+)"', file.read_text())
    } == KERNELS


@pytest.mark.parametrize("chip", INSTRUCTIONS)
def test_amd_kernels_keep_to_their_budgets(built, chip):
    assert built[chip, INSTRUCTIONS[chip][0]].keys() == KERNELS
    for instruction in INSTRUCTIONS[chip]:
        for name, kernel in built[chip, instruction].items():
            assert kernel.registers <= (LARGE_REGISTERS if name in LARGE else REGISTERS), name
            assert kernel.scratch_bytes == 0, name
            assert kernel.static_local_bytes == 0, name  # so the planner's sum is all of it
            if re.match(r"attention_\d|delta_(prepare|chunks)", name):
                assert set(re.findall(r"v_(?:mfma|wmma)\w+", kernel.code)) == {
                    mnemonic(instruction)
                }


def plans(target):
    """One for each rule, and some for shapes and instructions of any kind."""
    draw = random.Random(target)
    yield from (plan(target, options) for rule, options, _ in RULES if rule.startswith(target))
    for size in 1, 64, 72, 128, 129, 256:
        yield plan(target, f"--head-size {size} --queries {draw.choice([1, 100, 5000])}")
        for instruction in INSTRUCTIONS.get(target, []):
            yield plan(
                target,
                f"--head-size {size} {PREFILL} --set instruction={instruction} --set waves=1",
            )


@pytest.mark.parametrize("chip", INSTRUCTIONS)
def test_every_amd_plan_names_a_built_kernel_with_its_instruction(built, chip):
    for got in plans(chip):
        assert mnemonic(got["instruction"]) in built[chip, got["instruction"]][got["kernel"]].code


def test_every_nvidia_plan_names_a_kernel():
    assert {got["kernel"] for got in plans("nvidia")} <= KERNELS
