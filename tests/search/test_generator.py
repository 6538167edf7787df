"""`steersman.search.Bayes` on functions whose best settings are known."""

import copy
import math
import subprocess
import sys

import numpy as np
import pytest
from gest_api.generator import Generator
from gest_api.vocs import VOCS
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from steersman import UsageError
from steersman.search import Bayes, surface

START = {"a": -0.2, "b": 0.5}
SPANS = {"a": [-1, 1], "b": [-1, 1]}


def square(point):
    """Coupled, and 0 at a = 0.3 and b = 0.1."""
    a, b = point["a"] - 0.3, point["b"] - 0.1
    return ((a + b) / 0.2) ** 2 + ((a - b) / 0.55) ** 2


def peak(point):
    return math.exp(-square(point) / 2)


def vocs(aim="MAXIMIZE", variables=SPANS, **more):
    return VOCS(variables=variables, objectives={"y": aim}, **more)


def run(search, measure, shots):
    for _ in range(shots):
        search.ingest([point | measure(point) for point in search.suggest(1)])
    return search


@pytest.mark.parametrize(
    ("aim", "reading"),
    [
        ("MAXIMIZE", lambda square, noise: 3e-12 * math.exp(-square / 2) * (1 + noise)),
        ("MAXIMIZE", lambda square, noise: 1e4 + 1 / (1 + square) + noise / 2),
        ("MAXIMIZE", lambda square, noise: 1 - square + noise),
        ("MINIMIZE", lambda square, noise: 40 * math.sqrt(1 + square) * (1 + noise)),
        ("MINIMIZE", lambda square, noise: -7e9 * math.exp(-square / 2) * (1 + noise)),
        ("MINIMIZE", lambda square, noise: math.exp(2 * square) * (1 + noise)),
    ],
    ids=["tiny", "offset", "through-zero", "size", "negative", "decades"],
)
def test_it_finds_the_top_whatever_the_shape_sign_and_unit(aim, reading):
    rng = np.random.default_rng(0)
    search = run(Bayes(vocs(aim), START), lambda point: {"y": reading(square(point), rng.normal(0, 0.03))}, 30)
    assert isinstance(search, Generator) and square(search.best()) < 0.08 < 2.5 < square(START)


@given(st.integers(0, 2**32 - 1), st.integers(1, 4), st.sampled_from([1e-20, 1, 1e20]), st.integers(1, 3))
@settings(max_examples=15)
def test_whatever_it_reads_it_keeps_to_its_bounds_and_its_step(seed, knobs, size, batch):
    rng = np.random.default_rng(seed)
    low, span = rng.normal(0, 100, knobs), 10 ** rng.uniform(-3, 3, knobs)
    names, start = [f"k{at}" for at in range(knobs)], low + span * rng.choice([0, 0.4, 1], knobs)
    limits = {name: [low[at], low[at] + span[at]] for at, name in enumerate(names)}
    search = Bayes(vocs(variables=limits, constraints={"c": ["LESS_THAN", 2]}), dict(zip(names, start, strict=True)))
    run(search, lambda _: {"y": size, "c": 1}, 1)
    for _ in range(5):
        odd = [0, math.nan, None, math.inf, size * rng.standard_cauchy()]
        search.ingest([at | {"y": rng.choice(odd), "c": rng.choice([*odd, 1, 3])} for at in search.suggest(batch)])
    taken = np.array([[result[name] for name in names] for result in [*search.results, search.best()]])
    assert np.allclose(taken[0], start, rtol=1e-12) and ((low <= taken) & (taken <= low + span)).all()
    assert (abs(np.diff(taken[:-1], axis=0)) <= span / 10 * (1 + 1e-6)).all()


@pytest.mark.parametrize("limit", [["LESS_THAN", 4], ["GREATER_THAN", -4], ["BOUNDS", -1, 4]], ids=lambda each: each[0])
def test_it_keeps_clear_of_a_wall_that_cuts_off_the_top(limit):
    rng, sign = np.random.default_rng(1), -1 if limit[0] == "GREATER_THAN" else 1

    def loss(point):  # 4 at a = 0.2
        return 0.4 + 3.6 * math.exp(8 * (point["a"] - 0.2))

    search = Bayes(vocs(constraints={"c": limit}), START)
    run(search, lambda at: {"y": peak(at) * rng.normal(1, 0.03), "c": sign * loss(at) * rng.normal(1, 0.02)}, 30)
    assert sum(loss(result) > 4 for result in search.results) <= 1 and max(map(loss, search.results)) < 8
    assert 0.16 < search.best()["a"] < 0.2 and peak(search.best()) > 0.9 * peak({"a": 0.2, "b": 0.177})


def test_it_follows_a_drift_and_a_context():
    rng, shots = np.random.default_rng(2), iter(range(60))

    def measure(point):
        warmth = math.sin((shot := next(shots)) / 3)
        moved = {"a": point["a"] - 0.15 * warmth, "b": point["b"] + 0.004 * shot}
        return {"T": 20 + warmth, "y": peak(moved) * rng.normal(1, 0.02)}

    search = run(Bayes(vocs(variables=SPANS | {"T": "CONTEXTUAL"}), START), measure, 56)
    assert search.best() == pytest.approx({"a": 0.3 + 0.15 * math.sin(55 / 3), "b": 0.1 - 0.22}, abs=0.06)


def test_it_leaves_a_lower_peak_for_a_higher_one_beside_it():
    def both(point):
        return {"y": sum(top * math.exp(-(((point["a"] - at) / 0.15) ** 2) / 2) for top, at in ((0.6, -0.2), (1, 0.3)))}

    assert run(Bayes(vocs(variables={"a": [-1, 1]}), {"a": -0.45}), both, 30).best()["a"] == pytest.approx(
        0.3, abs=0.03
    )


def test_a_prior_saves_shots_and_a_wrong_one_is_outgrown():
    def simulator(shift):
        return lambda point: {"y": 5 * peak(point | {"a": point["a"] + shift})}

    def machine(point):
        return {"y": peak(point)}

    earlier = run(Bayes(vocs(), START), machine, 20)
    for prior in (simulator(0.02), earlier, earlier.results):
        search = run(Bayes(vocs(), START, prior=prior), machine, 3)
        assert peak(search.best()) > 0.9 and search.results[0] == pytest.approx(START | machine(START))
    assert peak(run(Bayes(vocs(), START), machine, 3).best()) < 0.8
    assert peak(run(Bayes(vocs(), START, prior=simulator(0.7)), machine, 30).best()) > 0.95


def test_a_seed_decides_the_points_and_a_copy_goes_on_alike():
    first, second, other = (
        run(Bayes(vocs(constants={"mode": "x"}), START, seed=seed), lambda at: {"y": peak(at)}, 5) for seed in (3, 3, 4)
    )
    assert first.results == second.results != other.results and first.results[0]["mode"] == "x"
    assert copy.deepcopy(first).suggest(2) == first.suggest(2)


def test_results_may_carry_read_backs_that_differ_a_little():
    search = run(Bayes(vocs(), START), lambda point: {"a": point["a"] + 0.002, "y": peak(point)}, 20)
    assert peak(search.best()) > 0.95


@pytest.mark.parametrize(("limit", "level", "noise"), [(4, 3.8, 0.1), (0, -3e-10, 1e-11), (1200.5, 1200, 0.05)])
def test_a_constraint_that_idles_near_its_limit_does_not_hold_it_up(limit, level, noise):
    rng, search = np.random.default_rng(0), Bayes(vocs(constraints={"c": ["LESS_THAN", limit]}), START)
    assert peak(run(search, lambda point: {"y": peak(point), "c": rng.normal(level, noise)}, 35).best()) > 0.9


def test_without_a_start_it_goes_on_from_the_last_result():
    search = Bayes(vocs(), max_step={"a": 0.01})
    with pytest.raises(UsageError, match="present settings"):
        search.suggest(1)
    search.ingest([{"a": 0.9, "b": 0.9, "y": 0.1}, START | {"y": 0.3}])
    (point,) = search.suggest(None)
    assert abs(point["a"] - START["a"]) <= 0.01 + 1e-12 and abs(point["b"] - START["b"]) <= 0.2 + 1e-12


@pytest.mark.parametrize(
    ("readings", "message", "moves"),
    [
        ({"y": 1, "c": 5}, "The start breaks the constraint c below 4: it reads 5", False),
        ({"y": math.nan, "c": 1}, "y is NaN at the start", False),
        ({"y": 0.0, "c": 1}, r"y has been exactly 0.0 at all settings", True),
    ],
)
def test_a_hopeless_start_gets_a_message(readings, message, moves):
    search = Bayes(vocs(constraints={"c": ["LESS_THAN", 4]}), START)
    with pytest.raises(UsageError, match=message):
        run(search, lambda _: readings, 12)
    assert any(result["a"] != pytest.approx(START["a"]) for result in search.results) == moves


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Bayes(SPANS), "needs a gest_api.vocs.VOCS"),
        (lambda: Bayes(vocs("EXPLORE")), "exactly one objective"),
        (lambda: Bayes(VOCS(variables=SPANS, objectives={"y": "MAXIMIZE", "z": "MINIMIZE"})), "exactly one objective"),
        (lambda: Bayes(vocs(variables={"a": {1, 2}})), "finite bounds for a"),
        (lambda: Bayes(vocs(), {"a": 0}), "no value for b"),
        (lambda: Bayes(vocs(), START | {"c": 0}), "Unknown variable in start"),
        (lambda: Bayes(vocs(), START | {"a": 2}), "outside its bounds"),
        (lambda: Bayes(vocs(), START, max_step=0), "max_step of a cannot be 0"),
        (lambda: Bayes(vocs(), START, prior="shots.csv"), "prior must be"),
        (lambda: Bayes(vocs(), START).suggest(0), "num_points cannot be 0"),
        (lambda: Bayes(vocs(), START).ingest([START]), "has no y"),
        (lambda: Bayes(vocs(), START).ingest([START | {"y": "high"}]), "Give a single number"),
        (lambda: Bayes(vocs(), START).best(), "Ingest one first"),
    ],
)
def test_a_mistake_is_a_value_error_that_names_it(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_its_linear_algebra_runs_on_one_thread_and_leaves_the_callers_setting(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if "scipy_openblas" in pool["filepath"]}

    seen, shapes = set(), surface.shapes
    monkeypatch.setattr(surface, "shapes", lambda *places: seen.update(threads()) or shapes(*places))
    with threadpool_limits(2, "blas"):
        run(Bayes(vocs(), START), lambda point: {"y": peak(point)}, 2)
        assert seen == {1} and threads() == {2}


@pytest.mark.heavy
def test_it_needs_no_jax():
    code = "import sys; from steersman.search import Bayes; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.heavy
def test_xopt_runs_it_and_an_evaluation_that_raises_is_only_a_bad_shot(require):
    xopt, calls = require("xopt"), iter(range(100))

    def measure(point):
        if next(calls) == 8:
            raise TimeoutError
        return {"y": peak(point), "c": point["a"]}

    generator = Bayes(vocs(constraints={"c": ["LESS_THAN", 0.6]}), START)
    optimiser = xopt.Xopt(generator=generator, evaluator=xopt.Evaluator(function=measure), strict=False)
    for _ in range(25):
        optimiser.step()
    assert optimiser.data.xopt_error.sum() == 1 and peak(optimiser.generator.best()) > 0.95


@pytest.mark.parametrize("seed", [3, 4])
@pytest.mark.parametrize("idle", [0.001, 0.003])
def test_a_loss_that_reads_only_noise_holds_nothing_back(idle, seed):
    rng, top = np.random.default_rng(seed), {"a": 3, "b": 2, "c": -2}
    vocs = VOCS(
        variables={name: [-10, 10] for name in top}, objectives={"f": "MAXIMIZE"}, constraints={"d": ["LESS_THAN", 4]}
    )
    search = Bayes(vocs, dict.fromkeys(top, 0), max_step=1, seed=seed)

    def height(point):
        return np.exp(-sum((point[name] - top[name]) ** 2 for name in top) / 18)

    for _ in range(35):
        (point,) = search.suggest(1)
        search.ingest([point | {"f": rng.normal(height(point), 0.01), "d": rng.normal(idle, 0.001)}])
    assert height(search.best()) > 0.95
