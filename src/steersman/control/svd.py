"""The control room's standard: orbit correction by the truncated inverse of a given or measured response matrix."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from steersman.agents.algorithm import Choice
from steersman.control.matrix import MatrixController, Sums
from steersman.options import Real, Share, option
from steersman.replay.feed import Clock, Report, Step, when

UNMOVED = 1e-5  # a direction that the shots have moved less than this, in squares and against the most, is unmeasured


class State(NamedTuple):
    sums: Sums
    inverse: Float[Array, "knobs readings"]


class SVD(MatrixController):
    """Without a matrix, first moves each knob up and back down: two shots a knob. It never changes the matrix after."""

    cutoff: Annotated[Share, Field(gt=0, lt=1)] = option(
        0.05, "singular values below this share of the largest are dropped", changeable=False
    )
    gain: Annotated[Real, Field(gt=0, lt=2)] = option(1.0, "the share of the correction to apply at each shot")
    probe: Annotated[Share, Field(gt=0)] = option(
        0.5, "the move that measures a knob, on actions that span [−1, 1]", only_if={"matrix": ((),)}
    )

    @property
    def keeps_lessons(self) -> bool:
        return not self.matrix

    def measuring(self, state: State) -> Array:
        return state.sums.shots < (0 if self.matrix else 2 * self.actions.size)

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        return State(Sums.empty(*self.given.shape), self.inverse(self.given))  # alg: init

    def inverse(self, matrix: Array) -> Array:
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)  # alg: invert
        return right.T * jnp.where(values > self.cutoff * values[0], 1 / values, 0) @ left.T  # alg: invert

    def exploit(self, state: State, obs: Array) -> Array:
        action = -self.gain * state.inverse @ obs  # alg: correct
        return action / jnp.maximum(1, jnp.abs(action).max())  # alg: limit

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        knob, back = jnp.divmod(state.sums.shots, 2)  # alg: probe
        probe = jnp.where(jnp.arange(self.actions.size) == knob, self.probe * (1 - 2 * back), 0)  # alg: probe
        return Choice(jnp.where(self.measuring(state), probe, self.exploit(state, obs)))

    def update(self, state: State, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[State, Report]:
        def measure(state: State) -> State:
            sums = state.sums.add(shot.action, shot.next_obs - shot.obs)  # alg: measure
            matrix = sums.ya @ jnp.linalg.pinv(sums.aa, rtol=UNMOVED, hermitian=True)  # alg: measure
            return State(sums, self.inverse(matrix))

        return when(self.measuring(state), measure, state), Report(jnp.float32(0))
