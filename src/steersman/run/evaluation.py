"""Scoring the deterministic policy on starts that are the same for every agent and every run."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from steersman.core.learner import Learner, Learnt, push, select
from steersman.envs.actions import ActionMap
from steersman.envs.answers import Steps
from steersman.envs.atari import AtariEnv, for_evaluation
from steersman.envs.columns import Column
from steersman.envs.source import Source
from steersman.envs.task import Task, advance_all, allowed_in, begin_all, has_masks
from steersman.envs.task_env import TaskEnv
from steersman.envs.vector import Vectorised
from steersman.envs.vector_copies import copies_of
from steersman.errors import NonFiniteError, UsageError
from steersman.run.compiling import Static, check_32_bits, compiled_hastily
from steersman.run.episodes import EpisodeLog
from steersman.run.play import play
from steersman.run.policy import Playing, Policy
from steersman.run.run import Run

EPISODES = 25
STEP_CAP = 10_000  # of an episode in an environment that has no time limit
LONGEST_EPISODE = 200_000  # of a game or a film
Show = Callable[[int, int], None]  # is told the episodes that have ended and the steps that were taken


class Evaluation(NamedTuple):
    """Each score of each episode, and its first and last observation as networks get them."""

    scores: dict[str, np.ndarray]
    first: np.ndarray
    last: np.ndarray
    cut: int = 0  # how many episodes did not end, and were stopped after `cut_at` steps
    cut_at: int = 0

    def summary(self) -> dict[str, float]:
        means = {name: float(np.nanmean(column)) for name, column in self.scores.items()}
        return {"episodes": len(self.first), **means, **({"cut": self.cut, "cut_at": self.cut_at} if self.cut else {})}


def evaluate(
    run: Run,
    episodes: int,
    other: Source | None = None,
    show: Show = lambda *_: None,
    seed: int = 0,
) -> Evaluation:
    """In the `other` environment, or else in a second copy of the run's own. Episode k starts from `seed` + k."""
    check_32_bits()
    source, policy = other or run.recipe.checked_source(), run.policy
    run.recipe.check_spaces(source)
    if source.task:
        return _in_task(run, policy, source.task, np.arange(seed, seed + episodes, dtype=np.uint32))
    with _global_randomness_kept(), contextlib.ExitStack() as made:
        if other:
            if is_own(run, other):
                run.abandon()
            env = other.env
        elif source.second:
            env = made.enter_context(contextlib.closing(source.second()))
        else:
            raise UsageError(
                f"{source.name} may be a real machine, and evaluating on it would end the episode under way. "
                "Say where to evaluate, with evaluate(env=...): on a second environment, or on this one."
            )
        return _in_env(run, policy, env, range(seed, seed + episodes), show)


def is_own(run: Run, other: Source) -> bool:
    """Whether it is the very environment that the run learns in."""
    own = run.recipe.source
    return bool(own and own.made and (other.vector or other.env).unwrapped is (own.vector or own.env).unwrapped)


@contextlib.contextmanager
def _global_randomness_kept() -> Iterator[None]:
    """Many environments seed and use the global generators, which the one in training would notice."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def _in_task(run: Run, policy: Policy, task: Task, seeds: np.ndarray) -> Evaluation:
    masked = Static(policy.reads_masks and has_masks(task))
    (table, sums), first, last = jax.device_get(_play_all.kept(masked, policy.learner, task, policy.learnt, seeds))
    if not np.isfinite(sums["return"]).all():
        raise NonFiniteError("A return in evaluation is NaN or infinite: the task or the agent has diverged.")
    for column in (column for column in run.log.columns if column.name in table):
        table[column.name] = (sums if column.summed else table)[column.name].astype(column.kind)
    return Evaluation(_scores(table | {"return": sums["return"]}, run.log.columns), first, last)


def _in_env(run: Run, policy: Policy, env: gymnasium.Env, seeds: range, show: Show) -> Evaluation:
    """In rounds of one episode for each copy, since taking whichever end first would favour the short ones."""
    envs, cap, cut, steps = copies_of(for_evaluation(env)), _cap(run, env), 0, 0
    playing, log = Playing(policy, envs.count), EpisodeLog(envs.count, run.log.columns)
    first, last, ended = list[np.ndarray](), list[np.ndarray](), list[int]()
    for seed in seeds[:: envs.count]:
        going, playing.fresh[:], cut_at = seed + np.arange(envs.count) < seeds.stop, True, steps + cap
        played = play(playing, envs, lambda which, seed=seed: [seed + copy for copy in which])  # type: ignore[misc]
        first += itertools.compress(next(played).frames, going)
        for seen in (seen for seen in played if isinstance(seen, Steps)):
            steps += 1
            over = going & np.logical_or(seen.ended, steps == cut_at)
            log.record(seen.rewards, over.tolist(), [log.read(info) for info in seen.infos], ~going)
            show(len(last), steps)
            last.extend(seen.frames[over])
            ended.extend(seed + np.flatnonzero(over))
            cut, going = cut + int((over > seen.ended).sum()), going & ~over
            if not going.any():
                break
    by_seed = np.argsort(ended)
    scores = {name: column[by_seed] for name, column in _scores(log.table(), log.columns).items()}
    return Evaluation(scores, np.array(first), np.array(last)[by_seed], cut, cap)


def _scores(table: dict[str, np.ndarray], columns: Sequence[Column]) -> dict[str, np.ndarray]:
    names = {"return": "return", "length": "steps"} | {column.name: column.score for column in columns}
    return {score: table[name] for name, score in names.items() if name in table}


def _cap(run: Run, env: gymnasium.Env) -> int:
    """Never below a time limit that can be seen, nor below an episode that ended in training."""
    limits = [STEP_CAP, *run.log.table()["length"].tolist()]
    if isinstance(env, Vectorised):
        limits.append(getattr(env.vector.unwrapped.spec, "max_episode_steps", None) or 0)
    if env.has_wrapper_attr("_max_episode_steps"):  # TimeLimit's, which `spec` shows only for a registered environment
        limits.append(env.get_wrapper_attr("_max_episode_steps") or 0)
    if isinstance(inner := env.unwrapped, AtariEnv):
        limits.append(inner.preprocessing.max_episode_steps or LONGEST_EPISODE)
    elif isinstance(inner, TaskEnv):
        limits.append(inner.task.horizon)
    return int(max(limits))


@compiled_hastily
def _play_all(
    masked: Static, learner: Learner, task: Task, learnt: Learnt, seeds: jax.Array
) -> tuple[Any, jax.Array, jax.Array]:
    """What each episode reports at its last step, and the sums over its steps; and its first and last frame."""

    def reported(episodes: Any, stacks: jax.Array, memory: Any) -> tuple:
        actions = ActionMap(task.action_space, learner.algorithm.handles)
        allowed = allowed_in(task, episodes, actions) if masked.value else None
        rows, memory = learner.play(learnt, stacks, memory, allowed)
        advanced, outcome = advance_all(task, episodes, actions(rows, jnp))
        return advanced, outcome, memory, {**outcome.info, "length": advanced.length, "return": outcome.reward}

    def step(play: tuple) -> tuple:
        going, episodes, stacks, memory, (_, sums) = play
        advanced, outcome, memory, row = reported(episodes, stacks, memory)
        after = advanced, push(stacks, outcome.observation), memory, (row, jax.tree.map(jnp.add, sums, row))
        return going & ~outcome.terminated & ~outcome.truncated, *select(going, after, play[1:])

    episodes, first = begin_all(task, seeds)
    stacks, memory = learner.first_stack(first), learner.first_memory(len(seeds))
    row = jax.tree.map(jnp.zeros_like, jax.eval_shape(reported, episodes, stacks, memory)[3])
    start = jnp.ones(len(seeds), bool), episodes, stacks, memory, (row, {name: jnp.zeros(len(seeds)) for name in row})
    _, _, stacks, _, columns = jax.lax.while_loop(lambda play: play[0].any(), step, start)
    return columns, first, stacks[:, -1]
