"""An agent at work on a machine, as `steersman tune` runs it."""

from pathlib import Path
from typing import Any

import numpy as np

from steersman.machine.environment import MachineEnv
from steersman.training.agent import Agent, agent_of
from steersman.training.core import Core
from steersman.training.run_folder import RunFolder


class Tuner:
    """An agent that `learns` also explores. One that does not is frozen and deterministic."""

    def __init__(self, agent: Agent, learns: bool) -> None:
        self._agent, self._learns, self._stack = agent, learns, None

    def rehearse(self) -> None:
        """Plays on made-up readings with a stand-in, so that all is compiled before the first write."""
        tuner = Tuner(agent_of(Core(self._agent._recipe)) if self._learns else self._agent, self._learns)
        first, *others = np.random.default_rng(0).normal(size=(3, *self._agent.observation_space.shape))  # type: ignore[misc]
        action = tuner.begin(first)
        for observation, over in zip(others, (False, True), strict=True):
            action = tuner.follow(observation, -1.0, False, over, {"applied_action": action})

    def begin(self, observation: np.ndarray) -> np.ndarray:
        """The first action of an episode."""
        self._agent.abandon_episode()
        self._stack = None
        return self._act(observation)

    def follow(self, observation: np.ndarray, reward: float, solved: bool, cut: bool, info: dict[str, Any]) -> Any:
        """Takes what `step` returned, and gives the next action, or None at the end of an episode."""
        if self._learns:
            self._agent.observe(reward, observation, solved, cut, info=info)
        return None if solved or cut else self._act(observation)

    def run(self, env: MachineEnv, to_the_last_shot: bool, seed: int) -> None:
        """Steers until the goal is reached, unless it is to go on. Raises `Stopped` when it may not."""
        observation, info = env.reset(seed=seed)
        while to_the_last_shot or not info["is_success"]:
            action = None if info["is_success"] else self.begin(observation)
            while action is not None:
                *answer, info = env.step(action)
                action = self.follow(*answer, info)  # type: ignore[call-arg, arg-type]
            if to_the_last_shot or not info["is_success"]:
                observation, info = env.reset()

    def save(self, out: Path) -> None:
        """Makes `out` a run folder, if the agent has learnt something and is whole."""
        if self._learns and self._agent.steps and self._agent._session.sound():
            RunFolder(out).write_checkpoint(self._agent._core.checkpoint())

    def _act(self, observation: np.ndarray) -> np.ndarray:
        if self._learns:
            return self._agent.act(observation)
        action, self._stack = self._agent.predict(observation, self._stack, deterministic=True)  # type: ignore[assignment]
        return action
