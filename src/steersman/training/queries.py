"""Questions to a policy about raw observations. None of them changes what the agent goes on to learn."""

from collections.abc import Callable
from typing import Any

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
def _explore(learner: Learner, policy: Policy, stacks: jax.Array, clock: Clock, count: jax.Array) -> jax.Array:
    carry = jax.vmap(learner.algorithm.first_carry, axis_size=len(stacks))()
    return learner.explore(policy, learner.key(PREDICT, count), stacks, carry, clock).action


@compiled
def _value(learner: Learner, policy: Policy, stacks: jax.Array) -> jax.Array:
    values = jax.vmap(learner.algorithm.value, (None, 0))(policy.state, learner.view(policy.scalers, stacks))
    return values * learner.algorithm.scaling.reward_unit(policy.scalers)


@compiled
def _q_value(learner: Learner, policy: Policy, stacks: jax.Array, actions: jax.Array) -> jax.Array:
    obs = learner.view(policy.scalers, stacks)
    values = jax.vmap(learner.algorithm.q_value, (None, 0, 0))(policy.state, obs, actions)
    return values * learner.algorithm.scaling.reward_unit(policy.scalers)


@compiled
def _all_q_values(learner: Learner, policy: Policy, stacks: jax.Array) -> jax.Array:
    def of_action(action: jax.Array) -> jax.Array:
        return _q_value.__wrapped__(learner, policy, stacks, jnp.full(len(stacks), action))

    return jax.vmap(of_action, out_axes=1)(jnp.arange(learner.algorithm.actions.size))


@compiled
def _probabilities(learner: Learner, policy: Policy, stacks: jax.Array, clock: Clock) -> jax.Array:
    obs = learner.view(policy.scalers, stacks)
    return jax.vmap(learner.algorithm.probabilities, (None, 0, None))(policy.state, obs, clock)


@compiled
def _distribution(learner: Learner, policy: Policy, stacks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The returns that each action may bring and their chances, both shaped (batch, actions, outcomes)."""
    dqn = learner.algorithm
    if not isinstance(dqn, DQN) or not isinstance(dqn.returns, Categorical | Quantiles | ImplicitQuantiles):
        raise UsageError("This agent learns no distribution of returns. Use one such as c51, rainbow, qr-dqn or iqn.")
    if isinstance(dqn.returns, ImplicitQuantiles):
        dqn = dqn.replace(returns=dqn.returns.replace(policy_samples=IMPLICIT_LEVELS))
    unit = dqn.scaling.reward_unit(policy.scalers)
    predicted = dqn.predict(policy.state.online.params, learner.view(policy.scalers, stacks), "choose", None)
    if isinstance(dqn.returns, Categorical):
        return jnp.broadcast_to(unit * dqn.returns.z, predicted.shape), jax.nn.softmax(predicted)
    quantiles = predicted.values if isinstance(dqn.returns, ImplicitQuantiles) else predicted
    return unit * quantiles, jnp.full(quantiles.shape, 1 / quantiles.shape[-1])


class Query:
    """One observation or a batch. `state` holds the frame stacks of the step before, unless an episode starts."""

    def __init__(self, session: Session, observation: Any, state: Any, episode_start: Any = None) -> None:
        space = session.observation_space
        self._session, self._batch = session, spaces.batch_shape(space, observation)
        frames = spaces.to_frame(space, observation, np, self._batch)
        if not np.isfinite(frames).all():
            raise NonFiniteError(f"The {spaces.non_finite_part(space, observation)} is NaN or infinite.")
        frames = frames if self._batch else frames[None]
        earlier = np.zeros((len(frames), *session.progress.stack.shape[1:]), frames.dtype)
        if state is not None:
            if np.shape(state) != earlier.shape:
                raise UsageError(f"state has shape {np.shape(state)}. Pass None, or what the last predict returned.")
            if np.size(episode_start) not in (1, len(frames)):
                raise UsageError(f"episode_start has shape {np.shape(episode_start)}. Give one for each observation.")
            goes_on = ~np.broadcast_to(np.ravel(episode_start).astype(bool), len(frames))
            earlier[goes_on] = np.asarray(state)[goes_on]
        self._stacks = np.concatenate([earlier[:, 1:], frames[:, None]], axis=1)

    @property
    def state(self) -> np.ndarray | None:
        """For the next step's query."""
        return self._stacks if self._stacks.shape[1] > 1 else None

    def best_action(self) -> np.ndarray:
        return self._action(self._ask(exploit))

    def drawn_action(self, count: int) -> np.ndarray:
        """`count` decides the random numbers."""
        return self._action(self._ask(_explore, self._session.progress.clock, np.uint32(count)))

    def value(self) -> np.ndarray:
        return self._answer(self._ask(_value))

    def q_value(self, action: Any) -> np.ndarray:
        if action is None:
            self._require_discrete("q_value without an action")
            return self._answer(self._ask(_all_q_values))
        actions = spaces.from_env_action(self._session.action_space, action, self._batch)
        return self._answer(self._ask(_q_value, actions))

    def return_distribution(self) -> tuple[np.ndarray, np.ndarray]:
        returns, chances = self._ask(_distribution)
        return self._answer(returns), self._answer(chances)

    def action_probabilities(self) -> np.ndarray:
        self._require_discrete("action_probabilities")
        return self._answer(self._ask(_probabilities, self._session.progress.clock))

    def _ask(self, question: Callable[..., Any], *more: Any) -> Any:
        return question(self._session.learner, self._session.progress.policy, self._stacks, *more)

    def _action(self, rows: jax.Array) -> np.ndarray:
        return self._answer(spaces.to_env_action(self._session.action_space, np.asarray(rows)))

    def _answer(self, rows: Any) -> np.ndarray:
        """`rows` without the batch axis, if the question had none."""
        rows = np.array(rows)
        if not np.isfinite(rows).all():
            raise NonFiniteError("The network's output is NaN or infinite: the agent has diverged.")
        return rows if self._batch else rows[0]

    def _require_discrete(self, question: str) -> None:
        if not spaces.actions_of(space := self._session.action_space).discrete:
            raise UsageError(f"{question} needs discrete actions, but these are {space}.")
