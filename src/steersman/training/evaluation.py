"""Scoring the deterministic policy on starts that are the same for every agent and every run."""

from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from steersman.envs.atari import for_evaluation
from steersman.envs.spaces import to_env_action
from steersman.envs.task import Task
from steersman.errors import NonFiniteError, UsageError
from steersman.training.answers import life_lost
from steersman.training.compiled_loop import advance_all, begin_all
from steersman.training.compiling import compiled_hastily
from steersman.training.episodes import EpisodeLog
from steersman.training.learner import Learner, Policy, push, select
from steersman.training.queries import exploit
from steersman.training.session import Session

LONGEST_EPISODE = 200_000


class Evaluation(NamedTuple):
    """Columns with one entry per episode, and each episode's first and last observation as networks get them."""

    episodes: dict[str, np.ndarray]
    first: np.ndarray
    last: np.ndarray

    def summary(self) -> dict[str, float]:
        names = {"return": "return", "length": "steps", "is_success": "solved", "beam_lost": "lost", "rms": "final_rms"}
        means = {names[name]: float(column.mean()) for name, column in self.episodes.items() if name in names}
        return {"episodes": len(self.first), **means}


def evaluate_task(session: Session, task: Task, episodes: int) -> Evaluation:
    seeds = np.arange(episodes, dtype=np.uint32)
    columns, first, last = jax.device_get(_play_all(session.learner, task, session.progress.policy, seeds))
    if not np.isfinite(columns["return"]).all():
        raise NonFiniteError("A return in evaluation is NaN or infinite: the task or the agent has diverged.")
    return Evaluation(columns, first, last)


def evaluate_env(session: Session, env: gymnasium.Env, episodes: int) -> Evaluation:
    log, first, last = EpisodeLog(copies=1), [], []
    env, progress = for_evaluation(env), session.progress
    for seed in range(episodes):
        first.append(frame := session.frame(env.reset(seed=seed)[0]))
        stack = np.zeros((1, *progress.stack.shape[1:]), frame.dtype)
        for _ in range(LONGEST_EPISODE):
            stack = np.concatenate([stack[:, 1:], frame[None, None]], axis=1)
            actions = np.asarray(exploit(session.learner, progress.policy, stack))
            if not np.isfinite(actions).all():
                raise NonFiniteError("An action in evaluation is NaN or infinite: the agent has diverged.")
            answer = env.step(to_env_action(session.action_space, actions)[0])
            frame, reward, _, ended, reports = session.read(answer)
            log.record([reward], [ended], [reports])
            if ended:
                break
            if life_lost(answer):
                stack = np.zeros_like(stack)
        else:
            raise UsageError(
                f"An episode of evaluation has not ended after {LONGEST_EPISODE:,} steps. "
                "Give the environment a time limit, with gymnasium.wrappers.TimeLimit."
            )
        last.append(frame)
    columns = {name: column for name, column in log.table().items() if name != "step"}
    return Evaluation(columns, np.array(first), np.array(last))


@compiled_hastily
def _play_all(learner: Learner, task: Task, policy: Policy, seeds: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
    def step(play: tuple) -> tuple:
        going, episodes, stacks, columns = play
        advanced, outcome = advance_all(task, episodes, learner.exploit(policy, stacks))
        totals = {"length": advanced.length, "return": columns["return"] + outcome.reward, **outcome.info}
        if "beam_lost" in totals:  # at any step, as in the log
            totals["beam_lost"] = jnp.logical_or(totals["beam_lost"], columns.get("beam_lost", False))
        after = (advanced, push(stacks, outcome.observation), totals)
        before = (episodes, stacks, {**totals, **columns})
        return going & ~outcome.terminated & ~outcome.truncated, *select(going, after, before)

    episodes, first = begin_all(task, seeds)
    start = (jnp.ones(len(seeds), bool), episodes, learner.first_stack(first), {"return": jnp.zeros(len(seeds))})
    columns = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, start)[-1])
    _, _, stacks, columns = jax.lax.while_loop(lambda play: play[0].any(), step, (*start[:-1], columns))
    return columns, first, stacks[:, -1]
