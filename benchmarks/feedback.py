"""Feedback under drift: python -m benchmarks.feedback ring, or: python -m benchmarks.feedback objective

ring: pyAT tracks SOLEIL, whose quadrupoles wander. The yardstick knows the true response matrix, and applies its whole
pseudo-inverse after each shot with no limit on the step. The score is the RMS of the true orbit over all shots but
the first 100. Memory is the process's resident set.

objective: a simulated peak over four knobs drifts, and the score is the mean of its true value, as a share of the top.
"""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

import at
import numpy as np
import psutil
import tomli_w

import steersman
from benchmarks.rings import Errors, Ring
from benchmarks.scores import FIRST_SEED, print_heading, print_row
from steersman.machine import MachineEnv, Stopped
from steersman.machine.tuning import Tuner

FIRST = 100  # shots that are not scored
WANDER = 0.02  # µm in a shot, of each quadrupole in each plane


class DriftingRing(Ring):
    def __init__(self, seed, wander):
        super().__init__("soleil", seed, Errors())
        self.wander, self.ground = wander, np.random.default_rng([seed, 1])
        self.quadrupoles, self.busy = list(self.lattice.select(at.Quadrupole)), 0.0

    def read(self):
        began = time.thread_time()
        shifts = 1e-6 * self.wander * self.ground.normal(size=(len(self.quadrupoles), 2))
        for magnet, (x, y) in zip(self.quadrupoles, shifts, strict=True):
            magnet.T1[[0, 2]] -= x, y
            magnet.T2[[0, 2]] += x, y
        readings = super().read()
        self.busy += time.thread_time() - began
        return readings


def rms(ring):
    return float(np.sqrt(np.mean(np.square(ring.history[FIRST:]))))


def fully_corrected(ring, shots):
    inverse = np.linalg.pinv(ring.gains[:, None] * ring.matrix * ring.strengths)
    for _ in range(shots):
        ring.kicks = ring.kicks - inverse @ ring.read()
    return rms(ring)


def run(described, machine, shots, agent, on_shot, matrix=None):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "machine.toml")).write_text(tomli_w.dumps(described))
        options, os.environ["STEERSMAN_CLAIMS"] = {}, folder  # so that several may run at once
        if matrix is not None:
            np.save(options.setdefault("matrix", Path(folder, "R.npy")), matrix)
        out = Path(folder, "run")
        env = MachineEnv(file, machine=machine, write=True, out=out, feedback=True, shots=shots, on_shot=on_shot)
        tuner = Tuner(steersman.Agent(agent, env, **options).run, learns=True)
        with env, contextlib.suppress(Stopped):
            tuner.steer(env, False, 0)
        return env.result


def held_ring(ring, shots, agent, goal):
    limits = {"low": -2000, "high": 2000, "step": ring.errors.step, "tolerance": 1e-3}
    described = {
        "knobs": {"names": ring.knobs, "unit": "urad", "readback": "{name}", **limits},
        "readings": {"names": ring.monitors, "unit": "um", "reference": 0, "goal": goal, "abort": 20_000},
        "shots": {"settle": 0},
    }
    marks, writes, process = [], [0], psutil.Process()

    def on_shot(row):
        writes[0] += row["why"] != "hold"
        if row["shot"] % (shots // 10) == 0 or row["shot"] == shots - 2:
            marks.append((process.memory_info().rss / 1e6, time.process_time() - ring.busy))

    result = run(described, ring, shots, agent, on_shot, ring.matrix)
    (memory, clock), tenth = np.transpose(marks[:10]), 1e3 / (shots // 10)
    return [
        f"{writes[0] / result.shots:.0%}",
        f"{memory[0]:.0f}, {memory[4]:.0f}, {memory[-1]:.0f}",
        f"{tenth * (clock[1] - clock[0]):.1f}, {tenth * (clock[-1] - clock[-2]):.1f}",
        len(result.masked) + len(result.distrusted),
    ]


def rings(arguments):
    print_heading("Seed", "Agent", "Full correction, µm", "Feedback, µm", "Ratio", "Writes", "MB", "ms", "Left out")
    for seed in arguments.seeds:
        best = fully_corrected(DriftingRing(seed, arguments.wander), arguments.shots)
        for agent in arguments.agents or ["svd", "response"]:
            costs = held_ring(ring := DriftingRing(seed, arguments.wander), arguments.shots, agent, arguments.goal)
            print_row(seed, f"`{agent}`", f"{best:.2f}", f"{rms(ring):.2f}", f"{rms(ring) / best:.2f}", *costs)


class DriftingPeak:
    """A Gaussian over coupled knobs, with 3% of noise. It starts at a fifth of its top."""

    def __init__(self, seed, drift, knobs=4):
        self.rng, self.names = np.random.default_rng(seed), [f"K{at + 1}" for at in range(knobs)]
        self.shape = np.linalg.qr(self.rng.normal(size=(knobs, knobs)))[0] / (
            1.5 * 20 ** np.linspace(-0.25, 0.25, knobs)
        )
        start, way = (each / np.linalg.norm(each) for each in self.rng.normal(size=(2, knobs)))
        self.offset, self.drift, self.settings, self.history = 1.8 * start, drift * way, np.zeros(knobs), []

    def get(self, channels):
        values = dict(zip(self.names, self.settings.tolist(), strict=True))
        if "SIGNAL" in channels:
            self.offset = self.offset + self.drift
            self.history.append(np.exp(-np.sum((self.settings @ self.shape + self.offset) ** 2) / 2))
            values["SIGNAL"] = self.rng.normal(self.history[-1], 0.03 * np.hypot(self.history[-1], 0.1))
        return {channel: values[channel] for channel in channels}

    def set(self, values):
        self.settings = np.array([values.get(name, old) for name, old in zip(self.names, self.settings, strict=True)])


def objectives(arguments):
    print_heading("Widths in 1,000 shots", "Agent", "Mean", "Worst seed", "Shots that search", "Left alone")
    for agent in arguments.agents or ["bayes"]:
        for drift in (0, 1, 3):
            means, searching, alone = [], [], []
            for seed in arguments.seeds:
                peak, whys = DriftingPeak(seed, drift / 1000), []
                limits = {"low": -50, "high": 50, "step": 1, "tolerance": 1e-4}
                described = {
                    "knobs": {"names": peak.names, "unit": "A", "readback": "{name}", **limits},
                    "objective": {"channel": "SIGNAL", "direction": "max"},
                    "shots": {"settle": 0},
                }
                run(described, peak, arguments.shots, agent, lambda row, whys=whys: whys.append(row["why"]))
                means.append(np.mean(peak.history[FIRST:]))
                searching.append(np.mean(np.not_equal(whys[FIRST:], "hold")))
                alone.append(np.mean(np.exp(-((np.arange(arguments.shots - FIRST) * drift / 1000) ** 2) / 2)))
            cells = (f"{each:.1%}" for each in (np.mean(means), min(means), np.mean(searching), np.mean(alone)))
            print_row(drift, f"`{agent}`", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=["ring", "objective"])
    parser.add_argument("--shots", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[FIRST_SEED])
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--wander", type=float, default=WANDER, help="µm in a shot, of each quadrupole")
    parser.add_argument("--goal", type=float, default=20.0, help="µm")
    arguments = parser.parse_args()
    (rings if arguments.suite == "ring" else objectives)(arguments)


if __name__ == "__main__":
    main()
