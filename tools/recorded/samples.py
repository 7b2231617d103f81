"""Seeded samples: with and without `jit_compile`, and from a function that has a form for each device."""

from pathlib import Path

import tensorflow as tf

SEED = tf.TensorSpec([2], tf.int32)
LOGITS = [[0.1, 2.0, -1.0, 1.5, 0.0, float("-inf")], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [3.0, 0.0, 0.0, 2.0, 2.0, 1.0]]


def floats(seed: tf.Tensor) -> list[tf.Tensor]:
    random, raw = tf.random, tf.raw_ops
    draws = [random.stateless_uniform, random.stateless_normal, random.stateless_truncated_normal]
    samples = [draw(shape, seed) for draw in draws for shape in ([], [3, 2], [3, 5])]
    samples += [draw([3], seed, dtype=tf.float64) for draw in draws]
    samples += [random.stateless_uniform([5], seed, dtype=tf.float16)]
    samples += [tf.cast(draw([5], seed, dtype=tf.bfloat16), tf.float32) for draw in draws]
    older = [raw.StatelessRandomUniform, raw.StatelessRandomNormal, raw.StatelessTruncatedNormal]
    samples += [draw(shape=[3, 2], seed=seed) for draw in older]
    return [*samples, random.stateless_parameterized_truncated_normal([3, 2], seed, [0.0, 5.0], 2.0, -1.0, [3.0, 6.0])]


def integers(seed: tf.Tensor) -> list[tf.Tensor]:
    random, logits = tf.random, tf.constant(LOGITS)
    samples = [random.stateless_uniform([5], seed, -3, 1000, dtype) for dtype in (tf.int32, tf.int64)]
    samples += [random.stateless_uniform([5], seed, None, None, tf.uint32), tf.random.split(seed, 2)]
    samples += [random.stateless_categorical(logits, count, seed) for count in (1, 7)]
    return [*samples, random.stateless_categorical(tf.cast(logits, tf.float64), 4, seed, tf.int32)]


def generate(seed: tf.Tensor) -> tf.Tensor:
    """A loop, whose body does not itself ask to be compiled."""
    tokens = tf.TensorArray(tf.int64, 6)
    for step in tf.range(6):
        tokens = tokens.write(step, tf.random.stateless_categorical(LOGITS, 1, seed + step))
    return tokens.stack()


def for_the_device(x: tf.Tensor) -> tf.Tensor:
    def implementation(factor: float, **attributes: str) -> tf.types.experimental.PolymorphicFunction:
        return tf.function(lambda x: x * factor, experimental_attributes={"api_implements": "scaling", **attributes})

    implementation(3.0, api_preferred_device="GPU").get_concrete_function(x).add_to_graph()
    implementation(2.0, api_preferred_device="CPU").get_concrete_function(x).add_to_graph()
    return implementation(1.0)(x)


def samples(folder: Path) -> list[str]:
    module = tf.Module()
    module.generator = tf.random.Generator.from_seed(3)
    for draw in (floats, integers, generate):
        setattr(module, draw.__name__, tf.function(draw, input_signature=[SEED], jit_compile=True))
    plain, compiled = (
        tf.function(lambda seed: tf.random.stateless_normal([4], seed), jit_compile=it) for it in (None, True)
    )
    module.both = tf.function(lambda seed: [plain(seed), compiled(seed)], input_signature=[SEED])
    module.next = tf.function(lambda: module.generator.normal([3]), input_signature=[], jit_compile=True)
    module.for_the_device = tf.function(for_the_device, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, str(folder), signatures={})
    seeded = [
        f"model.{name}({seed})" for name in ("floats", "integers", "generate", "both") for seed in ([1, 2], [-7, -9])
    ]
    return [*seeded, "model.next()", "model.next()", "model.for_the_device(5.0)"]
