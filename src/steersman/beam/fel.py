"""The intensity of a seeded free-electron laser: two mirrors of two axes each lay a laser over the electron beam.

The figures are those of the toy model of FERMI by Hirlaender and Bruchon, arXiv:2012.09737.
"""

from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.envs.task import Devices, Outcome, Task, Tuning
from steersman.options import Count, NonNegative, Share, Whole, option

# Where the laser meets two screens, per unit of each mirror's setting.
POINTING = np.array(
    [
        [-0.0934, 0.0019, 0, 0],
        [0.0102, 0.0802, 0, 0],
        [0.2190, -0.0002, 0.1298, -0.0065],
        [-0.0174, -0.1600, -0.0032, 0.0482],
    ],
    np.float32,
)
WIDTH, APERTURE = 0.04, 0.1
TRIM = 1 / 12  # the change of a setting at a full action
SOLVED = 0.95
MIRRORS = ("M1X", "M1Y", "M2X", "M2Y")

Settings = Float[Array, "4"]


class Fel(Task):
    """The agent sees four settings in [0, 1] and is paid the intensity minus 1. Above 0.95 the episode is solved."""

    noise: NonNegative = option(0.0, "standard deviation of the intensity, whose peak is 1")
    horizon: Count = option(10, "the most shots in an episode", traced=True)  # type: ignore[misc]
    optimum: Any = 0.5

    @property
    def observation_space(self) -> Box:
        return Box(0, 1, (4,))

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (4,))

    def devices(self) -> Devices:
        names = (*MIRRORS, "intensity", *(f"change of {name}" for name in MIRRORS))[: self.observation_space.shape[0]]
        readings = names, "", (1.0,) * len(names), (0.0,) * len(names)
        return Devices(MIRRORS, "", (TRIM,) * 4, *readings, tuning=Tuning("", 1, -1.0, SOLVED - 1, (1.0,) * 4))

    def reset(self, key: PRNGKeyArray) -> tuple[Settings, Array]:
        start_key, noise_key = jax.random.split(key)
        settings = jax.random.uniform(start_key, (4,), minval=TRIM, maxval=1 - TRIM)
        return settings, self._observation(settings, self._measure(noise_key, settings), jnp.zeros(4))

    def step(self, key: PRNGKeyArray, state: Settings, action: Settings) -> tuple[Settings, Outcome]:
        settings = jnp.clip(state + TRIM * jnp.clip(action, -1, 1), 0, 1)
        intensity = self._measure(key, settings)
        observation, solved = self._observation(settings, intensity, settings - state), intensity > SOLVED
        return settings, Outcome(observation, intensity - 1, terminated=solved, info={"is_success": solved})

    def _measure(self, key: PRNGKeyArray, settings: Settings) -> Scalar:
        miss = POINTING @ (settings - self.optimum)
        intensity = jnp.where(abs(miss).max() > APERTURE, 0, jnp.exp(-(miss**2).sum() / (2 * WIDTH**2)))
        return intensity + self.noise * jax.random.normal(key)

    def _observation(self, settings: Settings, intensity: Scalar, change: Settings) -> Array:
        return settings


class DriftingFel(Fel):
    """The optimum has moved since the last run, and stays there for all of this one's episodes.

    The observation is the four settings, the intensity, and the last change of the settings.
    Give each run a `run_seed` of its own, or they all find the optimum in the same place.
    """

    noise: NonNegative = option(0.02, "standard deviation of the intensity, whose peak is 1")
    drift: Annotated[Share, Field(le=0.5)] = option(0.1, "the furthest that the optimum moves along each setting")
    run_seed: Whole = option(0, "decides where it has moved to; by default, the seed of the run", traced=True)

    @property
    def observation_space(self) -> Box:
        low, high = np.array([[0, 1]] * 4 + [[-np.inf, np.inf]] + [[-1, 1]] * 4, np.float32).T
        return Box(low, high)

    def build(self) -> Self:
        shift = np.random.default_rng(self.run_seed).uniform(-self.drift, self.drift, 4)
        return self.replace(optimum=(0.5 + shift).astype(np.float32))

    def _observation(self, settings: Settings, intensity: Scalar, change: Settings) -> Array:
        return jnp.concatenate([settings, intensity[None], change])


FEL, DRIFTING_FEL = Fel(), DriftingFel()
