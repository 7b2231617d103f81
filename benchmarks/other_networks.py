#!/usr/bin/env python3
"""Exports networks that are not in the zoo, with seeded weights, as entries that zoo/bench.py can time.

Each stresses something that the zoo's networks lack. Needs the packages of zoo/requirements.txt.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).parent / "zoo"))

from builder import Spec, build
from materials import export_function, normal

Network = tuple[Callable[[Any], Any], Any, NDArray[Any]]
"""A function of one tensor, the object that holds its weights, and an input."""


def of_keras(model: Any, sample: NDArray[Any]) -> Network:
    # One pass in training mode gives each batch norm its input's statistics, so that values neither vanish nor grow.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.concatenate([sample, normal(2, 3, *sample.shape[1:])]), training=True)
    return lambda x: model(x, training=False), model, sample


def application(name: str, size: int, last_layer: str | None = None) -> Callable[[], Network]:
    def make() -> Network:
        model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(size, size, 3))
        if last_layer:
            model = keras.Model(model.input, model.get_layer(last_layer).output)
        return of_keras(model, normal(1, 1, size, size, 3))

    return make


def unet() -> Network:
    """Transposed convolutions, concatenations and odd channel counts."""
    x = image = keras.Input((128, 128, 3))
    skips = []
    for channels in (21, 42, 84):
        x = layers.Conv2D(channels, 3, padding="same", activation="relu")(x)
        skips.append(x := layers.Conv2D(channels, 3, padding="same", activation="relu")(x))
        x = layers.MaxPooling2D()(x)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 3, strides=2, padding="same", activation="relu")(x)
        x = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(layers.Concatenate()([x, skip]))
    return of_keras(keras.Model(image, layers.Conv2D(5, 1)(x)), normal(1, 1, 128, 128, 3))


def temporal() -> Network:
    """Dilated one-dimensional convolutions, and long depthwise ones."""
    signal = keras.Input((1000, 40))
    x = layers.Conv1D(144, 5, strides=2, padding="same")(signal)
    for dilation in (1, 2, 4, 8):
        y = layers.Conv1D(144, 3, dilation_rate=dilation, padding="causal", activation="relu")(x)
        y = layers.DepthwiseConv1D(31, padding="same")(y)
        x = layers.LayerNormalization()(x + layers.Conv1D(144, 1, activation="swish")(y))
    return of_keras(keras.Model(signal, x), normal(1, 1, 1000, 40))


def large_kernels() -> Network:
    """Blocks like ConvNeXt's: 7x7 depthwise filters, layer norm and GELU."""
    x = image = keras.Input((224, 224, 3))
    for channels, patch in ((64, 4), (128, 2), (256, 2)):
        x = layers.LayerNormalization()(layers.Conv2D(channels, patch, strides=patch)(x))
        for _ in range(2):
            y = layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(x))
            x = x + layers.Dense(channels)(layers.Dense(4 * channels, "gelu")(y))
    return of_keras(keras.Model(image, x), normal(1, 1, 224, 224, 3))


def vit() -> Network:
    from transformers import TFViTModel, ViTConfig

    model = TFViTModel(ViTConfig(hidden_size=192, num_hidden_layers=6, num_attention_heads=3, intermediate_size=768))
    return lambda x: model(x).last_hidden_state, model, normal(1, 1, 3, 224, 224)


def t5_encoder() -> Network:
    from transformers import T5Config, TFT5EncoderModel

    model = TFT5EncoderModel(T5Config(vocab_size=1000, num_layers=3))
    tokens = np.random.default_rng(0).integers(1000, size=(1, 50), dtype=np.int32)
    return lambda x: model(x).last_hidden_state, model, tokens


NETWORKS = {
    "densenet121": application("DenseNet121", 224),
    # With random weights, its later layers amplify rounding until no runtime agrees with TensorFlow.
    "inception_v3": application("InceptionV3", 299, "mixed5"),
    "mobilenet_v3": application("MobileNetV3Small", 224),
    "unet": unet,
    "temporal": temporal,
    "large_kernels": large_kernels,
    "vit": vit,
    "t5_encoder": t5_encoder,
}


def recipe(name: str) -> Callable[[Path], Spec]:
    def export(folder: Path) -> Spec:
        keras.utils.set_random_seed(0)
        function, model, sample = NETWORKS[name]()
        function(tf.constant(sample))  # A transformers model makes its weights in its first call.
        weights = [weight if isinstance(weight, tf.Variable) else weight.value for weight in model.variables]
        batch = tf.TensorSpec((None, *sample.shape[1:]), sample.dtype)
        export_function(lambda x: {"y": function(x)}, folder, weights, x=batch)
        return Spec([{"x": sample}], "benchmarks/other_networks.py, seeded weights")

    return export


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(NETWORKS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NETWORKS):
        parser.error(f"no such network: {', '.join(sorted(unknown))}")
    built = [build(recipe(name), "core", options.folder / name) for name in options.names or NETWORKS]
    return int(not all(built))


if __name__ == "__main__":
    sys.exit(main())
