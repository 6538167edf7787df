"""Reading a run's logs into tables, with the functions of Dopamine's `colab.utils`.

They take the `logs` folder of a Dopamine experiment, ours or an old one, or its `base_dir`. They also take a folder
of `steersman train`, where each episode counts as an iteration.
"""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steersman.errors import UsageError, unknown
from steersman.storage import plain_pickle

Log = dict[str, dict[str, list[Any]]]  # {"iteration_0": {statistic: [values]}, ...}

EPISODES = "episodes.csv"
FROM_EPISODES = {
    "return": "train_episode_returns",
    "length": "train_episode_lengths",
    "step": "train_steps",
    "is_success": "train_is_success",
    "beam_lost": "train_beam_lost",
    "rms": "train_rms",
}
# A run that never evaluated, or has ended no episode, lacks some of these. Asking for them is no typo.
USUAL = [
    f"{phase}_{name}"
    for phase in ("train", "eval")
    for name in ("episode_returns", "episode_lengths", "average_return")
]


def get_latest_file(path: Path | str) -> str | None:
    """The newest log file in `path`, a run's folder or its logs folder. None if there is none."""
    if episodes := episodes_file(path):
        return str(episodes)
    files = _log_files(path)
    return str(files[max(files)]) if files else None


def get_latest_iteration(path: Path | str) -> int:
    """The number of the newest log file in `path`. Raises `UsageError`, which is a `ValueError`, if there is none."""
    if episodes := episodes_file(path):
        return len(read_episodes(episodes)) - 1
    if files := _log_files(path):
        return max(files)
    raise _no_logs(path)


def load_statistics(log_path: Path | str, iteration_number: int | None = None, verbose: bool = True) -> tuple[Log, int]:
    """The statistics of every iteration up to `iteration_number`, by default the latest, and that number.

    `log_path` is a run's folder, or the logs folder in it.
    """
    latest = get_latest_iteration(log_path)
    number = latest if iteration_number is None else iteration_number
    if not 0 <= number <= latest:
        raise UsageError(f"{log_path} has no iteration {number}. Choose one from 0 to {latest}.")
    episodes = episodes_file(log_path)
    # Old files are deleted, but each holds all that came before it.
    path = episodes or next(path for held, path in _log_files(log_path).items() if held >= number)
    if verbose:
        print(f"Reading statistics from: {path}")
    log = _log_of_episodes(path) if episodes else plain_pickle.read(path)
    return {f"iteration_{i}": values for i, values in _by_iteration(log, str(path)).items() if i <= number}, number


def summarize_data(data: Mapping[str, Any], summary_keys: Iterable[str]) -> dict[str, list[float]]:
    """The mean of each statistic in each iteration of `data`, a log as `load_statistics` gives it.

    A missing iteration repeats the value before it. An iteration that has no value of a statistic gives NaN.
    """
    iterations = _by_iteration(data, "The data")
    if isinstance(summary_keys, str):
        raise UsageError(f"summary_keys must be a list of names. Give [{summary_keys!r}].")
    known = {*USUAL, *itertools.chain(*iterations.values())}
    summary: dict[str, list[float]] = {}
    for key in summary_keys:
        if key not in known:
            raise unknown("statistic", key, sorted(known))
        mean, summary[key] = math.nan, []
        for iteration in range(max(iterations, default=-1) + 1):
            if iteration in iterations:
                values = iterations[iteration].get(key, ())
                mean = float(np.mean(values, dtype=float)) if np.size(values) else math.nan
            summary[key].append(mean)
    return summary


def read_experiment(
    log_path: Path | str,
    parameter_set: Mapping[str, Sequence[Any]] | None = None,
    job_descriptor: str | None = "",
    iteration_number: int | None = None,
    summary_keys: Iterable[str] = ("train_episode_returns", "eval_episode_returns"),
    verbose: bool = False,
) -> pd.DataFrame:
    """One row for each iteration of each run, with its parameters, `iteration` and the `summary_keys`.

    There is a run for each combination of the values in `parameter_set`, in the folder `job_descriptor.format(*values)`
    under `log_path`. With `job_descriptor=None` that is `name1_value1-name2_value2`. Each run is read up to
    `iteration_number`, by default its latest.
    """
    parameter_set, tables, folders = parameter_set or {}, [], set()
    keys = summary_keys if isinstance(summary_keys, str) else list(summary_keys)
    for name, values in parameter_set.items():
        if isinstance(values, str) or not isinstance(values, Iterable) or not len(values):
            raise UsageError(f"parameter_set[{name!r}] is {values!r}. Give a list of one or more values.")
    for combination in itertools.product(*parameter_set.values()):
        parameters = dict(zip(parameter_set, combination, strict=True))
        if (folder := _job_folder(job_descriptor, parameters)) in folders:
            raise UsageError(
                f"job_descriptor={job_descriptor!r} gives several runs the same folder. "
                "Put a {} in it for each parameter, or give None."
            )
        folders.add(folder)
        log, last = load_statistics(Path(log_path, folder), iteration_number, verbose)
        summary = summarize_data(log, keys)
        rows = len(next(iter(summary.values()), range(last + 1)))
        columns = {name: [value] * rows for name, value in parameters.items()}
        tables.append(pd.DataFrame({**columns, "iteration": range(rows), **summary}))
    table = pd.concat(tables, ignore_index=True)
    for column in table:
        with contextlib.suppress(TypeError, ValueError):  # a name stays text
            table[column] = table[column].astype(np.float64)
    return table


def episodes_file(path: Path | str) -> Path | None:
    """The log of a `steersman train` folder, given that folder or the `logs` in it that Dopamine would have."""
    folder = Path(path)
    if folder.name == "logs" and not folder.exists():
        folder = folder.parent
    return folder / EPISODES if (folder / EPISODES).is_file() else None


def read_episodes(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path)
        table = table.astype({"step": int, "length": int, "return": float})
    except (OSError, KeyError, ValueError) as error:
        cause = "it lacks one of the columns step,length,return" if isinstance(error, KeyError) else str(error).strip()
        raise UsageError(f"{path} is not as the run wrote it: {cause}. Repeat the run's command to mend it.") from None
    if table.empty:
        raise UsageError(f"No episode has ended in {path.parent}. Train for longer.")
    return table


def _log_of_episodes(path: Path) -> Log:
    table = read_episodes(path)
    rows = table[[name for name in FROM_EPISODES if name in table]].rename(columns=FROM_EPISODES).to_dict("records")
    iterations = [{key: [value] for key, value in row.items()} for row in rows]
    for statistics in iterations:
        statistics["train_average_return"] = list(statistics["train_episode_returns"])
    if (summary := path.with_name("summary.json")).is_file():
        scores = json.loads(summary.read_bytes())
        if scores["evaluation"] and scores["episodes"] == len(iterations):  # or the run has gone on since
            iterations[-1]["eval_average_return"] = [scores["evaluation"]["return"]]
    return {f"iteration_{number}": statistics for number, statistics in enumerate(iterations)}


def _log_files(path: Path | str) -> dict[int, Path]:
    return plain_pickle.numbered(Path(path), "log_") or plain_pickle.numbered(Path(path, "logs"), "log_")


def _no_logs(path: Path | str) -> UsageError:
    problem = f"holds no log_<number> and no {EPISODES}" if Path(path).is_dir() else "is not a folder"
    return UsageError(f"{path} {problem}. Give a run's folder, or the logs folder in it.")


def _by_iteration(log: Any, origin: str) -> dict[int, Any]:
    def is_iteration(key: Any) -> bool:
        return bool(re.fullmatch(r"iteration_[0-9]{1,9}", str(key))) and isinstance(log[key], Mapping)

    if not isinstance(log, Mapping) or not all(map(is_iteration, log)):
        raise UsageError(
            f"{origin} is not a log of the form {{'iteration_0': {{name: [values]}}, ...}}, "
            "which is the first of the two things that load_statistics returns."
        )
    return dict(sorted((int(key.removeprefix("iteration_")), values) for key, values in log.items()))


def _job_folder(descriptor: str | None, parameters: Mapping[str, Any]) -> str:
    if descriptor is None:
        return "-".join(f"{name}_{value}" for name, value in parameters.items())
    try:
        return descriptor.format(*parameters.values())
    except (IndexError, KeyError, ValueError):
        raise UsageError(
            f"job_descriptor={descriptor!r} does not fit {len(parameters)} parameters. Put one {{}} in it for each."
        ) from None
