"""Usage: python -m tools.fuzz --driver 'target/debug/tensorkiln-conformance --device cpu' [--graphs N]"""

import argparse
import multiprocessing
import re
import shlex
import sys
from collections import Counter
from multiprocessing.connection import Connection

import numpy as np

from . import recipes  # noqa: F401  (fills RECIPES)
from .graph import use_plain_kernels
from .judge import Driver, judge
from .maker import RECIPES, Maker

# Outcomes that are no fault of Tensorkiln's.
HARMLESS = ("agreed", "agreed to fail", "drift", "stricter", "no oracle", "oracle crashed")


def work(seeds: range, ops: list[str], commands: list[str], pipe: Connection) -> None:
    """Sends an outcome, a subject and a description for each seed."""
    np.seterr(all="ignore")
    use_plain_kernels()
    drivers = [Driver(shlex.split(command)) for command in commands]
    for seed in seeds:
        graph = Maker(seed).build(ops)
        if not graph.steps:
            pipe.send(("no oracle", "", ""))
            continue
        report = ("agreed" if graph.steps[-1].error is None else "agreed to fail", "", "")
        for driver in drivers:
            if found := judge(driver, graph):
                report = (found.kind, found.subject, f"{shlex.join(driver.command)}\n{found.detail}\n{found.graph}")
                if found.kind not in HARMLESS:
                    break
        pipe.send(report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", action="append", required=True, help="a conformance driver; may be repeated")
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--ops", default=".*", help="a regular expression for the ops to use")
    parser.add_argument("--examples", type=int, default=1, help="how many to print for each kind of finding")
    options = parser.parse_args()
    ops = [op for op in RECIPES if re.fullmatch(options.ops, op)]
    outcomes: Counter[str] = Counter()
    findings: Counter[str] = Counter()
    seed, end = options.seed, options.seed + options.graphs
    # Some of TensorFlow's kernels abort on invalid arguments, so the work is done in a child that can be replaced.
    context = multiprocessing.get_context("fork")
    while seed < end:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(range(seed, end), ops, options.driver, sender))
        worker.start()
        sender.close()
        try:
            while True:
                outcome, subject, description = receiver.recv()
                outcomes[outcome] += 1
                if outcome not in HARMLESS:
                    findings[f"{outcome} {subject}"] += 1
                    if findings[f"{outcome} {subject}"] <= options.examples:
                        print(f"== seed {seed}: {outcome} {subject}: {description}\n", flush=True)
                seed += 1
        except EOFError:
            worker.join()
        if seed < end:
            outcomes["oracle crashed" if (worker.exitcode or 0) < 0 else "fuzzer failed"] += 1
            seed += 1
    print(*(f"{count:6} {name}" for name, count in findings.most_common()), sep="\n")
    print(f"{options.graphs} graphs:", ", ".join(f"{count} {name}" for name, count in outcomes.most_common()))
    return int(any(outcome not in HARMLESS for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
