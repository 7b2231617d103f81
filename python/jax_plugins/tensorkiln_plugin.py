"""Offers JAX the platform `tensorkiln`. JAX imports every module of this package, and calls `initialize`.

This is the only file that uses `jax._src`, whose names may move in any release.
"""

from __future__ import annotations

import itertools
import os
import weakref
from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge

PLATFORM = "tensorkiln"

OLDEST_JAX = (0, 10, 2)
NEWEST_JAX_SERIES = (0, 12)

# Below `cpu`, which so stays the default.
PRIORITY = -100

_callbacks: weakref.WeakValueDictionary[int, _Callback] = weakref.WeakValueDictionary()
_callback_numbers = itertools.count()


def initialize() -> None:
    # A failure is then only reported to those who ask for the platform.
    xla_bridge.register_backend_factory(PLATFORM, _make_client, priority=PRIORITY, fail_quietly=True)
    # Callbacks run on `cpu`, and scripts ask for it by name.
    platforms = (jax.config.jax_platforms or "").split(",")
    if PLATFORM in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))


def _make_client() -> Any:
    version = tuple(jax.__version_info__[:3])
    if version < OLDEST_JAX or version[:2] > NEWEST_JAX_SERIES:
        oldest, newest = (".".join(map(str, numbers)) for numbers in (OLDEST_JAX, NEWEST_JAX_SERIES))
        raise RuntimeError(f"this Tensorkiln works with JAX {oldest} to {newest}.x, but {jax.__version__} is installed")

    from jax._src.lib import xla_client

    from tensorkiln._native import _pjrt_api

    if not xla_client.pjrt_plugin_loaded(PLATFORM):
        _teach_lowering()
        xla_client.load_pjrt_plugin_with_c_api(PLATFORM, _pjrt_api(_callbacks.__getitem__))
    return xla_bridge.make_pjrt_c_api_client(PLATFORM)


def _teach_lowering() -> None:
    from jax._src import callback
    from jax._src.interpreters import mlir
    from jax.extend.random import threefry2x32_p

    mlir._platforms_with_donation.append(PLATFORM)
    rules = mlir._platform_specific_lowerings
    rules[PLATFORM] = _Rules(rules[PLATFORM], rules["cpu"], mlir._lowerings)
    mlir.register_lowering(jax.lax.rng_uniform_p, mlir.lower_fun(_rng_uniform, False), platform=PLATFORM)
    mlir.register_lowering(threefry2x32_p, mlir.lower_fun(_threefry), platform=PLATFORM)
    # The general rule asks for a multiply-add that is rounded once, which is slow here. The TPU's leaves that open.
    if hasattr(jax.lax, "fmuladd_p"):
        rules[PLATFORM][jax.lax.fmuladd_p] = rules["tpu"][jax.lax.fmuladd_p]

    elsewhere = callback.emit_python_callback

    def emit_python_callback(context: Any, *arguments: Any, **options: Any) -> Any:
        emit = _emit_callback if tuple(context.module_context.platforms) == (PLATFORM,) else elsewhere
        return emit(context, *arguments, **options)

    callback.emit_python_callback = jax.interpreters.mlir.emit_python_callback = emit_python_callback


def _threefry(*words: Any) -> Any:
    """One op in place of 222, which JAX is slow to trace and serialise. `jax.export` allows it under its GPU name."""
    spread = jax.numpy.broadcast_arrays(*words)
    result = jax.ShapeDtypeStruct(spread[0].shape, np.uint32)
    return jax.ffi.ffi_call("cu_threefry2x32_ffi", [result, result])(*spread)


def _rng_uniform(low: Any, high: Any, *, shape: Sequence[int]) -> Any:
    """`lax.rng_uniform` has no key. Compiled code keeps no state, so it asks the host for a fresh one each time."""
    words = jax.pure_callback(lambda: np.frombuffer(os.urandom(8), np.uint32), jax.ShapeDtypeStruct((2,), np.uint32))
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    draw = jax.random.randint if np.issubdtype(low.dtype, np.integer) else jax.random.uniform
    return draw(key, shape, dtype=low.dtype, minval=low, maxval=high)


class _Rules(UserDict[Any, Any]):
    """The platform's lowering rules: its own, or else some of the CPU's, including those that are registered later.

    The CPU's rule is taken for linear algebra, whose LAPACK calls the compiler knows, and wherever there is no general
    rule. Its other rules work around XLA, or call code of XLA's own.
    """

    def __init__(self, own: dict[Any, Any], cpu: dict[Any, Any], general: dict[Any, Any]) -> None:
        from jax._src.lax import linalg

        super().__init__(own)
        self.cpu, self.general = cpu, general
        self.linear_algebra = {value for name, value in vars(linalg).items() if name.endswith("_p")}

    def __contains__(self, primitive: object) -> bool:
        borrowed = primitive in self.cpu and (primitive in self.linear_algebra or primitive not in self.general)
        return borrowed or primitive in self.data

    def __missing__(self, primitive: object) -> Any:
        if primitive not in self:
            raise KeyError(primitive)
        return self.cpu[primitive]


class _Callback:
    """A Python function of arrays, as one of their bytes."""

    def __init__(self, function: Callable[..., Sequence[Any]], operands: Sequence[Any], results: Sequence[Any]) -> None:
        self.function, self.operands, self.results = function, operands, results

    def __call__(self, arguments: list[bytes]) -> list[bytes]:
        pairs = zip(arguments, self.operands, strict=True)
        values = self.function(*(np.frombuffer(data, kind.dtype).reshape(kind.shape) for data, kind in pairs))
        if len(values) != len(self.results):
            raise RuntimeError(f"the callback gave {len(values)} results, but {len(self.results)} were declared")
        arrays = [np.asarray(value) for value in values]
        arrays = [array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False) for array in arrays]
        for position, (array, kind) in enumerate(zip(arrays, self.results, strict=True)):
            if (array.dtype, array.shape) != (kind.dtype, kind.shape):
                given, declared = (f"{it.dtype}{list(it.shape)}" for it in (array, kind))
                raise RuntimeError(f"the callback's result {position} is {given}, but {declared} was declared")
        return [array.tobytes() for array in arrays]


def _emit_callback(
    context: Any,
    callback: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    **_: Any,
) -> tuple[Sequence[Any], Any, Any]:
    from jax._src.interpreters import mlir
    from jax._src.lib.mlir import ir

    # The lowered module keeps the function alive, and then the executable does.
    number, function = next(_callback_numbers), _Callback(callback, operand_avals, result_avals)
    _callbacks[number] = function
    context.module_context.add_keepalive(function)
    tokens = [] if token is None else [token]
    types = [mlir.aval_to_ir_type(context.module_context, aval) for aval in result_avals]
    call = mlir.custom_call(
        "tensorkiln.callback",
        result_types=[it.type for it in tokens] + types,
        operands=[*tokens, *operands],
        backend_config={"number": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)},
        api_version=4,
        has_side_effect=has_side_effect,
    )
    results = list(call.results)
    return results[len(tokens) :], results[0] if tokens else None, function
