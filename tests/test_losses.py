"""The public losses and distributions, against hand arithmetic, the papers' loops and SciPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from papers import project, quantile_loss
from scipy import stats

from steersman import losses
from steersman.networks.distributions import Categorical, Gaussian, log_tanh_slope
from steersman.replay import samplers

ATOMS = np.array([-1.0, 0, 1])


def numbers(size, low=-3, high=3):
    return arrays(float, size, elements=st.floats(low, high, width=32))


def test_huber_and_squared_by_hand():
    assert losses.squared(np.array([-3.0, 0.5])).tolist() == [4.5, 0.125]
    assert losses.huber(np.array([-3.0, 0.5])).tolist() == [2.5, 0.125]
    assert [jax.grad(losses.huber)(error, 2.0) for error in (-5.0, 0.0, 1.5, 2.0)] == [-2, 0, 1.5, 2]


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [(0, 1, [0.2, 0.3, 0.5]), (1, 1, [0, 0.2, 0.8]), (0, 0, [0, 1, 0]), (0.25, 0, [0, 0.75, 0.25])],
)
def test_projection_keeps_mass_that_lands_on_an_atom(reward, discount, expected):
    projected = losses.categorical_projection(np.array([0.2, 0.3, 0.5]), ATOMS, reward, discount)
    assert projected.tolist() == pytest.approx(expected)


@given(numbers(7, 0.125, 1), st.floats(-9, 9), st.floats(0, 1))
def test_projection_equals_the_papers_loop(weights, reward, discount):
    probs, support = weights / weights.sum(), np.linspace(-2, 7, 7)
    expected = project(probs, support, reward, discount)
    np.testing.assert_allclose(losses.categorical_projection(probs, support, reward, discount), expected, atol=1e-5)


def test_cross_entropy_by_hand_and_where_a_probability_underflows():
    assert losses.cross_entropy(np.log([0.5, 0.25, 0.25]), np.array([0, 0, 1.0])) == pytest.approx(math.log(4))
    assert losses.cross_entropy(np.array([0.0, -1000]), np.array([0.5, 0.5])) == 500


def test_histograms_of_a_value():
    assert losses.two_hot(-0.25, ATOMS).tolist() == [0.25, 0.75, 0]
    assert losses.two_hot(7, ATOMS).tolist() == [0, 0, 1]
    edges = stats.truncnorm.cdf([-1.5, -0.5, 0.5, 1.5], -1.8 / 0.75, 1.2 / 0.75, loc=0.3, scale=0.75)
    np.testing.assert_allclose(losses.gaussian_histogram(0.3, ATOMS, 0.75), np.diff(edges), rtol=1e-5)


@pytest.mark.parametrize(("error", "cost"), [(2.0, 0.375), (-2.0, 1.125)])
def test_a_low_quantile_pays_more_for_being_too_high(error, cost):
    assert losses.quantile_huber(np.zeros(1), np.array([0.25]), np.array([error])) == cost


@given(numbers(3), numbers(3, 0, 1), numbers(5), st.floats(0.1, 2))
def test_the_quantile_loss_equals_the_papers_sums(quantiles, levels, targets, kappa):
    expected = quantile_loss(quantiles, levels, targets, kappa)
    assert losses.quantile_huber(quantiles, levels, targets, kappa) == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("discount", "expected"), [(0.5, [1, 2, 0.5]), (0, [0.5, 0, 0.5])])
def test_advantages_do_not_leak_across_an_end(discount, expected):
    """Rewards and values are 1, γ = λ = ½, and the second step ends its episode in a state worth 4."""
    discounts, ended = np.array([0.5, discount, 0.5]), np.array([False, True, False])
    td_errors = 1 + discounts * np.array([1, 4, 1]) - 1
    assert losses.generalized_advantages(td_errors, discounts, ended, 0.5).tolist() == expected


def test_the_surrogate_clips_gains_but_not_losses():
    gains = losses.clipped_surrogate(np.array([2, 0.5, 2, 0.5]), np.array([1.0, 1, -1, -1]), 0.25)
    assert gains.tolist() == [1.25, 0.5, -2, -0.75]


def test_distributions_agree_with_scipy():
    mean, std, key = np.array([0.5, -1]), np.array([0.3, 2]), jax.random.key(0)
    gaussian, reference = Gaussian(mean, np.log(std)), stats.norm(mean, std)
    assert gaussian.log_prob(np.ones(2)) == pytest.approx(reference.logpdf(1).sum(), rel=1e-5)
    assert gaussian.entropy() == pytest.approx(reference.entropy().sum(), rel=1e-5)
    action, log_prob = gaussian.squashed_sample(key)
    action = np.array(action, float)
    assert log_prob == pytest.approx((reference.logpdf(np.arctanh(action)) - np.log(1 - action**2)).sum(), abs=1e-3)
    categorical = Categorical(np.log([0.2, 0.8]))
    assert (categorical.log_prob(1), categorical.entropy()) == pytest.approx((np.log(0.8), stats.entropy([0.2, 0.8])))


def test_a_saturated_action_keeps_a_finite_density_and_gradient():
    assert log_tanh_slope(jnp.float32(10)) == pytest.approx(-18.6137, abs=1e-4)
    slope = jax.grad(lambda mean: Gaussian(mean, jnp.zeros(2)).squashed_sample(jax.random.key(0))[1])
    np.testing.assert_allclose(slope(jnp.array([-50.0, 50])), [-2, 2])


@pytest.mark.parametrize("size", [1, 3, 4096, 4097])
def test_a_shuffle_has_each_position_once(size):
    assert sorted(samplers.shuffled(jax.random.key(0), size).tolist()) == list(range(size))


def test_every_order_of_a_shuffle_is_as_likely():
    orders = jax.vmap(lambda key: samplers.shuffled(key, 3))(jax.random.split(jax.random.key(0), 12_000))
    assert np.unique(orders, axis=0, return_counts=True)[1] / 12_000 == pytest.approx([1 / 6] * 6, abs=0.015)


def test_the_uniform_and_sequential_samplers():
    assert np.bincount(samplers.uniform(jax.random.key(0), 3, 9000)) / 9000 == pytest.approx([1 / 3] * 3, abs=0.02)
    assert samplers.sequential(3, 5, 4).tolist() == [3, 4, 0, 1]
