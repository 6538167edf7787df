"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman.agents.critics import init_critics, q_values, q_values_in_training
from steersman.agents.sac import SAC
from steersman.core.feed import Batch, Clock, Report, when
from steersman.core.optimizer import Optimizer, Trained
from steersman.errors import UsageError
from steersman.losses import squared
from steersman.networks.normalization import STATISTICS
from steersman.networks.torso import Torso
from steersman.options import Count, option


class State(NamedTuple):
    actor: Trained
    critic: Trained
    log_temperature: Trained
    updates: Scalar


class CrossQ(SAC):
    """Its critics value a step and the next in one batch, so that both are normalised by the same statistics.

    SAC's `tau`, `entropy_share` and `share_encoder` are fixed here, and are no options.
    """

    handles = ("continuous",)
    keeps_statistics = True

    torso: Torso = Torso(hidden_sizes=(256, 256), norm="batch")
    optimizer: Optimizer = Optimizer(learning_rate=1e-3, _momentum=0.5)
    critic_width: Count = option(1, "multiplies hidden_sizes in the critics; the paper has 8")
    policy_delay: Count = option(3, "updates of the critics for each one of the actor", traced=True)
    # Options of SAC that have no meaning here.
    tau: float = struct.field(pytree_node=False, default=1.0)
    entropy_share: float = struct.field(pytree_node=False, default=0.0)
    share_encoder: bool = struct.field(pytree_node=False, default=False)
    _copy_period: int = struct.field(pytree_node=False, default=0)

    @property
    def wide(self) -> Torso:
        return self.torso.replace(hidden_sizes=tuple(self.critic_width * size for size in self.torso.hidden_sizes))

    @property
    def unit(self) -> float:
        """Of the critics' output. Normalised features make it jitter, by enough to drown returns that are near 1."""
        return 0.1 if self.scaling.scale_rewards else 1.0

    def check(self, copies: int) -> None:
        if self.needs.batch_size < 2:
            raise UsageError("crossq normalises over a batch, so it needs a batch_size of 2 or more.")

    def init(self, key: PRNGKeyArray, obs: Array) -> Any:
        actor_key, critic_key = jax.random.split(key)
        twins = init_critics(self.wide, 2, critic_key, obs, jnp.zeros(self.actions.size))  # alg: init
        critic = self.optimizer.init(twins)  # alg: init
        actor = self.optimizer.init(self.actor.init(actor_key, obs))  # alg: init
        return State(actor, critic, self.first_temperature(), updates=jnp.int32(0))  # alg: init

    def q(self, params: Any, obs: Array, action: Array | None) -> Array:
        return self.unit * q_values(self.wide, params, obs, action)

    def update(self, state: Any, key: PRNGKeyArray, batch: Batch, clock: Clock) -> tuple[Any, Report]:
        next_key, actor_key = jax.random.split(key)
        alpha = jnp.exp(state.log_temperature.params)  # alg: target
        next_action, next_log_prob = self.policy(state, batch.next_obs).squashed_sample(next_key)  # alg: next
        obs, action = jnp.stack([batch.obs, batch.next_obs]), jnp.stack([batch.action, next_action])  # alg: joint

        def critic_loss(params: Any) -> tuple[Scalar, tuple]:
            q, statistics = q_values_in_training(self.wide, params, obs, action)  # alg: joint
            q = self.unit * q  # alg: joint
            next_q = jax.lax.stop_gradient(q[:, 1].min(axis=0))  # alg: target
            y = batch.reward + batch.discount * (next_q - alpha * next_log_prob)  # alg: target
            errors = y - q[:, 0]  # alg: critic
            return jnp.mean(batch.weight * squared(errors).sum(axis=0)), (q[:, 0], errors, statistics)  # alg: critic

        critic, cost, (q, errors, statistics) = self.optimizer.descend(critic_loss, state.critic, clock)  # alg: descend
        state = state._replace(critic=critic._replace(statistics=statistics), updates=state.updates + 1)  # alg: descend
        due = state.updates % self.policy_delay == 0  # alg: delay
        state = when(due, lambda state: self.improve(state, actor_key, batch, clock), state)  # alg: delay
        report = Report(cost, jnp.abs(errors).mean(axis=0))
        return state, report.plus(q=q, td_error=jnp.abs(errors), temperature=alpha, entropy=-next_log_prob)

    def improve(self, state: State, key: PRNGKeyArray, batch: Batch, clock: Clock) -> State:
        def actor_loss(params: Any) -> tuple[Scalar, tuple]:
            policy, statistics = self.actor.apply(params, batch.obs, mutable=STATISTICS)  # alg: actor
            q, log_prob = self.outlook(policy, state.critic.params, batch.obs, key)  # alg: actor
            cost = jnp.mean(jnp.exp(state.log_temperature.params) * log_prob - q)  # alg: actor
            return cost, (-log_prob.mean(), statistics)

        actor, _, (entropy, statistics) = self.optimizer.descend(actor_loss, state.actor, clock)  # alg: actor
        tuned = self.tuned(state.log_temperature, entropy, batch, clock)  # alg: temperature
        return state._replace(actor=actor._replace(statistics=statistics), log_temperature=tuned)

    @property
    def has_readings(self) -> bool:
        return False
