"""Ops that move elements to places that other tensors decide."""

import numpy as np
import tensorflow as tf

from ..maker import Maker, recipe
from ..values import INDICES, Shape, Value, Wildness

TAME = Wildness.TAME


def small_shape(m: Maker) -> Shape:
    return [min(size, 4) for size in m.shape(0, 2)]


def points(m: Maker, outer: Shape, sizes: Shape) -> Value:
    """Index vectors into axes of `sizes`."""
    vectors = [[m.randrange(max(size, 1)) for size in sizes] for _ in range(int(np.prod(outer)))]
    return m.given(np.reshape(vectors, [*outer, len(sizes)]), m.choice(INDICES), constant_rate=0.3)


@recipe("Gather GatherV2")
def gather(m: Maker, op: str) -> None:
    x = m.operand(1, among=m.dtypes("Tparams"))
    if op == "Gather":
        m.call(op, x, m.indices(small_shape(m), x.shape[0]))
        return
    axis = m.axis(x.rank)
    batch = m.randint(0, axis % x.rank) if m.flag() else 0
    m.call(op, x, m.indices(x.shape[:batch] + small_shape(m), x.shape[axis]), m.ints(axis), batch_dims=batch)


@recipe("GatherNd")
def gather_nd(m: Maker, op: str) -> None:
    x = m.operand(1, among=m.dtypes("Tparams"))
    m.call(op, x, points(m, small_shape(m), x.shape[: m.randint(0, x.rank)]))


@recipe("ScatterNd TensorScatterAdd TensorScatterSub ResourceScatterNdAdd ResourceScatterNdSub", TAME, slack=4)
@recipe("TensorScatterUpdate TensorScatterMax TensorScatterMin ResourceScatterNdUpdate", TAME)
def scatter_nd(m: Maker, op: str) -> None:
    x, outer = (
        m.operand(1, among=[dtype for dtype in m.dtypes() if dtype != "bool" or "Sub" not in op]),
        small_shape(m) or [2],
    )
    depth = m.randint(1, x.rank)
    indices, updates = points(m, outer, x.shape[:depth]), m.tensor(x.dtype, outer + x.shape[depth:])
    if op == "ScatterNd":
        m.call(op, indices, updates, m.given(x.shape, indices.dtype))
    elif op.startswith("Resource"):
        handle = m.variable(x)
        m.call(op, handle, indices, updates)
        m.read(handle, x.dtype)
    else:
        m.call(op, x, indices, updates)


@recipe("OneHot")
def one_hot(m: Maker, op: str) -> None:
    indices, on = m.operand(0, 2, [*INDICES, "uint8"]), m.operand(0, 0)
    m.call(op, indices, m.int32(m.size()), on, m.like(on), axis=m.randint(-1, indices.rank))


@recipe("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", TAME, slack=4)
def unsorted_segments(m: Maker, op: str) -> None:
    x, count = m.operand(1), m.size()
    m.call(op, x, m.between(m.choice(INDICES), x.shape[: m.randint(1, x.rank)], -1.5, count), m.ints(count))


@recipe("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean", TAME, slack=4)
def sorted_segments(m: Maker, op: str) -> None:
    x, count = m.operand(1), m.size(1)
    ids = m.ints(sorted(m.randrange(count) for _ in range(x.shape[0])))
    m.call(op, x, ids)


@recipe("Bincount DenseBincount", TAME, slack=4)
def bincount(m: Maker, op: str) -> None:
    values = m.indices(m.shape(1, 1 if op == "Bincount" else 2), 6, "int32")
    weights = m.tensor(m.dtype(), m.choice([values.shape, [0]]))
    attrs = {"binary_output": m.chance(0.3)} if op == "DenseBincount" else {}
    m.call(op, values, m.int32(m.size()), weights, **attrs)


@recipe("DynamicPartition")
def partition(m: Maker, op: str) -> None:
    x, count = m.operand(), m.randint(1, 3)
    m.call(op, x, m.indices(x.shape[: m.randint(0, x.rank)], count, "int32"), num_partitions=count)


@recipe("DynamicStitch ParallelDynamicStitch")
def stitch(m: Maker, op: str) -> None:
    dtype, inner, sizes = m.dtype(), small_shape(m), [m.randrange(4) for _ in range(m.randint(1, 3))]
    order = np.split(np.array(m.sample(range(sum(sizes)), sum(sizes))), np.cumsum(sizes)[:-1])
    m.call(op, [m.int32(part) for part in order], [m.tensor(dtype, [size, *inner]) for size in sizes])


@recipe("SparseToDense")
def sparse_to_dense(m: Maker, op: str) -> None:
    shape, default = small_shape(m) or [5], m.operand(0, 0)
    indices = np.argwhere(m.fresh("bool", shape).array)
    values = m.tensor(default.dtype, m.choice([[len(indices)], []]))
    m.call(op, m.given(indices, "int64"), m.given(shape, "int64"), values, default, validate_indices=m.flag())


@recipe("Where")
def where(m: Maker, op: str) -> None:
    m.call(op, m.operand())


@recipe("Unique UniqueWithCounts UniqueV2 ListDiff", TAME)
def unique(m: Maker, op: str) -> None:
    x, out_idx = m.operand(1, 3 if op == "UniqueV2" else 1), tf.as_dtype(m.choice(INDICES))
    more = [m.ints([m.axis(x.rank)])] if op == "UniqueV2" else [m.tensor(x.dtype, [m.size()])]
    m.call(op, x, *(more if op in ("UniqueV2", "ListDiff") else []), out_idx=out_idx)


@recipe("InvertPermutation")
def invert_permutation(m: Maker, op: str) -> None:
    size = m.size()
    m.call(op, m.ints(m.sample(range(size), size)))


@recipe("UnravelIndex")
def unravel_index(m: Maker, op: str) -> None:
    shape = m.shape(1)
    indices = m.indices(m.shape(0, 1), int(np.prod(shape)))
    m.call(op, indices, m.given(shape, indices.dtype))
