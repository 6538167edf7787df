"""Measuring a machine's response matrix, and keeping whatever was measured."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steersman.beam.matrices import write_matrix
from steersman.beam.optics import Response
from steersman.errors import UsageError
from steersman.machine.description import Description
from steersman.machine.errors import MachineError
from steersman.machine.estimation import Estimate, fitted, shrunk
from steersman.machine.folder import MATRIX
from steersman.machine.link import Machine
from steersman.machine.shift import Confirm
from steersman.machine.survey import Survey

PARTIAL = "partial.csv"
CLEAR = 4.0  # standard deviations
ERRATIC = 10  # times the error of a usual monitor
UNLIKE = 0.3  # the share of a matrix that a model with fitted gains may miss, beyond the noise


class Measured(NamedTuple):
    """The `response` that `measure` found in so many `shots`, and its `findings` in words.

    A monitor that was masked has NaN in its row.
    """

    response: Response
    errors: Response  # the standard deviation of each entry
    findings: list[str]
    shots: int


def measure(
    file: Path | str,
    *,
    out: Path | str,
    write: bool = False,
    confirm: Confirm | None = None,
    model: Any = None,
    machine: Machine | None = None,
    on_shot: Callable[[dict[str, Any]], None] | None = None,
) -> Measured:
    """Measures the response matrix behind the guard, and restores. The new folder `out` gets it and the records.

    A `model`, such as a Twiss table, saves shots. `file`, `write`, `confirm`, `machine` and `on_shot` are as for
    `MachineEnv`. If the work is stopped, the knobs that were finished are kept in that folder, and the exception goes
    on.
    """
    survey = Survey(file, model, out=out, write=write, confirm=confirm, machine=machine, on_shot=on_shot)
    if not (write or confirm):
        raise UsageError("Measuring moves the knobs. Give write=True or confirm=.")
    return surveyed(survey, Path(out))


def surveyed(survey: Survey, folder: Path) -> Measured:
    try:
        with survey:
            survey.carry_out()
    except BaseException as error:
        with contextlib.suppress(OSError):  # which must not hide the fault
            if found := _measured(survey):
                _save(folder / PARTIAL, found)
                count = f"{len(found.response.correctors)} of {len(survey.description.knobs.names)}"
                error.add_note(f"The responses of {count} knobs were measured, and are in {folder / PARTIAL}.")
        raise
    found = _measured(survey)
    if found is None or len(found.response.correctors) < len(survey.description.knobs.names):
        if found:
            _save(folder / PARTIAL, found)
        raise MachineError(
            f"The orbit or the losses left no room to move every knob. What could be measured is in {folder}. "
            f"Correct the orbit first. {survey.outcome}"
        )
    _save(folder / MATRIX, found)
    return found


def errors_beside(matrix: Path) -> Path:
    return matrix.with_suffix(".errors.csv")


def _save(path: Path, found: Measured) -> None:
    write_matrix(path, found.response)
    write_matrix(errors_beside(path), found.errors)


def _measured(survey: Survey) -> Measured | None:
    """Of the knobs that the shots so far tell apart, if there are any."""
    if len(survey.history) < 2 or survey.result is None:
        return None
    knobs, monitors = survey.description.knobs, survey.description.readings
    alive, start = ~np.isin(monitors.names, list(survey.result.masked)), survey.history[0].settings
    settings = np.array([(each.settings - start) / knobs.max_step for each in survey.history])
    estimate = fitted(settings, np.array([each.raw[alive] for each in survey.history]))
    if not (told := ~np.isnan(estimate.values[0])).any():
        return None
    estimate = Estimate(*(each[:, told] / knobs.max_step[told] for each in estimate))
    names = np.array(monitors.names)[alive], np.array(knobs.names)[told]
    findings = _faint(estimate, *names) + _erratic(estimate, names[0])
    if survey.model is not None:
        estimate, unlike = _with_model(estimate, survey.model[np.ix_(alive, told)], *names)
        findings += unlike
    parts = (_response(survey.description, each, alive, told) for each in estimate)
    return Measured(next(parts), next(parts), findings, survey.result.shots)


def _response(description: Description, values: np.ndarray, alive: np.ndarray, told: np.ndarray) -> Response:
    knobs, monitors = description.knobs, description.readings
    whole = np.full((len(alive), len(told)), np.nan)
    whole[np.ix_(alive, told)] = values
    response = Response(whole, monitors.names, knobs.names, monitors.unit, knobs.unit, monitors.plane, rf=knobs.rf)
    return response.part(range(len(alive)), np.flatnonzero(told).tolist())


def _faint(estimate: Estimate, monitors: np.ndarray, knobs: np.ndarray) -> list[str]:
    clear = abs(estimate.values) > CLEAR * estimate.errors
    return _named("No knob clearly moves the reading of {}.", monitors[~clear.any(axis=1)]) + _named(
        "No monitor clearly shows the moves of {}.", knobs[~clear.any(axis=0)]
    )


def _erratic(estimate: Estimate, monitors: np.ndarray) -> list[str]:
    """A monitor that fails on the way, and then reads only noise, shows by fitting no one response."""
    sizes = np.linalg.norm(estimate.values, axis=0) + 1e-300
    errors, usual = np.linalg.norm(estimate.errors / sizes, axis=1), np.sqrt(len(sizes) / len(monitors))
    return _named(
        "The reading of {} is erratic, or has failed on the way. Measure again, or list it under masked.",
        monitors[errors > max(ERRATIC * np.median(errors), usual / ERRATIC**2)],
    )


def _with_model(
    measured: Estimate, model: np.ndarray, monitors: np.ndarray, knobs: np.ndarray
) -> tuple[Estimate, list[str]]:
    estimate, gains = shrunk(measured, model)
    scaled = model * np.outer(*gains) / measured.errors
    values = measured.values / measured.errors
    if np.sum((values - scaled) ** 2) - values.size > UNLIKE**2 * np.sum(values**2):
        return estimate, ["The model does not describe this machine, so the result rests on the shots alone."]
    sides = zip(("monitor", "knob"), (monitors, knobs), gains, (1, 0), strict=True)
    return estimate, [
        finding
        for kind, names, gain, axis in sides
        for finding in _named(
            f"The sign is opposite to the model's at the {kind} {{}}.",
            names[(gain < 0) & (np.linalg.norm(scaled, axis=axis) > CLEAR)],
        )
    ]


def _named(sentence: str, names: np.ndarray) -> list[str]:
    return [sentence.format(", ".join(names))] if len(names) else []
