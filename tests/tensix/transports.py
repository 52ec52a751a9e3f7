"""The model of `model.h` as a transport, and a transport that spoils what passes through it."""

import weakref

import cffi
import numpy as np
from gander._library import ffi, text_of

from tools.engine import BUILD

MODEL = BUILD / "tests/tensix/libtensix_model.so"
# From protocol.h.
MAILBOX, RING, RING_SLOTS, IMAGE_WORD_AT = 0x10000, 0x10400, 16, 12
SETUP = np.dtype([("places", "<u4", 10), ("l1_bytes", "<u4"), ("patience", "<u4")])
DESCRIPTOR = np.dtype(
    [("phase", "u1"), ("flags", "u1"), ("rows", "<u2"), ("image", "<u4")]
    + [(name, "<u2") for name in ("key_size", "value_size", "taps", "key_heads")]
    + [(name, "<u4") for name in ("total", "first", "count", "in", "out")]
    + [("rest", "<u4", 7)]
)

model_ffi = cffi.FFI()
model_ffi.include(ffi)
model_ffi.cdef("""
    gander_tensix_transport model_create(uint64_t seed);
    void model_destroy(void *user);
    void read_state(float *out, const gander_sequence *sequence);
""")


class Threads:
    banks = ((0, 0), (0, 1), (0, 2))
    timeout = 10.0

    def __init__(self, cores=1, seed=0, library=MODEL):
        self.cores = [(1 + i, 2) for i in range(cores)]
        self.library = model_ffi.dlopen(str(library))
        self.calls = self.library.model_create(seed)
        weakref.finalize(
            self, self.destroy, self.library.model_destroy, self.calls.user, self.library
        )

    @staticmethod
    def destroy(function, user, _library):
        function(user)

    def call(self, name, *arguments):
        if fault := getattr(self.calls, name)(self.calls.user, *arguments):
            raise AssertionError(text_of(fault))

    def read(self, node, address, size):
        data = bytearray(size)
        self.call("read", node, address, ffi.from_buffer(data), size)
        return bytes(data)

    def write(self, node, address, data):
        self.call("write", node, address, data, len(data))

    def reset(self, core, held):
        self.call("reset", core, held)

    def idle(self):
        self.call("idle")


class Spoiler:
    """Changes fields of the cores' setup, and of the next descriptor. It counts the slots."""

    def __init__(self, transport, **setup):
        self.transport, self.setup, self.next, self.slots = transport, setup, {}, 0

    def __getattr__(self, name):
        return getattr(self.transport, name)

    def write(self, node, address, data):
        if node in self.cores and address == MAILBOX:
            data = spoil(data, SETUP, self.setup)
        elif node in self.cores and address in range(RING, RING + 64 * RING_SLOTS):
            data, self.next = spoil(data, DESCRIPTOR, self.next), {}
            self.slots += 1
        self.transport.write(node, address, data)


def spoil(data, layout, fields):
    data = bytearray(data)
    for name, value in fields.items():
        np.frombuffer(data, layout, 1)[name] = value
    return bytes(data)
