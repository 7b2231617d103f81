#!/usr/bin/env python3
"""Times sorts, scans, scatters, transforms and factorisations against TensorFlow's CPU kernels.

Each op runs in float32 at a usual size and on ten times as many elements. Both sides run the same one-op graph on
the same inputs, and Tensorkiln's results are checked before it is timed.
Needs the tensorflow and tensorkiln packages.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import tensorkiln

Arrays = list[NDArray[Any]]
RANDOM = np.random.default_rng(0)
SCALES = (1, 10)


def noise(*dims: int) -> NDArray[np.float32]:
    return RANDOM.standard_normal(dims, dtype=np.float32)


def square(scale: int) -> NDArray[np.float32]:
    side = round(256 * scale**0.5)
    return noise(side, side)


def positive_definite(scale: int) -> NDArray[np.float32]:
    root = square(scale)
    return np.asarray(root @ root.T / len(root) + np.eye(len(root)), np.float32)


def scatter_inputs(scale: int, *row: int) -> Arrays:
    rows = 100_000 * scale // int(np.prod(row))
    return [noise(rows, *row), RANDOM.integers(rows, size=(rows, 1), dtype=np.int32), noise(rows, *row)]


def tridiagonal_inputs(scale: int) -> Arrays:
    return [noise(100, 3, 1000 * scale) + np.array([[0], [8], [0]], np.float32), noise(100, 1000 * scale, 1)]


def eigenvalues(matrix: NDArray[np.float32]) -> Arrays:
    return [np.linalg.eigvalsh(matrix.astype(np.float64))]


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[..., Any]
    inputs: Callable[[int], Arrays]
    compared: int | None = None
    """How many of the results are unique, if not all: vectors may differ in sign."""
    exact: Callable[..., Arrays] | None = None
    """The results in double precision, where TensorFlow's own are not accurate enough to compare with."""


CASES = [
    Case("sort", lambda x: tf.math.top_k(x, x.shape[-1]), lambda s: [noise(100_000 * s)]),
    Case("sort rows", lambda x: tf.math.top_k(x, x.shape[-1]), lambda s: [noise(100 * s, 1000)]),
    Case("top 50", lambda x: tf.math.top_k(x, 50), lambda s: [noise(8, 32_000 * s)]),
    Case("argmax", lambda x: tf.argmax(x, 1), lambda s: [noise(8, 32_000 * s)]),
    Case("cumsum along rows", lambda x: tf.cumsum(x, 1), lambda s: [noise(256, 1000 * s)]),
    Case("cumsum down columns", lambda x: tf.cumsum(x, 0), lambda s: [noise(1000 * s, 256)]),
    Case("scatter elements", tf.tensor_scatter_nd_add, scatter_inputs),
    Case("scatter rows", tf.tensor_scatter_nd_add, lambda s: scatter_inputs(s, 64)),
    Case("fft", tf.signal.fft, lambda s: [noise(64, 2048 * s).view(np.complex64)]),
    Case("rfft", tf.signal.rfft, lambda s: [noise(300 * s, 400)]),
    Case("fft2d", tf.signal.fft2d, lambda s: [square(s).astype(np.complex64)]),
    Case("cholesky", tf.linalg.cholesky, lambda s: [positive_definite(s)]),
    Case("triangular solve", tf.linalg.triangular_solve, lambda s: [positive_definite(s), square(s)]),
    Case("lu", tf.linalg.lu, lambda s: [positive_definite(s)]),
    Case("inverse", tf.linalg.inv, lambda s: [positive_definite(s)]),
    Case("small inverses", tf.linalg.inv, lambda s: [noise(1000 * s, 4, 4) + 8 * np.eye(4, dtype=np.float32)]),
    Case("qr", tf.linalg.qr, lambda s: [positive_definite(s)]),
    Case("eigh", tf.linalg.eigh, lambda s: [positive_definite(s)], compared=1, exact=eigenvalues),
    Case("svd", tf.linalg.svd, lambda s: [square(s)], compared=1),
    Case("tridiagonal solve", lambda a, b: tf.raw_ops.TridiagonalSolve(diagonals=a, rhs=b), tridiagonal_inputs),
]


def best_time(call: Callable[[], object], clock: Callable[[], float], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def measure(case: Case, inputs: Arrays, options: argparse.Namespace) -> list[float]:
    """The seconds that TensorFlow takes, and that Tensorkiln does."""
    with tf.Graph().as_default() as graph:
        placeholders = [tf.compat.v1.placeholder(array.dtype, array.shape) for array in inputs]
        fetches = [result.name for result in tf.nest.flatten(case.build(*placeholders))]
    feeds = {placeholder.name: array for placeholder, array in zip(placeholders, inputs, strict=True)}
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=options.threads, device_count={"GPU": 0})
    with tempfile.TemporaryDirectory() as folder, tf.compat.v1.Session(graph=graph, config=config) as session:
        path = Path(folder) / "graph.pb"
        path.write_bytes(graph.as_graph_def().SerializeToString())
        model = tensorkiln.load(path, device=options.device, threads=options.threads)
        reference = session.make_callable(fetches, placeholders)
        calls: list[Callable[[], Arrays]] = [lambda: reference(*inputs), lambda: model.run(fetches, feeds)]
        truth = case.exact(*inputs) if case.exact else calls[0]()
        for expected, actual in zip(truth[: case.compared], calls[1]()[: case.compared], strict=True):
            tolerance = 1e-4 * np.abs(expected).max() if expected.dtype.kind in "fc" else 0
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=case.name)
        clock = time.process_time if options.cpu_time else time.perf_counter
        return [best_time(call, clock, options.seconds) for call in calls]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each call for")
    parser.add_argument("--cpu-time", action="store_true", help="time the process, not the wall, on a busy machine")
    parser.add_argument("--max-ratio", type=float, default=2.0, help="exit with 1 if any case is slower than this")
    options = parser.parse_args()
    print("| Op | First input | TensorFlow, ms | Tensorkiln, ms | Ratio |\n|---|---|---|---|---|")
    worst = 0.0
    for case in CASES:
        if not options.names or any(name in case.name for name in options.names):
            for inputs in map(case.inputs, SCALES):
                theirs, ours = measure(case, inputs, options)
                worst = max(worst, ours / theirs)
                dims = "×".join(map(str, inputs[0].shape))
                print(
                    f"| {case.name} | {dims} | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {ours / theirs:.2f} |",
                    flush=True,
                )
    return int(worst > options.max_ratio)


if __name__ == "__main__":
    sys.exit(main())
