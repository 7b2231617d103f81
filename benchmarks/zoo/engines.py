"""How each engine loads an entry and runs it: numpy in, numpy out, on a set number of threads.

An engine imports its library only when called. Engines that can be told the input shapes in
advance are told, since XLA also compiles for the shapes it sees.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from entry import Arrays, Entry

Call = Callable[[Arrays], Arrays]

CONVERTED = {"onnxruntime": "model.onnx", "openvino": "model.xml", "litert": "model.tflite"}


def converted(entry: Entry, engine: str) -> Path:
    return entry.folder / "converted" / CONVERTED[engine]


def tensorflow(entry: Entry, inputs: Arrays, threads: int, jit: bool = False) -> Call:
    import tensorflow as tf

    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
    if fetches := entry.meta.get("fetches"):
        graph = tf.compat.v1.GraphDef.FromString(entry.model.read_bytes())
        model = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(graph, name=""), [])
        pruned = model.prune([f"{name}:0" for name in inputs], {name: name for name in fetches})

        def function(**feeds: Any) -> Any:
            return pruned(*(feeds[name] for name in inputs))

    else:
        model = tf.saved_model.load(str(entry.model))
        function = model.signatures[entry.meta["signature"]]
    run = tf.function(lambda **feeds: function(**feeds), jit_compile=True, autograph=False) if jit else function
    ready = {name: tf.constant(value) for name, value in inputs.items()}  # spares timed calls a copy

    def call(feeds: Arrays, _alive: Any = model) -> Arrays:
        outputs = run(**(ready if feeds is inputs else {name: tf.constant(value) for name, value in feeds.items()}))
        return {name: np.asarray(value) for name, value in outputs.items()}

    return call


def xla(entry: Entry, inputs: Arrays, threads: int) -> Call:
    return tensorflow(entry, inputs, threads, jit=True)


def bare(name: str) -> str:
    return name.removesuffix(":0")


def as_text(feeds: Arrays) -> Arrays:
    return {k: np.char.decode(v, "utf-8") if v.dtype.kind == "S" else v for k, v in feeds.items()}


def onnxruntime(entry: Entry, inputs: Arrays, threads: int) -> Call:
    import onnxruntime as ort

    path = converted(entry, "onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for name, dims in json.loads(path.with_suffix(".json").read_text())["inputs"].items():
        for dim, size in zip(dims, inputs[bare(name)].shape, strict=False):
            if dim:
                options.add_free_dimension_override_by_name(dim, size)
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = {port.name: bare(port.name) for port in session.get_inputs()}
    outputs = [port.name for port in session.get_outputs()]
    prepare = as_text if any(value.dtype.kind == "S" for value in inputs.values()) else dict

    def call(feeds: Arrays) -> Arrays:
        feeds = prepare(feeds)
        results = session.run(outputs, {port: feeds[name] for port, name in names.items()})
        return dict(zip(outputs, results, strict=True))

    return call


def openvino(entry: Entry, inputs: Arrays, threads: int) -> Call:
    import openvino as ov

    def named(ports: list[Any], names: list[str]) -> dict[str, int]:
        aliases = [{bare(alias) for alias in port.names} for port in ports]
        return {name: i for name in names for i, known in enumerate(aliases) if bare(name) in known}

    core = ov.Core()
    model = core.read_model(converted(entry, "openvino"))
    ins, outs = named(model.inputs, list(inputs)), named(model.outputs, entry.meta["outputs"])
    model.reshape({index: ov.PartialShape(inputs[name].shape) for name, index in ins.items()})
    config = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", config).create_infer_request()

    def call(feeds: Arrays) -> Arrays:
        results = request.infer({i: feeds[name] for name, i in ins.items()}, share_inputs=True, share_outputs=True)
        return {name: results[index] for name, index in outs.items()}

    return call


def litert(entry: Entry, inputs: Arrays, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(converted(entry, "litert")), num_threads=threads)  # XNNPACK is the default
    if "fetches" in entry.meta:
        ins = {port["name"]: port for port in interpreter.get_input_details()}
        outs = dict(zip(entry.meta["fetches"], interpreter.get_output_details(), strict=True))
    else:
        runner = interpreter.get_signature_runner()
        ins, outs = runner.get_input_details(), runner.get_output_details()
        del runner  # the interpreter refuses to run while a runner is alive
    for name, port in ins.items():
        interpreter.resize_tensor_input(port["index"], inputs[name].shape)
    interpreter.allocate_tensors()

    def call(feeds: Arrays) -> Arrays:
        for name, port in ins.items():
            interpreter.set_tensor(port["index"], feeds[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(port["index"]) for name, port in outs.items()}

    return call


def tensorkiln(entry: Entry, inputs: Arrays, threads: int) -> Call:
    import tensorkiln

    model = tensorkiln.load(str(entry.model), device="cpu", threads=threads)
    if fetches := entry.meta.get("fetches"):
        return lambda feeds: dict(zip(fetches, model.run(fetches, {f"{k}:0": feeds[k] for k in feeds}), strict=True))
    signature = model.signatures[entry.meta["signature"]]
    return lambda feeds: signature(**feeds)


ENGINES: dict[str, Callable[[Entry, Arrays, int], Call]] = {
    engine.__name__: engine for engine in (tensorflow, xla, onnxruntime, openvino, litert, tensorkiln)
}
