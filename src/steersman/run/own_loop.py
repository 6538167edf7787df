"""A run in a loop that is not ours: a user's own, or a Dopamine runner's."""

import warnings
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from steersman.envs import spaces
from steersman.envs.actions import member
from steersman.envs.answers import Answer, Starts, checked_starts, checked_steps
from steersman.envs.masks import KEY, each_mask, given_masks
from steersman.envs.vector import Vectorised
from steersman.envs.vector_copies import answers_of, as_ended, check_final, joined, with_idle
from steersman.errors import UsageError
from steersman.run.run import Run
from steersman.run.signals import deferred_signals


class OwnLoop:
    """A batch has a row for each of the run's copies, from a vector environment that may reset in any of its ways."""

    def __init__(self, run: Run) -> None:
        self._run, self._acted, self._batch = run, False, tuple[int, ...]()
        self._masked = False  # whether the last `act` was given masks
        self._unreset = np.zeros(run.copies, bool)  # the copies that still show the end of their last episode
        self._infos: list[Any] = [{}] * run.copies  # of the episodes that began within the last step

    def act(self, observation: Any, action_masks: Any = None) -> Any:
        run, space = self._run, self._run.recipe.observation_space
        if (batch := spaces.batch_shape(space, observation)) != (run.copies,) and (batch or run.copies > 1):
            count = batch[0] if batch else 1
            raise UsageError(
                f"act got observations of {count} environments, but this agent has num_envs={run.copies}. "
                f"Make it with num_envs={count}."
            )
        each = [member(observation, copy) for copy in range(run.copies)] if batch else [observation]
        seen = checked_starts(space, dict(enumerate(zip(each, self._infos, strict=True))), run.log.steps + 1)
        if run.in_loop or run.busy:
            run.begin_learning()
            run.abandon()
        # A reading taken afresh need not equal the last one; what is stored must be what the agent acted on.
        moved = np.array([not np.array_equal(*pair) for pair in zip(seen.frames, run.frames, strict=True)])
        self._unreset &= ~moved
        if action_masks is not None and self._unreset.any():  # such a copy may allow nothing
            pairs = zip(self._unreset, each_mask(action_masks, batch), strict=True)
            action_masks = [None if over else mask for over, mask in pairs]
        allowed = given_masks(run.action_map, action_masks, batch)
        if (moved & ~run.fresh).any() and run.learner.algorithm.needs.spans_steps:
            warnings.warn(
                "act got another observation than the last next_observation, which cuts the frame stack, any memory "
                "and multi-step returns as a time limit would. Pass the same one, or call abandon_episode first.",
                stacklevel=3,
            )
        if which := np.flatnonzero(moved | run.fresh).tolist():
            run.begin_learning()
            run.recipe = run.recipe._replace(origin={"unrepeatable": "it took steps in a loop of your own"})
            run.tell_if_idle(by_updates=bool(run.fresh.any()))
            with deferred_signals():
                run.begin(Starts._make([column[copy] for copy in which] for column in seen))
        if allowed is not None:
            with deferred_signals():
                run.allow(allowed)
        self._masked = allowed is not None
        actions, self._acted, self._batch = run.actions(), True, batch
        return joined(run.recipe.action_space, actions) if batch else actions[0]

    def observe(self, answer: Answer, action: Any = None, action_masks: Any = None) -> None:
        """`action` is the one that was applied, if that was not the last from `act`."""
        run, recipe = self._run, self._run.recipe
        if not self._acted or run.in_loop or run.fresh.all():
            raise UsageError("observe needs an action to follow. Call act(observation) first.")
        if action is not None and not run.learner.algorithm.off_policy:
            raise UsageError(
                f"{recipe.agent} can learn only from the action that it drew. Leave action out: "
                "to this agent, whatever changed it is part of the environment."
            )
        applied = None if action is None else run.action_map.rows(action, self._batch)
        answers = answers_of(answer, run.copies) if self._batch else [answer]
        answers = self._with_masks(answers, action_masks)
        steps = checked_steps(
            recipe.observation_space, [*map(as_ended, answers)] if self._batch else answers, run.log.steps + 1
        )
        idle = self._idle(answers) if self._batch else [False]
        with deferred_signals():
            if all(idle):
                run.abandon()
            else:
                run.observe(with_idle(steps, idle), applied)
            self._acted = False
        if self._batch:
            infos = [answer[4] for answer in answers]
            anew = np.logical_or(idle, ["final_obs" in info for info in infos])
            self._unreset = np.logical_and(steps.ended, ~anew)
            self._infos = [info if begun else {} for info, begun in zip(infos, anew, strict=True)]
        run.tell_if_idle(by_updates=False)

    def _with_masks(self, answers: list[Answer], masks: Any) -> list[Answer]:
        run = self._run
        if masks is not None:
            if not run.reads_masks:
                raise UsageError("action_masks needs discrete actions and use_action_masks=True. Leave it out.")
            pairs = zip(answers, each_mask(masks, self._batch), strict=True)
            return [(*answer[:4], {**answer[4], KEY: mask}) for answer, mask in pairs]
        in_targets = self._masked and run.reads_masks and run.learner.algorithm.masks_in_targets
        if in_targets and not all(terminated or KEY in info for _, _, terminated, _, info in answers):
            raise UsageError(
                "act got action_masks, so the target needs those of next_observation too. "
                "Give them to observe, as action_masks= or in info."
            )
        return answers

    def _idle(self, answers: list[Answer]) -> list[bool]:
        """The copies that spent this step on their reset. Gymnasium gives those no reward, and ends no episode."""
        source, ended = self._run.recipe.present_source, [bool(answer[2] or answer[3]) for answer in answers]
        mode = source.env.mode if source and isinstance(source.env, Vectorised) else None
        if mode is AutoresetMode.SAME_STEP:
            check_final([answer[4] for answer in answers], ended)
        quiet = [
            not over and (mode is AutoresetMode.NEXT_STEP or not (mode or answer[1]))
            for answer, over in zip(answers, ended, strict=True)
        ]
        return (self._unreset & quiet).tolist()
