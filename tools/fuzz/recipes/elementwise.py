"""Elementwise ops, casts and reductions."""

import numpy as np
import tensorflow as tf

from ..graph import NoOracleError
from ..maker import Maker, recipe
from ..values import COMPLEX, FLOATS, INTEGERS, Value, Wildness, widened

PART_TYPES = {"complex64": tf.float32, "complex128": tf.float64}


def real_if_wild(m: Maker) -> Value:
    """An operand. Complex kernels overflow in different places, so a complex one is tame."""
    x = m.operand()
    return m.fresh(x.dtype, x.shape) if x.dtype in COMPLEX and x.wildness > Wildness.TAME else x


@recipe("Abs Neg Sign Square Reciprocal Inv Floor Ceil Round Rint Invert IsNan IsInf IsFinite PopulationCount")
@recipe("Sqrt Rsqrt Exp Expm1 Log Log1p Sigmoid Tanh Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Erf Erfc")
@recipe("Relu Relu6 Elu Selu Softplus Softsign ZerosLike OnesLike Identity Snapshot StopGradient")
@recipe("Sin Cos Tan Lgamma", Wildness.NON_FINITE)
def unary(m: Maker, op: str) -> None:
    x = real_if_wild(m)
    if op in ("Reciprocal", "Inv") and x.dtype in INTEGERS:
        raise NoOracleError  # it traps on zero
    if op == "Erf" and x.dtype == "float64" and np.isinf(x.array).any():
        raise NoOracleError  # it gives NaN, not 1
    if x.dtype in COMPLEX and not (x.array.real * x.array.imag).all():
        x = m.given(x.array + 0.125 + 0.125j, x.dtype)  # off the branch cuts
    m.call(op, x)


@recipe("Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan Maximum Minimum SquaredDifference Atan2 NextAfter")
@recipe("FloorDiv FloorMod TruncateDiv TruncateMod Mod Less LessEqual Greater GreaterEqual")
@recipe("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")
@recipe("Pow Xdivy Xlogy Xlog1py", Wildness.NON_FINITE)
def binary(m: Maker, op: str) -> None:
    x = real_if_wild(m)
    y = m.tensor(x.dtype, m.broadcastable(x.shape))
    if x.dtype in INTEGERS and ("Div" in op or "Mod" in op or op == "Pow") and m.chance(0.8):
        y = m.given(abs(y.array) % 5 if op == "Pow" else np.where(y.array == 0, 3, y.array), y.dtype)
    m.call(op, *m.choice([(x, y), (x, y), (y, x)]))


@recipe("Equal NotEqual")
def equal(m: Maker, op: str) -> None:
    x = m.operand()
    shape = m.broadcastable(x.shape) if m.chance(0.9) else m.shape()
    m.call(op, x, m.tensor(x.dtype, shape), incompatible_shape_error=m.flag())


@recipe("LogicalAnd LogicalOr LogicalNot")
def logical(m: Maker, op: str) -> None:
    x = m.operand(among=["bool"])
    m.call(op, x, *([] if op == "LogicalNot" else [m.tensor("bool", m.broadcastable(x.shape))]))


@recipe("TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad", Wildness.NON_FINITE, slack=1)
@recipe("ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad LeakyReluGrad", Wildness.NON_FINITE)
def gradient(m: Maker, op: str) -> None:
    x = real_if_wild(m)
    m.call(op, x, m.like(x))


@recipe("LeakyRelu")
def leaky_relu(m: Maker, op: str) -> None:
    m.call(op, m.operand(), alpha=m.choice([0.2, 0.0, -1.5, 2.0]))


@recipe("ApproximateEqual", Wildness.NON_FINITE)
def approximate_equal(m: Maker, op: str) -> None:
    x = m.operand(among=["float32", "float64"])
    m.call(op, x, m.like(x), tolerance=m.choice([1e-5, 0.5, 2.0]))


@recipe("Real Imag Angle ComplexAbs Conj", Wildness.TAME)
def complex_part(m: Maker, op: str) -> None:
    x = m.operand(among=COMPLEX)
    m.call(op, x, **({} if op == "Conj" else {"Tout": PART_TYPES[x.dtype]}))


@recipe("Complex", Wildness.TAME)
def make_complex(m: Maker, op: str) -> None:
    x = m.operand()
    y = m.tensor(x.dtype, m.broadcastable(x.shape))
    m.call(op, x, y, Tout=tf.complex64 if x.dtype == "float32" else tf.complex128)


@recipe("Cast")
def cast(m: Maker, op: str) -> None:
    dtypes = [*FLOATS, *COMPLEX, *INTEGERS, "bool"]
    x, to = m.operand(among=dtypes), m.dtype(dtypes)
    if to in INTEGERS and x.dtype in FLOATS + COMPLEX:
        real, limits = widened(x.array).real, np.iinfo(to)
        if not ((real > limits.min - 1) & (real < limits.max)).all():
            raise NoOracleError  # undefined in C++
    m.call(op, x, DstT=tf.as_dtype(to), Truncate=m.chance(0.3))


@recipe("Select SelectV2")
def select(m: Maker, op: str) -> None:
    x = m.operand()
    if op == "Select":
        m.call(op, m.tensor("bool", m.choice([x.shape, x.shape[:1], []])), x, m.like(x))
    else:
        m.call(op, m.tensor("bool", m.broadcastable(x.shape)), x, m.tensor(x.dtype, m.broadcastable(x.shape)))


@recipe("ClipByValue", Wildness.NON_FINITE)
def clip(m: Maker, op: str) -> None:
    x = m.operand()
    m.call(op, x, *(m.tensor(x.dtype, m.choice([x.shape, []])) for _ in range(2)))


@recipe("AddN", Wildness.NON_FINITE, slack=2)
def add_n(m: Maker, op: str) -> None:
    x = m.operand()
    m.call(op, [x] + [m.like(x) for _ in range(m.randrange(4))])


@recipe("Bucketize")
def bucketize(m: Maker, op: str) -> None:
    boundaries = [m.randint(-12, 12) / 4 for _ in range(m.choice([0, 1, 3, 7, 40]))]
    m.call(op, m.operand(), boundaries=sorted(boundaries) if m.chance(0.9) else boundaries)


@recipe("CheckNumerics CheckNumericsV2")
def check_numerics(m: Maker, op: str) -> None:
    m.call(op, m.operand(), message="checked")


@recipe("Max Min All Any")
@recipe("Sum Mean EuclideanNorm", Wildness.NON_FINITE, slack=4)
@recipe("Prod", Wildness.TAME)
def reduction(m: Maker, op: str) -> None:
    x = m.operand(among=["bool"] if op in ("All", "Any") else None)
    axes = [m.choice([axis, axis - x.rank]) for axis in m.sample(range(x.rank), m.randint(0, x.rank))]
    if op == "Prod" and x.array.size > (4 if "16" in x.dtype else 16):
        x = m.given(np.resize([1, 2, -1, 1, 1, -1, 1], x.shape), x.dtype)  # no overflow, in any order
    m.call(op, x, m.ints(axes[0] if len(axes) == 1 and m.flag() else axes), keep_dims=m.flag())
