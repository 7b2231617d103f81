"""Tier "core": pure tensor graphs, the ones the benchmark times."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from builder import Spec
from entry import Arrays
from materials import (
    PROSE,
    SENTENCES,
    application,
    export_function,
    export_keras,
    export_pretrained,
    normal,
    photos,
    randomize,
    tokens,
)

Tensors = dict[str, tf.Tensor]
OWN = "written for this zoo"


def mlp(folder: Path) -> Spec:
    """Small tabular net at batch 1: measures the overhead of a call."""
    hidden = [layers.Dense(64, "relu"), layers.Dense(64, "relu")]
    model = keras.Sequential([keras.Input((32,), name="features"), *hidden, layers.Dense(4, "softmax")])
    randomize(model)
    export_keras(model, folder)
    return Spec([{"features": normal(1, 1, 32)}, {"features": normal(2, 37, 32)}], OWN, flops=12800)


def resnet50(folder: Path) -> Spec:
    """ResNet-50 with its trained weights, on a photo of a cat."""
    from transformers import TFResNetForImageClassification

    export_pretrained(TFResNetForImageClassification.from_pretrained("microsoft/resnet-50"), folder)
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    scaled = (photos(224) / 255 - mean) / deviation
    pixels = np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))
    return Spec(
        [{"inputs": pixels[:1]}, {"inputs": pixels[1:]}],
        "microsoft/resnet-50 (Apache-2.0); photos from scikit-image",
        flops=8.2e9,
        sane=lambda outputs: 281 <= int(outputs["logits"].argmax()) <= 285,  # ImageNet's house cats
    )


def mobilenet_v2(folder: Path) -> Spec:
    """MobileNetV2: depthwise convolutions."""
    return application(folder, "MobileNetV2", 224, 0.60e9, pixels=(-1, 1))


def efficientnet_b0(folder: Path) -> Spec:
    """EfficientNet-B0: swish and squeeze-and-excite."""
    return application(folder, "EfficientNetB0", 224, 0.78e9, pixels=(0, 255))


def minilm(folder: Path) -> Spec:
    """MiniLM sentence encoder with its trained weights, 128 tokens."""
    from transformers import TFAutoModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    export_pretrained(TFAutoModel.from_pretrained(name), folder)
    inputs = [tokens(name, [PROSE], 128), tokens(name, SENTENCES, 13)]
    return Spec(inputs, f"{name} (Apache-2.0)", flops=2.87e9)


def distilgpt2(folder: Path) -> Spec:
    """DistilGPT2 with its trained weights: one forward pass over 64 tokens."""
    from transformers import TFAutoModelForCausalLM

    name = "distilbert/distilgpt2"
    export_pretrained(TFAutoModelForCausalLM.from_pretrained(name), folder)
    inputs = [tokens(name, [PROSE], 64), tokens(name, SENTENCES, 9)]
    return Spec(inputs, f"{name} (Apache-2.0)", flops=10.5e9)


def lstm(folder: Path) -> Spec:
    """Two Keras LSTM layers over 100 steps: While loops and tensor lists."""
    recurrent = [layers.LSTM(256, return_sequences=True), layers.LSTM(256)]
    model = keras.Sequential([keras.Input((None, 64), name="series"), *recurrent, layers.Dense(16)])
    randomize(model)
    export_keras(model, folder)
    return Spec([{"series": normal(1, 1, 100, 64)}, {"series": normal(2, 5, 17, 64)}], OWN, flops=170e6)


def fusion(folder: Path) -> Spec:
    """An elementwise chain, layer norm and softmax over 4096 x 1024 values."""
    gain, offset = tf.Variable(1 + 0.2 * normal(3, 1024)), tf.Variable(0.2 * normal(4, 1024))

    def serve(x: tf.Tensor, y: tf.Tensor) -> Tensors:
        h = tf.nn.gelu(x + offset, approximate=True) * tf.sigmoid(y) + 0.1 * tf.sqrt(x * x + y * y)
        h = tf.clip_by_value(tf.where(y > 0, h, 0.5 * h - x), -2.0, 2.0)
        mean, variance = tf.nn.moments(h, axes=[-1], keepdims=True)
        return {"weights": tf.nn.softmax((h - mean) * tf.math.rsqrt(variance + 1e-5) * gain + offset)}

    rows = tf.TensorSpec([None, 1024])
    export_function(serve, folder, [gain, offset], x=rows, y=rows)
    return Spec([{"x": normal(n, n, 1024), "y": normal(n + 1, n, 1024)} for n in (4096, 33)], OWN)


def nbody(folder: Path) -> Spec:
    """Gravity between 512 bodies for 20 steps: a While loop of broadcasts and reductions."""

    def serve(position: tf.Tensor, velocity: tf.Tensor, mass: tf.Tensor, steps: tf.Tensor) -> Tensors:
        for _ in tf.range(steps):
            offset = position[None] - position[:, None]
            inverse = tf.math.rsqrt(tf.reduce_sum(offset * offset, -1) + 0.05)
            velocity += 0.05 * tf.reduce_sum(offset * (mass * inverse * inverse * inverse)[..., None], 1)
            position += 0.05 * velocity
        return {"final_position": position, "final_velocity": velocity}

    def bodies(n: int, steps: int) -> Arrays:
        motion = {"position": normal(1, n, 3), "velocity": 0.3 * normal(2, n, 3)}
        return motion | {"mass": np.abs(normal(3, n)) / n, "steps": np.array(steps, np.int32)}

    vectors, count = tf.TensorSpec([None, 3]), tf.TensorSpec([], tf.int32)
    export_function(serve, folder, position=vectors, velocity=vectors, mass=tf.TensorSpec([None]), steps=count)
    return Spec([bodies(512, 20), bodies(61, 7)], OWN)


def labelled(seed: int, *batch: int) -> Arrays:
    labels = np.random.default_rng(seed).integers(0, 10, batch, dtype=np.int32)
    return {"images": normal(seed, *batch, 28, 28, 1), "labels": labels}


def trainer() -> tuple[Callable[[tf.Tensor, tf.Tensor], Tensors], list[tf.Variable]]:
    """One Adam step on a small convnet, and its variables as they are a few steps into training."""
    stack = [layers.Conv2D(16, 3, activation="relu"), layers.MaxPool2D()]
    stack += [layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten()]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack, layers.Dense(64, "relu"), layers.Dense(10)])
    randomize(model)
    optimizer = keras.optimizers.Adam(1e-3, epsilon=1e-4)

    def step(images: tf.Tensor, labels: tf.Tensor) -> Tensors:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images)))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        norms = tf.stack([tf.norm(gradient) for gradient in gradients])
        return {"loss": loss, "gradient_norms": norms, "first_kernel": tf.identity(stack[0].kernel)}

    for seed in range(10, 13):
        step(**labelled(seed, 32))
    return step, [variable.value for variable in model.variables + optimizer.variables]


def train_step(folder: Path) -> Spec:
    """One Adam step on a small convnet at batch 32; every call updates the variables in place."""
    step, variables = trainer()
    images, labels = tf.TensorSpec([None, 28, 28, 1]), tf.TensorSpec([None], tf.int32)
    export_function(step, folder, variables, images=images, labels=labels)
    return Spec([labelled(1, 32), labelled(2, 5)], OWN, calls=5)


RECIPES = [mlp, resnet50, mobilenet_v2, efficientnet_b0, minilm, distilgpt2, lstm, fusion, nbody, train_step]
