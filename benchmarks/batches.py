#!/usr/bin/env python3
"""Compares the time for each item at batch 1 and in a larger batch.

Takes zoo entries: folders with `model/` and an `inputs.npz` whose arrays all have the batch as their first axis.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import tensorkiln

ROUNDS = 3


def measure(folder: Path, batch: int, threads: int) -> None:
    call = tensorkiln.load(folder / "model", threads=threads).signatures["serving_default"]
    one = {name: array[:1] for name, array in np.load(folder / "inputs.npz").items()}
    many = {name: np.repeat(array, batch, axis=0) for name, array in one.items()}
    times: list[list[float]] = [[], []]
    for _ in range(1 + ROUNDS):
        for side, (inputs, calls) in enumerate([(one, batch), (many, 1)]):
            start = time.perf_counter()
            for _ in range(calls):
                call(**inputs)
            times[side].append((time.perf_counter() - start) / batch)
    # The first round compiles.
    alone, together = (1e3 * statistics.median(side[1:]) for side in times)
    print(f"{folder.name}: {alone:.3g} ms alone, {together:.3g} ms in a batch of {batch}, ratio {together / alone:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    for folder in options.folders:
        measure(folder, options.batch, options.threads)


if __name__ == "__main__":
    main()
