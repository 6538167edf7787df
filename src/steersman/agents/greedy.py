"""What DQN and PQN share: a network `online` that values each action, and ε-greedy exploration."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from steersman.core.algorithm import Algorithm, among
from steersman.core.feed import Clock, anneal_steps
from steersman.options import Count, Share, option


class Greedy(Algorithm):
    handles = ("discrete",)

    epsilon: Share = option(0.05, "the chance of a random action, once it has fallen from 1")
    epsilon_fraction: Share = option(0.2, "the share of anneal_steps over which it falls")
    anneal_steps: Count = anneal_steps()

    def q(self, params: Any, obs: Array) -> Array:
        """The value of each action."""
        raise NotImplementedError

    def chance_of_random(self, clock: Clock) -> Scalar | float:
        steps = jnp.maximum(self.epsilon_fraction * self.anneal_steps, 1)  # alg: epsilon
        return clock.line(first=1, last=self.epsilon, steps=steps)  # alg: epsilon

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
