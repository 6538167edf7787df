"""Reading the machine file."""

import dataclasses
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictBool

from steersman.beam.monitor_values import read_monitor_values
from steersman.beam.optics import Plane
from steersman.errors import UsageError, unknown
from steersman.files import read_toml
from steersman.machine.aim import TITLES, Aim, read_aim
from steersman.machine.description import ENDLESS, FAR, PRESENT, Charge, Description, Feedback, Knobs, Pace, Readings
from steersman.machine.tables import Name, Table
from steersman.options import Count, NonNegative, Positive, Real, Whole, checked

SHORT_EPISODE = 10  # steps, between random moves around an objective
ONLY_FOR_STEERING = {"goal", "weight", "maskable", "upstream", "plane"}  # of [readings]
KEYS = {
    "knobs": {
        "names": "the knobs, in the order of the action",
        "unit": "the unit of their channels and of the numbers in this table",
        "channel": "the set-point's channel, in which {name} stands for the knob's name",
        "readback": "the channel of the measured value",
        "low": "the lowest set-point",
        "high": "the highest set-point",
        "step": "the change that a full action asks for",
        "max_step": "the largest change in one write",
        "tolerance": "how near a read-back must come to its set-point",
        "missteer": "the largest random offset between episodes",
        "rf": "the knob that is a ring's RF frequency, whose numbers are in Hz",
    },
    "readings": {
        "names": "the monitors, in the order of the observation",
        "unit": "the unit of their channels and of the numbers in this table",
        "channel": "the monitor's channel, in which {name} stands for its name",
        "plane": "x or y; if all read one plane, a policy for the other is refused",
        "reference": 'the orbit to steer to: numbers, a file of them, or "present"',
        "weight": "a factor on the offset from the reference; a dead monitor belongs under masked",
        "goal": "the RMS offset below which the work is done",
        "abort": "the offset from the reference beyond which the machine is restored",
        "masked": "monitors to leave out",
        "maskable": "the largest share of the monitors that a run may leave out by itself",
        "coarse": "whether a sound monitor may read exactly 0, or the same twice",
        "upstream": "whether a sound monitor lies before every knob, so that none moves its reading",
    },
    "shots": {
        "budget": "the most shots in one run",
        "settle": "seconds from the arrival of the read-backs until the monitors can show the move",
        "timeout": "the longest wait, in seconds, for a read-back or a new reading",
        "average": "shots whose median makes one measurement",
        "retries": "bad shots that one measurement may repeat",
        "horizon": "the most steps in an episode",
    },
    "charge": {
        "channel": "the channel of the charge or current that enters the line",
        "minimum": "the value below which there is no beam",
        "timeout": "the longest wait for the beam, in seconds",
        "recovery": "seconds to wait once it is back",
    },
    "feedback": {
        "dead_band": "the RMS offset, or the loss of the objective, within which nothing is written",
        "log_size": "the megabytes at which a log rolls over",
        "logs_kept": "how many full logs of each kind are kept, besides the first",
    },
}


def read_description(path: Path) -> Description:
    contents = read_toml(path)
    try:
        for title in contents:
            if title not in (titles := (*KEYS, *TITLES, "losses", "machine")):
                raise unknown("table", title, titles)
        knobs, readings, shots, charge, feedback = (
            Table(title, contents.get(title, {}), KEYS[title]) for title in KEYS
        )
        losses = checked("[losses]", contents.get("losses", {}), dict[Name, Real], ', as in "BLM.1" = 5.0')
        gate = _charge(charge) if "charge" in contents else None
        aim = read_aim(contents, losses, path.resolve().parent)
        moved = _knobs(knobs)
        monitors = _sentries(contents, path.parent) if aim else _readings(readings, path.parent)
        pace, held = _pace(shots, aim), _feedback(feedback, None if aim else monitors.goal)
        found = Description(path.resolve(), contents, moved, monitors, pace, gate, losses, aim, held)
        _check_aim(found)
        in_a_file = isinstance(contents.get("readings", {}).get("reference"), str) and not found.awaits_reference
        return with_reference(found, found.readings.reference) if in_a_file else found
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def for_run(
    description: Description, file: Path | str, shots: int | None, missteer: bool, feedback: bool
) -> Description:
    """With the budget, the horizon and the feedback that these options ask for."""
    pace, own_horizon = description.shots, "horizon" in description.contents["shots"]
    if feedback and missteer:
        raise UsageError("Feedback holds the goal, and mis-steering leaves it. Give one of the two.")
    if feedback:
        pace = pace._replace(budget=ENDLESS, horizon=ENDLESS)
    elif pace.budget == ENDLESS:
        raise UsageError(f"{file}: [shots] needs budget: the most shots in one run. Only feedback has none.")
    budget = pace.budget if shots is None else checked("shots", shots, Count)
    if budget > pace.budget:
        raise UsageError(f"{budget} shots are more than the budget in {file}. Raise shots.budget there.")
    if budget < 3 * pace.average:
        raise UsageError(f"{budget} shots are too few to measure, step and check. Allow {3 * pace.average}.")
    if missteer and not description.knobs.missteer.any():
        raise UsageError(f"Mis-steering needs limits of its own. Set missteer under [knobs] in {file}.")
    if missteer and description.aim and not own_horizon:
        pace = pace._replace(horizon=SHORT_EPISODE)
    return description._replace(shots=pace._replace(budget=budget), feedback=description.feedback if feedback else None)


def with_reference(description: Description, reference: np.ndarray) -> Description:
    """With the numbers in its contents too, so that the copy in a run's folder depends on nothing else."""
    monitors, contents = dataclasses.replace(description.readings, reference=reference), description.contents
    table = contents["readings"] | {"reference": monitors.by_name(reference)}
    return description._replace(readings=monitors, contents=contents | {"readings": table})


def _knobs(table: Table) -> Knobs:
    names, unit = table.names(), table.one("unit", Name)
    channels, readbacks = table.channels("channel", names, "{name}"), table.channels("readback", names)
    low, high = (table.each(key, Real, names) for key in ("low", "high"))
    step, tolerance = (table.each(key, Positive, names) for key in ("step", "tolerance"))
    max_step, missteer = table.each("max_step", Positive, names, step), table.each("missteer", NonNegative, names, 0.0)
    if (rf := table.one("rf", Name, "")) and rf not in names:
        raise unknown("knob in knobs.rf:", rf, names)
    is_rf, reach = np.array(names) == rf, np.maximum(-low, high) / max_step
    rules = {
        "low must lie below high": low < high,
        "max_step must not exceed step": max_step <= step,
        "tolerance must be under half of the largest step, or a failed write would go unseen": 2 * tolerance < max_step,
        "the largest step must be at least a millionth of low and high, unless it is rf": is_rf | (reach <= 1e6),
        "the largest step must be at least 1e-12 of low and high": reach <= 1e12,
        "missteer must not exceed the largest step": missteer <= max_step,
    }
    for rule, kept in rules.items():
        if not kept.all():
            raise UsageError(f"For the knob {names[kept.argmin()]}, {rule}.")
    return Knobs(names, unit, channels, readbacks, low, high, step, max_step, tolerance, missteer, rf)


def _readings(table: Table, folder: Path) -> Readings:
    names, masked = table.names(), table.one("masked", tuple[Name, ...], ())
    for name in masked:
        if name not in names:
            raise unknown("monitor in readings.masked:", name, names)
    if not (used := tuple(name for name in names if name not in masked)):
        raise UsageError("Every monitor is masked. Take at least one out of readings.masked.")
    share = table.one("maskable", Annotated[NonNegative, Field(le=0.5)], 0.1)
    stated = table.each("plane", Plane, used, "").tolist()
    return Readings(
        used,
        unit := table.one("unit", Name),
        channels := table.channels("channel", used, "{name}"),
        stated[0] if len(set(stated)) == 1 else "",
        tuple(map(_plane, stated, used, channels)),
        _reference(table, used, unit, folder),
        table.each("weight", Positive, used, 1.0),
        table.each("abort", Positive, used),
        table.one("goal", Positive),
        table.each("coarse", StrictBool, used, False),
        table.each("upstream", StrictBool, used, False),
        math.floor(share * len(used) + 1e-9),
    )


def _plane(stated: str, name: str, channel: str) -> str:
    endings = (re.search(r"[^a-z]([xy])(\[\d+])?$", text.lower()) for text in (name, channel))
    return stated or next((found[1] for found in endings if found), "")


def _sentries(contents: Mapping[str, Any], folder: Path) -> Readings:
    """The monitors beside an objective, which only hold the orbit to its abort limit."""
    if "readings" not in contents:
        none, flags = np.zeros(0), np.zeros(0, bool)
        return Readings((), "", (), "", (), none, none, none, 1 / FAR, flags, flags, 0)
    for key in sorted(contents["readings"].keys() & ONLY_FOR_STEERING):
        raise UsageError(f"Beside an [objective], [readings] only holds the orbit within abort. Leave its {key} out.")
    monitors = _readings(Table("readings", contents["readings"] | {"goal": 1, "maskable": 0}, KEYS["readings"]), folder)
    return dataclasses.replace(monitors, goal=1 / FAR)


def _check_aim(description: Description) -> None:
    if (aim := description.aim) is None:
        return
    knobs, gate = description.knobs, description.charge
    for channel in {*aim.channels, *aim.context} & {*knobs.names, *knobs.channels, *knobs.readbacks}:
        raise UsageError(f"{channel} belongs to a knob, so it is no reading. Limit a knob with low and high.")
    for bound in aim.constraints:
        if gate and bound.channel == gate.channel and bound.side > 0 and bound.limit <= gate.minimum:
            raise UsageError(f"The constraint {bound} contradicts [charge], which sees no beam under {gate.minimum:g}.")


def _reference(table: Table, used: tuple[str, ...], unit: str, folder: Path) -> np.ndarray:
    if not isinstance(given := table.one("reference", Any), str):
        return table.each("reference", Real, used)
    if given == PRESENT:
        return np.zeros(len(used))  # until it has been measured
    if not (path := folder / given).is_file():
        raise UsageError(f'readings.reference names no file: {path}. Give a file, numbers, or "{PRESENT}".')
    values, names = read_monitor_values("reference", path, used, unit), table.names()
    if len(values) not in (len(used), len(names)):
        raise UsageError(f"{path} has {len(values)} values for {len(names)} monitors. Give one each, or name them.")
    by_name = dict(zip(used if len(values) == len(used) else names, values, strict=True))
    return np.array([checked(f"{name} in {path}", by_name[name], Real) for name in used])


def _pace(table: Table, aim: Aim | None) -> Pace:
    budget = table.one("budget", Count, ENDLESS)  # which only feedback accepts
    waits = table.one("settle", NonNegative), table.one("timeout", Positive, 10.0)
    counts = table.one("average", Count, 1), table.one("retries", Whole, 3)
    return Pace(budget, *waits, *counts, table.one("horizon", Count, budget if aim else 40))


def _feedback(table: Table, goal: float | None) -> Feedback:
    band = table.one("dead_band", NonNegative, None)
    if goal is not None and band is not None and band > goal:
        raise UsageError(f"feedback.dead_band, {band:g}, would let the orbit pass the goal of {goal:g}. Lower it.")
    return Feedback(band, table.one("log_size", Positive, 64.0), table.one("logs_kept", Count, 10))


def _charge(table: Table) -> Charge:
    waits = table.one("timeout", NonNegative, 60.0), table.one("recovery", NonNegative, 0.0)
    return Charge(table.one("channel", Name), table.one("minimum", Positive), *waits)
