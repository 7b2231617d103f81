"""Converts an entry for the engines that do not read TensorFlow's formats.

Results, failures too, are cached in the entry's converted/ folder; delete it to try again.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from engines import CONVERTED, converted
from entry import QUIET_ENV, Entry

TIMEOUT_S = 900


class Failure(Exception):
    """An engine or its converter could not handle the model."""


def expand_erfc(graph: Any) -> None:
    """tf2onnx leaves Erfc, TensorFlow's GELU, unconverted; 1 - Erf lets ONNX Runtime take part."""
    from onnx.helper import make_node

    for index in reversed([i for i, node in enumerate(graph.node) if node.op_type == "Erfc"]):
        node = graph.node.pop(index)
        one, erf = f"{node.name}/one", f"{node.name}/erf"
        graph.node.insert(index, make_node("Sub", [one, erf], node.output))
        graph.node.insert(index, make_node("Erf", node.input, [erf]))
        graph.node.insert(index, make_node("Constant", [], [one], value_float=1.0))


def to_onnx(entry: Entry, path: Path) -> None:
    import onnx
    import tf2onnx.convert

    source = ["--saved-model", str(entry.model)]
    if fetches := entry.meta.get("fetches"):
        feeds = [f"{name}:0" for name in entry.arrays("inputs")]
        source = ["--graphdef", str(entry.model), "--inputs", ",".join(feeds), "--outputs", ",".join(fetches)]
    sys.argv[1:] = [*source, "--opset", "18", "--output", str(path)]
    tf2onnx.convert.main()
    model = onnx.load(path)
    expand_erfc(model.graph)
    onnx.save(model, path)
    dims = {port.name: [dim.dim_param for dim in port.type.tensor_type.shape.dim] for port in model.graph.input}
    path.with_suffix(".json").write_text(json.dumps({"inputs": dims}))


def to_openvino(entry: Entry, path: Path) -> None:
    import openvino as ov

    model = ov.convert_model(str(entry.model), output=entry.meta.get("fetches"))
    ov.save_model(model, path, compress_to_fp16=False)


def to_litert(entry: Entry, path: Path) -> None:
    """With the first input set's shapes, LiteRT's best case, unless the model holds state or strings."""
    import tensorflow as tf

    inputs = entry.arrays("inputs")
    if fetches := entry.meta.get("fetches"):
        shapes = {name: list(value.shape) for name, value in inputs.items()}
        outputs = [name.removesuffix(":0") for name in fetches]
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(entry.model), list(inputs), outputs, shapes)
    elif entry.meta["calls"] > 1 or any(value.dtype.kind == "S" for value in inputs.values()):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(entry.model), [entry.meta["signature"]])
    else:
        model = tf.saved_model.load(str(entry.model))
        specs = {name: tf.TensorSpec(value.shape, value.dtype, name) for name, value in inputs.items()}
        signature = model.signatures[entry.meta["signature"]]
        function = tf.function(lambda **feeds: signature(**feeds), autograph=False).get_concrete_function(**specs)
        holder = tf.Module()
        holder.keep = list(function.variables)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holder)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    path.write_bytes(converter.convert())


CONVERTERS = {".onnx": to_onnx, ".xml": to_openvino, ".tflite": to_litert}


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def ensure(entry: Entry, engine: str) -> None:
    """Converts in a child process unless that was tried before; raises Failure if it failed."""
    if engine not in CONVERTED:
        return
    path = converted(entry, engine)
    verdict = Path(f"{path}.verdict")
    if not verdict.exists():
        path.parent.mkdir(exist_ok=True)
        command = [sys.executable, __file__, str(entry.folder), engine]
        with open(f"{path}.log", "w") as log:
            try:
                child = subprocess.run(command, stdout=log, stderr=log, env=os.environ | QUIET_ENV, timeout=TIMEOUT_S)
                ending = f"the converter died with status {child.returncode}"
            except subprocess.TimeoutExpired:
                ending = f"not finished after {TIMEOUT_S} s"
        if not verdict.exists():
            verdict.write_text(ending)
    if verdict.read_text() != "ok":
        raise Failure(f"conversion: {verdict.read_text()}")


def main(entry: Entry, engine: str) -> None:
    path = converted(entry, engine)
    try:
        CONVERTERS[path.suffix](entry, path)
        Path(f"{path}.verdict").write_text("ok")
    except Exception as error:
        Path(f"{path}.verdict").write_text(summary(error))
        raise


if __name__ == "__main__":
    main(Entry(Path(sys.argv[1])), sys.argv[2])
