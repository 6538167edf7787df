"""The picture of a run: the beam before and after, the history, and the knobs' changes."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steersman.machine.logbook import timeline, words
from steersman.machine.logbook.record import Look, Record
from steersman.plots import canvas
from steersman.plots.orbit import name_monitors, ticks

WIDTH, PANEL, LINE = 9.0, 2.1, 0.2  # inches
DPI = 150
FEW = 12  # knobs, whose changes have room for their numbers
LETTERS, MOST_LINES = 104, 4  # of each fact in the caption
ROOM = 90  # letters under an axis
TONES = {"good": canvas.GREEN, "bad": canvas.RED, "plain": canvas.INK}


def run_figure(record: Record) -> Figure | None:
    """None if there is nothing to draw."""
    aim, has_looks = record.description.aim, any(_looks(record))
    planes = words.planes(record) if has_looks and not aim else {}
    layout: Any = [[name, name] for name in planes]
    if aim and has_looks:
        layout.append(["objective", "margins" if aim.bounds else "objective"])
    layout += [["history"] * 2] * bool(record.shots.last)
    layout += [["knobs"] * 2] * bool((abs(record.final - record.initial) > record.description.knobs.tolerance).any())
    if not layout:
        return None
    figure = canvas.blank((WIDTH, PANEL * len(layout) + 0.3), DPI, padding=(0.15, 0.12))
    drawers = {"objective": _objective, "margins": _margins, "history": _history, "knobs": _knobs}
    for name, axes in figure.subplot_mosaic(layout).items():
        canvas.styled(axes)
        if name in planes:
            _orbit(axes, record, str(name), planes[name])
        else:
            drawers[name](axes, record)
    return figure


def captioned(figure: Figure | None, record: Record) -> Figure:
    """With the facts above it, since the picture may be all that a logbook takes."""
    facts = words.facts(record)
    facts["Monitors"] = " ".join(f"{why}: {names}." for why, names in words.left_out(record))
    facts["Findings"] = " ".join(record.summary.findings if record.summary else ())
    lines = list(_wrapped(facts))
    body, top = figure.get_figheight() if figure else 0, LINE * (len(lines) + 3)
    figure = figure or canvas.blank((WIDTH, 1), DPI)
    figure.set_figheight(height := body + top)
    figure.get_layout_engine().set(rect=(0, 0, 1, body / height))  # type: ignore[union-attr, call-arg]

    def write(across: float, line: float, text: str, color: str = canvas.INK, size: int = 9, **style: Any) -> None:
        figure.text(across, 1 - LINE * line / height, text, color=color, size=size, parse_math=False, **style)

    write(0.017, 1.7, canvas.cut(words.title(record), 54), size=13, weight="bold")
    write(0.983, 1.7, words.verdict(record), size=13, weight="bold", ha="right", color=TONES[words.tone(record)])
    for at, (label, text) in enumerate(lines):
        write(0.017, at + 3, label, color=canvas.GREY)
        write(0.13, at + 3, text)
    return figure


def as_png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png", facecolor="white")
    return picture.getvalue()


def _wrapped(facts: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for label, text in facts.items():
        lines = textwrap.wrap(text, LETTERS, max_lines=MOST_LINES, placeholder=" …", break_on_hyphens=False)
        yield from zip([label, *[""] * MOST_LINES], lines, strict=False)


def _looks(record: Record) -> Iterator[tuple[str, Look, str]]:
    """Each with its name and its colour."""
    if record.before:
        yield "Before", record.before, canvas.ORANGE
    if record.after and not words.is_one_look(record):
        yield "After" if record.summary else "Latest", record.after, canvas.BLUE
    if last := record.last_seen:
        yield f"Last good shot ({last.shots[0]:,})", last, canvas.GREY


def _orbit(axes: Axes, record: Record, plane: str, members: np.ndarray) -> None:
    monitors, counted = record.description.readings, record.counted[members]
    marks: dict[str, Any] = {"lw": 1.4, "marker": "o", "ms": 4} if len(counted) <= 60 else {"lw": 0.9}
    axes.axhline(0, color=canvas.GREY, lw=0.8)
    peaks = []
    for name, look, colour in _looks(record):
        offsets = np.where(counted, (look.readings - monitors.reference)[members], np.nan)
        rms = record.description.objective(look.readings, members & record.counted).cost if counted.any() else np.nan
        axes.plot(offsets, color=colour, label=f"{name}, RMS {words.number(rms)}", **marks)
        peaks.append(np.nanmax(abs(offsets), initial=0))
        if factors := [factor for factor in (10, 100) if 0 < factor * peaks[-1] < peaks[0]]:  # or it is a flat line
            axes.plot(factors[-1] * offsets, color=colour, lw=0.8, alpha=0.4, label=f"× {factors[-1]}")
    if len(unseen := np.flatnonzero(~counted)):
        axes.plot(unseen, 0 * unseen, "x", color=canvas.RED, mew=1.5, label="Left out")
    reach = max(map(abs, axes.get_ylim()))
    axes.set(ylim=(-reach, reach), xlim=(-0.5, len(counted) - 0.5))
    _name(axes, np.array(monitors.names)[members].tolist())
    _head(axes, f"{plane} offset from reference ({monitors.unit})")


def _objective(axes: Axes, record: Record) -> None:
    aim = record.description.aim
    assert aim
    for at, (_, look, colour) in enumerate(looks := list(_looks(record))):
        error = record.error if look is record.after else None
        axes.errorbar(at, look.score, error, fmt="o", color=colour, ms=7, capsize=4)
        text = words.number(look.score, record.error or 0, 4)
        axes.annotate(
            text, (at, look.score), (10, 0), textcoords="offset points", va="center", size=9, color=canvas.INK
        )
    if aim.goal is not None:
        axes.axhline(aim.goal, color=canvas.GREEN, lw=1, ls="--")
    axes.set_xticks(range(len(looks)), [name for name, _, _ in looks])
    axes.set_xlim(-0.6, len(looks) - 0.3)
    axes.margins(y=0.15)
    _head(axes, _objective_name(record) + ", ± the change's error" * (record.error is not None))


def _margins(axes: Axes, record: Record) -> None:
    aim = record.description.aim
    assert aim
    looks, places = list(_looks(record)), np.arange(len(aim.bounds))
    for at, (_, look, colour) in enumerate(looks):
        margins = [100 * bound.margin(value) for bound, value in zip(aim.bounds, look.readings, strict=True)]
        axes.barh(places + 0.3 * (at - (len(looks) - 1) / 2), margins, 0.27, color=colour)
    axes.axvline(0, color=canvas.RED, lw=1.2)
    axes.set_yticks(places, [canvas.cut(str(bound), 32) for bound in aim.bounds], parse_math=False)
    axes.set_ylim(len(places) - 0.2, -0.8)
    axes.grid(False)
    axes.grid(axis="x", color=canvas.FAINT)
    _head(axes, "Margin (% of limit or half window)")


def _history(axes: Axes, record: Record) -> None:
    """Against the time for feedback, and else against the shots."""
    aim, monitors = record.description.aim, record.description.readings
    history = timeline.placed(record.shots.history, along := "time" if record.is_feedback else "shot")
    marks: dict[str, Any] = {"lw": 1.2, "ms": 3.5} if len(history) <= 150 else {"lw": 0.6, "ms": 1.2}
    axes.plot(*timeline.thinned(history), "o-", color=canvas.INK, mew=0, **marks)
    if (goal := aim.goal if aim else monitors.goal) is not None:
        axes.axhline(goal, color=canvas.GREEN, lw=1, ls="--", label="Goal")
    for _, look, colour in _looks(record):
        shown = history[history["shot"].between(look.shots[0], look.shots[-1])]
        axes.plot(shown["place"], shown["score"], "o", color=colour, ms=6)
    _mark_history(axes, record, history)
    if not aim and 0 < 10 * history["score"].min() < history["score"].max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    labels = dict(timeline.ticks(history, along))
    axes.set_xticks([*labels], [*labels.values()])
    name = _objective_name(record) if aim else f"RMS offset ({monitors.unit})"
    scale = f"time ({words.local(record.began):%Z})" if record.is_feedback else "shot"
    _head(axes, f"{name} by {scale}" + ", before the restore" * (record.state in ("initial", "undone", "astray")))


def _mark_history(axes: Axes, record: Record, history: pd.DataFrame) -> None:
    bins, edge = timeline.binned(history["place"]), axes.get_xaxis_transform()
    if len(broken := history[history["broken"]].groupby(bins).head(1)):
        axes.plot(broken["place"], broken["score"], "x", color=canvas.RED, ms=5, label="Past a limit")
    if len(bad := history[history["score"].isna()].groupby(bins).head(1)):
        axes.plot(bad["place"], [0.04] * len(bad), "|", color=canvas.RED, mew=1.2, transform=edge, label="Bad shot")
    times, places = history["time"].to_numpy(), history["place"].to_numpy()
    if len(events := np.interp([time for time, _ in words.events(record)], times, places)):
        axes.plot(events, [0.97] * len(events), "v", color=canvas.PALETTE[4], ms=5, transform=edge, label="Event")
    if len(ends := np.flatnonzero(np.diff(history["part"]))):
        gaps = list(zip(places[ends], np.diff(places)[ends], strict=True))
        label = f"{words.duration(np.diff(times)[ends].sum())} not in the logs"
        axes.broken_barh(gaps, (0, 1), color=canvas.FAINT, transform=edge, zorder=0, label=label)


def _knobs(axes: Axes, record: Record) -> None:
    knobs, changes = record.description.knobs, record.final - record.initial
    is_rf = np.array(knobs.names) == knobs.rf
    shown = np.flatnonzero(~is_rf | is_rf.all())  # hertz would dwarf the others
    places, limited = np.arange(len(shown)), record.at_limit[shown] != 0
    bars = axes.bar(
        places, changes[shown], 0.45 if len(shown) <= FEW else 0.8, color=canvas.BLUE if record.after else canvas.GREY
    )
    if len(shown) <= FEW:
        labels = [words.setting(record, at, changes[at], "+") for at in shown.tolist()]
        axes.bar_label(bars, labels, padding=4, size=8, color=canvas.INK)
    if limited.any():
        axes.plot(places[limited], changes[shown][limited], "D", color=canvas.RED, ms=4, label="At its limit")
    axes.axhline(0, color=canvas.GREY, lw=0.8)
    axes.use_sticky_edges = False
    axes.margins(y=0.2)
    axes.set_xlim(-0.7, len(shown) - 0.3)
    _name(axes, [knobs.names[at] for at in shown])
    heading = f"Change of the knobs ({knobs.unit_of(knobs.names[shown[0]])})"
    for at in np.setdiff1d(np.flatnonzero(is_rf), shown):
        limit = ", at its limit" * bool(record.at_limit[at])
        heading += f", and {words.setting(record, at, changes[at], '+')} Hz of {canvas.cut(knobs.rf, 24)}{limit}"
    _head(axes, heading)


def _objective_name(record: Record) -> str:
    aim = record.description.aim
    assert aim
    return canvas.cut(aim.label if aim.name == aim.label else "Objective", 22) + f" ({aim.unit})" * bool(aim.unit)


def _name(axes: Axes, devices: Sequence[str]) -> None:
    most = FEW if len(devices) <= FEW else max(3, ROOM // (4 + max(map(len, ticks(devices)[1]))))
    name_monitors(axes, devices, ROOM, most)


def _head(axes: Axes, text: str) -> None:
    """With the legend on the same line, where it hides no data."""
    canvas.heading(axes, text)
    if axes.get_legend_handles_labels()[0]:
        spacing = {
            "borderaxespad": 0,
            "borderpad": 0.3,
            "handlelength": 1.4,
            "handletextpad": 0.4,
            "columnspacing": 1.1,
        }
        legend = axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, fontsize=8.5, frameon=False, **spacing)
        canvas.as_text(legend)
