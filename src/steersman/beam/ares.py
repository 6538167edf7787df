"""The Experimental Area of DESY's ARES linac: bring the beam's position and size on a screen to a target.

The task and the line's figures are those of Kaiser et al., arXiv:2306.03739.
Lengths along the line are in m, and those across it in µm. Angles of the beam are in µrad.
"""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from steersman.envs.task import Outcome, Task
from steersman.options import Count, NonNegative, option

QUADRUPOLE, CORRECTOR = 0.122, 0.02  # lengths
# The magnets Q1, Q2, CV, Q3 and CH: the drift before each, and the plane that it kicks in if it is a corrector.
MAGNETS = ((0.17504, None), (0.428, None), (0.204, 1), (0.204, None), (0.179, 0))
TO_SCREEN = 0.45
HALF_SCREEN = np.array([4060, 2500], np.float32)

LIMITS = np.array([72, 72, 6.1782, 72, 6.1782], np.float32)  # strengths in m⁻², kicks in mrad
TRIM = 0.1  # of a limit, at a full action
TEST_START = np.array([10, -10, 0, 10, 0], np.float32)
HOLD, BONUS = 3, 10.0  # the shots in a row within the tolerance that solve an episode, and the reward for that

# The lowest and the highest position, angle, size and divergence of the incoming beam.
INCOMING = np.array([[-1000, -100, 10, 1], [1000, 100, 500, 50]], np.float32)
FURTHEST_TARGET = 2000

Knobs = Float[Array, "5"]
Spot = Float[Array, "4"]  # position and size in x, then in y


class Machine(NamedTuple):
    """What the agent cannot see, in x and in y."""

    incoming: Float[Array, "4 planes"]  # position, angle, size, divergence
    offsets: Float[Array, "4 planes"]  # of the three quadrupoles and the screen


class State(NamedTuple):
    machine: Machine
    knobs: Knobs
    target: Spot
    first_distance: Scalar
    held: Scalar


class Ares(Task):
    """Three quadrupoles and two correctors before a screen. Each episode has another beam, misalignment and target.

    The observation is the spot on the screen, the five knobs and the target. `info["rms"]` is the mean absolute error
    of the spot's four values, in µm. That, the reward and success are those of the true spot, whatever is read.
    """

    trials: Literal["test", "focus", "training"] = option(
        "test", "the published test trials, those with a target of 0, or the wider ones of the published training"
    )
    noise: NonNegative = option(0.0, "standard deviation of each reading, in µm")
    screen_edge: bool = option(False, "whether a beam beside the screen gives no reading")
    tolerance: NonNegative = option(20.0, "µm within which all four values must stay for 3 shots; 0 never ends early")
    observe: Literal["all", "error"] = option("all", "error is the spot minus the target, for agents that steer to 0")
    horizon: Count = option(50, "the most shots in an episode", traced=True)  # type: ignore[misc]

    @property
    def observation_space(self) -> Box:
        low = np.full(13 if self.observe == "all" else 4, -np.inf, np.float32)
        low[10::2] = 0  # the target's sizes
        return Box(low, np.inf)

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (5,))

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        draw_key, noise_key = jax.random.split(key)
        incoming, offsets, target, knobs = jnp.split(jax.random.uniform(draw_key, (25,)), [8, 16, 20])
        misalignment, largest = (500, 2000) if self.trials == "training" else (400, 500)
        machine = Machine(
            _between(INCOMING[0, :, None], INCOMING[1, :, None], incoming.reshape(4, 2)),
            _between(-misalignment, misalignment, offsets.reshape(4, 2)),
        )
        target = _between(np.tile([-FURTHEST_TARGET, 0], 2), np.tile([FURTHEST_TARGET, largest], 2), target)
        target = jnp.zeros(4) if self.trials == "focus" else target
        knobs = _between(-LIMITS, LIMITS, knobs) if self.trials == "training" else jnp.asarray(TEST_START)
        spot = track(machine, knobs)
        state = State(machine, knobs, target, jnp.linalg.norm(spot - target), jnp.int32(0))
        return state, self._observation(noise_key, state, spot)

    def step(self, key: PRNGKeyArray, state: State, action: Knobs) -> tuple[State, Outcome]:
        knobs = jnp.clip(state.knobs + TRIM * LIMITS * jnp.clip(action, -1, 1), -LIMITS, LIMITS)
        spot = track(state.machine, knobs)
        error = abs(spot - state.target)
        state = state._replace(knobs=knobs, held=jnp.where(error.max() < self.tolerance, state.held + 1, 0))
        solved = state.held >= HOLD
        reward = BONUS * solved - jnp.linalg.norm(error) / state.first_distance
        observation = self._observation(key, state, spot)
        return state, Outcome(observation, reward, solved, info={"is_success": solved, "rms": error.mean()})

    def _observation(self, key: PRNGKeyArray, state: State, spot: Spot) -> Array:
        reading = spot + self.noise * jax.random.normal(key, (4,))
        if self.screen_edge:  # the same reading wherever the beam is lost, and far from every target
            reading = jnp.where((abs(spot[::2]) <= HALF_SCREEN).all(), reading, HALF_SCREEN.repeat(2))
        if self.observe == "error":
            return reading - state.target
        return jnp.concatenate([reading, state.knobs, state.target])


def track(machine: Machine, knobs: Knobs) -> Spot:
    """The spot on the screen."""
    position, angle, size, divergence = machine.incoming
    # Three rays: the beam's centre, and two about it whose squares add up to its variance.
    x, slope = jnp.stack([position, size, 0 * size]), jnp.stack([angle, 0 * size, divergence])
    centre, offsets = np.array([[1], [0], [0]], np.float32), iter(machine.offsets)
    for knob, (drift, plane) in zip(knobs, MAGNETS, strict=True):
        if plane is None:
            strength, offset = knob * np.array([1, -1], np.float32), centre * next(offsets)
            cosine, sine = _focusing(strength)
            x = x + drift * slope - offset
            x, slope = cosine * x + sine * slope + offset, cosine * slope - strength * sine * x
        else:  # a drift, with the kick at its exit
            x, slope = x + (drift + CORRECTOR) * slope, slope + 1000 * knob * (centre * (np.arange(2) == plane))
    x = x + TO_SCREEN * slope
    return jnp.stack([x[0] - next(offsets), jnp.sqrt(x[1] ** 2 + x[2] ** 2)], axis=1).ravel()


def _focusing(strength: Array) -> tuple[Array, Array]:
    """cos wL and sin(wL)/w for w² = `strength`, as series: one form for both signs, and smooth through 0."""
    z = -strength * QUADRUPOLE**2
    cosine, sine = (sum(z**n / math.factorial(2 * n + odd) for n in range(6)) for odd in (0, 1))
    return jnp.asarray(cosine), QUADRUPOLE * jnp.asarray(sine)


def _between(low: np.ndarray | int, high: np.ndarray | int, share: Array) -> Array:
    return share * (high - low) + low


ARES = Ares()
