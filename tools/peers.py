"""Runs llama.cpp and its forks, which all have the same programs in one folder."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tools.server import Client, free_port

METAVAR = "LLAMA_BENCH:GGUF"


@dataclass(frozen=True)
class Peer:
    folder: Path
    gguf: Path
    threads: int
    flash: bool = True
    repacks: bool = False

    @classmethod
    def parse(cls, text: str, threads: int) -> "Peer":
        program, gguf = text.split(":")
        return cls(Path(program).absolute().parent, Path(gguf).absolute(), threads)

    def __str__(self) -> str:
        settings = ["flash"] * self.flash + ["repacked"] * self.repacks
        return f"{self.folder} {self.gguf.name} {' '.join(settings)}"

    def run(self, program: str, *arguments: object) -> str:
        command = [str(part) for part in (self.folder / program, *arguments)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode and "--help" not in arguments:
            raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr[-500:]}")
        return result.stdout if "json" in arguments else result.stdout + result.stderr

    def settings(self) -> list["Peer"]:
        """Flash attention off and on, and where a fork offers it, repacked weights too."""
        repacking = [False, True] if "-rtr" in self.run("llama-bench", "--help") else [False]
        return [replace(self, flash=f, repacks=r) for f in (False, True) for r in repacking]

    def _options(self) -> list[object]:
        flash = "on" if self.flash else "off"
        return ["-m", self.gguf, "-t", self.threads, "-fa", flash, *["-rtr"] * self.repacks]

    def rate(self, prompt: int, generate: int, batch: int) -> float:
        """Tokens a second, for a prompt or else for decoding."""
        if batch > 1:
            sizes = ["-c", 512 * batch, "-npp", 4, "-ntg", generate, "-npl", batch]
            table = self.run("llama-batched-bench", *self._options(), *sizes)
            return float(re.findall(r"^\| +4 \|.*", table, re.MULTILINE)[-1].split("|")[8])
        options = ["-m", self.gguf, "-t", self.threads, "-fa", int(self.flash)]
        options += ["-rtr", 1] * self.repacks + ["-p", prompt, "-n", generate, "-r", 1]
        return float(json.loads(self.run("llama-bench", *options, "-o", "json"))[0]["avg_ts"])

    @contextmanager
    def server(self, *options: object) -> Iterator[Client]:
        """On loopback, and in a folder of its own, since it may leave a log."""
        port = free_port()
        command = [self.folder / "llama-server", *self._options(), *options]
        words = list(map(str, [*command, "--host", "127.0.0.1", "--port", port]))
        quiet = subprocess.DEVNULL
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen(words, stdout=quiet, stderr=quiet, cwd=folder) as process,
        ):
            try:
                client = Client(f"http://127.0.0.1:{port}", process)
                client.wait_until_healthy()
                yield client
            finally:
                process.kill()
