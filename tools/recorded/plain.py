"""Results of TensorFlow and of Tensorkiln in one form, which JSON can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """Keeps the kind of each container, and the type and shape of each tensor."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "nested_row_splits"):
        return {"ragged": plain([value.flat_values, *value.nested_row_splits])}
    if hasattr(value, "dense_shape"):
        return {"sparse": plain([value.indices, value.values, value.dense_shape])}
    if hasattr(value, "_fields"):
        return {type(value).__name__: plain(value._asdict())}
    if isinstance(value, Mapping):
        return {"dict": {key: plain(value[key]) for key in sorted(value)}}
    if isinstance(value, tuple | list):
        return {"tuple" if isinstance(value, tuple) else "list": [plain(item) for item in value]}
    value = value.numpy() if hasattr(value, "numpy") else value
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    elements = [item.decode("latin-1") for item in array.flat] if array.dtype == object else array.ravel().tolist()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "elements": elements}
