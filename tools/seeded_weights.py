"""Weights for a SavedModel that has its checkpoint's index but not its data, so that large models travel light."""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorkiln

# By the number of TensorFlow's `DataType`.
TYPES = {1: "float32", 3: "int32", 7: "object", 9: "int64", 10: "bool", 22: "uint32"}
FOOTER_BYTES = 48


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data

    def take(self, count: int) -> bytes:
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def varint(self) -> int:
        [byte] = self.take(1)
        return byte if byte < 128 else byte - 128 + 128 * self.varint()


def fields(message: bytes, wanted: int) -> Iterator[Any]:
    """The values of one field of a protocol buffer: numbers, or bytes."""
    reader = Reader(message)
    while reader.data:
        number, kind = divmod(reader.varint(), 8)
        value = reader.varint() if kind == 0 else reader.take(reader.varint() if kind == 2 else 4)
        if number == wanted:
            yield value


def entries(table: bytes, handle: Reader) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values in one uncompressed block of a LevelDB table."""
    start = handle.varint()
    block = table[start : start + handle.varint()]
    reader, key = Reader(block[: -4 * (1 + int.from_bytes(block[-4:], "little"))]), b""
    while reader.data:
        kept, added, size = reader.varint(), reader.varint(), reader.varint()
        key = key[:kept] + reader.take(added)
        yield key, reader.take(size)


def variables(index: Path) -> Iterator[tuple[str, int, list[int]]]:
    """The key, the type and the shape of each."""
    table = index.read_bytes()
    footer = Reader(table[-FOOTER_BYTES:])
    footer.varint(), footer.varint()
    for _, handle in entries(table, footer):
        for key, entry in entries(table, Reader(handle)):
            if key:
                dims = [next(fields(dim, 1), 0) for shape in fields(entry, 2) for dim in fields(shape, 2)]
                yield key.decode(), next(fields(entry, 1)), dims


def sample(rng: np.random.Generator, dtype: str, dims: list[int]) -> NDArray[Any]:
    """Filters keep their inputs' scale. Vectors are positive, since some are variances."""
    if dtype != "float32":
        return np.full(dims, b"" if dtype == "object" else 0, dtype)
    if len(dims) < 2:
        return np.asarray(rng.uniform(0.1, 0.5, dims), np.float32)
    return rng.standard_normal(dims, np.float32) / np.float32(math.sqrt(math.prod(dims[:-1])))


def with_seeded_weights(model: Path, scratch: Path) -> Path:
    """The model itself if it is whole, or else a copy in `scratch` that is."""
    index = model / "variables" / "variables.index"
    if not index.exists() or any(index.parent.glob("variables.data*")):
        return model
    rng, nodes, feeds = np.random.default_rng(0), [], {}
    for number, (key, dtype, dims) in enumerate(variables(index)):
        typed, shaped = f"value {{ type: {dtype} }}", "attr { key: 'shape' value { shape { unknown_rank: true } } }"
        feeds[f"value{number}"] = sample(rng, TYPES[dtype], dims)
        nodes += [
            f"name: '{key}' op: 'VarHandleOp' attr {{ key: 'dtype' {typed} }} {shaped}",
            f"name: 'value{number}' op: 'Placeholder' attr {{ key: 'dtype' {typed} }}",
            f"name: 'value{number}/set' op: 'AssignVariableOp' input: ['{key}', 'value{number}'] "
            f"attr {{ key: 'dtype' {typed} }}",
        ]
    # A graph with no saver saves each variable under its node's name.
    graph = scratch / "variables.pbtxt"
    graph.write_text("".join(f"node {{ {node} }}\n" for node in nodes))
    writer = tensorkiln.load(graph)
    writer.run(feeds=feeds, targets=[f"{name}/set" for name in feeds])
    copy = shutil.copytree(model, scratch / "model", ignore=shutil.ignore_patterns("variables"))
    (copy / "variables").mkdir()
    writer.save_checkpoint(copy / "variables" / "variables")
    return copy
