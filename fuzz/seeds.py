#!/usr/bin/env python3
"""Fills fuzz/corpus with inputs to start from. Needs TensorFlow, for its protocol buffers."""

import argparse
import base64
import gzip
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

ROOT = Path(__file__).parents[1]
MAX_BYTES = 12_000
CASES_PER_KIND = 2
VALUE_FIELDS = {tf.float32: "float_val", tf.float64: "double_val", tf.int32: "int_val", tf.int64: "int64_val"}

tensor_kinds: set[tuple[int, int, bool]] = set()


def add(target: str, contents: bytes) -> None:
    folder = ROOT / "fuzz" / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    if len(contents) <= MAX_BYTES:
        (folder / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


def spell_out(tensor: Any) -> None:
    """Lists a tensor's first elements, which then stand for any shape that a mutation gives it."""
    dtype = tf.as_dtype(tensor.dtype)
    tensor.tensor_shape.SetInParent()
    if tensor.tensor_content and dtype in VALUE_FIELDS:
        values = np.frombuffer(tensor.tensor_content, dtype.as_numpy_dtype)
        getattr(tensor, VALUE_FIELDS[dtype]).extend(values[: 4 if dtype.is_floating else 32].tolist())
    if dtype != tf.string:
        tensor.tensor_content = b""


def add_graph(graph: Any) -> None:
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        for name in [name for name in node.attr if name in ("_output_shapes", "_class")]:
            del node.attr[name]
        if node.op == "Const":
            add_tensor(node.attr["value"].tensor)
            spell_out(node.attr["value"].tensor)
        if node.op == "XlaCallModule":
            add("stablehlo", node.attr["module"].s)
    add("graph", graph.SerializeToString())


def add_tensor(tensor: Any) -> None:
    kind = tensor.dtype, len(tensor.tensor_shape.dim), bool(tensor.tensor_content)
    if kind not in tensor_kinds:
        tensor_kinds.add(kind)
        add("tensor_proto", tensor.SerializeToString())


def with_defaults(graph: Any, feeds: dict[str, Any]) -> Any:
    """Makes each fed placeholder one whose default is the fed value."""
    for node in list(graph.node):
        if node.op == "Placeholder" and (fed := feeds.get(f"{node.name}:0")):
            default = graph.node.add(name=f"{node.name}/default", op="Const")
            value = default.attr["value"].tensor
            value.dtype = default.attr["dtype"].type = node.attr["dtype"].type
            value.tensor_shape.CopyFrom(tf.TensorShape(fed["shape"]).as_proto())
            if fed["dtype"] == "string":
                value.string_val.extend(map(base64.b64decode, fed["data"]))
            else:
                value.tensor_content = base64.b64decode(fed["data"])
            node.op = "PlaceholderWithDefault"
            node.input.insert(0, default.name)
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(None).as_proto())
    return graph


def conformance_graphs(folder: Path) -> Iterator[Any]:
    """A few cases for each set of ops."""
    seen: Counter[tuple[str, ...]] = Counter()
    for path in sorted(folder.rglob("*.jsonl.gz")):
        for case in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            ops, step = tuple(sorted(case["ops"])), case["steps"][-1]
            if "expect" in step and seen[ops] < CASES_PER_KIND:
                seen[ops] += 1
                yield with_defaults(tf.compat.v1.GraphDef.FromString(base64.b64decode(case["graph"])), step["feeds"])


def parts(*contents: bytes) -> bytes:
    """Each but the last has its length before it."""
    return b"".join(len(part).to_bytes(2, "little") + part for part in contents[:-1]) + contents[-1]


def recorded(crate: str) -> dict[str, Any]:
    recording = ROOT / "crates/tensorflow" / crate / "tests" / crate / "recording.pb.gz"
    return {node.name: node for node in tf.compat.v1.GraphDef.FromString(gzip.decompress(recording.read_bytes())).node}


def add_tokenizers() -> None:
    for node in recorded("text").values():
        if node.op == "SentencepieceOp" or node.attr["dtype"].type == tf.uint8:
            model = node.attr["model"].s or node.attr["value"].tensor.tensor_content
            add("tokenizer", parts("The cats  can't sing, 東京 ﬁ.".encode(), model))


def add_forests() -> None:
    nodes, prefix = recorded("forest"), ""
    for node in nodes.values():
        prefix = node.attr["file_prefix"].s.decode() or prefix
        if node.op == "SimpleMLInferenceOpWithHandle" and "_results" in node.attr:
            *banks, _, _, by_example = (tf.make_ndarray(nodes[name].attr["value"].tensor) for name in node.input[:6])
            counts = bytes([*(bank.shape[1] for bank in banks), by_example[1], node.attr["dense_output_dim"].i])
            files = (
                nodes[name].attr["value"].tensor.tensor_content
                for pattern in (r"header\.pb", r"data_spec\.pb", r"(gradient|random|isolation).*", "nodes-.*")
                for name in nodes
                if re.fullmatch(f"files/{prefix}{pattern}", name)
            )
            add("forest", parts(counts, *files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, help="folders of conformance cases")
    for folder in parser.parse_args().cases:
        for graph in conformance_graphs(folder):
            add_graph(graph)
    for path in [ROOT / "tests/fixtures/frozen.pbtxt", *ROOT.glob("tests/graphs/*.pbtxt")]:
        add_graph(text_format.Parse(path.read_text(), tf.compat.v1.GraphDef()))
    for index in ROOT.glob("tests/fixtures/**/*.index"):
        for shard in index.parent.glob(f"{index.stem}.data-*"):
            data = shard.read_bytes()[:MAX_BYTES]
            add("checkpoint", len(data).to_bytes(2, "little") + data + index.read_bytes())
    for path in ROOT.glob("crates/compiler/stablehlo/tests/**/*.mlirbc"):
        add("stablehlo", path.read_bytes())
    for path in ROOT.glob("crates/*/tests/**/*.rs"):
        for program in re.findall(r'"(fn\(.*?\})\s*"', path.read_text(), re.DOTALL):
            add("hlo_text", program.encode())
    add_tokenizers()
    add_forests()


if __name__ == "__main__":
    main()
