"""What a run leaves for its user at its end: the summary and the pictures."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from steersman.beam.steering import Steering
from steersman.envs.task import Task
from steersman.training.collectors.recorder import Recorder
from steersman.training.episodes import shots_to_converge
from steersman.training.evaluation import Evaluation
from steersman.training.run_folder import RunFolder

RECENT = 20  # episodes in the mean of recent returns


def summarize(steps: int, episodes: Mapping[str, np.ndarray]) -> dict[str, Any]:
    returns = episodes["return"][-RECENT:]
    summary = {
        "steps": steps,
        "episodes": len(episodes["step"]),
        "recent_return": float(returns.mean()) if len(returns) else None,
    }
    if "is_success" in episodes:
        shots = shots_to_converge(episodes)
        summary |= {"converged": shots is not None, "shots_to_converge": shots or steps}
    if "beam_lost" in episodes:
        summary["beam_losses"] = int(episodes["beam_lost"].sum())
    return summary


def write_scores(
    folder: RunFolder, summary: Mapping[str, Any], evaluation: Evaluation | None, recorder: Recorder | None
) -> None:
    if evaluation and recorder and _evaluated_step(folder) != summary["steps"]:  # a finished run may be run again
        recorder.note_evaluation(evaluation.summary())
    folder.write_summary({**summary, "evaluation": evaluation and evaluation.summary()})


def _evaluated_step(folder: RunFolder) -> int | None:
    with contextlib.suppress(OSError, KeyError, ValueError):
        earlier = json.loads((folder.path / "summary.json").read_bytes())
        return earlier["steps"] if earlier["evaluation"] else None
    return None


def draw_pictures(
    folder: RunFolder,
    title: str,
    summary: Mapping[str, Any],
    episodes: Mapping[str, np.ndarray],
    evaluation: Evaluation | None,
    task: Task | None,
) -> None:
    from steersman.plots.curves import plot_curves
    from steersman.plots.orbit import plot_orbit

    converged_at = summary["shots_to_converge"] if summary.get("converged") else None
    plot_curves(folder.path / "curves.png", episodes, title, converged_at)
    orbit = folder.path / "orbit.png"
    if evaluation and isinstance(task, Steering):
        plot_orbit(orbit, evaluation.first, evaluation.last, task.goal, task.unit, task.monitors, title)
    else:
        orbit.unlink(missing_ok=True)  # it would show an earlier policy
