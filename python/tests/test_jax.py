"""The JAX plug-in. XLA, as the platform `cpu`, is the oracle."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

if sys.version_info < (3, 11):  # noqa: UP036
    pytest.skip("JAX needs Python 3.11", allow_module_level=True)

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import checkify, io_callback

DATA = np.random.default_rng(0).standard_normal((6, 6), np.float32)


@pytest.fixture(autouse=True)
def device():
    (device,) = jax.devices("tensorkiln")
    with jax.default_device(device):
        yield device


def script(source, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


def on_both(function, *arguments):
    """The results as NumPy arrays: ours, and XLA's."""

    def on(platform):
        with jax.default_device(jax.devices(platform)[0]):
            results = jax.tree.leaves(jax.jit(function)(*arguments))
        assert all(result.device.platform == platform for result in results)
        return [np.asarray(result) for result in results]

    return zip(on("tensorkiln"), on("cpu"), strict=True)


def gradients(x):
    def loss(w):
        return lax.scan(lambda state, row: (jnp.tanh(state @ w + row), state.max()), x[:2], x)[1].sum()

    return jax.vmap(jax.value_and_grad(loss))(jnp.stack([x, x.T]) / 4)


def branches(x):
    return lax.while_loop(lambda y: y[0, 0] < 50, lambda y: lax.cond(y[0, 0] < 0, jnp.abs, jnp.exp, y), x)[0, 0]


def updates(x):
    at, outside, rows = jnp.argmax(x[0]), 6 + jnp.argmin(x[0]), jnp.argsort(x[1])[:2]
    wide = jnp.tile(x, (1, 5))
    return x.at[:, at].set(7), x.at[1:3, at].mul(3), x.at[:, outside].add(1), wide.at[:, rows].max(0.5)


def indexing(x):
    i, j = (4 * x[:2]).astype(np.int32)  # Some are out of range.
    cube = x[:, :, None] * x[:4, 0]

    def at_each(matrix, i, j):
        return matrix[i, j % 4], matrix.at[i, j].add(1), lax.dynamic_slice(matrix, (i, j), (3, 2))

    picked = x[i, j], cube[i, :, j], cube[:, i, j], x.at[i, j].get(mode="fill", fill_value=9)
    return (
        picked,
        cube.at[i, :, j].add(2),
        jax.vmap(at_each)(cube, i, j),
        jax.vmap(at_each, (2, 0, 0))(cube, i[:4], j[:4]),
    )


def small_matrices(x):
    matrices = x.reshape(4, 3, 3)
    squares = (matrices @ matrices.mT + jnp.eye(3)).at[1].mul(-1)
    return jnp.linalg.cholesky(squares), jnp.linalg.solve(squares, matrices)


@pytest.mark.parametrize(
    "function",
    [
        gradients,
        branches,
        updates,
        indexing,
        small_matrices,
        jnp.fft.rfft2,
        jnp.linalg.inv,
        lambda x: (x + 1j) / (x.T * 1j - 2),
        lambda x: x[:0],
    ],
)
def test_programs_agree_with_xla(function):
    for ours, xla in on_both(function, DATA):
        np.testing.assert_allclose(ours, xla, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_random_keys_give_the_bits_of_xla(implementation):
    def draw(seed):
        first, second = jax.random.split(jax.random.key(seed, impl=implementation))
        return jax.random.bits(first, (7, 3)), jax.random.uniform(second, (9,)), jax.random.permutation(second, 11)

    for ours, xla in on_both(draw, 5):
        np.testing.assert_array_equal(ours, xla, strict=True)


@pytest.mark.parametrize("partitionable", [True, False])
def test_threefry_is_one_op_that_can_be_batched_and_exported(partitionable):
    def draw(seed):
        keys = jax.random.split(jax.random.key(seed), 5)
        return [jax.vmap(lambda key, dims=dims: jax.random.bits(key, dims))(keys) for dims in [(), (0,), (3, 7)]]

    with jax.threefry_partitionable(partitionable):
        exported = jax.export.export(jax.jit(draw), platforms=["tensorkiln"])(5)
        for (ours, xla), again in zip(on_both(draw, 5), exported.call(5), strict=True):
            np.testing.assert_array_equal(ours, xla, strict=True)
            np.testing.assert_array_equal(again, xla, strict=True)
    assert "cu_threefry2x32_ffi" in exported.mlir_module()


def test_x64():
    with jax.enable_x64():
        assert float(jnp.float64(1) + 2.0**-50) == 1 + 2.0**-50
        assert int(jnp.int64(2**40) * 3) == 3 * 2**40


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2, 1:4], np.s_[:, 2], np.s_[1:3], np.s_[2, 2]])
@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float32, np.complex64])
def test_numpy_arrays_of_any_layout_are_copied_in(device, view, dtype):
    for source in (np.array(DATA > 0 if dtype is np.bool_ else 9 * DATA, dtype, order=order) for order in "CF"):
        expected, array = source[view].copy(), jax.device_put(source[view], device)
        source[...] = 0
        np.testing.assert_array_equal(array, expected, strict=True)


def test_arrays_move_between_the_platforms(device):
    there = jax.device_put(jnp.asarray(DATA), jax.devices("cpu")[0])
    back = jax.device_put(there + 1, device)
    assert (there.device.platform, back.device) == ("cpu", device)
    np.testing.assert_array_equal(back, DATA + 1)


mark = jax.jit(lambda x: x.at[3].set(5), donate_argnums=0)


def test_donation_updates_in_place_and_ends_the_argument():
    x = jnp.zeros(1000)
    address = x.unsafe_buffer_pointer()
    assert mark(x).unsafe_buffer_pointer() == address
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        mark(x)


def test_a_numpy_view_is_no_copy_and_outlives_its_array():
    x, y = jnp.zeros(1000), jnp.ones(1000)
    zeros, ones = np.asarray(x), np.asarray(y)
    assert zeros.ctypes.data == x.unsafe_buffer_pointer()
    assert mark(x)[3] == 5
    y.delete()
    del x, y
    assert jnp.full(1000, 2.0).sum() == 2000
    assert not zeros.any() and (ones == 1).all()


def test_one_array_can_be_donated_and_read():
    x = jnp.arange(1000.0)
    reversed_sum = jax.jit(lambda old, other: old + other[::-1], donate_argnums=0)(x, x)
    np.testing.assert_array_equal(reversed_sum, np.full(1000, 999.0))


def test_ordered_effects_run_in_order_in_loops_and_branches(capsys):
    @jax.jit
    def count(end):
        def step(i, _):
            lax.cond(i % 2 == 0, lambda: jax.debug.print("{} of {}", i, end, ordered=True), lambda: None)

        lax.fori_loop(0, end, step, None)

    count(5), count(1)
    jax.effects_barrier()
    assert capsys.readouterr().out == "0 of 5\n2 of 5\n4 of 5\n0 of 1\n"


def test_callbacks_give_results_and_may_call_jax():
    seen = []

    def step(total, x):
        kinds = x, jax.ShapeDtypeStruct((0,), np.int32), jax.ShapeDtypeStruct((), np.bool_)
        doubled, _, is_odd = jax.pure_callback(lambda x: (jnp.add(x, x), np.zeros(0, np.int32), x % 2 == 1), kinds, x)
        io_callback(lambda x, nothing: seen.append(int(x)), None, doubled, jnp.zeros(0))
        return total + doubled, is_odd

    total, are_odd = jax.jit(lambda xs: lax.scan(step, 0, xs))(jnp.arange(4))
    assert (int(total), are_odd.tolist(), seen) == (12, [False, True, False, True], [0, 2, 4, 6])


def test_a_callback_computes_with_subnormal_numbers():
    halved = jax.pure_callback(lambda x: np.bool_(float(x) * 1e-310 > 0), jax.ShapeDtypeStruct((), np.bool_), 1.0)
    assert halved


def test_a_callback_lives_as_long_as_its_executable():
    class Triple:
        def __call__(self, x):
            return 3 * x

    def compiled(function):
        return jax.jit(lambda x: jax.pure_callback(function, x, x)), weakref.ref(function)

    triple, reference = compiled(Triple())
    assert triple(1.0) == 3
    gc.collect()
    assert triple(2.0) == 6
    del triple
    jax.clear_caches()
    assert jax.pure_callback(np.negative, jnp.float32(0), 1.0) == -1
    gc.collect()
    assert reference() is None


def test_a_callback_that_raises_fails_the_call_with_its_traceback():
    def invert(x):
        return np.float32(1 / int(x))

    total = jax.jit(lambda xs: lax.map(lambda x: jax.pure_callback(invert, x, x), xs).sum())
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)test_jax.py.*in invert.*ZeroDivisionError"):
        total(jnp.array([2.0, 0.0]))
    assert total(jnp.array([2.0, 4.0])) == 0.75


def test_a_callback_with_a_wrong_result_is_an_error():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"is float32\[3\], but float32\[2\] was declared"):
        jax.pure_callback(lambda: np.ones(3), jnp.ones(2))


def test_checkify():
    def checked_root(x):
        checkify.check(x >= 0, "{} is negative", x)
        return jnp.sqrt(x)

    root = jax.jit(checkify.checkify(checked_root))
    assert root(4.0)[0].get() is None
    assert "-1.0 is negative" in root(-1.0)[0].get()


def test_a_foreign_call_is_an_error_that_names_its_line():
    line = sys._getframe().f_lineno + 1
    foreign = jax.jit(lambda x: jax.ffi.ffi_call("my_kernel", x)(x))
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf'(?s)"my_kernel" is not supported.*test_jax.py:{line}\b'):
        foreign(DATA)


def test_several_devices_are_an_error(device):
    np.testing.assert_array_equal(jax.pmap(lambda x: lax.psum(x, "i"), "i", devices=[device])(DATA[:1]), DATA[:1])
    with pytest.raises(ValueError, match="Number of devices 1 must be >= "):
        jax.make_mesh((2,), ("i",), devices=jax.devices("tensorkiln"))


def test_threads_compile_and_run_at_once(device):
    shared = jax.jit(lambda x: jax.pure_callback(np.negative, x, x @ jnp.eye(len(x))))

    def work(number):
        with jax.default_device(device):
            x = jnp.full((100 + number % 3,) * 2, number, np.float32)
            return [float(shared(x + step)[0, 0]) for step in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[-number - step for step in range(20)] for number in range(8)]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no timer that sends a signal")
@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("calls_back", [False, True])
def test_ctrl_c_ends_an_endless_loop(size, calls_back):
    def step(x):
        return jax.pure_callback(np.sin, x, x) if calls_back else jnp.sin(x)

    loop = jax.jit(lambda x, end: lax.while_loop(lambda x: x[0] < end, step, x), donate_argnums=0)
    loop(jnp.zeros(size), -1.0)
    x, handler = jnp.zeros(size), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            loop(x, 2.0)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert loop(jnp.ones(size), -1.0)[0] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_program_that_does_not_ask_sees_no_change():
    source = """
        import os, sys
        if sys.argv[1] == "absent":
            sys.modules["jax_plugins"] = None
        import jax
        print(jax.default_backend(), jax.numpy.ones(2).sum().device)
        print(sorted({open(f"/proc/self/task/{it}/comm").read() for it in os.listdir("/proc/self/task")}))
    """
    installed, absent = script(source, "installed"), script(source, "absent")
    assert (installed.stdout, installed.stderr) == (absent.stdout, absent.stderr)
    assert installed.stdout.startswith("cpu ")


def test_an_unknown_jax_fails_only_when_the_platform_is_asked_for():
    source = """
        import jax
        jax.__version__, jax.__version_info__ = "0.99.1", (0, 99, 1)
        print(jax.numpy.ones(2).sum())
        try:
            jax.devices("tensorkiln")
        except RuntimeError as error:
            print(error)
    """
    done = script(source)
    assert done.stdout.startswith("2.0\n") and done.stderr == ""
    assert "works with JAX 0.10.2 to 0.12.x, but 0.99.1 is installed" in done.stdout


def test_keras_fits_and_predicts_from_its_files_without_tensorflow(tmp_path):
    source = """
        import sys
        sys.modules["tensorflow"] = None
        import jax, keras, numpy as np
        from keras import layers

        keras.utils.set_random_seed(0)
        x = np.random.default_rng(0).standard_normal((256, 6, 6, 1), np.float32)
        y = x[:, :3].sum((1, 2, 3)) > 0
        stack = [layers.Conv2D(4, 3, activation="relu"), layers.BatchNormalization(), layers.Dropout(0.1)]
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack, layers.Flatten(), layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
        losses = model.fit(x, y, epochs=8, verbose=0).history["loss"]
        assert losses[-1] < losses[0] / 2, losses
        assert model.weights[0].value.device.platform == jax.default_backend() == "tensorkiln"
        for file in (f"{sys.argv[1]}/model.{suffix}" for suffix in ("keras", "h5")):
            model.save(file)
            ours = keras.models.load_model(file, compile=False).predict(x, verbose=0)
            with jax.default_device(jax.devices("cpu")[0]):
                xla = keras.models.load_model(file, compile=False)(x)
            assert xla.device.platform == "cpu"
            np.testing.assert_allclose(ours, xla, atol=1e-5)
    """
    script(source, tmp_path, JAX_PLATFORMS="tensorkiln", KERAS_BACKEND="jax", KERAS_HOME=str(tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_is_flat_over_ten_thousand_compiles():
    source = """
        import jax, os
        from jax.extend import backend

        client = backend.get_backend()
        options = backend.get_compile_options(1, 1)
        module = jax.jit(lambda x: jax.numpy.tanh(x * 7.5).sum()).lower(jax.numpy.ones(99)).as_text()
        for number in range(10_000):
            client.compile_and_load(module.replace("7.5", f"{number}.5"), client.devices(), options)
            if number in (999, 9_999):
                print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    """
    early, late = map(int, script(source, JAX_PLATFORMS="tensorkiln").stdout.split())
    assert late - early < 4 << 20


def test_a_profile_lists_the_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_JAX_PROFILE", str(tmp_path))

    def layer(x):
        return jnp.tanh(x @ x)

    jax.jit(layer)(np.ones((40, 40)))
    (file,) = tmp_path.glob("*_jit_layer.txt")
    assert "matmul [40, 40] [40, 40] then tanh" in file.read_text(encoding="utf-8")
