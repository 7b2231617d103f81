#!/usr/bin/env python3
"""Times JAX programs on several platforms, and checks that their results agree with the first platform's."""

import argparse
import json
import math
import multiprocessing
import os
import runpy
import statistics
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Results = dict[str, NDArray[Any]]
Span = tuple[float, float]

ROUND_SECONDS = 0.1
RATIOS = ("first", "compile", "warm")


@dataclass
class Report:
    """One program on one platform. Times are in seconds."""

    platform: str
    first: float = 0.0
    trace: float = 0.0
    compile: float = 0.0
    compilations: int = 0
    warm: float = 0.0
    rounds: list[float] = field(default_factory=list)
    error: float = 0.0
    failure: str | None = None


def load(path: Path) -> dict[str, Any]:
    return {program.set_up.__name__: program for program in runpy.run_path(str(path))["PROGRAMS"]}


def covered(spans: list[Span]) -> float:
    """The time inside any of the spans, which may nest."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def serve(pipe: Connection, path: Path, name: str, platform: str) -> None:
    """Answers the first request with a cold run, and each later one with a round of warm runs."""
    os.environ.update(JAX_PLATFORMS=platform, JAX_ENABLE_COMPILATION_CACHE="false")
    try:
        import jax

        program = load(path)[name]
        jax.config.update("jax_enable_x64", program.float64)
        jax.devices()
        tracing: list[Span] = []
        compiling: list[Span] = []

        def record(event: str, start_time: float, end_time: float, **_: str | int) -> None:
            if event.startswith("/jax/core/compile/"):
                (compiling if "backend_compile" in event else tracing).append((start_time, end_time))

        def call() -> Results:
            return {key: np.asarray(value) for key, value in run().items()}

        jax.monitoring.register_event_time_span_listener(record)
        pipe.recv()
        start = time.perf_counter()
        run = program.set_up()
        results = call()
        first, back_end = time.perf_counter() - start, covered(compiling)
        pipe.send(((first, covered(tracing + compiling) - back_end, back_end, len(compiling)), results))
        while pipe.recv():
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
                results, calls = call(), calls + 1
            pipe.send((elapsed / calls, results))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")


class Worker:
    """A process that holds one program on one platform."""

    def __init__(self, path: Path, name: str, platform: str, timeout: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, path, name, platform))
        self.process.start()
        theirs.close()
        self.report, self.timeout = Report(platform), timeout

    def ask(self) -> tuple[Any, Results] | None:
        """Times and results, or nothing once the worker has failed."""
        if self.report.failure:
            return None
        try:
            self.pipe.send(True)
            answer = self.pipe.recv() if self.pipe.poll(self.timeout) else f"no answer in {self.timeout:g} s"
        except (EOFError, OSError):
            self.process.join(self.timeout)
            answer = f"the process ended with status {self.process.exitcode}"
        if not isinstance(answer, str):
            return answer[0], answer[1]
        self.report.failure = answer
        self.close()
        return None

    def close(self) -> None:
        self.process.kill()
        self.process.join()


def relative_error(expected: NDArray[Any] | None, actual: NDArray[Any] | None) -> float:
    """Infinite for a missing result, another shape or type, or a value that is not finite."""
    if expected is None or actual is None or (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return math.inf
    a, b = expected.astype(np.complex128), actual.astype(np.complex128)
    error = float(np.abs(a - b).max(initial=0) / (np.abs(a).max(initial=0) or 1))
    return error if math.isfinite(error) else math.inf


def check(report: Report, expected: Results, actual: Results, tolerance: float) -> None:
    error, key = max((relative_error(expected.get(key), actual.get(key)), key) for key in expected | actual)
    report.error = max(report.error, error)
    if error > tolerance:
        report.failure = f"{key!r} differs by {error:.1e}, more than {tolerance:g}"


def measure(name: str, tolerance: float, options: argparse.Namespace) -> list[Report]:
    """Only one worker is busy at a time. Every answer, cold or warm, is held to the first one."""
    with ExitStack() as stack:
        workers: list[Worker] = []
        expected: Results = {}
        for platform in options.platforms.split(","):
            worker = stack.enter_context(closing(Worker(options.programs, name, platform, options.timeout)))
            workers.append(worker)
            if answer := worker.ask():
                report, expected = worker.report, expected or answer[1]
                report.first, report.trace, report.compile, report.compilations = answer[0]
                check(report, expected, answer[1], tolerance)
        for turn in range(options.rounds):
            for worker in workers[:: -1 if turn % 2 else 1]:
                if answer := worker.ask():
                    worker.report.rounds.append(answer[0])
                    worker.report.warm = statistics.median(worker.report.rounds)
                    check(worker.report, expected, answer[1], tolerance)
    return [worker.report for worker in workers]


def row(name: str, report: Report) -> str:
    start = f"{name:22}{report.platform:12}"
    if report.failure:
        return f"{start}FAILED: {report.failure.splitlines()[0]}"
    times = "".join(f"{1e3 * seconds:10.1f}" for seconds in (report.first, report.trace, report.compile, report.warm))
    return f"{start}{times}{report.compilations:10}{report.error:10.1e}  agrees"


def geometric_means(reports: dict[str, list[Report]], column: int) -> dict[str, float]:
    """One platform's times over the first's, for the programs that passed on both."""
    pairs = [(rows[0], rows[column]) for rows in reports.values() if not (rows[0].failure or rows[column].failure)]
    means: dict[str, float] = {"programs": len(pairs)}
    for key in RATIOS:
        if ratios := [getattr(b, key) / getattr(a, key) for a, b in pairs if getattr(a, key) and getattr(b, key)]:
            means[key] = statistics.geometric_mean(ratios)
    return means


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the programs to run (default: all)")
    parser.add_argument("--platforms", default="cpu,tensorkiln", help="the first is the reference")
    parser.add_argument("--programs", type=Path, default=Path(__file__).with_name("programs.py"), metavar="FILE")
    parser.add_argument("--rounds", type=int, default=7, help="warm rounds for each platform")
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed for a cold run or a round")
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    programs, platforms = load(options.programs), options.platforms.split(",")
    if unknown := [name for name in options.names if name not in programs]:
        parser.error(f"no program is called {unknown[0]}; there are {', '.join(programs)}")

    titles = ("first ms", "trace ms", "compile", "warm ms", "modules", "error")
    print(f"{'program':22}{'platform':12}" + "".join(f"{title:>10}" for title in titles))
    reports: dict[str, list[Report]] = {}
    for name in options.names or programs:
        reports[name] = measure(name, programs[name].tolerance, options)
        print(*(row(name, report) for report in reports[name]), sep="\n", flush=True)

    summary = []
    for column, platform in enumerate(platforms[1:], 1):
        means = geometric_means(reports, column)
        summary.append({"platform": platform, **means})
        ratios = "".join(f", {key} {means[key]:.3f}" for key in RATIOS if key in means)
        print(f"{platform} / {platforms[0]}: {means['programs']} of {len(reports)} programs{ratios}")
    if options.json:
        rows = {name: [asdict(report) for report in group] for name, group in reports.items()}
        options.json.write_text(json.dumps({"programs": rows, "geometric_means": summary}, indent=1) + "\n")
    return int(any(report.failure for group in reports.values() for report in group))


if __name__ == "__main__":
    sys.exit(main())
