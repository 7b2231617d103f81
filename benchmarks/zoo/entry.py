"""A built zoo entry, and the one rule for comparing outputs. Needs only numpy."""

import argparse
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

DEFAULT_DIR = Path(os.environ.get("TENSORKILN_ZOO") or Path.home() / ".cache" / "tensorkiln-zoo")

# Set before any engine is imported: no telemetry, little logging.
QUIET_ENV = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}


@dataclass
class Entry:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @cached_property
    def meta(self) -> dict[str, Any]:
        meta: dict[str, Any] = json.loads((self.folder / "meta.json").read_text())
        return meta

    @property
    def model(self) -> Path:
        return self.folder / ("model.pb" if "fetches" in self.meta else "model")

    @property
    def sets(self) -> list[str]:
        """The suffixes of the input sets: "" and, where there is one, "2"."""
        return [suffix for suffix in ("", "2") if (self.folder / f"inputs{suffix}.npz").exists()]

    def arrays(self, stem: str) -> Arrays:
        return read_npz(self.folder / f"{stem}.npz")


class Mismatch(Exception):
    """Outputs that are not TensorFlow's."""


def read_npz(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    np.savez(path, **arrays)


def to_numpy(value: Any) -> np.ndarray:
    """An array as the zoo stores it: strings as 'S'."""
    array = np.asarray(value)
    return array.astype("S") if array.dtype.kind in "OU" else array


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest difference over the largest expected magnitude; NaN counts as infinite."""
    difference = np.abs(got.astype(np.float64) - want).max(initial=0)
    return float(np.nan_to_num(difference / (np.abs(want).max(initial=0) or 1), nan=np.inf, posinf=np.inf))


def compare(got: Arrays, want: Arrays, tolerance: float) -> float:
    """Returns the worst float error. Names, shapes, types and non-floats must match exactly."""
    if got.keys() != want.keys():
        raise Mismatch(f"outputs are {sorted(got)}, expected {sorted(want)}")
    worst = 0.0
    for name, expected in want.items():
        actual = got[name]
        if actual.shape != expected.shape:
            raise Mismatch(f"{name}: shape {actual.shape}, expected {expected.shape}")
        if actual.dtype != expected.dtype and not actual.dtype.kind == expected.dtype.kind == "S":
            raise Mismatch(f"{name}: type {actual.dtype}, expected {expected.dtype}")
        if expected.dtype.kind == "f":
            error = relative_error(actual, expected)
            if error > tolerance:
                raise Mismatch(f"{name}: error {error:.1e} > {tolerance:.0e}")
            worst = max(worst, error)
        elif differing := int(np.sum(actual != expected)):
            raise Mismatch(f"{name}: {differing} of {expected.size} values differ")
    return worst


def add_selection(parser: argparse.ArgumentParser, tier: str) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="entries (default: the whole tier)")
    parser.add_argument("--tier", choices=["core", "wild", "types", "all"], default=tier, help=f"default: {tier}")
    parser.add_argument("--dir", type=Path, default=DEFAULT_DIR, help="the built zoo")


def select(args: argparse.Namespace) -> list[Entry]:
    """The entries that the arguments of `add_selection` name. Never empty."""
    built = {path.parent.name: Entry(path.parent) for path in sorted(args.dir.glob("*/meta.json"))}
    if missing := [name for name in args.names if name not in built]:
        raise SystemExit(f"not built in {args.dir}: {', '.join(missing)} (run build.py)")
    chosen = [built[name] for name in args.names]
    chosen = chosen or [entry for entry in built.values() if args.tier in ("all", entry.meta["tier"])]
    if not chosen:
        raise SystemExit(f"no entries of tier {args.tier} in {args.dir} (run build.py)")
    return sorted(chosen, key=lambda entry: entry.meta["tier"])


def table(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table with aligned columns."""
    cells = [[cell.replace("|", "/") for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
