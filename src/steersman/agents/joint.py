"""An actor and a critic that learn as one, down the sum of their losses, as PPO's do on Atari."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from steersman.agents.memory import Past, Remembering
from steersman.agents.policy_gradient import Actor, Critic, PolicyGradient
from steersman.core.feed import Clock, Report
from steersman.core.optimizer import Trained
from steersman.envs.actions import Actions
from steersman.errors import UsageError
from steersman.networks.distributions import Squashed
from steersman.networks.experts import Experts
from steersman.networks.shared_encoder import Encoder, Neck
from steersman.networks.torso import Torso
from steersman.options import NonNegative, detail

Cost = Callable[[Any], Any]  # of a network's output; a policy's comes with metrics


class Both(nn.Module):
    torso: Torso
    actions: Actions
    shared: str
    first_spread: float

    @nn.compact
    def __call__(self, obs: Array) -> tuple[Any, Array]:
        torso = self.torso
        if self.shared == "encoder":
            features = Encoder(torso)(obs)
            for_actor = Neck(torso, for_critic=False)(jax.lax.stop_gradient(features))
            for_critic = Neck(torso, for_critic=True)(features)
            return Actor(torso.heads, self.actions, self.first_spread)(for_actor), Critic(torso.heads)(for_critic)
        if self.shared == "torso":
            obs, torso = torso(obs, torso.dense), torso.heads.replace(hidden_sizes=(), experts=Experts())
        return Actor(torso, self.actions, self.first_spread)(obs), Critic(torso)(obs)


class Joined(NamedTuple):
    actor: Trained
    readings: Float[Array, "3"]  # the actor's loss, the critic's and the entropy, in the last minibatch

    @property
    def critic(self) -> Trained:
        return self.actor


class Joinable(PolicyGradient, Remembering):
    """Keeps the two apart unless `_joint` is set, or they share a memory."""

    _joint: Literal["nothing", "optimizer", "encoder", "torso"] = detail("nothing", "what actor and critic share")
    _squash: bool = detail(False, "continuous actions are tanh of the Gaussian's samples")
    _value_weight: NonNegative = detail(1.0, "the weight of the critic's loss in their sum")

    @property
    def both(self) -> Any:
        if self._joint == "nothing" and not self.remembers:
            return None
        return Both(self.heads, self.actions, "optimizer" if self.remembers else self._joint, self.initial_spread)

    def check(self, copies: int) -> None:
        super().check(copies)
        if self.remembers and self.critic_speed != 1:
            raise UsageError("critic_speed has no effect with memory, which actor and critic share. Leave it out.")

    def init(self, key: PRNGKeyArray, obs: Array) -> Any:
        if self.both is None:
            return super().init(key, obs)
        both = self.optimizer.init(self.first_params(self.both, key, obs))  # alg: init
        return Joined(both, jnp.zeros(3, jnp.float32))

    def perceive(self, state: Any, obs: Array, memory: Any) -> Array:
        return self.recall(state.actor.params, obs, memory)

    def pi(self, params: Any, obs: Array, allowed: Array | None = None) -> Any:
        policy = super().pi(params, obs) if self.both is None else self.both.apply(params, obs)[0]
        return self._shaped(policy, allowed)

    def _shaped(self, policy: Any, allowed: Array | None) -> Any:
        policy = policy if allowed is None else policy.among(allowed)
        return Squashed(policy) if self._squash and not self.actions.discrete else policy

    def v(self, params: Any, obs: Array) -> Any:
        return super().v(params, obs) if self.both is None else self.both.apply(params, obs)[1]

    def descend_at(
        self,
        obs: Array,
        past: Past | None,
        allowed: Array | None,
        of_policy: Cost,
        of_values: Cost,
        state: Any,
        clock: Clock,
    ) -> tuple[Any, Report]:
        """One step down the costs of the policy and of the values at `obs`."""
        if self.both is None:
            return self.descend_both(
                lambda params: of_policy(self.pi(params, obs, allowed)),
                lambda params: (of_values(self.v(params, obs)), None),
                state,
                clock,
            )

        def loss(params: Any) -> tuple[Scalar, tuple[Array, dict]]:
            policy, values = self.both.apply(params, self.relive(params, obs, past))
            actor_cost, metrics = of_policy(self._shaped(policy, allowed))
            readings = jnp.array([actor_cost, of_values(values), metrics["entropy"]])
            return readings[0] + self._value_weight * readings[1], (readings, metrics)

        trained, total, (readings, metrics) = self.optimizer.descend(loss, state.actor, clock)  # alg: descend
        return Joined(trained, readings), Report(total).plus(actor_loss=readings[0], critic_loss=readings[1], **metrics)
