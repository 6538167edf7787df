"""The loop for pure-JAX tasks: many steps of environment and agent in one compiled call."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from steersman.core.feed import when
from steersman.core.learner import Learner, Progress, select
from steersman.envs.actions import ActionMap
from steersman.envs.answers import non_finite
from steersman.envs.masks import NONE_LEFT
from steersman.envs.task import Episode, Outcome, Task, advance_all, allowed_in, begin_all, has_masks
from steersman.errors import UsageError
from steersman.run.compiling import Static, compiled
from steersman.run.run import Run
from steersman.storage.trees import from_arrays, to_arrays

CHUNK_ROWS = 8192
FAULTS = ("", "action", "observation", "reward", "loss", "mask")
UNMASKED = Static(False)


class World(NamedTuple):
    """The copies of a task: their episodes, which of them are over, and the seeds of those to come."""

    episodes: Episode
    fresh: Array
    seeds: Array


class Chunk(NamedTuple):
    progress: Progress
    world: World
    rows: Scalar
    fault: Scalar
    records: dict[str, Array]


def first_fault(**quantities: Array) -> Scalar:
    """The place in `FAULTS` of the first quantity that is not finite, or 0."""
    fault = jnp.int32(0)
    for name, values in reversed(quantities.items()):
        fault = jnp.where(jnp.isfinite(values).all(), fault, FAULTS.index(name))
    return fault


@functools.partial(compiled, donate=("progress", "world"))
def run_chunk(
    learner: Learner, task: Task, progress: Progress, world: World, rows: Scalar, masked: Static = UNMASKED
) -> Chunk:
    """Up to `rows` steps of each copy. Stops at a non-finite number, before it is stored."""
    actions, has_room = ActionMap(task.action_space, learner.algorithm.handles), progress.masks is not None

    def allowed(episodes: Episode) -> Array | None:
        """All, where nothing is left: a target must have something to choose from."""
        if not masked.value:
            return jnp.ones((len(episodes.seed), actions.form.choices), bool) if has_room else None
        masks = allowed_in(task, episodes, actions)
        return masks | ~actions.leaves_a_choice(masks)[:, None]

    def record(outcome: Outcome) -> dict[str, Any]:
        return {**outcome.info, "reward": outcome.reward, "ended": outcome.terminated | outcome.truncated}

    def restart(chunk: Chunk) -> Chunk:
        episodes, fresh, seeds = chunk.world
        begun, frames = begin_all(task, seeds)  # alg: reset
        world = World(select(fresh, begun, episodes), fresh, jnp.where(fresh, seeds + len(seeds), seeds))
        fault = first_fault(observation=frames)
        progress = learner.restart(
            chunk.progress, jnp.where(fault == 0, frames, 0), fresh & (fault == 0), allowed(begun)
        )
        return chunk._replace(progress=progress, world=world, fault=fault)

    def step(chunk: Chunk) -> Chunk:
        chunk = when(chunk.world.fresh.any(), restart, chunk)
        progress = learner.choose(chunk.progress)
        episodes, outcome = advance_all(task, chunk.world.episodes, actions(progress.choice.action, jnp))  # alg: env
        fault = first_fault(action=progress.choice.action, observation=outcome.observation, reward=outcome.reward)
        if masked.value:
            can_go_on = actions.leaves_a_choice(allowed_in(task, chunk.world.episodes, actions)).all()
            fault = jnp.where(can_go_on, fault, FAULTS.index("mask"))
        row = record(outcome)

        def observe(chunk: Chunk) -> Chunk:
            progress = learner.observe(
                chunk.progress, outcome.observation, outcome.reward, outcome.terminated, row["ended"], allowed(episodes)
            )
            records = {name: column.at[chunk.rows].set(row[name]) for name, column in chunk.records.items()}
            world = World(episodes, row["ended"], chunk.world.seeds)
            return Chunk(progress, world, chunk.rows + 1, first_fault(loss=progress.loss), records)

        chunk = chunk._replace(progress=progress, fault=jnp.where(chunk.fault > 0, chunk.fault, fault))
        return when(chunk.fault == 0, observe, chunk)

    shapes = jax.eval_shape(lambda: record(advance_all(task, world.episodes, actions(progress.choice.action, jnp))[1]))
    records = {name: jnp.zeros((CHUNK_ROWS, *like.shape), like.dtype) for name, like in shapes.items()}
    chunk = Chunk(progress, world, jnp.int32(0), jnp.int32(0), records)
    return jax.lax.while_loop(lambda chunk: (chunk.rows < rows) & (chunk.fault == 0), step, chunk)  # alg: step


def blank_episodes(task: Task, seeds: np.ndarray) -> Episode:
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), jax.eval_shape(begin_all, task, seeds)[0])


def log_chunk(run: Run, rows: Scalar, fault: Scalar, records: dict[str, Array]) -> None:
    """Adds a chunk's steps to the log, and then raises the fault that stopped it, if any."""
    columns = {name: np.asarray(column)[: int(rows)] for name, column in records.items()}
    run.log.record_rows(columns.pop("reward"), columns.pop("ended"), columns)
    if quantity := FAULTS[int(fault)]:
        raise (
            UsageError(NONE_LEFT) if quantity == "mask" else non_finite(quantity, run.log.steps + (quantity != "loss"))
        )


class CompiledLoop:
    """Runs a task in chunks. Their length is an input of the compiled code, and has no effect on the result."""

    def __init__(self, run: Run, task: Task) -> None:
        self._run, self._task = run, jax.device_put(task)
        self._episodes = blank_episodes(task, run.seeds)
        self._rows_per_second, self._masked = 0.0, run.reads_masks and has_masks(task)
        if self._masked:
            run.expect_masks()

    def run(self, rows: int, seconds: float, stop: Callable[[], bool]) -> None:
        run, started = self._run, time.perf_counter()
        rows = min(rows, CHUNK_ROWS, 1 + int(seconds * self._rows_per_second))
        world = World(*jax.device_put((self._episodes, run.fresh.copy(), run.seeds.copy())))
        advance = run_chunk.for_short_runs if run.learner.algorithm.needs.short_runs else run_chunk
        chunk = advance.kept(run.learner, self._task, run.progress, world, np.int32(rows), Static(self._masked))
        run.progress, self._episodes = chunk.progress, chunk.world.episodes
        run.fresh, run.seeds = np.array(chunk.world.fresh), np.array(chunk.world.seeds)
        log_chunk(run, chunk.rows, chunk.fault, chunk.records)
        self._rows_per_second = rows / (time.perf_counter() - started)

    def snapshot(self) -> dict[str, np.ndarray]:
        return to_arrays(self._episodes)

    def restore(self, snapshot: dict[str, np.ndarray]) -> bool:
        try:
            self._episodes = from_arrays(snapshot, self._episodes)
        except UsageError:  # it is another task's, or the host loop's
            return False
        return True
