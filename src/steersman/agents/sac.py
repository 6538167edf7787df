"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018; discrete actions: Christodoulou 2019)."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman.agents.critics import init_critics, q_values
from steersman.agents.epsilon_greedy import EpsilonGreedy
from steersman.core.algorithm import Algorithm, Choice
from steersman.core.feed import Batch, Clock, Report
from steersman.core.optimizer import Optimizer, Trained
from steersman.envs.actions import Actions
from steersman.losses import squared
from steersman.networks.distributions import Categorical, Gaussian
from steersman.networks.layers import uniform_within
from steersman.networks.shared_encoder import Encoder, Neck
from steersman.networks.torso import CONVOLUTIONAL, Torso
from steersman.networks.weights import Weights
from steersman.options import Positive, Real, Share, Whole, detail, option
from steersman.replay.replay import Replay


class Actor(nn.Module):
    """The Gaussian whose samples tanh squashes into actions, or a softmax over discrete ones."""

    torso: Torso
    actions: Actions
    on_features: bool = False  # of the critics' encoder

    @nn.compact
    def __call__(self, obs: Array) -> Gaussian | Categorical:
        torso = self.torso
        if self.on_features:
            obs, torso = Neck(torso, for_critic=False)(obs), torso.heads
        discrete, size, _ = self.actions
        outputs = torso.output(size if discrete else 2 * size, uniform_within(0.003))(torso(obs, torso.dense))
        if discrete:
            return Categorical(nn.log_softmax(outputs))
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return Gaussian(mean, jnp.clip(log_std, -20, 2))


class State(NamedTuple):
    actor: Trained
    critic: Trained
    log_temperature: Trained
    critic_target: Weights


class SAC(Algorithm):
    """An actor-critic that is paid for entropy too, at a rate that it tunes to stay just random enough."""

    handles: ClassVar[tuple[str, ...]] = ("continuous", "discrete")
    joins_action = True

    needs: Replay = Replay(batch_size=256, warmup_steps=1000)
    torso: Torso = Torso(hidden_sizes=(256, 256))
    optimizer: Optimizer = Optimizer(learning_rate=3e-4)
    tau: Share = option(0.005, "share of the critics' weights that moves into their targets per update")
    initial_temperature: Positive = option(
        0.01, "α at the start: what a nat of entropy is worth in scaled reward", changeable=False
    )
    target_entropy: Real = option(-1.0, "the entropy to keep, per dimension of the action")
    entropy_share: Share = option(0.3, "for discrete actions: the entropy to keep, as a share of the most there can be")
    share_encoder: bool = option(
        False, "one CNN serves actor and critics, and only the critics train it", only_if={"network": CONVOLUTIONAL}
    )
    random_actions: EpsilonGreedy = EpsilonGreedy()
    _copy_period: Whole = detail(0, "steps between whole copies into the targets, if those stand in for tau")

    @property
    def actor(self) -> Actor:
        return Actor(self.torso, self.actions, self.shares)

    @property
    def idle_options(self) -> tuple[str, ...]:
        return ("target_entropy",) if self.actions.discrete else ("entropy_share",)

    @property
    def shares(self) -> bool:
        return self.share_encoder and self.torso.network in CONVOLUTIONAL  # a preset may have set it for another

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic = self.optimizer.init(self.first_critics(critic_key, obs))  # alg: init
        actor = self.optimizer.init(self.actor.init(actor_key, self.seen(critic.params, obs)))  # alg: init
        log_temperature = self.first_temperature()  # alg: init
        return State(actor, critic, log_temperature, critic_target=critic.weights)  # alg: init-targets

    def first_temperature(self) -> Trained:
        return self.optimizer.init(jnp.log(jnp.float32(self.initial_temperature)))  # alg: init-temperature

    def first_critics(self, key: PRNGKeyArray, obs: Array) -> Any:
        action, choices = None if self.actions.discrete else jnp.zeros(self.actions.size), self.actions.choices
        if not self.shares:
            return init_critics(self.torso, 2, key, obs, action, choices)
        features, encoder = Encoder(self.torso).init_with_output(key, obs)
        narrow, neck = Neck(self.torso, for_critic=True).init_with_output(key, features)
        twins = init_critics(self.torso.heads, 2, key, narrow, action, choices)
        return {"encoder": encoder, "neck": neck, "twins": twins}

    def seen(self, critics: Any, obs: Array) -> Any:
        """What the actor takes in: the observation, or its features under the weights of the `critics`."""
        return Encoder(self.torso).apply(critics["encoder"], obs) if self.shares else obs

    def pi(self, params: Any, seen: Array, allowed: Array | None = None) -> Any:
        policy: Any = self.actor.apply(params, seen)
        return policy if allowed is None else policy.among(allowed)

    def policy(self, state: State, obs: Array, allowed: Array | None = None) -> Any:
        return self.pi(state.actor.params, self.seen(state.critic.params, obs), allowed)

    def q(self, params: Any, obs: Array, action: Array | None) -> Array:
        """The Q of each twin, along a new first axis. Without an `action`, of each discrete one along a last."""
        if not self.shares:
            return q_values(self.torso, params, obs, action, self.actions.choices)
        narrow: Any = Neck(self.torso, for_critic=True).apply(params["neck"], self.seen(params, obs))
        return q_values(self.torso.heads, params["twins"], narrow, action, self.actions.choices)

    def exploit(self, state: State, obs: Array) -> Array:
        policy = self.policy(state, obs, self.allowed)
        return policy.mode() if self.actions.discrete else jnp.tanh(policy.mean)

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        action = self.policy(state, obs, self.allowed).sample(key)  # alg: explore
        action = action if self.actions.discrete else jnp.tanh(action)  # alg: explore
        return Choice(self.random_actions.mix(key, action, self.actions, clock, self.needs.warmup_steps))

    def probabilities(self, state: State, obs: Array, clock: Clock) -> Array:
        of_policy = self.policy(state, obs, self.allowed).log_probs
        clock = clock._replace(steps=clock.steps - self.needs.warmup_steps)
        return jnp.exp(self.random_actions.log_prob(of_policy, jnp.arange(self.actions.size), self.actions, clock))

    def outlook(self, policy: Any, critics: Any, obs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The lower Q of the `critics` and ln π under the `policy`: of one sample, or means over discrete actions."""
        if self.actions.discrete:
            return jnp.sum(jnp.exp(policy.log_probs) * self.q(critics, obs, None).min(axis=0), -1), -policy.entropy()
        action, log_prob = policy.squashed_sample(key)  # alg: outlook
        return self.q(critics, obs, action).min(axis=0), log_prob  # alg: outlook

    def wanted_entropy(self, allowed: Array | None) -> Scalar | float:
        if not self.actions.discrete:
            return self.target_entropy * self.actions.size  # alg: temperature
        return self.entropy_share * jnp.log(self.actions.size if allowed is None else allowed.sum(axis=-1)).mean()

    def update(self, state: State, key: PRNGKeyArray, batch: Batch, clock: Clock) -> tuple[State, Report]:
        next_key, actor_key = jax.random.split(key)
        alpha = jnp.exp(state.log_temperature.params)  # alg: target
        ahead = self.policy(state, batch.next_obs, batch.next_allowed)  # alg: next
        next_q, next_log_prob = self.outlook(ahead, state.critic_target.params, batch.next_obs, next_key)  # alg: next
        y = batch.reward + batch.discount * (next_q - alpha * next_log_prob)  # alg: target

        def critic_loss(params: Any) -> tuple[Scalar, Array]:
            errors = y - self.q(params, batch.obs, batch.action)  # alg: critic
            return jnp.mean(batch.weight * squared(errors).sum(axis=0)), errors  # alg: critic

        critic, critic_cost, errors = self.optimizer.descend(critic_loss, state.critic, clock)  # alg: descend

        def actor_loss(params: Any) -> tuple[Scalar, Array]:
            policy = self.pi(params, self.seen(critic.params, batch.obs), batch.allowed)  # alg: actor
            q, log_prob = self.outlook(policy, critic.params, batch.obs, actor_key)  # alg: actor
            return jnp.mean(alpha * log_prob - q), -log_prob.mean()  # alg: actor

        actor, actor_cost, entropy = self.optimizer.descend(actor_loss, state.actor, clock)  # alg: actor
        tuned = self.tuned(state.log_temperature, entropy, batch, clock)  # alg: tune
        tau = 1.0 * (clock.steps % self._copy_period < self.needs.update_every) if self._copy_period else self.tau
        target = optax.incremental_update(critic.weights, state.critic_target, tau)  # alg: track
        report = Report(critic_cost + actor_cost, jnp.abs(errors).mean(axis=0))
        report = report.plus(q=y - errors, td_error=jnp.abs(errors), temperature=alpha, entropy=entropy)
        return State(actor, critic, tuned, target), report.plus(actor_loss=actor_cost, critic_loss=critic_cost)

    def tuned(self, log_temperature: Trained, entropy: Scalar, batch: Batch, clock: Clock) -> Trained:
        def loss(log_alpha: Scalar) -> tuple[Scalar, None]:
            return log_alpha * (entropy - self.wanted_entropy(batch.allowed)), None  # alg: temperature

        return self.optimizer.replace(weight_decay=0.0).descend(loss, log_temperature, clock)[0]  # alg: temperature

    @property
    def has_readings(self) -> bool:
        return self.optimizer.keeps_loss

    def readings(self, state: State, key: PRNGKeyArray, batch: Batch) -> dict[str, Array]:
        next_action = jnp.tanh(self.policy(state, batch.next_obs).sample(key))
        values = {
            "Critic": self.q(state.critic.params, batch.obs, batch.action),
            "Target": self.q(state.critic_target.params, batch.next_obs, next_action),
        }
        return {f"Values/{name}Values{twin + 1}": q[twin].mean() for name, q in values.items() for twin in range(2)}

    def q_value(self, state: State, obs: Array, action: Array) -> Scalar:
        return self.q(state.critic.params, obs, action).mean()

    def value(self, state: State, obs: Array) -> Scalar:
        return self.q_value(state, obs, self.exploit(state, obs))
