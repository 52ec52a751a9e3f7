"""Runs clang-tidy on all C files.

Kernel templates are checked for AVX2. One for Arm covers its vocabulary, and two for AVX-512 cover
its own and the packer's other branch. GPU kernels are checked as the fibres build them, and Tensix
kernels for RISC-V.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.engine import BUILD, ROOT

COMMON = ["-std=gnu17", "-D_GNU_SOURCE", "-Iinclude", "-Isrc"]
NODES = os.environ.get("ANALYZER_NODES")  # for each function; clang's own limit is 225,000
DEPTH = ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={NODES}"] if NODES else []
TEST_PATHS = ['-DFIXTURE=""', '-DCACHE=""', "-Itests/tensix", "-Iapps/cli", "-Iapps/server"]
CHECKED_BUILDS = r"/kernels_(avx2\.dir/|avx512bf16\.dir/.*/(ceiling|pack)_tmpl)"


def tidy(file: Path, flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", str(file), "--", *COMMON, *DEPTH, *flags]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    folders = ("src", "apps", "examples", "tests")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.c")]
    built_apart = ("_tmpl", "/gpu/kernels/", "/gpu/cuda/", "tests/gpu/", "/tensix/card/")
    plain = [f for f in files if f.name == "absent.c" or not any(s in str(f) for s in built_apart)]
    jobs: list[tuple[Path, list[str]]] = [(f, TEST_PATHS) for f in plain]
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        command, file = entry["command"], Path(entry["file"])
        words = shlex.split(command.replace("-isystem ", "-isystem"))
        if re.search(r"/(mma-16x8x16|fibres|kernels_cuda)\.dir/", command) and file in files:
            jobs.append(
                (file, [word for word in words if word.startswith(("-D", "-I", "-isystem"))])
            )
        elif re.search(CHECKED_BUILDS, command):
            jobs.append((file, [word for word in words if word.startswith(("-m", "-DGANDER"))]))
    arm = ["--target=aarch64-linux-gnu", "-march=armv8.2-a+dotprod+i8mm", "-DGANDER_TARGET=i8mm"]
    jobs += [(ROOT / "src" / name, arm) for name in ("kernels/ceiling_tmpl.c", "base/cpu.c")]
    jobs += [(f, ["--target=riscv32", "-ffreestanding"]) for f in files if "/card/" in str(f)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda job: tidy(*job), jobs))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
