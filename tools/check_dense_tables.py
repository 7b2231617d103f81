"""Checks that TensorFlow and Tensorkiln can use each other's checkpoints of dense hash tables. It needs both.

With a folder as its argument it only exports its model there, as it did for tests/released/tables.
"""

import shutil
import sys
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import tensorkiln


def keys_of(ids: tf.Tensor) -> dict[str, tf.Tensor]:
    """Keys of each kind. The numbers are of both signs, and crowd into few buckets."""
    numbers, words = 16 * ids - 40, tf.as_string(ids)
    return {
        "numbers": numbers,
        "narrow": tf.cast(numbers, tf.int32),
        "words": words,
        "pairs": tf.stack([numbers, ids], 1),
        "phrases": tf.stack([words, words + "!"], 1),
    }


def new_model() -> Any:
    model = tf.Module()
    marks = {"numbers": (-1, -2), "narrow": (-1, -2), "words": ("", "-"), "pairs": ([0, 0], [0, 1])}
    marks["phrases"] = (["", ""], ["-", ""])
    types = {name: keys.dtype for name, keys in keys_of(tf.zeros([0], tf.int64)).items()}
    model.tables = {
        name: tf.lookup.experimental.DenseHashTable(types[name], tf.float32, [-1.0, -1.0], *pair, initial_num_buckets=4)
        for name, pair in marks.items()
    }
    model.tables["plain"] = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [-1.0, -1.0])
    function = tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])

    def each(ids: tf.Tensor) -> list[tuple[str, Any, tf.Tensor]]:
        keys = keys_of(ids)
        return [(name, table, keys.get(name, keys["words"])) for name, table in model.tables.items()]

    def insert(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        for _, table, keys in each(ids):
            table.insert(keys, tf.cast(tf.stack([ids, 2 * ids], 1), tf.float32))
        return {name: table.size() for name, table in model.tables.items()}

    def remove(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        for _, table, keys in each(ids):
            table.remove(keys)
        return {name: table.size() for name, table in model.tables.items()}

    def find(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: table.lookup(keys) for name, table, keys in each(ids)}

    model.insert, model.remove, model.find = function(insert), function(remove), function(find)
    return model


def export(model: Any, folder: str) -> None:
    tf.saved_model.save(model, folder, {name: getattr(model, name) for name in ["insert", "remove", "find"]})


def check(signatures: Any, ids: NDArray[np.int64], present: NDArray[np.int64]) -> None:
    expected = np.where(np.isin(ids, present)[:, None], np.stack([ids, 2 * ids], 1), -1)
    for name, found in signatures["find"](ids=ids).items():
        np.testing.assert_array_equal(found, expected, name)


def main() -> None:
    for count in [0, 1, 3, 4, 50, 3000]:
        with tempfile.TemporaryDirectory() as folder:
            ids = np.random.default_rng(count).permutation(4 * count + 4)
            first, second, third = ids[:count], ids[count : 2 * count], ids[2 * count : 3 * count]
            model = new_model()
            model.insert(first)
            model.remove(first[::3])
            export(model, f"{folder}/theirs")
            present = np.setdiff1d(first, first[::3])

            ours = tensorkiln.load(f"{folder}/theirs")
            check(ours.signatures, ids, present)
            ours.signatures["insert"](ids=second)
            ours.signatures["remove"](ids=second[::2])
            shutil.copytree(f"{folder}/theirs", f"{folder}/ours")
            ours.save_checkpoint(f"{folder}/ours/variables/variables")
            present = np.union1d(present, second[1::2])

            theirs = tf.saved_model.load(f"{folder}/ours")
            check(theirs.signatures, ids, present)
            sizes = theirs.signatures["insert"](ids=third)
            check(theirs.signatures, ids, np.union1d(present, third))
            assert {int(size) for size in sizes.values()} == {len(present) + count}
            print(f"{count} keys: both ways agree")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        export(new_model(), sys.argv[1])
    else:
        main()
