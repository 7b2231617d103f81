"""Order statistics, scans, linear algebra, transforms, special functions and stateless random numbers."""

import numpy as np
import tensorflow as tf

from ..graph import NoOracleError
from ..maker import Maker, recipe
from ..values import COMPLEX, FLOATS, INDICES, Value, Wildness

TAME, NON_FINITE = Wildness.TAME, Wildness.NON_FINITE
PRECISE = ["float32", "float64"]


@recipe("ArgMax ArgMin", TAME)
def arg_extreme(m: Maker, op: str) -> None:
    x = m.operand(1)
    m.call(op, x, m.ints(m.axis(x.rank)), output_type=tf.as_dtype(m.choice(INDICES)))


@recipe("TopKV2", TAME)
def top_k(m: Maker, op: str) -> None:
    x = m.operand(1)
    m.call(op, x, m.int32(m.randint(0, x.shape[-1])))


@recipe("LowerBound UpperBound", TAME)
def search(m: Maker, op: str) -> None:
    x = m.operand(2, 2, PRECISE + INDICES)
    m.call(op, m.given(np.sort(x.array), x.dtype), m.tensor(x.dtype, [x.shape[0], m.size()]))


@recipe("Cumsum CumulativeLogsumexp", NON_FINITE, slack=4)
@recipe("Cumprod", TAME)
def scan(m: Maker, op: str) -> None:
    x = m.operand(1, among=[dtype for dtype in m.dtypes() if "float16" not in dtype])
    if op == "CumulativeLogsumexp" and np.isnan(x.array).any():
        raise NoOracleError  # a NaN is kept or dropped by its position
    m.call(op, x, m.ints(m.axis(x.rank)), exclusive=m.flag(), reverse=m.flag())


def well_conditioned(m: Maker) -> Value:
    size = min(m.size(), 9)
    x = m.fresh(m.dtype(PRECISE + COMPLEX), [*[min(n, 3) for n in m.shape(0, 2)], size, size])
    return m.given(x.array / 4 + size * np.eye(size), x.dtype, constant_rate=0.2)


@recipe("MatrixInverse MatrixDeterminant LogMatrixDeterminant MatrixSolve MatrixTriangularSolve", TAME, slack=4)
def solve(m: Maker, op: str) -> None:
    a = well_conditioned(m)
    attrs = {"adjoint": m.flag()} if "Determinant" not in op else {}
    attrs |= {"lower": m.flag()} if "Triangular" in op else {}
    m.call(op, a, *([m.tensor(a.dtype, [*a.shape[:-1], m.size()])] if "Solve" in op else []), **attrs)


@recipe("Cholesky SelfAdjointEigV2 Svd", TAME, slack=8)
def factorise(m: Maker, op: str) -> None:
    a = well_conditioned(m)
    a = m.given(a.array @ np.conj(np.swapaxes(a.array, -1, -2)), a.dtype, constant_rate=0.2)
    m.call(op, a, **{"Cholesky": {}, "SelfAdjointEigV2": {"compute_v": False}, "Svd": {"compute_uv": False}}[op])
    del m.step.nodes[-1].outputs[1:]  # vectors are only defined up to a phase


@recipe("TridiagonalSolve TridiagonalMatMul", TAME, slack=4)
def tridiagonal(m: Maker, op: str) -> None:
    rhs = m.operand(2, 3)
    batch, size = rhs.shape[:-2], rhs.shape[-2]
    if op == "TridiagonalMatMul":
        m.call(op, *(m.tensor(rhs.dtype, [*batch, 1, size]) for _ in range(3)), rhs)
    else:
        bands = m.between(rhs.dtype, [*batch, 3, size], -1, 1).array + np.array([[0], [4], [0]])
        m.call(op, m.given(bands, rhs.dtype), rhs, partial_pivoting=m.flag())


@recipe("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", TAME, slack=8)
def fourier(m: Maker, op: str) -> None:
    rank = int(op[-2]) if op.endswith("D") else 1
    x = m.operand(rank, among=PRECISE if op.startswith("R") else COMPLEX)
    single = x.dtype in ("float32", "complex64")
    if "R" not in op:
        m.call(op, x)
        return
    if not x.array.size:
        raise NoOracleError  # the result is left unwritten
    lengths = [m.choice([max(size, 1), m.randint(1, size + 1)]) for size in x.shape[-rank:]]
    if op.startswith("R"):
        m.call(op, x, m.int32(lengths), Tcomplex=tf.complex64 if single else tf.complex128)
    else:
        m.call(op, x, m.int32(lengths), Treal=tf.float32 if single else tf.float64)


@recipe("Digamma Erfinv Ndtri BesselI0 BesselI0e BesselI1 BesselI1e", TAME, slack=1)
def special(m: Maker, op: str) -> None:
    x = m.operand(among=PRECISE)
    m.call(op, m.between(x.dtype, x.shape, -0.2, 1.1) if op in ("Erfinv", "Ndtri") else x)


@recipe("Igamma Igammac IgammaGradA RandomGammaGrad Zeta Polygamma Betainc", TAME, slack=1)
def special_of_several(m: Maker, op: str) -> None:
    dtype, shape = m.dtype(PRECISE), m.shape()
    a, b = m.between(dtype, shape, -0.5, 9), m.between(dtype, m.choice([shape, []]), 0.1, 9)
    if op == "Polygamma":
        a = m.given(np.floor(a.array / 2), dtype)
    m.call(op, a, b, *([m.between(dtype, shape, 0, 1)] if op == "Betainc" else []))


@recipe("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal")
@recipe("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2")
@recipe("StatelessRandomUniformInt StatelessRandomUniformFullInt")
@recipe("StatelessRandomUniformIntV2 StatelessRandomUniformFullIntV2")
def stateless_random(m: Maker, op: str) -> None:
    operands = [m.fresh(m.choice(INDICES), [2])]
    if "V2" in op:
        operands = [*m.call("StatelessRandomGetKeyCounter", *operands), m.int32(m.choice([1, 3]))]
    dtype = m.dtype(INDICES if "Int" in op else FLOATS)
    if "UniformInt" in op:
        m.call(op, m.ints(m.shape()), *operands, m.given(m.randint(-9, 3), dtype), m.given(m.randint(4, 99), dtype))
    else:
        m.call(op, m.ints(m.shape()), *operands, dtype=tf.as_dtype(dtype))


@recipe("StatelessMultinomial", TAME)
def multinomial(m: Maker, op: str) -> None:
    m.call(op, m.operand(2, 2, PRECISE), m.int32(m.size()), m.fresh("int64", [2]))
