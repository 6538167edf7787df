"""The scores of the runs in a folder. A peer is judged by whichever rule for its last settings suits it best."""

import json

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.scores import print_heading, print_row
from benchmarks.tuning.peers import XOPT
from benchmarks.tuning.problems import HARD_LIMIT, LIMIT, problem_of
from steersman.plots import canvas

ENOUGH, FEWEST_SEEDS = 0.9, 5


def read(folder):
    """A row for each run and rule. One that never has enough of the gain counts as its whole budget."""
    rows = []
    for path in sorted(folder.glob("*.json")):
        (problem, method, _), run = path.stem.split("_"), json.loads(path.read_text())
        losses = np.array(run["losses"])
        limits = {"past": np.sum(losses > LIMIT), "hard": np.sum(losses > HARD_LIMIT), "step": run["longest_step"]}
        for rule, gains in run["gains"].items():
            if method != "bayes" or rule == "best()":
                enough = np.array(gains) >= ENOUGH
                scores = {"shots": enough.argmax() + 1 if enough.any() else len(gains), "last": gains[-1]}
                rows.append({"problem": problem, "method": method, "rule": rule, "gains": gains, **scores, **limits})
    return pd.DataFrame(rows)


def show(arguments):
    runs = read(arguments.folder)
    groups = runs.groupby(["problem", "method", "rule"])
    means = groups[["shots", "last", "past"]].mean()[groups.size() >= FEWEST_SEEDS]
    names, ratios = [name for name in arguments.problems if (name, "bayes", "best()") in means.index], []
    columns = "Shots: `bayes`", "Best of Xopt", "Best of SciPy", "Ratio", "Gain at the end: `bayes`", "Best peer"
    print_heading("Problem", "Knobs", "Budget", *columns)
    for name in names:
        problem, own, others = problem_of(name, 0), means.loc[name, "bayes", "best()"], means.loc[name].drop("bayes")
        of_xopt = others.index.get_level_values("method").str.startswith("xopt")
        fastest = [f"{each.min():.1f} ({each.idxmin()[0]})" for each in (others.shots[of_xopt], others.shots[~of_xopt])]
        ratios.append(own.shots / others.shots.min())
        last = f"{own['last']:.1%}", f"{others['last'].max():.1%} ({others['last'].idxmax()[0]})"
        print_row(
            f"`{name}`", len(problem.start), problem.budget, f"{own.shots:.1f}", *fastest, f"{ratios[-1]:.2f}", *last
        )
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.3f}")
    print(f"The longest step of bayes, over its limit: {runs[runs.method == 'bayes'].step.max():.6f}\n")
    print_heading("Problem", "Method", "Runs", "Shots past a constraint, a run", "Shots past a hard limit, in all")
    for (name, method), rows in runs.groupby(["problem", "method"]):
        if problem_of(name, 0).losses:
            rows = rows[rows.rule == rows.rule.iloc[0]]
            print_row(name, method, len(rows), f"{rows.past.mean():.2f}", rows.hard.sum())
    if arguments.figure:
        draw(runs, means, names, arguments.figure)


def draw(runs, means, names, path):
    colours = {"bayes": canvas.BLUE, "Xopt's best Bayesian": canvas.ORANGE, "Best of SciPy and RCDS": canvas.GREY}
    figure = Figure(figsize=(10, 2.1 * -(-len(names) // 4) + 0.9), dpi=110, layout="constrained")
    canvas.headline(figure, "The median true gain of what each would leave, against the shots")
    grid = figure.subplots(-(-len(names) // 4), 4, sharey=True, squeeze=False).ravel()
    for axes, name in zip(grid, names, strict=False):
        scores = means.loc[name].query("rule != 'get_optimum'").sort_values(["shots", "last"], ascending=[True, False])
        methods = scores.index.get_level_values("method")
        kinds = methods == "bayes", methods.isin(XOPT), ~methods.isin([*XOPT, "bayes"])
        for colour, kind in zip(colours.values(), kinds, strict=True):
            for method, rule in scores.index[kind][:1]:
                gains = runs[(runs.problem == name) & (runs.method == method) & (runs.rule == rule)].gains
                axes.plot(np.arange(len(gains.iloc[0])) + 1, np.median([*gains], axis=0), color=colour, lw=1.8)
        axes.axhline(ENOUGH, color=canvas.GREY, lw=0.6, ls=":")
        canvas.styled(axes).set(ylim=(-0.05, 1.05), yticks=[0, 0.5, ENOUGH], yticklabels=["0", "50%", "90%"])
        canvas.heading(axes, name)
    for axes in grid[len(names) :]:
        axes.set_visible(False)
    canvas.legend(figure, [Line2D([], [], color=colour, lw=2.5) for colour in colours.values()], list(colours))
    canvas.save(figure, path)
