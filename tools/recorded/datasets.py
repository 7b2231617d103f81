"""Datasets inside a call and in a table's initialiser, and an iterator that is saved with a model."""

# TensorFlow has no type stubs.
# mypy: allow-subclassing-any, allow-untyped-decorators

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.compat import v1
from tensorflow.python.ops import lookup_ops

Dataset: TypeAlias = tf.data.Dataset
NUMBERS = tf.TensorSpec([None], tf.int64)


def everything(dataset: Dataset) -> Any:
    return dataset.batch(1000).get_single_element()


def in_memory(module: tf.Module) -> dict[str, Callable[[Dataset], Any]]:
    """What each makes of a dataset of numbers."""

    def looped(numbers: Dataset) -> tf.Tensor:
        total = tf.constant(0, tf.int64)
        for number in numbers:
            total = 2 * total + number
        for number in iter(numbers):
            total -= number
        return total

    def stepped(numbers: Dataset) -> list[tf.Tensor]:
        iterator = iter(numbers)
        return [next(iterator), next(iterator), iterator.get_next_as_optional().has_value()]

    def sizes(numbers: Dataset) -> list[tf.Tensor]:
        twice = numbers.concatenate(numbers).batch(4).skip(1).map(tf.size)
        others = [numbers.repeat(), numbers.filter(lambda x: x > 1), numbers.window(2, 2), numbers.shard(3, 1)]
        return [it.cardinality() for it in [twice, Dataset.zip(numbers, numbers.repeat(2)).take(4), *others]]

    def counts(x: tf.Tensor) -> Dataset:
        return Dataset.range(10 * x, 11 * x)

    def padded(numbers: Dataset) -> Any:
        grids = numbers.map(lambda x: (tf.fill([x % 3, 2], x), tf.strings.as_string(tf.range(x))))
        return grids.padded_batch(100, ([None, 3], [None]), (tf.constant(-1, tf.int64), "-")).get_single_element()

    def bucketed(numbers: Dataset) -> tf.Tensor:
        buckets = numbers.map(tf.range).bucket_by_sequence_length(lambda x: tf.shape(x)[0], [3], [2, 2])
        return everything(buckets.map(tf.shape))

    return {
        "mapped": lambda it: everything(it.map(lambda x: x * module.factor, num_parallel_calls=2).cache().prefetch(1)),
        "filtered": lambda it: everything(it.enumerate().filter(lambda i, x: x > i).skip(1)),
        "repeated": lambda it: everything(it.repeat().take(8).concatenate(Dataset.range(9, 0, -4)).shard(2, 1)),
        "rebatched": lambda it: everything(it.batch(2, drop_remainder=True).unbatch().unique()),
        "regrouped": lambda it: everything(it.batch(2).rebatch([3, 1]).map(tf.reduce_sum)),
        "regrouped_evenly": lambda it: everything(it.batch(2).rebatch(3, drop_remainder=True)),
        "chosen": lambda it: everything(
            Dataset.choose_from_datasets([it, counts(tf.constant(1, tf.int64))], it.map(lambda x: x % 2))
        ),
        "sampled": lambda it: everything(Dataset.sample_from_datasets([it, Dataset.range(20, 24)], [0.4, 0.6], seed=3)),
        "random": lambda it: everything(Dataset.random(4).take(2).repeat(2)),
        "ever_new": lambda it: everything(Dataset.random(4, rerandomize_each_iteration=True).take(2).repeat(2)),
        "flattened": lambda it: everything(it.flat_map(counts).take_while(lambda x: x < 52)),
        "interleaved": lambda it: everything(it.interleave(counts, 2, 2)),
        "side_by_side": lambda it: everything(it.interleave(counts, 3, num_parallel_calls=2)),
        "windows": lambda it: everything(it.window(3, 2, 2).flat_map(lambda w: w.batch(3)).map(tf.reduce_sum)),
        "scanned": lambda it: everything(it.scan(tf.constant(1, tf.int64), lambda s, x: (s + x, s * x))),
        "shuffled": lambda it: everything(it.shuffle(4, seed=5).repeat(2)),
        "shuffled_once": lambda it: everything(it.shuffle(9, seed=5, reshuffle_each_iteration=False).repeat(2)),
        "forgiving": lambda it: everything(it.map(lambda x: 12 // x).ignore_errors()),
        "ragged": lambda it: it.map(tf.range).ragged_batch(100).get_single_element(),
        "counted": lambda it: everything(it.apply(tf.data.experimental.assert_cardinality(7))),
        "listed": lambda it: everything(tf.data.experimental.from_list([(it.cardinality(), "a"), (np.int64(9), "b")])),
        "only": lambda it: it.get_single_element(),
        "looped": looped,
        "stepped": stepped,
        "sizes": sizes,
        "padded": padded,
        "bucketed": bucketed,
    }


def readers(module: tf.Module) -> dict[str, Callable[[], Any]]:
    for name, compression in (("records", ""), ("records.z", "ZLIB")):
        with tf.io.TFRecordWriter(name, compression) as writer:
            for record in (b"clay", b"", b"\xff\n"):
                writer.write(record)
    Path("lines.gz").write_bytes(gzip.compress(b"kiln\r\n\nglaze\nlast", mtime=0))
    Path("table.csv").write_text('a,b,c\n1,"x,\n""y""",2.5\r\n,z,NA\n')
    records, packed, lines, table = map(tf.saved_model.Asset, ["records", "records.z", "lines.gz", "table.csv"])
    Path("stray.csv").write_text('a,1\nb"b,2\nc,5" nail\nd,4\n"e"e",5\nf,"6"\n"g\n""",7\n"h')
    Path("cut.gz").write_bytes(gzip.compress(Path("records").read_bytes(), mtime=0)[:-12])
    stray, cut = map(tf.saved_model.Asset, ["stray.csv", "cut.gz"])
    module.files = [records, packed, lines, table, stray, cut]

    class FromLines(lookup_ops.TableInitializerBase):
        """Makes its dataset when the table is filled, as TensorFlow Transform's does."""

        def initialize(self, table: Any) -> Any:
            entries = tf.data.TextLineDataset(lines.asset_path, "GZIP").enumerate().map(lambda i, word: (word, i))
            return tf.data.experimental.DatasetInitializer(entries).initialize(table)

    module.table = tf.lookup.StaticHashTable(FromLines(tf.string, tf.int64), -1)
    csv = tf.data.experimental.CsvDataset
    return {
        "records": lambda: everything(tf.data.TFRecordDataset(tf.stack([records.asset_path] * 2))),
        "packed": lambda: everything(tf.data.TFRecordDataset(packed.asset_path, "ZLIB")),
        "damaged": lambda: everything(tf.data.TFRecordDataset(table.asset_path)),
        "lines": lambda: everything(tf.data.TextLineDataset(lines.asset_path, "GZIP")),
        "fixed": lambda: everything(tf.data.FixedLengthRecordDataset(table.asset_path, 5, 3, 2)),
        "rows": lambda: everything(csv(table.asset_path, [[7], [""], [0.5]], header=True, na_value="NA")),
        "columns": lambda: everything(csv(table.asset_path, [""], select_cols=[1])),
        "sound_rows": lambda: everything(csv(stray.asset_path, ["", 0]).ignore_errors()),
        "sound_columns": lambda: everything(csv(stray.asset_path, [""], select_cols=[0]).ignore_errors()),
        "cut_short": lambda: everything(tf.data.TFRecordDataset(cut.asset_path, "GZIP").ignore_errors()),
        "looked_up": lambda: module.table.lookup(tf.constant(["glaze", "", "clay"])),
    }


def datasets(folder: Path) -> list[str]:
    module = tf.Module()
    module.factor = tf.Variable(3, dtype=tf.int64)
    of_numbers, of_files = in_memory(module), readers(module)
    for name, use in of_numbers.items():
        setattr(module, name, tf.function(on_slices(use), input_signature=[NUMBERS]))
    for name, read in of_files.items():
        setattr(module, name, tf.function(read, input_signature=[]))
    tf.saved_model.save(module, str(folder), signatures={})
    calls = [f"model.{name}([3, 1, 0, 4, 1, 5, 2])" for name in of_numbers] + [f"model.{name}()" for name in of_files]
    return [
        *calls,
        "model.counted([1])",
        "model.only([4])",
        "model.only([])",
        "model.looped([])",
        "model.repeated([])",
        "model.stepped([1])",
    ]


def on_slices(use: Callable[[Dataset], Any]) -> Callable[[tf.Tensor], Any]:
    return lambda numbers: use(Dataset.from_tensor_slices(numbers))


def iterator(folder: Path) -> list[str]:
    """TensorFlow 1's saver keeps the position of an iterator that only training used."""
    with tf.Graph().as_default(), v1.Session() as session:
        batches = v1.data.make_one_shot_iterator(Dataset.range(5).map(lambda x: x + 1))
        v1.add_to_collection(v1.GraphKeys.SAVEABLE_OBJECTS, tf.data.experimental.make_saveable_from_iterator(batches))
        x, weight = v1.placeholder(tf.float32, []), v1.Variable(2.0)
        session.run([weight.initializer, batches.get_next(name="next")])
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": x * weight})
    # Only the loader of TensorFlow 1 takes such a model.
    return []
