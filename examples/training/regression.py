"""Writes the model, a linear regression with its own training step. Needs TensorFlow.

Given the prefix of a checkpoint, it restores that in TensorFlow instead, and prints the variables.
"""

import sys
from pathlib import Path

import tensorflow as tf

module = tf.Module()
module.weights = tf.Variable(tf.zeros([3]))
module.bias = tf.Variable(0.0)
module.steps = tf.Variable(0, dtype=tf.int64)


def predict(x: tf.Tensor) -> dict[str, tf.Tensor]:
    return {"y": tf.linalg.matvec(x, module.weights) + module.bias}


def train(x: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
    variables = [module.weights, module.bias]
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(predict(x)["y"] - y))
    for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        variable.assign_sub(0.1 * gradient)
    module.steps.assign_add(1)
    return {"loss": loss}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        tf.train.Checkpoint(module).read(sys.argv[1]).assert_existing_objects_matched()
        print(f"after {module.steps.numpy()} steps: weights {module.weights.numpy()}, bias {module.bias.numpy()}")
    else:
        x, y = tf.TensorSpec([None, 3]), tf.TensorSpec([None])
        signatures = {
            "serving_default": tf.function(predict, input_signature=[x]),
            "train": tf.function(train, input_signature=[x, y]),
        }
        tf.saved_model.save(module, str(Path(__file__).parent / "model"), signatures)
