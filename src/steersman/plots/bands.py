"""One learning curve over others that have intervals."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from steersman.plots import canvas


class Band(NamedTuple):
    name: str
    steps: np.ndarray
    mean: np.ndarray
    reach: np.ndarray  # of the interval, to either side


def bands_figure(bands: Sequence[Band], own: Band, title: str, note: str) -> Figure:
    """The axis of steps is logarithmic where the `own` curve would otherwise be a sliver."""
    figure, (axes,) = canvas.panels(title, 1)
    canvas.heading(axes, note)
    handles = []
    for band, colour in zip(bands, itertools.cycle(canvas.PALETTE)):
        axes.fill_between(band.steps, band.mean - band.reach, band.mean + band.reach, color=colour, alpha=0.15, lw=0)
        handles += axes.plot(band.steps, band.mean, color=colour, lw=1.3, marker="o" if len(band.steps) == 1 else "")
    handles += axes.plot(own.steps, own.mean, color=canvas.INK, lw=2.2, marker="o" if len(own.steps) < 60 else "", ms=4)
    if own.steps[-1] < max(band.steps[-1] for band in bands) / 10:
        axes.set_xscale("log")
    else:
        axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Steps of the agent", color=canvas.INK)
    names = [textwrap.fill(band.name, 36, max_lines=2) for band in (*bands, own)]
    canvas.legend(figure, handles, names, ncols=3)
    return figure
