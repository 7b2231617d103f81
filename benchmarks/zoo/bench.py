#!/usr/bin/env python3
"""Times Tensorkiln and its peers side by side on the zoo and prints Markdown tables."""

import argparse
import importlib.util
import json
import os
import statistics
import sys
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from convert import Failure
from engines import ENGINES
from entry import Entry, Mismatch, add_selection, select
from report import Results, Row, report
from worker import Worker, started

ROUNDS = 7
PACKAGES = {"tensorflow", "tensorflow-cpu", "onnxruntime", "tf2onnx", "openvino", "ai-edge-litert", "tensorkiln"}


def problem(error: Failure | Mismatch) -> dict[str, str]:
    return {"status": "wrong" if isinstance(error, Mismatch) else "fails", "reason": str(error)}


def measure(entry: Entry, engines: list[str], threads: int, seconds: float) -> Row:
    """Starts the engines one after another, then gives them turns; each round begins with another."""
    row: Row = {}
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        for engine in engines:
            try:
                workers[engine] = stack.enter_context(started(entry, engine, threads))
                row[engine] = {"status": "ok", **workers[engine].figures, "rounds_s": []}
            except (Failure, Mismatch) as error:
                row[engine] = problem(error)
        for index in range(ROUNDS):
            shift = index % len(engines)
            for engine in engines[shift:] + engines[:shift]:
                if (result := row[engine])["status"] != "ok":
                    continue
                try:
                    reply = workers[engine].round(seconds / ROUNDS)
                except Failure as error:
                    row[engine] = problem(error)
                    continue
                result["rounds_s"].append(reply["latency_s"])
                result["latency_s"] = statistics.median(result["rounds_s"])
                result["compile_s"] = max(result["first_call_s"] - result["latency_s"], 0.0)
                result["peak_rss_mib"] = reply["peak_rss_mib"]
    return row


def machine() -> str:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    return names[0].split(":")[1].strip() if names else os.uname().machine


def main() -> int:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser, tier="core")
    default = ",".join(ENGINES)
    parser.add_argument("--engines", default=default, help=f"comma-separated (default: {default})")
    parser.add_argument("--threads", type=int, default=min(2, cores), help="threads, and cores, for each engine")
    parser.add_argument("--seconds", type=float, default=3.5, help="timed seconds for each engine and entry")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also write every figure here")
    args = parser.parse_args()
    engines = list(dict.fromkeys(args.engines.split(",")))
    if unknown := set(engines) - set(ENGINES):
        parser.error(f"no such engine: {', '.join(sorted(unknown))}")
    if not 1 <= args.threads <= cores or args.seconds <= 0:
        parser.error(f"--threads must be 1 to {cores} and --seconds above 0")
    if "tensorkiln" in engines and not importlib.util.find_spec("tensorkiln"):
        print("tensorkiln is not importable: skipped", file=sys.stderr)
        engines.remove("tensorkiln")
    if not engines:
        parser.error("no engine to run")

    results: Results = {}
    for entry in select(args):
        print(f"{entry.name} ...", file=sys.stderr)
        results[entry.name] = measure(entry, engines, args.threads, args.seconds)
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(PACKAGES & installed.keys())}
    if args.json:
        setup = {"cpu": machine(), "threads": args.threads, "seconds": args.seconds, "versions": versions}
        args.json.write_text(json.dumps(setup | {"results": results}, indent=2) + "\n")
    print(f"{machine()}, {args.threads} threads; " + ", ".join(map(" ".join, versions.items())))
    print(report(results, engines))
    return int(any(row["tensorkiln"]["status"] != "ok" for row in results.values() if "tensorkiln" in row))


if __name__ == "__main__":
    raise SystemExit(main())
