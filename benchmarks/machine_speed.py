"""The time that `steersman tune` itself needs for a shot, with per-naf2 learning on a simulated AWAKE line.

The machine answers at once, so all that is timed is ours: the guard, the logs, the display, ten updates and the next
action. Usage: python benchmarks/machine_speed.py
"""

import contextlib
import io
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w

import steersman
from steersman.beam import awake, write_matrix
from steersman.cli.terminal import Terminal
from steersman.machine import MachineEnv, Stopped
from steersman.machine.tuning import Tuner

SEED, SHOTS = 100, 600
LINE = awake.response("x")
KNOBS = {"readback": "{name}:GET", "low": -3000, "high": 3000, "step": 300, "tolerance": 1, "missteer": 300}
FILE = {
    "machine": {"system": "simulated", "matrix": "R.csv", "gain_error": 0.1, "seed": SEED},
    "knobs": {"names": LINE.correctors, "unit": "urad", **KNOBS},
    "readings": {"names": LINE.monitors, "unit": "cm", "reference": 0, "goal": 0.2, "abort": 10},
    "shots": {"budget": SHOTS, "settle": 0},
    "charge": {"channel": "Q", "minimum": 1},
}


def main(folder):
    write_matrix(folder / "R.csv", LINE)
    (file := folder / "awake.toml").write_text(tomli_w.dumps(FILE))
    terminal, times, learnt = Terminal(live=True), [], []

    def note(row):
        terminal.show_shot(row)
        times.append((time.perf_counter(), time.process_time()))
        learnt.append(row["why"] == "step")

    env = MachineEnv(file, out=folder / "run", write=True, missteer=True, on_shot=note)
    terminal.description = env.description
    tuner = Tuner(steersman.Agent("per-naf2", env, seed=SEED, preset="beamline").run, learns=True)
    tuner.rehearse()
    with contextlib.redirect_stdout(io.StringIO()), terminal, env, contextlib.suppress(Stopped):
        tuner.steer(env, to_the_last_shot=True, seed=SEED)
    spans = 1e3 * np.diff(times, axis=0)[learnt[:-1]]  # from a step's shot to the next, which holds the updates
    for name, each in zip(("wall", "CPU"), spans.T, strict=True):
        median, late = np.percentile(each, [50, 99])
        print(f"{name}: median {median:.1f} ms, 99th percentile {late:.1f} ms, over {len(each)} learning shots")


if __name__ == "__main__":
    os.environ["FORCE_COLOR"] = "1"  # so that the live orbit is drawn, as on a terminal
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
