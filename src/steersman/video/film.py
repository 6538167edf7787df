"""Playing the episodes that a video shows. They are played first, so that panels can fix their axes beforehand."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from steersman.agent import Agent
from steersman.envs.answers import Starts
from steersman.envs.atari import for_evaluation
from steersman.envs.batch import Copies
from steersman.envs.source import Source
from steersman.envs.vector import is_replayable
from steersman.errors import UsageError
from steersman.run.evaluation import LONGEST_EPISODE
from steersman.run.play import play
from steersman.run.policy import Playing


@dataclasses.dataclass(frozen=True)
class Moment:
    """What one frame shows: an `observation` with its `info`, and how it came about.

    `action` is what the agent does next, or None at the end of an episode.
    """

    index: int  # in `Film.moments`
    episode: int  # from 0
    step: int  # in the episode; 0 is its start
    observation: Any
    state: np.ndarray | None  # the frames before or the memory, which `Agent.q_value` and its kin take as `state`
    action: np.ndarray | None  # None at the end of an episode
    reward: float  # of the step that led here
    total: float  # of the episode's rewards so far
    info: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Film:
    """All that a video shows: the `moments` of `agent`, one for each frame, in episodes that start from `seed`.

    `env` is the copy of the environment that was played in.
    """

    agent: Agent
    env: gymnasium.Env
    seed: int
    moments: list[Moment]


@contextlib.contextmanager
def simulator(source: Source) -> Iterator[gymnasium.Env]:
    """A copy of the environment that nobody else uses, unless it may be a real machine."""
    if not is_replayable(source.env):
        raise UsageError(
            f"{source.name} may be a real machine, so no video is played on it. Name a simulator to play in. "
            'If this is one, say so in its class: metadata = {"replayable": True}.'
        )
    try:
        env = source.another() if source.factory else copy.deepcopy(source.env)
    except (TypeError, copy.Error) as error:
        raise UsageError(f"Cannot copy {source.name} ({error}). Give env as a function that makes one.") from None
    env.unwrapped.render_mode = "rgb_array" if "rgb_array" in env.metadata.get("render_modes", ()) else None
    with contextlib.closing(env):
        yield for_evaluation(env)


def shoot(agent: Agent, env: gymnasium.Env, seed: int, episodes: int | None, steps: int | None) -> Film:
    """The deterministic policy, until either limit. Episode k starts from `seed` + k, as in an evaluation."""
    playing, seeds, moments = Playing(agent.policy), itertools.count(seed), list[Moment]()
    episode, memory = -1, None
    for seen in play(playing, Copies(env), lambda _: [next(seeds)]):
        if isinstance(seen, Starts):
            episode, step, reward, total, memory = episode + 1, 0, 0.0, 0.0, None
        else:
            step, reward, total = step + 1, seen.rewards[0], total + seen.rewards[0]
            memory = None if seen.lives_lost[0] else memory
        observation, info = copy.deepcopy((seen.observations[0], dict(seen.infos[0])))  # its arrays may be reused
        action = None if playing.fresh[0] else playing.actions()[0]
        moments.append(Moment(len(moments), episode, step, observation, memory, action, reward, total, info))
        memory = playing.state
        if moments[-1].index - episode == steps or (action is None and episode + 1 == episodes):
            break
        if step == LONGEST_EPISODE and not steps:
            raise UsageError(f"An episode has not ended after {LONGEST_EPISODE:,} steps. Limit the video's steps.")
    return Film(agent, env, seed, moments)
