"""Variables, optimisers and lists."""

import numpy as np
import tensorflow as tf

from ..graph import Argument, op_def
from ..maker import Maker, recipe
from ..values import Wildness

OPTIMISERS = (
    "Adadelta Adagrad AdagradV2 AdagradDA CenteredRMSProp Ftrl FtrlV2 KerasMomentum Momentum ProximalAdagrad "
    "ProximalGradientDescent RMSProp"
).split()
DENSE_OPTIMISERS = [*OPTIMISERS, "AdaMax", "Adam", "AdamWithAmsgrad", "AddSign", "PowerSign", "GradientDescent"]


@recipe(" ".join(f"ResourceApply{name}" for name in DENSE_OPTIMISERS), Wildness.TAME, slack=8)
@recipe(" ".join(f"ResourceSparseApply{name}" for name in OPTIMISERS), Wildness.TAME, slack=8)
def optimiser(m: Maker, op: str) -> None:
    x = m.operand(1, 3, ["float32", "float64"])
    rows = [m.size()] if "Sparse" in op else x.shape[:1]
    arguments: list[Argument] = []
    handles = []
    for name in (argument.name for argument in op_def(op).input_arg):
        if op_def(op).input_arg[len(arguments)].type == tf.resource.as_datatype_enum:
            low, high = (-0.3, 0.3) if name in ("m", "mg", "linear") else (0.5, 2)
            handles.append(m.variable(x if name == "var" else m.between(x.dtype, x.shape, low, high)))
            arguments.append(handles[-1])
        elif name in ("grad", "delta"):
            arguments.append(m.tensor(x.dtype, rows + x.shape[1:]))
        elif name in ("indices", "global_step"):
            arguments.append(m.indices(rows, x.shape[0]) if name == "indices" else m.given(m.randint(1, 5), "int64"))
        elif name == "lr_power":
            arguments.append(m.given(m.choice([-0.5, -0.25, 0, 0.5]), x.dtype))
        else:
            signs = [1] * 16 + [0, 0, 0, -1] if name in ("l1", "l2", "l2_shrinkage", "lr") else [1]
            arguments.append(m.given(m.choice(signs) * m.uniform(0.1, 0.9), x.dtype))
    m.call(op, *arguments, **{attr.name: m.flag() for attr in op_def(op).attr if attr.type == "bool"})
    for handle in handles:
        m.read(handle, x.dtype)


@recipe("AssignAddVariableOp AssignSubVariableOp")
def assign(m: Maker, op: str) -> None:
    x = m.operand(among=m.dtypes("dtype"))
    handle = m.variable(x)
    m.read(handle, x.dtype)
    m.call(op, handle, m.like(x))
    m.read(handle, x.dtype)


@recipe("ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterUpdate", Wildness.TAME, slack=4)
@recipe("ResourceScatterMin ResourceScatterMax ResourceScatterDiv ResourceGather", Wildness.TAME)
def resource_scatter(m: Maker, op: str) -> None:
    x = m.operand(1, 3, m.dtypes("dtype"))
    handle, indices = m.variable(x), m.indices([min(size, 3) for size in m.shape(0, 2)], x.shape[0])
    if op == "ResourceGather":
        m.call(op, handle, indices, dtype=x.tensor.dtype)
    else:
        m.call(op, handle, indices, m.tensor(x.dtype, indices.shape + x.shape[1:] if m.chance(0.8) else []))
        m.read(handle, x.dtype)


@recipe("TensorListStack TensorListGather TensorListConcatV2 TensorListLength")
def tensor_list(m: Maker, op: str) -> None:
    x = m.operand(1, 3, ["float32", "int32", "float64", "bool"])
    length, shape, typed = x.shape[0], x.shape[1:], {"element_dtype": x.tensor.dtype}
    declared = m.int32(m.choice([shape, shape, -1, [m.choice([size, -1]) for size in shape]]))
    start = m.choice(["TensorListFromTensor", "TensorListReserve", "EmptyTensorList"])
    if start == "TensorListFromTensor":
        [items] = m.call(start, x, declared)
    else:
        length *= start == "TensorListReserve"
        [items] = m.call(start, declared, m.int32(length if start == "TensorListReserve" else -1), **typed)
    for _ in range(m.randrange(4)):
        action = m.choice(["PushBack"] + (["PopBack", "SetItem", "GetItem"] if length or m.chance(0.1) else []))
        index = m.indices([], length + m.chance(0.05), "int32")
        if action == "PushBack":
            [items], length = m.call("TensorListPushBack", items, m.tensor(x.dtype, shape)), length + 1
        elif action == "PopBack":
            [items, _], length = m.call("TensorListPopBack", items, m.int32(shape), **typed), length - 1
        elif action == "SetItem":
            [items] = m.call("TensorListSetItem", items, index, m.tensor(x.dtype, shape))
        else:
            m.call("TensorListGetItem", items, index, m.int32(shape), **typed)
    if op == "TensorListLength":
        m.call(op, items)
    elif op == "TensorListStack":
        m.call(op, items, m.int32(shape), **typed)
    elif op == "TensorListGather":
        m.call(op, items, m.indices([m.size()], length, "int32"), m.int32(shape), **typed)
    else:
        m.call(op, items, m.int32(shape), m.given(np.zeros(0), "int64"), **typed)
