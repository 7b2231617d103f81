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
from tensorkiln._native import Model, Signature, TensorSpec, __version__, load

__all__ = [
    "BadModelError",
    "DeadlineExceededError",
    "Error",
    "FileError",
    "InvalidArgumentError",
    "Model",
    "ResourceExhaustedError",
    "Signature",
    "TensorSpec",
    "UnsupportedError",
    "__version__",
    "load",
]
