"""Tensors of a random graph: making their elements, sending them and comparing them."""

import base64
import enum
import random
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

Array = npt.NDArray[Any]
Json = dict[str, Any]
Shape = list[int]

FLOATS = ["float32", "float64", "float16", "bfloat16"]
COMPLEX = ["complex64", "complex128"]
INDICES = ["int32", "int64"]
INTEGERS = [*INDICES, "int8", "int16", "uint8", "uint16", "uint32", "uint64"]
QUANTISED = ["qint8", "quint8", "qint16", "quint16", "qint32"]
DTYPES = [*FLOATS, *COMPLEX, *INTEGERS, *QUANTISED, "bool", "string"]

# Relative and absolute tolerances, coarsest first.
TOLERANCES = {
    "bfloat16": (3e-2, 8e-3),
    "float16": (4e-3, 1e-3),
    "float32": (1e-4, 1e-5),
    "complex64": (1e-4, 1e-5),
    "float64": (1e-9, 1e-10),
    "complex128": (1e-9, 1e-10),
}


class Wildness(enum.IntEnum):
    """Which elements an op may get. Beyond its level, TensorFlow's own result depends on the order of its loops."""

    TAME = 0  # finite and of moderate size
    NON_FINITE = 1  # also NaN and infinity
    EXTREME = 2  # also the ends of the type's range


@cache
def storage(dtype: str) -> Any:
    """The NumPy type that holds the elements; a quantised type's is its plain integer."""
    return tf.as_dtype(dtype.removeprefix("q")).as_numpy_dtype


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@dataclass(eq=False)
class Value:
    """A tensor of the graph, with what TensorFlow computed for it."""

    name: str
    tensor: Any

    @staticmethod
    def of(name: str, dtype: str, array: Array) -> "Value":
        tensor = tf.constant(array, tf.string if dtype == "string" else None)
        value = Value(name, tf.bitcast(tensor, dtype) if dtype in QUANTISED else tensor)
        value.dtype, value.shape, value.array = dtype, list(array.shape), array
        return value

    @staticmethod
    def decode(name: str, sent: Json) -> "Value":
        if sent["dtype"] == "string":
            array = np.array([base64.b64decode(item) for item in sent["data"]], dtype=object)
        else:
            array = np.frombuffer(base64.b64decode(sent["data"]), storage(sent["dtype"]))
        return Value.of(name, sent["dtype"], array.reshape(sent["shape"]))

    @cached_property
    def dtype(self) -> str:
        return str(self.tensor.dtype.name)

    @cached_property
    def shape(self) -> Shape:
        return list(self.tensor.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_handle(self) -> bool:
        return self.dtype in ("resource", "variant")

    @cached_property
    def array(self) -> Array:
        plain = tf.bitcast(self.tensor, self.dtype[1:]) if self.dtype in QUANTISED else self.tensor
        return np.asarray(plain.numpy(), storage(self.dtype))

    @cached_property
    def magnitude(self) -> float:
        """The largest finite one."""
        if self.dtype == "string":
            return 0.0
        sizes = np.abs(widened(self.array))
        return float(sizes[np.isfinite(sizes)].max(initial=0))

    @cached_property
    def wildness(self) -> Wildness:
        if self.dtype == "string":
            return Wildness.TAME
        sizes = np.abs(widened(self.array))
        if self.magnitude > 256 or ((sizes > 0) & (sizes < 1e-4)).any():
            return Wildness.EXTREME
        return Wildness.TAME if np.isfinite(sizes).all() else Wildness.NON_FINITE

    def encode(self) -> Json:
        data: str | list[str]
        if self.dtype == "string":
            data = [base64.b64encode(item).decode() for item in self.array.ravel()]
        else:
            data = base64.b64encode(self.array.tobytes()).decode()
        return {"dtype": self.dtype, "shape": self.shape, "data": data}

    def write_proto(self, proto: Any) -> None:
        proto.dtype = self.tensor.dtype.as_datatype_enum
        for size in self.shape:
            proto.tensor_shape.dim.add(size=size)
        if self.dtype == "string":
            proto.string_val.extend(self.array.ravel())
        else:
            proto.tensor_content = self.array.tobytes()

    def __str__(self) -> str:
        if self.is_handle:
            return self.name
        elements = " ".join(map(str, self.array.ravel()[:24]))
        return f"{self.dtype}{self.shape} {elements}{' ...' if self.array.size > 24 else ''}"


def random_elements(rng: random.Random, dtype: str, shape: Shape, wildness: Wildness) -> Array:
    count = int(np.prod(shape))
    if dtype in COMPLEX:
        # Kernels disagree among themselves about complex infinities, so the parts stay tame.
        real, imaginary = (random_elements(rng, "float64", shape, Wildness.TAME) for _ in range(2))
        return np.asarray(real + 1j * imaginary, dtype)
    elements: list[Any]
    edges: list[Any] = []
    if dtype == "string":
        elements = rng.choices([b"", b"a", b"b", b"Ab c", b" 12", b"3.5", b"a,b,,c", "é√".encode()], k=count)
    elif dtype == "bool":
        elements = rng.choices([False, True], k=count)
    elif dtype in FLOATS:
        on_grid = rng.random() < 0.5  # ties, zeros and exact sums
        elements = [rng.randint(-12, 12) / 4 if on_grid else rng.gauss(0, 2) for _ in range(count)]
        if wildness >= Wildness.NON_FINITE:
            edges += [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
        if wildness >= Wildness.EXTREME:
            large = 1e4 if dtype == "float16" else 1e30
            edges += [large, -large, 1 / large, -1 / large, 20.0, -20.0, 80.0, -80.0, 1000.5]
    else:
        limits = np.iinfo(storage(dtype))
        elements = [rng.randint(max(limits.min, -9), 9) for _ in range(count)]
        if wildness >= Wildness.EXTREME:
            edges = [limits.min, limits.max, limits.max // 2 + 1, max(limits.min, -1), 0, 64]
    if edges and rng.random() < 0.4:
        elements = [rng.choice(edges) if rng.random() < 0.25 else element for element in elements]
    return np.array(elements, storage(dtype)).reshape(shape)


def difference(got: Value, want: Value, rtol: float, atol: float) -> str | None:
    """Says how two tensors differ, if they do."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
    actual, expected = got.array.ravel(), want.array.ravel()
    same = actual == expected
    if want.dtype in TOLERANCES:
        actual, expected = widened(actual), widened(expected)
        close = np.abs(actual - expected) <= atol + rtol * np.abs(expected)
        same |= (close & np.isfinite(expected)) | (np.isnan(actual) & np.isnan(expected))
        if want.dtype in COMPLEX:
            same |= ~np.isfinite(actual) & ~np.isfinite(expected)
    if same.all():
        return None
    first = int(np.argmin(same))
    return f"{(~same).sum()} of {same.size} differ; [{first}] is {actual[first]}, expected {expected[first]}"
