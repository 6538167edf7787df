"""The compiled questions that a `Policy` answers, each about a batch of frame stacks and their memories."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from steersman.agents.c51 import Categorical
from steersman.agents.dqn import DQN
from steersman.agents.iqn import ImplicitQuantiles
from steersman.agents.qr_dqn import Quantiles
from steersman.core.feed import Clock
from steersman.core.learner import PREDICT, Learner, Learnt, permitted
from steersman.envs.room import Room
from steersman.errors import UsageError
from steersman.run.compiling import compiled

IMPLICIT_LEVELS = 128  # evenly spaced ones, at which IQN is asked for its distribution

play = compiled(Learner.play)


@compiled
def exploit_within(learner: Learner, learnt: Learnt, stacks: Array, rooms: Room) -> Array:
    def one(stack: Array, room: Room) -> Array:
        return learner.replace(algorithm=learner.algorithm.replace(room=room)).exploit(learnt, stack[None])[0]

    return jax.vmap(one)(stacks, rooms)


@compiled
def explore(
    learner: Learner, learnt: Learnt, stacks: Array, memory: Any, allowed: Array | None, clock: Clock, count: Array
) -> tuple[Array, Any]:
    first, key = jax.vmap(learner.algorithm.first_carry, axis_size=len(stacks))(), learner.key(PREDICT, count)
    choice = learner.explore(learnt, key, stacks, first if memory is None else memory, clock, allowed)
    return permitted(choice.action, allowed, key), None if memory is None else choice.carry


@compiled
def value(learner: Learner, learnt: Learnt, stacks: Array, memory: Any, allowed: Array | None) -> Array:
    scaled = learner.ask("value", learnt, learner.perceive(learnt, stacks, memory), allowed)
    return scaled * learner.algorithm.scaling.reward_unit(learnt.scalers)


@compiled
def q_value(learner: Learner, learnt: Learnt, stacks: Array, memory: Any, actions: Array) -> Array:
    scaled = learner.ask(
        "q_value", learnt, learner.perceive(learnt, stacks, memory), None, learnt.scalers.meant(actions)
    )
    return scaled * learner.algorithm.scaling.reward_unit(learnt.scalers)


@compiled
def all_q_values(learner: Learner, learnt: Learnt, stacks: Array, memory: Any) -> Array:
    def of_action(action: Array) -> Array:
        return q_value.__wrapped__(learner, learnt, stacks, memory, jnp.full(len(stacks), action))

    return jax.vmap(of_action, out_axes=1)(jnp.arange(learner.algorithm.actions.size))


@compiled
def probabilities(
    learner: Learner, learnt: Learnt, stacks: Array, memory: Any, allowed: Array | None, clock: Clock
) -> Array:
    return learner.ask("probabilities", learnt, learner.perceive(learnt, stacks, memory), allowed, clock=clock)


@compiled
def distribution(learner: Learner, learnt: Learnt, stacks: Array, memory: Any) -> Array:
    """The returns that each action may bring, and their chances: shaped (batch, actions, outcomes, 2)."""
    dqn = learner.algorithm
    if not isinstance(dqn, DQN) or not isinstance(dqn.returns, Categorical | Quantiles | ImplicitQuantiles):
        raise UsageError("This agent learns no distribution of returns. Use one such as c51, rainbow, qr-dqn or iqn.")
    if isinstance(dqn.returns, ImplicitQuantiles):
        dqn = dqn.replace(returns=dqn.returns.replace(policy_samples=IMPLICIT_LEVELS))
    predicted = dqn.predict(learnt.state.online.params, learner.perceive(learnt, stacks, memory), "choose", None)
    if isinstance(dqn.returns, Categorical):
        returns, chances = dqn.returns.z, jax.nn.softmax(predicted)
    else:
        returns = predicted.values if isinstance(dqn.returns, ImplicitQuantiles) else predicted
        chances = 1 / returns.shape[-1]
    return jnp.stack(jnp.broadcast_arrays(dqn.scaling.reward_unit(learnt.scalers) * returns, chances), axis=-1)
