"""Drives the Tensix kernels through their C API, and prints what they cost in the simulator."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gander._library import call, ffi, kernels
from gander.tensix import Device, Simulator
from numpy.typing import NDArray

Floats = NDArray[np.float32]
EPSILON = 1e-6


@dataclass(frozen=True)
class Shape:
    key_heads: int = 1
    value_heads: int = 1
    key_size: int = 32
    value_size: int = 32
    taps: int = 4
    interleaved: bool = False

    @property
    def keys(self) -> int:
        return self.key_heads * self.key_size

    @property
    def channels(self) -> int:
        return 2 * self.keys + self.value_heads * self.value_size


@dataclass
class Rows:
    """A layer's inputs. `x` goes through the conv, or else is q | k | v itself."""

    x: Floats
    gate: Floats
    g: Floats
    beta: Floats

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(self.x[rows], self.gate[rows], self.g[rows], self.beta[rows])


@dataclass
class Result:
    out: Floats
    windows: list[Floats] = field(default_factory=list)
    """At each checkpoint, as are `states`."""
    states: list[Floats] = field(default_factory=list)


def pointer(array: Floats) -> Any:
    return ffi.cast("float *", array.ctypes.data)


def tensor(array: Floats, column: int = 0, head_stride: int = 1) -> dict[str, Any]:
    return {
        "data": pointer(array) + column,
        "row_stride": array.strides[0] // array.itemsize,
        "head_stride": head_stride,
    }


class Layer:
    """Seeded weights, and a window and a state on the card, which start out seeded too."""

    def __init__(self, device: Device, shape: Shape, seed: int = 0) -> None:
        self.card, self.shape, self.random = device.handle, shape, np.random.default_rng(seed)
        self.sizes = {
            name: getattr(shape, name)
            for name in ("key_heads", "value_heads", "key_size", "value_size", "interleaved")
        }
        self.weight = self.normal(shape.taps, shape.channels, spread=0.5)
        self.bias = self.normal(1, shape.channels, spread=0.5)
        self.norm_weight = self.normal(shape.value_size, middle=1, spread=0.25)
        self.first_window = self.normal(shape.taps - 1, shape.channels)
        self.first_state = self.normal(
            shape.value_heads, shape.value_size, shape.key_size, spread=0.25
        )
        self.window, self.state = self.allocate(self.first_window), self.allocate(self.first_state)
        window, state = pointer(self.first_window), pointer(self.first_state)
        call(kernels.gander_tensix_copy, self.card, self.window, window, self.first_window.nbytes)
        self.copy_state(self.state, state)

    def normal(self, *shape: int, middle: float = 0, spread: float = 1) -> Floats:
        return (middle + spread * self.random.standard_normal(shape, np.float32)).astype(np.float32)

    def rows(self, count: int) -> Rows:
        heads = self.shape.value_heads
        return Rows(
            self.normal(count, self.shape.channels),
            self.normal(count, heads * self.shape.value_size),
            -np.exp(self.normal(count, heads, middle=-3)),
            self.random.random((count, heads), np.float32),
        )

    def allocate(self, like: Floats, count: int = 1) -> Any:
        memory = ffi.new("void **")
        call(kernels.gander_tensix_alloc, memory, self.card, count * like.nbytes)
        floats = ffi.cast("float *", memory[0])
        weakref.finalize(floats, kernels.gander_tensix_free, self.card, memory[0])
        return floats

    def copy_state(self, to: Any, source: Any) -> None:
        shape = ffi.new("gander_delta_args *", self.sizes)
        call(kernels.gander_tensix_copy_state, self.card, to, source, shape)

    def read_window(self, source: Any = None) -> Floats:
        window = np.empty_like(self.first_window)
        source = source or self.window
        call(kernels.gander_tensix_copy, self.card, pointer(window), source, window.nbytes)
        return window

    def read_state(self, source: Any = None) -> Floats:
        state = np.empty_like(self.first_state)
        self.copy_state(pointer(state), source or self.state)
        return state

    def conv_args(self, rows: Rows, out: Floats) -> Any:
        slot = {"data": self.window, "count": 1}
        fields = {
            "batch": {"sequences": 1, "rows": len(out)},
            "channels": self.shape.channels,
            "taps": self.shape.taps,
            "x": tensor(rows.x),
            "out": tensor(out),
            "weight": tensor(self.weight),
            "bias": tensor(self.bias),
            "windows": {"in": slot, "out": slot},
        }
        return ffi.new("gander_conv_args *", fields)

    def delta_args(self, rows: Rows, qkv: Floats, out: Floats) -> Any:
        shape, slot = self.shape, {"data": self.state, "count": 1}
        fields = {
            "batch": {"sequences": 1, "rows": len(out)},
            "q": tensor(qkv, 0, shape.key_size),
            "k": tensor(qkv, shape.keys, shape.key_size),
            "v": tensor(qkv, 2 * shape.keys, shape.value_size),
            "out": tensor(out, 0, shape.value_size),
            "gate": tensor(rows.gate, 0, shape.value_size),
            "g": tensor(rows.g),
            "beta": tensor(rows.beta),
            "states": {"in": slot, "out": slot},
            "l2_norm": True,
            "norm_weight": pointer(self.norm_weight),
            "norm_epsilon": EPSILON,
        }
        return ffi.new("gander_delta_args *", fields | self.sizes)

    def run(
        self,
        rows: Rows,
        conv: bool = True,
        delta: bool = True,
        checkpoints: Sequence[int] = (),
        **settings: Any,
    ) -> Result:
        """`settings` are fields of the last stage's arguments."""
        mixed, out = np.full_like(rows.x, np.nan), np.full_like(rows.gate, np.nan)
        stages = self.conv_args(rows, mixed), self.delta_args(rows, mixed if conv else rows.x, out)
        for name, value in settings.items():
            setattr(stages[delta], name, value)
        chosen, count, pools = ffi.new("int32_t[]", list(checkpoints)), len(checkpoints), []
        if checkpoints:
            kinds = (stages[0].windows, self.first_window), (stages[1].states, self.first_state)
            for states, like in kinds:
                pools.append(self.allocate(like, count))
                states.checkpoints = {"data": pools[-1], "count": count, "stride": like.size}
                states.checkpoint_rows, states.checkpoint_count = chosen, count
        wanted = stages[0] if conv else ffi.NULL, stages[1] if delta else ffi.NULL
        call(kernels.gander_tensix_run, self.card, *wanted)
        return Result(
            out if delta else mixed,
            [self.read_window(pools[0] + i * self.first_window.size) for i in range(count)],
            [self.read_state(pools[1] + i * self.first_state.size) for i in range(count)],
        )


@dataclass(frozen=True)
class Cost:
    cycles: int
    read_bytes: int
    written_bytes: int


class Meter:
    """A simulated core, and its own counts of cycles and of the bytes that cross the NoC."""

    def __init__(self) -> None:
        self.simulator = Simulator(stride=20)
        self.device = Device(self.simulator)

    def counts(self) -> list[int]:
        """The simulator's NIU_MST_RD_DATA_WORD_RECEIVED and _NONPOSTED_WR_DATA_WORD_SENT are
        floats, and count four bytes each."""
        core = self.simulator.cores[0]
        words = [self.simulator.read(core, 0xFFB20200 + 4 * index, 4) for index in (3, 8)]
        return [
            self.simulator.cycles,
            *(4 * int(np.frombuffer(word, np.float32)[0]) for word in words),
        ]

    def measure(self, shape: Shape, rows: int, conv: bool = False) -> Cost:
        """Of a whole call, from its first descriptor's posting to its last one's end."""
        layer = Layer(self.device, shape)
        before = self.counts()
        layer.run(layer.rows(rows), conv, not conv)
        return Cost(*(now - then for now, then in zip(self.counts(), before, strict=True)))


def main() -> None:
    meter, head = Meter(), Shape(key_size=128, value_size=128)
    channels = Shape(key_size=256, value_heads=2, value_size=256)
    cases = [
        ("Delta, one row, a head of 32", Shape(), 1, False),
        ("Delta, one row, a head of 128", head, 1, False),
        ("The same, four heads", Shape(4, 4, 128, 128), 1, False),
        ("Delta, 16 rows, a head of 128", head, 16, False),
        ("Delta, one chunk, a head of 128", head, 32, False),
        ("The same, four chunks", head, 128, False),
        ("Conv, one row, 1,024 channels", channels, 1, True),
        ("Conv, 16 rows, 1,024 channels", channels, 16, True),
        ("Conv, one chunk, 1,024 channels", channels, 32, True),
    ]
    print("| One descriptor | Cycles | Bytes read | Bytes written |\n|---|---|---|---|")
    for name, shape, rows, conv in cases:
        cost = meter.measure(shape, rows, conv)
        print(f"| {name} | {cost.cycles:,} | {cost.read_bytes:,} | {cost.written_bytes:,} |")


if __name__ == "__main__":
    main()
