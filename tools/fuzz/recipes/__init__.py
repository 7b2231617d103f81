"""A recipe picks valid operands and attrs for an op, and calls it."""

from . import arrays, elementwise, indexing, networks, numerics, quantisation, state

__all__ = ["arrays", "elementwise", "indexing", "networks", "numerics", "quantisation", "state"]
