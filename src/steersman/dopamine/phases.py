"""The episodes of a runner's phases."""

import inspect
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from steersman.dopamine.env_adapter import Environment, innermost
from steersman.dopamine.ppo_preprocessing import RAW_REWARD
from steersman.errors import NonFiniteError, UsageError

STAR = inspect.Parameter.VAR_POSITIONAL  # the kinds before it can be given by position
INTERFACES = {"agent": ("begin_episode", "step", "end_episode"), "environment": ("reset", "step")}


class Player:
    """Plays `agent` in `environment`. Unless it plays `whole_episodes`, a phase stops on its count."""

    def __init__(self, agent: Any, environment: Any, cap: int | None, clip_rewards: bool, whole_episodes: bool) -> None:
        for (role, methods), given in zip(INTERFACES.items(), (agent, environment), strict=True):
            if lacking := [name for name in methods if not callable(getattr(given, name, None))]:
                raise UsageError(f"create_{role}_fn gave {given!r:.80}, which has no {' or '.join(lacking)}.")
        self._agent, self._environment, self._clip_rewards = agent, environment, clip_rewards
        self._inner = innermost(environment)
        self._whole_episodes, self._cap = whole_episodes, cap or getattr(self._inner, "time_limit", None)
        ending = inspect.signature(agent.end_episode).parameters
        self._takes_observation = "observation" in ending and getattr(agent, "takes_last_observation", lambda: True)()
        kinds = [found.kind for name, found in ending.items() if name != "observation"]
        self._takes_terminal = STAR in kinds or sum(kind < STAR for kind in kinds) > 1
        self.steps = 0  # of the latest phase
        self._length, self._return, self._action = 0, 0.0, None  # of the episode under way

    def play(self, steps: int, seed: int, *, may_span: bool) -> Iterator[tuple[int, float]]:
        """Yields the length and the raw return of each episode that ends. Unless it `may_span`, none is left open."""
        agent, self.steps = self._agent, 0
        if callable(reseed := getattr(self._environment, "seed", getattr(self._inner, "seed", None))):
            reseed(seed)
        while self.steps < steps or (self._whole_episodes and self._length):
            if not self._length:
                self._return, self._action = 0.0, agent.begin_episode(self._environment.reset())
            observation, reward, terminal = self._step()
            over = getattr(self._environment, "game_over", terminal) or self._length == self._cap
            cut = self.steps == steps and not (may_span or self._whole_episodes)
            if over or cut or terminal:
                self._end_episode(reward, terminal, observation)
            if over:
                yield self._length, self._return
            if over or cut:
                self._length = 0
            else:  # to the agent, a new life is a new episode
                self._action = agent.begin_episode(observation) if terminal else agent.step(reward, observation)

    def to_state_dict(self) -> dict[str, Any]:
        keeper = self._keeper()
        return {
            "episode": (self._length, self._return, self._action) if self._length else (0, 0.0, None),
            "history": keeper.history() if self._length and isinstance(keeper, Environment) else None,
            "environment": keeper.to_state_dict() if keeper else None,
        }

    def from_state_dict(self, state: dict[str, Any]) -> None:
        keeper, (self._length, self._return, self._action) = self._keeper(), state["episode"]
        if self._length and not (keeper.replay(**state["history"]) if state["history"] else keeper):
            self._length = 0
            warnings.warn(
                "The environment cannot be put back into the episode under way. Learning goes on from a new one, so "
                "the run may differ from an unbroken one.",
                stacklevel=3,
            )
        if keeper:
            keeper.from_state_dict(state["environment"])

    def _keeper(self) -> Any:
        return next((env for env in (self._environment, self._inner) if hasattr(env, "to_state_dict")), None)

    def _step(self) -> tuple[Any, float, bool]:
        answer = self._environment.step(self._action)
        if not isinstance(answer, tuple | list) or len(answer) != 4:
            raise UsageError(
                "An environment that is no gymnasium.Env must return (observation, reward, terminal, info) from step."
            )
        observation, reward, terminal, info = answer
        reward = np.asarray(reward, float).item()
        if not math.isfinite(reward):
            raise NonFiniteError(f"The reward at step {self.steps + 1} of the phase is {reward}. Mend the environment.")
        self.steps, self._length = self.steps + 1, self._length + 1
        self._return += float(info[RAW_REWARD]) if isinstance(info, dict) and RAW_REWARD in info else reward
        return observation, min(max(reward, -1.0), 1.0) if self._clip_rewards else reward, bool(terminal)

    def _end_episode(self, reward: float, terminal: bool, observation: Any) -> None:
        """With as much as the agent's method takes."""
        last = {"observation": observation} if self._takes_observation else {}
        self._agent.end_episode(*((reward, terminal) if self._takes_terminal else (reward,)), **last)
