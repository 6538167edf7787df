"""What the study `methods` does not measure of the agents built on a model: python -m benchmarks.controllers SUITE"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

import steersman
from benchmarks.naf_learning import COLUMNS, OwnBeamline, steering_scores
from benchmarks.scores import FIRST_SEED, Case, evaluations, main, spread
from steersman.beam.scores import shots_to_converge

BEFORE_FLIP = 200
CORRECTORS = "response", "svd", "micado"
TASKS = "awake", "awake-noisy", "awake-nonlinear", "linac4", "linac4-noisy"


def sps():
    path = Path(os.environ["STEERSMAN_TEST_DATA"], "twiss/sps_q20.tfs.gz")
    return steersman.make(path, ring=True, monitors="BPH.*", correctors="MDH.*")


class Changed(OwnBeamline):
    """The noisy AWAKE line with other `numbers`."""

    def __init__(self, **numbers):
        super().__init__("awake-noisy")
        self.numbers = self.numbers.replace(**numbers)
        (monitors, correctors), trim = self.numbers.matrix.shape, self.numbers.trim
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (monitors,)), Box(-trim, trim, (correctors,))


def random_line(monitors, correctors, condition):
    rng, rank = np.random.default_rng(0), min(monitors, correctors)
    left, right = (np.linalg.qr(rng.normal(size=(size, rank)))[0] for size in (monitors, correctors))
    matrix = left * np.geomspace(1, 1 / condition, rank) @ right.T
    return partial(Changed, matrix=0.5 * monitors**0.5 * matrix / np.linalg.norm(matrix), trim=2.0)


class Drawn(OwnBeamline):
    """One of the family `random-line`. On the host, the lines of one size share their compiled code."""

    def __init__(self, line, knobs):
        self.numbers = steersman.make("random-line", line=line, knobs=knobs, readings=round(1.2 * knobs)).task
        self.observation_space, self.action_space = self.numbers.observation_space, self.numbers.action_space


class Halved(OwnBeamline):
    """Its guard lets through half of each action."""

    def step(self, action):
        *answer, info = super().step(action / 2)
        return *answer, {**info, "applied_action": action / 2}


def evaluated(case, agents):
    means = evaluations(agents).mean()
    return [f"{means.steps:.2f}", f"{means.solved:.1%}"]


def on_new_lines(case, _):
    """Each seed has a line of its own."""
    lines = range(FIRST_SEED, FIRST_SEED + case.seeds)
    agents = (steersman.Agent(case.agent, partial(case.env, line), seed=line).learn(case.steps) for line in lines)
    return steering_scores(case, agents)


def after_flip(case, agents):
    """Reverses one of the three strongest correctors, and takes 100 more shots."""
    rows = []
    for index, agent in enumerate(agents):
        line = agent.run.recipe.source.env
        matrix = line.numbers.matrix.copy()
        matrix[:, np.argsort(-np.linalg.norm(matrix, axis=0))[index % 3]] *= -1
        line.numbers, first = line.numbers.replace(matrix=matrix), len(agent.episodes["step"])
        agent.abandon_episode()
        later = {name: column[first:] for name, column in agent.learn(100).episodes.items()}
        shots = shots_to_converge(later)
        rows.append(((shots or agent.steps) - BEFORE_FLIP, shots is not None, later["beam_lost"].sum()))
    shots, converged, losses = np.transpose(rows)
    return [spread(shots), f"{converged.sum():.0f}/{len(rows)}", f"{losses.mean():.1f}"]


def timed(case, agents):
    """Our own time for a shot in a loop of one's own: learning from it, and choosing the next action."""
    seconds = []
    for agent in agents:
        env = agent.run.recipe.source.another()
        observation, _ = env.reset(seed=0)
        for _ in range(53):
            started = time.process_time()
            action = agent.act(observation)
            paused = time.process_time()
            observation, reward, terminated, truncated, _ = env.step(action)
            resumed = time.process_time()
            agent.observe(reward, observation, terminated, truncated)
            seconds.append(paused - started + time.process_time() - resumed)
            if terminated or truncated:
                observation, _ = env.reset()
    return [f"{1000 * statistic(seconds[3:]):,.1f}" for statistic in (np.median, np.max)]  # the first ones compile


def response(label, env, steps=100, **options):
    return Case(label, "response", env, steps, options)


def model(gain_error):
    task = steersman.make("awake-noisy").task
    return task.matrix * (1 + gain_error * np.random.default_rng(0).normal(size=10))


SUITES = {
    "tasks": ([Case(task, agent, task, 100) for agent in CORRECTORS for task in TASKS], COLUMNS, steering_scores),
    "lines": (
        [Case(f"{knobs} knobs", agent, partial(Drawn, knobs=knobs), 200) for agent in CORRECTORS for knobs in (10, 30)],
        COLUMNS,
        on_new_lines,
    ),
    "elsewhere": (
        [
            response("awake-noisy, plane y", partial(steersman.make, "awake-noisy", plane="y")),
            response("linac4-noisy, plane y", partial(steersman.make, "linac4-noisy", plane="y")),
            response("awake-noisy, units × 10⁶", partial(steersman.make, "awake-noisy", units=1e6)),
            response("awake-noisy, units ÷ 10⁶", partial(steersman.make, "awake-noisy", units=1e-6)),
            response("awake-noisy, steps 3 times as large", partial(Changed, trim=3.0)),
            response("awake-noisy, a guard halves each action", partial(Halved, "awake-noisy")),
            response("awake-noisy, from a model with 30% gain errors", "awake-noisy", matrix=model(0.3)),
            response("awake-noisy, from a model of the wrong sign", "awake-noisy", matrix=-model(0)),
            response("random, 24 × 8, condition 3", random_line(24, 8, 3)),
            response("random, 8 × 24, condition 3", random_line(8, 24, 3)),
            response("random, 24 × 24, condition 10⁶", random_line(24, 24, 1e6)),
            response("SPS, 104 × 102", sps, 300),
        ],
        COLUMNS,
        steering_scores,
    ),
    "flip": (
        [
            Case(task, agent, partial(OwnBeamline, task), BEFORE_FLIP)
            for task in ("awake-noisy", "linac4-noisy")
            for agent in ("response", "svd")
        ],
        ("Shots to converge again", "Converged", "Beam losses"),
        after_flip,
    ),
    "time": (
        [
            Case("SPS", "response", sps, 0, seeds=1),
            Case("linac4", "per-naf2", "linac4", 0, seeds=1),
            Case("linac4", "cobyla", "linac4", 0, seeds=1),
            Case("linac4", "gp-mpc", "linac4", 0, seeds=1),
            Case("fel-drifting", "gp-mpc", "fel-drifting", 0, seeds=1),
            Case("fel", "ae-dyna", "fel", 190, seeds=1),
        ],
        ("Median, ms", "Longest, ms"),
        timed,
    ),
    "curves": (
        [
            Case("linac4", "svd", "linac4", 100, seeds=10, curve=True),
            Case("linac4", "micado", "linac4", 100, seeds=10, curve=True),
            Case("linac4", "response", "linac4", 100, seeds=10, curve=True),
            Case("awake", "cobyla", "awake", 100, seeds=5, curve=True),
            Case("awake", "nelder-mead", "awake", 200, seeds=5, curve=True),
            Case("fel-drifting", "bayes", "fel-drifting", 200, seeds=10, curve=True),
            Case("awake", "gp-mpc", "awake", 100, seeds=5, curve=True),
            Case("fel", "ae-dyna", "fel", 450, seeds=3, curve=True),
        ],
        ("Evaluation steps", "Solved"),
        evaluated,
    ),
}

if __name__ == "__main__":
    main(__doc__, SUITES)
