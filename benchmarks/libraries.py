#!/usr/bin/env python3
"""Compares tokenizers, decision forests and the loading of a large vocabulary with TensorFlow.

Needs TensorFlow 2.21, tensorflow-text, sentencepiece, ydf and ydf-tf beside tensorkiln. The models are trained on
made-up data and kept in `--dir`. Answers are compared before anything is timed.
"""

import argparse
import importlib
import io
import itertools
import math
import multiprocessing
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, Any]
ROUNDS = 7
LETTERS = "e t a o i n s h r d l c u m w f g y p b v k".split()


@cache
def made_up_words() -> list[str]:
    """From the commonest. One in fifty has an accent."""
    rng = random.Random(0)
    lengths = (2 + min(int(math.log1p(rank)), rng.randrange(9)) for rank in range(30_000))
    words = ["".join(rng.choices(LETTERS, k=length)) for length in lengths]
    words[49::50] = [word + "é" for word in words[49::50]]
    return words


def sentences(seed: int, count: int) -> list[str]:
    """About 20 words each, whose frequencies follow Zipf's law."""
    words = made_up_words()
    rng, weights = np.random.default_rng(seed), 1 / np.arange(1, len(words) + 1)
    drawn = iter(rng.choice(words, 30 * count, p=weights / weights.sum()))
    ends = rng.choice([".", ".", "?", ", too!"], count)
    return [" ".join(itertools.islice(drawn, int(rng.integers(10, 30)))).capitalize() + end for end in ends]


def export(folder: Path, keep: Any, serve: Callable[[Any], Any]) -> None:
    tf = importlib.import_module("tensorflow")
    module = tf.Module()
    module.keep = keep
    signature = tf.function(lambda x: {"y": serve(x)}).get_concrete_function(tf.TensorSpec([None], tf.string, "x"))
    tf.saved_model.save(module, str(folder), signature)


def make_tokenizer(kind: str, folder: Path) -> None:
    text, corpus = importlib.import_module("tensorflow_text"), sentences(0, 10_000)
    if kind.endswith("bert"):
        common = [word for word, _ in Counter(re.findall(r"\w\w+", " ".join(corpus).lower())).most_common(6000)]
        endings = [f"##{a}{b}" for a in LETTERS for b in ["", *LETTERS]]
        pieces = ["[PAD]", "[UNK]", *".,?!", *LETTERS, *common, *endings]
        vocabulary = folder.with_suffix(".txt")
        vocabulary.write_text("\n".join(pieces) + "\n")
        if kind == "bert":
            tokenizer = text.BertTokenizer(str(vocabulary), lower_case=True)
        else:
            tokenizer = text.FastBertTokenizer(pieces, lower_case_nfd_strip_accents=True)
    else:
        model = io.BytesIO()
        options = {"vocab_size": 8000, "model_type": kind.removeprefix("fast_"), "minloglevel": 2}
        trainer = importlib.import_module("sentencepiece").SentencePieceTrainer
        trainer.train(sentence_iterator=iter(corpus), model_writer=model, **options)
        maker = text.FastSentencepieceTokenizer if kind.startswith("fast") else text.SentencepieceTokenizer
        tokenizer = maker(model.getvalue())
    export(folder, tokenizer, lambda x: tokenizer.tokenize(x).merge_dims(1, -1).to_tensor(shape=[None, 128]))


def table(seed: int, rows: int) -> Inputs:
    """Ten numbers and four categories, with a twentieth of the numbers missing."""
    rng = np.random.default_rng(seed)
    numbers = np.where(rng.random((10, rows)) < 0.05, np.nan, rng.normal(size=(10, rows))).astype(np.float32)
    categories = {f"c{size}": rng.integers(size, size=rows).astype(bytes) for size in (3, 8, 20, 50)}
    return {f"n{number}": column for number, column in enumerate(numbers)} | categories


def make_forest(kind: str, folder: Path) -> None:
    ydf, data = importlib.import_module("ydf"), table(0, 10_000)
    ydf.verbose(0)
    n = [np.nan_to_num(data[f"n{number}"]) for number in range(10)]
    score = n[0] * n[1] + np.sin(2 * n[2]) + sum(n[3:]) / 3 + data["c20"].astype(int) % 3 - data["c8"].astype(int) % 2
    data["y"] = score + np.random.default_rng(1).normal(size=len(score)) / 2 > 0.5
    if kind == "random_forest":
        learner = ydf.RandomForestLearner(label="y", num_trees=300, compute_oob_performances=False)
    else:
        axis = "SPARSE_OBLIQUE" if kind == "oblique_trees" else "AXIS_ALIGNED"
        learner = ydf.GradientBoostedTreesLearner(label="y", num_trees=300, validation_ratio=0.0, split_axis=axis)
    learner.train(data).to_tensorflow_saved_model(str(folder), mode="tf")


def make_vocabulary(kind: str, count: int, folder: Path) -> None:
    tf = importlib.import_module("tensorflow")
    words = [f"{number * 2654435761 % 2**32:x}word"[: 6 + number % 7] + str(number) for number in range(count)]
    if kind == "file":
        folder.with_suffix(".txt").write_text("\n".join(words) + "\n")
        source = tf.lookup.TextFileInitializer(str(folder.with_suffix(".txt")), tf.string, -2, tf.int64, -1)
    else:
        source = tf.lookup.KeyValueTensorInitializer(words, np.arange(count))
    vocabulary = tf.lookup.StaticHashTable(source, -1)
    export(folder, vocabulary, vocabulary.lookup)


def made(folder: Path, make: Callable[[Path], None]) -> Path:
    if not (folder / "saved_model.pb").exists():
        make(folder)
    return folder


def compare(label: str, folder: Path, batches: list[Inputs], repeats: int) -> None:
    """Each round has a batch of its own, so that no shape that depends on the data has been seen before."""
    tf, tensorkiln = importlib.import_module("tensorflow"), importlib.import_module("tensorkiln")
    models = [tensorkiln.load(folder), tf.saved_model.load(str(folder))]
    calls = [model.signatures["serving_default"] for model in models]
    times: list[list[float]] = [[], []]
    for batch in batches:
        results = []
        for side, inputs in enumerate([batch, {name: tf.constant(value) for name, value in batch.items()}]):
            start = time.perf_counter()
            for _ in range(repeats):
                outputs = calls[side](**inputs)
            times[side].append((time.perf_counter() - start) / repeats)
            results.append(outputs)
        for name, expected in results[1].items():
            check = np.testing.assert_array_equal
            close = partial(np.testing.assert_allclose, atol=1e-5)
            (close if expected.dtype.is_floating else check)(results[0][name], expected.numpy())
    # The first batch is for warming up.
    ours, theirs = (1e3 * statistics.median(side[1:]) for side in times)
    print(f"| {label} | {ours:.3g} ms | {theirs:.3g} ms | {ours / theirs:.2f} |", flush=True)


def resident_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def load_vocabulary(engine: str, folder: Path) -> tuple[float, float, float, list[int]]:
    """Seconds to the first answer, the peak and the lasting memory, all beyond importing; and that answer."""
    library = importlib.import_module(engine)
    is_ours, words = engine == "tensorkiln", np.array([b"0word0", b"9e3779b1", b"unknown"])
    given = words if is_ours else library.constant(words)
    before, start = resident_mib("VmRSS"), time.perf_counter()
    model = (library if is_ours else library.saved_model).load(str(folder))
    ids = np.asarray(model.signatures["serving_default"](x=given)["y"]).tolist()
    return time.perf_counter() - start, resident_mib("VmHWM") - before, resident_mib("VmRSS") - before, ids


def compare_loading(kind: str, folder: Path, rounds: int) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        runs = [fresh.apply(load_vocabulary, (engine, folder)) for engine in ("tensorkiln", "tensorflow") * rounds]
    assert all(run[3] == [0, 1, -1] for run in runs), runs
    for position, (what, unit) in enumerate([("time", "s"), ("peak memory", "MiB"), ("memory", "MiB")]):
        ours, theirs = (np.median([run[position] for run in runs[side::2]]) for side in (0, 1))
        print(f"| {kind}, {what} | {ours:.3g} {unit} | {theirs:.3g} {unit} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["text", "forests", "vocabulary"])
    parser.add_argument("models", nargs="*", type=Path, help="for text: other SavedModels, with one input of strings")
    parser.add_argument("--dir", type=Path, default=Path.home() / ".cache" / "tensorkiln-libraries")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--words", type=int, default=2_000_000, help="in the vocabulary")
    options = parser.parse_args()
    options.dir.mkdir(parents=True, exist_ok=True)
    seeds = range(1, options.rounds + 2)
    importlib.import_module({"text": "tensorflow_text", "forests": "ydf_tf"}.get(options.what, "tensorflow"))
    print("| | Tensorkiln | TensorFlow | Ratio |\n|---|---|---|---|")
    if options.what == "text":
        texts = [np.array([line.encode() for line in sentences(seed, 1000)], object) for seed in seeds]
        kinds = ("bert", "fast_bert", "unigram", "bpe", "fast_unigram")
        for folder in [*(made(options.dir / kind, partial(make_tokenizer, kind)) for kind in kinds), *options.models]:
            [name] = importlib.import_module("tensorkiln").load(folder).signatures["serving_default"].inputs
            label = folder.parent.name if folder.name == "model" else folder.name
            compare(label, folder, [{name: batch} for batch in texts], 1)
    elif options.what == "forests":
        for kind in ("boosted_trees", "oblique_trees", "random_forest"):
            folder = made(options.dir / kind, partial(make_forest, kind))
            for size, repeats in [(1, 100), (1000, 3)]:
                compare(f"{kind}, batch {size}", folder, [table(seed, size) for seed in seeds], repeats)
    else:
        for kind in ("file", "constant"):
            folder = made(options.dir / f"{kind}_{options.words}", partial(make_vocabulary, kind, options.words))
            compare_loading(kind, folder, min(options.rounds, 3))


if __name__ == "__main__":
    main()
