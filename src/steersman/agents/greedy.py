"""What DQN and PQN share: a network `online` that values each action, and ε-greedy exploration."""

from typing import Any

import jax
from jaxtyping import Array, Scalar

from steersman.core.algorithm import Algorithm, among
from steersman.core.feed import Clock


class Greedy(Algorithm):
    handles = ("discrete",)

    def q(self, params: Any, obs: Array) -> Array:
        """The value of each action."""
        raise NotImplementedError

    def chance_of_random(self, clock: Clock) -> Scalar | float:
        raise NotImplementedError

    def exploit(self, state: Any, obs: Array) -> Array:
        return among(self.allowed, self.q(state.online.params, obs)).argmax()

    def value(self, state: Any, obs: Array) -> Scalar:
        return among(self.allowed, self.q(state.online.params, obs)).max()

    def q_value(self, state: Any, obs: Array, action: Array) -> Scalar:
        return self.q(state.online.params, obs)[action]

    def probabilities(self, state: Any, obs: Array, clock: Clock) -> Array:
        """With noisy layers, those of the network without its noise."""
        epsilon, size = self.chance_of_random(clock), self.actions.size
        at_random = 1 / size if self.allowed is None else self.allowed / self.allowed.sum()
        return epsilon * at_random + (1 - epsilon) * jax.nn.one_hot(self.exploit(state, obs), size)
