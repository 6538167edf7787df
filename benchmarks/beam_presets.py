"""How per-naf2 and sac learn the FEL and a beamline's file: python -m benchmarks.beam_presets SUITE

The suite `file` reads electron_tt43.out, from github.com/MathPhysSim/PER-NAF, in the folder that STEERSMAN_DATA names.
"""

import functools
import os
from pathlib import Path

import steersman
from benchmarks.scores import Case, evaluations, main

TABLE = Path(os.environ.get("STEERSMAN_DATA", ""), "electron_tt43.out")
LINE = functools.partial(steersman.make, TABLE, monitors="BPM*", correctors="MCA*")
AGENTS = ("per-naf2", "sac")


def scores(case, agents):
    table = evaluations(agents, 100)
    return [f"{case.steps:,}", f"{table.solved.mean():.0%}", f"{table.solved.min():.0%}", f"{table.steps.mean():.1f}"]


COLUMNS = ("Shots", "Solved", "Worst seed", "Shots per episode")
SUITES = {
    "fel": ([Case(env, agent, env, 2000) for env in ("fel", "fel-drifting") for agent in AGENTS], COLUMNS, scores),
    "file": ([Case("AWAKE's table", agent, LINE, 1000) for agent in AGENTS], COLUMNS, scores),
}

if __name__ == "__main__":
    main(__doc__, SUITES)
