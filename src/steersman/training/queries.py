"""Questions to a policy about raw observations. None of them changes what the agent goes on to learn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steersman.agents.c51 import Categorical
from steersman.agents.dqn import DQN
from steersman.agents.iqn import ImplicitQuantiles
from steersman.agents.qr_dqn import Quantiles
from steersman.envs import spaces
from steersman.errors import NonFiniteError, UsageError
from steersman.replay.feed import Clock
from steersman.training.compiling import compiled
from steersman.training.learner import PREDICT, Learner, Policy
from steersman.training.session import Session

IMPLICIT_LEVELS = 128  # evenly spaced ones, at which IQN is asked for its distribution

exploit = compiled(Learner.exploit)


@compiled
def explore(learner: Learner, policy: Policy, stacks: jax.Array, clock: Clock, count: jax.Array) -> jax.Array:
    carry = jax.vmap(learner.algorithm.first_carry, axis_size=len(stacks))()
    return learner.explore(policy, learner.key(PREDICT, count), stacks, carry, clock).action


@compiled
def value(learner: Learner, policy: Policy, stacks: jax.Array) -> jax.Array:
    values = jax.vmap(learner.algorithm.value, (None, 0))(policy.state, learner.view(policy.scalers, stacks))
    return values * learner.algorithm.scaling.reward_unit(policy.scalers)


@compiled
def q_value(learner: Learner, policy: Policy, stacks: jax.Array, actions: jax.Array) -> jax.Array:
    obs = learner.view(policy.scalers, stacks)
    values = jax.vmap(learner.algorithm.q_value, (None, 0, 0))(policy.state, obs, actions)
    return values * learner.algorithm.scaling.reward_unit(policy.scalers)


@compiled
def all_q_values(learner: Learner, policy: Policy, stacks: jax.Array) -> jax.Array:
    def of_action(action: jax.Array) -> jax.Array:
        return q_value.__wrapped__(learner, policy, stacks, jnp.full(len(stacks), action))

    return jax.vmap(of_action, out_axes=1)(jnp.arange(learner.algorithm.actions.size))


@compiled
def probabilities(learner: Learner, policy: Policy, stacks: jax.Array, clock: Clock) -> jax.Array:
    obs = learner.view(policy.scalers, stacks)
    return jax.vmap(learner.algorithm.probabilities, (None, 0, None))(policy.state, obs, clock)


@compiled
def distribution(learner: Learner, policy: Policy, stacks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The returns that each action may bring and their chances, both shaped (batch, actions, outcomes)."""
    dqn = learner.algorithm
    if not isinstance(dqn, DQN) or not isinstance(dqn.returns, Categorical | Quantiles | ImplicitQuantiles):
        raise UsageError(
            "This agent learns no distribution of returns. Those that do are c51, rainbow, qr-dqn and iqn."
        )
    if isinstance(dqn.returns, ImplicitQuantiles):
        dqn = dqn.replace(returns=dqn.returns.replace(policy_samples=IMPLICIT_LEVELS))
    unit = dqn.scaling.reward_unit(policy.scalers)
    predicted = dqn.predict(policy.state.online.params, learner.view(policy.scalers, stacks), "choose", None)
    if isinstance(dqn.returns, Categorical):
        return jnp.broadcast_to(unit * dqn.returns.z, predicted.shape), jax.nn.softmax(predicted)
    quantiles = predicted.values if isinstance(dqn.returns, ImplicitQuantiles) else predicted
    return unit * quantiles, jnp.full(quantiles.shape, 1 / quantiles.shape[-1])


class Query(NamedTuple):
    """One observation or a batch, as stacks of frames."""

    stacks: np.ndarray
    batch: tuple[int, ...]

    @classmethod
    def of(cls, session: Session, observation: Any, state: np.ndarray | None, episode_start: Any = None) -> "Query":
        """`state` holds the stacks of the step before; it counts as blank where an episode starts."""
        space = session.observation_space
        batch = spaces.batch_shape(space, observation)
        with np.errstate(over="ignore"):
            frames = spaces.to_frame(space, observation, np, batch)
        if not np.isfinite(frames).all():
            raise NonFiniteError(f"The {spaces.non_finite_part(space, observation)} is NaN or infinite.")
        frames = frames if batch else frames[None]
        earlier = np.zeros((len(frames), *session.progress.stack.shape[1:]), frames.dtype)
        if state is not None:
            if np.shape(state) != earlier.shape:
                raise UsageError(f"state has shape {np.shape(state)}. Pass None, or what the last predict returned.")
            goes_on = ~np.broadcast_to(np.asarray(episode_start, bool), len(frames))
            earlier[goes_on] = state[goes_on]
        return cls(np.concatenate([earlier[:, 1:], frames[:, None]], axis=1), batch)

    def answer(self, rows: Any) -> np.ndarray:
        """`rows` without the batch axis, if the question had none."""
        rows = np.array(rows)
        if not np.isfinite(rows).all():
            raise NonFiniteError("The network's output is NaN or infinite: the agent has diverged.")
        return rows if self.batch else rows[0]
