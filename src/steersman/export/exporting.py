"""From an agent to a file that acts as it does, which is tried out before it is written."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from steersman.agents.naf import NAF
from steersman.envs import spaces
from steersman.envs.actions import ActionMap
from steersman.errors import NonFiniteError, UsageError, import_extra, unknown
from steersman.export import onnx_model, sources
from steersman.export.formats import FORMATS
from steersman.export.interface import interface_of
from steersman.export.tracing import trace
from steersman.files import replacing
from steersman.run.run import Run

TRIALS = 32
TOLERANCE = 1e-4  # of half the range of an action; rounding stays well under this, and a wrong translation does not


def write(run: Run, path: Path, format: str, machine: Mapping[str, Any] | None = None) -> float:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if path.suffix != FORMATS[format]:
        raise UsageError(f"The format {format} needs a name that ends in {FORMATS[format]}, but it is {path}.")
    for module in {"onnx": ["onnx", "onnxruntime"], "torch": ["torch"]}.get(format, []):
        import_extra(module, format)
    interface, state = interface_of(run, machine), run.progress.policy.state
    quadratic = format == "torch" and isinstance(run.learner.algorithm, NAF)
    inputs, (act, parabolas) = [_trial_inputs(run, interface)], _functions(run)
    if size := interface.get("memory"):
        inputs.append(np.random.default_rng(1).uniform(-1, 1, (TRIALS, size)).astype(np.float32))
    graph = trace(parabolas if quadratic else act, state, *(rows[0] for rows in inputs))
    expected, memory = jax.device_get(jax.jit(jax.vmap(act, (None, *[0] * len(inputs))))(state, *inputs))
    if not np.isfinite(expected).all():
        raise NonFiniteError("The policy's action is NaN or infinite: the agent has diverged.")
    if format == "onnx":
        content = onnx_model.model(graph, interface)
        outputs = onnx_model.run(content, *inputs)
    else:
        content = sources.source(format, graph, interface, quadratic).encode()
        outputs = _run_source(format, content, *inputs)
    difference = _difference(run.action_map, outputs[0], expected)
    if memory is not None and np.sum((drift := abs(outputs[1] - memory).max(axis=1)) > TOLERANCE) > 1:  # as with ties
        raise _unlike(drift.max())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return difference


def _functions(run: Run) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Of the algorithm's state and one input: the action with any memory, and what `QNetwork` needs of its body."""
    learner, policy, space = run.learner, run.progress.policy, run.recipe.observation_space
    algorithm = learner.algorithm

    def stacks(x: jax.Array) -> jax.Array:
        batch = (1, algorithm.needs.frame_stack)
        if isinstance(space, Box):
            return spaces.to_frame(space, x.reshape(*batch, *space.shape), jnp, batch)
        return x.reshape(*batch, -1)

    def act(state: Any, x: jax.Array, memory: Any = None) -> tuple[jax.Array, Any]:
        actions, allowed = run.action_map, None
        if run.policy.learnt_with_masks:
            x, allowed = x[: -actions.mask_size], actions.allowed(x[None, -actions.mask_size :].astype(jnp.float32) > 0)
        memories = jax.tree.map(lambda one: one[None], memory)
        rows, memories = learner.play(policy._replace(state=state), stacks(x), memories, allowed)
        action = (actions.flat if isinstance(actions.space, Dict | Tuple) else actions)(rows, jnp)
        return jax.tree.map(lambda batch: batch[0], (action, memories))

    def parabolas(state: Any, x: jax.Array) -> jax.Array:
        assert isinstance(algorithm, NAF)
        value, mean, *lower = algorithm.quadratics(state.online.params, learner.view(policy.scalers, stacks(x))[0])
        if (strides := policy.scalers.strides) is not None:  # they divide the rows of L
            mean, lower = mean * strides, [lower[0] / strides, lower[1] / strides[np.tril_indices(len(strides), -1)[0]]]
        unit = algorithm.scaling.reward_unit(policy.scalers)
        rows = jnp.concatenate([unit * value[:, None], mean, *(unit**0.5 * part for part in lower)], axis=1)
        return rows[:1] if algorithm.twin_action == "first" else rows

    return act, parabolas


def _trial_inputs(run: Run, interface: Mapping[str, Any]) -> np.ndarray:
    """Random ones, spread like those that the agent has seen if it has kept track of them."""
    rng, stack, size = np.random.default_rng(0), interface["frame_stack"], interface.get("action_mask", 0)
    shape = TRIALS, stack, (math.prod(interface["input_shape"]) - size) // stack
    inputs, seen = rng.normal(size=shape), run.progress.policy.scalers.observations
    if interface["input_dtype"] == "uint8":
        inputs = rng.integers(256, size=shape).astype(float)
    elif pictures := run.learner.algorithm.scaling.layout.pictures:
        for picture in pictures:
            picture.cut(inputs)[:] = rng.integers(picture.brightest + 1, size=picture.cut(inputs).shape)
    elif seen is not None and np.any(seen.variance):
        inputs = np.asarray(seen.mean) + np.asarray(seen.spread) * inputs
    inputs = np.concatenate([inputs.reshape(TRIALS, -1), rng.random((TRIALS, size)) < 0.8], axis=1)
    return inputs.reshape(TRIALS, *interface["input_shape"]).astype(interface["input_dtype"])


def _run_source(library: str, content: bytes, *inputs: np.ndarray) -> list[np.ndarray]:
    names: dict[str, Any] = {"__name__": "policy"}
    exec(compile(content, "policy.py", "exec", dont_inherit=True), names)
    if library == "numpy":
        return jax.tree.leaves(names["network"](*(rows.astype(np.float32) for rows in inputs)))
    return [rows.detach().numpy() for rows in jax.tree.leaves(names["Policy"]()(*map(names["torch"].tensor, inputs)))]


def _difference(form: ActionMap, actions: np.ndarray, expected: np.ndarray) -> float:
    """The largest, in half ranges. Without continuous numbers, the share of the choices that differ."""
    errors, reach = abs(actions.astype(float) - expected).reshape(TRIALS, -1), (form.high - form.low) / 2
    rounding = 2 * np.spacing(np.maximum(abs(form.low), abs(form.high)).astype(np.float32))
    unlike = errors > TOLERANCE * reach + rounding
    share = float(unlike[:, form.whole].mean()) if form.whole.any() else 0.0
    difference = max(share, float((errors / np.where(reach > 0, reach, 1))[:, ~form.whole].max(initial=0)))
    if unlike[:, ~form.whole].any() or share > 1 / TRIALS:  # rounding may break a near tie the other way
        raise _unlike(difference)
    return difference


def _unlike(difference: float) -> UsageError:
    return UsageError(
        f"The translated policy differs from the agent by {difference:.2g}, so it was not written. "
        "Its network may be too sensitive to rounding. Try another format."
    )
