"""Writing a study's report: CSV files, pictures, and one page that holds them all."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from steersman.errors import UsageError
from steersman.files import csv_cell, replacing, write_text
from steersman.plots import canvas
from steersman.plots import study as plots
from steersman.plots.page import render
from steersman.run.evaluation import STEP_CAP
from steersman.study import benchmark, tables
from steersman.study.comparison import Settings, differing_settings, uneven_presets
from steersman.study.folder import DIVERGED, DONE, FAILED, MISSING, STATUSES, StudyFolder
from steersman.study.plan import Plan
from steersman.study.statistics import FEW

PICTURES = ("benchmark", "scores", "trends", "curves", "evaluations")
KINDS = ("png", "svg", "pdf")


class Report(NamedTuple):
    plan: Plan
    page: Path
    main: pd.DataFrame  # the summary of each case's main score
    notes: list[str]
    games: pd.DataFrame  # each agent's human-normalised scores over all Atari games


def write_report(folder: StudyFolder) -> Report:
    plan, out = folder.plan(), folder.path / "report"
    runs = tables.runs_table(folder, plan)
    summary, curves, notes = tables.summary_table(runs), tables.curves_table(runs), list(_notes(folder, runs))
    notes += uneven_presets(plan.cases)
    settings = differing_settings((case, (folder.first_done(case) or {}).get("config")) for case in plan.cases)
    summary["preset"] = [settings[task][agent]["preset"] for task, agent in summary[tables.CASE].to_numpy()]
    try:
        effects = tables.anova_table(plan, runs)
    except UsageError as error:
        effects = tables.NO_EFFECTS
        notes.append(f"The analysis of variance is left out. {error}")
    shown = {task: tables.shown_scores(rows) for task, rows in runs.groupby("task", sort=False)}
    main, games = _main_rows(summary, shown), benchmark.benchmark_table(plan, runs)
    evaluations, differences = tables.evaluations_table(runs), tables.differences_table(runs)
    try:
        out.mkdir(exist_ok=True)
        files = {"runs": runs, "summary": summary, "curves": curves, "anova": effects, "differences": differences}
        for name, table in {**files, "settings": tables.settings_table(settings)}.items():
            _write_csv(out / f"{name}.csv", table.drop(columns=["curve", "evaluations"], errors="ignore"))
        for name, table in {"benchmark": games, "evaluations": evaluations}.items():
            (out / f"{name}.csv").unlink(missing_ok=True)
            if len(table):
                _write_csv(out / f"{name}.csv", table)
        write_text(out / "table.tex", _latex(summary, shown))
        for name, kind in itertools.product(PICTURES, KINDS):
            (out / f"{name}.{kind}").unlink(missing_ok=True)
        pictures = {}
        for name, figure in _figures(plan, runs, main, curves, evaluations, games):
            for kind in KINDS:
                canvas.save(figure, out / f"{name}.{kind}")
            pictures[name] = (out / f"{name}.png").read_bytes()
        page = render(
            "study/templates/report.html",
            number=number,
            titles=tables.SCORES,
            plan=plan,
            notes=notes,
            pictures=pictures,
            runs=runs,
            games=games.to_dict("records"),
            aggregates=benchmark.TITLES,
            tasks=_task_tables(summary, shown),
            settings={task: (agents, _most_shared_first(agents)) for task, agents in settings.items()},
            effects=[row for row in effects.to_dict("records") if row["main"]],
            differences=[row for row in differences.to_dict("records") if row["main"]],
            trouble=runs[runs["status"].isin([DIVERGED, FAILED])].to_dict("records"),
        )
        write_text(out / "report.html", page)
    except OSError as error:
        raise UsageError(f"Cannot write to {out}: {error.strerror}. Copy the study to a folder of your own.") from None
    return Report(plan, out / "report.html", main, notes, games)


def number(value: float, score: str = "") -> str:
    """About three digits, and never an exponent for a score of everyday size."""
    if not math.isfinite(value):
        return "–"
    if score in tables.SHARES:
        return f"{value:.1%}"
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "−")


def with_interval(row: Mapping[str, Any]) -> str:
    mean, low, high = (number(row[column], row["score"]) for column in ("mean", "mean_low", "mean_high"))
    return f"{mean} ({low} to {high})" if row["n"] > 1 else mean


def _notes(folder: StudyFolder, runs: pd.DataFrame) -> Iterator[str]:
    counts = runs["status"].value_counts()
    if missing := counts.get(MISSING, 0):
        yield f"Unfinished: {missing:,} of {len(runs):,} runs are missing. Repeat the sweep to do them."
    for status in (DIVERGED, FAILED):
        if count := counts.get(status, 0):
            yield f"{count:,} of {len(runs):,} runs {status}. They have no scores, so the means leave them out."
    if (others := len(folder.result_files()) - len(runs) + missing) > 0:
        yield f"{others:,} more results in the folder are not part of the study as it was last swept."
    done = runs[runs["status"] == DONE]
    if 1 < (seeds := runs["seed"].nunique()) < FEW:
        yield f"With only {seeds} seeds, each case's intervals are Student's, which take its scores to be normal."
    if "eval_cut" in done:
        yield (
            f"In {(done['eval_cut'] > 0).sum():,} runs, episodes of evaluation did not end and were cut, at "
            f"{STEP_CAP:,} steps or the run's longest episode. Give the task a time limit, as env.max_episode_steps."
        )
    if len(warned := done["warning"].dropna()):
        yield f"{len(warned):,} runs gave a warning (see runs.csv), such as: {warned.iloc[0]}"
    if "mean_return" in done and (count := done["mean_return"].isna().sum()):
        yield f"{count:,} runs ended no episode in training, so the returns and curves leave them out."
    for column, what in {"versions": "versions", "device": "devices", "together": "values of --together"}.items():
        if len(values := done[column].unique()) > 1 and done.groupby("task")[column].nunique().max() > 1:
            yield f"Runs of one task were made with different {what}: {'; '.join(map(str, values))}."


def _figures(
    plan: Plan,
    runs: pd.DataFrame,
    main: pd.DataFrame,
    curves: pd.DataFrame,
    evaluations: pd.DataFrame,
    games: pd.DataFrame,
) -> Iterator[tuple[str, Figure]]:
    styles = plots.styles_of(dict.fromkeys([*runs["agent"], *games["agent"]]))
    if len(games):
        yield "benchmark", plots.benchmark_figure(plan.name, games, benchmark.TITLES, styles)
    if len(main):
        yield "scores", plots.scores_figure(plan.name, main.assign(score=main["score"].map(tables.SCORES)), styles)
    if trends := {(*panel[:2], tables.SCORES[panel[2]]): lines for panel, lines in tables.trends(plan, runs).items()}:
        names = dict.fromkeys(name for lines in trends.values() for name in lines)
        yield "trends", plots.trends_figure(plan.name, trends, plots.styles_of(names))
    if len(curves):
        yield "curves", plots.curves_figure(plan.name, curves, styles)
    if len(evaluations):
        yield "evaluations", plots.curves_figure(plan.name, evaluations, styles, "evaluation")


def _most_shared_first(agents: Mapping[str, Settings]) -> list[str]:
    return [name for name, _ in collections.Counter(name for own in agents.values() for name in own).most_common()]


def _main_rows(summary: pd.DataFrame, shown: Mapping[str, list[str]]) -> pd.DataFrame:
    """A row for each case of a task that has a main score, be it empty."""
    cases = summary[[*tables.CASE, "preset"]].drop_duplicates()
    cases = cases.assign(score=[next(iter(shown[task]), None) for task in cases["task"]]).dropna().astype(object)
    return cases.merge(summary.astype({"score": object}), how="left").fillna({"n": 0}).astype({"n": int})


def _latex(summary: pd.DataFrame, shown: Mapping[str, list[str]]) -> str:
    """A table for each task, of means with their intervals. It needs the package booktabs."""
    parts = []
    for task, scores, agents in _task_tables(summary, shown):
        rows = [
            {task: counts["agent"], "Runs": f"{counts[DONE]} of {sum(counts[status] for status in STATUSES)}"}
            | {tables.SCORES[score]: with_interval(found[score]) if score in found else "--" for score in scores}
            | {"Preset": counts["preset"]}
            for counts, found in agents
        ]
        parts.append(pd.DataFrame(rows).to_latex(index=False, escape=True).replace("−", "$-$"))
    return "\n".join(parts)


def _task_tables(summary: pd.DataFrame, shown: Mapping[str, list[str]]) -> Iterator[tuple[str, list[str], list[Any]]]:
    for task, rows in summary.groupby("task", sort=False):
        agents = [group.to_dict("records") for _, group in rows.groupby("agent", sort=False)]
        yield task, shown[task], [(records[0], {row["score"]: row for row in records}) for records in agents]


def _write_csv(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as scratch:
        table.map(csv_cell).to_csv(scratch, index=False, encoding="utf-8-sig", lineterminator="\n")
