"""Whether what a policy has learnt, what a log holds, or what a file allows applies to a machine."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box

from steersman.beam.matching import read_for
from steersman.beam.units import size_in
from steersman.errors import UsageError
from steersman.machine.description import Description, Knobs, Readings
from steersman.machine.folder import MACHINE
from steersman.machine.machine_file import read_description

if TYPE_CHECKING:
    from gest_api.vocs import VOCS

    from steersman.envs.task import Devices


def devices_of(description: Description) -> "Devices":
    from steersman.envs.task import Devices, Tuning  # which imports JAX

    knobs, monitors = description.knobs, description.readings
    if aim := description.aim:
        seen = [*zip(knobs.names, (1 / (knobs.high - knobs.low)).tolist(), knobs.low.tolist(), strict=True)]
        seen += [(bound.channel, -bound.side / bound.unit, bound.limit) for bound in aim.bounds]
        names, scales, references = zip(*seen, *((channel, 1.0, 0.0) for channel in aim.context), strict=True)
        rewards = aim.label, aim.sign, aim.reward(0), None if aim.goal is None else 0.0
        counts = len(aim.constraints), len(aim.losses), len(aim.context)
        tuning = Tuning(*rewards, tuple((knobs.max_step / knobs.step).tolist()), *counts)
        return Devices(
            knobs.names, knobs.unit, tuple(knobs.step.tolist()), names, "", scales, references, "", knobs.rf, tuning
        )
    step, weight, reference = (tuple(each.tolist()) for each in (knobs.step, monitors.weight, monitors.reference))
    observed = monitors.names, monitors.unit, weight, reference, monitors.plane
    return Devices(knobs.names, knobs.unit, step, *observed, rf=knobs.rf)


def vocs_of(description: Description) -> "VOCS":
    """A loss monitor that has no constraint of its own gets one at its limit."""
    from gest_api.vocs import VOCS

    if (aim := description.aim) is None:
        raise UsageError(f"A generator needs one reading to raise or lower. Add an [objective] to {description.path}.")
    knobs, limits = description.knobs, dict[str, dict[int, float]]()
    for bound in (*aim.losses, *aim.constraints):
        limits.setdefault(bound.channel, {})[bound.side] = bound.limit
    words = {(1,): "LESS_THAN", (-1,): "GREATER_THAN", (-1, 1): "BOUNDS"}
    spans = dict(zip(knobs.names, np.transpose([knobs.low, knobs.high]).tolist(), strict=True))
    return VOCS(
        variables=spans | dict.fromkeys(aim.context, "CONTEXTUAL"),
        objectives={aim.name: "MAXIMIZE" if aim.sign > 0 else "MINIMIZE"},
        constraints={name: [words[(*sorted(each),)], *sorted(each.values())] for name, each in limits.items()},
    )


def observation_space_of(description: Description) -> Box:
    if (aim := description.aim) is None:
        return Box(-np.inf, np.inf, (len(description.readings.names),))
    spans = [(0, 1)] * len(description.knobs.names) + [(-np.inf, np.inf)] * (len(aim.bounds) + len(aim.context))
    return Box(*np.array(spans, np.float32).T)


def model_of(description: Description, source: Any, or_x: bool = False, /, **options: Any) -> np.ndarray:
    """The response matrix of a file or a lattice, for the machine's devices and in their units."""
    knobs, monitors = description.knobs, description.readings
    devices = monitors.names, knobs.names, monitors.unit, knobs.unit, monitors.plane, knobs.rf
    return read_for(source, *devices, or_x, **options)


def check_devices(trained: "Devices | None", description: Description) -> None:
    """Names, order and plane must agree, and what an action and an observation stand for, in whichever unit.

    The reference need not: observations are offsets from it.
    """
    refusal = f"This policy does not fit {description.path}."
    if trained is None:
        raise UsageError(f"{refusal} It was trained without named devices. Train it on a steering task or a machine.")
    knobs, monitors = description.knobs, description.readings
    if trained.tuning or description.aim:
        if fault := _other_tuning(trained, devices_of(description)):
            raise UsageError(f"{refusal} {fault}")
        return
    faults = (
        _other_names("knobs", trained.knobs, knobs.names)
        or _other_rf(trained.rf, knobs.rf)
        or _other_scales(knobs, trained.knob_unit, trained.step),
        _other_names("readings", trained.readings, monitors.names)
        or _other_scales(monitors, trained.reading_unit, trained.reading_scale),
        _other_plane(trained.plane, monitors.plane),
    )
    if any(faults):
        raise UsageError(" ".join([refusal, *filter(None, faults)]))


def check_log(log: Path, description: Description) -> None:
    """Refuses a log whose numbers stand for other moves or offsets. Its reader matches the devices by name."""
    if not (copy := log.parent / MACHINE).is_file():
        warnings.warn(f"There is no {copy}, so the step and weight of {log} are not checked.", stacklevel=2)
        return
    then = read_description(copy)
    aims = [(each.aim.label, each.aim.sign) if each.aim else None for each in (then, description)]
    if aims[0] != aims[1]:
        raise UsageError(
            f"The log {log} is of {_job(aims[0])}, but {description.path} of {_job(aims[1])}. Give another."
        )
    if {then.readings.plane, description.readings.plane} == {"x", "y"}:
        raise UsageError(
            f"The log {log} is of plane {then.readings.plane}, but {description.path} is not. Give another."
        )
    sides = (
        (description.knobs, then.knobs, then.knobs.step),
        (description.readings, then.readings, then.readings.weight),
    )
    for group, logged, scales in sides[: 1 if description.aim else 2]:
        if (known := logged.by_name(scales)).keys() >= set(group.names) and (
            fault := _other_scales(group, logged.unit, [known[name] for name in group.names])
        ):
            raise UsageError(f"The log {log} does not fit {description.path}. {fault}")


def check_limits(description: Description, lowest: np.ndarray, highest: np.ndarray) -> None:
    """Refuses limits beyond those of the control system, which would clip a write or reject it."""
    knobs = description.knobs
    for key, own, theirs, side in ("low", knobs.low, lowest, -1), ("high", knobs.high, highest, 1):
        if (beyond := side * (own - theirs) > knobs.tolerance).any():
            pairs = ", ".join(f"{json.dumps(knobs.names[i])} = {theirs[i]:.12g}" for i in np.flatnonzero(beyond))
            raise UsageError(
                f"For {knobs.listed(beyond)}, {key} in {description.path} lies beyond the control system's own limit "
                f"({'DRVH' if side > 0 else 'DRVL'} in EPICS, {'max' if side > 0 else 'min'}_value in Tango). "
                f"Give {key} these values, or tighter ones: {pairs}."
            )


def _job(aim: tuple[str, int] | None) -> str:
    return "an orbit" if aim is None else f"{'raising' if aim[1] > 0 else 'lowering'} {aim[0] or 'one reading'}"


def _other_tuning(trained: "Devices", given: "Devices") -> str:
    """Its observations are shares of the limits, so those must be the same. A task's knobs have no unit."""
    nameless = trained.tuning is not None and not trained.tuning.objective
    aims = [each.tuning and ("" if nameless else each.tuning.objective, each.tuning.sign) for each in (trained, given)]
    if aims[0] != aims[1]:
        return f"It was trained on {_job(aims[0])}, but the file is for {_job(aims[1])}. Train a policy for that."
    if fault := _other_names("knobs", trained.knobs, given.knobs):
        return fault
    count = len(given.knobs)
    if trained.readings != given.readings:
        seen = ", ".join(trained.readings[count:]) or "nothing"
        return f"Beside the knobs it sees {seen}. Give just that under [constraints], [losses] and [context], in order."
    if trained.knob_unit not in ("", given.knob_unit):
        return f"It has its knobs in {trained.knob_unit}, not {given.knob_unit}. Give channels in that unit."
    theirs, ours = (np.array([each.reference, each.reading_scale]) for each in (trained, given))
    if trained.knob_unit and not (same := np.isclose(theirs, ours, rtol=1e-6, atol=0).all(axis=0)).all():
        limit, scale = theirs[:, at := same.argmin()]
        was = f"low = {limit:.7g} and high = {limit + 1 / scale:.7g}" if at < count else f"a limit of {limit:.7g}"
        return (
            f"It was trained with other limits on {given.readings[at]}: {was}. Give those, or start from its shots.csv."
        )
    if not np.allclose(needed := trained.step * theirs[1, :count] / ours[1, :count], given.step, rtol=1e-5, atol=0):
        return f"It needs step = [{', '.join(f'{each:.7g}' for each in needed)}] under [knobs]."
    return ""


def _other_names(title: str, trained: Sequence[str], given: Sequence[str]) -> str:
    if absent := [name for name in trained if name not in given]:
        return f"It needs {', '.join(absent)} among the {title}. Add or unmask that, or train a policy without."
    if extra := [name for name in given if name not in trained]:
        return f"It was trained without the {title} {', '.join(extra)}. Leave that out, or train a policy with it."
    if tuple(trained) != tuple(given):
        return (
            f"Its {title} are in another order. List them as {', '.join(trained)}, and each list under [{title}] too."
        )
    return ""


def _other_rf(trained: str, given: str) -> str:
    if trained == given:
        return ""
    return f'It needs rf = "{trained}" under [knobs].' if trained else f"It does not know {given} as the RF frequency."


def _other_plane(trained: str, given: str) -> str:
    if trained and not given:
        advice = "To have that checked, state the machine's as plane under [readings]."
        warnings.warn(f"The policy steers in plane {trained}. {advice}", stacklevel=3)
    if {trained, given} == {"x", "y"}:
        return f"It steers in plane {trained}, but the machine's is {given}. Train a policy for that."
    return ""


def _other_scales(group: Knobs | Readings, unit: str, scales: Sequence[float]) -> str:
    """`scales` are steps in `unit`, or weights per `unit`."""
    title, key, power = ("knobs", "step", 1) if isinstance(group, Knobs) else ("readings", "weight", -1)
    if not unit:
        warnings.warn(f"The policy states no unit for its {title}, so {group.unit} is not checked.", stacklevel=3)
    if (size := size_in(unit or group.unit, group.unit)) is None:
        return f"It has its {title} in {unit}, not {group.unit}. Give channels in {unit}, or learn in {group.unit}."
    needed = np.multiply(scales, np.where(np.array(group.names) == getattr(group, "rf", ""), 1, size**power))
    if np.allclose(needed, getattr(group, key), rtol=1e-5, atol=0):
        return ""
    values = [f"{value:.7g}" for value in needed]
    line = values[0] if len(set(values)) == 1 else f"[{', '.join(values)}]"
    why = "" if size == 1 else f", since its {title} are in {unit}"
    return f"It needs {key} = {line} under [{title}]{why}.{' For smaller moves, set max_step.' * (key == 'step')}"
