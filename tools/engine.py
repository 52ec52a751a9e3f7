"""Drives the built engine: the `gander` command, and tests/probe.c for what it does not print."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("GANDER_BUILD", ROOT / "build")).absolute()
GANDER = BUILD / "gander"
STEP_ROWS = 512

Floats = NDArray[np.float32]


def gander_json(*arguments: object, stdin: bytes = b"", program: Path = GANDER) -> Any:
    command = [str(part) for part in (program, *arguments, "--json")]
    return json.loads(subprocess.check_output(command, input=stdin))


def gander_lines(*arguments: object, program: Path = GANDER) -> list[Any]:
    output = subprocess.check_output([str(part) for part in (program, *arguments, "--json")])
    return [json.loads(line) for line in output.splitlines()]


def embeddings(model: Path | str, *arguments: object, program: Path = GANDER) -> Floats:
    lines = gander_lines("embed", model, *arguments, program=program)
    return np.array([line["embedding"] for line in lines], np.float32)


class Probe:
    def __init__(
        self,
        model: Path | str,
        quant: str = "q8",
        isa: str = "",
        program: str = "probe",
        device: str = "cpu",
        kv: str = "bf16",
    ) -> None:
        command = [str(BUILD / "tests" / program), str(model), quant, isa, device, kv]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        if self.process.returncode:
            raise RuntimeError(f"the probe ended with status {self.process.returncode}")

    def _ask(self, **request: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def tokenize(self, text: str, control: bool = False) -> list[int]:
        return list(self._ask(text=text, control=control)["tokens"])

    def prompt(
        self,
        messages: Sequence[object],
        think: bool | None = None,
        tools: Sequence[object] = (),
        effort: str | None = None,
        preserve: bool | None = None,
    ) -> list[int]:
        """Each tool is its name, its description, and its parameters as JSON."""
        enums = {
            "effort": [None, "low", "medium", "xhigh"].index(effort),
            "thoughts": [None, True, False].index(preserve),
        }
        return list(self._ask(messages=messages, think=think, tools=tools, **enums)["tokens"])

    def compare_heads(self, tokens: Sequence[int]) -> dict[str, float]:
        """Sums over the positions: `same_top`, `kl`, `refined_sampling` and `refined_greedy`."""
        return dict(self._ask(tokens=list(tokens), heads=True))

    def pixels(
        self, image: Path, size: tuple[int, int] = (0, 0), resample: int = 0
    ) -> NDArray[np.uint8]:
        """The image as the engine decodes it, and with a size as it resizes it."""
        with tempfile.NamedTemporaryFile() as file:
            width, height = self._ask(
                image=str(image), width=size[0], height=size[1], filter=resample, file=file.name
            )["tokens"]
            return np.fromfile(file.name, np.uint8).reshape(height, width, 3)

    def read(
        self,
        tokens: Sequence[int],
        steps: Sequence[int] = (),
        logits_from: int = 0,
        forget_at: int = 0,
    ) -> tuple[Floats, Floats]:
        """The logits from a position on, and the final state. `steps` cuts up the tokens."""
        count = len(tokens)
        with tempfile.NamedTemporaryFile() as file:
            vocabulary = self._ask(
                tokens=[int(token) for token in tokens],
                steps=steps or [min(STEP_ROWS, count - at) for at in range(0, count, STEP_ROWS)],
                logits_from=logits_from,
                forget_at=forget_at,
                file=file.name,
            )["vocabulary"]
            floats = np.fromfile(file.name, np.float32)
        logits, state = np.split(floats, [(count - logits_from) * vocabulary])
        return logits.reshape(-1, vocabulary), state


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(-1, keepdims=True)
    total = np.exp(shifted).sum(-1, keepdims=True, dtype=np.float64)
    return np.asarray(shifted - np.log(total), np.float32)


def mean_kl(reference: Floats, logits: Floats) -> float:
    p, q = log_softmax(reference), log_softmax(logits)
    return float((np.exp(p) * (p - q)).sum(-1, dtype=np.float64).mean())


def relative_error(got: Floats, want: Floats) -> float:
    return float(np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-30))
