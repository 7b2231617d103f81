"""Trains small forests of every kind, and records what TensorFlow predicts, for the tests of crates/tensorflow/forest.

Needs TensorFlow 2.21, ydf and ydf-tf. The forests' files are in the recording, as constants named `files/NAME`, and the
constant named `folder` stands for wherever they are written.
"""

import contextlib
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import ydf
from recorded_ops import Recording
from ydf_tf import op

RECORDING = Path(__file__).resolve().parent.parent / "crates/tensorflow/forest/tests/forest/recording.pb.gz"
ROWS = 600
# Two blocks of examples, one of them part full, and some that are left over.
BATCH = 299

BOOSTED, RANDOM = ydf.GradientBoostedTreesLearner, ydf.RandomForestLearner
OBLIQUE = {"split_axis": "SPARSE_OBLIQUE", "sparse_oblique_normalization": "MIN_MAX"}
# The label, the learner and its options.
FORESTS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "binary": ("two", BOOSTED, {}),
    "focal": ("two", BOOSTED, {"loss": "BINARY_FOCAL_LOSS", "categorical_algorithm": "RANDOM"}),
    "logit": ("two", BOOSTED, {"apply_link_function": False}),
    "multiclass": ("three", BOOSTED, {"num_trees": 2}),
    "logits": ("three", BOOSTED, {"num_trees": 1, "apply_link_function": False}),
    "regression": ("score", BOOSTED, {"discretize_numerical_columns": True}),
    "absolute": ("score", BOOSTED, {"loss": "MEAN_AVERAGE_ERROR", "pure_serving_model": True}),
    "poisson": ("count", BOOSTED, {"loss": "POISSON"}),
    "ranking": ("grade", BOOSTED, {"ranking_group": "query"}),
    "oblique": ("two", BOOSTED, OBLIQUE),
    "missing": ("score", BOOSTED, {"allow_na_conditions": True, "missing_value_policy": "LOCAL_IMPUTATION"}),
    "votes": ("three", RANDOM, {"max_depth": 12, "num_trees": 2}),
    "binary_votes": ("two", RANDOM, {"pure_serving_model": True}),
    "shares": ("three", RANDOM, {"winner_take_all": False}),
    "mean": ("score", RANDOM, OBLIQUE),
    "uplift": ("two", RANDOM, {"task": ydf.Task.CATEGORICAL_UPLIFT, "uplift_treatment": "treated"}),
    "plain": ("three", BOOSTED, {"num_trees": 3}),
    "many_thresholds": ("noise", BOOSTED, {"num_trees": 8, "max_depth": 8, "min_examples": 1}),
    "deep": ("noise", RANDOM, {"num_trees": 1, "max_depth": 20, "min_examples": 1}),
    "isolation": ("", ydf.IsolationForestLearner, {"task": ydf.Task.ANOMALY_DETECTION}),
}
# The others have all features but "fine", which has more thresholds than a byte can tell apart.
FEW_FEATURES = {
    "uplift": "a b kind",
    "isolation": "a b kind",
    "plain": "a b kind flag",
    "many_thresholds": "fine",
    "deep": "fine kind a",
}
TASKS = {"two": "CLASSIFICATION", "three": "CLASSIFICATION", "grade": "RANKING"}


def make_data(rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    a, b = np.array(rng.integers(-20, 20, (2, ROWS)) / 8, np.float32)
    flag, kind, item = rng.random(ROWS) < 0.5, rng.integers(1, 7, ROWS), rng.integers(1, 9, ROWS) * 700
    tags = [list(rng.choice(list("pqrstu"), rng.integers(4), replace=False)) for _ in range(ROWS)]
    a[rng.random(ROWS) < 0.15] = b[rng.random(ROWS) < 0.1] = np.nan
    score = np.nan_to_num(a, nan=4) + np.nan_to_num(b) + 2 * flag - kind % 3 + (item % 3 == 0) * 2
    score += [2 * ("p" in row) - 2 * ("t" in row) for row in tags]
    features = {"a": a, "kind": kind.astype(str), "tags": tags, "flag": flag, "b": b, "item": item}
    labels = {"two": (score > 1) + 1, "three": np.array(["low", "mid", "top"])[np.digitize(score, [0, 2])]}
    labels |= {"score": score, "count": np.round(np.abs(score)), "grade": np.clip(np.round(score), 0, 4)}
    features["fine"], labels["noise"] = rng.uniform(-2.5, 2.5, ROWS), rng.normal(size=ROWS)
    return features, labels | {"query": np.arange(ROWS) // 10, "treated": rng.integers(1, 3, ROWS)}


def train(name: str, features: dict[str, Any], labels: dict[str, Any]) -> Any:
    label, learner, options = FORESTS[name]
    options = {"task": ydf.Task[TASKS.get(label, "REGRESSION")], "num_trees": 4, "max_depth": 5, **options}
    options |= {"label": label} if label else {}
    options |= {"validation_ratio": 0.0} if learner is BOOSTED else {}
    if name in FEW_FEATURES:
        features = {key: features[key] for key in FEW_FEATURES[name].split()}
    else:
        features = {key: value for key, value in features.items() if key != "fine"}
        # With more categories than get a table of answers
        options["features"] = [ydf.Column("item", ydf.Semantic.CATEGORICAL, is_already_integerized=True)]
        options["features"].append(ydf.Column("tags", ydf.Semantic.CATEGORICAL_SET))
    used = {key: labels[key] for key in options.values() if isinstance(key, str) and key in labels}
    return learner(num_threads=1, include_all_columns=True, **options).train(features | used)


def make_inputs(model: Any) -> list[Any]:
    """Some values are on thresholds, and some are missing or outside their vocabulary."""
    rng = np.random.default_rng(1)
    kinds = [feature.semantic.name for feature in model.input_features()]
    numbers = np.array(rng.integers(-42, 42, (BATCH, sum("NUMERICAL" in kind for kind in kinds))) / 16, np.float32)
    numbers[rng.random(numbers.shape) < 0.15] = np.nan
    flags = rng.choice(np.array([0, 1, np.nan], np.float32), (BATCH, kinds.count("BOOLEAN")))
    columns = [model.data_spec().columns[feature.column_idx] for feature in model.input_features()]
    steps = [700 if it.name == "item" else 1 for it, kind in zip(columns, kinds, strict=True) if kind == "CATEGORICAL"]
    categories = rng.integers(-2, 10, (BATCH, len(steps)))
    categories = np.array(np.where(categories > 0, categories * np.array(steps), categories), np.int32)
    count = kinds.count("CATEGORICAL_SET")
    sets = [
        [-1] if rng.random() < 0.1 else sorted(set(rng.integers(0, 9, rng.integers(4)))) for _ in range(BATCH * count)
    ]
    items, splits = np.array([item for row in sets for item in row], np.int32), np.cumsum([0, *map(len, sets)])
    return [numbers, flags, categories, items, splits, np.arange(BATCH + 1) * count]


def predict(name: str, model: Any) -> None:
    label, _, options = FORESTS[name]
    width = {"two": 2, "three": 3}.get(label, 1) if name not in ("logit", "uplift") else 1
    for outputs in ([], ["LEAVES"]):
        handle = op.SimpleMLCreateModelResource()
        op.SimpleMLLoadModelFromPathWithHandle(
            model_handle=handle, path="forests", output_types=outputs, file_prefix=f"{name}_"
        )
        if outputs:
            op.simple_ml_inference_leaf_index_op_with_handle(*make_inputs(model), handle)
        else:
            op.simple_ml_inference_op_with_handle(*make_inputs(model), handle, width)
            op.simple_ml_inference_op_with_handle(*make_inputs(model), handle, width + 1)
    if not options:
        op.SimpleMLLoadModelFromPath(path="forests", model_identifier="old")
        op.simple_ml_inference_op(*make_inputs(model), "old", width)


def main() -> None:
    ydf.verbose(0)
    data, recording = make_data(np.random.default_rng(0)), Recording(lambda op: op.startswith("SimpleML"))
    recording.constant("forests", tf.string, "folder")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        models = {name: train(name, *data) for name in FORESTS}
        for prefix, model in [("", models["binary"]), *((f"{name}_", model) for name, model in models.items())]:
            model.save("forests", ydf.ModelIOOptions(file_prefix=prefix))
        for file in sorted(Path("forests").iterdir()):
            recording.constant(np.frombuffer(file.read_bytes(), np.uint8), tf.uint8, f"files/{file.name}")
        for name, model in models.items():
            recording.add(name, partial(predict, name, model))
    recording.write(RECORDING)


if __name__ == "__main__":
    main()
