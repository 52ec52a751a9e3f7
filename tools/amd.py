"""Compiles the GPU kernels for AMD's chips, and reads what each kernel uses."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.engine import BUILD, ROOT

SOURCES = sorted((ROOT / "src/gpu/kernels").glob("*.c"))
# Every kernel is built for a chip's first instruction, and attention for the others too.
INSTRUCTIONS = {
    "gfx942": ["mfma-16x16x16", "mfma-32x32x8"],
    "gfx950": ["mfma-16x16x32", "mfma-32x32x16", "mfma-16x16x16", "mfma-32x32x8"],
    "gfx1250": ["wmma-16x16x32"],
}
FLAGS = (
    "--target=amdgcn-amd-amdhsa -nogpulib -ffreestanding -O2 -ffp-contract=off -S -Iinclude -Isrc"
)
WARNINGS = "-Wall -Wextra -Werror -Wno-missing-field-initializers"


@dataclass
class Kernel:
    registers: int
    scratch_bytes: int
    static_local_bytes: int
    code: str


def _read(assembly: str) -> dict[str, Kernel]:
    kernels = {}
    for entry in re.split(r"\n  - (?=\.a)", assembly.partition("amdhsa.kernels:")[2])[1:]:
        fields = dict(re.findall(r"^    \.(\w+): +(\S+)$", entry, re.MULTILINE))
        name = fields["name"]
        kernels[name] = Kernel(
            int(fields["vgpr_count"]),
            int(fields["private_segment_fixed_size"]),
            int(fields["group_segment_fixed_size"]),
            assembly.partition(f"\n{name}:")[2].partition(".Lfunc_end")[0],
        )
    return kernels


def _compile(chip: str, instruction: str, source: Path) -> dict[str, Kernel]:
    output = BUILD / "amd" / f"{chip}-{instruction}-{source.stem}.s"
    output.parent.mkdir(parents=True, exist_ok=True)
    target = [f"-mcpu={chip}", f"-D{instruction.upper().replace('-', '_')}"]
    command = [os.environ.get("AMD_CLANG", "clang-22"), *f"{FLAGS} {WARNINGS}".split(), *target]
    subprocess.run([*command, "-o", output, source], cwd=ROOT, check=True)
    return _read(output.read_text())


def build() -> dict[tuple[str, str], dict[str, Kernel]]:
    """The kernels of each chip and instruction. Their assembly stays in the build's amd/."""
    jobs = [
        (chip, instruction, source)
        for chip, instructions in INSTRUCTIONS.items()
        for instruction in instructions
        for source in SOURCES
        if instruction == instructions[0] or source.stem == "attention"
    ]
    built: dict[tuple[str, str], dict[str, Kernel]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for job, kernels in zip(jobs, pool.map(lambda job: _compile(*job), jobs), strict=True):
            built.setdefault(job[:2], {}).update(kernels)
    return built
