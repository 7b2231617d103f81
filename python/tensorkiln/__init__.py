"""Compiles TensorFlow models to native code and runs them, without TensorFlow.

model = tensorkiln.load("examples/digits/model")
outputs = model.signatures["serving_default"](images=images)
"""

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

__all__ = [
    "BadModelError",
    "Channel",
    "DeadlineExceededError",
    "DeviceTensor",
    "Error",
    "FileError",
    "InvalidArgumentError",
    "Model",
    "ResourceExhaustedError",
    "Signature",
    "TensorSpec",
    "UnsupportedError",
    "__version__",
    "devices",
    "load",
    "registered_ops",
]
