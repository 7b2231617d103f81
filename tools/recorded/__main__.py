import collections
import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from . import datasets, objects, samples, tuning
from .plain import plain

RECORDED = Path(__file__).resolve().parents[2] / "tests" / "recorded"

# Each saves a model in a folder, and gives expressions to evaluate in order on one load of it.
RECIPES = [objects.objects, objects.saved_again, samples.samples, datasets.datasets, datasets.iterator, tuning.tuning]


def outcome(expression: str, names: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"gives": plain(eval(expression, names))}
    except (tf.errors.OpError, AttributeError, TypeError, ValueError) as error:
        print(f"{expression} fails: {str(error)[-160:]!r}")
        return {"fails": True}


for recipe in RECIPES:
    if sys.argv[1:] and recipe.__name__ not in sys.argv:
        continue
    folder = RECORDED / recipe.__name__
    shutil.rmtree(folder, ignore_errors=True)
    # A model records the paths of its assets, so keep them relative.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        expressions = recipe(folder)
        if not expressions:
            continue
        names = {"model": tf.saved_model.load(str(folder)), "np": np, "f32": np.float32, "i32": np.int32}
        names |= {"root": names["model"], "scratch": scratch, "namedtuple": collections.namedtuple}
        names |= {"Ragged": tf.RaggedTensor.from_nested_row_splits, "Sparse": tf.SparseTensor, "constant": tf.constant}
        cases = [json.dumps({"expression": it, **outcome(it, names)}) for it in expressions]
    (folder / "cases.jsonl").write_text("\n".join(cases) + "\n")
    (folder / "fingerprint.pb").unlink()
