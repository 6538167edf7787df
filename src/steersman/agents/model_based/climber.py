"""What the agents that raise one reading have in common: they see where the knobs are."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike

from steersman.agents.model_based.controller import Controller
from steersman.core.informed import Surroundings
from steersman.envs.source import Manner
from steersman.envs.task import Tuning
from steersman.errors import UsageError


class View(NamedTuple):
    settings: Array  # as shares of their ranges, so that what is saved outlasts a change of the step
    margins: Array
    context: Array


class Climber(Controller):
    tuning: Tuning = struct.field(pytree_node=False, default=Tuning("", 1, 0.0, None, ()))
    spans: tuple[float, ...] = struct.field(pytree_node=False, default=())  # each knob's range, in steps

    def inform(self, surroundings: Surroundings) -> Self:
        if (devices := surroundings.devices) is None or devices.tuning is None:
            raise UsageError(
                "This agent tunes one reading, and must see the knobs' settings. Give it a machine file with an "
                "[objective], or the task fel. For an orbit use response, and for a function steersman.search.Bayes."
            )
        steps = np.multiply(devices.step, devices.tuning.strides) * devices.reading_scale[: len(devices.knobs)]
        return super().inform(surroundings).replace(tuning=devices.tuning, spans=tuple((1 / steps).tolist()))

    def manner(self, usual: Manner) -> Manner:
        return "steady" if usual == "steady" else "blind"

    def view(self, obs: Array) -> View:
        sizes = len(self.spans), self.tuning.constraints + self.tuning.losses, self.tuning.context
        shares, margins, context, _ = jnp.split(obs, np.cumsum(sizes))
        return View(shares, margins, context)

    def is_broken(self, seen: View) -> Array:
        return (seen.margins[: self.tuning.constraints] < 0).any()

    def toward(self, settings: ArrayLike, obs: Array) -> Array:
        """The action that goes straight there, as far as one shot may."""
        move = (jnp.asarray(settings) - self.view(obs).settings) * jnp.array(self.spans)
        return move / jnp.maximum(1, abs(move).max()) * jnp.array(self.tuning.strides)
