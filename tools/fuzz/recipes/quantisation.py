"""Fake and real quantisation."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..maker import Maker, recipe
from ..values import Shape, Value, Wildness, storage

TAME = Wildness.TAME


def channels(m: Maker, x: Value) -> tuple[int, Shape]:
    """An `axis` attr, and the shape of the ranges that goes with it."""
    axis = m.randrange(x.rank) if x.rank and m.flag() else -1
    return axis, [x.shape[axis]] if axis >= 0 else []


def ranges(m: Maker, dtype: str, shape: Shape) -> list[Value]:
    if m.chance(0.05):
        return [m.given(np.zeros(shape), dtype)] * 2
    return [m.between(dtype, shape, -4, 0.5), m.between(dtype, shape, 0.5, 4)]


@recipe("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", TAME)
@recipe("FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient", TAME, slack=4)
@recipe("FakeQuantWithMinMaxVarsPerChannelGradient", TAME, slack=4)
def fake_quant(m: Maker, op: str) -> None:
    x = m.operand(1, 4, ["float32"])
    operands = [m.like(x), x] if "Gradient" in op else [x]
    attrs: dict[str, Any] = {"num_bits": m.randint(2, 8), "narrow_range": m.flag()}
    if "Args" in op:
        attrs |= {"min": m.uniform(-4, 1), "max": m.uniform(0.5, 4)}
    else:
        operands += ranges(m, "float32", x.shape[-1:] if "PerChannel" in op else [])
    m.call(op, *operands, **attrs)


@recipe("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 QuantizeAndDequantizeV4Grad", TAME)
def quantize_and_dequantize(m: Maker, op: str) -> None:
    x = m.operand(among=["float32", "float64"])
    axis, shape = channels(m, x)
    operands = [x, *ranges(m, x.dtype, shape)]
    attrs: dict[str, Any] = {name: m.flag() for name in ("signed_input", "range_given", "narrow_range")}
    if "Grad" in op:
        m.call(op, m.like(x), *operands, axis=axis)
    elif "V3" in op:
        m.call(op, *operands, m.int32(m.randint(2, 8)), axis=axis, **attrs)
    else:
        mode = m.choice(["HALF_UP", "HALF_TO_EVEN"])
        m.call(op, *operands, axis=axis, num_bits=m.randint(2, 8), round_mode=mode, **attrs)


@recipe("Dequantize", slack=1)
@recipe("QuantizeV2", TAME)
def quantize(m: Maker, op: str) -> None:
    dtype = m.dtype(["qint8", "quint8", "qint16", "quint16"])
    x = m.operand(among=[dtype if op == "Dequantize" else "float32"])
    axis, shape = channels(m, x)
    attrs = {"mode": m.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"]), "narrow_range": m.flag(), "axis": axis}
    if op == "QuantizeV2" and axis >= 0 and attrs["mode"] == "MIN_FIRST":
        attrs["mode"] = "SCALED"
    m.call(op, x, *ranges(m, "float32", shape), **attrs, **({"T": tf.as_dtype(dtype)} if "V2" in op else {}))


def affine(m: Maker, prefix: str, dtype: str, axis: int, shape: Shape) -> tuple[list[Value], dict[str, Any]]:
    """Scales and zero points, and the attrs that describe them."""
    limits = np.iinfo(storage(dtype))
    attrs = {"quantization_axis": axis, "quantization_min_val": limits.min + 1, "quantization_max_val": limits.max}
    operands = [m.between("float32", shape, 0.05, 2), m.between("int32", shape, -5, 5)]
    return operands, {prefix + name: value for name, value in attrs.items()}


@recipe("UniformQuantize UniformDequantize UniformRequantize UniformQuantizedClipByValue", TAME)
def uniform(m: Maker, op: str) -> None:
    dtype = m.dtype(["qint32"] if "Clip" in op else ["qint8", "qint32"])
    x = m.operand(among=["float32" if op == "UniformQuantize" else dtype])
    axis, shape = channels(m, x)
    operands, attrs = affine(m, "input_" if op == "UniformRequantize" else "", dtype, axis, shape)
    if op == "UniformRequantize":
        dtype = m.dtype(["qint8", "qint32"])
        more, output_attrs = affine(m, "output_", dtype, *m.choice([(axis, shape), (-1, [])]))
        operands, attrs = operands + more, attrs | output_attrs
    if "Clip" in op:
        m.call(op, x, m.between(dtype, shape, -5, 0), m.between(dtype, shape, 0, 5), *operands, **attrs)
    else:
        m.call(op, x, *operands, Tout=tf.as_dtype("float32" if "Dequantize" in op else dtype), **attrs)


@recipe("UniformQuantizedAdd UniformQuantizedDot UniformQuantizedConvolution", TAME)
def uniform_binary(m: Maker, op: str) -> None:
    attrs: dict[str, Any] = {} if "Add" in op else {"Tout": tf.qint32}
    per_tensor: tuple[int, Shape] = (-1, [])
    if "Add" in op:
        x = m.operand(among=["qint32"])
        y, axes = m.like(x), [channels(m, x)] * 3
    elif "Dot" in op:
        x = m.operand(2, 2, ["qint8"])
        y = m.fresh("qint8", [x.shape[1], m.size()])
        axes = [per_tensor, *[m.choice([per_tensor, (1, y.shape[1:])])] * 2]
    else:
        groups, features = m.randint(1, 2), m.choice([2, 4])
        x = m.fresh("qint8", [2, 2 * groups, m.randint(5, 7), m.randint(5, 7)])
        y = m.fresh("qint8", [features, 2, m.randint(1, 3), m.randint(1, 3)])
        axes = [per_tensor, *m.choice([[per_tensor] * 2, [(0, [features]), (1, [features])]])]
        attrs |= {name: m.choices([1, 2], k=2) for name in ("window_strides", "lhs_dilation", "rhs_dilation")}
        attrs |= {"feature_group_count": groups, "batch_group_count": m.randint(1, 2) if groups == 1 else 1}
        attrs["padding"] = m.choice(["SAME", "VALID", "EXPLICIT"])
        attrs["explicit_padding"] = m.choices([0, 1, 2], k=4) if attrs["padding"] == "EXPLICIT" else []
    operands = [x, y]
    for prefix, dtype, where in zip(["lhs_", "rhs_", "output_"], [x.dtype, y.dtype, "qint32"], axes, strict=True):
        more, more_attrs = affine(m, prefix, dtype, *where)
        operands, attrs = operands + more, attrs | more_attrs
    m.call(op, *operands, **attrs)
