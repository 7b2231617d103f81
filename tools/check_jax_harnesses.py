"""Runs JAX's primitive harnesses on XLA's CPU and on Tensorkiln, and compares the results.

    python tools/check_jax_harnesses.py                        # all of them
    python tools/check_jax_harnesses.py --sample 200 --seed 1
    python tools/check_jax_harnesses.py --x64 --match '^(eig|svd)' --cache FOLDER

It needs `tensorkiln[jax]` and `absl-py`, lists each harness that does not agree, and then exits with 1. The harnesses
run in a second process, which is started again after one that aborts or hangs.

An op that rounds at most once must give XLA's very numbers. Any other may err by a few units in the last place of its
result and of its arguments: what the latter does to the result is measured, by running XLA on arguments that are one
unit off. Where several answers are right, the property that defines them is checked.
"""

import argparse
import faulthandler
import hashlib
import json
import pickle
import random
import re
import subprocess
import sys
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

Array = Any
Harness = Any

SECONDS_PER_HARNESS = 120
PERTURBED_RUNS = 8

# The groups whose rounding depends on the method. XLA may divide by way of a reciprocal.
ROUNDED = re.compile(
    r"a?(sin|cos|tan)h?|atan2|exp|expm1|log|log1p|logistic|cbrt|r?sqrt|(integer_)?pow|div|erf.*|.*gammac?"
    r"|bessel.*|regularized_incomplete_beta|cum(sum|prod|logsumexp)|reduce(_sum|_prod|_window_add|_window_mul)?"
    r"|scatter_(add|mul)|select_and_scatter_add|dot_general|conv_general_dilated"
)
ROUNDED_IF_COMPLEX = re.compile("abs|sign|mul")
# These methods promise a small error only in proportion to the whole result.
NORMWISE = re.compile("fft|cholesky|qr|lu|svd|eigh?|.*_solve")


class Disagreement(Exception):
    pass


@dataclass
class Reference:
    results: list[Array]
    # For each element, the most that it moved when the arguments were rounded another way.
    sensitivities: list[Array]


def epsilon(dtype: Any) -> float:
    """0 for a type that does not round."""
    try:
        return float(ml_dtypes.finfo(dtype).eps)
    except ValueError:
        return 0.0


def units(dtype: Any) -> float:
    """The relative error allowed. A 16-bit float is computed in 32 bits, so it gathers less of its own rounding."""
    return epsilon(dtype) * (4 if np.dtype(dtype).itemsize <= 2 else 32)


def wide(x: Array) -> Array:
    return x.astype(np.complex128 if np.iscomplexobj(x) else np.float64)


def require(holds: Array, problem: str) -> None:
    if not np.all(holds):
        raise Disagreement(problem)


def require_close(got: Array, wanted: Array, tolerance: Array | None, name: str) -> None:
    """Without a tolerance, even the signs of zeros must agree."""
    if epsilon(wanted.dtype):
        got, wanted = wide(got), wide(wanted)
        agree = got == wanted
        if tolerance is None:
            agree &= np.signbit(got.real) == np.signbit(wanted.real)
        else:
            agree |= np.isfinite(wanted) & (abs(got - wanted) <= tolerance)
        agree |= np.isnan(got) & np.isnan(wanted)
    else:
        agree = got == wanted
    if not agree.all():
        at = tuple(int(i) for i in np.argwhere(~agree)[0])
        raise Disagreement(f"{name} at {at} is {got[at]}, not {wanted[at]}; {(~agree).sum()} of {agree.size} differ")


def require_rounded(got: Array, reference: Reference, index: int, normwise: bool, least_error: float = 0) -> None:
    """`least_error` is for a result that is stored more precisely than it is computed."""
    wanted = reference.results[index]
    if not epsilon(wanted.dtype):
        return require_close(got, wanted, None, f"result {index}")
    scale = np.nan_to_num(abs(wide(wanted)) + reference.sensitivities[index], posinf=0)
    scale = scale.max(initial=0) if normwise else scale
    # XLA flushes subnormal results to zero.
    flushed = float(ml_dtypes.finfo(wanted.dtype).tiny)
    require_close(got, wanted, max(units(wanted.dtype), least_error) * scale + flushed, f"result {index}")


def adjoint(x: Array) -> Array:
    return wide(x).conj().swapaxes(-1, -2)


def require_equation(left: Array, right: Array, matrix: Array, name: str) -> None:
    """Both sides are products with `matrix`, which a stable method changes by a few units of its norm."""
    norm = np.linalg.norm(wide(matrix), axis=(-1, -2), keepdims=True)
    require_close(left, right, units(matrix.dtype) * norm, name)


def require_orthonormal(columns: Array) -> None:
    products = adjoint(columns) @ wide(columns)
    identity = np.broadcast_to(np.eye(columns.shape[-1]), products.shape)
    require_equation(products, identity, columns, "the vectors' inner product")


def check_eigh(harness: Harness, a: Array, results: list[Array], reference: Reference) -> None:
    vectors, values = results
    require_rounded(values, reference, 1, normwise=True)
    require_orthonormal(vectors)
    require_equation(wide(a) @ vectors, wide(vectors) * values[..., None, :], a, "A V")


def check_svd(harness: Harness, a: Array, results: list[Array], reference: Reference) -> None:
    require_rounded(results[0], reference, 0, normwise=True)
    if harness.params["compute_uv"]:
        values, u, v, count = results[0], results[1], results[2].conj().swapaxes(-1, -2), results[0].shape[-1]
        require_orthonormal(u)
        require_orthonormal(v)
        require_equation(wide(u[..., :count]) * values[..., None, :] @ adjoint(v[..., :count]), wide(a), a, "U S V*")


def check_eig(harness: Harness, a: Array, results: list[Array], reference: Reference) -> None:
    values, *vectors = results
    # Two lists hold the same numbers, in any order, if the sums of each of their powers agree.
    for power in range(1, a.shape[-1] + 1):
        got, wanted = ((wide(x) ** power).sum(-1) for x in (values, reference.results[0]))
        norm = np.linalg.norm(wide(a), 2, axis=(-1, -2))
        require_close(got, wanted, units(a.dtype) * power * norm**power, f"the eigenvalues' power sum {power}")
    sides = [(adjoint(a), values.conj())] * harness.params["compute_left_eigenvectors"] + [(wide(a), values)]
    for v, (matrix, stretches) in zip(vectors, sides, strict=False):
        require_equation(matrix @ v, wide(v) * stretches[..., None, :], a, "A V")
        require(abs(np.linalg.norm(wide(v), axis=-2) - 1) <= units(a.dtype), "a vector's length is not 1")


def check_approx_top_k(harness: Harness, x: Array, results: list[Array], reference: Reference) -> None:
    """XLA's CPU gives the exact values. Among equal elements any may be chosen, once."""
    values, indices = results
    require_close(values, reference.results[0], None, "the value")
    require_close(np.take_along_axis(x, indices, -1), values, None, "the chosen element")
    require(np.diff(np.sort(indices)) > 0, "an element is chosen twice")


def check_sort(harness: Harness, x: Array, results: list[Array], reference: Reference) -> None:
    """An unstable sort may leave entries with equal keys in any order."""
    axis, keys = (
        harness.params["dimension"],
        len(results) if harness.params["is_stable"] else harness.params["num_keys"],
    )
    orders = [np.lexsort([wide(x) for x in arrays], axis) for arrays in (results, reference.results)]
    for index, pair in enumerate(zip(results, reference.results, strict=True)):
        got, wanted = pair if index < keys else map(np.take_along_axis, pair, orders, [axis] * 2)
        require_close(got, wanted, None, f"result {index}")


def check_lgamma(harness: Harness, x: Array, results: list[Array], reference: Reference) -> None:
    """A relative error of the gamma function is an absolute one of its logarithm, even near that one's zeros."""
    require_rounded(results[0], Reference(reference.results, [reference.sensitivities[0] + 1]), 0, normwise=False)


PROPERTIES: dict[str, Callable[[Harness, Array, list[Array], Reference], None]] = {
    "eigh": check_eigh,
    "svd": check_svd,
    "eig": check_eig,
    "approx_top_k": check_approx_top_k,
    "sort": check_sort,
    "lgamma": check_lgamma,
}


def compare(harness: Harness, arguments: list[Array], results: list[Array], reference: Reference) -> None:
    got, wanted = ([(x.dtype.name, x.shape) for x in arrays] for arrays in (results, reference.results))
    require(got == wanted, f"the results are {got}, not {wanted}")
    group = harness.group_name
    if group in PROPERTIES:
        return PROPERTIES[group](harness, arguments[0], results, reference)
    normwise = bool(NORMWISE.fullmatch(group))
    is_complex = any(np.iscomplexobj(x) for x in arguments)
    # XLA computes in the arguments' type, if that has 32 bits or more, whatever the result's is.
    least_error = max((units(x.dtype) for x in arguments if x.dtype.itemsize >= 4), default=0)
    for index, result in enumerate(results):
        if normwise or ROUNDED.fullmatch(group) or (is_complex and ROUNDED_IF_COMPLEX.fullmatch(group)):
            require_rounded(result, reference, index, normwise, least_error)
        else:
            require_close(result, reference.results[index], None, f"result {index}")


def runner(harness: Harness, platform: str) -> Callable[[list[Array]], list[Array]]:
    import jax

    device, function = jax.devices(platform)[0], jax.jit(harness.dyn_fun)

    def run(arguments: list[Array]) -> list[Array]:
        with jax.default_device(device):
            results = jax.tree.leaves(function(*arguments))
        require([x.devices() == {device} for x in results], f"a result is not on {device}")
        return [np.asarray(x) for x in results]

    return run


def measure(harness: Harness, arguments: list[Array]) -> Reference:
    run, rng = runner(harness, "cpu"), np.random.default_rng(0)
    results = run(arguments)
    sensitivities = [np.zeros(x.shape) for x in results]
    step = max((epsilon(x.dtype) for x in arguments), default=0)

    def perturbed(x: Array) -> Array:
        return np.asarray(wide(x) * (1 + step * rng.choice([-1, 1], x.shape)), x.dtype) if epsilon(x.dtype) else x

    for _ in range(PERTURBED_RUNS if step else 0):
        for most, result, moved in zip(sensitivities, results, run([perturbed(x) for x in arguments]), strict=True):
            np.fmax(most, abs(wide(moved) - wide(result)) / step, out=most)
    return Reference(results, sensitivities)


def cached_reference(harness: Harness, arguments: list[Array], options: argparse.Namespace) -> Reference:
    import jax

    if options.cache is None:
        return measure(harness, arguments)
    key = repr([jax.__version__, options.x64, harness.fullname, [x.tobytes() for x in arguments]])
    path = options.cache / hashlib.sha256(key.encode()).hexdigest()
    if not path.exists():
        reference = measure(harness, arguments)
        options.cache.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps((reference.results, reference.sensitivities)))
        path.with_suffix(".part").replace(path)
    return Reference(*pickle.loads(path.read_bytes()))


def chosen_harnesses(options: argparse.Namespace) -> list[Harness]:
    import jax

    jax.config.update("jax_platforms", "cpu" if options.platform == "cpu" else f"cpu,{options.platform}")
    jax.config.update("jax_enable_x64", options.x64)
    jax.config.update("jax_disable_most_optimizations", True)
    # The harnesses' module reads the command line, and draws some arguments as it is imported.
    del sys.argv[1:]
    np.random.seed(0)
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    harnesses = [it for it in all_harnesses if it.filter("cpu") and re.search(options.match, it.fullname)]
    # Groups take turns, since four kinds of scatter are half of all harnesses.
    random.Random(options.seed).shuffle(harnesses)
    turns, seen = {}, Counter[str]()
    for harness in harnesses:
        seen[harness.group_name] += 1
        turns[harness.fullname] = seen[harness.group_name]
    return sorted(harnesses, key=lambda harness: turns[harness.fullname])[: options.sample]


def work(options: argparse.Namespace) -> None:
    """Prints what becomes of each harness if the process dies now, and then what does become of it."""
    import jax

    def report(position: int, harness: Harness, outcome: str, detail: object = "") -> None:
        print(json.dumps([position, harness.fullname, outcome, str(detail)[:400]]), flush=True)

    warnings.simplefilter("ignore")
    harnesses = chosen_harnesses(options)
    jax.devices(options.platform)
    for position, harness in list(enumerate(harnesses))[options.resume_at :]:
        faulthandler.dump_traceback_later(SECONDS_PER_HARNESS, exit=True)
        report(position, harness, "fails on XLA", "the process ended")
        try:
            rng = np.random.RandomState(zlib.crc32(harness.fullname.encode()))
            arguments = [np.asarray(x) for x in harness.dyn_args_maker(rng)]
            reference = cached_reference(harness, arguments, options)
        except Exception as error:
            report(position, harness, "fails on XLA", error)
            continue
        report(position, harness, "aborts")
        try:
            compare(harness, arguments, runner(harness, options.platform)(arguments), reference)
            report(position, harness, "agrees")
        except Exception as error:
            report(position, harness, "differs" if isinstance(error, Disagreement) else "fails", error)


def supervise() -> int:
    outcomes: dict[int, list[str]] = {}
    while True:
        start = len(outcomes)
        command = [sys.executable, __file__, *sys.argv[1:], f"--resume-at={start}"]
        worker = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        for position, *outcome in map(json.loads, worker.stdout.splitlines()):
            outcomes[position] = outcome
        if worker.returncode == 0 or len(outcomes) == start:
            break
    for name, kind, detail in sorted(outcomes.values()):
        if kind != "agrees":
            print(f"{kind}: {name}\n    {detail}")
    counts = Counter(kind for _, kind, _ in outcomes.values())
    compared = counts.total() - counts["fails on XLA"]
    print(f"{counts['agrees']} of {compared} harnesses agree with XLA: {dict(counts)}")
    return int(worker.returncode != 0 or compared == 0 or counts["agrees"] < compared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sample", type=int, help="run only this many, spread evenly over the groups")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
    parser.add_argument("--match", default="", help="a regular expression for the harnesses' names")
    parser.add_argument("--x64", action="store_true", help="enable JAX's 64-bit types, which adds harnesses")
    parser.add_argument("--cache", type=Path, help="a folder that keeps XLA's results between runs")
    parser.add_argument("--platform", default="tensorkiln", help="the platform to check")
    parser.add_argument("--resume-at", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.resume_at is None:
        sys.exit(supervise())
    work(options)


if __name__ == "__main__":
    main()
