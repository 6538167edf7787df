"""What an agent with a model can tell people, in the names and units of the devices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steersman.agents.model_based.faults import GAIN, LEAST_GAIN, OFFSET, SOUND, STUCK
from steersman.agents.model_based.matrix import MatrixController
from steersman.agents.model_based.measuring import Measuring
from steersman.beam.names import numbered
from steersman.beam.optics import Response
from steersman.envs.room import Room
from steersman.envs.task import Devices
from steersman.errors import UsageError
from steersman.run.run import Run

ROUGH = 0.3  # of a usual entry


def findings(run: Run) -> list[str]:
    if not isinstance(algorithm := run.learner.algorithm, MatrixController):
        return []
    state, devices = run.progress.policy.state, _devices(run)
    verdicts, sizes, flipped = map(np.array, (state.faults.verdicts, state.faults.sizes, state.faults.reversed))
    faults = {at: _fault(verdicts[at], sizes[at], devices, at) for at in np.flatnonzero(verdicts).tolist()}
    if not algorithm.matrix:  # then a spike in one probe may as well have spoilt its row
        faults |= {at: "disagrees with what it read in the probes" for at in faults if verdicts[at] == GAIN}
    found = [f"The monitor {devices.readings[at]} {fault}, so it is left out." for at, fault in faults.items()]
    sign = "has the wrong sign" if algorithm.matrix else "has another sign than in its probes"
    found += [
        f"The corrector {devices.knobs[at]} {sign}, so it is driven the other way." for at in np.flatnonzero(flipped)
    ]
    orbit: Any = np.ravel(run.frames[0])
    if (kept := algorithm.within(state.room).kept(state, orbit)) is not None:
        found += _directions(np.array(kept))
    return found


def distrusted(run: Run) -> np.ndarray:
    if not isinstance(run.learner.algorithm, MatrixController):
        return np.zeros(run.frames[0].size, bool)
    return np.array(run.progress.policy.state.faults.verdicts) != SOUND


def trusted_settings(run: Run) -> np.ndarray | None:
    """Those that the agent's model would leave, as shares of the knobs' ranges."""
    from steersman.agents.model_based.bayes import Bayes  # and much of SciPy with it

    if not isinstance(run.learner.algorithm, Bayes) or not (state := run.progress.policy.state).held:
        return None
    return np.array(state.memory.centre, float)


def is_probing(run: Run) -> bool:
    return isinstance(run.learner.algorithm, Measuring) and bool(run.progress.policy.state.probes_left > 0)


def correction(run: Run, observation: np.ndarray, info: Mapping[str, Any]) -> np.ndarray | None:
    """By the matrix that it holds, within the room that `info` tells of."""
    if not isinstance(run.learner.algorithm, MatrixController) or is_probing(run):
        return None
    room = Room.open(observation.size, len(_devices(run).knobs)).told(info, run.action_map)
    return run.policy.best_rows_within(observation[None, None], [room])[0]


def response_matrix(run: Run) -> Response:
    if not isinstance(algorithm := run.learner.algorithm, MatrixController):
        raise UsageError(f"{run.recipe.agent} holds no response matrix. Use svd, micado or response.")
    devices, held = _devices(run), np.array(algorithm.held(run.progress.policy.state))
    if not held.any():
        raise UsageError("This agent has no response matrix yet. Let it take some shots, or give it one as matrix.")
    values = held.astype(float) / np.outer(devices.reading_scale, devices.step)
    units = devices.reading_unit, devices.knob_unit
    return Response(values, devices.readings, devices.knobs, *units, devices.plane, rf=devices.rf)


def is_rough(run: Run) -> bool:
    """Whether its shots have hardly tried some move, for which its matrix may then have even the wrong sign."""
    holds = isinstance(run.learner.algorithm, MatrixController)
    fit = getattr(run.progress.policy.state, "fit", None) if holds else None
    return fit is not None and bool(np.linalg.norm(fit.doubt, 2) > ROUGH * np.sqrt(np.mean(np.square(fit.matrix))))


def _fault(verdict: int, size: float, devices: Devices, at: int) -> str:
    if verdict == OFFSET:
        offset = f"{size / devices.reading_scale[at]:+.2g} {devices.reading_unit}".strip()
        return f"reads {offset} off what all the others imply"
    if verdict == STUCK or abs(size) < LEAST_GAIN:
        return "does not follow the beam"
    return "has the wrong sign" if size < 0 else f"reads {size:.2g} times the beam's moves"


def _directions(kept: np.ndarray) -> list[str]:
    dropped, damped = np.sum(kept == 0), np.sum((kept > 0) & (kept < 1))
    parts = [f"drops the {dropped} weakest"] * bool(dropped)
    parts += [f"corrects {damped} only in part at each shot"] * bool(damped)
    return [f"Of the matrix's {len(kept)} singular directions, it {' and '.join(parts)}."] if parts else []


def _devices(run: Run) -> Devices:
    """Without any, they are numbered, and have the units of the spaces."""
    box: Any = run.recipe.action_space
    steps, count = tuple(np.ravel(box.high).tolist()), run.frames[0].size
    knobs, monitors = numbered("correctors", len(steps)), numbered("monitors", count)
    return run.recipe.devices or Devices(knobs, "", steps, monitors, "", (1.0,) * count, (0.0,) * count)
