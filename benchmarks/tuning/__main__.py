"""Races `bayes` against Xopt and SciPy on problems with one noisy reading: python -m benchmarks.tuning COMMAND FOLDER

`run` keeps a file for each run in FOLDER, and goes on where it was stopped. `table` reads those. `time` reads none.
"""

import argparse
import contextlib
import itertools
import json
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.scores import FIRST_SEED, print_heading, print_row
from benchmarks.tuning import ours, peers, tables
from benchmarks.tuning.bench import Bench, Spent
from benchmarks.tuning.problems import PROBLEMS, problem_of

METHODS = {"bayes": ours.bayes, **peers.QUICK, **peers.XOPT}
SEEDS, SLOW_SEEDS = 20, 5
TIMED, TIMED_ON = 10, "gaussian-16"  # decisions, and their problem


def run(arguments):
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for count, name, method in itertools.product(range(SEEDS), arguments.problems, arguments.methods):
        seed = arguments.first_seed + count
        if (path := arguments.folder / f"{name}_{method}_{seed}.json").exists():
            continue
        if count < (SLOW_SEEDS if method in peers.XOPT else SEEDS):
            with contextlib.suppress(Spent):
                METHODS[method](bench := Bench(problem_of(name, seed), seed), seed)
            path.write_text(json.dumps(bench.record()))


def decisions(generator, bench):
    """The median time from one result to the next point, in ms."""
    seconds, (point,) = [], generator.suggest(1)
    for _ in range(TIMED):
        result, started = bench.shoot(point), time.perf_counter()
        generator.ingest([result])
        (point,) = generator.suggest(1)
        seconds.append(time.perf_counter() - started)
    return 1000 * np.median(seconds)


def timings(arguments):
    """Xopt gets the very shots that ours has taken."""
    problem, seed = problem_of(TIMED_ON, arguments.first_seed), arguments.first_seed
    problem.budget = 2000
    bench, search = Bench(problem, seed), ours.generator_for(problem, seed)
    print_heading("Method", "Shots so far", "ms a decision")
    for shots in (150, 1500):
        while len(search.results) < shots:
            search.ingest([bench.shoot(point) for point in search.suggest(1)])
        print_row("bayes", shots, f"{decisions(search, bench):.1f}")
    for acquisition, turbo in itertools.product(("ei", "ucb"), (False, True)):
        (generator := peers.bayesian_generator(problem, acquisition, turbo)).ingest(search.results[:150])
        print_row(f"xopt-{acquisition}{'-turbo' * turbo}", 150, f"{decisions(generator, bench):.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = {"run": run, "table": tables.show, "time": timings}
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/tuning"))
    parser.add_argument(
        "--problems", nargs="+", choices=PROBLEMS, default=[name for name in PROBLEMS if name != TIMED_ON]
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--figure", type=Path, help="where `table` draws the gain against the shots")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # BoTorch's, at nearly every shot
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
