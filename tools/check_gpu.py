#!/usr/bin/env python3
"""The whole check of the CUDA back end, in one run of a few minutes on a machine with a GPU. It prints two tables.

Build it anywhere, and run it with a Python that has NumPy and the `tensorkiln` package:

  cargo build --release -p tensorkiln-cli
  cargo test --release -p tensorkiln-cuda --no-run     # prints the path for --tests
  tools/check_gpu.py --tests PATH --driver target/release/tensorkiln-conformance --shared ../shared --zoo FOLDER

A zoo entry whose `variables.data*` files were left behind gets seeded weights, and is compared with the CPU.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from seeded_weights import with_seeded_weights

import tensorkiln

Arrays = dict[str, NDArray[Any]]
Verdict = tuple[str, str]

CONFORMANCE_FLOOR = 0.97
TF32_TOLERANCE = 2e-2
SEEDS_PER_JOB = 20
# Rows of 4 KiB, which make each of the `fusion` entry's arrays several times any card's cache.
LARGE_ROWS = 65536


def run(command: list[Any], seconds: float, **variables: str) -> tuple[bool, str]:
    """Whether it succeeded in time, and its output, which is shown if it did not."""
    try:
        words, environment = list(map(str, command)), os.environ | variables
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=seconds)
        is_fine, output = done.returncode == 0, done.stdout + done.stderr
    except subprocess.TimeoutExpired:
        is_fine, output = False, f"it took longer than {seconds} s"
    if not is_fine:
        print(f"$ {shlex.join(words)}\n{output[-3000:]}", file=sys.stderr, flush=True)
    return is_fine, output


def verdict(is_fine: bool, detail: str) -> Verdict:
    return "ok" if is_fine else "FAILED", detail


def tests(args: argparse.Namespace, *arguments: str, under: tuple[str, ...] = (), **variables: str) -> Verdict:
    is_fine, output = run([*under, args.tests, *arguments], args.seconds, TENSORKILN_TEST_GPU="1", **variables)
    counts = re.search(r"[1-9]\d* passed; \d+ failed", output)
    return verdict(is_fine and counts is not None, counts[0] if counts else "no test passed")


def random_programs(args: argparse.Namespace) -> Verdict:
    def share(job: int) -> Verdict:
        return tests(args, "random_programs", TENSORKILN_SEEDS=f"{job * SEEDS_PER_JOB}..{(job + 1) * SEEDS_PER_JOB}")

    with ThreadPoolExecutor(args.jobs) as threads:
        is_fine = all(status == "ok" for status, _ in threads.map(share, range(args.jobs)))
    return verdict(is_fine, f"{args.jobs * SEEDS_PER_JOB} seeds")


def sanitize(args: argparse.Namespace, tool: str) -> Verdict:
    if not (sanitizer := shutil.which("compute-sanitizer")):
        return "skipped", "compute-sanitizer is not on the PATH"
    # NVIDIA's own kernels are slow to load under it, and not ours to check.
    under = (sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no")
    return tests(args, "kernels::", "--skip", "libraries", under=under)


def conformance(args: argparse.Namespace, pattern: str, **variables: str) -> Verdict:
    folder = args.shared / "conformance"
    files = [path for path in sorted((folder / "xla").iterdir()) if re.search(pattern, path.name, re.IGNORECASE)]
    with tempfile.NamedTemporaryFile() as results:
        driver = shlex.join([str(args.driver.resolve()), "--device", "cuda"])
        options = ["--driver", driver, "--jobs", args.jobs, "--json", results.name]
        run([sys.executable, folder / "run.py", *files, *options], args.seconds, **variables)
        counts = Counter(re.findall(r'"status": "(\w+)"', Path(results.name).read_text()))
    is_fine = counts["pass"] >= CONFORMANCE_FLOOR * max(counts.total(), 1) and not counts["wrong"] + counts["crash"]
    return verdict(is_fine, ", ".join(f"{count} {status}" for status, count in counts.most_common()))


def error_of(got: Arrays, want: Arrays) -> float:
    """The zoo's measure: the largest difference over the largest magnitude. What is no float must be equal."""
    worst = 0.0
    for name, expected in want.items():
        actual = got[name].astype("S") if expected.dtype.kind in "OS" else got[name]
        if expected.dtype.kind != "f" or actual.shape != expected.shape:
            error = 0.0 if np.array_equal(actual, expected.astype(actual.dtype)) else np.inf
        else:
            error = np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)
        worst = max(worst, float(np.nan_to_num(error, nan=np.inf)))
    return worst


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_time(call: Callable[[], object], calls: int) -> float:
    return statistics.median([timed(call) for _ in range(calls + calls // 5)][-calls:])


def share_of_copy_rate(model: tensorkiln.Model, calls: int) -> float:
    """How fast the `fusion` entry moves its three arrays, over how fast the card copies one."""
    x = model.to_device(np.random.default_rng(0).standard_normal((LARGE_ROWS, 1024), np.float32))
    y, small = model.to_device(x), model.to_device(np.zeros(1))

    def copy_ten() -> None:
        for _ in range(10):
            model.to_device(x)
        small.numpy()  # It waits for all before it.

    fused = median_time(lambda: model.signatures["serving_default"].on_device(x=x, y=y), calls)
    return (3 / fused) / (20 / median_time(copy_ten, calls))


def measure_entry(folder: Path, tf32: bool, calls: int) -> dict[str, Any]:
    """Runs in a process of its own, so that compiling includes loading the libraries."""
    meta = json.loads((folder / "meta.json").read_text())

    def caller(model: tensorkiln.Model) -> Callable[[Arrays], Arrays]:
        if "fetches" in meta:
            return lambda feeds: dict(zip(meta["fetches"], model.run(meta["fetches"], feeds), strict=True))
        return lambda inputs: model.signatures[meta["signature"]](**inputs)

    with tempfile.TemporaryDirectory() as scratch:
        given = folder / ("model.pb" if "fetches" in meta else "model")
        path, inputs = with_seeded_weights(given, Path(scratch)), dict(np.load(folder / "inputs.npz"))
        model, outputs = tensorkiln.load(path, device="cuda", tf32=tf32), []
        first = timed(lambda: outputs.append(caller(model)(inputs)))
        has_answers = path == given and (folder / "expected.npz").exists()
        expected = dict(np.load(folder / "expected.npz")) if has_answers else caller(tensorkiln.load(path))(inputs)
        error, call = error_of(outputs[0], expected), median_time(lambda: caller(model)(inputs), 3)
        if meta["calls"] == 1:
            # By now it replays as a graph.
            error = max(error, error_of(caller(model)(inputs), expected))
        found = {"against": "TensorFlow" if has_answers else "the CPU", "error": error, "compile": first - call}
        if meta["tier"] == "core":
            resident = {name: model.to_device(value) for name, value in inputs.items()}
            call = median_time(lambda: model.signatures[meta["signature"]].on_device(**resident), calls)
        if folder.name == "fusion" and tf32:
            found["rate"] = share_of_copy_rate(model, calls)
        return found | {"call": call, "tolerance": max(meta["tolerance"], TF32_TOLERANCE * tf32)}


def xla_times(args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """The seconds to compile and to call each entry."""
    command = [sys.executable, args.shared / "gpu" / "xla_baseline.py", "time", args.xla]
    lines = re.findall(r"(\w+) +compile +([\d.]+) s +call +([\d.]+) ms", run(command, args.seconds)[1])
    return {name: (float(compiling), float(call) / 1e3) for name, compiling, call in lines}


def zoo(args: argparse.Namespace, timings: list[list[str]]) -> Iterator[tuple[str, Verdict]]:
    xla, ratios = xla_times(args) if args.xla else {}, []
    for folder in sorted(path.parent for path in args.zoo.glob("*/meta.json")):
        runs = []
        for flags in ([], ["--tf32"]):
            command = [sys.executable, __file__, "--entry", folder, "--calls", args.calls, *flags]
            is_fine, output = run(command, args.seconds)
            if not is_fine:
                yield (
                    " ".join([folder.name, *flags]),
                    verdict(False, output.strip().splitlines()[-1][:80] if output else ""),
                )
                break
            found = json.loads(output.splitlines()[0])
            detail = f"{found['error']:.1e} from {found['against']}"
            yield " ".join([folder.name, *flags]), verdict(found["error"] <= found["tolerance"], detail)
            runs.append(found)
        else:
            exact, quick = runs
            row = [folder.name, f"{exact['call'] * 1e3:.3f}", f"{quick['call'] * 1e3:.3f}", f"{quick['compile']:.2f}"]
            if peer := xla.get(folder.name):
                ratios.append((quick["call"] / peer[1], max(quick["compile"], 1e-3) / peer[0]))
                row += [f"{peer[1] * 1e3:.3f}", f"{peer[0]:.2f}", *(f"{ratio:.2f}" for ratio in ratios[-1])]
            timings.append(row)
            if "rate" in quick:
                yield "fusion beyond the cache", ("measured", f"{quick['rate']:.0%} of the card's copy rate")
    if ratios:
        means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
        timings.append(["Geometric mean", *[""] * 5, *means])


def checks(args: argparse.Namespace, timings: list[list[str]]) -> Iterator[tuple[str, Verdict]]:
    absent = ("skipped", "its path was not given")
    yield from zoo(args, timings) if args.zoo else [("zoo", absent)]
    yield "kernels and calls", tests(args, "kernels::", "calls::", "--test-threads=1") if args.tests else absent
    yield "random programs", random_programs(args) if args.tests else absent
    yield "conformance", conformance(args, "") if args.driver else absent
    products = "conv|matmul|einsum|dot"
    on_libraries = conformance(args, products, TENSORKILN_CUDA_LIBRARIES="always") if args.driver else absent
    yield "conformance of products, on the libraries", on_libraries
    for tool in ("memcheck", "racecheck"):
        yield tool, sanitize(args, tool) if args.tests else absent


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(list(cells))
    print_row(["---"] * len(cells))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tests", type=Path, help="the test program of crates/compiler/cuda")
    parser.add_argument("--driver", type=Path, help="tensorkiln-conformance")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="has conformance/ and gpu/")
    parser.add_argument("--zoo", type=Path, help="a folder of built zoo entries")
    parser.add_argument("--xla", type=Path, help="the modules that xla_baseline.py exported; timing them needs JAX")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--calls", type=int, default=50, help="timed calls of each entry")
    parser.add_argument("--seconds", type=float, default=300, help="the most that one step may take")
    parser.add_argument("--entry", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--tf32", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.entry:
        print(json.dumps(measure_entry(args.entry, args.tf32, args.calls)))
        return 0

    devices = run([sys.executable, "-m", "tensorkiln", "devices"], args.seconds)[1]
    print(devices, end="")
    if "/device:GPU:0" not in devices:
        return 1
    timings: list[list[str]] = []
    has_failed = False
    print_heading("Check", "Result", "Detail")
    for name, (status, detail) in checks(args, timings):
        print_row([name, status, detail])
        has_failed |= status == "FAILED"
    columns = [
        "Call, ms",
        "With TF32",
        "Compiling, s",
        "XLA's call",
        "XLA's compiling",
        "Call ratio",
        "Compiling ratio",
    ]
    print_heading("Model", *columns)
    for row in timings:
        print_row(row)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
