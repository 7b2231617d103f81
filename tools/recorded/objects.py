"""A module with no signatures, and each way in which its functions and attributes are used."""

# TensorFlow has no type stubs.
# mypy: allow-subclassing-any, allow-untyped-decorators

import collections
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Pair = collections.namedtuple("Pair", ["low", "high"])
ROWS, SCALAR, WORDS = tf.TensorSpec([None, 2]), tf.TensorSpec([]), tf.TensorSpec([None], tf.string)


class Masked(tf.experimental.ExtensionType):
    __name__ = "recorded.Masked"
    values: tf.Tensor
    mask: tf.Tensor


class Layer(tf.Module):
    def __init__(self, scale: float) -> None:
        # All have one name, so that only their place tells them apart.
        self.scale = tf.Variable(scale, name="scale")

    @tf.function(input_signature=[ROWS])
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x * self.scale

    @tf.function(input_signature=[SCALAR])
    def grow(self, by: tf.Tensor) -> None:
        self.scale.assign_add(by)


class Words(tf.Module):
    def __init__(self) -> None:
        Path("words.txt").write_text("clay\nglaze\n")
        self.file = tf.saved_model.Asset("words.txt")
        self.listed = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(self.file, tf.string, -2, tf.int64, -1), -1
        )
        entries = tf.lookup.KeyValueTensorInitializer(["kiln"], np.array([7], np.int64))
        self.fixed = tf.lookup.StaticHashTable(entries, -1, experimental_is_anonymous=True)
        self.learned = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1, experimental_is_anonymous=True)
        self.learned.insert(["clay"], np.array([5], np.int64))

    @tf.function(input_signature=[WORDS])
    def find(self, words: tf.Tensor) -> list[tf.Tensor]:
        return [table.lookup(words) for table in (self.listed, self.fixed, self.learned)]

    @tf.function(input_signature=[WORDS, tf.TensorSpec([None], tf.int64)])
    def learn(self, words: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        self.learned.insert(words, ids)
        return self.learned.size()

    @tf.function(input_signature=[])
    def text(self) -> tf.Tensor:
        return tf.io.read_file(self.file)


class Network(tf.Module):
    def __init__(self) -> None:
        self.layers = [Layer(2.0), Layer(3.0)]
        self.heads = {"with.dot": Layer(5.0), "pair": (tf.Variable([1, 2], trainable=False), Layer(7.0))}
        self.words = Words()
        self.offset = tf.constant([0.5, -0.5])
        self.bias = tf.Variable([10.0, 20.0], name="bias")
        self.itself = self

    @tf.function
    def __call__(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        y = self.layers[1](self.layers[0](x)) + self.offset + self.bias
        return -y if training else y

    @tf.function(input_signature=[ROWS])
    def serve(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": self(x)}

    @tf.function(input_signature=[SCALAR])
    def run(self, x: tf.Tensor) -> tf.Tensor:
        return x + 1

    @tf.function
    def nested(self, inputs: dict[str, Any], pair: Pair) -> Any:
        first, second = inputs["b"]
        return {"z": (first - second, None), "a": [Pair(pair.high, pair.low), inputs["a"] * inputs["times"]]}

    @tf.function
    def combine(self, x: tf.Tensor, how: str = "sum", *others: tf.Tensor, axis: int | None = None, **extra: Any) -> Any:
        reduce = {"sum": tf.reduce_sum, "max": tf.reduce_max}[how]
        return reduce(x, axis) - sum((i + 1) * it for i, it in enumerate(others)) + extra.get("shift", 0.0)

    @tf.function
    def halve(self, x: tf.Tensor) -> tf.Tensor:
        return x // 2 if x.dtype.is_integer else x / 2

    @tf.function(input_signature=[SCALAR, SCALAR])
    def scaled(self, x: tf.Tensor, factor: Any = 4.0) -> tf.Tensor:
        return x * factor

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None, None], tf.int32), tf.SparseTensorSpec([None, 3])])
    def composite(self, ragged: tf.RaggedTensor, sparse: tf.SparseTensor) -> Any:
        return tf.sparse.transpose(sparse), ragged * 2, tf.reduce_sum(ragged, axis=2)

    @tf.function(input_signature=[ROWS])
    def masked(self, x: tf.Tensor) -> Masked:
        return Masked(x, x > 2)

    @tf.function(input_signature=[tf.TensorSpec([2], tf.int32)], jit_compile=True)
    def draw(self, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([3], seed)


def network() -> Network:
    module = Network()
    for training in (False, True):
        module.__call__.get_concrete_function(ROWS, training)
    module.nested.get_concrete_function({"b": [SCALAR, SCALAR], "a": ROWS, "times": 3}, Pair(SCALAR, WORDS))
    module.combine.get_concrete_function(ROWS)
    module.combine.get_concrete_function(ROWS, "max", axis=1)
    module.combine.get_concrete_function(ROWS, "sum", SCALAR, SCALAR, shift=SCALAR)
    for dtype in (tf.int32, tf.float32, tf.float64):
        module.halve.get_concrete_function(tf.TensorSpec(None, dtype))
    module.concrete = tf.function(lambda x, times: x * times + module.bias).get_concrete_function(SCALAR, 3.0)
    return module


X = "f32([[1, 2], [3, 4]])"
STATE = [
    f"model({X})",
    "model.bias.numpy()",
    "[layer.scale.numpy() for layer in model.layers]",
    "model.words.find(['clay', 'glaze', 'kiln'])",
    "model.words.learn(['kiln'], [9])",
    "model.words.find(['kiln'])",
    "model.words.text()",
    "model.layers[0].grow(1.0)",
    "model.layers[0].scale.numpy()",
    f"model({X})",
]


def objects(folder: Path) -> list[str]:
    tf.saved_model.save(network(), str(folder), signatures={})
    inputs = f"{{'a': {X}, 'b': [f32(5), f32(2)], 'times': %d}}, namedtuple('Pair', 'low high')(f32(1), ['w'])"
    return [
        *STATE,
        f"model({X}, training=False)",
        f"model({X}, True)",
        f"model(training=True, x={X})",
        "model([[1, 2]])",
        f"model({X}, training=None)",
        f"model({X}, mask=None)",
        f"model({X}, x={X})",
        "model(f32([1, 2]))",
        "model()",
        f"model.serve({X})",
        "root.run(2.0)",
        f"model.itself.itself.layers[1]({X})",
        f"model.heads['with.dot']({X})",
        f"model.heads['pair'][1].__call__(x={X})",
        "model.heads['pair'][0].numpy()",
        "[len(model.layers), sorted(model.heads), model.heads['pair'][0].trainable, model.bias.trainable]",
        "[model.bias.name, list(model.bias.shape), callable(model.layers[0]), callable(model.words)]",
        "model.nothing",
        "model.words(1.0)",
        f"model.nested({inputs % 3})",
        f"model.nested({inputs % 4})",
        f"model.combine({X})",
        f"model.combine({X}, 'max', axis=1)",
        f"model.combine({X}, how='max')",
        f"model.combine({X}, 'sum', f32(1), f32(10), shift=f32(100))",
        "model.halve(i32([5]))",
        "model.halve(f32([5]))",
        "model.halve(np.float64([5]))",
        "model.halve(5)",
        "model.halve([5.0, 1])",
        "model.halve('five')",
        "model.scaled(2.0)",
        "model.scaled(2.0, factor=5)",
        "model.concrete(constant(f32(2)))",
        "model.composite(Ragged(i32([1, 2, 3]), [[0, 2, 2], [0, 1, 3]]), Sparse([[0, 2]], f32([4]), [2, 3]))",
        f"[model.masked({X}).values, model.masked({X}).mask]",
        "model.draw([1, 2])",
        "model.bias.assign([1.0, 2.0]).numpy()",
        "model.bias.assign([1.0, 2.0, 3.0])",
        f"model({X})",
    ]


def saved_again(folder: Path) -> list[str]:
    """The same module, loaded and saved once more. Its tables are then made and saved by functions."""
    whole, part = network(), tf.Module()
    part.layers, part.words, part.bias, part.__call__ = whole.layers, whole.words, whole.bias, whole.__call__
    tf.saved_model.save(part, "first", signatures={})
    loaded = tf.saved_model.load("first")
    signature = tf.function(lambda x: {"y": loaded(x)}, input_signature=[ROWS])
    tf.saved_model.save(loaded, str(folder), signature)
    return [*STATE, f"model.signatures['serving_default'](constant({X}))"]
