"""A run's learning curve over Dopamine's published ones."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from steersman.dopamine import logs
from steersman.dopamine.baseline_files import RETURNS, game_of, read_json
from steersman.errors import UsageError
from steersman.files import read_toml
from steersman.options import Count, checked
from steersman.plots import canvas
from steersman.plots.bands import Band, bands_figure

ATARI_STEPS, MUJOCO_STEPS = 250_000, 1_000  # in one iteration of the published runs
MOST_POINTS = 50  # of a run that has no iterations
FORMATS = (".png", ".pdf", ".svg", ".jpg")


def plot_over_baselines(
    run: Path | str, baselines: Path | str, out: Path | str, *, iteration_steps: int | None = None
) -> None:
    """Draws the training returns of `run` over each agent's mean and 95% interval in the JSON file `baselines`.

    `run` is a folder of `steersman train`, or a Dopamine `base_dir`. Both are drawn against steps. The file does not
    say how long its iterations are: unless you give `iteration_steps`, they are taken to be Dopamine's, which is 1,000
    steps in its MuJoCo files (which have SAC alone) and 250,000 on Atari. `out` is the picture to write: a PNG, PDF,
    SVG or JPG.
    """
    out = Path(out)
    if out.suffix.lower() not in FORMATS:
        raise UsageError(f"Cannot draw {out}. Give a name that ends in one of {', '.join(FORMATS)}.")
    figure = baselines_figure(Path(run), Path(baselines), iteration_steps)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        canvas.save(figure, out)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another place.") from None


def baselines_figure(run: Path, baselines: Path, iteration_steps: int | None = None) -> Figure:
    table, (game, network) = read_json(baselines), game_of(baselines)
    if iteration_steps is None:
        iteration_steps = MUJOCO_STEPS if (table["agent"] == "SAC").all() else ATARI_STEPS
    iteration_steps = checked("iteration_steps", iteration_steps, Count)
    bands = [_band(str(agent), rows, iteration_steps) for agent, rows in table.groupby("agent", sort=False)]
    steps, returns = _curve(run)
    if (env := _environment(run)) and _letters(game) not in _letters(env):
        warnings.warn(f"{run} is a run on {env}, but {baselines.name} seems to be for {game}.", stacklevel=3)
    title = f"{game} ({network})" if network else game
    note = f"Training return. Baselines: mean and 95% interval of their runs, at {iteration_steps:,} steps an iteration"
    return bands_figure(bands, Band(run.resolve().name, steps, returns, np.zeros(len(steps))), title, note)


def _band(agent: str, rows: pd.DataFrame, iteration_steps: int) -> Band:
    """Student's interval for the mean of the runs, at the step on which each iteration ends."""
    runs = rows.groupby("iteration")[RETURNS].agg(["mean", "sem", "count"])
    reach = stats.t.ppf(0.975, runs["count"] - 1) * runs["sem"]
    return Band(agent, (runs.index.to_numpy() + 1) * iteration_steps, runs["mean"].to_numpy(), reach.to_numpy())


def _curve(run: Path) -> tuple[np.ndarray, np.ndarray]:
    """The steps taken at the end of each group of episodes, and the group's mean return."""
    if path := logs.episodes_file(run):
        episodes = logs.read_episodes(path)
        groups = episodes.groupby(np.ceil(episodes["step"] * MOST_POINTS / episodes["step"].max()))
        return groups["step"].max().to_numpy(), groups["return"].mean().to_numpy()
    log, _ = logs.load_statistics(run, verbose=False)
    returns = np.array(logs.summarize_data(log, [RETURNS])[RETURNS])
    if np.isnan(returns).all():
        raise UsageError(f"No episode of training has ended in {run}. Train for longer.")
    # A phase overshoots its budget, so only the episodes' own lengths tell how many steps it took.
    spent: dict[int, Any] = {
        int(key.removeprefix("iteration_")): np.sum(values.get("train_episode_lengths", 0))
        for key, values in log.items()
    }
    steps = pd.Series(spent).reindex(range(len(returns))).ffill().bfill().cumsum().to_numpy()
    if not steps[-1]:
        raise UsageError(f"The log of {run} has no train_episode_lengths, so its steps are unknown.")
    return steps[~np.isnan(returns)], returns[~np.isnan(returns)]


def _environment(run: Path) -> str | None:
    if (run / "config.toml").is_file():
        return read_toml(run / "config.toml").get("run", {}).get("env")
    if (run / "environment.json").is_file():
        return json.loads((run / "environment.json").read_bytes()).get("name")
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
