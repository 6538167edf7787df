"""Tasks that need memory: python -m benchmarks.memory cue cartpole"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.scores import Case, evaluations, main
from steersman.envs.classic import CartPole
from steersman.extend import Outcome, Task


class Cue(Task):
    """Shows ±1 at the start, and 30 steps later pays 1 for its side and −1 for the other. A third number is noise."""

    delay, horizon = 30, 31
    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Discrete(2)

    def reset(self, key):
        cue = jax.random.rademacher(key, ())
        return (cue, 0), jnp.array([cue, 0.0, 0.0])

    def step(self, key, state, action):
        cue, time = state
        seen, over = jnp.array([0.0, time + 1 == self.delay, jax.random.normal(key)]), time == self.delay
        return (cue, time + 1), Outcome(seen, 1.0 * over * cue * (2 * action - 1), terminated=over)


class Positions(CartPole):
    """CartPole without the two velocities."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def reset(self, key):
        state, seen = super().reset(key)
        return state, seen[::2]

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, outcome._replace(observation=outcome.observation[::2])


def suite(label, task, steps, **options):
    cases = [
        Case(f"{label}, {memory}", agent, task, steps, {"memory": memory, **options}, seeds=3)
        for memory in ("gru", "none")
        for agent in ("ppo", "pqn")
    ]
    return cases, ("Steps", "Return of each seed"), returns


def returns(case, agents):
    return [f"{case.steps:,}", ", ".join(f"{value:.2f}" for value in evaluations(agents, 200)["return"])]


if __name__ == "__main__":
    cartpole = suite("CartPole", Positions(), 1_000_000, preset="cartpole", anneal_steps=1_000_000)
    main(__doc__, {"cue": suite("Cue", Cue(), 200_000), "cartpole": cartpole})
