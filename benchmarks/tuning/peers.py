"""Xopt and SciPy. Only Xopt's travel limit keeps to the problem's largest step: the others are spared it."""

import functools
import gc
import itertools

import numpy as np
from scipy.optimize import Bounds, minimize

from benchmarks.tuning.problems import LIMIT

FIRST_POINTS = 3  # at random, within a step of the start


def bayesian_generator(problem, acquisition, turbo):
    """With the defaults, which fit the noise. A constrained UCB must be positive, as these readings are."""
    from xopt.generators.bayesian import ExpectedImprovementGenerator, UpperConfidenceBoundGenerator

    kind = {"ei": ExpectedImprovementGenerator, "ucb": UpperConfidenceBoundGenerator}[acquisition]
    travel = {"max_travel_distances": [problem.max_step / 2] * len(problem.start)}
    return kind(vocs=problem.vocs, **({"turbo_controller": "optimize"} if turbo else travel))


@functools.cache
def hasten():
    """Takes a third off Xopt's time, and changes none of its numbers."""
    import gpytorch
    import linear_operator
    import torch

    torch.distributions.Distribution.set_default_validate_args(False)
    gpytorch.settings.debug(False).__enter__()
    linear_operator.settings.debug(False).__enter__()
    gc.freeze()
    gc.set_threshold(100_000)


def bayesian(bench, seed, acquisition, turbo):
    import torch

    torch.manual_seed(seed)
    problem, rng = bench.problem, np.random.default_rng(seed)
    generator = bayesian_generator(problem, acquisition, turbo)
    hasten()
    near = problem.start + problem.max_step * rng.uniform(-1, 1, (FIRST_POINTS, len(problem.start)))
    generator.ingest([bench.shoot(point) for point in [problem.start, *np.clip(near, -1, 1)]])
    while True:
        (point,) = generator.suggest(1)
        with torch.no_grad():
            means = generator.model.models[0].posterior(torch.tensor(np.array(bench.settings))).mean.ravel()
        bench.would_leave("best mean", bench.best_by(means.numpy()))
        if len(bench.results) == problem.budget:
            bench.would_leave("get_optimum", generator.get_optimum().iloc[0].to_dict())
        generator.ingest([bench.shoot(point)])


def cost(problem, result):
    """For methods without constraints, a loss past its limit is fined."""
    fine = sum(max(0, value / LIMIT - 1) for name, value in result.items() if name.startswith("loss"))
    return fine - problem.sign * result["reading"]


def rcds(bench, seed):
    """It is told the noise at the start, as from 20 free shots."""
    from gest_api.vocs import VOCS
    from xopt.generators.sequential import RCDSGenerator

    problem, rng = bench.problem, np.random.default_rng(seed)
    noise = np.std([problem.measure(problem.start, 0, rng)["reading"] for _ in range(20)])
    vocs = VOCS(variables=problem.vocs.variables, objectives={"cost": "MINIMIZE"})
    generator, point = RCDSGenerator(vocs=vocs, noise=noise, step=problem.max_step / 2), problem.start
    while True:
        result = bench.shoot(point)
        generator.ingest([result | {"cost": cost(problem, result)}])
        (point,) = generator.suggest(1)


def scipy_search(bench, seed, method):
    """Its first moves are a full step. When it has converged, it begins again from there."""
    problem, size = bench.problem, len(bench.problem.start)
    here, step = problem.start, problem.max_step
    shoot = functools.lru_cache(2 * size)(bench.shoot)  # a constraint is read from the same shot as the objective
    limits = [
        {"type": "ineq", "fun": lambda at, name=name: LIMIT - shoot(tuple(np.clip(at, -1, 1)))[name]}
        for name in problem.vocs.constraints
    ]

    def objective(at):
        if not limits or not method.startswith("COBY"):
            return cost(problem, bench.shoot(np.clip(at, -1, 1)))
        return -problem.sign * shoot(tuple(np.clip(at, -1, 1)))["reading"]

    for _ in itertools.count():
        simplex = here + step * np.where(here > 0, -1, 1) * np.eye(size + 1, size, -1)
        options = {
            "Nelder-Mead": {"initial_simplex": simplex, "adaptive": size > 4, "xatol": step / 4, "fatol": np.inf},
            "COBYLA": {"rhobeg": step, "tol": step / 8},
            "COBYQA": {"initial_tr_radius": step, "final_tr_radius": step / 8},
            "Powell": {"direc": step * np.eye(size), "xtol": step / 4},
        }[method]
        extra = {"constraints": limits} if method.startswith("COBY") else {}
        shoot.cache_clear()
        here = np.clip(
            minimize(objective, here, method=method, bounds=Bounds(-1, 1), options=options, **extra).x, -1, 1
        )


XOPT = {
    f"xopt-{acquisition}{'-turbo' * turbo}": functools.partial(bayesian, acquisition=acquisition, turbo=turbo)
    for acquisition in ("ei", "ucb")
    for turbo in (False, True)
}
QUICK = {"xopt-rcds": rcds} | {
    method.lower(): functools.partial(scipy_search, method=method)
    for method in ("Nelder-Mead", "COBYLA", "COBYQA", "Powell")
}
