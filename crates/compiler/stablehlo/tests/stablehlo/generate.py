"""Writes the fixtures: for each case a module exported by JAX, and its arguments and results as IR constants.

Run it with a Python that has JAX: `python generate.py [CASE...]`.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jax import export, lax
from jax._src.lax import linalg as lax_linalg
from jax.experimental import sparse
from jaxlib.mlir.dialects import stablehlo

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_traceback_in_locations_limit", 0)

FIXTURES = Path(__file__).parent / "fixtures"
Function = Callable[..., Any]
CASES: dict[str, tuple[Function, tuple[Any, ...], dict[str, Any]]] = {}
rng = np.random.default_rng(0)


def normal(*dims: int) -> Any:
    return rng.normal(size=dims).round(2).astype(np.float32)


def case(*arguments: Any, **options: Any) -> Callable[[Function], None]:
    def register(function: Function) -> None:
        CASES[function.__name__] = (function, arguments, options)

    return register


EDGES = np.array([0.0, -0.0, 0.5, -2.5, 1.5, 0.49999997, np.inf, -np.inf, np.nan], np.float32)


@case(EDGES, np.array([0.1, 0.45, 0.8], np.float32))
def floats(x: Any, unit: Any) -> Any:
    exact = [lax.round(x), jnp.rint(x), jnp.floor(x), jnp.ceil(x), jnp.sign(x), jnp.isfinite(x), abs(x), -x]
    pairs = [jnp.fmod(x, 2), jnp.minimum(x, 1), lax.clamp(np.float32(-1), x, np.float32(1)), jnp.nextafter(x + 1, 1)]
    functions = [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.cbrt, lax.rsqrt]
    functions += [lax.logistic, jnp.sqrt, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinh, jnp.arcsinh, jnp.arctanh]
    functions += [special.erf, lambda y: y**y, lambda y: jnp.arctan2(y, -1), lambda y: lax.reduce_precision(y, 5, 3)]
    narrow = [(unit.astype(dtype) * 3).astype(np.float64) for dtype in (jnp.bfloat16, np.float16)]
    return exact, pairs, [function(unit) for function in functions], narrow


@case(
    np.array([7, -7, -(2**31), 0], np.int32),
    np.array([2, 33, -1, 0], np.int32),
    np.array([200, 3], np.uint8),
    np.array([True, False]),
)
def integers(x: Any, y: Any, byte: Any, flag: Any) -> Any:
    shifts = [lax.shift_left(x, y), lax.shift_right_logical(x, y), lax.shift_right_arithmetic(x, y)]
    bits = [x & y, x | y, x ^ y, ~x, lax.clz(x), lax.population_count(x), lax.bitcast_convert_type(x, np.uint8)]
    masked = flag ^ np.array([True, True]), jnp.tile(flag, 6) & (np.arange(12) % 3 == 0)
    small = [
        lax.shift_right_arithmetic(byte, byte // 2),
        byte + np.uint8(100),
        x * np.int32(-3),
        x - np.int64(-(2**40)),
    ]
    return shifts, bits, masked, small, lax.div(x, y), lax.rem(x, y), x < y, jnp.any(flag), jnp.all(flag)


@case(normal(2, 6), normal(2, 6))
def complex_numbers(x: Any, y: Any) -> Any:
    z = lax.complex(x, y)
    transforms = [jnp.fft.fft2(z), jnp.fft.ifft(z), jnp.fft.rfft(x), jnp.fft.irfft(z)]
    w = lax.complex(x.at[0].set(y[0]), x)
    ordered = [lax.max(z, w), lax.min(z, w), z.max(1), lax.atan2(z, w)]
    return transforms, ordered, z * (1 + 2j), z.conj() / z, abs(z), z.real, x.imag, jnp.exp(z), jnp.sqrt(z)


@case(np.array([-8, -1, 7, 3, 0, 2, -5, 1], np.int8), normal(2, 4) * 3)
def narrow_types(i: Any, x: Any) -> Any:
    def integers(a: Any) -> Any:
        b, counts = a[::-1], a & 3
        shifts = [lax.shift_left(a, counts), lax.shift_right_logical(a, counts), lax.shift_right_arithmetic(a, counts)]
        moved = [jnp.where(a < b, a, lax.iota(a.dtype, 8)), lax.sort(a), a.at[i].set(np.array(1, a.dtype))]
        packed = lax.bitcast_convert_type(a.reshape(-1, 16 // jnp.iinfo(a.dtype).bits), np.uint16)
        unpacked = lax.bitcast_convert_type(i[:2].astype(np.int16) * 1001, a.dtype)
        return a + b, a * b, lax.div(a, b | 1), ~a, shifts, moved, packed, unpacked, (x * 2).astype(a.dtype)

    def floats(y: Any) -> Any:
        looped = lax.fori_loop(0, 2, lambda _, z: z * z[::-1], y)
        ordered = [lax.sort(y), lax.top_k(y, 2)[0], y.max(1), y.argmin(1)]
        product = lax.dot(y, y.T, preferred_element_type=np.float32)
        return y + y[::-1], lax.exp(y), y * np.array([0.5, 1, 2, -1.5], y.dtype), looped, ordered, product

    results = [integers(i.astype(dtype)) for dtype in (jnp.int4, jnp.uint4)]
    results += [floats(x.astype(dtype)) for dtype in (jnp.float8_e4m3fn, jnp.float8_e5m2fnuz)]
    results += [[i.astype(dtype) * i[::-1].astype(dtype) for dtype in (jnp.int2, jnp.uint2)]]
    results += [lax.clz(i.astype(jnp.int4)), lax.population_count(i.astype(jnp.uint4))]
    return jax.tree.map(lambda y: y.astype(np.float32), results)


@case(normal(3, 4, 2), np.array([2, 0, 5], np.int32))
def structure(x: Any, i: Any) -> Any:
    views = [x.T, x[::-1, 1::2], x.reshape(4, 6), jnp.concatenate([x, x[:1]]), jnp.eye(3, dtype=np.int8)]
    views += [lax.broadcast_in_dim(x[0], (2, 2, 4), (2, 0)), lax.pad(x[0], np.float32(9), [(1, -1, 1), (-1, 2, 0)])]
    reads = [x[i], x[i % 3, i % 4], lax.dynamic_slice(x, (i[0], i[1], i[2]), (2, 2, 1))]
    reads += [jnp.take_along_axis(x[:, :, 0], (i % 4)[:, None], 1), lax.optimization_barrier(x[0])]
    writes = [x.at[i].set(1), x.at[:, i % 2].add(2), x.at[i, 0].max(0), x.at[i].apply(jnp.sin)]
    return views, reads, writes, lax.dynamic_update_slice(x, x[:1] * 2, (i[0], i[1], i[1]))


@case(normal(3, 6))
def reductions(x: Any) -> Any:
    plain = [x.sum(0), x.max(), x.prod(1), x.argmax(1), x.argmin(0), jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True)]
    ordered = [jnp.sort(x), jnp.argsort(x, 0, descending=True), lax.top_k(x, 2), lax.approx_max_k(x, 2)]

    def pooled(y: Any) -> Any:
        return lax.reduce_window(y, -np.inf, lax.max, (2, 3), (1, 2), "SAME")

    dilated = lax.reduce_window(x, 0.0, lax.add, (1, 2), (1, 1), [(0, 0), (1, 0)], (1, 2), (1, 3))
    return plain, ordered, pooled(x), jax.grad(lambda y: pooled(y).sum())(x), dilated, jax.nn.softmax(x)


@case(normal(2, 4, 4, 3), normal(4, 2, 2, 2), np.array([[100, -100], [7, 90]], np.int8))
def products(x: Any, w: Any, bytes_: Any) -> Any:
    def grouped(x: Any, w: Any) -> Any:
        return lax.conv_general_dilated(x, w, (2, 1), [(1, 0), (0, 1)], rhs_dilation=(1, 2), feature_group_count=2)

    gradients = jax.grad(lambda x, w: (grouped(x, w) ** 2).sum(), (0, 1))(x, w)
    wide = lax.dot(bytes_, bytes_, preferred_element_type=np.int32)
    return grouped(x, w), gradients, jnp.einsum("bcij,bkcj->ikb", x, x), x[0, 0] @ x[1, 0, 0], wide


@case(normal(4, 3), np.int32(1))
def control_flow(x: Any, n: Any) -> Any:
    scale = x[0]
    scanned = lax.scan(lambda h, row: (jnp.tanh(h * scale + row), h.sum()), x[1], x)
    nested = lax.fori_loop(0, n + 2, lambda i, y: lax.cond(i % 2 == 0, lambda: y + x, lambda: y * scale), x)
    chosen = [lax.switch(n + k, [jnp.sin, lambda y: y * scale, jnp.abs], x) for k in (-1, 0, 7)]
    return scanned, nested, chosen, lax.while_loop(lambda y: y.sum() < 50 * n, lambda y: abs(y) * 2, scale)


@case(np.array([1, 2], np.uint32))
def random_numbers(seed: Any) -> Any:
    key = jax.random.wrap_key_data(seed)
    words = lax.rng_bit_generator(jnp.tile(seed, 2), (5,), np.uint32, lax.RandomAlgorithm.RNG_THREE_FRY)
    return jax.random.normal(key, (5,), np.float32), jax.random.bits(key, (3,), np.uint32), words


@case(normal(2, 3, 3), normal(2, 3, 2))
def linear_algebra(a: Any, b: Any) -> Any:
    positive = a @ a.mT + np.eye(3, dtype=np.float32)
    values, vectors = jnp.linalg.eigh(positive)
    u, s, vh = jnp.linalg.svd(lax.complex(b, a[..., :2]), full_matrices=False)
    spectra = [values, abs(vectors), s, (u * s[:, None]) @ vh, jnp.linalg.svd(b, compute_uv=False)]
    solved = [jnp.linalg.solve(a, b), jnp.linalg.det(a), lax.linalg.triangular_solve(positive, b.mT, transpose_a=True)]
    bands = [a[:, 0].at[:, 0].set(0), positive[:, 1] + 4, a[:, 2].at[:, 2].set(0)]
    factors = [jnp.linalg.cholesky(positive), jnp.linalg.qr(b), jnp.linalg.qr(b, "complete"), lax.linalg.lu(b)]
    return spectra, solved, factors, lax.linalg.tridiagonal_solve(*bands, b)


# JAX exports these only when told to.
UNSTABLE = [f"lapack_{name}_ffi" for name in ["dormqr", "zunmqr", "dgeqp3", "zgeqp3", "dgesvd", "zgesvd"]]


@case(
    *np.random.default_rng(1).normal(size=(2, 2, 4, 4)).round(2),
    unstable=[*UNSTABLE, "tridiagonal_solve_perturbed_ffi"],
)
def general_matrices(a: Any, b: Any) -> Any:
    def forms(x: Any) -> Any:
        values, left, right = lax.linalg.eig(x)
        reduced = [lax.linalg.hessenberg(x), lax.linalg.tridiagonal(x), lax.linalg.tridiagonal(x, lower=False)]
        packed, scales = lax_linalg.geqrf(x[..., :3])
        products = [lax_linalg.ormqr(packed, scales, x, left=i < 2, transpose=i % 2 == 1) for i in range(4)]
        pivoted = lax.linalg.qr(x[:, :3], pivoting=True)
        singular = lax.linalg.svd(x[:, 1:], full_matrices=False, compute_uv=False, algorithm=lax.linalg.SvdAlgorithm.QR)
        factors = [pivoted, singular, lax.linalg.cholesky_p.bind(x @ x.mT.conj())]
        return values, abs(left), right, [abs(y) for y in lax.linalg.schur(x)], reduced, products, factors

    # LAPACK takes 2 + 2j for a larger pivot than 3.
    pivots = lax.linalg.lu(a[0, :2, :2] / 100 + np.array([[3, 1], [2 + 2j, 1]]))
    perturbed = lax.linalg.tridiagonal_solve(*a[0, :3], b[0], perturb_singular=True)
    return forms(a), forms(lax.complex(a, b)[:1]), pivots, perturbed


@case(np.array([[0, 2, 0], [0, 0, 0], [3, 0, -1.5]], np.float32), unstable=["cpu_csr_sparse_dense_ffi"])
def sparse_and_boolean_products(x: Any) -> Any:
    rows = sparse.BCSR.fromdense(x, nse=5)
    return rows @ x, rows @ x[2], (x > 0) @ (x != 0)


@case(normal(4, 6), normal(4), shapes=["b, 2 * w", "b"])
def polymorphic(x: Any, y: Any) -> Any:
    b, w = x.shape[0], x.shape[1] // 2
    shaped = [x.reshape(b * 2, w), x * y[:, None], jnp.arange(b), x[1:, :w], jnp.pad(y, (b, 1)), x.mean(0)]
    shaped += [x[jnp.arange(b) // 2], jnp.cumsum(x, 1), lax.top_k(x, w), jnp.sort(y), lax.top_k(x, 1)]
    image = lax.conv(x[None, None], np.ones((1, 1, 2, 3), np.float32), (2, 2), "SAME")
    looped = lax.scan(lambda h, row: (h + row, jnp.broadcast_to(h[0], (w,))), x[0], x)
    chosen = lax.cond(y[0] > 0, lambda: jnp.ones((b, w), np.float32), lambda: x[:, w:])
    words = lax.rng_bit_generator(np.array([1, 2, 3, 4], np.uint32), (b,), np.uint32, lax.RandomAlgorithm.RNG_PHILOX)
    return shaped, image, looped, chosen, words, jnp.linalg.cholesky(x @ x.T), lax.approx_min_k(x, w)


@case(normal(3, 3), platforms=["tpu", "cpu", "cuda"])
def platforms(x: Any) -> Any:
    return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), jnp.linalg.inv(x)


@case(normal(4))
def sharded(x: Any) -> Any:
    mesh = jax.sharding.Mesh(jax.devices()[:1], ["all"])
    return lax.with_sharding_constraint(x * 2, jax.sharding.NamedSharding(mesh, jax.P("all"))) + 1


@case(normal(3, 4), np.array([2, 0], np.int32), version="0.9.0")
def oldest_format(x: Any, i: Any) -> Any:
    looped = lax.fori_loop(0, i[0], lambda _, y: jnp.tanh(y @ x.T @ x), x)
    return looped, x[i], x.at[i].add(1), x.argmax(0), jnp.where(np.array([True, False, False, True]), x, 0)


# What JAX writes only with TensorFlow, or no longer: a token, a call of the caller's function 0, tuples and `if`.
CALLS_OUT = """
func.func @main(%token: !stablehlo.token, %x: tensor<f32>, %y: tensor<f32>) -> (!stablehlo.token, tensor<f32>) {
  %called:2 = stablehlo.custom_call @tf.call_tf_function(%token, %x, %y) {tf.backend_config = {called_index = 0}}
    : (!stablehlo.token, tensor<f32>, tensor<f32>) -> (!stablehlo.token, tensor<f32>)
  %inner = stablehlo.tuple %x, %y : tuple<tensor<f32>, tensor<f32>>
  %outer = stablehlo.tuple %inner, %called#1 : tuple<tuple<tensor<f32>, tensor<f32>>, tensor<f32>>
  %less = stablehlo.compare LT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %result = "stablehlo.if"(%less) ({
    %last = stablehlo.get_tuple_element %outer[1] : (tuple<tuple<tensor<f32>, tensor<f32>>, tensor<f32>>) -> tensor<f32>
    stablehlo.return %last : tensor<f32>
  }, {
    stablehlo.return %y : tensor<f32>
  }) : (tensor<i1>) -> tensor<f32>
  return %called#0, %result : !stablehlo.token, tensor<f32>
}
"""


def constants(arrays: list[Any]) -> str:
    def element(x: Any) -> str:
        return f"({x.real}, {x.imag})" if np.iscomplexobj(x) else str(x).lower()

    lines = [
        f"  c{i} = constant {x.dtype.name}{list(x.shape)} [{', '.join(map(element, x.flat))}]\n"
        for i, x in enumerate(map(np.asarray, arrays))
    ]
    return f"fn() {{\n{''.join(lines)}  return {' '.join(f'c{i}' for i in range(len(arrays)))}\n}}\n"


def main() -> None:
    (FIXTURES / "calls_out.mlirbc").write_bytes(stablehlo.serialize_portable_artifact_str(CALLS_OUT, "1.0.0"))
    for name in sys.argv[1:] or CASES:
        function, arguments, options = CASES[name]
        specs = export.symbolic_args_specs(arguments, tuple(options["shapes"])) if "shapes" in options else arguments
        unchecked = [export.DisabledSafetyCheck.custom_call(target) for target in options.get("unstable", [])]
        exporter = export.export(jax.jit(function), platforms=options.get("platforms"), disabled_checks=unchecked)
        exported = exporter(*specs)
        results = jax.tree.leaves(exported.call(*arguments))
        module = exported.mlir_module_serialized
        if "version" in options:
            module = stablehlo.serialize_portable_artifact_str(exported.mlir_module(), options["version"])
        (FIXTURES / f"{name}.mlirbc").write_bytes(module)
        (FIXTURES / f"{name}.txt").write_text(f"{constants(list(arguments))}\n{constants(results)}")


if __name__ == "__main__":
    main()
