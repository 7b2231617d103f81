"""What JAX computes on the plug-in, against XLA's CPU and against `ml_dtypes`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

jax = pytest.importorskip("jax")
ml_dtypes = pytest.importorskip("ml_dtypes")

HARNESSES = Path(__file__).parents[2] / "tools" / "check_jax_harnesses.py"
FLOATS = [f"float8_{name}" for name in "e3m4 e4m3 e4m3fn e4m3fnuz e4m3b11fnuz e5m2 e5m2fnuz e8m0fnu".split()]
FLOATS.append("float4_e2m1fn")
INTEGERS = ["int2", "uint2", "int4", "uint4"]


def run(function, *arguments):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(function)(*jax.device_put(arguments, jax.devices("tensorkiln")[0])))


def every_value(name):
    dtype = getattr(ml_dtypes, name)
    info = ml_dtypes.iinfo(dtype) if name in INTEGERS else ml_dtypes.finfo(dtype)
    return np.arange(1 << info.bits, dtype=np.uint8).view(dtype)


def assert_same(got, wanted):
    assert got.dtype == wanted.dtype
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(wanted) | np.isnan(wanted))


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_narrow_elements_keep_their_bits_and_widen_exactly(name):
    values = every_value(name)
    moved, widened = run(lambda x: (x[::-1], x.astype(np.float32)), values)
    assert (moved.dtype, moved.tobytes()) == (values.dtype, values[::-1].tobytes())
    assert_same(widened, values.astype(np.float32))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_once_to_the_nearest_narrow_one(name, source):
    values = every_value(name)
    grid = np.unique(values.astype(np.float64))
    grid = grid[np.isfinite(grid)]
    # One step past each end, so that the tie with what overflows is there too.
    grid = np.concatenate([[2 * grid[0] - grid[1]], grid, [2 * grid[-1] - grid[-2]]])
    ties = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    exact = np.concatenate([grid, ties, [-0.0, 1e30, -1e-30, np.inf, -np.inf, np.nan]]).astype(np.float32)
    # Beside a tie, the nearest `float32` rounds as the nearest number of any type must.
    x, twins = (
        np.concatenate([exact, np.nextafter(ties.astype(dtype), np.inf), np.nextafter(ties.astype(dtype), -np.inf)])
        for dtype in (source, np.float32)
    )
    assert_same(run(lambda x: x.astype(values.dtype), x), twins.astype(values.dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", *INTEGERS])
def test_arithmetic_on_every_pair_of_narrow_elements(name):
    def several(x, y):
        return x + y, x * y, x - y, x < y

    x, y = np.meshgrid(every_value(name), every_value(name))
    for got, wanted in zip(run(several, x, y), several(x, y), strict=True):
        assert_same(got, wanted)


def test_numbers_without_a_key_are_fresh_in_each_trip_and_each_call():
    def draw(low):
        floats = jax.lax.map(lambda _: jax.lax.rng_uniform(low, low + 1, (50,)), np.arange(2))
        return floats, jax.lax.rng_uniform(-2, 3, (500,))

    (floats, integers), (again, _) = run(draw, 5.0), run(draw, 5.0)
    assert np.unique([floats, again]).size == 200 and np.all((floats >= 5) & (floats < 6))
    assert set(integers) == {-2, -1, 0, 1, 2}


@pytest.mark.parametrize("count", [6, 11, 101])
def test_linspace_from_zero_hits_whole_numbers(count):
    for step in range(1, 8):
        points = run(lambda stop: jax.numpy.linspace(0, stop, count, dtype=np.float32), np.float32(step * (count - 1)))
        np.testing.assert_array_equal(points, step * np.arange(count))


def test_collectives_of_one_member():
    def exchange(x):
        moved = [jax.lax.ppermute(x, "i", pairs) for pairs in ([(0, 0)], [])]
        return jax.lax.psum(x, "i"), jax.lax.all_gather(x, "i", tiled=True), *moved

    mesh = jax.sharding.Mesh(jax.devices("tensorkiln"), ["i"])
    x = np.arange(1.0, 4.0)
    results = run(jax.shard_map(exchange, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")), x)
    np.testing.assert_array_equal(results, [x, x, x, 0 * x])


def test_a_sample_of_jaxs_harnesses_agrees_with_xla():
    pytest.importorskip("absl")
    command = [sys.executable, HARNESSES, "--sample", "132", "--seed", "1"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0 and "132 of 132" in checked.stdout, checked.stdout + checked.stderr
