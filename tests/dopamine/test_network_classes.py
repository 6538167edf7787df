"""Dopamine's networks as Flax modules."""

import jax
import numpy as np
import pytest
from scipy import stats

from steersman import dopamine

KEY, SUPPORT = jax.random.key(0), np.array([-1.0, 0.0, 2.0])
CONVOLUTIONS = 8 * 8 * 4 * 32 + 32 + 4 * 4 * 32 * 64 + 64 + 3 * 3 * 64 * 64 + 64
NATURE = CONVOLUTIONS + 7745 * 512
ATOMS = {"q_values": (5,), "logits": (5, 3), "probabilities": (5, 3)}


@pytest.mark.parametrize(
    ("name", "fields", "inputs", "weights", "shapes"),
    [
        ("NatureDQNNetwork", (5,), (), NATURE + 513 * 5, {"q_values": (5,)}),
        ("RainbowNetwork", (5, 3), (SUPPORT,), NATURE + 513 * 15, ATOMS),
        ("QuantileNetwork", (5, 3), (), NATURE + 513 * 15, ATOMS),
        ("FullRainbowNetwork", (5, 3), (SUPPORT,), CONVOLUTIONS + 2 * (7745 * 512 + 513 * 18), ATOMS),
        (
            "ImplicitQuantileNetwork",
            (5, 64),
            (7, KEY),
            NATURE + 65 * 7744 + 513 * 5,
            {"quantile_values": (7, 5), "quantiles": (7, 1)},
        ),
        ("PPODiscreteActorCriticNetwork", ((5,),), (KEY,), CONVOLUTIONS + 3137 * 512 + 513 * 6, {}),
    ],
)
def test_a_network_for_atari_has_the_published_size_and_outputs(name, fields, inputs, weights, shapes):
    network, state = getattr(dopamine, name)(*fields), np.zeros((84, 84, 4), np.uint8)
    outputs, params = jax.eval_shape(lambda: network.init_with_output(KEY, state, *inputs))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == weights
    assert {output: getattr(outputs, output).shape for output in shapes} == shapes


def test_a_classic_network_scales_by_the_bounds_of_the_gin_files(load):
    load("ClassicControlRainbowNetwork:\n  min_vals = (0, -4)\n  max_vals = (2, 4)\n  hidden_units = 9")
    network, state = dopamine.ClassicControlRainbowNetwork(2, 3, num_layers=0), np.array([[3.0], [-2.0]])
    outputs, params = network.init_with_output(KEY, state, SUPPORT)
    logits = (np.array([2, -0.5]) @ jax.tree.leaves(params)[1]).reshape(2, 3)
    np.testing.assert_allclose(outputs.logits, logits, rtol=1e-5)
    np.testing.assert_allclose(outputs.q_values, np.exp(logits) @ SUPPORT / np.exp(logits).sum(1), atol=1e-5)


def test_the_fourier_network_is_linear_in_its_cosines(load):
    outputs, params = dopamine.JaxFourierDQNNetwork(2, (0.0,), (3.0,), 2).init_with_output(KEY, np.ones(1))
    (kernel,) = jax.tree.leaves(params)
    np.testing.assert_allclose(outputs.q_values, np.array([0.5, -0.5]) @ kernel, atol=1e-6)


@pytest.mark.parametrize("name", ["ActorNetwork", "PPOActorNetwork"])
def test_an_actors_density_is_in_the_units_of_its_limits(name):
    """With weights of 0, the action is 3 + 2 tanh(z) for a standard normal z."""
    network, state = getattr(dopamine, name)((1,), 0, action_limits=((1.0,), (5.0,))), np.ones(2)
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape), jax.eval_shape(network.init, KEY, state, KEY))
    drawn = network.apply(params, state, KEY)
    for outputs in (drawn, network.apply(params, state, action=drawn.sampled_action)):
        unit = (outputs.sampled_action[0] - 3) / 2
        density = stats.norm.pdf(np.arctanh(unit)) / (2 * (1 - unit**2))
        assert outputs.log_probability == pytest.approx(np.log(density), abs=1e-4)


@pytest.mark.heavy
def test_full_rainbows_noise_follows_its_key_and_is_off_in_evaluation():
    network, state = dopamine.FullRainbowNetwork(2, 3), np.full((8, 8, 1), 200)
    params = network.init(KEY, state, SUPPORT, eval_mode=True)
    q = [
        network.apply(params, state, SUPPORT, evaluating, jax.random.key(seed)).q_values.tolist()
        for evaluating, seed in ((False, 1), (False, 1), (False, 2), (True, 1), (True, 2))
    ]
    assert q[0] == q[1] != q[2] != q[3] == q[4]
