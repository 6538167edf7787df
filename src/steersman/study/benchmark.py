"""An agent's human-normalised scores over many Atari games, summed up as Agarwal et al. 2021 advise."""

import collections
from collections.abc import Callable

import numpy as np
import pandas as pd

from steersman.envs.atari_scores import reference_scores
from steersman.study.plan import Plan
from steersman.study.statistics import interquartile_mean, stratified_estimate

SCORE = "normalized_score"
# Each takes scores shaped (*resamples, games, runs).
AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": lambda scores: interquartile_mean(scores.reshape(*scores.shape[:-2], -1), axis=-1),
    "median": lambda scores: np.median(scores.mean(axis=-1), axis=-1),
    "mean": lambda scores: scores.mean(axis=(-2, -1)),
    "gap": lambda scores: np.maximum(1 - scores, 0).mean(axis=(-2, -1)),
}
TITLES = {"iqm": "Interquartile mean", "median": "Median", "mean": "Mean", "gap": "Optimality gap"}
COLUMNS = ["agent", "games", "planned", "runs", *(name + end for name in AGGREGATES for end in ("", "_low", "_high"))]


def benchmark_table(plan: Plan, runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each agent that has scores and was planned on several games.

    So that all games weigh the same, each gives as many runs as the one that has the fewest.
    """
    planned = collections.defaultdict(list)
    for case in plan.cases:
        if reference_scores(case.task):
            planned[case.agent_name + case.task_name.removeprefix(case.task)].append(case.key)
    scored = runs.dropna(subset=SCORE).groupby("key")[SCORE].agg(list) if SCORE in runs else {}
    rows = []
    for agent, keys in planned.items():
        if len(keys) > 1 and (games := [scored[key] for key in keys if key in scored]):
            count = min(map(len, games))
            scores = np.array([game[:count] for game in games])
            estimates = (part for statistic in AGGREGATES.values() for part in stratified_estimate(scores, statistic))
            rows.append([agent, len(games), len(keys), count, *map(float, estimates)])
    return pd.DataFrame(rows, columns=COLUMNS)
