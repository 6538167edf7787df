"""How near each method brings the beam of `ares` to its target: python -m benchmarks.ares METHOD CONDITION

Every method gets the same 300 test trials and 300 of centre-and-focus, for 50 shots each, with no early end.
A trial's score is the lowest mean absolute error of the true spot.
"""

import argparse
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

import steersman
from benchmarks.scores import FIRST_SEED, Case, trained
from steersman.beam.ares import LIMITS, TEST_START, TRIM
from steersman.cli.assignments import parse_assignment
from steersman.envs.registry import TASKS
from steersman.envs.task import advance, begin
from steersman.training.compiled_loop import advance_all, begin_all

TRIALS, SHOTS = 300, 50
CONDITIONS = {
    "plain": {},
    "noise": {"noise": 20},
    "edge": {"screen_edge": True},
    "both": {"noise": 20, "screen_edge": True},
    "wide": {"trials": "training"},  # trained on the published training trials, and tested like the others
}


@jax.jit
def policy_errors(learner, policy, task, seeds):
    def shot(carry, _):
        episodes, outcome = advance_all(task, carry[0], learner.exploit(policy, carry[1][:, None]))
        return (episodes, outcome.observation), outcome.info["rms"]

    return jax.lax.scan(shot, begin_all(task, seeds), length=SHOTS)[1].T


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0))
def online_errors(learner, task, seed):
    """Of an agent that starts each trial knowing nothing, since each is another machine."""

    def shot(carry, _):
        progress = learner.choose(carry[0])
        episodes, outcome = advance_all(task, carry[1], progress.choice.action)
        progress = learner.observe(progress, outcome.observation, outcome.reward, ~fresh, ~fresh)
        return (progress, episodes), outcome.info["rms"][0]

    learner, fresh, (episodes, frames) = learner.replace(seed=seed), jnp.ones(1, bool), begin_all(task, seed[None])
    return jax.lax.scan(shot, (learner.restart(learner.init(frames), frames, fresh), episodes), length=SHOTS)[1]


@jax.jit
def jump(task, seed, shot, knobs):
    """The error as it is read, and the true one. Nelder-Mead is spared the limit on a step."""
    episode = begin(task, seed)[0]
    outcome = advance(task, episode._replace(length=shot, state=episode.state._replace(knobs=knobs)), jnp.zeros(5))[1]
    return jnp.stack([abs(outcome.observation).mean(), outcome.info["rms"]])


def simplex_errors(task, seeds):
    def search(seed):
        def read(knobs):
            seen, true = np.asarray(jump(task, seed, np.int32(len(errors)), np.float32(knobs * LIMITS)))
            errors.append(true)
            return seen

        errors, start = [], TEST_START / LIMITS
        options = {"initial_simplex": start + TRIM * np.eye(6, 5, -1), "maxfev": SHOTS + 1, "xatol": 0, "fatol": 0}
        minimize(read, start, method="Nelder-Mead", bounds=[(-1, 1)] * 5, options=options)
        return errors[1 : SHOTS + 1]  # the first reading is free, as it is for the others

    task = jax.device_put(task)
    return np.array([search(seed) for seed in seeds])


def scores(errors_on, options, seeds):
    tasks = (steersman.make("ares", **options | {"trials": kind, "tolerance": 0}).task for kind in ("test", "focus"))
    test, focus = (np.asarray(errors_on(task, seeds)) for task in tasks)
    best, near = test.min(axis=1), test < 20
    shots = np.where(near.any(axis=1), near.argmax(axis=1) + 1, np.inf)
    return (
        *np.percentile(best, [50, 90]),
        100 * np.mean(best < 40),
        100 * np.mean(focus.min(axis=1) < 40),
        np.median(shots),
    )


def runs(method, options, seeds, steps, settings, curves):
    """Yields the scores of each seed, and the seconds that it trained for."""
    trials = np.arange(TRIALS, dtype=np.uint32) + 1000 * seeds[0]
    if method == "nelder-mead":
        yield *scores(simplex_errors, options | {"observe": "error"}, trials), 0
    elif method == "response":
        learner = steersman.Agent(method, steersman.make("ares", observe="error"), **settings)._session.learner
        yield *scores(functools.partial(online_errors, learner), options | {"observe": "error"}, trials), 0
    else:
        env = functools.partial(steersman.make, "ares", **options) if options else "ares"
        started = time.process_time()
        for agent in trained(Case("", method, env, steps, settings, curve=not options), seeds, curves):
            seconds, session = time.process_time() - started, agent._session
            yield (
                *scores(functools.partial(policy_errors, session.learner, session.progress.policy), options, trials),
                seconds,
            )
            started = time.process_time()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("method", help="nelder-mead, response, or an agent to train, such as apg or sac")
    parser.add_argument("conditions", nargs="+", choices=CONDITIONS)
    parser.add_argument("--seeds", type=int, default=20, help="how many agents to train")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="which also picks the trials")
    parser.add_argument("--steps", type=int, default=TASKS["ares"].steps)
    parser.add_argument("--set", action="append", default=[], metavar="K=V", help="an option of the agent")
    parser.add_argument("--curves", type=Path, help="a folder for the page's curve: src/steersman/explain/curves")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    settings = dict(parse_assignment("--set", each) for each in given.set)
    print(
        "median µm | 90th percentile µm | % under 40 µm | % of focus under 40 µm | shots to 20 µm | seconds of training"
    )
    for condition in given.conditions:
        rows = []
        for row in runs(given.method, CONDITIONS[condition], seeds, given.steps, settings, given.curves):
            rows.append(row)
            print(given.method, condition, *(f"{value:.4g}" for value in row), sep=" | ", flush=True)
        if len(rows) > 1:
            print(f"mean of {len(rows)}", *(f"{value:.4g}" for value in np.mean(rows, axis=0)), sep=" | ")


if __name__ == "__main__":
    main()
