"""The named tuples that functions give."""

import collections
import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple


class RaggedTensor(NamedTuple):
    """Rows of different lengths. Each level of splits, the outermost first, divides the rows of the next."""

    flat_values: Any
    nested_row_splits: tuple[Any, ...]

    def to_list(self) -> list[Any]:
        """The rows as nested lists."""
        rows: list[Any] = self.flat_values.tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:end] for start, end in pairwise(splits)]
        return rows


class SparseTensor(NamedTuple):
    """The `values` at `indices` of an array of `dense_shape`."""

    indices: Any
    values: Any
    dense_shape: Any


@functools.lru_cache(maxsize=256)
def _type_of(name: str, fields: tuple[str, ...]) -> Any:
    for own in (RaggedTensor, SparseTensor):
        if (name, fields) == (own.__name__, own._fields):
            return own
    base = collections.namedtuple(name, fields, rename=True)  # type: ignore[misc]
    # No module has the type, so a pickle makes it again.
    members = {"__slots__": (), "__reduce__": lambda self: (named_tuple, (name, fields, tuple(self)))}
    return type(name, (base,), members)


def named_tuple(name: str, fields: tuple[str, ...], items: Sequence[Any]) -> Any:
    return _type_of(name, fields)(*items)
