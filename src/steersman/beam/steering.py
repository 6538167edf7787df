"""Trajectory steering: trim the correctors until the monitors read the reference orbit.

The task is that of Kain et al., Phys. Rev. Accel. Beams 23, 124801 (2020), as published with PER-NAF.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium.spaces import Box
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from steersman.beam.optics import Plane, Response
from steersman.envs.task import Devices, Outcome, Task
from steersman.errors import UsageError
from steersman.options import Count, NonNegative, Positive, Real, option

START_LIMIT = 10  # thresholds: no reading of a start is further off
LOSS_LIMIT = 15  # thresholds: a reading further off loses the beam
RAREST_START = 1e-3  # the smallest share of draws that must be valid starts
MAX_DRAWS = 100_000  # never reached by a built task; ends the search if fields were replaced after build()

Settings = Float[Array, "correctors"]
Orbit = Float[Array, "monitors"]


class Steering(Task):
    """A beamline whose hidden corrector settings u give the orbit x = M (u + λ u|u|) + σ N(0, 1) − reference.

    An action trims u. The agent sees x and is paid −RMS(x). An episode terminates once RMS(x) < threshold, and is
    truncated when the beam is lost.
    """

    beamline: Callable[[Plane], Response] = struct.field(pytree_node=False, kw_only=True)
    start: Literal["normal", "uniform"] = struct.field(pytree_node=False, default="normal")
    spread: float = 1.0  # of the settings at the start: a standard deviation, or a half-width
    setting: float = struct.field(pytree_node=False, default=1.0)  # what u = 1 is, in the unit of the correctors

    plane: Plane = option("x", "the plane to steer in")
    dof: Count | Literal["all"] = option("all", "keep only this many of the first monitors and correctors")
    noise: NonNegative = option(0.0, "standard deviation of each reading")
    nonlinearity: NonNegative = option(0.0, "λ: a corrector set to u kicks by u + λ·u·|u|")
    reference: tuple[Real, ...] = option((), "the orbit to steer to, one value per monitor; empty is 0", traced=True)
    threshold: Positive = option(0.2, "the RMS below which an episode is solved")
    trim: Annotated[Positive, Field(le=1e3)] = option(1.0, "the change of a setting at a full action")
    horizon: Count = option(40, "the most shots in an episode", traced=True)  # type: ignore[misc]
    units: Annotated[Real, Field(ge=1e-9, le=1e9)] = option(1.0, "factor on the readings and the reward")

    # Filled in by build().
    matrix: Any = None  # the observation per unit of u
    scale: Any = None  # the observation per unit of each reading
    target: Any = None  # the reference, scaled likewise
    monitors: tuple[str, ...] = struct.field(pytree_node=False, default=())
    correctors: tuple[str, ...] = struct.field(pytree_node=False, default=())
    reading_unit: str = struct.field(pytree_node=False, default="")
    knob_unit: str = struct.field(pytree_node=False, default="")

    @property
    def observation_space(self) -> Box:
        return Box(-np.inf, np.inf, self.matrix.shape[:1])

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, self.matrix.shape[1:])

    @property
    def unit(self) -> str:
        """The unit of the observations, such as "cm", or "0.001 cm" with `units=1000`."""
        base = self.reading_unit or "arb. units"
        return base if self.units == 1 else f"{1 / self.units:g} {base}"

    @property
    def goal(self) -> float:
        """The threshold in the unit of the observations."""
        return self.threshold * self.units

    def build(self) -> Self:
        response = self._kept(self.beamline(self.plane))
        return self._on(response, np.ones(len(response.monitors)))

    def devices(self) -> Devices:
        steps = (float(self.trim) * self.setting,) * len(self.correctors)
        scale = tuple(np.asarray(self.scale).tolist())
        reference = tuple(map(float, self.reference)) or (0.0,) * len(self.monitors)
        return Devices(
            self.correctors, self.knob_unit, steps, self.monitors, self.reading_unit, scale, reference, self.plane
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Settings, Orbit]:
        monitors, correctors = self.matrix.shape

        def draw(count: Any) -> tuple[Any, Settings, Orbit]:
            normal = jax.random.normal(jax.random.fold_in(key, count), (correctors + monitors,))
            settings, jitter = jnp.split(normal, [correctors])
            if self.start == "uniform":
                settings = jax.lax.erf(settings / 2**0.5)  # uniform on (−1, 1), without a second generator call
            settings = self.spread * settings
            return count + 1, settings, self._orbit(settings, jitter)

        # A solved orbit is no start, so the zeros force a first draw and the generator is compiled only once.
        _, settings, orbit = jax.lax.while_loop(
            lambda drawn: ~self._is_start(drawn[2]) & (drawn[0] < MAX_DRAWS),
            lambda drawn: draw(drawn[0]),
            (0, jnp.zeros(correctors), jnp.zeros(monitors)),
        )
        return settings, orbit

    def step(self, key: PRNGKeyArray, state: Settings, action: Settings) -> tuple[Settings, Outcome]:
        settings = state + self.trim * jnp.clip(action, -1, 1)
        orbit = self._orbit(settings, jax.random.normal(key, self.target.shape))
        rms = _rms(orbit)
        solved = rms < self.goal
        lost = ~solved & (abs(orbit).max() > LOSS_LIMIT * self.goal)
        info = {"is_success": solved, "beam_lost": lost, "rms": rms}
        return settings, Outcome(orbit, -rms, terminated=solved, truncated=lost, info=info)

    def _kept(self, response: Response) -> Response:
        if self.dof == "all":
            return response
        if self.dof > (most := min(response.values.shape)):
            raise UsageError(f"dof cannot be {self.dof}: these monitors and correctors allow at most {most}.")
        return response.part(range(self.dof), range(self.dof))

    def _on(self, response: Response, weights: np.ndarray) -> Self:
        """The task on that beamline, if it can be played."""
        if self.reference and len(self.reference) != len(weights):
            raise UsageError(
                f"reference needs one value for each of the {len(weights)} monitors, but has {len(self.reference)}."
            )
        scale = self.units * weights
        built = self.replace(
            matrix=(scale[:, None] * self.setting * response.values).astype(np.float32),
            scale=scale.astype(np.float32),
            target=(scale * np.array(self.reference or 0)).astype(np.float32),
            monitors=response.monitors,
            correctors=response.correctors,
            reading_unit=response.reading_unit,
            knob_unit=response.knob_unit,
        )
        if self.reference:
            built._check_reference()
        built._check_starts()
        return built

    # These three take NumPy arrays and batches too, so that build() checks the real rules without compiling.

    def _kicks(self, settings: Any) -> Any:
        return settings + self.nonlinearity * settings * abs(settings)

    def _orbit(self, settings: Any, jitter: Any) -> Any:
        return self._kicks(settings) @ self.matrix.T + self.scale * self.noise * jitter - self.target

    def _is_start(self, orbit: Any) -> Any:
        return (_rms(orbit) >= self.goal) & (abs(orbit).max(-1) <= START_LIMIT * self.goal)

    def _check_reference(self) -> None:
        from scipy.optimize import lsq_linear

        # Bounded, because a nearly singular matrix reaches any orbit with settings that no episode could dial in.
        reach = self._kicks(self.spread + self.trim * self.horizon)
        nearest = lsq_linear(self.matrix.astype(float), self.target.astype(float), (-reach, reach), method="bvls")
        if (miss := _rms(nearest.fun) / self.units) >= self.threshold:
            raise UsageError(
                f"The correctors cannot reach this reference within an episode: the nearest orbit is {miss:.3g} off "
                f"(RMS), and the threshold is {self.threshold:g}. Choose a smaller reference or a larger threshold."
            )

    def _check_starts(self) -> None:
        rng, draws = np.random.default_rng(0), round(10 / RAREST_START)
        monitors, correctors = self.matrix.shape
        size = (draws, correctors)
        settings = self.spread * (rng.uniform(-1, 1, size) if self.start == "uniform" else rng.normal(size=size))
        orbits = self._orbit(settings, rng.normal(size=(draws, monitors)))
        if self._is_start(orbits).mean() >= RAREST_START:
            return
        typical = np.median(_rms(orbits)) / self.units
        if typical < self.threshold:
            problem, fix = "is solved already", "Lower the threshold"
        else:
            problem = f"has a reading more than {START_LIMIT} thresholds off"
            fix = "Raise the threshold, or lower noise, nonlinearity or reference"
        raise UsageError(
            f"No episode can start: with threshold={self.threshold:g}, nearly every random orbit {problem} "
            f"(their RMS is about {typical:.2g}). {fix}."
        )


def _rms(orbit: Any) -> Any:
    return (orbit**2).mean(-1) ** 0.5
