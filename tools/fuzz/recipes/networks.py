"""Matrix products, convolutions, pooling, normalisation, losses and image ops."""

from typing import Any

import numpy as np

from ..graph import NoOracleError
from ..maker import Maker, recipe
from ..values import Value, Wildness

TAME, NON_FINITE = Wildness.TAME, Wildness.NON_FINITE


@recipe("MatMul SparseMatMul", TAME, slack=4)
def mat_mul(m: Maker, op: str) -> None:
    a = m.operand(2, 2, ["float32"] if op == "SparseMatMul" else None)
    flip_a, flip_b = m.flag(), m.flag()
    shape = [a.shape[not flip_a], m.size()]
    m.call(op, a, m.tensor(a.dtype, shape[:: -1 if flip_b else 1]), transpose_a=flip_a, transpose_b=flip_b)


@recipe("BatchMatMul BatchMatMulV2 BatchMatMulV3", TAME, slack=4)
def batch_mat_mul(m: Maker, op: str) -> None:
    x = m.operand(2, 4, m.dtypes("Ta" if op == "BatchMatMulV3" else "T"))
    flip_x, flip_y = m.flag(), m.flag()
    batch = x.shape[:-2] if op == "BatchMatMul" else m.broadcastable(x.shape[:-2])
    y = m.tensor(x.dtype, batch + [x.shape[-2 if flip_x else -1], m.size()][:: -1 if flip_y else 1])
    m.call(op, x, y, adj_x=flip_x, adj_y=flip_y, **({"Tout": x.tensor.dtype} if op == "BatchMatMulV3" else {}))


@recipe("Einsum", TAME, slack=8)
def einsum(m: Maker, op: str) -> None:
    sizes, dtype, batch = {label: min(m.size(), 5) for label in "abcde"}, m.dtype(), m.shape(0, 2)[:2]
    terms, operands = [], []
    for _ in range(m.randint(1, 2)):
        labels = m.choices("abcde", k=m.randint(0, 3))
        shape = [sizes[label] for label in labels]
        if m.chance(0.3):
            at = m.randint(0, len(labels))
            labels.insert(at, "...")
            shape[at:at] = m.broadcastable([min(size, 3) for size in batch])
        terms.append(labels)
        operands.append(m.tensor(dtype, shape))
    known = sorted({label for term in terms for label in term})
    result = [label for label in m.sample(known, len(known)) if m.chance(0.95 if label == "..." else 0.6)]
    result += [label for label in result[:1] if label != "..." and m.chance(0.1)]
    m.call(op, operands, equation=",".join(map("".join, terms)) + "->" + "".join(result))


@recipe("Cross", TAME, slack=4)
def cross(m: Maker, op: str) -> None:
    a = m.tensor(m.dtype(), [*m.shape(0, 2), 3])
    m.call(op, a, m.like(a))


@recipe("BiasAdd BiasAddV1 BiasAddGrad", NON_FINITE, slack=4)
def bias(m: Maker, op: str) -> None:
    x = m.operand(2, 5)
    attrs = {} if op == "BiasAddV1" else {"data_format": m.choice(["NHWC", "NCHW"])}
    channels = x.shape[1 if attrs.get("data_format") == "NCHW" else -1]
    m.call(op, x, *([] if op == "BiasAddGrad" else [m.tensor(x.dtype, [channels])]), **attrs)


@recipe("Softmax LogSoftmax L2Loss", NON_FINITE, slack=1)
def softmax(m: Maker, op: str) -> None:
    m.call(op, m.operand(1))


@recipe("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", NON_FINITE, slack=4)
def cross_entropy(m: Maker, op: str) -> None:
    x = m.operand(2, 2)
    sparse = op.startswith("Sparse")
    m.call(op, x, m.indices(x.shape[:1], x.shape[1]) if sparse else m.between(x.dtype, m.broadcastable(x.shape), 0, 1))


def image(m: Maker, spatial: int, among: list[str] | None = None) -> Value:
    if m.chance(0.3):
        return m.operand(spatial + 2, spatial + 2, among)
    sizes = [m.randint(1, 12 - 3 * spatial + m.randrange(4)) for _ in range(spatial)]
    return m.fresh(
        m.dtype(among), [m.choice([1, 1, 2, 3]), *sizes, m.choice([1, 2, 3, 4, 6, 8, 17][: 11 - 2 * spatial])]
    )


def spatial_list(m: Maker, spatial: int, choices: list[int]) -> list[int]:
    return [1, *m.choices(choices, k=spatial), 1]


def padding(m: Maker, spatial: int, explicit: bool) -> dict[str, Any]:
    if explicit and m.chance(0.3):
        return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *m.choices([0, 1, 2], k=2 * spatial), 0, 0]}
    return {"padding": m.choice(["SAME", "VALID"])}


def avoid_negative_padding(x: Value, taps: list[int], strides: list[int]) -> None:
    """Where a SAME window leaves elements over, TensorFlow's 3-D CPU kernels skip some at the start."""
    if x.rank == 5 and any((x.shape[i + 1] - 1) % strides[i + 1] > taps[i] for i in range(3) if x.shape[i + 1]):
        raise NoOracleError


@recipe("Conv Conv2D Conv2DBackpropInput Conv2DBackpropFilter", TAME, slack=8)
@recipe("Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2 Conv3DBackpropInput Conv3DBackpropFilter", TAME, slack=8)
@recipe("DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter", TAME, slack=8)
def convolution(m: Maker, op: str) -> None:
    forward = op.split("Backprop")[0]
    spatial = 3 if forward == "Conv3D" else m.randint(2, 3) if op == "Conv" else 2
    # TensorFlow sums 16-bit floats in 16 bits here, which is too rough for an oracle.
    x = image(m, spatial, [dtype for dtype in m.dtypes() if "16" not in dtype])
    groups = m.choice([n for n in (1, 1, 2, 3) if x.shape[-1] % n == 0]) if op == "Conv2D" else 1
    taps = m.choices([1, 2, 3, 3], k=spatial)
    weights = m.tensor(x.dtype, [*taps, x.shape[-1] // groups, groups * m.choice([1, 2, 3, 8])])
    attrs = padding(m, spatial, spatial == 2) | {"strides": spatial_list(m, spatial, [1, 1, 2, 3])}
    if op == "Conv2D" or (op == "Conv" and spatial == 2):
        attrs["dilations"] = spatial_list(m, spatial, [1, 1, 2])
    if op.startswith("Depthwise"):
        attrs["strides"][2] = attrs["strides"][1]
    avoid_negative_padding(x, taps, attrs["strides"])
    [y] = m.call(forward, x, weights, **attrs)
    if op != forward and not (x.array.size and y.array.size):
        return  # TensorFlow's gradient kernels abort
    takes_sizes = op not in ("Conv3DBackpropInput", "Conv3DBackpropFilter")
    if "BackpropInput" in op:
        m.call(op, m.int32(x.shape) if takes_sizes else x, weights, m.like(y), **attrs)
    elif "BackpropFilter" in op:
        m.call(op, x, m.int32(weights.shape) if takes_sizes else weights, m.like(y), **attrs)


@recipe("MaxPool MaxPoolGrad MaxPoolGradGrad MaxPoolV2 MaxPoolGradV2 MaxPoolGradGradV2", TAME, slack=2)
@recipe("MaxPool3D MaxPool3DGrad MaxPool3DGradGrad AvgPool AvgPoolGrad AvgPool3D AvgPool3DGrad", TAME, slack=4)
def pool(m: Maker, op: str) -> None:
    forward, spatial = op.replace("Grad", ""), 3 if "3D" in op else 2
    x = image(m, spatial)
    attrs = padding(m, spatial, op in ("MaxPool", "MaxPoolGrad"))
    window = {"ksize": spatial_list(m, spatial, [1, 2, 3]), "strides": spatial_list(m, spatial, [1, 2, 3])}
    if op == "MaxPool" and m.chance(0.1):
        window = {name: [1, 1, 1, 2] for name in window}
    operands = [m.int32(sizes) for sizes in window.values()] if "V2" in op else []
    attrs |= {} if operands else window
    avoid_negative_padding(x, window["ksize"][1:], window["strides"])
    [y] = m.call(forward, x, *operands, **attrs)
    if not y.array.size:
        return  # TensorFlow leaves the gradient unwritten
    if op.startswith("Avg") and "Grad" in op:
        m.call(op, m.int32(x.shape), m.like(y), **attrs)
    elif "Grad" in op:
        m.call(op, x, y, m.like(x if "GradGrad" in op else y), *operands, **attrs)


@recipe("ExtractImagePatches ExtractVolumePatches")
def patches(m: Maker, op: str) -> None:
    spatial = 2 if "Image" in op else 3
    names = ["ksizes", "strides", "rates"][: 5 - spatial]
    attrs = {name: spatial_list(m, spatial, [1, 1, 2, 3]) for name in names}
    x = image(m, spatial)
    avoid_negative_padding(x, attrs["ksizes"][1:], attrs["strides"])
    m.call(op, x, **attrs, **padding(m, spatial, False))


@recipe("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", TAME, slack=8)
@recipe("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", TAME, slack=32)
def batch_norm(m: Maker, op: str) -> None:
    layout = m.choice(["NHWC", "NCHW", "NDHWC", "NCDHW"][: 4 if "V3" in op else 2])
    x = image(m, len(layout) - 2)
    if x.rank == 5 and not x.array.size:
        raise NoOracleError  # the result is left with rank 4
    channels = [x.shape[layout.index("C")]]
    scale, offset, mean = (m.tensor("float32", channels) for _ in range(3))
    variance = m.between("float32", channels, 0.1, 2)
    attrs = {"data_format": layout, "is_training": m.flag(), "epsilon": m.choice([1e-3, 0.1])}
    if "Grad" in op:
        m.call(op, m.like(x), x, scale, mean, variance, *([m.fresh("float32", [])] if "V3" in op else []), **attrs)
        del m.step.nodes[-1].outputs[3:]  # the reserved outputs hold nothing defined
    else:
        m.call(op, x, scale, offset, mean, variance, exponential_avg_factor=m.choice([1.0, 0.25]), **attrs)
        del m.step.nodes[-1].outputs[1 if not x.array.size else 5 if attrs["is_training"] else 3 :]


@recipe("LRN LRNGrad", TAME, slack=4)
def local_response(m: Maker, op: str) -> None:
    x = image(m, 2, ["float32"])
    attrs = {"depth_radius": m.randrange(4), "bias": 1.5, "alpha": 0.25, "beta": m.choice([0.5, 0.75, 1.0])}
    [y] = m.call("LRN", x, **attrs)
    if op == "LRNGrad":
        m.call(op, m.like(x), x, y, **attrs)


@recipe("ResizeBilinear ResizeBilinearGrad ResizeNearestNeighbor ResizeNearestNeighborGrad", NON_FINITE, slack=4)
@recipe("ResizeBicubic ResizeArea", TAME, slack=4)
def resize(m: Maker, op: str) -> None:
    x, size = image(m, 2), [m.randint(1, 12), m.randint(1, 12)]
    mode = m.choice(["", "align_corners", "align_corners" if op == "ResizeArea" else "half_pixel_centers"])
    attrs = {mode: True} if mode else {}
    if op == "ResizeBilinearGrad":
        m.call(op, m.fresh("float32", [x.shape[0], *size, x.shape[3]]), x, **attrs)
    else:
        m.call(op, x, m.int32(size), **attrs)


@recipe("RGBToHSV HSVToRGB AdjustHue AdjustSaturation AdjustContrastv2", TAME, slack=4)
def colour(m: Maker, op: str) -> None:
    shape = [*m.shape(2, 3), 3]
    x = m.between(m.dtype(["float32", "float64"] if "To" in op else ["float32"]), shape, 0, 1)
    x = m.choice([x, m.given(np.round(x.array * 2) / 2, x.dtype)])
    m.call(op, x, *([m.between("float32", [], -1 if op == "AdjustHue" else 0, 1.5)] if "Adjust" in op else []))


@recipe("CropAndResize", TAME, slack=4)
def crop_and_resize(m: Maker, op: str) -> None:
    x, count = image(m, 2), m.size()
    boxes, owners = m.between("float32", [count, 4], -0.2, 1.2), m.indices([count], x.shape[0], "int32")
    m.call(op, x, boxes, owners, m.int32([m.size(1), m.size(1)]), method=m.choice(["bilinear", "nearest"]))


@recipe("NonMaxSuppressionV3 NonMaxSuppressionV4", TAME)
def suppression(m: Maker, op: str) -> None:
    count = m.size()
    boxes, scores = m.between("float32", [count, 4], 0, 1), m.between("float32", [count], 0, 1)
    limits = [m.int32(m.size()), m.between("float32", [], 0, 1), m.between("float32", [], 0, 0.5)]
    m.call(op, boxes, scores, *limits, **({"pad_to_max_output_size": m.flag()} if "V4" in op else {}))


@recipe("InTopKV2", NON_FINITE)
def in_top_k(m: Maker, op: str) -> None:
    x = m.operand(2, 2, ["float32"])
    targets = m.indices(x.shape[:1], x.shape[1] + 1)
    m.call(op, x, targets, m.given(m.randrange(4), targets.dtype))
