"""Races steersman against its peers. `make bench` installs them and runs this.

Each library has a process of its own, and all share one core. They take turns, lap by lap, so that they meet the same
noise, and a ratio is the median over those pairs of laps. No compile cache is used.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from benchmarks.side_by_side.races import RACES

FIRST_SEED = 100
GIN = "dopamine/jax/agents/dqn/configs"
QUIET = {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "2"}


@contextlib.contextmanager
def entrant(python, library, *arguments):
    """Yields a function that lets the library run on to its next report."""
    command = [python, "-m", "benchmarks.side_by_side.runner", library, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stderr=log, env=os.environ | QUIET, **pipes) as run,
    ):

        def report():
            if line := run.stdout.readline():
                return json.loads(line)
            log.seek(0)
            sys.exit(f"{library} failed:\n{log.read()}")

        def turn():
            print(file=run.stdin)
            return report()

        report()
        yield turn


def seconds_per_flop():
    matrix = np.ones((1024, 1024), np.float32)
    return timeit.timeit(lambda: matrix @ matrix, number=3) / (3 * 2 * 1024**3)


def sac_flop(race):
    """In the products of the middle layers of one update: 2 for each weight, sample and pass.

    The actor takes 4 passes: at s′, at s, and two backward. Each critic takes 6: 1 as a target, 3 to learn, and 2 to
    pass the actor its gradient.
    """
    return 2 * race.width**2 * race.settings["batch_size"] * (4 + 2 * 6)


def heat(name, seed, arguments):
    """One seed of a race: each library's seconds per step in the timed laps, seconds of compiling, and return."""
    race, pythons = RACES[name], {"steersman": sys.executable} | dict.fromkeys(RACES[name].peers, arguments.peers)
    with contextlib.ExitStack() as stack:
        turns = {
            library: stack.enter_context(entrant(python, library, name, seed, arguments.dopamine / GIN))
            for library, python in pythons.items()
        }
        laps, flop = {library: [] for library in turns}, []
        for _ in range(race.laps):
            flop.append(seconds_per_flop())
            for library, turn in turns.items():
                laps[library].append(turn())
        return {
            library: {
                "times": [lap["seconds"] / lap["steps"] for lap in own[race.untimed :]],
                "flop": flop[race.untimed :],
                "compiling": sum(lap["compiling"] for lap in own),
                "score": turns[library]()["score"],
            }
            for library, own in laps.items()
        }


def show(name, heats):
    race = RACES[name]

    def all_of(library, figure):
        return np.ravel([results[library][figure] for results in heats])

    for library in heats[0]:
        times, ahead = all_of(library, "times"), ""
        if library in race.peers:
            low, middle, high = np.percentile(times / all_of("steersman", "times"), [25, 50, 75])
            ahead = f"{middle:.2f} ({low:.2f} to {high:.2f})"
        elif race.width > 64:
            flop = all_of(library, "flop")
            ahead = f"{np.median(sac_flop(race) * flop / times):.0%} of sgemm's {1e-9 / np.median(flop):.0f} GFLOP/s"
        speed, compiling = 1 / np.median(times), np.median(all_of(library, "compiling"))
        returns = ", ".join(f"{score:.0f}" for score in all_of(library, "score"))
        print(f"| {name} | {library} | {speed:,.0f} | {ahead} | {compiling:.1f} | {returns} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"of {', '.join(RACES)}; by default all")
    parser.add_argument("--peers", required=True, help="the Python in which the peers are installed")
    parser.add_argument("--dopamine", type=Path, default=Path(), help="a checkout of Dopamine, for its gin files")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    if unknown := set(arguments.races) - set(RACES):
        parser.error(f"there is no race {', '.join(unknown)}; choose from {', '.join(RACES)}")
    if len(os.sched_getaffinity(0)) > 1:  # from the start, so that no library sizes a thread pool for more cores
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        os.execv(sys.executable, sys.orig_argv)
    print(
        "| Race | Library | Steps/s | Our speed over theirs (quartiles) | Compile, s | Returns |\n" + "|---" * 6 + "|"
    )
    for name in arguments.races or RACES:
        if RACES[name].algorithm == "gin" and not (arguments.dopamine / GIN / RACES[name].env).is_file():
            print(f"{name} is left out: it needs a checkout of Dopamine, as make bench DOPAMINE=DIR.", file=sys.stderr)
            continue
        show(name, [heat(name, arguments.first_seed + offset, arguments) for offset in range(arguments.seeds)])


if __name__ == "__main__":
    main()
