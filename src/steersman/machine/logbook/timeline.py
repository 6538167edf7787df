"""A long history in few points, with its spikes and its gaps."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from steersman.machine.logbook.words import local

BINS = 1000  # about one for each pixel
PAUSE, SHORTEST_PAUSE = 20, 5.0  # times the usual wait for a shot, and seconds
GAP = 0.08  # the most room for shots that are not in the logs, as a share of that for the others
MOST_TICKS = 9
COUNTS = [digit * 10**power for power in range(10) for digit in (1, 2, 5)]
CLOCK = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, *(86400 * days for days in COUNTS)]


def placed(history: pd.DataFrame, along: str) -> pd.DataFrame:
    """With each shot's `place`, by the column `along`, and the `part` of the logs that it is in.

    Days may be missing between two parts that hold minutes, so such a gap is shortened.
    """
    steps, missing = history[along].diff().fillna(0), history["shot"].diff() > 1
    shown = steps.where(~missing, steps.clip(upper=GAP * steps[~missing].sum() or None))
    return history.assign(place=history[along] - (steps - shown).cumsum(), part=missing.cumsum())


def ticks(history: pd.DataFrame, along: str) -> Iterator[tuple[float, str]]:
    """The places of round times or of round numbers of shots, with their labels."""
    span, is_time, day = np.ptp(history["place"]), along == "time", ""
    step = next(each for each in (CLOCK if is_time else COUNTS) if span <= MOST_TICKS * each)
    for _, part in history.groupby("part"):
        first, last = part[along].iloc[[0, -1]]
        offset = local(first).utcoffset().total_seconds() if is_time else 0  # type: ignore[union-attr]
        for value in np.arange(first + (-first - offset) % step, last + 1e-3, step).round():
            if is_time:
                time, before = local(value), day
                day = f"\n{time:%b %d}"
                label = f"{time:%H:%M}{f':{time:%S}' * (step < 60)}{day * (day != before)}"
            else:
                label = f"{value:,.0f}"
            yield value - first + part["place"].iloc[0], label


def thinned(history: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest score in each bin of places, with a NaN wherever the line must break.

    It breaks at a shot that has no score or is not in the logs, and at a pause.
    """
    scored = history.dropna(subset="score")
    waits = scored["time"].diff()
    stretch = ((scored["shot"].diff() > 1) | (waits > max(PAUSE * waits.median(), SHORTEST_PAUSE))).cumsum()
    bins = scored["score"].groupby(binned(scored["place"]))
    kept = np.union1d(bins.idxmin(), bins.idxmax())
    breaks = np.flatnonzero(np.diff(stretch.loc[kept])) + 1
    places, scores = (
        np.insert(scored.loc[kept, column].to_numpy(float), breaks, np.nan) for column in ("place", "score")
    )
    return places, scores


def binned(places: pd.Series) -> pd.Series:
    return (places - places.min()) * BINS // (places.max() - places.min() or 1)
