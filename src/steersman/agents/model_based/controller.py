"""What the agents that are built on a model have in common: they learn from each shot as it comes, in its own units."""

from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman.core.feed import Clock, Feed, Prepare, Step, Update
from steersman.core.informed import Informed, Surroundings
from steersman.core.optimizer import Optimizer
from steersman.core.scaling import Scaling
from steersman.envs.spaces import frame_bounds, is_image
from steersman.errors import UsageError
from steersman.networks.torso import Torso
from steersman.options import sealed


class Several:
    """A condition for `only_if`, such as on the steps that a discount needs."""

    def __eq__(self, count: Any) -> bool:
        return isinstance(count, int) and count > 1

    def __repr__(self) -> str:
        return "2 or more"


class EachShot(Feed):
    """Hands every `Step` to `update` at once, without the axis of the copies."""

    @property
    def spans_steps(self) -> bool:
        return self.frame_stack > 1

    def check(self, copies: int) -> None:
        if copies > 1:
            raise UsageError("This agent learns from one shot after another, so num_envs must be 1. Leave it out.")

    def empty(self, example: Step, prepare: Prepare) -> Step:
        return self.add(None, example, prepare)

    def restart(self, store: Step, frame: Array, fresh: Array) -> Step:
        return store

    def add(self, store: Step | None, step: Step, prepare: Prepare) -> Step:
        return jax.tree.map(itemgetter(0), prepare(step))

    def teach(
        self, store: Step, state: Any, update: Update, prepare: Prepare, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Step, Any, Scalar]:
        state, report = update(state, key, store, clock)
        return store, state, report.loss


class Controller(Informed):
    handles = ("continuous",)

    needs: EachShot = sealed(EachShot())
    scaling: Scaling = sealed(Scaling(observation_scaling="none", scale_rewards=False))
    torso: Torso = sealed(Torso())
    optimizer: Optimizer = sealed(Optimizer())

    def inform(self, surroundings: Surroundings) -> Self:
        if is_image(surroundings.observation_space):
            raise UsageError("This agent models a vector of readings, not an image. Reduce it to one, or use sac.")
        return self


class Corrector(Controller):
    """Steers the observation to 0, taking an action to be a change of the knobs. Rewards mean nothing to it."""

    def inform(self, surroundings: Surroundings) -> Self:
        informed = super().inform(surroundings)
        if surroundings.devices and surroundings.devices.tuning:
            raise UsageError("This agent steers an orbit to 0, but here one reading is to be tuned. Use bayes.")
        box: Any = surroundings.action_space
        if not np.allclose(box.low, -box.high, rtol=1e-6, atol=0):
            raise UsageError(
                "This agent takes an action to be a change of the knobs, so it needs bounds of ± the largest step, "
                f"but they are {box}. Give the environment such actions, or use gp-mpc."
            )
        low, high = np.array(frame_bounds(surroundings.observation_space))
        if not (signed := (low < 0) & (high > 0)).all():
            at = signed.argmin()
            raise UsageError(
                f"This agent steers the observation to 0, so it needs errors of either sign, but number {at} of them "
                f"lies between {low[at]:g} and {high[at]:g}. Observe the distance from the goal, as ares does with "
                "observe='error'. Where only the reward tells good from bad, use gp-mpc."
            )
        return informed
