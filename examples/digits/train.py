"""Trains the example model: a small convolutional network that reads 8x8 images of handwritten digits.

Needs TensorFlow and scikit-learn, which ships the data: Optical Recognition of Handwritten Digits, by
E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, 1998; CC BY 4.0).
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

HERE = Path(__file__).resolve().parent
HELD_OUT = 300
SAMPLES = 5


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images, labels = digits.images.astype(np.float32), digits.target

    network = keras.Sequential(
        [
            keras.Input((8, 8)),
            keras.layers.Rescaling(1 / 16),
            keras.layers.Reshape((8, 8, 1)),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    network.fit(images[:-HELD_OUT], labels[:-HELD_OUT], epochs=40, verbose=0)
    _, accuracy = network.evaluate(images[-HELD_OUT:], labels[-HELD_OUT:], verbose=0)
    print(f"accuracy on {HELD_OUT} held-out images: {accuracy:.1%}; the samples show {labels[-SAMPLES:]}")

    def classify(images: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = network(images)
        return {"digit": tf.argmax(probabilities, axis=1), "probabilities": probabilities}

    module = tf.Module()
    module.weights = [weight.value for weight in network.weights]
    serve = tf.function(classify, input_signature=[tf.TensorSpec([None, 8, 8], tf.float32)])
    tf.saved_model.save(module, str(HERE / "model"), serve)

    np.save(HERE / "images.npy", images[-SAMPLES:])
    np.savez(HERE / "expected.npz", **serve(images[-SAMPLES:]))


if __name__ == "__main__":
    main()
