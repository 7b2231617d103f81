"""Writes the small TensorFlow files in tests/fixtures. Needs TensorFlow; the tests do not."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.compat import v1
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.ops.control_flow_switch_case import execute_fn_for_device

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"

WEIGHTS = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
BIAS = np.array([0.5, -0.5], np.float32)


def tf2_model() -> None:
    """A signature for each way in which callers and models meet."""
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    module.bias = tf.Variable(BIAS)
    module.count = tf.Variable(10, dtype=tf.int64)

    def affine(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": x @ module.weights + module.bias}

    def increment(by: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"count": module.count.assign_add(by)}

    def rows(indices: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"rows": tf.gather(module.weights, indices), "weights": module.weights.read_value()}

    def echo(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"text": tf.identity(text)}

    def scale(x: tf.Tensor, factor: tf.Tensor = tf.constant(3.0)) -> dict[str, tf.Tensor]:  # noqa: B008
        return {"scaled": x * factor, "same": tf.identity(x)}

    signatures = {
        "serving_default": (affine, [tf.TensorSpec([None, 3], tf.float32)]),
        "increment": (increment, [tf.TensorSpec([], tf.int64)]),
        "rows": (rows, [tf.TensorSpec([None], tf.int32)]),
        "echo": (echo, [tf.TensorSpec(None, tf.string)]),
        "scale": (scale, [tf.TensorSpec(None, tf.float32), tf.TensorSpec([], tf.float32)]),
    }
    functions = {key: tf.function(function, input_signature=specs) for key, (function, specs) in signatures.items()}
    tf.saved_model.save(module, str(FIXTURES / "tf2"), functions)


def vocabulary_model() -> None:
    """A table that the init op fills from an asset."""
    # The model records the asset's path, so keep that relative.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        words = Path("words.txt")
        words.write_text("clay\nglaze\nkiln\n")
        line = tf.lookup.TextFileIndex
        initializer = tf.lookup.TextFileInitializer(str(words), tf.string, line.WHOLE_LINE, tf.int64, line.LINE_NUMBER)
        module = tf.Module()
        module.table = tf.lookup.StaticHashTable(initializer, -1)
        spec = tf.TensorSpec([None], tf.string)
        lookup = tf.function(lambda words: {"ids": module.table.lookup(words)}, input_signature=[spec])
        tf.saved_model.save(module, str(FIXTURES / "vocabulary"), {"lookup": lookup})


def devices_model() -> None:
    """Signatures that use channels, name devices, or resist compilation."""
    module = tf.Module()
    module.total = tf.Variable([0.0, 0.0])
    pair, count = tf.TensorSpec([2]), tf.TensorSpec([], tf.int32)

    def produce(x: tf.Tensor) -> tf.Tensor:
        tf.Assert(tf.reduce_all(x >= 0), ["negative"])
        xla.send(x, "pairs")
        return x

    def consume() -> tf.Tensor:
        return 2 * xla.recv(tf.float32, "pairs", [2])

    def stream(count: tf.Tensor) -> tf.Tensor:
        total = tf.zeros([2])
        for _ in tf.range(count):
            total += xla.recv(tf.float32, "in", [2])
            xla.send(total, "out")
        return total

    def accumulate(count: tf.Tensor) -> tf.Tensor:
        for _ in tf.range(count):
            xla.send(module.total.assign_add(xla.recv(tf.float32, "in", [2])), "out")
        return count

    def add(x: tf.Tensor) -> tf.Tensor:
        return module.total.assign_add(x)

    def there_and_back(x: tf.Tensor) -> tf.Tensor:
        with tf.device("/device:TPU:0"):
            doubled = 2 * x
        with tf.device("/job:worker/device:TPU:1"):
            shifted = tf.debugging.check_numerics(doubled + 1, "shifted")
        with tf.device("/device:TPU:0"):
            return shifted * doubled

    def loop_across(count: tf.Tensor) -> tf.Tensor:
        x = tf.constant(0)
        for _ in tf.range(count):
            with tf.device("/device:TPU:0"):
                x += 1
            with tf.device("/device:TPU:1"):
                x *= 2
        return x

    def pick() -> tf.Tensor:
        def unsupported() -> tf.Tensor:
            return tf.raw_ops.PyFunc(input=[], token="none", Tout=[tf.int32])[0]

        branches = {"CPU": lambda: tf.constant(10), "GPU": unsupported, "TPU": lambda: tf.constant(30)}
        with tf.device("/device:TPU:0"):
            return execute_fn_for_device(branches, lambda: tf.constant(40))

    def pick_compiled() -> tf.Tensor:
        return tf.function(pick, jit_compile=True)()

    def distinct(x: tf.Tensor) -> tf.Tensor:
        return tf.strings.length(tf.strings.as_string(tf.unique(x).y))

    def sized_by_data(x: tf.Tensor) -> tf.Tensor:
        return tf.ones([tf.cast(tf.reduce_sum(x), tf.int32)])

    specs = {produce: [pair], consume: [], stream: [count], accumulate: [count], add: [pair], there_and_back: [pair]}
    specs |= {loop_across: [count], pick: [], pick_compiled: [], distinct: [pair], sized_by_data: [pair]}
    functions = {function.__name__: tf.function(function, input_signature=spec) for function, spec in specs.items()}
    tf.saved_model.save(module, str(FIXTURES / "devices"), functions)


def tf1_models() -> None:
    """One graph, with reference variables and a partitioned one, in each of TensorFlow 1's forms."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        halves = v1.fixed_size_partitioner(2)
        weights = v1.get_variable("weights", initializer=tf.constant(WEIGHTS), partitioner=halves, use_resource=False)
        bias = v1.get_variable("bias", initializer=BIAS, use_resource=False)
        y = tf.add(tf.matmul(x, weights, name="product"), bias, name="y")
        session.run(v1.global_variables_initializer())

        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        tf.io.write_graph(frozen, str(FIXTURES), "frozen.pb", as_text=False)
        tf.io.write_graph(frozen, str(FIXTURES), "frozen.pbtxt", as_text=True)
        v1.train.Saver().save(session, str(FIXTURES / "training" / "model"), write_state=False)

        # Not in the checkpoint: only the main op gives it a value.
        offset = v1.Variable(100.0, name="offset", collections=[], use_resource=False)
        sparse = v1.sparse_placeholder(tf.float32, name="sparse")
        predict = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": predict({"x": x}, {"y": y}),
            "shifted": predict({"x": x}, {"y": y + offset}),
            "total": predict({"items": sparse}, {"total": tf.reduce_sum(sparse.values)}),
        }
        builder = v1.saved_model.Builder(str(FIXTURES / "tf1"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=offset.initializer)
        builder.add_meta_graph(["serve", "gpu"], {"product": predict({"x": x}, {"y": y.op.inputs[0]})})
        builder.save()


def anonymous_tables() -> None:
    """A table of each kind that has no name, and the same model once it has been loaded and saved again."""
    anonymous = {"default_value": -1, "experimental_is_anonymous": True}
    keys, types = tf.constant(["kiln"]), (tf.string, tf.int64)
    module = tf.Module()
    module.fixed = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(keys, np.array([1], np.int64)), **anonymous
    )
    module.mutable = tf.lookup.experimental.MutableHashTable(*types, **anonymous)
    module.dense = tf.lookup.experimental.DenseHashTable(
        *types, empty_key="", deleted_key="-", initial_num_buckets=4, **anonymous
    )
    module.mutable.insert(keys, np.array([2], np.int64))
    module.dense.insert(keys, np.array([3], np.int64))

    def lookup(word: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"ids": tf.stack([table.lookup(word) for table in (module.fixed, module.mutable, module.dense)])}

    signature = tf.function(lookup, input_signature=[tf.TensorSpec([], tf.string)])
    tf.saved_model.save(module, str(FIXTURES / "anonymous" / "first"), signature)
    loaded = tf.saved_model.load(str(FIXTURES / "anonymous" / "first"))
    tf.saved_model.save(loaded, str(FIXTURES / "anonymous" / "again"), loaded.signatures)


def graph_without_saver() -> None:
    """A .meta file that was exported before the saver was made, with a partitioned variable and a resource."""
    prefix = str(FIXTURES / "no_saver" / "model")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        halves = v1.fixed_size_partitioner(2)
        weights = v1.get_variable("weights", initializer=tf.constant(WEIGHTS), partitioner=halves, use_resource=False)
        tf.add(tf.matmul(x, weights), v1.get_variable("bias", initializer=BIAS, use_resource=True), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.export_meta_graph(f"{prefix}.meta")
        v1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)


def sharded_checkpoint() -> None:
    """Two shards: tensors of several types, and a matrix in four slices of which each shard has two."""
    matrix = np.arange(4 * 100, dtype=np.int32).reshape(4, 100)
    whole = {
        "flags": tf.constant([True, False, True]),
        "halves": tf.constant([1.5, -2.0], tf.float16),
        "misaligned": tf.constant([1e100, -1.0], tf.float64),
        "nothing": tf.zeros([0, 3]),
        "strings": tf.constant([[b"", b"a\0b"], [b"x" * 200, b"\xff"]]),
    }
    shards = [
        [(name, "", tensor) for name, tensor in whole.items()]
        + [("matrix", "4 100 0,1:-", matrix[:1]), ("matrix", "4 100 1,3:70,30", matrix[1:, 70:])],
        [("matrix", "4 100 1,1:0,70", matrix[1:2, :70]), ("matrix", "4 100 2,2:0,70", matrix[2:, :70])],
    ]
    parts = FIXTURES / "sharded" / "parts"
    parts.mkdir(parents=True)
    prefixes = [str(parts / str(index)) for index in range(len(shards))]
    for prefix, shard in zip(prefixes, shards, strict=True):
        names, slices, tensors = map(list, zip(*shard, strict=True))
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=str(FIXTURES / "sharded" / "values"))


def arrays() -> None:
    """The same values in each form that NumPy writes."""
    folder = FIXTURES / "arrays"
    folder.mkdir()
    x = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    np.savez(folder / "plain.npz", x=x)
    np.savez_compressed(folder / "compressed.npz", x=x)
    forms = {"big_endian": x.astype(">f4"), "fortran": np.asfortranarray(x), "float16": x.astype(np.float16)}
    forms |= {"float64": x.astype(np.float64), "uint8": x.astype(np.uint8), "big_endian_int64": x.astype(">i8")}
    for name, array in forms.items():
        np.save(folder / f"{name}.npy", array)
    for major in (1, 2, 3):
        with (folder / f"version{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, x, version=(major, 0))
    text = np.array([["four", "é"], ["", "窯"]])
    np.save(folder / "unicode.npy", text)
    np.save(folder / "unicode_big_endian_fortran.npy", np.asfortranarray(text.astype(">U4")))
    np.save(folder / "bytes.npy", np.char.encode(text, "utf-8"))
    np.save(folder / "pickled.npy", text.astype(object))


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir(parents=True)
    tf2_model()
    vocabulary_model()
    devices_model()
    tf1_models()
    anonymous_tables()
    graph_without_saver()
    sharded_checkpoint()
    arrays()
