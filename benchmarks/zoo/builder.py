"""Turns recipes into zoo entries: runs each exported model on TensorFlow and records the outputs."""

import argparse
import json
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from entry import QUIET_ENV, Arrays, Entry, to_numpy, write_npz

os.environ.update(QUIET_ENV)


@dataclass
class Spec:
    """What a recipe says about the model it has written."""

    inputs: list[Arrays]  # one or two sets
    source: str
    fetches: list[str] | None = None  # for model.pb; a SavedModel runs its default signature
    tolerance: float = 1e-4
    flops: float | None = None  # of one call on the first set; a multiply-add is 2
    calls: int = 1  # above 1 the model has state, and expected_last.npz is that call's result
    sane: Callable[[Arrays], bool] = lambda outputs: True  # judges the first set's outputs


# Writes model/ or model.pb into the folder it is given. Its name is the entry's name.
Recipe = Callable[[Path], Spec]


def record(recipe: Recipe, tier: str, folder: Path) -> None:
    import tensorflow as tf

    from engines import tensorflow

    spec = recipe(folder)
    target = {"fetches": spec.fetches} if spec.fetches else {"signature": "serving_default"}
    meta = {"tier": tier, **target, "tolerance": spec.tolerance, "flops": spec.flops, "calls": spec.calls}
    meta |= {"description": recipe.__doc__, "source": spec.source, "tensorflow": tf.__version__}
    entry = Entry(folder)
    entry.meta = meta  # meta.json is written last: it marks the entry as built
    call = None
    for suffix, inputs in zip(("", "2"), spec.inputs, strict=False):
        write_npz(folder / f"inputs{suffix}.npz", inputs)
        inputs = entry.arrays(f"inputs{suffix}")
        if call is None or spec.calls > 1:
            call = tensorflow(entry, inputs, threads=0)
        results = [{k: to_numpy(v) for k, v in call(inputs).items()} for _ in range(spec.calls)]
        assert all(np.isfinite(v).all() for v in results[-1].values() if v.dtype.kind == "f")
        write_npz(folder / f"expected{suffix}.npz", results[0])
        if not suffix:
            assert spec.sane(results[0]), "the outputs make no sense"
            meta["outputs"] = sorted(results[0])
            if spec.calls > 1:
                write_npz(folder / "expected_last.npz", results[-1])
    (folder / "meta.json").write_text(json.dumps(meta, indent=2) + "\n")


def build(recipe: Recipe, tier: str, folder: Path) -> bool:
    """Builds in a child process, so that no recipe sees another's graphs, names or seeds."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    child = multiprocessing.get_context("fork").Process(target=record, args=(recipe, tier, folder))
    child.start()
    child.join()
    return child.exitcode == 0


def main(tiers: Mapping[str, Sequence[Recipe]], default_dir: Path) -> int:
    recipes = {recipe.__name__: (recipe, tier) for tier, group in tiers.items() for recipe in group}
    parser = argparse.ArgumentParser(description="Build zoo entries; those already built are skipped.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--dir", type=Path, default=default_dir)
    parser.add_argument("--list", action="store_true", help="list the entries and build nothing")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in recipes]:
        parser.error(f"no such entry: {', '.join(unknown)}")
    failed = False
    for name in args.names or recipes:
        recipe, tier = recipes[name]
        built = (args.dir / name / "meta.json").exists()
        if args.list:
            status = f"{tier}  {'built' if built else '-':5}  {recipe.__doc__}"
        elif built:
            status = "already built"
        else:
            start = time.monotonic()
            ok = build(recipe, tier, args.dir / name)
            failed |= not ok
            status = f"{'built' if ok else 'FAILED'} in {time.monotonic() - start:.0f} s"
        print(f"{name:20} {status}", flush=True)
    return int(failed)
