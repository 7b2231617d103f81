"""Writes the models in tests/recorded, each with what TensorFlow gives for some Python expressions on it.

    python -m tools.recorded [NAME...]

It needs TensorFlow. `python/tests/test_recorded.py` evaluates the same expressions with Tensorkiln, and does not.
"""
