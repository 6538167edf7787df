"""Orbit correction that identifies the response matrix from its own shots, as Bayesian linear regression."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.agents.model_based.faults import GAIN, SOUND, Faults
from steersman.agents.model_based.matrix import MatrixController
from steersman.agents.model_based.regression import TINY, USUAL_RIDGE, Fit, Sums, fitted
from steersman.agents.model_based.solver import FINEST, Plan, descended, gains, inverted
from steersman.core.algorithm import Choice
from steersman.core.feed import Clock, Report, Step, when
from steersman.envs.room import Room
from steersman.envs.source import Manner
from steersman.options import NonNegative, Positive, Real, Share, detail, option

# All these are ratios, so that nothing depends on the units of the readings.
MODEL_ERROR = 0.2  # of a given matrix, until shots tell better
LEAST_KEPT = 1e-3  # of the weight of the older shots, however great the surprise
BASELINE_SHOTS = 20
MOST_SKIPPED = 2  # in a row: a monitor's spike spoils two changes
MANY_KNOBS = 50
BORNE_OUT = 0.3  # of the changes: a given matrix that misses them by less is one of this machine


class Baseline(NamedTuple):
    """How far the settings and the orbit now are from their means over the episode's latest `shots`."""

    shots: Scalar
    settings: Float[Array, " knobs"]
    orbit: Float[Array, " readings"]


class State(NamedTuple):
    model: Float[Array, "readings knobs"]  # the given matrix. The sums are of what it fails to predict.
    sums: Sums
    fit: Fit
    baseline: Baseline
    skipped: Scalar  # shots in a row that were not learnt from
    faults: Faults
    room: Room


class Response(MatrixController):
    """Corrects with the matrix that best explains the shots so far, and probes only while that is not enough."""

    probe: Annotated[Share, Field(gt=0)] = option(0.25, "the largest probing move, on actions that span [−1, 1]")
    caution: NonNegative = option(0.5, "how much it shuns moves that rest on a doubtful matrix or a noisy orbit")
    effort: Share = option(0.01, "the share of the orbit's square that a full move of one knob must remove to pay")
    memory: Annotated[Real, Field(ge=2)] = option(300.0, "shots over which an old one fades, if nothing surprises")
    surprise: Positive = option(3.0, "standard deviations of a miss beyond which it forgets faster")
    _descend: bool = detail(False, "correct as version 0.1 did")

    def manner(self, usual: Manner) -> Manner:
        return "learning" if usual == "blind" and self.matrix else usual

    def init(self, key: PRNGKeyArray, obs: Array) -> State:
        spread = jnp.sqrt(MODEL_ERROR**2 * jnp.mean(self.given**2) + TINY)  # alg: init
        fit = Fit(self.given, doubt=spread * jnp.eye(self.actions.size), noise=jnp.float32(0))  # alg: init
        baseline = Baseline(jnp.float32(1), jnp.zeros(self.actions.size), jnp.zeros_like(obs))
        shape, room = self.given.shape, jax.tree.map(jnp.asarray, Room.open(*self.given.shape))
        return State(self.given, Sums.empty(*shape), fit, baseline, jnp.int32(0), Faults.none(*shape), room)

    def begun(self, state: State, obs: Array) -> State:
        return self.screened(state, state.model, obs) if self.matrix else state

    def held(self, state: State) -> Array:
        return state.fit.matrix

    def first_carry(self) -> Scalar:
        """Whether the episode has had a shot."""
        return jnp.bool(False)

    def borne_out(self, state: State) -> Scalar:
        """Whether it was given a matrix, and that has roughly predicted the shots so far."""
        model, sums = state.model * state.faults.signs, state.sums
        changes = jnp.sum(model @ sums.aa * model) + jnp.sum(model**2) * jnp.mean(jnp.diag(sums.aa))  # alg: trust
        noise = 4 * state.faults.noise * len(model) * sums.shots
        return (bool(self.matrix) and not self._descend) & (sums.yy <= BORNE_OUT**2 * changes + noise)  # alg: trust

    def blur(self, state: State, orbit: Array) -> Scalar:
        return jnp.sqrt(2 * self.caution * state.faults.noise + self.effort * jnp.mean(orbit**2))  # alg: bold

    def kept(self, state: State, obs: Array) -> Array | None:
        matrix, orbit = self.reduced(state, obs)
        return gains(jnp.linalg.svdvals(matrix), self.blur(state, orbit)) if self.borne_out(state) else None

    def exploit(self, state: State, obs: Array) -> Array:
        trusting = self.borne_out(state)
        # While the dispersion is as doubtful as the rest, the RF frequency is a knob like the others.
        self = self.replace(room=self.room or state.room.opened(), rf=trusting * self.rf)
        matrix, orbit = self.reduced(state, obs)

        def bold(_: Plan) -> Plan:
            left, values, right = jnp.linalg.svd(matrix, full_matrices=False)  # alg: bold
            return inverted(left, values, right, gains(values, self.blur(state, orbit)), orbit)  # alg: bold

        plan = self.cautious(state.fit, matrix, orbit)
        return self.carried_out(when(trusting, bold, plan) if self.matrix else plan, state, obs, whole=False)

    def cautious(self, fit: Fit, matrix: Array, seen: Array) -> Plan:
        knobs = self.actions.size
        matrix, doubt, orbit = matrix / fit.size, fit.doubt * self.weights / fit.size, seen / fit.size
        noise_share = jnp.minimum(fit.noise / (jnp.mean(seen**2) + TINY), 10)  # alg: price
        price = self.effort * jnp.minimum(orbit @ orbit, 1e12) + self.caution * knobs * noise_share  # alg: price
        risk = self.caution * len(orbit) * doubt.T @ doubt  # alg: correct
        curvature, slope = matrix.T @ matrix + risk + price * jnp.eye(knobs), matrix.T @ orbit  # alg: correct
        if self._descend:
            return Plan(descended(curvature, slope), curvature)
        curvature += (FINEST**2 * jnp.sum(matrix**2) + TINY) * jnp.eye(knobs)
        return Plan(-jnp.linalg.solve(curvature, slope), curvature)  # alg: correct

    def act(self, state: State, key: PRNGKeyArray, obs: Array, carry: Scalar, clock: Clock) -> Choice:
        fit, room = state.fit, state.room
        action, trusted = self.within(room).exploit(state, obs), (state.faults.verdicts == SOUND) & ~room.masked
        left = jnp.sqrt(jnp.mean(trusted * (obs + fit.matrix @ action) ** 2))  # alg: left
        reach = ~self.borne_out(state) * jnp.minimum(self.probe, left / fit.size / len(action) ** 0.5)  # alg: probe
        unknown = self.weights * (fit.doubt @ jax.random.rademacher(key, action.shape, jnp.float32))  # alg: probe
        action = jnp.clip(action + reach * unknown / fit.size, room.low, room.high)  # alg: probe
        return Choice(action, carry=jnp.bool(True), extras=carry)

    def update(self, state: State, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[State, Report]:
        before, faults = state.faults, self.checked(state, state.model if self.matrix else None, shot)
        out = (before.verdicts != SOUND) | (faults.verdicts != SOUND) | state.room.masked
        step = jnp.where(out, state.fit.matrix @ shot.action, shot.next_obs - shot.obs)  # which teaches those nothing
        learnt, miss = self.learnt(state._replace(faults=faults), shot.action, step, shot.extras)
        found = (faults.reversed != before.reversed).any() | (
            (faults.verdicts == GAIN) > (before.verdicts == GAIN)
        ).any()
        anew = self.replace(given=state.model * faults.signs).init(key, shot.obs)  # alg: anew
        anew = anew._replace(model=state.model, faults=faults, room=state.room)
        return optax.tree.where(found, anew, learnt), Report(miss)  # alg: anew

    def learnt(self, state: State, action: Array, step: Array, goes_on: Scalar) -> tuple[State, Scalar]:
        """After an `action` that changed the orbit by `step`, and how far the fit had missed that.

        `goes_on` is whether the episode had a shot before this one.
        """
        model, sums, fit, baseline, skipped = state.model * state.faults.signs, *state[1:5]
        shots = jnp.where(goes_on, baseline.shots, 1)
        settings = action + (1 - 1 / shots) * baseline.settings  # alg: change
        orbit = step + (1 - 1 / shots) * baseline.orbit  # alg: change
        weight = jnp.sqrt(2 / (1 + 1 / shots))  # which makes the noise that of the difference of two shots
        move, change = weight * settings, weight * orbit  # alg: change
        miss = jnp.mean((change - fit.matrix @ move) ** 2)  # alg: surprise
        expected = self.surprise**2 * (fit.noise + jnp.sum((fit.doubt @ move) ** 2))  # alg: surprise
        kept = jnp.clip((expected / (miss + TINY)) ** 2, LEAST_KEPT, 1 - 1 / self.memory)  # alg: forget
        learnt = sums.add(move, change - model @ move, kept)  # alg: add
        baseline = Baseline(jnp.minimum(kept * shots + 1, BASELINE_SHOTS), settings, orbit)
        reversal = 4 * len(move) * fit.size**2 * (move @ move)  # the largest miss that any signs could cause
        foreign = miss > expected + jnp.where(skipped, 0, reversal)  # alg: skip
        foreign &= (sums.shots > MOST_SKIPPED) & (skipped < MOST_SKIPPED)  # alg: skip
        passed = state._replace(baseline=baseline._replace(shots=jnp.float32(1)), skipped=skipped + 1)  # alg: skip
        # Feedback makes its longest moves where they do the least. With many knobs, that passes for a noisy machine.
        early = (len(move) >= MANY_KNOBS and not (self.matrix or self._descend)) & (
            learnt.shots < len(move)
        )  # alg: cap
        fit = fitted(model, learnt, jnp.where(early, 1.1 * USUAL_RIDGE, jnp.inf))  # alg: cap
        state = state._replace(sums=learnt, fit=fit, baseline=baseline, skipped=jnp.int32(0))
        return optax.tree.where(foreign, passed, state), miss
