"""Evaluates the expressions of tests/recorded, and compares the results with those that TensorFlow gave."""

import collections
import json
import runpy

import numpy as np
import pytest
from conftest import ROOT

import tensorkiln

RECORDED = ROOT / "tests" / "recorded"
plain = runpy.run_path(str(ROOT / "tools" / "recorded" / "plain.py"))["plain"]


def assert_same(actual, expected, where):
    if isinstance(expected, dict) and expected.get("dtype", "") in ("float32", "float64"):
        assert (actual["dtype"], actual["shape"]) == (expected["dtype"], expected["shape"]), where
        tolerance = 1e-5 if expected["dtype"] == "float32" else 1e-9
        np.testing.assert_allclose(actual["elements"], expected["elements"], tolerance, tolerance, err_msg=where)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_same(actual[key], expected[key], where)
    elif isinstance(expected, list) and expected and isinstance(expected[0], dict | None):
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}, item {position}")
    else:
        assert actual == expected, where


@pytest.mark.parametrize("device", ["cpu", "interpreter"])
@pytest.mark.parametrize("name", sorted(folder.parent.name for folder in RECORDED.glob("*/cases.jsonl")))
def test_expressions_give_what_tensorflow_gave(name, device, tmp_path):
    model = tensorkiln.load(RECORDED / name, device, writable_folders=[tmp_path])
    names = {
        "model": model,
        "root": getattr(model, "root", None),
        "scratch": str(tmp_path),
        "namedtuple": collections.namedtuple,
    }
    names |= {"np": np, "f32": np.float32, "i32": np.int32, "constant": np.asarray}
    names |= {"Ragged": tensorkiln.RaggedTensor, "Sparse": tensorkiln.SparseTensor}
    for line in (RECORDED / name / "cases.jsonl").read_text().splitlines():
        case = json.loads(line)
        if "fails" in case:
            with pytest.raises((tensorkiln.InvalidArgumentError, tensorkiln.FileError, TypeError)):
                eval(case["expression"], names)
        else:
            assert_same(plain(eval(case["expression"], names)), case["gives"], case["expression"])
