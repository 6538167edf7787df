"""A machine file's [objective], [constraints] and [context]: one reading to raise or lower, within limits."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from steersman.errors import UsageError, import_named, unknown
from steersman.machine.errors import MachineError
from steersman.machine.link import described
from steersman.machine.tables import Name, Table, distinct
from steersman.options import Positive, Real, checked
from steersman.search.bounds import Bound, bounds_on

TITLES = ("objective", "constraints", "context")
OBJECTIVE = {
    "channel": "the reading to raise or lower",
    "targets": 'several readings, each with the value that it should have, as in { "SCREEN:X" = 0 }',
    "weights": "a factor on each of those readings' offsets",
    "function": "module:function, which takes the readings by channel and gives one number",
    "channels": "the readings that the function takes",
    "direction": "max or min",
    "goal": "the value at which the work is done",
    "unit": "the objective's unit, for the display",
}
FORMS = {"channel": ("direction",), "targets": ("weights",), "function": ("channels", "direction")}  # and their keys
LIMITS = {"below": "the value that it must stay under", "above": "the value that it must stay over"}
QUOTES = ', as in "BLM.1" = { below = 4.0 }, with the quotes'


@dataclasses.dataclass(frozen=True)
class Aim:
    label: str  # tells one objective from another
    inputs: tuple[str, ...]  # the channels that it is computed from
    sign: int  # 1 to raise it, −1 to lower it
    goal: float | None
    unit: str
    formula: Callable[[Mapping[str, float]], float]
    constraints: tuple[Bound, ...]
    losses: tuple[Bound, ...]
    context: tuple[str, ...]

    @property
    def channels(self) -> tuple[str, ...]:
        """Those that each shot must renew."""
        return tuple(dict.fromkeys([*self.inputs, *(bound.channel for bound in self.constraints)]))

    @property
    def bounds(self) -> tuple[Bound, ...]:
        return *self.constraints, *self.losses

    @property
    def name(self) -> str:
        return self.label if self.inputs == (self.label,) else "objective"

    def value(self, readings: Mapping[str, float]) -> float:
        inputs = {channel: readings[channel] for channel in self.inputs}
        return math.nan if any(map(math.isnan, inputs.values())) else self.formula(inputs)

    def reward(self, value: float) -> float:
        """Under 0 until the goal is met, so that no agent is paid for putting that off."""
        return self.sign * (value - (self.goal or 0))

    def meets_goal(self, value: float) -> bool:
        return self.goal is not None and self.reward(value) >= 0

    def told(self, value: float) -> str:
        return f"{value:.4g} {self.unit}".strip()


def read_aim(contents: Mapping[str, Any], losses: Mapping[str, float], folder: Path) -> Aim | None:
    if "objective" not in contents:
        for title in contents.keys() & TITLES:
            raise UsageError(
                f"[{title}] belongs with an [objective]. Add one, or keep an orbit's limits under [losses]."
            )
        return None
    table, given = Table("objective", contents["objective"], OBJECTIVE), contents["objective"]
    if len(forms := [form for form in FORMS if form in given]) != 1:
        raise UsageError("[objective] needs exactly one of channel, targets and function.")
    for key in given.keys() - {*forms, *FORMS[forms[0]], "goal", "unit"}:
        raise UsageError(f"objective.{key} has no effect beside {forms[0]}. Leave it out.")
    sign = -1 if "targets" in given or table.one("direction", Literal["max", "min"]) == "min" else 1
    label, inputs, formula = {"channel": _channel, "targets": _targets, "function": _function}[forms[0]](table, folder)
    goal, unit = table.one("goal", Positive if "targets" in given else Real, None), table.one("unit", Name, "")
    watch = Table("context", contents.get("context", {"channels": []}), {"channels": "readings that no knob moves"})
    context = distinct("context.channels", watch.one("channels", tuple[Name, ...]))
    hard = tuple(bound for channel, limit in losses.items() for bound in bounds_on(channel, None, limit))
    aim = Aim(label, inputs, sign, goal, unit, formula, _constraints(contents.get("constraints", {})), hard, context)
    _check_together(aim)
    return aim


Form = tuple[str, tuple[str, ...], Callable[[Mapping[str, float]], float]]


def _channel(table: Table, _: Path) -> Form:
    channel = table.one("channel", Name)
    return channel, (channel,), lambda readings: readings[channel]


def _targets(table: Table, _: Path) -> Form:
    """The RMS offset, in the readings' unit whatever factor the weights have in common."""
    if not (targets := table.one("targets", dict[Name, Real])):
        raise UsageError("objective.targets is empty. Give at least one channel and its value.")
    given = table.one("weights", dict[Name, Positive], {})
    for channel in given.keys() - targets.keys():
        raise unknown("channel in objective.weights:", channel, targets)
    weights = np.array([given.get(channel, 1.0) for channel in targets])
    terms = (f"{channel} − {target:g}" for channel, target in targets.items())
    label = ", ".join(
        term if weight == 1 else f"{weight:g}·({term})" for term, weight in zip(terms, weights, strict=True)
    )

    def offset(readings: Mapping[str, float]) -> float:
        offsets = np.array([readings[channel] - target for channel, target in targets.items()])
        return float(np.linalg.norm(weights * offsets) / np.linalg.norm(weights))

    return f"RMS of {label}", tuple(targets), offset


def _function(table: Table, folder: Path) -> Form:
    name = table.one("function", Name)
    if not (channels := distinct("objective.channels", table.one("channels", tuple[Name, ...]))):
        raise UsageError("objective.channels is empty. List the readings that the function takes.")
    # On first use, so that a restore needs nothing of it.
    function = functools.cache(functools.partial(function_beside, folder, "objective", name))

    def value(readings: Mapping[str, float]) -> float:
        own = function()
        try:
            found = own(dict(readings))
        except Exception as error:
            raise MachineError(f"The objective {name} failed on {readings}: {described(error)}") from error
        if np.shape(found) != () or np.asarray(found).dtype.kind not in "iuf":
            raise MachineError(f"The objective {name} gave {found!r}. Return one number, or NaN for a failed shot.")
        return float(found) if math.isfinite(found) else math.nan

    return name, channels, value


def function_beside(folder: Path, kind: str, name: str) -> Callable[..., Any]:
    """A user's function, whose module may lie beside the machine file."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if not callable(found := import_named(kind, name)):
        raise UsageError(f"The {kind} {name} is not a function. Name one, as module:function.")
    return found


def _constraints(table: Any) -> tuple[Bound, ...]:
    bounds = []
    for channel, given in checked("[constraints]", table, dict[Name, dict[str, Real]], QUOTES).items():
        limits = Table(f"constraints.{channel}", given, LIMITS)
        above, below = limits.one("above", Real, None), limits.one("below", Real, None)
        if not given:
            raise UsageError(f"The constraint on {channel} has no limit. Give it below, above or both.")
        if len(given) == 2 and above >= below:
            raise UsageError(f"{channel} cannot be both above {above:g} and below {below:g}. Mend [constraints].")
        bounds += bounds_on(channel, above, below)
    return tuple(bounds)


def _check_together(aim: Aim) -> None:
    for bound in aim.bounds:
        if (
            aim.goal is not None
            and bound.channel == aim.name
            and bound.side == aim.sign
            and bound.margin(aim.goal) <= 0
        ):
            raise UsageError(f"The goal of {aim.goal:g} cannot be met with {bound}. Ease one of the two.")
    for hard in aim.losses:
        for bound in aim.constraints:
            if bound.channel == hard.channel and bound.limit >= hard.limit:
                raise UsageError(
                    f"The constraint {bound} contradicts [losses], which ends the run at {hard.limit:g}. "
                    "Put the constraint under that."
                )
    for channel in set(aim.context) & {*aim.channels, *(bound.channel for bound in aim.losses)}:
        raise UsageError(f"{channel} is tuned or limited, so it is no context. Take it out of [context].")
