"""From single steps to items with frame stacks and n-step returns."""

from typing import Any

import numpy as np

from steersman.dopamine.classes.replay.elements import ReplayElement, TransitionElement
from steersman.dopamine.overrides import refuse_overrides
from steersman.options import Count, Share, checked
from steersman.replay.windows import n_step_window


class TransitionAccumulator:
    """Each step begins one item, unless its `update_horizon` steps run into an end that is not terminal.

    An item's states are stacks of `stack_size` observations, and its rewards are discounted by `gamma` per step.
    """

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, ("_make_replay_element",), "Override accumulate.")

    def __init__(self, stack_size: int, update_horizon: int, gamma: float) -> None:
        self._stack_size: int = checked("stack_size", stack_size, Count)
        self._update_horizon: int = checked("update_horizon", update_horizon, Count)
        self._gamma: float = checked("gamma", gamma, Share)
        self._trajectory: list[TransitionElement] = []  # as much of the episode as an item can still need

    def accumulate(self, transition: TransitionElement) -> list[ReplayElement]:
        """The items that this step completes."""
        steps, horizon = self._trajectory, self._update_horizon
        steps.append(
            transition._replace(observation=np.array(transition.observation), action=np.array(transition.action)[()])
        )
        del steps[: -horizon - self._stack_size]
        ripe = len(steps) - 1 - horizon  # the step whose next state has just come
        items = [self._item(ripe, terminal=False)] if ripe >= 0 else []
        if transition.is_terminal:
            items += [self._item(first, terminal=True) for first in range(max(ripe + 1, 0), len(steps))]
        if transition.is_terminal or transition.episode_end:
            self.clear()
        return items

    def clear(self) -> None:
        """Forgets the episode under way."""
        self._trajectory.clear()

    def to_state_dict(self) -> dict[str, Any]:
        """The steps that later items still need."""
        return {"trajectory": list(self._trajectory)}

    def from_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Goes on from a saved state."""
        self._trajectory = list(state_dict["trajectory"])

    def _item(self, first: int, terminal: bool) -> ReplayElement:
        """No observation follows a terminal step, so the last one stands in."""
        steps = self._trajectory
        rewards, never = np.array([step.reward for step in steps], float), np.zeros(len(steps))
        total, *_ = n_step_window(rewards, never, never, first, len(steps) - 1, self._update_horizon, self._gamma)
        states = self._stack(first), self._stack(len(steps) - 1)
        return ReplayElement(states[0], steps[first].action, float(total), states[1], terminal, terminal)

    def _stack(self, last: int) -> np.ndarray:
        frames = [step.observation for step in self._trajectory[: last + 1][-self._stack_size :]]
        return np.stack([np.zeros_like(frames[0])] * (self._stack_size - len(frames)) + frames, axis=-1)
