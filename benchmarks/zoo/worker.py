"""One engine running one entry in a process of its own, and the handle that drives it (Linux).

The process is stopped whenever it is not its turn, so that no idle thread pool spins on the cores.
"""

import json
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from convert import Failure, ensure, summary
from engines import CONVERTED, ENGINES, converted
from entry import QUIET_ENV, Entry, compare, read_npz, to_numpy, write_npz
from memory import peak_resident_mib

TIMEOUT_S = 300


class Worker:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.figures: dict[str, float] = {}

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], TIMEOUT_S)[0]:
            raise Failure(f"no answer in {TIMEOUT_S} s")
        if not (line := self.process.stdout.readline()):
            raise Failure(f"died with status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        reply: dict[str, Any] = json.loads(line)
        if "failure" in reply:
            raise Failure(reply["failure"])
        return reply

    def round(self, seconds: float) -> dict[str, Any]:
        """Lets the engine run for `seconds`; returns its median latency and its peak memory so far."""
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        return self.receive()


def warm(entry: Entry, engine: str) -> None:
    """Reads the engine's model files, so that every engine finds them in the page cache."""
    model = converted(entry, engine) if engine in CONVERTED else entry.model
    for path in [model, model.with_suffix(".bin"), *model.rglob("*")]:
        if path.is_file():
            path.read_bytes()


@contextmanager
def started(entry: Entry, engine: str, threads: int) -> Iterator[Worker]:
    """A worker whose outputs have been checked. Raises Failure or Mismatch."""
    ensure(entry, engine)
    warm(entry, engine)
    cores = sorted(os.sched_getaffinity(0))[:threads]
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, str(entry.folder), engine, str(threads), scratch]
        start = time.monotonic()
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | QUIET_ENV | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        try:
            worker = Worker(process)
            worker.figures = worker.receive()
            worker.figures["startup_s"] = worker.figures.pop("first_result_at") - start
            worker.figures["error"] = max(
                compare(read_npz(path), entry.arrays(path.stem), entry.meta["tolerance"])
                for path in sorted(Path(scratch).glob("*.npz"))
            )
            yield worker
        finally:
            process.kill()
            process.wait()


def serve(entry: Entry, engine: str, threads: int, scratch: Path) -> Iterator[dict[str, float]]:
    """The child's side: yields one reply at the start and one for each round."""
    inputs = entry.arrays("inputs")
    start = time.monotonic()
    call = ENGINES[engine](entry, inputs, threads)
    loaded = time.monotonic()
    outputs = call(inputs)
    first = time.monotonic()
    write_npz(scratch / "expected.npz", {k: to_numpy(v) for k, v in outputs.items()})
    if entry.meta["calls"] > 1:
        for _ in range(entry.meta["calls"] - 1):
            outputs = call(inputs)
        write_npz(scratch / "expected_last.npz", outputs)
    del outputs
    yield {"first_result_at": first, "load_s": loaded - start, "first_call_s": first - loaded}

    for line in sys.stdin:
        call(inputs)  # wakes the thread pool and refills the caches
        stamps = [time.perf_counter()]
        while stamps[-1] - stamps[0] < float(line):
            call(inputs)
            stamps.append(time.perf_counter())
        yield {"latency_s": statistics.median(np.diff(stamps).tolist()), "peak_rss_mib": peak_resident_mib()}


def main(folder: str, engine: str, threads: str, scratch: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever an engine prints stays out of the replies
    # TensorFlow would import JAX if it could, and start slower for it.
    sys.modules["jax"] = None  # type: ignore[assignment]
    try:
        for reply in serve(Entry(Path(folder)), engine, int(threads), Path(scratch)):
            print(json.dumps(reply), file=replies, flush=True)
    except Exception as error:
        print(json.dumps({"failure": summary(error)}), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
