"""Writes the models in tests/serving. Needs TensorFlow and tensorflow-serving-api; the tests do not."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compat import v1
from tensorflow_serving.apis import prediction_log_pb2

MODEL = Path(__file__).resolve().parent.parent / "tests" / "serving" / "model"

ECHOED = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
ECHOED += ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "string"]


def signatures(version: int) -> dict[str, Any]:
    predict = v1.saved_model.predict_signature_def
    slope, offset = v1.Variable(0.5, name="slope"), v1.Variable(1.0 + version, name="offset")
    x = v1.placeholder(tf.float32, [None, 1], name="x")
    y = tf.add(slope * x, offset, name="y")

    examples = v1.placeholder(tf.string, [None], name="examples")
    features = {"x": tf.io.FixedLenFeature([1], tf.float32), "bonus": tf.io.FixedLenFeature([1], tf.int64, [0])}
    parsed = tf.io.parse_example(examples, features)
    score = slope * parsed["x"] + offset + tf.cast(parsed["bonus"], tf.float32)
    classes = tf.tile([["up", "down"]], [tf.shape(score)[0], 1])

    text, index = v1.placeholder(tf.string, [None], name="text"), v1.placeholder(tf.int32, [None], name="index")
    word = tf.gather(["clay", "glaze", "kiln"], index)
    batch_size = tf.fill(tf.shape(index), tf.shape(index)[0])

    counter, by = v1.Variable(0, name="counter"), v1.placeholder(tf.int32, [None], name="by")
    count = tf.fill(tf.shape(by), counter.assign_add(1 + tf.reduce_sum(by)))

    # Ends at once for a step of zero, and never for a positive one.
    step = v1.placeholder(tf.float32, [], name="step")
    spun = tf.while_loop(lambda total: total > 0, lambda total: [total + step], [step])[0]

    values = {name: v1.placeholder(name, None, name=name) for name in ECHOED}
    return {
        "serving_default": predict({"x": x}, {"y": y}),
        "regress": v1.saved_model.regression_signature_def(examples, score),
        "classify": v1.saved_model.classification_signature_def(examples, classes, tf.concat([score, -score], 1)),
        "pair": predict({"text": text, "index": index}, {"text_bytes": tf.identity(text), "word": word}),
        "lookup": predict({"index": index}, {"word": word, "batch_size": batch_size}),
        "count": predict({"by": by}, {"count": count}),
        "spin": predict({"step": step}, {"total": spun}),
        "echo": predict(values, {name: tf.identity(value) for name, value in values.items()}),
    }


def write_warmup(folder: Path) -> None:
    """One request of each kind. The first leaves the counter at 100."""
    logs = [prediction_log_pb2.PredictionLog() for _ in range(4)]
    logs[0].predict_log.request.model_spec.signature_name = "count"
    logs[0].predict_log.request.inputs["by"].CopyFrom(tf.make_tensor_proto([99]))
    logs[1].classify_log.request.model_spec.signature_name = "classify"
    logs[2].regress_log.request.model_spec.signature_name = "regress"
    multi = logs[3].multi_inference_log.request
    multi.tasks.add(method_name="tensorflow/serving/regress").model_spec.signature_name = "regress"
    for request in (logs[1].classify_log.request, logs[2].regress_log.request, multi):
        request.input.example_list.examples.add().features.feature["x"].float_list.value.append(1)
    write_records(folder, logs)


def write_records(folder: Path, logs: list[Any]) -> None:
    folder.mkdir()
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for log in logs:
            writer.write(log.SerializeToString())


def write_words(version: int) -> None:
    """Two exports that differ in every file. "good" scores 11 or 24, and something else in any mixture of them."""
    # The model records the asset's path, so keep that relative.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("words.txt").write_text("good\nbad\n" if version == 1 else "bad\ngood\n")
        line, module = tf.lookup.TextFileIndex, tf.Module()
        module.words = tf.saved_model.Asset("words.txt")
        initializer = tf.lookup.TextFileInitializer(
            module.words, tf.string, line.WHOLE_LINE, tf.int64, line.LINE_NUMBER
        )
        module.table = tf.lookup.StaticHashTable(initializer, -1)
        module.scores, module.calls = tf.Variable([2 * version - 1, 2 * version]), tf.Variable(0)
        functions = {
            "serving_default": lambda word: tf.gather(module.scores, module.table.lookup(word)) + 10 * version,
            "read": lambda word: tf.io.read_file(module.words),
            "count": lambda word: module.calls.assign_add(1),
        }
        spec = [tf.TensorSpec([], tf.string)]
        traced = {name: tf.function(function, input_signature=spec) for name, function in functions.items()}
        tf.saved_model.save(module, str(MODEL.with_name("words") / str(version)), traced)


def write_unruly() -> None:
    """Signatures whose rows depend on each other, that take any amount of memory, or that read any file."""
    with tf.Graph().as_default(), v1.Session() as session:
        x, size, path = v1.placeholder(tf.float32, [None]), v1.placeholder(tf.int64, []), v1.placeholder(tf.string, [])
        ends = {
            "share": (x, x / tf.reduce_sum(x)),
            "running": (x, tf.cumsum(x)),
            "two": (x, tf.range(tf.minimum(tf.size(x) + 2, 2))),
            "range": (size, tf.range(size)),
            "read": (path, tf.io.read_file(path)),
        }
        defs = {name: v1.saved_model.predict_signature_def({"x": x}, {"y": y}) for name, (x, y) in ends.items()}
        builder = v1.saved_model.Builder(str(MODEL.with_name("unruly")))
        builder.add_meta_graph_and_variables(session, ["serve"], defs, strip_default_attrs=True)
        builder.save()


def write_rigid() -> None:
    """An export for batches of exactly four rows, and a signature that gives its tensors nothing but their names.

    Its warm-up file has a record of no kind, and a request of one row, which runs only if it is padded.
    """
    folder = MODEL.with_name("rigid")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [4, 1], name="x")
        y = tf.reshape(2 * x, [4], name="y")
        bare = v1.saved_model.build_signature_def({"x": v1.TensorInfo(name="x:0")}, {"y": v1.TensorInfo(name="y:0")})
        defs = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], defs, strip_default_attrs=True)
        # The builder would refuse it.
        builder._saved_model.meta_graphs[0].signature_def["bare"].CopyFrom(bare)
        builder.save()
    logs = [prediction_log_pb2.PredictionLog() for _ in range(2)]
    logs[0].log_metadata.model_spec.name = "rigid"
    logs[1].predict_log.request.inputs["x"].CopyFrom(tf.make_tensor_proto([[1.0]]))
    write_records(folder / "assets.extra", logs)


if __name__ == "__main__":
    for name in ("model", "words", "unruly", "rigid"):
        shutil.rmtree(MODEL.with_name(name), ignore_errors=True)
    write_rigid()
    write_unruly()
    for version in (1, 2):
        write_words(version)
        with tf.Graph().as_default(), v1.Session() as session:
            builder = v1.saved_model.Builder(str(MODEL / str(version)))
            defs = signatures(version)
            session.run(v1.global_variables_initializer())
            builder.add_meta_graph_and_variables(session, ["serve"], defs, strip_default_attrs=True)
            builder.save()
    write_warmup(MODEL / "2" / "assets.extra")
