"""Writes the model: two stages on two devices, joined by channels. Needs TensorFlow."""

from pathlib import Path

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla


def smooth(count: tf.Tensor) -> tf.Tensor:
    """Sends on a moving average of the samples."""
    average = tf.zeros([4])
    for _ in tf.range(count):
        average = 0.5 * average + 0.5 * xla.recv(tf.float32, "samples", [4])
        xla.send(average, "smoothed")
    return average


def measure(count: tf.Tensor) -> tf.Tensor:
    """Sends on the energy of each average."""
    total = tf.zeros([])
    for _ in tf.range(count):
        energy = tf.reduce_sum(tf.square(xla.recv(tf.float32, "smoothed", [4])))
        xla.send(energy, "energies")
        total += energy
    return total


def pipeline(count: tf.Tensor) -> dict[str, tf.Tensor]:
    with tf.device("/device:TPU:0"):
        average = smooth(count)
    with tf.device("/device:TPU:1"):
        return {"last_average": average, "total_energy": measure(count)}


if __name__ == "__main__":
    # TensorFlow would otherwise order the two loops, since both have effects.
    unordered = {"_disable_acd": True}
    function = tf.function(pipeline, input_signature=[tf.TensorSpec([], tf.int32)], experimental_attributes=unordered)
    tf.saved_model.save(tf.Module(), str(Path(__file__).parent / "model"), function)
