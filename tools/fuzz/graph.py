"""A graph as a list of steps: TensorFlow runs it one kernel at a time, and it prints as a GraphDef."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from unittest import mock

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import kernels, op_def_library, op_def_registry

from .known import KERNEL_LIMITS
from .values import DTYPES, TOLERANCES, Json, Value

Argument = Value | list[Value]

MAX_OUTPUTS = 256


def use_plain_kernels() -> None:
    """Call before the first op. Eager mode would wrap each op in a function and optimise it, which is also slow."""
    set_wrapping = pywrap_tfe.TFE_ContextOptionsSetRunEagerOpAsFunction
    with mock.patch.object(pywrap_tfe, set_wrapping.__name__, lambda options, _: set_wrapping(options, False)):
        tf.config.threading.set_intra_op_parallelism_threads(1)
        context.ensure_initialized()


class NoOracleError(Exception):
    """TensorFlow's CPU kernels cannot run this, though it may be valid."""


@cache
def op_def(op: str) -> Any:
    return op_def_registry.get(op)


@cache
def kernel_dtypes(op: str, attr: str) -> list[str]:
    """The types for which TensorFlow has a CPU kernel."""
    allowed = next(known for known in op_def(op).attr if known.name == attr).allowed_values.list.type
    found: set[int] = set()
    for kernel in kernels.get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            limits = [limit.allowed_values.list.type for limit in kernel.constraint if limit.name == attr]
            found.update(limits[0] if limits else (tf.as_dtype(dtype).as_datatype_enum for dtype in DTYPES))
    found &= set(allowed or found)
    return [dtype for dtype in DTYPES if tf.as_dtype(dtype).as_datatype_enum in found]


def listed(argument: Argument) -> list[Value]:
    return argument if isinstance(argument, list) else [argument]


@dataclass
class Node:
    name: str
    op: str
    arguments: list[Argument]
    attrs: dict[str, Any]
    outputs: list[Value] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return [value for argument in self.arguments for value in listed(argument)]

    def run(self, replaced: dict[str, Value]) -> list[Value]:
        """Calls the kernel, with some inputs replaced. Raises `tf.errors.OpError` if the kernel refuses them."""
        inputs = [replaced.get(value.name, value).tensor for value in self.inputs]
        attrs = tuple(part for attr in self.all_attrs().items() for part in attr)
        try:
            tensors = execute.execute(self.op.encode(), MAX_OUTPUTS, inputs, attrs, context.context())
        except (tf.errors.UnimplementedError, tf.errors.NotFoundError, tf.errors.ResourceExhaustedError) as error:
            raise NoOracleError from error
        except tf.errors.OpError as error:
            if any(words in error.message for words in KERNEL_LIMITS):
                raise NoOracleError from error
            raise
        return [Value(f"{self.name}:{index}", tensor) for index, tensor in enumerate(tensors or [])]

    def all_attrs(self) -> dict[str, Any]:
        """With those that the inputs imply."""
        attrs = dict(self.attrs)
        for spec, argument in zip(op_def(self.op).input_arg, self.arguments, strict=True):
            dtypes = [value.tensor.dtype for value in listed(argument)]
            attrs |= {spec.type_attr: dtypes[0], spec.number_attr: len(dtypes), spec.type_list_attr: dtypes}
        return {name: value for name, value in attrs.items() if name}

    def add_to(self, graph: Any, after: list[str]) -> None:
        attrs = self.all_attrs()
        inputs = [value.name for value in self.inputs] + [f"^{name}" for name in after]
        node = graph.node.add(name=self.name, op=self.op, input=inputs)
        for spec in op_def(self.op).attr:
            if spec.name in attrs:
                value = op_def_library.value_to_attr_value(attrs[spec.name], spec.type, spec.name)
                node.attr[spec.name].CopyFrom(value)

    def __str__(self) -> str:
        lines = [f"{self.name} = {self.op} {self.attrs}"]
        lines += [f"  in  {value.name}: {value}" for value in self.inputs]
        return "\n".join(lines + [f"  out {value}" for value in self.outputs])


@dataclass
class Step:
    """The nodes of one recipe. They run in order, and handles to variables and lists do not leave them."""

    nodes: list[Node] = field(default_factory=list)
    # TensorFlow's message, if the last node failed.
    error: str | None = None
    # How many times the usual tolerance the step needs, in proportion to its largest number.
    slack: float = 0

    @property
    def results(self) -> list[Value]:
        return [value for node in self.nodes for value in node.outputs if not value.is_handle]

    def rerun(self, replaced: dict[str, Value]) -> list[Value]:
        """TensorFlow's results for other inputs."""
        replaced = dict(replaced)
        for node in self.nodes:
            replaced |= {value.name: value for value in node.run(replaced)}
        return [replaced[value.name] for value in self.results]

    def tolerance(self) -> tuple[float, float]:
        values = [value for node in self.nodes for value in node.inputs + node.outputs if value.dtype in TOLERANCES]
        dtypes = {value.dtype for value in values}
        rtol, atol = next((pair for dtype, pair in TOLERANCES.items() if dtype in dtypes), (0, 0))
        return rtol, atol * max(1, self.slack * max((value.magnitude for value in values), default=0))


@dataclass
class Graph:
    steps: list[Step] = field(default_factory=list)
    # Inputs with these names are `Const` nodes; other inputs are fed.
    constants: set[str] = field(default_factory=set)

    def nodes(self) -> Iterator[Node]:
        return (node for step in self.steps for node in step.nodes)

    def sources(self) -> list[Value]:
        made = {value.name for node in self.nodes() for value in node.outputs}
        return list({x.name: x for node in self.nodes() for x in node.inputs if x.name not in made}.values())

    @cached_property
    def encoded(self) -> tuple[str, Json]:
        """A GraphDef and its feeds, as a driver takes them."""
        graph, feeds = tf.compat.v1.GraphDef(), {}
        graph.versions.producer = tf.version.GRAPH_DEF_VERSION
        renamed = {}
        for source in self.sources():
            name = source.name.replace(":", "_")
            renamed[source.name] = name
            node = graph.node.add(name=name, op="Const" if source.name in self.constants else "Placeholder")
            node.attr["dtype"].type = source.tensor.dtype.as_datatype_enum
            if node.op == "Const":
                source.write_proto(node.attr["value"].tensor)
            else:
                feeds[f"{name}:0"] = source.encode()
        for step in self.steps:
            for position, member in enumerate(step.nodes):
                member.add_to(graph, [earlier.name for earlier in step.nodes[:position][-1:]])
                graph.node[-1].input[:] = [renamed.get(name, name) for name in graph.node[-1].input]
        return base64.b64encode(graph.SerializeToString()).decode(), feeds

    def __str__(self) -> str:
        return "\n".join(map(str, self.nodes()))
