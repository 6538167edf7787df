"""Running statistics that bring observations and rewards near 1, whatever their units."""

import math
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium import Space
from jaxtyping import Array, Bool, Float, Scalar

from steersman.envs.spaces import LARGEST_BOUND, frame_bounds
from steersman.errors import UsageError
from steersman.nodes import Node
from steersman.options import Positive, Real, detail, option

LIMIT = 10.0  # on a scaled observation, so that one wild reading cannot wreck the weights
MEMORY = 2**20  # samples; float32 could not tell a smaller share of the mean from nothing
BY_BOUNDS = {"observation_scaling": "bounds"}


class Moments(NamedTuple):
    count: Scalar  # type: ignore[assignment]
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(jnp.float32(0), jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def add(self, values: Float[Array, "batch *shape"], chosen: Bool[Array, " batch"]) -> Self:
        """Takes in the `chosen` rows of `values` (Welford's update, for a batch)."""
        earlier = jnp.minimum(self.count, MEMORY)
        count = earlier + chosen.sum()
        share = jnp.expand_dims(chosen / jnp.maximum(count, 1), range(1, values.ndim))
        mean = self.mean + (share * (values - self.mean)).sum(axis=0)
        old = (self.variance + (self.mean - mean) ** 2) * earlier / jnp.maximum(count, 1)
        return type(self)(count, mean, old + (share * (values - mean) ** 2).sum(axis=0))

    @property
    def rms(self) -> Scalar:
        """The root mean square over all components, or 1 while they have all been 0."""
        square = jnp.mean(self.variance + self.mean**2)
        return jnp.where(square > 0, jnp.sqrt(square), 1)


class Scalers(NamedTuple):
    observations: Moments | None
    returns: Moments | None
    running_return: Float[Array, " copies"]
    peak_return: Scalar


class Scaling(Node):
    """No constant is added to any spread, so a change of units changes nothing that a network sees."""

    observation_scaling: Literal["each", "together", "bounds", "none"] = option(
        "each", "standardise each component, divide all together by one RMS, or map the bounds to ±1"
    )
    observation_low: tuple[Real, ...] = option((), "lower bounds, in place of the space's", only_if=BY_BOUNDS)
    observation_high: tuple[Real, ...] = option((), "upper bounds, in place of the space's", only_if=BY_BOUNDS)
    scale_rewards: bool = option(True, "divide rewards by the running RMS of the discounted return")
    clip_rewards: bool = option(False, "learn from rewards clipped to ±1; logs keep the raw ones")
    return_limit: float = struct.field(pytree_node=False, default=math.inf)  # that no scaled return so far exceeds
    _clip_observations: bool = detail(True, "keep standardised observations within ±10")
    _reward_scale: Positive = detail(1.0, "multiplies rewards that are not scaled otherwise")
    _return_spread: bool = detail(False, "scale rewards by the return's standard deviation, in place of its RMS")

    def fit(self, space: Space) -> Self:
        """With the bounds of `space` filled in, where they are needed."""
        if self.observation_scaling != "bounds":
            return self
        lowest, highest = frame_bounds(space)
        for name, given in (("observation_low", self.observation_low), ("observation_high", self.observation_high)):
            if given and len(given) != len(lowest):
                raise UsageError(f"{name} needs {len(lowest)} values, one for each component, but has {len(given)}.")
        low, high = np.array(self.observation_low or lowest), np.array(self.observation_high or highest)
        if not np.all((low > -LARGEST_BOUND) & (low <= high) & (high < LARGEST_BOUND)):
            raise UsageError(
                f"observation_scaling='bounds' needs finite bounds in order, but they are {low} to {high}. "
                "Set observation_low and observation_high, or choose another scaling."
            )
        return self.replace(observation_low=tuple(low.tolist()), observation_high=tuple(high.tolist()))

    def init(self, frames: Array) -> Scalers:
        observations = None
        if self.observation_scaling == "bounds":
            low, high = jnp.array([self.observation_low, self.observation_high], jnp.float32)
            observations = Moments(jnp.float32(0), (low + high) / 2, ((high - low) / 2) ** 2)
        elif self.observation_scaling != "none":
            observations = Moments.empty(frames.shape[1:])
        returns = Moments.empty(()) if self.scale_rewards else None
        return Scalers(observations, returns, jnp.zeros(len(frames), jnp.float32), jnp.float32(0))

    def restart(self, scalers: Scalers, frames: Array, fresh: Array) -> Scalers:
        running_return = jnp.where(fresh, 0, scalers.running_return)
        return scalers._replace(
            observations=self._seen(scalers.observations, frames, fresh), running_return=running_return
        )

    def add(self, scalers: Scalers, frames: Array, rewards: Array, gamma: float) -> Scalers:
        running_return, every = gamma * scalers.running_return + rewards, jnp.ones(len(rewards), bool)
        returns = scalers.returns and scalers.returns.add(running_return, every)
        peak_return = jnp.maximum(scalers.peak_return, jnp.abs(running_return).max())
        return Scalers(self._seen(scalers.observations, frames, every), returns, running_return, peak_return)

    def observation(self, scalers: Scalers, frames: Array) -> Array:
        moments = scalers.observations
        if moments is None:
            return frames
        if self.observation_scaling == "together":
            return jnp.clip(frames / moments.rms, -LIMIT, LIMIT)
        spread = jnp.maximum(jnp.sqrt(moments.variance), 1e-6 * jnp.abs(moments.mean))  # below that lies rounding
        standard = (frames - moments.mean) * jnp.where(spread > 0, 1 / spread, 0)  # alg: observation
        return jnp.clip(standard, -LIMIT, LIMIT) if self._clip_observations else standard

    def reward_unit(self, scalers: Scalers) -> Scalar | float:
        """The raw reward that counts as 1."""
        if scalers.returns is None:
            return 1 / self._reward_scale
        if self._return_spread:
            return jnp.sqrt(scalers.returns.variance + 1e-8)
        return jnp.maximum(scalers.returns.rms, scalers.peak_return / self.return_limit)  # alg: reward

    def _seen(self, moments: Moments | None, frames: Array, chosen: Array) -> Moments | None:
        return moments.add(frames, chosen) if moments and self.observation_scaling != "bounds" else moments
