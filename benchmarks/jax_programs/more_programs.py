"""Programs from simulation, particle methods, spectral methods and graph networks, for `compare.py --programs`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from programs import Program, Results, Run, normal


def molecular_dynamics() -> Run:
    """216 atoms under the Lennard-Jones potential in a periodic box, for 50 steps. Forces come from `grad`."""
    box, sites = 7.2, np.indices((6, 6, 6), np.float32).reshape(3, -1).T

    def energy(places: Array) -> Array:
        gaps = places[:, None] - places
        squares = jnp.sum((gaps - box * jnp.round(gaps / box)) ** 2, -1) + 1e6 * jnp.eye(len(places))
        return 2 * jnp.sum(squares**-6 - squares**-3)

    def step(_: int, state: Results) -> Results:
        speeds = state["speeds"] - 0.002 * jax.grad(energy)(state["places"])
        return {"places": state["places"] + 0.002 * speeds, "speeds": speeds}

    start = jax.device_put({"places": 1.2 * sites + 0.03 * normal(0, 216, 3), "speeds": normal(1, 216, 3)})
    return partial(jax.jit(partial(lax.fori_loop, 0, 50, step)), start)


def particle_filter() -> Run:
    """2,000 particles follow a volatility through 200 observations, with systematic resampling."""
    count = 2000

    def step(particles: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        (move, offset), seen = jax.random.split(inputs[0]), inputs[1]
        particles = 0.95 * particles + 0.3 * jax.random.normal(move, (count,))
        weights = jax.nn.softmax(-0.5 * (particles + seen**2 * jnp.exp(-particles)))
        picks = jnp.searchsorted(jnp.cumsum(weights), (jnp.arange(count) + jax.random.uniform(offset)) / count)
        return particles[picks], weights @ jnp.exp(particles / 2)

    @jax.jit
    def follow(key: Array, seen: Array) -> Results:
        return {"volatility": lax.scan(step, jnp.zeros(count), (jax.random.split(key, len(seen)), seen))[1].mean()}

    return partial(follow, jax.random.key(0), jnp.asarray(normal(0, 200)))


def particle_in_cell() -> Run:
    """20,000 electrons on a periodic line of 256 cells, for 40 steps: scatter, a field by FFT, and gather."""
    cells, waves = 256, np.maximum(np.arange(129, dtype=np.float32), 1) * 2 * np.pi / 256

    def step(_: int, state: Results) -> Results:
        left = jnp.floor(state["places"]).astype(jnp.int32)
        share, left, right = state["places"] - left, left % cells, (left + 1) % cells
        density = jnp.zeros(cells).at[left].add(1 - share).at[right].add(share) * cells / len(left) - 1
        field = jnp.fft.irfft(jnp.fft.rfft(density) / (1j * waves))
        speeds = state["speeds"] + 0.05 * (field[left] * (1 - share) + field[right] * share)
        return {"places": state["places"] + 0.05 * speeds, "speeds": speeds}

    start = jax.device_put({"places": 128 + 60 * normal(0, 20_000), "speeds": normal(1, 20_000)})
    return partial(jax.jit(partial(lax.fori_loop, 0, 40, step)), start)


def spectral_flow() -> Run:
    """Turbulence on a periodic grid of 128 by 128, by the pseudo-spectral method, for 50 steps."""
    ky, kx = np.fft.fftfreq(128, 1 / 128)[:, None].astype(np.float32), np.arange(65, dtype=np.float32)
    squares = np.maximum(kx**2 + ky**2, 1)

    def step(_: int, curl: Array) -> Array:
        u, v, dx, dy = (jnp.fft.irfft2(1j * it * curl) for it in (ky / squares, -kx / squares, kx, ky))
        return (curl - 0.002 * (squares < 42**2) * jnp.fft.rfft2(u * dx + v * dy)) / (1 + 1e-5 * squares)

    @jax.jit
    def flow(start: Array) -> Results:
        return {"curl": jnp.fft.irfft2(lax.fori_loop(0, 50, step, 50 * jnp.fft.rfft2(start) / squares))}

    return partial(flow, jnp.asarray(normal(0, 128, 128)))


def graph_network() -> Run:
    """The gradient of three rounds of message passing over 2,000 nodes and 10,000 edges."""
    senders, receivers = np.random.default_rng(0).integers(2000, size=(2, 10_000), dtype=np.int32)
    layers = [(normal(i, 128, 64) / 16, normal(10 + i, 128, 64) / 16) for i in range(3)]

    def loss(layers: Any, nodes: Array, senders: Array, receivers: Array) -> Array:
        for along_edges, at_nodes in layers:
            messages = jax.nn.silu(jnp.concatenate([nodes[senders], nodes[receivers]], 1) @ along_edges)
            gathered = jax.ops.segment_sum(messages, receivers, len(nodes))
            nodes += jnp.tanh(jnp.concatenate([nodes, gathered], 1) @ at_nodes)
        return jnp.mean(nodes**2)

    @jax.jit
    def gradient(*arguments: Any) -> Results:
        value, gradients = jax.value_and_grad(loss)(*arguments)
        return {"loss": value} | {f"gradient {i}": it for i, it in enumerate(jax.tree.leaves(gradients))}

    return partial(gradient, *jax.device_put((layers, normal(20, 2000, 64), senders, receivers)))


def conjugate_gradients() -> Run:
    """A screened Poisson equation on a grid of 128 by 128, solved in float64 with no matrix."""

    def apply(x: Array) -> Array:
        padded = jnp.pad(x, 1)
        return 4.01 * x - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]

    solve = jax.jit(lambda sources: {"potential": jax.scipy.sparse.linalg.cg(apply, sources, tol=1e-10)[0]})
    return partial(solve, jnp.asarray(normal(0, 128, 128), jnp.float64))


def hidden_markov() -> Run:
    """The likelihood of 2,000 observations under 12 hidden states, and its gradient."""

    def likelihood(moves: Array, scores: Array) -> Array:
        def step(belief: Array, score: Array) -> tuple[Array, None]:
            return jax.nn.logsumexp(belief[:, None] + jax.nn.log_softmax(moves), 0) + score, None

        return jax.nn.logsumexp(lax.scan(step, jnp.zeros(12), scores)[0])

    fit = jax.jit(lambda *data: dict(zip(("value", "gradient"), jax.value_and_grad(likelihood)(*data), strict=True)))
    return partial(fit, *jax.device_put((normal(0, 12, 12), normal(1, 2000, 12) - 0.4)))


PROGRAMS = [
    Program(molecular_dynamics, 1e-3),
    Program(particle_filter, 1e-2),
    Program(particle_in_cell, 1e-3),
    Program(spectral_flow, 1e-3),
    Program(graph_network, 1e-3),
    Program(conjugate_gradients, 1e-7, float64=True),
    Program(hidden_markov, 1e-3),
]
