"""Playing the episodes that a video shows. They are played first, so that panels can fix their axes beforehand."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from steersman.envs.atari import for_evaluation
from steersman.envs.source import Source, is_replayable
from steersman.errors import UsageError
from steersman.training.agent import Agent
from steersman.training.answers import life_lost
from steersman.training.evaluation import LONGEST_EPISODE


@dataclasses.dataclass(frozen=True)
class Moment:
    """What one frame shows: an observation, how it came about, and what the agent does next."""

    index: int  # in `Film.moments`
    episode: int  # from 0
    step: int  # in the episode; 0 is its start
    observation: Any
    state: np.ndarray | None  # the frames before, which `Agent.q_value` and its kin take as `state`
    action: np.ndarray | None  # None at the end of an episode
    reward: float  # of the step that led here
    total: float  # of the episode's rewards so far
    info: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Film:
    """All that a video shows. `env` is the copy of the environment that was played in."""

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


def play(agent: Agent, env: gymnasium.Env, seed: int, episodes: int | None, steps: int | None) -> Film:
    """The deterministic policy, until either limit. Episode k starts from `seed` + k, as in an evaluation."""
    moments: list[Moment] = []
    for episode in range(episodes) if episodes else itertools.count():
        for moment in _episode(agent, env, seed + episode, episode, len(moments)):
            moments.append(moment)
            if moment.index - episode == steps:
                return Film(agent, env, seed, moments)
            if moment.step == LONGEST_EPISODE and not steps:
                raise UsageError(f"An episode has not ended after {LONGEST_EPISODE:,} steps. Limit the video's steps.")
    return Film(agent, env, seed, moments)


def _episode(agent: Agent, env: gymnasium.Env, seed: int, episode: int, first: int) -> Iterator[Moment]:
    observation, info = env.reset(seed=seed)
    state, reward, total, ended = None, 0.0, 0.0, False
    for step in itertools.count():
        observation, info = copy.deepcopy((observation, dict(info)))  # an environment may reuse its arrays
        action, stack = (None, None) if ended else agent.predict(observation, state, deterministic=True)
        yield Moment(first + step, episode, step, observation, state, action, reward, total, info)
        if action is None:
            return
        answer = env.step(action.copy()[()])
        _, reward, _, ended, _ = agent._session.read(answer)
        observation, info, total = answer[0], answer[4], total + reward
        state = None if life_lost(answer) else stack
