"""Records what TensorFlow's kernels give for some of a graph's ops, for `host/tests/common/replay.rs` to repeat.

A recording is a gzipped `GraphDef` whose nodes are in order. An op's tensor inputs are constants. Its attr `_results`
has the tensors that it gave, or else `_fails` is set.
"""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

OPAQUE = (tf.resource, tf.variant)


class Recording:
    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self.is_wanted = is_wanted
        self.graph = tf.compat.v1.GraphDef()
        self.constants: dict[bytes, str] = {}

    def constant(self, value: Any, dtype: tf.DType, name: str | None = None) -> str:
        tensor = tf.make_tensor_proto(value, dtype)
        key = tensor.SerializeToString()
        if name or key not in self.constants:
            node = self.graph.node.add(name=name or f"constant{len(self.graph.node)}", op="Const")
            node.attr["value"].tensor.CopyFrom(tensor)
            node.attr["dtype"].type = dtype.as_datatype_enum
            self.constants[key] = node.name
        return self.constants[key]

    def add(self, label: str, build: Callable[[], Any]) -> None:
        """Records the wanted ops among those that `build` makes."""
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        prefix = f"{label}.{len(self.graph.node)}/"
        with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=config) as session:
            build()
            for op in graph.get_operations():
                if self.is_wanted(op.type):
                    self.add_op(prefix, op, session)

    def add_op(self, prefix: str, op: tf.Operation, session: tf.compat.v1.Session) -> None:
        values = iter(session.run([tensor for tensor in op.inputs if tensor.dtype not in OPAQUE] + [[]]))
        inputs = []
        for tensor in op.inputs:
            source = tensor
            while source.dtype in OPAQUE and not self.is_wanted(source.op.type):
                source = source.op.inputs[0]
            is_opaque = tensor.dtype in OPAQUE
            inputs.append(prefix + source.name if is_opaque else self.constant(next(values), tensor.dtype))
        node = self.graph.node.add(name=prefix + op.name, op=op.type, input=inputs, attr=op.node_def.attr)
        if "shared_name" in node.attr:
            node.attr["shared_name"].s = node.name.encode()
        outputs = [tensor for tensor in op.outputs if tensor.dtype not in OPAQUE]
        try:
            _, results = session.run([op, outputs])
        except tf.errors.OpError:
            node.attr["_fails"].b = True
            return
        tensors = [tf.make_tensor_proto(result, output.dtype) for result, output in zip(results, outputs, strict=True)]
        node.attr["_results"].list.SetInParent()
        node.attr["_results"].list.tensor.extend(tensors)

    def write(self, path: Path) -> None:
        path.write_bytes(gzip.compress(self.graph.SerializeToString(deterministic=True), mtime=0))
