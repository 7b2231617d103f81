"""Tier "types": number types other than float32, and two shapes of work that float32 models do not show.

An entry named *_float32 is the twin of those that share its prefix: the same weights before they were narrowed.
"""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from builder import Spec
from materials import export_function, export_keras, normal, randomize
from recipes_core import OWN, Tensors

FLOAT64 = 1e-11  # rounding stays under 1e-14, and one step taken in float32 costs 1e-8
FLOAT16 = 4e-3  # 4 units in the last place: TensorFlow rounds after every op, and a fused kernel need not
BFLOAT16 = 3e-2  # likewise
INT8 = 2e-2  # activations are rounded to 1/127 of their range, and one that lies near a tie may go either way


def policy(mode: str) -> None:
    """Sets the type of the layers made from now on. Quantised models start as float32."""
    keras.config.set_dtype_policy("float32" if mode.startswith("int") else mode)
    keras.config.set_floatx("float64" if mode == "float64" else "float32")


def finish(model: keras.Model, folder: Path, mode: str, batches: tuple[int, int], **spec: Any) -> Spec:
    """Seeds, quantises and exports a model whose one input is `x`."""
    sets = [normal(n, n, *model.input_shape[1:]).astype(model.inputs[0].dtype) for n in batches]
    randomize(model)
    if mode.startswith("int"):
        model.quantize(mode)
    export_keras(model, folder)
    return Spec([{"x": x} for x in sets], OWN, **spec)


def wide(folder: Path, mode: str, **spec: Any) -> Spec:
    policy(mode)
    hidden = [layers.Dense(1024, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((1024,), name="x"), *hidden, layers.Dense(64)])
    return finish(model, folder, mode, (32, 3), flops=2 * 32 * 1024 * (3 * 1024 + 64), **spec)


def wide_float32(folder: Path) -> Spec:
    """MLP of width 1024 at batch 32."""
    return wide(folder, "float32")


def wide_int8(folder: Path) -> Spec:
    """The MLP after Keras's quantize("int8"): int8 weights, and activations quantised on the fly."""
    return wide(folder, "int8", tolerance=INT8)


def wide_float64(folder: Path) -> Spec:
    """The MLP in float64."""
    return wide(folder, "float64", tolerance=FLOAT64)


def decode(folder: Path, mode: str, **spec: Any) -> Spec:
    policy(mode)
    x = start = keras.Input((1024,), name="x")
    for _ in range(3):
        scaled = layers.RMSNormalization()(x)
        gate, up = (layers.Dense(2816, activation, use_bias=False)(scaled) for activation in ("silu", None))
        x = layers.Add()([x, layers.Dense(1024, use_bias=False)(layers.Multiply()([gate, up]))])
    model = keras.Model(start, layers.Activation(None, dtype="float32")(x))
    return finish(model, folder, mode, (1, 4), flops=2 * 9 * 1024 * 2816, **spec)


def decode_float32(folder: Path) -> Spec:
    """Three gated feed-forward blocks of a language model at batch 1: 104 MB of weights, bound by memory."""
    return decode(folder, "float32")


def decode_int4(folder: Path) -> Spec:
    """The blocks after Keras's quantize("int4"): two weights to a byte."""
    return decode(folder, "int4")  # only the weights are rounded, once, so float32's tolerance holds


def decode_bfloat16(folder: Path) -> Spec:
    """The blocks under mixed_bfloat16: float32 variables, cast in every call."""
    return decode(folder, "mixed_bfloat16", tolerance=BFLOAT16)


def convnet(mode: str) -> keras.Model:
    policy(mode)
    stack = [layers.Conv2D(width, 3, step, "same", activation="relu") for width in (32, 64, 128) for step in (2, 1)]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(10), layers.Activation(None, dtype=keras.config.floatx())]
    return keras.Sequential([keras.Input((64, 64, 3), name="x"), *stack, *head])


CNN_FLOPS = 4 * 2 * 9 * (1024 * 32 * (3 + 32) + 256 * 64 * (32 + 64) + 64 * 128 * (64 + 128))


def cnn_float32(folder: Path) -> Spec:
    """Six 3x3 convolutions on four 64x64 images."""
    return finish(convnet("float32"), folder, "float32", (4, 1), flops=CNN_FLOPS)


def quantize(source: str, folder: Path, samples: list[np.ndarray]) -> None:
    """TensorFlow's own post-training quantiser, with ranges calibrated on `samples`."""
    options = tf.quantization.experimental.QuantizationOptions(signature_keys=["serving_default"])
    calibration = [{"x": x} for x in samples]
    tf.quantization.experimental.quantize_saved_model(
        f"{source}/model", str(folder / "model"), options, representative_dataset=calibration
    )


def cnn_int8(folder: Path) -> Spec:
    """The convnet after TensorFlow's quantiser: int8 convolutions summed in int32."""
    with tempfile.TemporaryDirectory() as scratch:
        spec = finish(convnet("float32"), Path(scratch), "float32", (4, 1), flops=CNN_FLOPS, tolerance=INT8)
        quantize(scratch, folder, [inputs["x"] for inputs in spec.inputs])
    return spec


def cnn_float16(folder: Path) -> Spec:
    """The convnet under mixed_float16."""
    return finish(convnet("mixed_float16"), folder, "mixed_float16", (4, 1), flops=CNN_FLOPS, tolerance=FLOAT16)


def cnn_float64(folder: Path) -> Spec:
    """The convnet in float64."""
    return finish(convnet("float64"), folder, "float64", (4, 1), flops=CNN_FLOPS, tolerance=FLOAT64)


def hash_int64(folder: Path) -> Spec:
    """Crosses two int64 features into buckets: wrapping products, shifts, and remainders of either sign."""

    def serve(a: tf.Tensor, b: tf.Tensor) -> Tensors:
        h = a * 1000003 + b
        for factor in (6364136223846793005, -4658895280553007687):
            h = tf.bitwise.bitwise_xor(h, tf.bitwise.right_shift(h, 31)) * factor
        return {"bucket": (h % 1000000007 + h // 86400 % 7) % 65521}

    export_function(serve, folder, a=tf.TensorSpec([None], tf.int64), b=tf.TensorSpec([None], tf.int64))
    sets = [np.random.default_rng(n).integers(-(2**62), 2**62, (2, n)) for n in (1 << 19, 1001)]
    return Spec([{"a": a, "b": b} for a, b in sets], OWN)


def regnet(folder: Path) -> Spec:
    """A small RegNetX: bottlenecks whose 3x3 convolutions have groups of 8 channels."""

    def unit(x: keras.KerasTensor, width: int, size: int, step: int = 1, groups: int = 1) -> keras.KerasTensor:
        return layers.BatchNormalization()(layers.Conv2D(width, size, step, "same", groups=groups, use_bias=False)(x))

    start = keras.Input((160, 160, 3), name="x")
    x = layers.ReLU()(unit(start, 32, 3, 2))
    for width, step in ((24, 2), (56, 2), (152, 2), (152, 1), (152, 1), (368, 2), (368, 1), (368, 1)):
        y = layers.ReLU()(unit(layers.ReLU()(unit(x, width, 1)), width, 3, step, width // 8))
        x = layers.ReLU()(unit(y, width, 1) + (x if step == 1 else unit(x, width, 1, step)))
    model = keras.Model(start, layers.Dense(100)(layers.GlobalAveragePooling2D()(x)))
    randomize(model, normal(0, 2, 160, 160, 3))
    export_keras(model, folder)
    return Spec([{"x": normal(n, n, 160, 160, 3)} for n in (1, 3)], OWN)


def sparse_adagrad(folder: Path) -> Spec:
    """An Adagrad step on 32 rows of a 1M x 32 table: a call should cost the rows, not the table."""
    table, sums = tf.Variable(normal(0, 1000000, 32)), tf.Variable(tf.fill([1000000, 32], 0.1))

    def serve(ids: tf.Tensor, targets: tf.Tensor) -> Tensors:
        error = tf.gather(table, ids) - targets
        tf.raw_ops.ResourceSparseApplyAdagradV2(
            var=table.handle, accum=sums.handle, lr=0.1, epsilon=1e-7, grad=error, indices=ids
        )
        return {"loss": tf.reduce_mean(error**2), "rows": tf.gather(table, ids), "sums": tf.gather(sums, ids)}

    specs = {"ids": tf.TensorSpec([None], tf.int32), "targets": tf.TensorSpec([None, 32])}
    export_function(serve, folder, [table, sums], **specs)
    ids = {n: np.random.default_rng(n).choice(1000000, n, replace=False).astype(np.int32) for n in (32, 5)}
    return Spec([{"ids": ids[n], "targets": normal(n, n, 32)} for n in ids], OWN, calls=5)


RECIPES = [wide_float32, wide_int8, wide_float64, decode_float32, decode_int4, decode_bfloat16]
RECIPES += [cnn_float32, cnn_int8, cnn_float16, cnn_float64, hash_int64, regnet, sparse_adagrad]
