"""The parallelised Q-network (Gallici et al. 2025): Q(λ) on fresh rollouts, with no replay and no target network."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman.agents.greedy import Greedy
from steersman.agents.memory import Remembering, flattened
from steersman.core.algorithm import Choice, among
from steersman.core.feed import Clock, Report, Trajectory
from steersman.core.optimizer import Optimizer, Trained
from steersman.losses import generalized_advantages, squared
from steersman.networks.torso import Torso
from steersman.options import Count, Share, option
from steersman.replay.rollouts import Rollout

ADVANTAGE_SCALE = 0.2  # actions differ far less than states do, and a step as large would drown that


class QNetwork(nn.Module):
    torso: Torso
    actions: int
    dueling: bool

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        last = self.torso.output(self.actions + self.dueling, nn.initializers.normal(0.01))
        outputs = last(self.torso(obs, self.torso.dense))
        if not self.dueling:
            return outputs
        value, advantages = outputs[..., :1], ADVANTAGE_SCALE * outputs[..., 1:]  # alg: dueling
        return value + advantages - advantages.mean(axis=-1, keepdims=True)  # alg: dueling


class State(NamedTuple):
    online: Trained


class PQN(Remembering, Greedy):
    """Q-learning that is kept stable by normalising each layer, and by targets that look several steps ahead."""

    needs: Rollout = Rollout(rollout_steps=1024)
    torso: Torso = Torso(hidden_sizes=(128, 128), norm="layer")
    optimizer: Optimizer = Optimizer(learning_rate=1e-3, adam_epsilon=1e-5)
    batch_size: int = 128
    epochs: Count = option(4, "passes over each rollout", traced=True)
    q_lambda: Share = option(0.7, "λ: 1 gives the returns of the exploring policy, 0 one-step Q-learning")
    dueling: bool = option(True, "predict a state's value and each action's advantage apart")
    epsilon: float = 0.15  # above DQN's: without replay, only fresh mistakes keep it from forgetting what they cost

    @property
    def masks_in_targets(self) -> bool:
        return True

    @property
    def network(self) -> QNetwork:
        return QNetwork(self.heads, self.actions.size, self.dueling)

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        return State(self.optimizer.init(self.first_params(self.network, key, obs)))  # alg: init

    def q(self, params: Any, obs: Array) -> Any:
        """The value of each action."""
        return self.network.apply(params, obs)

    def perceive(self, state: State, obs: Array, memory: Any) -> Array:
        return self.recall(state.online.params, obs, memory)

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: Any, clock: Clock) -> Choice:
        q = among(self.allowed, self.q(state.online.params, obs))  # alg: explore
        lots = jax.random.uniform(key, (1 + self.actions.size,))  # alg: explore
        at_random = lots[0] < self.chance_of_random(clock)  # alg: explore
        action = jnp.where(at_random, among(self.allowed, lots[1:]), q).argmax()  # alg: explore
        return self.chosen(action, q.max(), obs, carry)  # alg: note

    def update(self, state: State, key: PRNGKeyArray, batch: Trajectory, clock: Clock) -> tuple[State, Report]:
        steps, past = self.as_seen(state.online.params, batch)
        best, next_q = steps.extras, self.q(state.online.params, steps.next_obs)  # alg: error
        td_errors = steps.reward + steps.discount * among(steps.next_allowed, next_q).max(-1) - best  # alg: error
        targets = best + generalized_advantages(td_errors, steps.discount, steps.ended, self.q_lambda)  # alg: target
        samples = flattened((batch.obs, past, batch.action, targets))

        def minibatch(online: Trained, places: Array) -> tuple[Trained, Array]:
            obs, past, action, target = jax.tree.map(lambda column: column[places], samples)  # alg: minibatch

            def loss(params: Any) -> tuple[Scalar, Array]:
                q = self.q(params, self.relive(params, obs, past))  # alg: loss
                taken = jnp.sum(q * jax.nn.one_hot(action, self.actions.size), axis=-1)  # alg: loss
                return squared(target - taken).mean(), taken  # alg: loss

            online, cost, taken = self.optimizer.descend(loss, online, clock)  # alg: descend
            return online, jnp.array([cost, taken.mean(), jnp.abs(target - taken).mean()])

        def epoch(index: Scalar, last: tuple[Trained, Array]) -> tuple[Trained, Array]:
            order = self.minibatches(jax.random.fold_in(key, index), *targets.shape)  # alg: minibatch
            online, numbers = jax.lax.scan(minibatch, last[0], order)  # alg: minibatch
            return online, numbers.mean(axis=0)

        start = state.online, jnp.zeros(3)
        online, (cost, q, td_error) = jax.lax.fori_loop(0, self.epochs, epoch, start)  # alg: epochs
        return State(online), Report(cost).plus(q=q, td_error=td_error, epsilon=self.chance_of_random(clock))
