import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import steersman
from steersman import UsageError
from steersman.core.scaling import Moments, Scaling

pytestmark = pytest.mark.heavy

add, add_step = jax.jit(Moments.add), jax.jit(Scaling.add)


@given(arrays(np.float32, (6, 3, 2), elements=st.floats(990, 1010, width=32)), arrays(bool, (6, 3)))
def test_running_moments_equal_those_of_all_the_chosen_rows(batches, chosen):
    chosen[-1, 0], moments = True, Moments.empty((2,))
    for batch, mask in zip(batches, chosen, strict=True):
        moments = add(moments, batch, mask)
    assert np.array(moments.mean) == pytest.approx(batches[chosen].astype(float).mean(axis=0), rel=1e-6)
    assert np.array(moments.variance) == pytest.approx(batches[chosen].astype(float).var(axis=0), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("each", [3, 0]), ("together", [5 / 7, 9 / 7]), ("bounds", [-0.5, 0.8]), ("none", [5, 9])],
)
def test_each_kind_of_scaling_by_hand(kind, expected):
    """After (1, √93) and (3, √93): the first component has mean 2 and spread 1, and the RMS of all is 7."""
    frames = np.array([[1, 93**0.5], [3, 93**0.5]], np.float32)
    scaling = Scaling(observation_scaling=kind).fit(Box(np.zeros(2), np.array([20.0, 10]), dtype=float))
    scalers = scaling.restart(scaling.init(frames), frames, np.ones(2, bool))
    seen = scaling.observation(scalers, np.array([5, 93**0.5 if kind == "each" else 9], np.float32))
    assert np.array(seen) == pytest.approx(expected, abs=1e-5)


def test_rewards_are_measured_by_the_discounted_return():
    scaling, frames = Scaling(observation_scaling="none"), np.zeros((1, 1), np.float32)
    scalers = scaling.init(frames)
    assert scaling.reward_unit(scalers) == 1
    for reward in (2.0, 6.0):  # returns 2 and 7
        scalers = scaling.add(scalers, frames, np.array([reward]), gamma=0.5)
    scalers = scaling.add(scaling.restart(scalers, frames, np.array([True])), frames, np.array([1.0]), gamma=0.5)
    assert scaling.reward_unit(scalers) == pytest.approx(18**0.5)


def test_the_moments_do_not_drift_in_a_very_long_run():
    def take(moments, value):
        return moments.add(value[None], np.ones(1, bool)), None

    old = Moments(np.float32(2**24), np.float32(0), np.float32(1))
    moments, _ = jax.lax.scan(take, old, jax.random.normal(jax.random.key(0), (4_000_000,)))
    assert moments.variance == pytest.approx(1, abs=0.02)


def test_scaling_by_bounds_needs_bounds():
    with pytest.raises(UsageError, match="Set observation_low and observation_high"):
        Scaling(observation_scaling="bounds").fit(Box(-np.inf, np.inf, (2,)))


def as_seen(scaling, space, frames):
    """What networks get of the `frames`, once the scaling has taken them in one by one."""
    scaling, frames = scaling.fit(space), np.float32(frames)

    @jax.jit
    def seen(frames):
        def take(scalers, frame):
            return scaling.add(scalers, frame[None], np.zeros(1), 0.9), None

        return scaling.observation(jax.lax.scan(take, scaling.init(frames[:1]), frames)[0], frames)

    return np.array(seen(frames))


BINARY = [Discrete(5, start=2), MultiDiscrete([3, 4]), MultiBinary([2, 2]), Box(0, 1, (3,), bool)]
BINARY += [Box(0, 1, (3,), np.int8), Box(0, 1, (2, 2), np.uint8)]


@pytest.mark.parametrize("kind", ["each", "together", "bounds"])
@pytest.mark.parametrize("binary", [*BINARY, Dict(a=BINARY[0], b=Tuple(BINARY[1:]))], ids=str)
def test_binary_components_stay_as_they_are_and_do_not_sway_the_others(binary, kind):
    scaling, reading = Scaling(observation_scaling=kind), Box(0, 40, (2,), seed=0)
    binary.seed(0)
    bits = np.float32([gymnasium.spaces.flatten(binary, binary.sample()) for _ in range(30)])
    readings = np.array([reading.sample() for _ in bits])
    np.testing.assert_array_equal(as_seen(scaling, binary, bits), bits)
    both = as_seen(scaling, Tuple([binary, reading]), np.hstack([bits, readings]))
    np.testing.assert_allclose(both, np.hstack([bits, as_seen(scaling, reading, readings)]), atol=1e-5)


def test_floats_are_binary_only_while_they_have_been_nothing_else():
    frames = np.array([[0, 0], [1, 0.5], [0, 1], [0, 0.5]])
    expected = np.column_stack([frames[:, 0], 2**0.5 * np.array([-1, 0, 1, 0])])
    np.testing.assert_allclose(as_seen(Scaling(), Box(0, 1, (2,)), frames), expected, atol=1e-6)


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 255)])
def test_one_hot_inputs_stay_as_they_are_whatever_bounds_they_declare(bounds):
    np.testing.assert_array_equal(as_seen(Scaling(), Box(*bounds, (4,)), np.eye(4)), np.eye(4))


def test_a_wild_value_in_a_component_that_was_always_zero_does_not_get_through():
    scaling, zeros = Scaling().fit(Box(-np.inf, np.inf, (1,))), np.zeros((1, 1), np.float32)
    assert scaling.observation(scaling.add(scaling.init(zeros), zeros, np.zeros(1), 0.9), zeros + 1e6) == 0


def test_bounds_that_are_asked_for_apply_to_binary_components_too():
    scaling = Scaling(observation_scaling="bounds", observation_low=(0, 0), observation_high=(1, 1))
    assert as_seen(scaling, MultiBinary(2), [[0, 1]]).tolist() == [[-1, 1]]
    spaces = {"observation_space": MultiBinary(2), "action_space": Discrete(2)}
    session = steersman.Agent("a2c", network="fourier", **spaces).run
    assert session.learner.view(session.progress.policy.scalers, np.float32([[[0, 1]]])).tolist() == [[-1, 1]]


@pytest.mark.parametrize("kind", ["each", "together"])
@pytest.mark.parametrize("size", [1e-34, 1e-20, 1e-9, 1e12, 1e18, 1e34])
def test_observations_of_any_size_are_standardised(kind, size):
    frames = np.random.default_rng(0).normal([0, 3], [1, 2], (2000, 2))
    expected = (frames - frames.mean(0)) / frames.std(0) if kind == "each" else frames / np.sqrt(np.mean(frames**2))
    seen = as_seen(Scaling(observation_scaling=kind), Box(-np.inf, np.inf, (2,)), size * frames)
    np.testing.assert_allclose(seen, expected, atol=1e-3)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_bounds_of_any_size_become_one(size):
    seen = as_seen(Scaling(observation_scaling="bounds"), Box(0, 2 * size, (1,)), [[0], [1.5 * size]])
    np.testing.assert_allclose(seen, [[-1], [0.5]], atol=1e-6)


@given(st.lists(st.tuples(st.sampled_from([-1, 0, 1]), st.floats(-30, 30)), min_size=1, max_size=12))
def test_the_unit_of_reward_follows_rewards_that_leap_in_size(draws):
    rewards, scaling = np.float32([sign * 10**power for sign, power in draws]), Scaling(observation_scaling="none")
    scalers = scaling.init(frames := np.zeros((1, 1), np.float32))
    for reward in rewards:
        scalers = add_step(scaling, scalers, frames, reward[None], 0.0)
    assert float(scaling.reward_unit(scalers)) / (np.sqrt(np.mean(rewards.astype(float) ** 2)) or 1) == pytest.approx(
        1, 1e-4
    )


def test_on_a_discrete_task_the_defaults_learn_just_what_no_scaling_does():
    small = {"hidden_sizes": [8], "warmup_steps": 20, "replay_capacity": 128}
    default, unscaled = (
        steersman.Agent("dqn", "FrozenLake-v1", **small, **options).learn(100).q_value(np.arange(16))
        for options in ({}, {"observation_scaling": "none"})
    )
    np.testing.assert_allclose(default, unscaled, atol=1e-6)
