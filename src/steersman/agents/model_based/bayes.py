"""Local, safe Bayesian optimisation as an agent. Its model needs 64 bits, so it runs in `steersman.search`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from steersman.agents.model_based.climber import Climber
from steersman.core.algorithm import Choice
from steersman.core.feed import Clock, Report, Step
from steersman.search.belief import Belief, Limits, Memory, capacity
from steersman.search.choosing import next_shot

LOSS_ROOM = 0.5  # of the way from a loss's first value to the limit that ends the run: how much it may use


class State(NamedTuple):
    memory: Memory  # padded to its capacity, and with shares of the ranges for settings
    held: Any  # the count of its shots


class Bayes(Climber):
    """Fits Gaussian processes to the objective and to each limit, and shoots where that teaches the most."""

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        seen = self.view(obs)
        blank = Memory.blank(len(seen.settings), len(seen.margins), len(seen.context), capacity(len(seen.settings)))
        return State(jax.tree.map(jnp.asarray, jax.tree.map(_single, blank)), jnp.int32(0))

    def as_prior(self, state: State) -> State:
        return State(jax.tree.map(np.array, state.memory).as_prior(), state.held)

    def exploit(self, state: State, obs: Array) -> Array:
        return self.toward(state.memory.centre, obs) * (state.held > 0)  # alg: exploit

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        here, seed = self.view(obs).settings, jax.random.bits(key, (2,))
        settings = jax.pure_callback(self._chosen, here, state, here, seed, vmap_method="sequential")
        return Choice(self.toward(settings, obs))  # alg: act

    def update(self, state: State, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[State, Report]:
        seen = self.view(shot.next_obs)
        value = jnp.where(self.is_broken(seen), jnp.nan, shot.reward - self.tuning.offset)  # alg: readings
        arguments = state, seen.settings, value, seen.margins, seen.context  # alg: readings
        return jax.pure_callback(self._learnt, state, *arguments, vmap_method="sequential"), Report(jnp.float32(0))

    def _belief(self, state: State) -> Belief:
        shares = np.repeat([1, LOSS_ROOM], [self.tuning.constraints, self.tuning.losses])
        memory = _scaled(jax.tree.map(_double, state.memory).rows(slice(int(state.held))), np.array(self.spans))
        return Belief(memory, Limits(np.zeros(len(self.spans)), np.array(self.spans), shares))

    def _chosen(self, state: State, here: Any, seed: Any) -> np.ndarray:
        goal = np.inf if self.tuning.goal is None else self.tuning.goal - self.tuning.offset
        rng, steps = np.random.default_rng(np.array(seed)), _double(here) * self.spans
        return _single(next_shot(self._belief(state), steps, rng, goal) / self.spans)

    def _learnt(self, state: State, settings: Any, value: Any, margins: Any, context: Any) -> State:
        belief = self._belief(state).after(
            _double(settings) * self.spans, float(value), _double(margins), _double(context)
        )
        memory = _scaled(belief.memory, 1 / np.array(self.spans))
        return State(jax.tree.map(_padded, memory, state.memory), np.int32(len(memory.readings)))


def _scaled(memory: Memory, factors: np.ndarray) -> Memory:
    shots = memory.shots._replace(settings=memory.shots.settings * factors)
    return memory._replace(shots=shots, centre=memory.centre * factors)


def _padded(array: Any, like: Any) -> np.ndarray:
    padded = np.zeros_like(np.asarray(like))
    padded[tuple(map(slice, np.shape(array)))] = array
    return padded


def _single(array: Any) -> np.ndarray:
    return (array := np.asarray(array)).astype(bool if array.dtype == bool else np.float32)


def _double(array: Any) -> np.ndarray:
    return (array := np.asarray(array)).astype(bool if array.dtype == bool else float)[()]
