"""The kernels against float64, and against themselves."""

import numpy as np
import pytest
from gander._library import kernels
from gander.tensix import Device

from tests.tensix import formulas
from tests.tensix.transports import RING_SLOTS, Spoiler
from tools.engine import relative_error
from tools.tensix import Layer, Meter, Shape

pytestmark = pytest.mark.tensix
TRIAL_CYCLES = 23_650  # of a plain kernel for a head of 128, with no DRAM, norms or gate


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check_conv(layer, rows):
    want, sizes, windows = formulas.conv(layer, rows.x, layer.read_window())
    out = layer.run(rows, delta=False).out
    assert (abs(out - want) <= formulas.conv_bound(layer.shape, len(want) > 16) * sizes).all()
    assert np.array_equal(layer.read_window(), windows[-1])


def check_delta(layer, rows):
    want, state = formulas.delta(layer, rows, rows.x, layer.read_state())
    bound = formulas.delta_bound(layer.shape, len(want) > 16)
    assert relative_error(layer.run(rows, conv=False).out, want) < bound
    assert relative_error(layer.read_state(), state) < bound


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        (Shape(taps=2), 3),
        (Shape(taps=2), 20),
        (Shape(1, 1, 128, 128), 1),
        (Shape(), 33),
        slow(Shape(1, 1, 128, 128, taps=2), 16),
        slow(Shape(1, 1, 128, 128, taps=2), 32),
        slow(Shape(1, 1, 128, 128), 64),
        slow(Shape(2, 2, 96, 64, taps=8), 16),
        slow(Shape(taps=8), 35),
    ],
)
def test_the_conv_matches_float64(transport, shape, rows):
    layer = Layer(Device(transport()), shape)
    check_conv(layer, layer.rows(rows))


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        (Shape(2, 4), 1),
        (Shape(2, 4, interleaved=True), 1),
        (Shape(1, 1, 128, 128), 1),
        (Shape(), 40),
        slow(Shape(2, 4), 32),
        slow(Shape(2, 4, interleaved=True), 32),
        slow(Shape(2, 4, 128, 128), 2),
        slow(Shape(2, 4, 128, 128, interleaved=True), 2),
        slow(Shape(2, 4, 128, 128), 32),
        slow(Shape(2, 4, 128, 128, interleaved=True), 20),
        slow(Shape(1, 1, 160, 96), 2),
        slow(Shape(1, 1, 160, 96), 33),
        slow(Shape(1, 1, 256, 256), 2),
        slow(Shape(1, 1, 256, 256), 32),
    ],
)
def test_the_delta_rule_matches_float64(transport, shape, rows):
    layer = Layer(Device(transport()), shape)
    check_delta(layer, layer.rows(rows))


@pytest.mark.parametrize("g", [0, slow(-200)])
def test_a_chunk_stands_repeated_keys_and_any_decay(transport, g):
    layer = Layer(Device(transport()), Shape())
    rows = layer.rows(32)
    rows.x[:, 32:64], rows.beta[:], rows.g[:] = rows.x[0, 32:64], 0.999, g
    check_delta(layer, rows)


def test_silu_holds_over_all_of_fp32(transport):
    layer = Layer(Device(transport()), Shape(taps=2))
    layer.weight[:], layer.bias[:] = [[0], [1]], 0
    rows = layer.rows(1)
    rows.x[0] = np.r_[np.linspace(-100, 100, 88), 0, 1e-30, -1e-30, 1e30, -1e30, 3e38, -3e38, 1]
    x = rows.x.astype(np.float64)
    want = x * np.exp(-np.logaddexp(0, -x))
    # The exponent is rounded before it is raised, so the error grows with it.
    error = abs(layer.run(rows, delta=False).out - want)
    assert (error <= (8 + np.minimum(abs(x), 100)) * formulas.FP32 * abs(want) + 1e-35).all()


@pytest.mark.parametrize(("shape", "count"), [(Shape(), 3), slow(Shape(1, 2, 128, 64), 16)])
def test_several_rows_equal_a_call_for_each(transport, shape, count):
    device = Device(transport())
    together, apart = Layer(device, shape), Layer(device, shape)
    rows = together.rows(count)
    result = together.run(rows, checkpoints=range(count))
    for t in range(count):
        assert np.array_equal(apart.run(rows[t : t + 1]).out, result.out[t : t + 1])
        assert np.array_equal(apart.read_window(), result.windows[t])
        assert np.array_equal(apart.read_state(), result.states[t])
    assert np.array_equal(apart.read_state(), together.read_state())


@pytest.mark.parametrize("count", [1, slow(5), slow(33)])
def test_four_cores_equal_one(transport, count):
    results = []
    for cores in 1, 4:
        layer = Layer(Device(transport(cores)), Shape(2, 4))
        results.append([layer.run(layer.rows(count)).out, layer.read_window(), layer.read_state()])
    assert all(np.array_equal(*pair) for pair in zip(*results, strict=True))


@pytest.mark.parametrize("shape", [Shape(taps=2), slow(Shape(1, 1, 128, 128))])
def test_a_chunk_hands_over_to_decode_in_place(transport, shape):
    layer = Layer(Device(transport()), shape)
    rows = layer.rows(21)
    mixed, _, windows = formulas.conv(layer, rows.x)
    want, state = formulas.delta(layer, rows, mixed)
    bound = formulas.conv_bound(shape, True) + formulas.delta_bound(shape, True)
    for part in slice(0, 19), slice(19, 20), slice(20, 21):
        assert relative_error(layer.run(rows[part]).out, want[part]) < bound
    assert relative_error(layer.read_state(), state) < bound
    assert np.array_equal(layer.read_window(), windows[-1])


@pytest.mark.parametrize("transport", ["threads"], indirect=True)
def test_a_state_does_not_drift(transport):
    layer = Layer(Device(transport()), Shape())
    rows = layer.rows(2048)
    rows.g[:] /= 100
    _, state = formulas.delta(layer, rows, rows.x)
    layer.run(rows, conv=False, form=kernels.GANDER_RECURRENT)
    assert relative_error(layer.read_state(), state) < formulas.delta_bound(layer.shape, False)


@pytest.mark.slow
def test_a_hundred_descriptors_after_one_boot(transport):
    counted = Spoiler(transport())
    device, random = Device(counted), np.random.default_rng(1)
    shapes = [Shape(), Shape(1, 3, 64, 32, 2), Shape(2, 2, 32, 96, 3, True), Shape(1, 1, 96, 64, 8)]
    layers = [Layer(device, shape) for shape in shapes]
    before = counted.slots
    for _ in range(100):
        layer, check = random.choice(layers), random.choice([check_conv, check_delta])
        check(
            layer,
            layer.rows(random.choice([1, 2, 3, 5, 17, 33], p=[0.4, 0.2, 0.2, 0.1, 0.05, 0.05])),
        )
    assert counted.slots - before == 100 > 6 * RING_SLOTS


def test_a_head_step_and_a_chunk_keep_to_their_costs():
    meter, head = Meter(), Shape(1, 1, 128, 128)
    step, chunk = meter.measure(head, 1), meter.measure(head, 32)
    assert step.cycles <= TRIAL_CYCLES / 2
    assert 3 * chunk.cycles <= 32 * 0.8 * step.cycles  # in a longer descriptor, steps cost less

    # Beside its state, a row reads q, k, v, the gate, the norm's weights and a line of gates.
    state, row = 128 * 128 * 4, 128 * 4
    assert (step.read_bytes, step.written_bytes) == (state + 5 * row + 64, state + row)
    assert chunk.written_bytes == state + 32 * row
    assert chunk.read_bytes == state + (4 * 32 + 1) * row + 64 + 2 * 4096
    state, row = 32 * 32 * 4, 32 * 4
    rows = meter.measure(Shape(), 3)
    assert (rows.read_bytes, rows.written_bytes) == (state + 3 * (5 * row + 64), state + 3 * row)
    conv = meter.measure(Shape(), 1, conv=True)
    assert (conv.read_bytes, conv.written_bytes) == ((1 + 4 + 3 + 1) * 3 * row, (3 + 1) * 3 * row)
