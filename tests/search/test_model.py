"""The parts of the search's model, against finite differences and textbook formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import boxcox, multivariate_normal

from steersman.search.belief import Belief, Limits, Memory, capacity
from steersman.search.bounds import bounds_on
from steersman.search.kernel import FLOOR, Frame, Shots
from steersman.search.surface import OFFSET
from steersman.search.warp import Warp

NO_CONTEXT = np.zeros(0)


def believed(settings, readings):
    knobs = settings.shape[1]
    belief = Belief(Memory.blank(knobs, 0, 0), Limits(np.full(knobs, -9), np.full(knobs, 9), np.ones(0)))
    for at, value in zip(settings, readings, strict=True):
        belief = belief.after(at, value, np.zeros(0), NO_CONTEXT)
    return belief


@given(st.floats(0.1, 1e6), st.sampled_from([-1, -0.5, 0, 2]), st.floats(0.4, 1.5))
def test_a_warp_is_box_and_coxs_and_its_inverse_undoes_it(top, power, share):
    warp = Warp(top, 1 / top, power)
    assert warp(share * top) == pytest.approx(top * boxcox(np.array([share]), power)[0], abs=1e-9 * top)
    assert warp.inverse(warp(share * top)) == pytest.approx(share * top)
    assert warp.slope(share * top) == pytest.approx(share ** (power - 1))


def test_margins_are_shares_of_the_limit_or_of_half_a_window():
    assert [bound.margin(3) for bound in bounds_on("A", None, 4)] == [0.25]
    assert [bound.margin(-3) for bound in bounds_on("A", -2, None)] == [-0.5]
    assert [bound.margin(101.5) for bound in bounds_on("A", 98, 102)] == [1.75, 0.25]
    assert [bound.margin(-7) for bound in bounds_on("A", None, 0)] == [7]


def test_the_gradient_by_the_stretch_agrees_with_finite_differences():
    rng = np.random.default_rng(0)
    shots = Shots(rng.normal(size=(9, 3)), rng.normal(size=(9, 1)), np.arange(9.0)[::-1], np.zeros(9, bool))
    sizes, way, by_square = rng.uniform(0.5, 2, FLOOR), rng.normal(size=(3, 3)), rng.normal(size=9)
    by_kernel = (half := rng.normal(size=(9, 9))) + half.T

    def number(step):
        frame = Frame(shots, np.zeros(3), step * (way + way.T), 1.3)
        return np.sum(by_kernel * np.tensordot(sizes[: len(frame.parts)], frame.parts, 1)) + by_square @ frame.squares

    gradient = Frame(shots, np.zeros(3), np.zeros((3, 3)), 1.3).gradient(sizes, by_kernel, by_square)
    assert np.sum(gradient * (way + way.T)) == pytest.approx((number(1e-5) - number(-1e-5)) / 2e-5, rel=1e-4)


def test_the_evidence_is_that_of_a_multivariate_normal():
    rng = np.random.default_rng(1)
    settings = rng.normal(size=(12, 2))
    (surface,) = believed(settings, np.exp(-np.sum(settings**2, axis=1) / 4) * rng.normal(1, 0.05, 12)).surfaces
    parts = surface.frame.parts
    covariance = np.tensordot(surface.sizes[: len(parts)], parts, 1) + OFFSET + np.diag(surface.noise)
    heights = surface.heights + surface.curvature * surface.frame.squares
    density = multivariate_normal(np.full(12, heights.mean()), covariance).logpdf(heights)
    ours = -surface.volume - surface.surprise / 2 - 6 * np.log(2 * np.pi)
    assert ours == pytest.approx(density + np.log(surface.slopes / surface.fit.spread).sum())


def test_it_learns_noise_that_grows_with_the_signal_and_sets_outliers_aside():
    rng = np.random.default_rng(2)
    settings = rng.normal(0, 1.2, (90, 2))
    readings = 50 * np.exp(-np.sum((settings - 0.3) ** 2, axis=1) / 2) * rng.normal(1, 0.04, 90)
    dropouts = [at for at in (30, 51, 70) if readings[at] > 5]
    readings[dropouts] *= 0.1
    belief = believed(settings, readings)
    assert belief.surfaces[0].scatter(np.array([50.0, 10.0])) == pytest.approx([2, 0.4], rel=0.3)
    assert dropouts and set(dropouts) <= set(np.argsort(-belief.memory.fits[0].doubts)[:4])
    assert belief.memory.centre == pytest.approx([0.3, 0.3], abs=0.05)


def test_a_full_memory_forgets_the_oldest_shots_but_keeps_those_that_met_a_wall():
    count = capacity(1) + 5
    settings = np.sin(np.arange(count))[:, None]
    memory = Memory.blank(1, 1, 0)
    for shot, at in enumerate(settings[: count - 5]):
        memory = memory.plus(at, np.array([np.cos(at[0]), 2.0 if shot == 1 else 0.5]), NO_CONTEXT)
    belief = Belief(memory, Limits(np.array([-9]), np.array([9]), np.ones(1)))
    for at in settings[-5:]:
        belief = belief.after(at, np.cos(at[0]), np.array([0.5]), NO_CONTEXT)
    assert belief.memory.shots.settings.tolist() == settings[[1, *range(6, count)]].tolist()
