"""Tier "wild": models that others made, or that mix tensor work with host ops."""

import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

from builder import Spec
from materials import (
    PHOTOS,
    PROSE,
    SENTENCES,
    export_function,
    export_keras,
    normal,
    photo_bytes,
    photos,
    randomize,
    tokens,
    unpack,
)
from recipes_core import OWN, Tensors, labelled, trainer

STRINGS = tf.TensorSpec([None], tf.string)


def basic_pitch(folder: Path) -> Spec:
    """Spotify's audio-to-notes model, as shipped, on two seconds of a tone."""
    unpack("basic-pitch==0.4.0", "basic_pitch/saved_models/icassp_2022/nmp", folder / "model")
    phase = 2 * np.pi * np.arange(43844) / 22050
    tones = [sum(0.3 / k * np.sin(k * hertz * phase) for k in (1, 2, 3)) for hertz in (440, 262, 330)]
    audio = (np.array(tones, np.float32) + 0.02 * normal(1, 3, 43844))[..., None]
    return Spec(
        [{"input_2": audio[:1]}, {"input_2": audio[1:]}],
        "basic-pitch 0.4.0, Spotify (Apache-2.0)",
        tolerance=5e-4,  # it takes the log of quiet bands; other engines are up to 1.7e-4 off
        sane=lambda outputs: outputs["note"][0].mean(0).argmax() == 48,  # the piano key of 440 Hz
    )


def guesslang(folder: Path) -> Spec:
    """Guesslang's Estimator model, as shipped: source text in, language names out."""
    unpack("guesslang==2.2.1", "guesslang/data/model", folder / "model")
    code = [
        b"import os\n\ndef main():\n    for name in os.listdir('.'):\n        print(name)\n\n"
        b"if __name__ == '__main__':\n    main()\n",
        b'use std::io;\n\npub fn main() -> io::Result<()> {\n    let mut n = 0;\n    println!("{n}");\n}\n',
        b"SELECT name, COUNT(*) FROM users WHERE age > 18 GROUP BY name ORDER BY 2 DESC;\n",
    ]
    return Spec(
        [{"inputs": np.array(code[:1])}, {"inputs": np.array(code[1:])}],
        "guesslang 2.2.1, Y. Somda (MIT)",
        sane=lambda outputs: outputs["classes"][0, outputs["scores"].argmax()] == b"py",
    )


def text_classifier(folder: Path) -> Spec:
    """Keras classifier of raw text, with TextVectorization and StringLookup inside."""
    vectorize = layers.TextVectorization(output_sequence_length=24, ngrams=2)
    vectorize.adapt([PROSE, *SENTENCES])
    lookup = layers.StringLookup(vocabulary=["web", "mail", "chat"], output_mode="one_hot")
    inputs = {name: keras.Input((1,), dtype="string", name=name) for name in ("text", "channel")}
    words = layers.Embedding(vectorize.vocabulary_size(), 32)(vectorize(inputs["text"]))
    words = layers.GlobalMaxPool1D()(layers.Conv1D(32, 3, activation="relu")(words))
    joined = layers.Concatenate()([words, layers.Reshape((4,))(lookup(inputs["channel"]))])
    model = keras.Model(inputs, layers.Dense(3, "softmax")(joined))
    randomize(model)
    export_keras(model, folder)
    text = np.array([[t.encode()] for t in ["It was the BEST of films!", SENTENCES[1], "Café, naïve cat?", ""]])
    channel = np.array([[b"mail"], [b"web"], [b"fax"], [b"chat"]])
    return Spec([{"text": text[:1], "channel": channel[:1]}, {"text": text[1:], "channel": channel[1:]}], OWN)


def tabular_example(folder: Path) -> Spec:
    """Tabular model fed serialized tf.Example: parsing, a table, hashing, sparse embeddings."""
    cities = tf.lookup.KeyValueTensorInitializer(["Lagos", "Lima", "Oslo"], tf.range(3, dtype=tf.int64))
    table = tf.lookup.StaticVocabularyTable(cities, num_oov_buckets=2)
    city, tag, age, head = (tf.Variable(normal(n, n, 4)) for n in (5, 64, 6, 14))
    schema = {
        "age": tf.io.FixedLenFeature([], tf.int64, default_value=35),
        "spend": tf.io.FixedLenFeature([2], tf.float32),
        "tags": tf.io.VarLenFeature(tf.string),
        "town": tf.io.FixedLenFeature([], tf.string),
    }

    def serve(examples: tf.Tensor) -> Tensors:
        row = tf.io.parse_example(examples, schema)
        tag_ids = row["tags"].with_values(tf.strings.to_hash_bucket_fast(row["tags"].values, 64))
        columns = [
            tf.gather(city, table.lookup(row["town"])),
            tf.nn.safe_embedding_lookup_sparse(tag, tag_ids, combiner="mean"),
            tf.gather(age, tf.raw_ops.Bucketize(input=row["age"], boundaries=[18, 25, 35, 50, 65])),
            0.2 * tf.math.log1p(row["spend"]),
        ]
        scores = tf.nn.softmax(0.3 * tf.concat(columns, 1) @ head)
        return {"scores": scores, "label": tf.gather(["stay", "leave", "upgrade", "pause"], tf.argmax(scores, 1))}

    def example(town: bytes, spend: list[float], tags: list[bytes], age: int | None) -> bytes:
        message = tf.train.Example()
        feature = message.features.feature
        feature["town"].bytes_list.value.append(town)
        feature["spend"].float_list.value.extend(spend)
        feature["tags"].bytes_list.value.extend(tags)
        if age is not None:
            feature["age"].int64_list.value.append(age)
        serialized: bytes = message.SerializeToString(deterministic=True)
        assert not serialized.endswith(b"\0"), "an 'S' array would drop the last byte"
        return serialized

    export_function(serve, folder, [table, city, tag, age, head], examples=STRINGS)
    rows = [(b"Lima", [12.5, 3.1], [b"new", b"mobile"], 29), (b"Pune", [0.0, 80.2], [], None)]
    rows += [(b"Oslo", [640.0, 9.9], [b"team", b"annual", b"api"], 71), (b"Lagos", [1.0, 2.2], [b"new"], 18)]
    examples = np.array([example(*row) for row in rows])
    return Spec([{"examples": examples[:1]}, {"examples": examples[1:]}], OWN)


def tf1_control_flow(folder: Path) -> Spec:
    """TF1 frozen graph: an RNN loop and an is_training switch made of Switch, Merge and Enter."""
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        series = v1.placeholder(tf.float32, [None, None, 16], "series")
        is_training = v1.placeholder(tf.bool, [], "is_training")
        cell, head = (v1.Variable(0.2 * normal(n, n, 32), use_resource=False) for n in (48, 32))
        stored = (tf.constant(0.1 * normal(1, 16)), tf.constant(1 + 0.1 * normal(2, 16)))
        mean, variance = tf.cond(is_training, lambda: tuple(tf.nn.moments(series, [0, 1])), lambda: stored)
        steps = tf.transpose((series - mean) * tf.math.rsqrt(variance + 1e-3), [1, 0, 2])
        start = tf.zeros([tf.shape(series)[0], 32])
        states = tf.scan(lambda state, x: tf.tanh(tf.concat([x, state], 1) @ cell), steps, start)
        tf.identity(states[-1], "final_state")
        tf.nn.softmax(tf.reduce_max(states, 0) @ head, name="probabilities")
        session.run(v1.global_variables_initializer())
        outputs = ["probabilities", "final_state"]
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), outputs)
    assert {"Switch", "Merge", "Enter", "NextIteration"} <= {node.op for node in frozen.node}
    (folder / "model.pb").write_bytes(frozen.SerializeToString())
    inputs = [
        {"series": normal(3, 1, 40, 16), "is_training": np.array(False)},
        {"series": 1 + 2 * normal(4, 3, 9, 16), "is_training": np.array(True)},
    ]
    return Spec(inputs, OWN, fetches=[f"{name}:0" for name in outputs])


def gpt2_generate(folder: Path) -> Spec:
    """DistilGPT2's greedy generation of 16 tokens, exported with jit_compile."""
    from transformers import TFAutoModelForCausalLM

    name = "distilbert/distilgpt2"
    model = TFAutoModelForCausalLM.from_pretrained(name)

    def generate(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> Tensors:
        options = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": model.config.eos_token_id}
        return {"sequences": model.generate(input_ids=input_ids, attention_mask=attention_mask, **options)}

    prompt = tf.TensorSpec([None, 8], tf.int32)
    compiled = tf.function(generate, jit_compile=True)
    export_function(compiled, folder, list(model.variables), input_ids=prompt, attention_mask=prompt)
    others = ["The city council said on Monday that it would", "In the morning she opened the door and saw"]
    return Spec(
        [tokens(name, [PROSE], 8), tokens(name, others, 8)],
        f"{name} (Apache-2.0)",
        sane=lambda outputs: len(set(outputs["sequences"][0, 8:])) > 4,
    )


def detector_nms(folder: Path) -> Spec:
    """A detector's post-processing: decode, threshold, non-max suppression, sizes set by the data."""
    rng = np.random.default_rng(0)
    anchors = tf.constant(np.hstack([rng.uniform(0.2, 0.8, (1917, 2)), rng.uniform(0.2, 0.4, (1917, 2))]), "float32")

    def suppress(image: tuple[tf.Tensor, tf.Tensor]) -> Tensors:
        boxes, scores = image
        best, classes = tf.reduce_max(scores, 1), tf.argmax(scores, 1, tf.int32)
        confident = tf.where(best > 0.5)[:, 0]
        kept = tf.image.non_max_suppression(tf.gather(boxes, confident), tf.gather(best, confident), 100, 0.4)
        kept = tf.gather(confident, kept)
        found = {"boxes": boxes, "scores": best, "classes": classes}
        padding = [[0, 100 - tf.size(kept)], [0, 0]]
        padded = {k: tf.pad(tf.gather(v, kept), padding[: v.shape.rank]) for k, v in found.items()}
        return padded | {"count": tf.size(kept)}

    def serve(deltas: tf.Tensor, logits: tf.Tensor) -> Tensors:
        centre = anchors[:, :2] + 0.1 * deltas[..., :2] * anchors[:, 2:]
        half = 0.5 * tf.exp(0.2 * deltas[..., 2:]) * anchors[:, 2:]
        boxes = tf.clip_by_value(tf.concat([centre - half, centre + half], -1), 0.0, 1.0)
        types = {"boxes": tf.float32, "scores": tf.float32, "classes": tf.int32, "count": tf.int32}
        found: Tensors = tf.map_fn(suppress, (boxes, tf.sigmoid(logits)), fn_output_signature=types)
        return found

    export_function(serve, folder, deltas=tf.TensorSpec([None, 1917, 4]), logits=tf.TensorSpec([None, 1917, 20]))
    inputs = [{"deltas": normal(n, n, 1917, 4), "logits": normal(n + 1, n, 1917, 20) - 2.6} for n in (1, 3)]
    return Spec(inputs, OWN, sane=lambda outputs: 10 < outputs["count"][0] < 100)


def jpeg_classifier(folder: Path) -> Spec:
    """Image model that takes JPEG bytes of any size: decode, resize, convnet."""
    stack = [keras.Input((96, 96, 3)), layers.Rescaling(1 / 255)]
    for width in (16, 32, 64):
        stack += [layers.Conv2D(width, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU()]
    model = keras.Sequential([*stack, layers.GlobalAvgPool2D(), layers.Dense(10)])
    randomize(model, photos(96))

    def serve(jpeg: tf.Tensor) -> Tensors:
        def decode(data: tf.Tensor) -> tf.Tensor:
            return tf.image.resize(tf.io.decode_jpeg(data, channels=3), (96, 96))

        return {"logits": model(tf.map_fn(decode, jpeg, fn_output_signature=tf.float32))}

    def encode(name: str, progressive: bool) -> bytes:
        data = io.BytesIO()
        Image.open(io.BytesIO(photo_bytes(name))).save(data, "JPEG", quality=90, progressive=progressive)
        return data.getvalue()

    export_function(serve, folder, [variable.value for variable in model.variables], jpeg=STRINGS)
    files = np.array([encode(PHOTOS[0], False), encode(PHOTOS[1], True), photo_bytes(PHOTOS[3])])
    return Spec([{"jpeg": files[:1]}, {"jpeg": files[1:]}], f"{OWN}; photos from scikit-image")


def jax_transformer(folder: Path) -> Spec:
    """A JAX transformer exported by jax2tf: StableHLO inside one XlaCallModule op."""
    import jax
    from jax.experimental import jax2tf

    def block(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, None]:
        q, k, v = (jax.nn.standardize(x) @ w for w in weights[:3])
        x += jax.nn.softmax(q @ k.swapaxes(1, 2) / 8) @ v
        return x + jax.nn.gelu(jax.nn.standardize(x) @ weights[3]) @ weights[4], None

    def forward(weights: jax.Array, x: jax.Array) -> jax.Array:
        return jax.lax.scan(block, x, weights)[0].mean(1)

    weights = tf.Variable(normal(0, 3, 5, 64, 64) / 8)
    converted = jax2tf.convert(forward, polymorphic_shapes=[None, "batch, 32, 64"], with_gradient=False)
    export_function(lambda x: {"pooled": converted(weights, x)}, folder, weights, x=tf.TensorSpec([None, 32, 64]))
    return Spec([{"x": normal(n, n, 32, 64)} for n in (1, 3)], OWN)


def train_loop(folder: Path) -> Spec:
    """Several steps of train_step in one call: variables updated in place inside a While loop."""
    step, variables = trainer()

    def serve(images: tf.Tensor, labels: tf.Tensor) -> Tensors:
        losses = tf.TensorArray(tf.float32, tf.shape(images)[0])
        for index in tf.range(tf.shape(images)[0]):
            losses = losses.write(index, step(images[index], labels[index])["loss"])
        return {"losses": losses.stack(), "first_kernel": tf.identity(variables[0])}

    images, labels = tf.TensorSpec([None, None, 28, 28, 1]), tf.TensorSpec([None, None], tf.int32)
    export_function(serve, folder, variables, images=images, labels=labels)
    return Spec([labelled(1, 5, 16), labelled(2, 3, 7)], OWN, calls=2)


RECIPES = [basic_pitch, guesslang, text_classifier, tabular_example, tf1_control_flow]
RECIPES += [gpt2_generate, detector_nms, jpeg_classifier, jax_transformer, train_loop]
