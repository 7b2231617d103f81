"""Writes the tables in crates/tensorflow/graph/data from an installed TensorFlow.

All hold interface facts from TensorFlow (The TensorFlow Authors, Apache License 2.0):

- ops.tsv: every op's signature, one a line, sorted by name. crates/tensorflow/graph/src/op_table.rs reads it and
  describes the notation. The last column is this project's own judgement, and is kept. Check it for each new op.
- library_ops.tsv: likewise for the ops that tensorflow-text and ydf-tf add. These need an older TensorFlow, so this
  table alone is written, and only with `--libraries`.
- schema.binpb: the descriptors of the SavedModel protocol buffers, needed to read their text form.
"""

import argparse
import importlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tensorflow as tf
from google.protobuf import descriptor_pb2
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.client import pywrap_tf_session

DATA = Path(__file__).resolve().parent.parent / "crates" / "tensorflow" / "graph" / "data"

# The field of AttrValue that holds each kind of attr.
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}

# Graphs from TensorFlow 1 use these names, which its registry has since dropped.
RETIRED_OPS = [
    "_XLARecv\t\ttensor:T\tT:type tensor_name:string shape:shape\tstateful",
    "_XLASend\ttensor:T\t\tT:type tensor_name:string\tstateful",
]


def type_name(number: int) -> str:
    return str(tf.as_dtype(number).name)


def format_item(kind: str, item: Any) -> str:
    match kind:
        case "string":
            return quote(item, safe="")
        case "type":
            return type_name(item)
        case "shape":
            return "?" if item.unknown_rank else "(" + "x".join(str(dim.size) for dim in item.dim) + ")"
        case "tensor":
            return quote(item.SerializeToString(), safe="")
        case "func":
            return str(item.name)
        case "float":
            return f"{item:.9g}"
        case _:
            return str(item).lower()


def format_items(kind: str, value: Any) -> str:
    return ",".join(format_item(kind, item) for item in getattr(value.list, FIELDS.get(kind, kind)))


def format_attr(attr: Any) -> str:
    kind = attr.type.removeprefix("list(").removesuffix(")")
    text = f"{attr.name}:{attr.type}"
    if attr.has_minimum:
        text += f">{attr.minimum}"
    if attr.HasField("allowed_values"):
        text += "{" + format_items(kind, attr.allowed_values) + "}"
    if attr.HasField("default_value") and kind == attr.type:
        text += "=" + format_item(kind, getattr(attr.default_value, FIELDS.get(kind, kind)))
    elif attr.HasField("default_value"):
        text += "=" + format_items(kind, attr.default_value)
    return text


def format_arg(arg: Any) -> str:
    count = f"{arg.number_attr}*" if arg.number_attr else ""
    element = arg.type_attr or arg.type_list_attr or type_name(arg.type)
    return f"{arg.name}:{'&' if arg.is_ref else ''}{count}{element}"


def format_op(op: Any) -> str:
    columns = [
        op.name,
        " ".join(map(format_arg, op.input_arg)),
        " ".join(map(format_arg, op.output_arg)),
        " ".join(map(format_attr, op.attr)),
        "stateful" if op.is_stateful else "stateless",
    ]
    return "\t".join(columns)


def with_effect(line: str, known: dict[str, str]) -> str:
    """Adds the last column. A new op that may have any effect is taken to write."""
    name, inputs, outputs, _, mark = line.split("\t")
    guess = "writes" if mark == "stateful" or "&" in inputs + outputs else "pure"
    return f"{line}\t{known.get(name, guess)}"


def registered_ops() -> set[str]:
    registry = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    ops = op_def_pb2.OpList.FromString(registry).op
    # The oneDNN ops only ever exist inside a running TensorFlow.
    return {format_op(op) for op in ops if not op.name.lstrip("_").startswith("Mkl")}


def write_table(table: Path, lines: set[str]) -> None:
    effects = {row[0]: row[-1] for row in (line.split("\t") for line in table.read_text().splitlines())}
    table.write_text("".join(with_effect(line, effects) + "\n" for line in sorted(lines)))


def write_library_ops() -> None:
    own = registered_ops()
    for library in ("tensorflow_text", "ydf_tf"):
        importlib.import_module(library)
    write_table(DATA / "library_ops.tsv", registered_ops() - own)


def write_schema() -> None:
    files = descriptor_pb2.FileDescriptorSet()

    def add(descriptor: Any) -> None:
        if all(known.name != descriptor.name for known in files.file):
            for dependency in descriptor.dependencies:
                add(dependency)
            file = files.file.add()
            descriptor.CopyToProto(file)
            file.ClearField("options")

    add(saved_model_pb2.DESCRIPTOR)
    (DATA / "schema.binpb").write_bytes(files.SerializeToString())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", action="store_true")
    if parser.parse_args().libraries:
        write_library_ops()
    else:
        write_table(DATA / "ops.tsv", registered_ops() | set(RETIRED_OPS))
        write_schema()
