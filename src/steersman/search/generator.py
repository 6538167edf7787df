"""`Bayes`, a generator of gest-api."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gest_api import vocs as kinds
from gest_api.generator import Generator
from gest_api.vocs import VOCS

from steersman.errors import UsageError, unknown
from steersman.options import Count, Positive, Real, Seed, checked
from steersman.search.belief import Belief, Limits, Memory
from steersman.search.bounds import Bound, bounds_on
from steersman.search.choosing import next_shot

USUAL_STEP = 0.1  # of a variable's range
FIRST_TRIES = 3  # shots at the start, before it is taken to break a constraint or to give no reading
SIMULATED = 10  # shots for each variable, and for two more
Point = dict[str, Any]


class Bayes(Generator):
    """Local, safe Bayesian optimisation of one noisy objective: the agent `bayes`, without a machine or its guard.

    `vocs` names the variables with their ranges, the objective and the constraints. `seed` decides its random numbers.
    `start` has the present value of each variable; without it, the last result that was ingested stands for that. No
    suggestion is further than `max_step` from the one before: a number, or one for each name, by default a tenth of the
    range. `prior` is a simulator, which takes a point and gives its readings; earlier results; or another `Bayes`.
    """

    def __init__(
        self,
        vocs: VOCS,
        start: Mapping[str, float] | None = None,
        *,
        seed: int = 0,
        max_step: float | Mapping[str, float] | None = None,
        prior: "Callable[[Point], Mapping[str, float]] | Iterable[Mapping[str, Any]] | Bayes | None" = None,
    ) -> None:
        super().__init__(vocs)
        self.vocs, self._rng = vocs, np.random.default_rng(checked("seed", seed, Seed))
        self._context = [name for name, kind in vocs.variables.items() if isinstance(kind, kinds.ContextualVariable)]
        self._knobs = [name for name in vocs.variables if name not in self._context]
        self._low, self._high = np.array([vocs.variables[name].domain for name in self._knobs]).T
        self._step, self._bounds = (
            self._steps(max_step),
            [b for each in vocs.constraints.items() for b in _bounds(*each)],
        )
        ((self._objective, aim),) = vocs.objectives.items()
        self._sign = 1 if isinstance(aim, kinds.MaximizeObjective) else -1
        self._start = self._here = None if start is None else self._checked_start(start)
        limits = Limits(np.zeros(len(self._knobs)), (self._high - self._low) / self._step, np.ones(len(self._bounds)))
        self._belief = Belief(Memory.blank(len(self._knobs), len(self._bounds), len(self._context)), limits)
        self.results: list[Point] = []  # all that it has ingested
        self._failures, self._sound, self._asked = 0, False, False
        if prior is not None:
            self._begin_with(prior, max_step)

    def _validate_vocs(self, vocs: VOCS) -> None:
        if not isinstance(vocs, VOCS):
            raise UsageError(f"Bayes needs a gest_api.vocs.VOCS, but got {vocs!r}.")
        aims = list(vocs.objectives.values())
        if len(aims) != 1 or not isinstance(aims[0], kinds.MaximizeObjective | kinds.MinimizeObjective):
            raise UsageError("Bayes needs exactly one objective, to MAXIMIZE or MINIMIZE. Make the others constraints.")
        knobs = {name: kind for name, kind in vocs.variables.items() if not isinstance(kind, kinds.ContextualVariable)}
        for name, kind in knobs.items():
            if not isinstance(kind, kinds.ContinuousVariable) or not np.isfinite(kind.domain).all():
                raise UsageError(f"Bayes needs finite bounds for {name}, as in [0, 1]. It takes no discrete variable.")
        if not knobs:
            raise UsageError("Bayes has nothing to move. Give it a variable with bounds.")

    def suggest(self, num_points: int | None = None) -> list[Point]:
        """The next `num_points` points, by default one, to be taken in their order."""
        count = checked("num_points", 1 if num_points is None else num_points, Count)
        if self._here is None:
            raise UsageError("Bayes starts from the present settings. Give them as start=, or ingest a shot at them.")
        self._check_readings()
        self._asked = True
        if self._start is not None or not self._sound:
            return [self._point(self._here if self._start is None else self._start) for _ in range(count)]
        belief, shots = self._belief, [self._here]
        for left in reversed(range(count)):
            shots.append(settings := next_shot(belief, shots[-1], self._rng))
            if left:  # as if it had read what is expected
                value, *loads = (each.reading(each.guess(settings[None]).mean)[0] for each in belief.surfaces)
                margins = np.subtract(1, loads) * belief.memory.units
                belief = belief.after(settings, value, margins, belief.memory.shots.context[-1])
        return [self._point(settings) for settings in shots[1:]]

    def ingest(self, results: Iterable[Mapping[str, Any]]) -> None:
        """Learns from the `results` of any shots, its own or not, each with its settings and readings by name.

        A reading of NaN or None marks a shot that failed.
        """
        results = [dict(result) for result in results]
        for result, (settings, readings, context) in zip(results, list(map(self._row, results)), strict=True):
            self.results.append(result)
            self._here = settings
            if self._start is not None and (self._asked or abs(settings - self._start).max() < 1e-3):
                self._start = None
            if self._sound or (np.isfinite(readings).all() and (readings[1:] >= 0).all()):
                self._belief, self._sound = self._belief.after(settings, readings[0], readings[1:], context), True
            else:
                self._failures += self._start is None

    def best(self) -> dict[str, float]:
        """The settings that it would leave, by name. They need not be those of any shot."""
        if not self._sound:
            raise UsageError("No shot has had a reading and kept the constraints yet. Ingest one first.")
        return self._named(self._belief.memory.centre)

    def _check_readings(self) -> None:
        if not self._sound and self._failures >= FIRST_TRIES:
            last = self.results[-1]
            for bound in self._bounds:
                if not bound.margin(_number(last, bound.channel)) >= 0:
                    raise UsageError(
                        f"The start breaks the constraint {bound}: it reads {last[bound.channel]}. "
                        "Start from settings that keep it, or ease it."
                    )
            raise UsageError(f"{self._objective} is NaN at the start. Start from settings at which it can be read.")
        if self._belief.memory.is_constant:
            raise UsageError(
                f"{self._objective} has been exactly {self.results[-1][self._objective]} at all settings so far, so "
                "nothing shows the way. Check that it is live, or start where there is some signal."
            )

    def _begin_with(self, prior: Any, max_step: Any) -> None:
        start = self._start
        if isinstance(prior, Bayes):
            prior = prior.results
        elif callable(prior):
            if start is None:
                raise UsageError("A simulator is searched from the present settings. Give them as start=.")
            rehearsal = Bayes(self.vocs, self._named(start), seed=int(self._rng.integers(2**32)), max_step=max_step)
            for _ in range(SIMULATED * (len(self._knobs) + 2)):
                (point,) = rehearsal.suggest(1)
                rehearsal.ingest([dict.fromkeys(self._context, 0.0) | point | dict(prior(dict(point)))])
            prior = rehearsal.results
        elif isinstance(prior, str | Mapping) or not isinstance(prior, Iterable):
            raise UsageError(f"prior must be a function, a list of results or a Bayes, but it is {prior!r}.")
        self.ingest(prior)
        if not self._sound:
            raise UsageError(
                "No result in prior has a reading and keeps the constraints. Give others, or leave it out."
            )
        self._belief = Belief(self._belief.memory.as_prior(), self._belief.limits)
        self.results, self._start, self._here, self._failures, self._sound = [], start, start, 0, False

    def _steps(self, given: Any) -> np.ndarray:
        steps = dict(zip(self._knobs, USUAL_STEP * (self._high - self._low), strict=True))
        if given is not None:
            steps |= self._by_name("max_step", given if isinstance(given, Mapping) else dict.fromkeys(steps, given))
        return np.array([checked(f"max_step of {name}", step, Positive) for name, step in steps.items()])

    def _checked_start(self, start: Any) -> np.ndarray:
        given = self._by_name("start", checked("start", start, Mapping), (*self._context, *self.vocs.constants))
        if absent := [name for name in self._knobs if name not in given]:
            raise UsageError(f"start has no value for {absent[0]}. Give the present setting of every variable.")
        values = np.array([checked(f"The start of {name}", given[name], Real) for name in self._knobs])
        if (outside := (values < self._low) | (values > self._high)).any():
            raise UsageError(f"The start of {self._knobs[outside.argmax()]} lies outside its bounds. Widen them.")
        return (values - self._low) / self._step

    def _by_name(self, label: str, values: Mapping[str, Any], also: Iterable[str] = ()) -> dict[str, Any]:
        for name in values.keys() - {*self._knobs, *also}:
            raise unknown(f"variable in {label}:", name, self._knobs)
        return dict(values)

    def _row(self, result: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs = np.array([_number(result, name) for name in (*self._knobs, *self._context)])
        if np.isnan(inputs).any():
            name = (*self._knobs, *self._context)[np.isnan(inputs).argmax()]
            raise UsageError(f"A result has {result[name]!r} for the variable {name}. Give its value.")
        settings, context = np.split(inputs, [len(self._knobs)])
        margins = [bound.margin(_number(result, bound.channel)) for bound in self._bounds]
        readings = np.array([self._sign * _number(result, self._objective), *margins])
        return (settings - self._low) / self._step, readings, context

    def _named(self, settings: np.ndarray) -> dict[str, float]:
        values = np.clip(self._low + settings * self._step, self._low, self._high)
        return dict(zip(self._knobs, values.tolist(), strict=True))

    def _point(self, settings: np.ndarray) -> Point:
        return self._named(settings) | {name: constant.value for name, constant in self.vocs.constants.items()}


def _bounds(name: str, constraint: Any) -> list[Bound]:
    if isinstance(constraint, kinds.BoundsConstraint):
        return bounds_on(name, *constraint.range)
    below = isinstance(constraint, kinds.LessThanConstraint)
    return bounds_on(name, *((None, constraint.value) if below else (constraint.value, None)))


def _number(result: Mapping[str, Any], name: str) -> float:
    """NaN for a reading that failed."""
    if name not in result:
        if result.get("xopt_error"):  # with strict=False, Xopt passes on an evaluation that has raised
            return math.nan
        raise UsageError(f"A result has no {name}. Each needs every variable, the objective and the constraints.")
    try:
        value = math.nan if result[name] is None else float(result[name])
    except (TypeError, ValueError):
        raise UsageError(f"A result has {result[name]!r} for {name}. Give a single number.") from None
    return value if math.isfinite(value) else math.nan
