"""Runs a graph on Tensorkiln, and narrows a disagreement down to one step where it can."""

import json
import re
import select
import subprocess
from dataclasses import dataclass

import tensorflow as tf

from .graph import Graph, NoOracleError, Step
from .known import UNCHECKED
from .values import Value, difference

REPLY_SECONDS = 60


@dataclass
class Failure:
    """A run that gave no values."""

    kind: str
    message: str


@dataclass
class Finding:
    kind: str
    detail: str
    graph: Graph

    @property
    def subject(self) -> str:
        ops = dict.fromkeys(node.op for node in self.graph.nodes())
        return "+".join(ops) if len(self.graph.steps) == 1 else "several steps"


class Driver:
    """A `tensorkiln-conformance` process, started again after a crash."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.process: subprocess.Popen[bytes] | None = None

    def run(self, graph: Graph, fetches: list[Value]) -> dict[str, Value] | Failure:
        graph_def, feeds = graph.encoded
        names = [value.name for value in fetches]
        step = {
            "feeds": feeds,
            "fetches": names,
            "targets": [step.nodes[-1].name for step in graph.steps if step.error is not None],
        }
        line = self.ask(json.dumps({"name": "", "graph": graph_def, "steps": [step]}))
        if not line:
            return Failure("crash", "the driver ended or hung")
        [answer] = json.loads(line)["steps"]
        if "error" in answer:
            return Failure("unsupported" if answer.get("unsupported") else "error", answer["error"])
        return {name: Value.decode(name, sent) for name, sent in zip(names, answer["values"], strict=True)}

    def ask(self, request: str) -> bytes:
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(request.encode() + b"\n")
        self.process.stdin.flush()
        ready, _, _ = select.select([self.process.stdout], [], [], REPLY_SECONDS)
        line = self.process.stdout.readline() if ready else b""
        if not line:
            self.process.kill()
            self.process.wait()
            self.process = None
        return line


def first_difference(step: Step, got: dict[str, Value], want: list[Value]) -> str | None:
    tolerance = step.tolerance()
    for value in want:
        if value.name in got and (problem := difference(got[value.name], value, *tolerance)):
            return f"{value.name}: {problem}"
    return None


def compare(graph: Graph, got: dict[str, Value] | Failure) -> Finding | None:
    error = graph.steps[-1].error
    if isinstance(got, Failure):
        if got.kind == "error" and error is not None:
            return None
        known = any(re.search(rf"(?s){words}.*node: +{op}_\d", got.message) for op, words in UNCHECKED)
        return Finding("stricter" if known else got.kind, got.message, graph)
    if error is not None:
        return Finding("accepted", f"TensorFlow says: {error}", graph)
    problems = (first_difference(step, got, step.results) for step in graph.steps)
    return next((Finding("wrong", problem, graph) for problem in problems if problem), None)


def judge(driver: Driver, graph: Graph) -> Finding | None:
    """Fetches only the results that nothing else uses, so that the others can be fused away."""
    used = {value.name for node in graph.nodes() for value in node.inputs}
    everything = [value for step in graph.steps for value in step.results]
    fused = driver.run(graph, [value for value in everything if value.name not in used])
    finding = compare(graph, fused)
    if finding is None:
        return None
    for step in graph.steps:
        alone = Graph([step], graph.constants)
        if smaller := compare(alone, driver.run(alone, step.results)):
            return smaller
    unfused = driver.run(graph, everything)
    if isinstance(fused, dict) and isinstance(unfused, dict) and is_drift(graph, fused, unfused):
        finding.kind = "drift"
    return finding


def is_drift(graph: Graph, fused: dict[str, Value], unfused: dict[str, Value]) -> bool:
    """Whether each step is right for the inputs that it got, so that the graph only magnified rounding errors."""
    try:
        return not any(
            first_difference(step, unfused, step.rerun(unfused))
            or first_difference(step, fused, [unfused[value.name] for value in step.results])
            for step in graph.steps
        )
    except (tf.errors.OpError, NoOracleError):
        return False
