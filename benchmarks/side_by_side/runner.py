"""One library in one race, in a process of its own, which runs a lap whenever it is told to."""

import importlib
import json
import os
import sys
import time

import gymnasium
import jax
import numpy as np

from benchmarks.side_by_side.races import RACES

MODULES = {"steersman": "ours", "sb3": "baselines", "sbx": "baselines", "rejax": "of_rejax", "dopamine": "of_dopamine"}
STARTS = range(10_000, 10_020)


class Stopwatch:
    """Times laps, and keeps apart what JAX spends on tracing, lowering and compiling."""

    def __init__(self):
        self.reports = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # whatever a library prints stays out of the reports
        self.compiling = []
        jax.monitoring.register_event_time_span_listener(self.note)

    def note(self, event, start, end, **_):
        if event.startswith("/jax/core/compile/"):  # an outer span is noted after those inside it, and replaces them
            self.compiling = [span for span in self.compiling if span[0] < start] + [(start, end)]

    def wait(self, **report):
        print(json.dumps(report), file=self.reports)
        if not sys.stdin.readline():
            os._exit(0)
        self.compiling, self.started = [], time.perf_counter()

    def lap(self, steps):
        seconds, compiling = time.perf_counter() - self.started, sum(end - start for start, end in self.compiling)
        self.wait(steps=steps, seconds=seconds - compiling, compiling=compiling)


def mean_return(name, policy):
    """Every library's deterministic policy is scored on Gymnasium's own task, from the same starts."""
    env, returns = gymnasium.make(name), []
    for seed in STARTS:
        (observation, _), over, total = env.reset(seed=seed), False, 0.0
        while not over:
            observation, reward, terminated, truncated, _ = env.step(np.asarray(policy(observation))[()])
            over, total = terminated or truncated, total + reward
        returns.append(total)
    return float(np.mean(returns))


def main(library, name, seed, gin_folder):
    stopwatch, race = Stopwatch(), RACES[name]
    module = importlib.import_module(f"benchmarks.side_by_side.{MODULES[library]}")
    stopwatch.wait()
    if race.algorithm == "gin":
        score = module.run_gin(race, int(seed), stopwatch.lap, gin_folder)
    else:
        score = mean_return(race.env, getattr(module, f"train_{library}")(race, int(seed), stopwatch.lap))
    stopwatch.wait(score=score)


if __name__ == "__main__":
    main(*sys.argv[1:])
