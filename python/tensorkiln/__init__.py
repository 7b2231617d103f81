"""Compiles TensorFlow models to native code and runs them, without TensorFlow.

model = tensorkiln.load("examples/digits/model")
outputs = model.signatures["serving_default"](images=images)
"""

from tensorkiln._containers import RaggedTensor, SparseTensor
from tensorkiln._errors import (
    BadModelError,
    DeadlineExceededError,
    Error,
    FileError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnsupportedError,
)
from tensorkiln._native import (
    Channel,
    DeviceTensor,
    Model,
    Signature,
    TensorSpec,
    __version__,
    devices,
    load,
    registered_ops,
)
from tensorkiln._objects import Asset, Function, Object, Variable

__all__ = [
    "Asset",
    "BadModelError",
    "Channel",
    "DeadlineExceededError",
    "DeviceTensor",
    "Error",
    "FileError",
    "Function",
    "InvalidArgumentError",
    "Model",
    "Object",
    "RaggedTensor",
    "ResourceExhaustedError",
    "Signature",
    "SparseTensor",
    "TensorSpec",
    "UnsupportedError",
    "Variable",
    "__version__",
    "devices",
    "load",
    "registered_ops",
]
