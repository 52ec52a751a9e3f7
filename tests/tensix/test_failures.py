"""Refusals on the host and on the card, and cores and transports that fail."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gander import GanderError
from gander.tensix import Card, Device, Simulator

from tests.tensix.test_kernels import check_conv, check_delta
from tests.tensix.transports import IMAGE_WORD_AT, Spoiler, Threads
from tools.engine import BUILD
from tools.tensix import Layer, Shape

pytestmark = pytest.mark.tensix
SMALL_L1 = 400_000


def test_the_host_refuses_by_name_and_posts_nothing():
    counted = Spoiler(Threads())
    device = Device(counted, l1_bytes=SMALL_L1)
    small, large = Layer(device, Shape()), Layer(device, Shape(1, 1, 256, 256))
    before = counted.slots
    with pytest.raises(GanderError, match="unsupported shape: key_size"):
        small.run(small.rows(1), conv=False, key_size=16)
    with pytest.raises(ValueError, match="slice is 2 value heads from number 0"):
        small.run(small.rows(1), slice=(0, 2))
    with pytest.raises(GanderError, match="placement that does not fit L1"):
        large.run(large.rows(2))
    assert counted.slots == before
    check_delta(large, large.rows(1))

    image = bytearray((BUILD / "tensix.bin").read_bytes())
    image[IMAGE_WORD_AT] += 1
    with pytest.raises(GanderError, match="mismatched kernel image"):
        Device(Threads(), image=bytes(image))


def test_the_card_refuses_by_name_and_runs_the_next_descriptor(transport):
    spoiler = Spoiler(transport(), l1_bytes=SMALL_L1)
    layer = Layer(Device(spoiler), Shape())
    for conv, fields, words in [
        (False, {"key_size": 48}, "an unsupported shape: key_size"),
        (False, {"key_heads": 0}, "an unsupported shape: value_heads"),
        (False, {"rows": 17}, "an unsupported shape: a descriptor takes"),
        (True, {"taps": 9}, "an unsupported shape: taps"),
        (True, {"count": 48}, "an unsupported shape: channels"),
        (False, {"first": 1}, "a slice past the end"),
        (True, {"first": 2**32 - 32}, "a slice past the end"),
        (False, {"key_size": 256, "value_size": 256, "rows": 2}, "a placement that does not fit"),
        (False, {"image": 0x01101003}, "a mismatched kernel image"),
        (False, {"phase": 0}, "an unknown phase"),
        (False, {"out": 4}, "an address"),
    ]:
        spoiler.next = fields
        with pytest.raises(GanderError, match=rf"core \(1, 2\) refused {words}"):
            layer.run(layer.rows(1), conv, not conv)
    assert np.array_equal(layer.read_state(), layer.first_state)
    check_conv(layer, layer.rows(1))
    check_delta(layer, layer.rows(1))


def test_a_core_that_stops_answering_is_named_and_the_card_opens_again(transport):
    link = transport(2)
    link.timeout = 4
    layer = Layer(Device(link), Shape(1, 2))
    link.reset((2, 2), 0x47800)
    for _ in range(2):
        with pytest.raises(GanderError, match=r"core \(2, 2\) timed out: it has not answered"):
            layer.run(layer.rows(1))
    layer = Layer(Device(link), Shape())
    check_delta(layer, layer.rows(1))


def test_a_role_gives_up_on_one_that_has_stopped():
    link = Spoiler(Simulator(), patience=400)
    layer = Layer(Device(link), Shape())
    link.reset((1, 2), 1 << 11 | 1 << 13 | 1 << 14)  # the reader, too
    with pytest.raises(GanderError, match="its compute gave up waiting for inputs"):
        layer.run(layer.rows(1))


def test_a_transport_that_raises_is_quoted():
    link = Spoiler(Threads())
    layer = Layer(Device(link), Shape())

    def unplugged(*_):
        raise OSError("the cable is out")

    link.read = unplugged
    with pytest.raises(GanderError, match=r"could not read \(1, 2\): OSError: the cable is out"):
        layer.run(layer.rows(1))


def test_the_card_transport_speaks_tt_umd(monkeypatch):
    """A stand-in for a card, with the package's own enums and only the methods that it has."""
    umd, link = pytest.importorskip("tt_umd"), Threads(4)
    with pytest.raises(GanderError, match="no Tenstorrent card 99"):
        Card(99)

    def like(real, **methods):
        assert all(hasattr(real, name) for name in methods)
        return SimpleNamespace(**methods)

    def get_cores(kind, system):
        if kind == umd.CoreType.TENSIX:
            return [umd.CoreCoord(x, y, kind, system) for x, y in link.cores]
        assert system == umd.CoordSystem.LOGICAL
        return [umd.CoreCoord(x, y, kind, system) for x in range(3) for y in range(3)]

    device = like(
        umd.TTDevice,
        get_arch=lambda: umd.ARCH.BLACKHOLE,
        set_power_state=lambda state: None,
        init_tt_device=lambda: None,
        noc_read=lambda x, y, address, size: link.read((x, y), address, size),
        noc_read32=lambda x, y, address: link.read((x, y), address, 4),
        noc_write=lambda x, y, address, data: link.write((x, y), address, data),
        noc_write32=lambda x, y, address, word: link.write(
            (x, y), address, word.to_bytes(4, "little")
        ),
        set_risc_reset_state=lambda x, y, held: link.reset((x, y), held),
        get_risc_reset_state=lambda x, y: 0,
    )
    chip = like(
        umd.SocDescriptor,
        get_cores=get_cores,
        translate_coord_to=lambda port, system: umd.CoreCoord(
            port.y, port.x, port.core_type, system
        ),
    )
    stand_ins = {
        "PCIDevice": like(umd.PCIDevice, enumerate_devices=lambda: [0]),
        "TTDevice": like(umd.TTDevice, create=lambda _: device, PowerState=umd.TTDevice.PowerState),
        "SocDescriptor": lambda _: chip,
    }
    monkeypatch.setitem(sys.modules, "tt_umd", SimpleNamespace(**vars(umd) | stand_ins))
    card = Card(cores=2)
    assert (card.cores, card.banks) == (link.cores[:2], list(link.banks))
    layer = Layer(Device(card), Shape(1, 2))
    check_delta(layer, layer.rows(2))
