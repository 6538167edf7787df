"""The look that all pictures share. Figures are made without pyplot, so they touch no global state."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend

from steersman.files import replacing

INK, GREY, FAINT = "#1f2933", "#66737f", "#e6eaee"
BLUE, ORANGE, GREEN, RED = "#1c6bb0", "#e08a1e", "#1b8a6b", "#c62f3e"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#7d56b8", "#3fb1d4", "#8c5a3c", "#d667ae", "#8f9a1d", GREY)
LONGEST_TITLE = 80
PADDING = 0.15, 0.07


def blank(size: tuple[float, float], dpi: float, padding: tuple[float, float] = PADDING) -> Figure:
    """`size` and `padding` are in inches."""
    layout = ConstrainedLayoutEngine(w_pad=padding[0], h_pad=padding[1])
    return Figure(figsize=size, dpi=dpi, facecolor="white", layout=layout)


def titled(
    title: str,
    size: tuple[float, float],
    dpi: float = 130,
    padding: tuple[float, float] = PADDING,
    longest: int = LONGEST_TITLE,
) -> Figure:
    headline(figure := blank(size, dpi, padding), title, longest)
    return figure


def panels(title: str, count: int) -> tuple[Figure, list[Axes]]:
    """A titled figure with `count` panels, one above the other, that share their x axis."""
    figure = titled(title, (9, 6.4))
    return figure, [styled(axes) for axes in figure.subplots(count, sharex=True, squeeze=False)[:, 0]]


def headline(figure: Figure, title: str, longest: int = LONGEST_TITLE) -> None:
    title = cut(title, longest)
    figure.suptitle(title, x=0.017, ha="left", color=INK, size=13, weight="bold", parse_math=False, usetex=False)


def cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def styled(axes: Axes) -> Axes:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    axes.tick_params(which="both", colors=GREY, labelsize=9, left=False)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
    return axes


def heading(axes: Axes, text: str) -> None:
    axes.set_title(text, loc="left", color=INK, size=10.5, parse_math=False)


def line_style(number: int) -> dict[str, Any]:
    lap, place = divmod(number, len(PALETTE))
    return {"color": PALETTE[place], "linestyle": ("-", "--", ":")[lap % 3]}


def legend(figure: Figure, handles: Iterable[Artist], labels: Sequence[str] = (), **layout: Any) -> None:
    """Under the panels, where it hides no data, and in one row unless `layout` says otherwise."""
    if handles := list(handles):
        labels = labels or [str(handle.get_label()) for handle in handles]
        layout = {"loc": "outside lower center", "ncols": len(handles), "fontsize": 9, **layout}
        as_text(figure.legend(handles, labels, frameon=False, **layout))


def as_text(legend: Legend) -> None:
    """A $ in a user's name starts no formula."""
    for text in legend.get_texts():
        text.set(color=INK, parse_math=False)


def save(figure: Figure, path: Path | str) -> None:
    """Writes the figure in the format that the suffix of `path` names."""
    path = Path(path)
    undated = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}.get(path.suffix)  # the same bytes each time
    with replacing(path) as scratch, matplotlib.rc_context({"svg.hashsalt": "steersman", "pdf.fonttype": 42}):
        figure.savefig(scratch, format=path.suffix[1:] or "png", facecolor="white", metadata=undated)
