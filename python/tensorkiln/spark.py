"""Scores Spark DataFrames. It needs the extra `tensorkiln[spark]`."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln import InvalidArgumentError, Model, TensorSpec, UnsupportedError, load

try:
    from pyspark import TaskContext
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import Column, functions, types
except ImportError:
    raise ImportError("tensorkiln.spark needs PySpark: pip install 'tensorkiln[spark]'") from None

__all__ = ["predict_udf"]

# The narrowest types that hold every value, among those that `predict_batch_udf` can return.
_SPARK_TYPES: dict[str | None, tuple[types.DataType, type]] = {
    name: pair
    for names, pair in [
        (["bool", "int8", "qint8"], (types.ByteType(), np.int8)),
        (["uint8", "quint8", "int16", "qint16"], (types.ShortType(), np.int16)),
        (["uint16", "quint16", "int32", "qint32"], (types.IntegerType(), np.int32)),
        (["uint32", "int64"], (types.LongType(), np.int64)),
        (["bfloat16", "float16", "float32"], (types.FloatType(), np.float32)),
        (["float64"], (types.DoubleType(), np.float64)),
        (["string"], (types.StringType(), object)),
    ]
    for name in names
}


def predict_udf(
    path: str | PathLike[str],
    signature: str = "serving_default",
    *,
    outputs: Sequence[str] | None = None,
    batch_size: int = 256,
    **options: Any,
) -> Callable[..., Column]:
    """Gives a function from a column for each of a signature's inputs to a struct column of its outputs.

    The first axis of each input and output is the row. `outputs` picks some of them; the default is all. `options`
    are those of `tensorkiln.load`. Each worker loads the model from `path` once, with a thread for each core of a task.
    """
    if batch_size < 1:
        raise InvalidArgumentError(f"cannot use batches of {batch_size} rows")
    model = load(path, **options)
    load_again, declared = model._load_again, model.signatures[signature]
    inputs = declared.inputs
    schema = _schema(declared.outputs, list(declared.outputs) if outputs is None else outputs)

    # Spark keeps a worker's model for as long as the UDF is the same.
    @functools.cache
    def udf(names: tuple[str, ...]) -> Callable[[Column], Column]:
        return predict_batch_udf(
            functools.partial(_start_worker, load_again, options.get("threads"), signature, names, schema.names),
            return_type=schema,
            batch_size=1 if any(_takes_one_row(inputs[name]) for name in names) else batch_size,
            input_tensor_shapes=[None] * (len(names) + 1),
        )

    def predict(*positional: Column | str, **columns: Column | str) -> Column:
        if len(positional) == len(inputs) == 1 and not columns:
            columns = dict(zip(inputs, positional, strict=True))
        elif positional or not columns or not set(columns) <= set(inputs):
            raise InvalidArgumentError(f"give a column by name for each of the inputs: {', '.join(inputs)}")
        # Given several columns and no shapes, Spark passes the rows as they are, so they may be nested or of any size.
        given = [functions.col(it) if isinstance(it, str) else it for it in [*columns.values(), functions.lit(0)]]
        return udf(tuple(columns))(functions.struct(*(it.alias(f"_{i}") for i, it in enumerate(given))))

    return predict


def _schema(specs: Mapping[str, TensorSpec], names: Sequence[str]) -> types.StructType:
    schema = types.StructType()
    for name in [names] if isinstance(names, str) else names:
        if name not in specs:
            raise InvalidArgumentError(f'there is no output "{name}"; the outputs are: {", ".join(specs)}')
        spec = specs[name]
        if spec.dtype not in _SPARK_TYPES or spec.shape == ():
            raise UnsupportedError(f"{spec} cannot be a column; pick the other outputs with `outputs`")
        element = _SPARK_TYPES[spec.dtype][0]
        schema.add(name, element if _is_one_per_row(spec) else types.ArrayType(element))
    return schema


def _takes_one_row(spec: TensorSpec) -> bool:
    return spec.shape is not None and spec.shape[:1] in [(), (1,)]


def _is_one_per_row(spec: TensorSpec) -> bool:
    return spec.shape is not None and len(spec.shape) == 1


def _start_worker(
    load_again: Callable[..., Model], threads: int | None, key: str, inputs: Sequence[str], outputs: Sequence[str]
) -> Callable[..., Any]:
    task = TaskContext.get()
    signature = load_again(threads=threads or (task.cpus() if task else None)).signatures[key]
    input_specs, output_specs = signature.inputs, signature.outputs

    def predict(*columns: NDArray[Any]) -> dict[str, NDArray[Any]]:
        batch = {name: _from_rows(input_specs[name], rows) for name, rows in zip(inputs, columns[:-1], strict=True)}
        results = signature(**batch)
        return {name: _to_rows(output_specs[name], results[name], len(columns[0])) for name in outputs}

    # Spark counts the parameters.
    parameters = [inspect.Parameter(f"_{i}", inspect.Parameter.POSITIONAL_ONLY) for i in range(len(inputs) + 1)]
    predict.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return predict


def _from_rows(spec: TensorSpec, rows: NDArray[Any]) -> NDArray[Any]:
    batch = _stack(spec, rows)
    if spec.shape is None or batch.ndim == len(spec.shape):
        return batch
    try:
        return batch.reshape([-1 if size is None else size for size in (len(rows), *spec.shape[1:])][: len(spec.shape)])
    except ValueError:
        raise InvalidArgumentError(f"{spec} cannot take rows of shape {batch.shape[1:]}") from None


def _stack(spec: TensorSpec, items: NDArray[Any]) -> NDArray[Any]:
    """Spark gives an array of arrays as an array of objects."""
    if items.dtype != object:
        return items
    if any(item is None or isinstance(item, float) for item in items):
        raise InvalidArgumentError(f"{spec} cannot take a null")
    if not any(isinstance(item, np.ndarray) for item in items):
        return items
    parts = [_stack(spec, item) for item in items]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise InvalidArgumentError(
            f"{spec} was given arrays of shapes {min(shapes)} and {max(shapes)} at once; pad them, or use batch_size=1"
        )
    return np.stack(parts)


def _to_rows(spec: TensorSpec, result: NDArray[Any], count: int) -> NDArray[Any]:
    if result.shape[:1] != (count,):
        raise InvalidArgumentError(f"{spec} has shape {result.shape} for {count} rows; leave it out of `outputs`")
    if spec.dtype == "string":
        result = np.frompyfunc(bytes.decode, 1, 1)(result)
    result = result.astype(_SPARK_TYPES[spec.dtype][1], copy=False)
    return result if _is_one_per_row(spec) else result.reshape(count, result.size // count)
