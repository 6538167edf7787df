"""How near each method brings the beam of `ares` to its target: python -m benchmarks.ares METHOD CONDITION

Every method gets the same 300 test trials and 300 of centre-and-focus, for 50 shots each, with no early end.
A trial's score is the lowest mean absolute error of the true spot. --first-seed also picks the trials.
"""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from gest_api.vocs import VOCS
from scipy.optimize import minimize

import steersman
from benchmarks.scores import Case, as_asked, parser_for, print_heading, print_row, trained
from steersman.beam.ares import LIMITS, TEST_START, TRIM
from steersman.envs.registry import TASKS
from steersman.envs.task import advance, advance_all, begin, begin_all
from steersman.search import Bayes

TRIALS, SHOTS = 300, 50
COLUMNS = ("Median, µm", "90th percentile, µm", "% under 40 µm", "% of focus under 40 µm", "Shots to 20 µm")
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


def bayes_errors(task, seeds):
    """It is told only the mean absolute error, keeps to the limit on a step, and spends its last shot on its best."""

    def search(seed):
        start, errors = dict(zip(vocs.variables, TEST_START / LIMITS, strict=True)), []
        generator = Bayes(vocs, start, seed=int(seed), max_step=TRIM)
        for shot in range(SHOTS + 1):
            point = generator.suggest(1)[0] if shot < SHOTS else generator.best()
            seen, true = np.asarray(jump(task, seed, np.int32(shot), np.float32([*point.values()]) * LIMITS))
            generator.ingest([point | {"error": seen}])
            errors.append(true)
        return errors[1:]

    vocs = VOCS(variables={name: [-1, 1] for name in ("Q1", "Q2", "CV", "Q3", "CH")}, objectives={"error": "MINIMIZE"})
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


def runs(case, options, arguments):
    """Yields the scores of each seed, and the seconds that it trained for."""
    trials = np.arange(TRIALS, dtype=np.uint32) + 1000 * arguments.first_seed
    if searched := {"nelder-mead": simplex_errors, "bayes": bayes_errors}.get(case.agent):
        yield *scores(searched, options | {"observe": "error"}, trials), 0
    elif case.agent == "response":
        learner = steersman.Agent(case.agent, steersman.make("ares", observe="error"), **case.options).run.learner
        yield *scores(functools.partial(online_errors, learner), options | {"observe": "error"}, trials), 0
    else:
        started = time.process_time()
        for agent in trained(case, arguments):
            seconds, session = time.process_time() - started, agent.run
            errors_on = functools.partial(policy_errors, session.learner, session.progress.policy)
            yield *scores(errors_on, options, trials), seconds
            started = time.process_time()


def main():
    parser = parser_for(__doc__)
    parser.add_argument("method", help="nelder-mead, bayes, response, or an agent to train, such as apg or sac")
    parser.add_argument("conditions", nargs="+", choices=CONDITIONS)
    arguments = parser.parse_args()
    print_heading("Method", "Condition", *COLUMNS, "Seconds of training")
    for condition in arguments.conditions:
        options, rows = CONDITIONS[condition], []
        env = functools.partial(steersman.make, "ares", **options) if options else "ares"
        case = as_asked(Case(condition, arguments.method, env, TASKS["ares"].steps, curve=not options), arguments)
        for row in runs(case, options, arguments):
            rows.append(row)
            print_row(case.agent, condition, *(f"{value:.4g}" for value in row))
        if len(rows) > 1:
            print_row(f"mean of {len(rows)}", condition, *(f"{value:.4g}" for value in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
