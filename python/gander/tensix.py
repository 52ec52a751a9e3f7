"""Tenstorrent Blackhole devices, for a model's delta layers: `LLM(..., tensix=Device(...))`.

This has run in a simulator, and never on a card.
"""

import os
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Protocol

from gander._library import GanderError, call, ffi, kernels

Node = tuple[int, int]
"""A place on the NoC."""

SOFT_RESET = 0xFFB121B0
_REGISTERS = 0xFFB00000  # where a core's memory ends and its registers start
_ALL_PROCESSORS = 0x47800


class Transport(Protocol):
    """The way to a card. `gander/tensix.h` says what each call must do."""

    cores: Sequence[Node]
    banks: Sequence[Node]
    timeout: float

    def read(self, node: Node, address: int, size: int) -> bytes: ...
    def write(self, node: Node, address: int, data: bytes) -> None: ...
    def reset(self, core: Node, held: int) -> None: ...
    def idle(self) -> None: ...


def _require(module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise GanderError(f"this transport needs `pip install {package}`: {error}") from error


def _first(cores: Sequence[Node], count: int) -> Sequence[Node]:
    if not 1 <= count <= len(cores):
        raise ValueError(f"cores must be from 1 to {len(cores)}")
    return cores[:count]


class Simulator:
    """The `wolfpine` simulator, which runs the card's machine code at a few thousand cycles a
    second. `cycles` counts them, and the host runs `stride` of them between looks."""

    timeout = 120.0

    def __init__(self, cores: int = 1, stride: int = 100) -> None:
        columns = [*range(1, 8), *range(10, 17)]
        self.cores = _first([(x, y) for y in range(2, 12) for x in columns], cores)
        # It has no other switch. Without its cost model, transfers take no time.
        os.environ.setdefault("TT_SIM_COST_MODEL", "1")
        os.environ.setdefault("TT_SIM_DEADLOCK", "0")  # it takes a waiting kernel for a stuck one
        blackhole = _require("framework.device.blackhole", "wolfpine==2.2")
        self._chip = blackhole.Blackhole(tensix_coords=self.cores)
        self._chip.reset()
        self.banks: Sequence[Node] = self._chip.profile.dram_channel_unified_coords
        self.cycles, self.stride = 0, stride

    def read(self, node: Node, address: int, size: int) -> bytes:
        return bytes(self._chip.read(node, address, size))

    def write(self, node: Node, address: int, data: bytes) -> None:
        self._chip.write(node, address, data)

    def reset(self, core: Node, held: int) -> None:
        self.write(core, SOFT_RESET, held.to_bytes(4, "little"))
        if held == _ALL_PROCESSORS:
            self._chip.run(1)  # a processor only notices on a tick

    def idle(self) -> None:
        self._chip.run(self.stride)
        self.cycles += self.stride


class Card:
    """A card by its number under /dev/tenstorrent, through `tt-umd`. Nothing else may use it."""

    timeout = 10.0

    def __init__(self, index: int = 0, cores: int = 32) -> None:
        umd = _require("tt_umd", "tt-umd")
        if index not in (present := umd.PCIDevice.enumerate_devices()):
            raise GanderError(f"there is no Tenstorrent card {index}; this machine has {present}")
        self._device = umd.TTDevice.create(index)
        if (architecture := self._device.get_arch()) != umd.ARCH.BLACKHOLE:
            raise GanderError(f"card {index} is a {architecture}, and not a Blackhole")
        self._device.set_power_state(umd.TTDevice.PowerState.BUSY)
        self._device.init_tt_device()

        chip, translated = umd.SocDescriptor(self._device), umd.CoordSystem.TRANSLATED
        workers = chip.get_cores(umd.CoreType.TENSIX, translated)
        self.cores = _first([(core.x, core.y) for core in workers], cores)
        # Three nodes reach each channel. In logical coordinates, x is the channel and y the node.
        ports = chip.get_cores(umd.CoreType.DRAM, umd.CoordSystem.LOGICAL)
        banks = [chip.translate_coord_to(port, translated) for port in ports if port.y == 0]
        self.banks: Sequence[Node] = [(bank.x, bank.y) for bank in banks]

    def read(self, node: Node, address: int, size: int) -> bytes:
        return bytes(self._device.noc_read(*node, address, size))

    def write(self, node: Node, address: int, data: bytes) -> None:
        """Writes are posted, and a read of the last word waits for them."""
        if address >= _REGISTERS and node in self.cores:
            self._device.noc_write32(*node, address, int.from_bytes(data, "little"))
        else:
            self._device.noc_write(*node, address, data)
        self._device.noc_read32(*node, address + (len(data) - 1) // 4 * 4)

    def reset(self, core: Node, held: int) -> None:
        self._device.set_risc_reset_state(*core, held)
        self._device.get_risc_reset_state(*core)

    def idle(self) -> None:
        os.sched_yield()


def _callbacks(transport: Transport) -> dict[str, Any]:
    """Each gives C its exception as a message."""
    message = ffi.new("char[512]")

    def read(node: Any, address: int, data: Any, size: int) -> None:
        ffi.buffer(data, size)[:] = transport.read((node.x, node.y), address, size)

    def write(node: Any, address: int, data: Any, size: int) -> None:
        transport.write((node.x, node.y), address, ffi.buffer(data, size)[:])

    def reset(node: Any, held: int) -> None:
        transport.reset((node.x, node.y), held)

    def guard(function: Callable[..., None]) -> Callable[..., Any]:
        def guarded(_user: Any, *arguments: Any) -> Any:
            try:
                function(*arguments)
            except BaseException as error:
                text = f"{type(error).__name__}: {error}".encode(errors="replace")[:511] + b"\0"
                ffi.memmove(message, text, len(text))
                return message
            return ffi.NULL

        return guarded

    fields = dict(ffi.typeof("gander_tensix_transport").fields)
    functions: dict[str, Callable[..., None]]
    functions = {"read": read, "write": write, "reset": reset, "idle": transport.idle}
    return {name: ffi.callback(fields[name].type, guard(f)) for name, f in functions.items()}


def _close(close: Any, card: Any, _callbacks: object) -> None:
    """Looking `close` up here could wait for a lock of cffi's that this thread holds."""
    close(card)


class Device:
    """The kernels, booted on a transport's cores. They stop once this object and every model on it
    are gone. `handle` is its `gander_tensix`, for the calls of `gander/tensix.h`."""

    def __init__(self, transport: Transport, *, l1_bytes: int = 0, image: bytes | None = None):
        callbacks = _callbacks(transport)
        kept = {
            "cores": ffi.new("gander_tensix_node[]", list(transport.cores)),
            "banks": ffi.new("gander_tensix_node[]", list(transport.banks)),
            "image": ffi.NULL if image is None else ffi.from_buffer(image),
        }
        options = ffi.new("gander_tensix_options *", {"transport": callbacks, **kept})
        options.core_count, options.bank_count = len(transport.cores), len(transport.banks)
        options.timeout, options.l1_bytes = transport.timeout, l1_bytes
        options.image_bytes = len(image or b"")
        opened = ffi.new("gander_tensix **")
        call(kernels.gander_tensix_open, opened, options)
        self.transport, self.handle = transport, opened[0]
        release = weakref.finalize(
            self.handle, _close, kernels.gander_tensix_close, opened[0], callbacks
        )
        release.atexit = False  # another thread may still be inside it
