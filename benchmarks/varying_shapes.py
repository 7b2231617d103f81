#!/usr/bin/env python3
"""Measures what shapes that keep changing cost (Linux).

`lengths` calls a model whose inputs are [batch, length] with one new length after another, and reports the time
spent compiling and the resident memory. `contents` calls a model on inputs that are never the same twice, so that
the sizes inside it vary, beside TensorFlow. Each takes a zoo entry: a folder with `model/` and `inputs.npz`.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).parent / "zoo"))

import tensorkiln
from entry import Arrays, read_npz
from memory import resident_mib

RANDOM = np.random.default_rng(0)


def seconds(call: Callable[..., object], inputs: Arrays) -> float:
    start = time.perf_counter()
    call(**inputs)
    return time.perf_counter() - start


def lengths(folder: Path, sample: Arrays, options: argparse.Namespace) -> None:
    call = tensorkiln.load(folder / "model", threads=options.threads).signatures["serving_default"]
    call(**sample)
    memory, compiling = {0: resident_mib()}, []
    for count, length in enumerate(RANDOM.permutation(options.calls) + 1, 1):
        inputs = {name: np.resize(array, (len(array), length)) for name, array in sample.items()}
        compiling.append(1e3 * (seconds(call, inputs) - seconds(call, inputs)))
        if count % max(options.calls // 4, 1) == 0:
            memory[count] = resident_mib()
    print(f"compiling a new length: median {statistics.median(compiling):.1f} ms, most {max(compiling):.1f} ms")
    print("resident: " + ", ".join(f"{mib:.0f} MiB after {count} new lengths" for count, mib in memory.items()))


def varied(array: NDArray[Any]) -> NDArray[Any]:
    """Texts of the same words but another length, or the same numbers in another order."""
    if array.dtype.kind != "S":
        return RANDOM.permutation(array.ravel()).reshape(array.shape)
    texts = [b" ".join(RANDOM.choice(text.split(), RANDOM.integers(5, 400))) for text in array.ravel()]
    return np.array(texts, object).reshape(array.shape)


def contents(folder: Path, sample: Arrays, options: argparse.Namespace) -> None:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(options.threads)
    tf.config.threading.set_inter_op_parallelism_threads(options.threads)
    model = tf.saved_model.load(str(folder / "model"))
    theirs = model.signatures["serving_default"]
    ours = tensorkiln.load(folder / "model", threads=options.threads).signatures["serving_default"]
    calls = [{name: varied(array) for name, array in sample.items()} for _ in range(options.calls + 1)]
    tensors = [{name: tf.constant(array) for name, array in inputs.items()} for inputs in calls]
    # Turns of twenty calls, so that both meet the same load on the machine. The first call is start-up.
    sides, totals = ((theirs, tensors), (ours, calls)), [0.0, 0.0]
    for call, xs in sides:
        call(**xs[0])
    for start in range(1, len(calls), 20):
        for side, (call, xs) in enumerate(sides):
            totals[side] += sum(seconds(call, x) for x in xs[start : start + 20])
    # The mean, so that every recompilation counts.
    means = [total / options.calls for total in totals]
    print(f"TensorFlow {means[0] * 1e3:.3f} ms, Tensorkiln {means[1] * 1e3:.3f} ms, ratio {means[1] / means[0]:.2f}")


def main() -> None:
    benchmarks = {"lengths": lengths, "contents": contents}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    benchmarks[options.benchmark](options.folder, read_npz(options.folder / "inputs.npz"), options)


if __name__ == "__main__":
    main()
