"""What recipes use to add ops to a random graph."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .graph import Argument, Graph, Node, NoOracleError, Step, kernel_dtypes
from .values import DTYPES, INDICES, Shape, Value, Wildness, random_elements, storage

MAX_ELEMENTS = 4096
DAMAGE_RATE = 0.07

Recipe = Callable[["Maker", str], object]
# For each op: its recipe, how wild its operands may be, and the slack of its tolerance.
RECIPES: dict[str, tuple[Recipe, Wildness, float]] = {}


def recipe(ops: str, wildness: Wildness = Wildness.EXTREME, slack: float = 0) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(ops.split(), (function, wildness, slack)))
        return function

    return register


class Maker(random.Random):
    """A source of random choices that builds a graph. Each op runs as it is added, so recipes see real shapes."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number
        self.graph = Graph()
        self.pool: list[Value] = []
        self.step = Step()
        self.op = ""
        self.wildness = Wildness.TAME
        self.names = 0

    def build(self, ops: Sequence[str]) -> Graph:
        """Adds steps until there are enough or one fails."""
        for _ in range(self.randint(2, 8)):
            self.op = self.choice(ops)
            make, self.wildness, slack = RECIPES[self.op]
            self.step = Step(slack=slack)
            try:
                make(self, self.op)
            except NoOracleError:
                continue
            except tf.errors.OpError as error:
                self.step.error = error.message
            self.graph.steps.append(self.step)
            if self.step.error is not None:
                break
            self.pool += [value for value in self.step.results if value.array.size <= MAX_ELEMENTS]
        return self.graph

    def call(self, op: str, *arguments: Argument, **attrs: Any) -> list[Value]:
        node = Node(self.new_name(op), op, list(arguments), attrs)
        if op == self.op and self.chance(DAMAGE_RATE):
            self.damage(node)
        self.step.nodes.append(node)
        node.outputs = node.run({})
        return node.outputs

    def damage(self, node: Node) -> None:
        """Changes one shape, index or attr, which mostly makes the node invalid."""
        numeric = [name for name, value in node.attrs.items() if np.array(value).dtype.kind == "i"]
        if numeric and self.chance(0.4):
            name = self.choice(numeric)
            node.attrs[name] = self.perturbed(np.array(node.attrs[name])).tolist()
        elif node.arguments:
            holder: list[Any] = node.arguments
            position = self.randrange(len(holder))
            if isinstance(holder[position], list):
                holder = holder[position]
                position = self.randrange(len(holder))
            old = holder[position]
            if old.is_handle:
                return
            if old.dtype in INDICES and self.chance(0.6):
                holder[position] = self.given(self.perturbed(old.array), old.dtype)
            else:
                shape = self.choice([[*old.shape, 1], old.shape[1:], abs(self.perturbed(np.array(old.shape, int)))])
                holder[position] = self.given(np.resize(old.array, list(shape)), old.dtype)

    def perturbed(self, integers: Any) -> Any:
        changed = integers.copy()
        if changed.size:
            position = self.randrange(changed.size)
            old = int(changed.flat[position]) % 100
            changed.flat[position] = self.choice([0, -1, old + 1, old - 1, -old, old + 7])
        return changed

    def new_name(self, stem: str) -> str:
        self.names += 1
        return f"{stem}_{self.names}"

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def flag(self) -> bool:
        return self.chance(0.5)

    def size(self, least: int = 0) -> int:
        """Mostly small, sometimes empty, and sometimes more than a vector register holds."""
        return max(least, self.choices([0, 1, 2, 3, 4, 5, 8, 9, 17, 33], [1, 6, 8, 8, 5, 3, 1, 1, 1, 0.5])[0])

    def shape(self, least_rank: int = 0, most_rank: int = 4) -> Shape:
        while True:
            shape = [self.size() for _ in range(self.randint(least_rank, most_rank))]
            if np.prod(shape) <= 600:
                return shape

    def broadcastable(self, shape: Shape) -> Shape:
        if self.flag():
            return shape
        kept = shape[self.randint(0, len(shape)) :]
        return [self.size() if size == 1 else self.choice([size, size, 1]) for size in kept]

    def axis(self, rank: int) -> int:
        return self.randint(-rank, rank - 1) if rank else 0

    def dtypes(self, attr: str = "T") -> list[str]:
        """Those that the recipe's op accepts."""
        return kernel_dtypes(self.op, attr)

    def dtype(self, among: Sequence[str] | None = None) -> str:
        among = among or self.dtypes()
        return "float32" if "float32" in among and self.chance(0.4) else self.choice(among)

    def operand(self, least_rank: int = 0, most_rank: int = 4, among: Sequence[str] | None = None) -> Value:
        """Mostly an earlier result, if one fits."""
        among = among or self.dtypes()
        fitting = [x for x in self.usable() if x.dtype in among and least_rank <= x.rank <= most_rank]
        if fitting and self.chance(0.8):
            return self.choice(fitting[-3:])
        return self.fresh(self.dtype(among), self.shape(least_rank, most_rank))

    def any_operand(self, least_rank: int = 0, most_rank: int = 4) -> Value:
        return self.operand(least_rank, most_rank, DTYPES)

    def tensor(self, dtype: str, shape: Shape) -> Value:
        fitting = [x for x in self.usable() if (x.dtype, x.shape) == (dtype, shape)]
        return self.choice(fitting) if fitting and self.flag() else self.fresh(dtype, shape)

    def like(self, value: Value) -> Value:
        return self.tensor(value.dtype, value.shape)

    def usable(self) -> list[Value]:
        return [x for x in self.pool if x.wildness <= self.wildness or (x.dtype == "bool")]

    def fresh(self, dtype: str, shape: Shape) -> Value:
        value = self.given(random_elements(self, dtype, shape, self.wildness), dtype, constant_rate=0.2)
        self.pool.append(value)
        return value

    def given(self, elements: Any, dtype: str, constant_rate: float = 0.6) -> Value:
        value = Value.of(self.new_name("x") + ":0", dtype, np.asarray(elements).astype(storage(dtype)))
        if self.chance(constant_rate):
            self.graph.constants.add(value.name)
        return value

    def int32(self, elements: Any) -> Value:
        return self.given(elements, "int32")

    def ints(self, elements: Any) -> Value:
        return self.given(elements, self.choice(INDICES))

    def between(self, dtype: str, shape: Shape, low: float, high: float) -> Value:
        elements = [self.uniform(low, high) for _ in range(int(np.prod(shape)))]
        return self.given(np.reshape(elements, shape), dtype, constant_rate=0.2)

    def indices(self, shape: Shape, limit: int, dtype: str | None = None) -> Value:
        elements = [self.randrange(max(limit, 1)) for _ in range(int(np.prod(shape)))]
        return self.given(np.reshape(elements, shape), dtype or self.choice(INDICES), constant_rate=0.3)

    def variable(self, initial: Value) -> Value:
        name = self.new_name(f"variable_{self.number}_{initial.dtype}")
        [handle] = self.call("VarHandleOp", dtype=initial.tensor.dtype, shape=initial.shape, shared_name=name)
        self.call("AssignVariableOp", handle, initial)
        return handle

    def read(self, handle: Value, dtype: str) -> None:
        self.call("ReadVariableOp", handle, dtype=tf.as_dtype(dtype))
