"""Model-predictive control on Gaussian processes, as Hirlaender et al. used at AWAKE (IPAC 2023, THPL038)."""

from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.agents.epsilon_greedy import uniform
from steersman.agents.model_based.controller import Controller, Several
from steersman.agents.model_based.processes import Dynamics, Rewards, reward_misfit
from steersman.agents.model_based.shots import Shots
from steersman.core.algorithm import Choice
from steersman.core.feed import Clock, Report, Step
from steersman.core.informed import Surroundings
from steersman.core.optimizer import Optimizer, Trained
from steersman.envs.spaces import LARGEST_BOUND, frame_bounds
from steersman.options import NONZERO, Count, NonNegative, Share, Whole, option, sealed

ROUNDS, ELITE, FIRST_SPREAD = 4, 8, 0.7  # of the cross-entropy method
CLEAR, FINE = 0.4, 20.0  # the margin from which a limit is felt, and its cost in standard deviations of the reward
TUNING_STEPS = 3  # on the reward's kernel, after each shot


class State(NamedTuple):
    shots: Shots
    kernel: Trained  # the logarithms of the reward's length scales, size and noise
    dynamics: Dynamics
    rewards: Rewards


class GPMPC(Controller):
    """Refits its model after every shot, plans some shots ahead in it, and takes the first.

    `bounds` are those of the observation, and `margins` is the slice of it that tells how far each limit is.
    """

    optimizer: Optimizer = sealed(Optimizer(learning_rate=0.1))
    memory: Annotated[Count, Field(ge=2, le=2000)] = option(100, "the latest shots that the model is fitted to")
    lookahead: Annotated[Count, Field(le=100)] = option(4, "shots in a plan", changeable=True)
    plans: Annotated[Count, Field(ge=16, le=10_000)] = option(64, "plans tried in each of 4 rounds", changeable=True)
    gamma: Share = option(0.9, "discount per step", only_if={"lookahead": Several()})
    optimism: NonNegative = option(1.0, "standard deviations that it adds to a reward while it learns")
    effort: NonNegative = option(0.03, "the cost of a full action, in standard deviations of the reward")
    warmup_steps: Whole = option(4, "first shots with random actions", traced=True)
    probe: Share = option(0.5, "the size of those, on actions that span [−1, 1]", only_if={"warmup_steps": NONZERO})
    bounds: Any = None  # of the observation
    margins: tuple[int, int] = struct.field(pytree_node=False, default=(0, 0))  # their places in the observation

    def inform(self, surroundings: Surroundings) -> Self:
        informed, bounds = super().inform(surroundings), frame_bounds(surroundings.observation_space)
        if (devices := surroundings.devices) and (tuning := devices.tuning):
            knobs = len(devices.knobs)
            informed = informed.replace(margins=(knobs, knobs + tuning.constraints + tuning.losses))
        return informed.replace(bounds=np.clip(bounds, -LARGEST_BOUND, LARGEST_BOUND).astype(np.float32))

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        shots = Shots.empty(self.memory, len(obs), self.actions.size)
        kernel = self.optimizer.init(usual_kernel(shots))
        return State(shots, kernel, Dynamics.blank(shots), Rewards.blank(self.memory, len(kernel.params["lengths"])))

    def exploit(self, state: State, obs: Array) -> Array:
        return self.plan(state, jax.random.key(0), obs, optimism=None)

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        random = self.probe * uniform(key, self.actions)  # alg: warm-up
        planned = self.plan(state, key, obs, self.optimism)
        return Choice(jnp.where(state.shots.total < self.warmup_steps, random, planned))

    def plan(self, state: State, key: PRNGKeyArray, obs: Array, optimism: float | None) -> Array:
        def imagine(obs: Array, actions: Array) -> tuple[Array, Array]:
            next_obs = jnp.clip(state.dynamics.next_obs(obs, actions), *self.bounds)  # alg: imagine
            mean, doubt = state.rewards.predict(reward_inputs(state.dynamics, obs, actions, next_obs))  # alg: imagine
            reward = mean if optimism is None else mean + optimism * doubt  # alg: optimism
            reward -= FINE * jnp.maximum(CLEAR - next_obs[:, slice(*self.margins)], 0).sum(axis=1)  # alg: margins
            return next_obs, reward - self.effort * jnp.mean(actions**2, axis=1)  # alg: effort

        def refine(guess: tuple[Array, Array], noise: Array) -> tuple[tuple[Array, Array], None]:
            mean, spread = guess
            plans = jnp.clip(mean + spread * (noise[0] + noise[1:]) / 2**0.5, -1, 1)  # alg: draw
            _, rewards = jax.lax.scan(imagine, jnp.tile(obs, (self.plans, 1)), plans)
            _, best = jax.lax.top_k(self.gamma ** jnp.arange(self.lookahead) @ rewards, ELITE)  # alg: elite
            elite = plans[:, best]  # alg: elite
            return (elite.mean(axis=1, keepdims=True), elite.std(axis=1, keepdims=True)), None  # alg: elite

        still = jnp.zeros((self.lookahead, 1, self.actions.size))
        noise = jax.random.normal(key, (ROUNDS, self.lookahead + 1, self.plans, self.actions.size))
        (plan, _), _ = jax.lax.scan(refine, (still, still + FIRST_SPREAD), noise)  # alg: rounds
        return plan[0, 0]  # alg: first

    def update(self, state: State, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[State, Report]:
        shots = state.shots.add(shot)
        dynamics, predicted = Dynamics.fit(shots)
        inputs, usual = reward_inputs(dynamics, shots.obs, shots.action, predicted), usual_kernel(shots)

        def loss(logs: dict[str, Array]) -> tuple[Scalar, None]:
            unusual = sum(jnp.sum((logs[name] - usual[name]) ** 2) for name in usual) / 2  # alg: tune
            return reward_misfit(logs, inputs, shots) + unusual, None  # alg: tune

        def tune(kernel: Trained, _: None) -> tuple[Trained, Scalar]:
            return self.optimizer.descend(loss, kernel, clock)[:2]  # alg: tune

        kernel, misfits = jax.lax.scan(tune, state.kernel, length=TUNING_STEPS)
        return State(shots, kernel, dynamics, Rewards.fit(kernel.params, inputs, shots)), Report(misfits[-1])


def reward_inputs(dynamics: Dynamics, obs: Array, action: Array, next_obs: Array) -> Float[Array, "rows inputs"]:
    return jnp.hstack([dynamics.scale.standard(next_obs), dynamics.scale.standard(obs), action])


def usual_kernel(shots: Shots) -> dict[str, Array]:
    """The prior's mean. A reward is first taken to depend on where a shot leads, and hardly on how it got there."""
    obs, actions = shots.obs.shape[1], shots.action.shape[1]
    lengths = np.repeat([0.7, 30], [obs, obs + actions]) * obs**0.5
    return {"lengths": jnp.log(lengths), "size": jnp.float32(1), "noise": jnp.float32(-4)}
