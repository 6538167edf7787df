"""Orbit correction that identifies the response matrix from its own shots, as Bayesian linear regression."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.agents.algorithm import Choice
from steersman.control.matrix import MatrixController, Sums
from steersman.options import NonNegative, Positive, Real, Share, option
from steersman.replay.feed import Clock, Report, Step

# All these are ratios, so that nothing depends on the units of the readings.
RIDGES = np.logspace(-4, 1, 21, dtype=np.float32)  # λ: the variance of a shot's noise, over that of an entry of R
USUAL_RIDGE, RIDGE_SPREAD = 0.03, 2.5  # the prior of ln λ
MODEL_ERROR = 0.2  # of a given matrix, until shots tell better
LEAST_KEPT = 1e-3  # of the weight of the older shots, however great the surprise
DAMPING = 1e-4  # keeps the knobs from wandering where they have no effect
TINY = 1e-30  # stands for a variance of 0
SOLVER_STEPS = 100


class Fit(NamedTuple):
    matrix: Float[Array, "readings knobs"]
    doubt: Float[Array, "knobs knobs"]  # the square root of the covariance of each of its rows
    noise: Scalar  # the variance of a change, beyond what any matrix explains

    @property
    def size(self) -> Scalar:
        """The RMS that an entry of the true matrix is expected to have."""
        return jnp.sqrt(jnp.mean(self.matrix**2) + jnp.sum(self.doubt**2) / len(self.doubt) + TINY)


class State(NamedTuple):
    model: Float[Array, "readings knobs"]  # the given matrix. The sums are of what it fails to predict.
    sums: Sums
    fit: Fit


class Response(MatrixController):
    """Corrects with the matrix that best explains the shots so far, and probes only while that is not enough."""

    probe: Annotated[Share, Field(gt=0)] = option(0.25, "the largest probing move, on actions that span [−1, 1]")
    caution: NonNegative = option(0.5, "how much it shuns moves whose effect it is unsure of")
    memory: Annotated[Real, Field(ge=2)] = option(300.0, "shots over which an old one fades, if nothing surprises")
    surprise: Positive = option(3.0, "standard deviations of a miss beyond which it forgets faster")

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        spread = MODEL_ERROR * jnp.sqrt(jnp.mean(self.given**2) + TINY)  # alg: init
        fit = Fit(self.given, doubt=spread * jnp.eye(self.actions.size), noise=USUAL_RIDGE * spread**2)  # alg: init
        return State(self.given, Sums.empty(*self.given.shape), fit)

    def exploit(self, state: State, obs: Array) -> Array:
        fit = state.fit
        matrix, doubt, orbit = fit.matrix / fit.size, fit.doubt / fit.size, obs / fit.size
        curvature = matrix.T @ matrix + self.caution * len(orbit) * doubt @ doubt  # alg: correct
        return lowest_in_box(curvature, slope=matrix.T @ orbit)  # alg: correct

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        fit, action = state.fit, self.exploit(state, obs)
        left = jnp.sqrt(jnp.mean((obs + fit.matrix @ action) ** 2))  # alg: left
        reach = jnp.minimum(self.probe, left / fit.size / len(action) ** 0.5)  # alg: probe
        unknown = fit.doubt @ jax.random.rademacher(key, action.shape, jnp.float32)  # alg: probe
        return Choice(jnp.clip(action + reach * unknown / fit.size, -1, 1))  # alg: probe

    def update(self, state: State, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[State, Report]:
        model, sums, fit = state
        change = shot.next_obs - shot.obs  # alg: change
        miss = jnp.mean((change - fit.matrix @ shot.action) ** 2)  # alg: surprise
        expected = fit.noise + jnp.sum((fit.doubt @ shot.action) ** 2)  # alg: surprise
        excess = miss / (self.surprise**2 * expected + TINY)  # alg: forget
        kept = jnp.clip(excess**-2, LEAST_KEPT, 1 - 1 / self.memory)  # alg: forget
        sums = sums.add(shot.action, change - model @ shot.action, kept)  # alg: add
        return State(model, sums, fitted(model, sums)), Report(miss)


def fitted(model: Array, sums: Sums) -> Fit:
    """Ridge regression towards `model`, with the ridge under which the shots are most likely."""
    excitation, axes = jnp.linalg.eigh(sums.aa)
    excitation, along, ridges = jnp.maximum(excitation, 0), sums.ya @ axes, jnp.asarray(RIDGES)
    explained = (jnp.sum(along**2, axis=0) / (excitation + ridges[:, None])).sum(axis=1)
    unexplained = jnp.maximum(sums.yy - explained, 1e-6 * sums.yy + TINY)
    misfit = sums.shots * jnp.log(unexplained) + jnp.log1p(excitation / ridges[:, None]).sum(axis=1)  # alg: ridge
    best = jnp.argmin(misfit + (jnp.log(ridges / USUAL_RIDGE) / RIDGE_SPREAD) ** 2 / 2)  # alg: ridge
    noise, precision = unexplained[best] / (len(model) * sums.shots), excitation + ridges[best]
    matrix = model + along / precision @ axes.T  # alg: fit
    doubt = axes * jnp.sqrt(noise / precision) @ axes.T  # alg: doubt
    return Fit(matrix, doubt, noise)


def lowest_in_box(curvature: Array, slope: Array) -> Array:
    """The a in [−1, 1]ⁿ with the lowest ½ aᵀ·curvature·a + slope·a, by projected descent with Nesterov's momentum."""
    steepest = jnp.linalg.norm(curvature) + TINY

    def descend(count: Scalar, points: tuple[Array, Array]) -> tuple[Array, Array]:
        last, ahead = points
        point = jnp.clip(ahead - (curvature @ ahead + slope) / steepest - DAMPING * ahead, -1, 1)
        return point, point + count / (count + 3) * (point - last)

    return jax.lax.fori_loop(0, SOLVER_STEPS, descend, (jnp.zeros_like(slope), jnp.zeros_like(slope)))[0]
