#!/usr/bin/env python3
"""Asks TensorFlow what the op cases in crates/tensorflow/bridge/tests/ops give; the README there has their notation.

A line with no arrow gets TensorFlow's result written after it. A line with `->` is checked against it.
"""

import argparse
import logging
import os
import re
import sys
from collections import deque
from pathlib import Path
from typing import Any

os.environ["TF_XLA_FLAGS"] = "--tf_xla_enable_xla_devices"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework import op_def_library, op_def_registry

FUNCTIONS = Path(__file__).parents[1] / "crates/tensorflow/bridge/tests/ops/functions.pbtxt"
TOKEN = re.compile(r'"[^"]*"|[^\s,=:()\[\]]+[=:(]?|[()\[\]]')
PREFIXES = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex", "qi": "qint", "qu": "quint"}
NO_CPU_KERNEL = re.compile("No OpKernel|No registered|no supported kernel|only supports? |not (yet )?implemented")


def dtype_named(name: str) -> tf.DType:
    return tf.as_dtype(re.sub(r"^[a-z]+(?=\d)", lambda prefix: PREFIXES.get(prefix[0], prefix[0]), name))


def short_name(dtype: tf.DType) -> str:
    short = {long: short for short, long in PREFIXES.items()}
    return re.sub(r"^[a-z]+(?=\d)", lambda prefix: short[prefix[0]], dtype.name)


def literal(tokens: deque[str]) -> Any:
    """A Python value, or nested lists of them."""
    word = tokens.popleft()
    if word == "[":
        items = []
        while tokens[0] != "]":
            items.append(literal(tokens))
        tokens.popleft()
        return items
    if word.startswith('"'):
        return re.sub(rb"\\x(..)", lambda escape: bytes([int(escape[1], 16)]), word[1:-1].encode())
    for parse in (int, float, complex):
        try:
            return parse(word)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(word, word)


def tensor(tokens: deque[str]) -> np.ndarray:
    if tokens[0].endswith("("):
        dtype = dtype_named(tokens.popleft()[:-1])
        dims = [int(size) for size in iter(tokens.popleft, ")")]
        return np.arange(1, np.prod(dims, dtype=int) + 1).reshape(dims).astype(dtype.as_numpy_dtype)
    declared = dtype_named(tokens.popleft()[:-1]) if tokens[0].endswith(":") else None
    array = np.array(values := literal(tokens))
    if declared is not None and declared.is_quantized:
        return array.astype(declared.as_numpy_dtype)
    implied = {"b": tf.bool, "S": tf.string, "i": tf.int32}.get(
        array.dtype.kind, tf.float32 if array.size else tf.int32
    )
    return np.array(values, (implied if declared is None else declared).as_numpy_dtype)


def attr_value(kind: str, name: str, value: Any) -> Any:
    if kind == "func":
        return tf.compat.v1.AttrValue(func={"name": value})
    if kind == "string" and isinstance(value, list):
        value = bytes(byte for field, number in value for byte in (field << 3, number))
    elif kind == "type":
        value = dtype_named(value)
    elif kind == "list(type)":
        value = [dtype_named(item) for item in value]
    elif kind == "shape":
        value = [None if size < 0 else size for size in value]
    elif kind == "list(shape)":
        value = [[None if int(size) < 0 else int(size) for size in item.split(b",") if size] for item in value]
    elif kind == "tensor":
        value = tf.make_tensor_proto(value)
    return op_def_library.value_to_attr_value(value, kind, name)


class Case:
    """The graph of one case. Inputs have no declared shape, so that kernels see them and not shape inference."""

    def __init__(self, text: str) -> None:
        self.graph = text_format.Parse(FUNCTIONS.read_text(), tf.compat.v1.GraphDef())
        self.graph.versions.producer = tf.version.GRAPH_DEF_VERSION
        self.feeds: dict[str, np.ndarray] = {}
        self.initializers: list[str] = []
        self.reads: list[str] = []
        self.subject = self.call(deque([*TOKEN.findall(text), ")"]))

    def add(self, op: str, inputs: list[str], **types: tf.DType) -> Any:
        node = self.graph.node.add(name=f"n{len(self.graph.node)}", op=op, input=inputs)
        for name, dtype in types.items():
            node.attr[name].type = dtype.as_datatype_enum
        return node

    def call(self, tokens: deque[str]) -> Any:
        definition = op_def_registry.get(tokens.popleft())
        kinds = {attr.name: attr.type for attr in definition.attr}
        attrs, given = {}, deque[Any]()
        while tokens[0] != ")":
            if tokens[0].endswith("="):
                name = tokens.popleft()[:-1]
                attrs[name] = literal(tokens)
            elif tokens[0] == "(":
                tokens.popleft()
                given.append(self.call(tokens))
            else:
                given.append(tensor(tokens))
        tokens.popleft()

        def count(arg: Any) -> int | None:
            if arg.type_list_attr:
                return len(attrs[arg.type_list_attr]) if arg.type_list_attr in attrs else None
            return attrs.get(arg.number_attr) if arg.number_attr else 1

        counts = [count(arg) for arg in definition.input_arg]
        share = (len(given) - sum(filter(None, counts))) // max(counts.count(None), 1)
        inputs = []
        for arg, known in zip(definition.input_arg, counts, strict=True):
            made = [self.input(arg, given.popleft()) for _ in range(share if known is None else known)]
            inputs += [name for name, _ in made]
            types = [dtype.name for _, dtype in made]
            names = ["dtype", "T"] if arg.type == tf.resource.as_datatype_enum else [arg.type_attr]
            implied = {arg.number_attr: len(made), arg.type_list_attr: types} | dict.fromkeys(
                names if types else [], (types or [""])[0]
            )
            attrs = {name: value for name, value in implied.items() if name in kinds} | attrs
        node = self.add(definition.name, inputs)
        for name, value in attrs.items():
            node.attr[name].CopyFrom(attr_value(kinds[name], name, value))
        return node

    def input(self, arg: Any, given: Any) -> tuple[str, tf.DType]:
        if not isinstance(given, np.ndarray):
            definition = op_def_registry.get(given.op)
            first = definition.output_arg[0]
            defaults = {attr.name: attr.default_value for attr in definition.attr}
            return given.name, tf.as_dtype(first.type or (defaults | dict(given.attr))[first.type_attr].type)
        dtype = tf.as_dtype(given.dtype)
        value = self.add("Placeholder", [], dtype=dtype).name
        self.graph.node[-1].attr["shape"].shape.unknown_rank = True
        self.feeds[value + ":0"] = given
        if arg.type == tf.resource.as_datatype_enum:
            make, assign, read, typed = "VarHandleOp", "AssignVariableOp", "ReadVariableOp", {"dtype": dtype}
        elif arg.is_ref:
            make, assign, read, typed = "VariableV2", "Assign", "Identity", {"T": dtype}
        else:
            return value, dtype
        variable = self.add(make, [], dtype=dtype)
        variable.attr["shape"].shape.CopyFrom(tf.TensorShape(given.shape).as_proto())
        variable.attr["shared_name"].s = variable.name.encode()
        self.initializers.append(self.add(assign, [variable.name, value], **typed).name)
        self.reads.append(self.add(read, [variable.name], **typed).name + ":0")
        return variable.name, dtype

    def declare_shapes(self) -> bool:
        """For the few ops whose shape inference insists. Tells whether anything changed."""
        bare = [node for node in self.graph.node if node.op == "Placeholder" and node.attr["shape"].shape.unknown_rank]
        for node in bare:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(self.feeds[node.name + ":0"].shape).as_proto())
        return bool(bare)

    def run(self, device: str) -> str:
        """What goes after the arrow."""
        config = tf.compat.v1.ConfigProto(allow_soft_placement=device != "CPU")
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        try:
            with tf.Graph().as_default() as graph, graph.device(f"/device:{device}:0"):
                tf.import_graph_def(self.graph, name="")
            subject = graph.get_operation_by_name(self.subject.name)
            fetches = [output for output in subject.outputs if output.dtype == output.dtype.base_dtype]
            reads = [graph.get_tensor_by_name(name) for name in self.reads]
            with tf.compat.v1.Session(graph=graph, config=config) as session:
                session.run(self.initializers, self.feeds)
                values = session.run((fetches, subject), self.feeds)[0] + session.run(reads)
        except (ValueError, tf.errors.OpError) as error:
            if isinstance(error, ValueError) and self.declare_shapes():
                return self.run(device)
            if not NO_CPU_KERNEL.search(str(error)):
                logging.info("    %.200s", re.sub(r"(?s).*Node: '\w+'\s*", "", str(error)).partition("\n")[0])
                return "error"
            if device != "CPU":
                raise
            return self.run("XLA_CPU")
        return " ".join(show(fetch.dtype, value) for fetch, value in zip(fetches + reads, values, strict=True))


def quoted(text: bytes) -> str:
    """Escapes what is not printable, and what the notation would take for its own."""
    special = re.compile(rb'[\x00-\x1f"\x7f]|\\(?=x)|(?<=[-=])>|(?<= )~')
    pieces = special.sub(lambda found: b"\\x%02x" % found[0][0], text).decode(errors="backslashreplace")
    return '"' + "".join(c if c.isprintable() else "".join(f"\\x{b:02x}" for b in c.encode()) for c in pieces) + '"'


def show(dtype: tf.DType, value: Any) -> str:
    def real(number: Any) -> str:
        return repr(float(f"{float(number):.{17 if dtype.real_dtype == tf.float64 else 7}g}"))

    def nested(item: Any) -> str:
        match item:
            case list():
                return "[" + ",".join(map(nested, item)) + "]"
            case tuple((quantised,)):
                return nested(quantised)
            case bytes():
                return quoted(item)
            case complex():
                return f"{real(item.real)}+{real(item.imag)}j".replace("+-", "-")
        return real(item) if dtype.is_floating else str(item).lower()

    array = np.asarray(value, object if dtype == tf.string else None)
    if array.size == 0:
        return f"{short_name(dtype)}({','.join(map(str, array.shape))})"
    prefix = "" if dtype in (tf.int32, tf.float32, tf.bool, tf.string) else short_name(dtype) + ":"
    return prefix + nested(array.tolist())


def agrees(written: str, result: str) -> bool:
    written = written.partition(" ~")[0].strip()
    return result == ("error" if written.startswith("error") else written)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--new", action="store_true", help="do not check the lines that have a result")
    parser.add_argument("--verbose", action="store_true", help="show each case, and TensorFlow's errors")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO if options.verbose else logging.WARNING, format="%(message)s", force=True)
    tf.compat.v1.disable_eager_execution()
    disagreements = 0
    for path in options.files:
        lines = path.read_text().splitlines()
        for number, line in enumerate(lines):
            call, arrow, written = line.partition(" -> ")
            if not line or line.startswith("#") or " => " in line or (arrow and options.new):
                continue
            logging.info("%s", call)
            try:
                result = Case(call).run("CPU")
            except (LookupError, TypeError, ValueError, tf.errors.OpError) as error:
                result, arrow = f"no result: {error!r:.300}", "cannot be run"
            if not arrow:
                lines[number] = f"{call} -> {result}"
                path.write_text("\n".join(lines) + "\n")
            elif not agrees(written, result):
                print(f"{path}:{number + 1}: {line}\n    TensorFlow gives {result}", flush=True)
                disagreements += 1
    return int(disagreements > 0)


if __name__ == "__main__":
    sys.exit(main())
