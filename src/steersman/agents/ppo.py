"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman.agents.epsilon_greedy import EpsilonGreedy
from steersman.agents.joint import Joinable
from steersman.agents.memory import Past, flattened
from steersman.agents.policy_gradient import State, explained_variance, standardized
from steersman.core.algorithm import Choice
from steersman.core.feed import Clock, Report, Trajectory, when
from steersman.core.optimizer import Optimizer
from steersman.losses import clipped_surrogate, generalized_advantages, squared
from steersman.options import Count, NonNegative, Positive, Share, detail, option
from steersman.replay.rollouts import Rollout

METRICS = ("entropy", "approx_kl", "clip_fraction", "actor_loss", "critic_loss")  # means over the last epoch


class Samples(NamedTuple):
    obs: Array
    action: Array
    old_log_prob: Array
    advantage: Array
    target: Array
    allowed: Array | None = None
    past: Past | None = None


class Pass(NamedTuple):
    """An epoch so far."""

    state: State
    steps: Scalar
    sums: Array  # of the loss and the metrics
    far: Scalar  # whether the policy has moved beyond target_kl

    @classmethod
    def begun(cls, state: State) -> "Pass":
        return cls(state, jnp.int32(0), jnp.zeros(1 + len(METRICS)), jnp.bool(False))


class PPO(Joinable):
    """Takes many gradient steps on each rollout, but gains nothing by moving far from the policy that made it."""

    needs: Rollout = Rollout(rollout_steps=2048)
    optimizer: Optimizer = Optimizer(learning_rate=3e-4, adam_epsilon=1e-5, max_grad_norm=0.5)
    epochs: Count = option(10, "passes over each rollout", traced=True)
    gae_lambda: Share = option(0.95, "λ: 1 gives n-step returns, 0 one-step errors")
    clip_range: Positive = option(0.2, "ε: how far a ratio of probabilities may move from 1 with any gain")
    entropy_weight: NonNegative = option(0.0, "the reward for keeping the policy random")
    target_kl: NonNegative = option(0.0, "an update ends once the policy has moved 1.5 times this far; 0 never does")
    normalize_advantage: bool = option(True, "standardise the advantages of each minibatch", changeable=True)
    random_actions: EpsilonGreedy = EpsilonGreedy()
    _clip_values: bool = detail(False, "the critic, too, gains nothing by moving more than ε")
    _reward_limit: NonNegative = detail(0.0, "clips scaled rewards, unless it is 0")

    @property
    def idle_options(self) -> tuple[str, ...]:
        return super().idle_options + ("epsilon_greedy",) * bool(self.actions.counts)

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: Any, clock: Clock) -> Choice:
        policy = self.pi(state.actor.params, obs, self.allowed)  # alg: act
        action = policy.sample(key)  # alg: act
        action = self.random_actions.mix(key, action, self.actions, clock)
        log_prob = self.random_actions.log_prob(policy.log_prob(action), action, self.actions, clock)  # alg: old
        return self.chosen(action, log_prob, obs, carry)  # alg: old

    def probabilities(self, state: State, obs: Array, clock: Clock) -> Array:
        of_policy = self.pi(state.actor.params, obs, self.allowed).log_probs
        return jnp.exp(self.random_actions.log_prob(of_policy, jnp.arange(self.actions.size), self.actions, clock))

    def update(self, state: State, key: PRNGKeyArray, batch: Trajectory, clock: Clock) -> tuple[State, Report]:
        if self._reward_limit:
            batch = batch._replace(reward=jnp.clip(batch.reward, -self._reward_limit, self._reward_limit))
        steps, past = self.as_seen(state.critic.params, batch)
        td_errors, values = self.td_errors(state.critic.params, steps)  # alg: advantages
        advantages = generalized_advantages(td_errors, batch.discount, batch.ended, self.gae_lambda)  # alg: advantages
        targets = values + advantages  # alg: target
        samples = flattened(Samples(batch.obs, batch.action, steps.extras, advantages, targets, batch.allowed, past))

        def minibatch(done: Pass, order: Array) -> Pass:
            chosen = jax.tree.map(lambda column: column[order[done.steps]], samples)  # alg: minibatch
            state, report = self.improve(done.state, chosen, clock)  # alg: minibatch
            far = (self.target_kl > 0) & (report.metrics["approx_kl"] > 1.5 * self.target_kl)
            added = jnp.array([report.loss, *(report.metrics[name] for name in METRICS)])
            return Pass(state, done.steps + 1, done.sums + added, far)

        def epoch(index: Scalar, last: Pass) -> Pass:
            order = self.minibatches(jax.random.fold_in(key, index), *advantages.shape)  # alg: minibatch
            step = functools.partial(minibatch, order=order)
            return jax.lax.while_loop(lambda done: (done.steps < len(order)) & ~done.far, step, Pass.begun(last.state))

        def unless_far(index: Scalar, last: Pass) -> Pass:
            return when(~last.far, functools.partial(epoch, index), last)

        last = jax.lax.fori_loop(0, self.epochs, unless_far, Pass.begun(state))  # alg: epochs
        loss, *means = last.sums / last.steps
        report = Report(loss, metrics=dict(zip(METRICS, means, strict=True)))
        return last.state, report.plus(explained_variance=explained_variance(values, targets))

    def improve(self, state: State, samples: Samples, clock: Clock) -> tuple[State, Report]:
        advantages = samples.advantage
        if self.normalize_advantage:
            advantages = standardized(advantages)  # alg: standard

        def actor_loss(policy: Any) -> tuple[Scalar, dict]:
            log_ratio = policy.log_prob(samples.action) - samples.old_log_prob  # alg: ratio
            ratio = jnp.exp(log_ratio)  # alg: ratio
            gain = clipped_surrogate(ratio, advantages, self.clip_range)  # alg: clip
            entropy = policy.entropy()  # alg: entropy
            cost = -jnp.mean(gain + self.entropy_weight * entropy)  # alg: entropy
            means = jnp.array([entropy, ratio - 1 - log_ratio, jnp.abs(ratio - 1) > self.clip_range]).mean(axis=1)
            return cost, dict(zip(METRICS, means, strict=False))

        def critic_loss(values: Array) -> Scalar:
            costs = squared(samples.target - values)  # alg: critic
            if self._clip_values:
                old = samples.target - samples.advantage
                near = jnp.clip(values, old - self.clip_range, old + self.clip_range)
                costs = jnp.maximum(costs, squared(samples.target - near))
            return costs.mean()  # alg: critic

        inputs = samples.obs, samples.past, samples.allowed
        return self.descend_at(*inputs, actor_loss, critic_loss, state, clock)  # alg: descend
