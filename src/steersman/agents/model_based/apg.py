"""Analytic policy gradient (Wiedemann et al. 2023): descend the cost of rollouts, differentiated through the task."""

from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.agents.ddpg import Actor
from steersman.agents.model_based.controller import Several
from steersman.core.algorithm import Choice
from steersman.core.feed import Clock, Feed, Prepare, Report, Step, Update
from steersman.core.informed import Simulating
from steersman.core.learner import push
from steersman.core.moments import Moments, unit_for
from steersman.core.optimizer import Optimizer, Trained
from steersman.core.scaling import Scaling
from steersman.envs.actions import ActionMap
from steersman.envs.task import Outcome, advance_all, begin_all
from steersman.errors import UsageError
from steersman.networks.torso import Torso
from steersman.options import NONZERO, Count, NonNegative, Positive, Share, Whole, option, sealed

PLAIN_COSTS = 1e-5, 1e9  # beyond these, a gradient would drown in Adam's ε or overflow when squared
TINY = 1e-20  # keeps the logarithm of a perfect result finite


class Simulation(Feed):
    """Stores nothing, since an update plays its own episodes. The real steps set the pace and show the progress."""

    gamma: Share = option(1.0, "discount per step", only_if={"rollout_steps": Several()})
    update_every: Count = option(1, "steps between updates", traced=True)

    @property
    def spans_steps(self) -> bool:
        return self.frame_stack > 1

    def empty(self, example: Step, prepare: Prepare) -> Array:
        return example.ended  # which tells `teach` how many copies there are

    def restart(self, store: Array, frame: Array, fresh: Array) -> Array:
        return store

    def add(self, store: Array, step: Step, prepare: Prepare) -> Array:
        return store

    def teach(
        self, store: Array, state: Any, update: Update, prepare: Prepare, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Array, Any, Scalar]:
        def learn(index: Scalar, carry: tuple) -> tuple:
            state, report = update(carry[0], jax.random.fold_in(key, index), None, clock)
            return state, carry[1] + report.loss

        due = clock.steps // self.update_every - (clock.steps - len(store)) // self.update_every  # alg: due
        state, loss = jax.lax.fori_loop(0, due, learn, (state, jnp.float32(0)))  # alg: due
        return store, state, loss


class State(NamedTuple):
    actor: Trained
    moments: Moments  # of the network's inputs, over the simulated steps


class APG(Simulating):
    """Trains a deterministic policy by the exact gradient of simulated rollouts. It learns nothing from real steps."""

    handles = ("continuous",)

    needs: Simulation = Simulation()
    scaling: Scaling = sealed(Scaling(observation_scaling="none", scale_rewards=False))
    torso: Torso = Torso(activation="silu")
    optimizer: Optimizer = Optimizer(learning_rate=3e-3, max_grad_norm=1.0)
    batch_size: Annotated[Count, Field(le=2**16)] = option(16, "episodes that an update simulates", changeable=True)
    rollout_steps: Annotated[Count, Field(le=10_000)] = option(32, "steps in each of them", changeable=True)
    objective: Literal["return", "log-rms"] = option(
        "return", "raise the return, or lower the logarithm of info['rms'], even past success", changeable=True
    )
    rms_floor: NonNegative = option(
        0.0, "added inside that logarithm, so that errors below it matter less", only_if={"objective": "log-rms"}
    )
    goal_size: Whole = option(0, "so many of the observation's last numbers are targets for as many of its first")
    resolution: Positive = option(
        0.3, "the share of a typical miss below which it is seen linearly", only_if={"goal_size": NONZERO}
    )

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        if obs.ndim > 1:
            raise UsageError("apg cannot differentiate through pixels. Give it a task that is observed as a vector.")
        if 2 * self.goal_size > (size := obs.size // self.needs.frame_stack):
            raise UsageError(
                f"goal_size cannot be {self.goal_size}: an observation has only {size} numbers. "
                "Set goal_size=0 if it holds no targets."
            )
        inputs = self.inputs(obs)
        params = Actor(self.torso, self.actions.size).init(key, inputs)  # alg: init
        return State(self.optimizer.init(params), Moments.empty(inputs.shape))

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        return Choice(self.exploit(state, obs))

    def exploit(self, state: State, obs: Array) -> Array:
        return self.policy(state.actor.params, state.moments, self.inputs(obs))  # alg: act

    def inputs(self, obs: Float[Array, "*batch numbers"]) -> Array:
        """The observations, and then how far each is from its goal."""
        frames = obs.reshape(*obs.shape[:-1], self.needs.frame_stack, -1)
        misses = frames[..., : self.goal_size] - frames[..., frames.shape[-1] - self.goal_size :]  # alg: miss
        return jnp.concatenate([obs, misses.reshape(*obs.shape[:-1], self.needs.frame_stack * self.goal_size)], -1)

    def policy(self, params: Any, moments: Moments, inputs: Array) -> Array:
        size, misses = inputs.shape[-1], self.needs.frame_stack * self.goal_size
        unit = moments.size * jnp.where(jnp.arange(size) < size - misses, 1, self.resolution)
        squashed = jnp.arcsinh(inputs * jnp.where(unit > 0, 1 / unit, 0))  # alg: squash
        return Actor(self.torso, self.actions.size).apply(params, squashed)  # type: ignore[return-value]

    def update(self, state: State, key: PRNGKeyArray, batch: None, clock: Clock) -> tuple[State, Report]:
        task = self.task
        assert task
        to_env = ActionMap(task.action_space, self.handles)
        episodes, frames = begin_all(task, jax.random.bits(key, (self.batch_size,)))  # alg: draw
        stacks = push(jnp.zeros((self.batch_size, self.needs.frame_stack, frames.shape[-1])), frames)

        def loss(params: Any) -> tuple[Scalar, Array]:
            def step(carry: tuple, _: None) -> tuple[tuple, tuple]:
                episodes, stacks, weights = carry
                inputs = self.inputs(stacks.reshape(self.batch_size, -1))
                actions = to_env(self.policy(params, state.moments, inputs), jnp)  # alg: step
                episodes, outcome = advance_all(task, episodes, actions)  # alg: step
                costs, goes_on = self.cost(outcome)  # alg: cost
                after = (episodes, push(stacks, outcome.observation), self.needs.gamma * weights * goes_on)
                return after, (weights * costs, inputs)  # alg: sum

            start = (episodes, stacks, jnp.ones(self.batch_size))
            costs, inputs = jax.lax.scan(step, start, length=self.rollout_steps)[1]  # alg: roll
            unit = unit_for(jax.lax.stop_gradient(jnp.abs(costs).max()), PLAIN_COSTS)
            return costs.mean() / unit, inputs.reshape(costs.size, -1)  # alg: sum

        actor, value, inputs = self.optimizer.descend(loss, state.actor, clock)  # alg: descend
        moments = state.moments.add(inputs, jnp.ones(len(inputs), bool))  # alg: moments
        return State(actor, moments), Report(value)

    def cost(self, outcome: Outcome) -> tuple[Array, Array | bool]:
        """That of a step with this `outcome`, and whether the steps after it count."""
        if self.objective == "return":
            return -outcome.reward, ~(outcome.terminated | outcome.truncated)
        if "rms" not in outcome.info:
            raise UsageError("objective='log-rms' needs a task that reports info['rms']. Use objective='return'.")
        return jnp.log(outcome.info["rms"] + self.rms_floor + TINY), True
