"""Ops that move elements to places that shapes and attrs decide."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..graph import NoOracleError
from ..maker import Maker, recipe
from ..values import FLOATS, INDICES, INTEGERS, Wildness


@recipe("Shape Size Rank ToBool")
def measure(m: Maker, op: str) -> None:
    attrs = {"out_type": tf.as_dtype(m.choice(INDICES))} if op in ("Shape", "Size") else {}
    m.call(op, m.operand(), **attrs)


@recipe("Reshape")
def reshape(m: Maker, op: str) -> None:
    x = m.operand()
    shape = m.sample(x.shape, x.rank)
    if x.rank > 1 and m.flag():
        shape[:2] = [shape[0] * shape[1]]
    shape.insert(m.randint(0, len(shape)), m.choice([1, -1]))
    m.call(op, x, m.ints(shape))


@recipe("ExpandDims")
def expand_dims(m: Maker, op: str) -> None:
    x = m.operand()
    m.call(op, x, m.ints(m.axis(x.rank + 1)))


@recipe("Squeeze")
def squeeze(m: Maker, op: str) -> None:
    x = m.operand()
    axes = [m.choice([axis, axis - x.rank]) for axis, size in enumerate(x.shape) if size == 1 and m.flag()]
    m.call(op, x, squeeze_dims=axes)


@recipe("Transpose ConjugateTranspose")
def transpose(m: Maker, op: str) -> None:
    x = m.operand(0, 5)
    m.call(op, x, m.ints(m.sample(range(x.rank), x.rank)))


@recipe("Bitcast")
def bitcast(m: Maker, op: str) -> None:
    m.call(op, m.fresh(m.dtype(FLOATS + INTEGERS), m.shape()), type=tf.as_dtype(m.choice(INTEGERS)))


@recipe("BroadcastTo Fill BroadcastArgs BroadcastGradientArgs")
def broadcast(m: Maker, op: str) -> None:
    shape = m.shape()
    if op == "Fill":
        m.call(op, m.ints(shape), m.operand(0, 0))
    elif op == "BroadcastTo":
        m.call(op, m.tensor(m.dtype(), m.broadcastable(shape)), m.ints(shape))
    else:
        m.call(op, m.int32(m.broadcastable(shape)), m.int32(m.broadcastable(shape)))


@recipe("Tile")
def tile(m: Maker, op: str) -> None:
    x = m.operand()
    m.call(op, x, m.ints(m.choices([0, 1, 2, 3], [1, 9, 5, 2], k=x.rank)))


@recipe("ConcatV2 Concat Pack")
def concat(m: Maker, op: str) -> None:
    x = m.operand(op != "Pack")
    if op == "Pack":
        m.call(op, [x] + [m.like(x) for _ in range(m.randrange(3))], axis=m.axis(x.rank + 1))
        return
    axis, parts = m.axis(x.rank), [x]
    for _ in range(m.randint(1, 3)):
        shape = list(x.shape)
        shape[axis] = m.choice([shape[axis], min(m.size(), 4)])
        parts.append(m.tensor(x.dtype, shape))
    if op == "Concat":
        m.call(op, m.int32(axis), parts)
    else:
        m.call(op, parts, m.ints(axis))


@recipe("Split SplitV Unpack")
def split(m: Maker, op: str) -> None:
    x = m.operand(1)
    axis = m.axis(x.rank)
    size = x.shape[axis]
    if op == "Unpack":
        m.call(op, x, num=max(size, 1), axis=axis)
    elif op == "Split":
        m.call(op, m.int32(axis), x, num_split=m.choice([n for n in range(1, 5) if size % n == 0]))
    else:
        sizes = np.diff([0, *sorted(m.randint(0, size) for _ in range(m.randrange(3))), size])
        sizes[0] = m.choice([sizes[0], -1])
        m.call(op, x, m.ints(sizes), m.int32(axis), num_split=len(sizes))


@recipe("Slice")
def block(m: Maker, op: str) -> None:
    x, dtype = m.operand(), m.choice(INDICES)
    begin = [m.randint(0, size // 2) for size in x.shape]
    sizes = [m.choice([-1, m.randint(0, size - start)]) for size, start in zip(x.shape, begin, strict=True)]
    m.call(op, x, m.given(begin, dtype), m.given(sizes, dtype))


@recipe("StridedSlice StridedSliceGrad TensorStridedSliceUpdate ResourceStridedSliceAssign")
def strided_slice(m: Maker, op: str) -> None:
    x, dtype = m.operand(1), m.choice(INDICES)
    count = m.randint(1, x.rank)
    strides = m.choices([1, 1, 1, 2, 3, -1, -2], k=count)
    begin, end = ([m.randint(-5, 5) for _ in range(count)] for _ in range(2))
    masks = {f"{name}_mask": m.getrandbits(count) for name in ("begin", "end")}
    masks |= {f"{name}_mask": m.chance(0.25) << m.randrange(count) for name in ("ellipsis", "new_axis", "shrink_axis")}
    bounds = [m.given(vector, dtype) for vector in (begin, end, strides)]
    [y] = m.call("StridedSlice", x, *bounds, **masks)
    if op == "StridedSliceGrad":
        m.call(op, m.given(x.shape, dtype), *bounds, m.like(y), **masks)
    elif op == "TensorStridedSliceUpdate":
        m.call(op, x, *bounds, m.tensor(x.dtype, m.broadcastable(y.shape)), **masks)
    elif op == "ResourceStridedSliceAssign":
        handle = m.variable(x)
        m.call(op, handle, *bounds, m.like(y), **masks)
        m.read(handle, x.dtype)


@recipe("Pad PadV2 MirrorPad")
@recipe("MirrorPadGrad", Wildness.TAME, slack=4)
def pad(m: Maker, op: str) -> None:
    x = m.operand()
    most = [min(max(size - 1, 0), 3) // (3 if "Grad" in op else 1) if "Mirror" in op else 2 for size in x.shape]
    paddings = m.ints(np.reshape([m.randint(0, limit) for limit in most for _ in range(2)], [-1, 2]))
    attrs = {"mode": m.choice(["REFLECT", "SYMMETRIC"])} if "Mirror" in op else {}
    m.call(op, x, paddings, *([m.tensor(x.dtype, [])] if op == "PadV2" else []), **attrs)


@recipe("Reverse ReverseV2 Roll")
def reverse(m: Maker, op: str) -> None:
    x = m.operand()
    axes = [m.choice([axis, axis - x.rank]) for axis in m.sample(range(x.rank), m.randint(0, x.rank))]
    if op == "Reverse":
        m.call(op, x, m.fresh("bool", [x.rank]))
    else:
        m.call(op, x, *([m.ints([m.randint(-9, 9) for _ in axes])] if op == "Roll" else []), m.ints(axes))


@recipe("ReverseSequence")
def reverse_sequence(m: Maker, op: str) -> None:
    x = m.operand(2)
    batch, sequence = m.sample(range(x.rank), 2)
    m.call(op, x, m.indices([x.shape[batch]], x.shape[sequence] + 1), seq_dim=sequence, batch_dim=batch)


@recipe("SpaceToDepth DepthToSpace")
def space_and_depth(m: Maker, op: str) -> None:
    block = m.randint(2, 3)
    factors = [1, block, block, 1] if op == "SpaceToDepth" else [1, 1, 1, block * block]
    m.call(op, m.tensor(m.dtype(), [factor * min(m.size(), 3) for factor in factors]), block_size=block)


@recipe("SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace")
def space_and_batch(m: Maker, op: str) -> None:
    x = m.operand(2, 4) if "ND" in op else m.operand(4, 4)
    blocks = m.choices([1, 2, 3], k=m.randint(1, x.rank - 1)) if "ND" in op else [m.randint(2, 3)] * 2
    low = m.choices([0, 1, 2], k=len(blocks))
    paddings = m.ints([[a, -(a + size) % block] for a, size, block in zip(low, x.shape[1:], blocks, strict=False)])
    operands, attrs = ([m.ints(blocks), paddings], {}) if "ND" in op else ([paddings], {"block_size": blocks[0]})
    [y] = m.call(op.replace("BatchToSpace", "SpaceToBatch"), x, *operands, **attrs)
    if op.startswith("Batch"):
        m.call(op, y, *operands, **attrs)


@recipe("Diag DiagPart MatrixDiag MatrixDiagPart MatrixSetDiag MatrixBandPart")
def diagonal(m: Maker, op: str) -> None:
    if op in ("Diag", "DiagPart"):
        m.call(op, m.tensor(m.dtype(), [min(size, 4) for size in m.shape(1, 2)] * (1 + (op == "DiagPart"))))
        return
    x = m.operand(2, 3)
    if op == "MatrixBandPart":
        m.call(op, x, *(m.given(m.randint(-1, size), "int64") for size in x.shape[-2:]))
    else:
        m.call(op, x, *([m.tensor(x.dtype, [*x.shape[:-2], min(x.shape[-2:])])] if "Set" in op else []))


@recipe("MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 MatrixDiagV3 MatrixSetDiagV2 MatrixSetDiagV3")
def band(m: Maker, op: str) -> None:
    x = m.operand(2)
    rows, columns = x.shape[-2:]
    offsets = sorted(m.randint(min(1 - rows, 0), max(columns - 1, 0)) for _ in range(2))
    k, fill = m.int32(m.choice([offsets, offsets[0], offsets[:1]])), m.tensor(x.dtype, [])
    attrs: dict[str, Any] = {"align": "_".join(m.choices(["LEFT", "RIGHT"], k=2))} if "V3" in op else {}
    [part] = m.call("MatrixDiagPart" + op[-2:], x, k, fill, **attrs)
    if "Set" in op:
        m.call(op, x, m.like(part), k, **attrs)
    elif "Part" not in op:
        m.call(op, part, k, m.int32(m.choice([rows, -1])), m.int32(m.choice([columns, -1])), fill, **attrs)


@recipe("Range LinSpace", Wildness.TAME, slack=1)
def sequence(m: Maker, op: str) -> None:
    if op == "Range":
        dtype, (start, limit) = m.dtype(["float32", "float64", *INDICES]), m.choices(range(-9, 9), k=2)
        delta = m.choice([1, 1.5, 2, 3]) * (1 if limit >= start else -1)
        m.call(op, *(m.given(number, dtype) for number in (start, limit, delta)))
    else:
        start_value = m.operand(0, 0)
        m.call(op, start_value, m.like(start_value), m.ints(m.size()))


@recipe("DataFormatDimMap DataFormatVecPermute")
def data_format(m: Maker, op: str) -> None:
    axes = m.choice(["NHWC", "NDHWC"])
    shape = m.shape() if "Map" in op else [len(axes) - m.choice([0, 2]), 2][: m.randint(1, 2)]
    layouts = {name: "".join(m.sample(axes, len(axes))) for name in ("src_format", "dst_format")}
    m.call(op, m.between(m.dtype(), shape, -4, 4), **layouts)
    if "Map" in op and m.step.nodes[-1].inputs[0].magnitude > len(axes):
        raise NoOracleError  # undefined for an axis out of range
