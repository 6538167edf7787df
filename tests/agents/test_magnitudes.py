"""Agents learn in any units as they do at scale 1, or say that they cannot."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from toys import Aim, small

import steersman
from steersman import NonFiniteError, UsageError
from steersman.extend import Outcome, Task

pytestmark = pytest.mark.heavy

NUMBERS = np.array([[-0.8], [0.0], [0.8]])


def aim(seen, paid):
    return gymnasium.wrappers.TransformReward(Aim(units=seen), lambda reward: reward / seen * paid)


@pytest.mark.parametrize(("seen", "paid"), [(1e18, 1), (1, 1e-20), (1e-30, 1e30)])
def test_an_agent_learns_the_same_policy_and_values_in_any_units(seen, paid):
    plain, scaled = (small(aim(*units)).learn(150) for units in ((1, 1), (seen, paid)))
    actions = scaled.predict(seen * NUMBERS, deterministic=True)[0]
    np.testing.assert_allclose(actions, plain.predict(NUMBERS, deterministic=True)[0], atol=1e-2)
    np.testing.assert_allclose(scaled.value(seen * NUMBERS) / paid, plain.value(NUMBERS), atol=1e-2)


@pytest.mark.parametrize(("seen", "paid", "which"), [(1e-50, 1, "The observation"), (1, 1e-50, "Every reward")])
def test_numbers_that_are_all_too_small_for_float32_are_refused(seen, paid, which):
    with pytest.raises(UsageError, match=f"{which}.*float32.*by a constant"):
        small(aim(seen, paid)).learn(2000)


def shifted(*offsets):
    space = Box(-np.inf, np.inf, (len(offsets),), float)
    return gymnasium.wrappers.TransformObservation(Aim(), lambda seen: np.float64(seen) + offsets, space)


def test_an_observation_whose_changes_all_round_away_is_refused():
    with pytest.raises(UsageError, match=r"observation\[0\] has stayed within .* of 499999999.*Subtract"):
        small(shifted(5e8)).learn(2000)


def test_one_such_component_among_others_is_named():
    with pytest.warns(UserWarning, match=r"observation\[2\] has stayed within"):
        assert small(shifted(0, 1e4, 5e8)).learn(1200).steps == 1200


def test_a_vanishing_reward_among_ordinary_ones_is_just_zero():
    rewards = iter([1e-50] * 50 + [1.0] + [1e-50] * 2000)
    assert small(gymnasium.wrappers.TransformReward(Aim(), lambda _: next(rewards))).learn(1200).steps == 1200


def test_a_gradient_too_large_to_measure_is_an_error():
    with pytest.raises(NonFiniteError, match="scale observations"):
        small(aim(1e22, 1), observation_scaling="none").learn(20)


class Offset(Task):
    """One shot to cancel a number."""

    seen: float = 1.0
    paid: float = 1.0
    horizon = 1
    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def reset(self, key):
        number = jax.random.uniform(key, (1,), minval=-0.8, maxval=0.8)
        return number, self.seen * number

    def step(self, key, number, action):
        return number, Outcome(self.seen * (number + action), -self.paid * (number + action)[0] ** 2, terminated=True)


@pytest.mark.parametrize(("seen", "paid"), [(1e20, 1e-20), (1e-20, 1e25)])
def test_a_policy_learns_through_a_task_in_any_units(seen, paid):
    agent = steersman.Agent("apg", Offset(seen=seen, paid=paid), rollout_steps=1).learn(400)
    np.testing.assert_allclose(agent.predict(seen * NUMBERS / 2, deterministic=True)[0], -NUMBERS / 2, atol=0.05)


@pytest.mark.parametrize("name", ["cobyla", "gp-mpc"])
@pytest.mark.parametrize("units", [2.0**-80, 2.0**80])
def test_a_controller_moves_the_same_in_any_units(name, units):
    plain, scaled = (steersman.Agent(name, Aim(units=each)).learn(15).episodes["return"] for each in (1, units))
    np.testing.assert_allclose(scaled / units, plain, rtol=0.05)
