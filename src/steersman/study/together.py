"""Many runs of one shape in one compiled loop, under `vmap`. It pays on a GPU, where one small run leaves it idle."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steersman.errors import NonFiniteError
from steersman.study.plan import Case
from steersman.study.recipes import recipe_of
from steersman.training.agent import Agent
from steersman.training.compiled_loop import CHUNK_ROWS, FAULTS, World, begin_all, run_chunk
from steersman.training.compiling import compiled
from steersman.training.session import non_finite

_run_chunks = compiled(jax.vmap(run_chunk.__wrapped__, (0, 0, 0, 0, None)))


def shape_of(case: Case) -> Hashable | None:
    """Equal for cases that differ only in traced numbers; None for one that needs the host loop."""
    recipe = recipe_of(case, seed=0)
    if recipe.source is None or recipe.source.task is None or recipe.settings.on_host:
        return None
    leaves, structure = jax.tree.flatten((recipe.algorithm(), recipe.source.task))
    return case.steps, recipe.settings.num_envs, structure, tuple(map(np.shape, leaves))


def learn_together(agents: list[Agent], steps: int, width: int) -> list[NonFiniteError | None]:
    """Trains new `agents`, and returns the fault that stopped each, if any.

    Spare lanes repeat the first agent: rounding depends on the `width`, and must not depend on a run's company.
    """
    sessions = [agent._session for agent in agents]

    def lane(agent: Agent) -> Any:
        session, task = agent._session, agent._trainer.checked_source().task
        shapes = jax.eval_shape(begin_all, task, session.seeds)[0]
        episodes = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        return session.learner, task, session.progress, World(episodes, session.fresh, session.seeds)

    lanes = jax.device_get([lane(agent) for agent in agents])
    lanes += lanes[:1] * (width - len(lanes))
    learner, task, progress, world = jax.tree.map(lambda *leaves: jnp.array(np.stack(leaves)), *lanes)
    faults: list[NonFiniteError | None] = [None] * len(agents)
    rows = steps // sessions[0].copies
    for first in range(0, rows, CHUNK_ROWS):
        progress, world, *rest = _run_chunks(learner, task, progress, world, np.int32(min(CHUNK_ROWS, rows - first)))
        taken, codes, records = jax.device_get(rest)
        for index, session in enumerate(sessions):
            if not faults[index]:
                columns = {name: column[index, : taken[index]].tolist() for name, column in records.items()}
                rewards, ended = columns.pop("reward"), columns.pop("ended")
                for row in range(len(rewards)):
                    infos = [{k: column[row][copy] for k, column in columns.items()} for copy in range(session.copies)]
                    session.log.record(rewards[row], ended[row], infos)
                if fault := FAULTS[codes[index]]:
                    faults[index] = non_finite(fault, session.log.steps + (fault != "loss"))
    policies = jax.device_get(progress.policy)
    for index, session in enumerate(sessions):
        policy = jax.tree.map(lambda leaf: leaf[index], policies)  # noqa: B023
        session.progress = session.progress._replace(policy=policy)
    return faults
