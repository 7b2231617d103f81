"""What training inside a model needs: saving and restoring, summaries, and gradients through lists."""

# TensorFlow has no type stubs.
# mypy: allow-subclassing-any, allow-untyped-decorators

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import list_ops

PATH, VECTOR = tf.TensorSpec([], tf.string), tf.TensorSpec([None])


class Tuned(tf.Module):
    def __init__(self) -> None:
        self.kernel = tf.Variable([[1.0, 2.0], [3.0, 4.0]], name="kernel")
        self.steps = tf.Variable(0, dtype=tf.int64, name="steps")
        self.label = tf.Variable(["new", ""], name="label")
        self.writer = tf.summary.create_file_writer("logs", experimental_trackable=True)

    def state(self) -> list[tf.Variable]:
        return [self.kernel, self.steps, self.label]

    @tf.function(input_signature=[tf.TensorSpec([])])
    def train(self, by: tf.Tensor) -> dict[str, tf.Tensor]:
        self.kernel.assign_add(tf.fill([2, 2], by))
        self.label.assign(["trained", "once"])
        with self.writer.as_default():
            tf.summary.write("by", by, step=self.steps)
            tf.summary.flush(self.writer)
        return {"steps": self.steps.assign_add(1)}

    @tf.function(input_signature=[PATH])
    def save(self, path: tf.Tensor) -> dict[str, tf.Tensor]:
        names, values = [it.name for it in self.state()], [it.read_value() for it in self.state()]
        tf.raw_ops.Save(filename=path, tensor_names=names, data=values)
        return {"saved": tf.constant(True)}

    @tf.function(input_signature=[PATH])
    def restore(self, path: tf.Tensor) -> dict[str, tf.Tensor]:
        read = {it.name: tf.raw_ops.Restore(file_pattern=path, tensor_name=it.name, dt=it.dtype) for it in self.state()}
        return {it.name[:-2]: it.assign(read[it.name]) for it in self.state()}

    @tf.function(input_signature=[PATH])
    def in_slices(self, path: tf.Tensor) -> tf.Tensor:
        halves, slices = [self.kernel[:1], self.kernel[1:]], ["2 2 0,1:-", "2 2 1,1:-"]
        saved = tf.raw_ops.SaveSlices(filename=path, tensor_names=["k", "k"], shapes_and_slices=slices, data=halves)
        with tf.control_dependencies([saved]):
            return tf.raw_ops.RestoreSlice(
                file_pattern=path, tensor_name="k", shape_and_slice="2 2 -:1,1", dt=tf.float32
            )

    @tf.function(input_signature=[PATH])
    def write(self, prefix: tf.Tensor) -> None:
        tf.train.Checkpoint(kernel=self.kernel).write(prefix)

    @tf.function(input_signature=[PATH])
    def read(self, prefix: tf.Tensor) -> tf.Tensor:
        names = ["kernel/.ATTRIBUTES/VARIABLE_VALUE"]
        return self.kernel.assign(
            tf.raw_ops.RestoreV2(prefix=prefix, tensor_names=names, shape_and_slices=[""], dtypes=[tf.float32])[0]
        )

    @tf.function(input_signature=[PATH])
    def note(self, path: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.io.write_file(path, "fired")]):
            return tf.io.read_file(path)

    @tf.function(input_signature=[VECTOR])
    def summaries(self, x: tf.Tensor) -> tf.Tensor:
        raw = tf.raw_ops
        parts = [raw.ScalarSummary(tags="first", values=x[0]), raw.HistogramSummary(tag="all", values=x)]
        parts += [raw.TensorSummaryV2(tag="x", tensor=x, serialized_summary_metadata=b"\x12\x01x")]
        parts += [raw.AudioSummaryV2(tag="sound", tensor=x[None] / 2, sample_rate=8000.0)]
        return raw.MergeSummary(inputs=parts)

    @tf.function(input_signature=[tf.TensorSpec([2, 2])])
    def picture(self, x: tf.Tensor) -> tf.Tensor:
        """The pixels of an image's summary, whose file comes after 21 bytes of tag and sizes."""
        summary = tf.raw_ops.ImageSummary(tag="i", tensor=x[None, :, :, None], max_images=1)
        return tf.io.decode_png(tf.strings.substr(summary, 21, 1000))

    @tf.function(input_signature=[VECTOR, tf.TensorSpec([None], tf.int64)])
    def ragged_gradient(self, values: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(values)
            rows = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
            spec = tf.RaggedTensorSpec([None], ragged_rank=0)
            scaled = tf.map_fn(lambda row: row * tf.reduce_sum(row), rows, fn_output_signature=spec)
            loss = tf.reduce_sum(scaled.flat_values**2)
        return tape.gradient(loss, values)

    @tf.function(input_signature=[VECTOR])
    def moved_lists(self, x: tf.Tensor) -> Any:
        a, b, c = (list_ops.tensor_list_from_tensor(it, []) for it in (x, -x[1:], x[:1]))
        grid = tf.reshape(tf.stack([tf.stack([a, b]), tf.tile(tf.reshape(c, [1]), [2]), tf.fill([2], b)]), [2, 3])
        column = tf.gather(grid[::-1], [2, 1], axis=1)[:, 1]
        chosen = tf.where([True, False], column, tf.broadcast_to(a, [2]))
        longer = list_ops.tensor_list_push_back_batch(chosen, [7.0, 8.0])
        joined = list_ops.tensor_list_concat_lists(longer, column, tf.float32)
        return [list_ops.tensor_list_stack(it, tf.float32) for it in tf.unstack(joined, 2)], tf.size(grid, tf.int64)

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def vectorized_loop(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.vectorized_map(lambda row: tf.scan(lambda total, x: 2 * total + x, row), rows)


def tuning(folder: Path) -> list[str]:
    module = Tuned()
    tf.saved_model.save(module, str(folder), {name: getattr(module, name) for name in ("train", "save", "restore")})
    # In the model's folder, for Tensorkiln to read what TensorFlow wrote.
    module.train(10.0)
    module.save(str(folder / "trained.ckpt"))
    tf.train.Checkpoint(module).write(str(folder / "trained"))
    return [
        "model.signatures['train'](by=constant(f32(1)))",
        "model.save(scratch + '/first')",
        "model.write(scratch + '/second')",
        "model.train(2.0)",
        "model.restore(scratch + '/first')",
        "model.restore(scratch + '/none')",
        "model.train(3.0)",
        "model.in_slices(scratch + '/slices')",
        "model.read(scratch + '/second')",
        "model.note(scratch + '/notes/first')",
        "model.summaries([1.5, -2, 0, 1.5, 1e6])",
        "model.summaries([1.0, float('nan')])",
        "model.picture([[0, 1], [2, 7]])",
        "model.picture([[-3, 1], [2, float('inf')]])",
        "model.ragged_gradient([1, 2, 3, 4], [0, 3, 3, 4])",
        "model.moved_lists([1, 2, 3])",
        "model.vectorized_loop([[1, 2], [3, 4], [5, 6]])",
    ]
