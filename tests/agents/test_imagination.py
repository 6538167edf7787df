import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformReward
from hypothesis import given
from hypothesis import strategies as st
from lines import SKEW, Line
from toys import assert_same_run

import steersman
from steersman import UsageError
from steersman.agents.model_based.linear_world import LinearWorld
from steersman.agents.model_based.shots import Shots
from steersman.cli.display import show_summary
from steersman.presets import all_presets
from steersman.run.compiling import compiled_hastily

pytestmark = pytest.mark.heavy

fit, step, advice = map(compiled_hastily, (LinearWorld.of, LinearWorld.step, LinearWorld.advice))
ROWS, GOLDEN, WEIGHTS = 60, np.array([0.4, -0.3, 0.2]), np.array([0.5, 1, 1.5])


def rms(orbits):
    return np.sqrt(np.mean(orbits**2, axis=-1))


def minus_rms(orbits, actions):
    return -rms(orbits)


def shots_on(reward=minus_rms, move=lambda x, a: x + a @ SKEW.T, goal=0.0, seed=0, held=ROWS, size=1.0):
    rng = np.random.default_rng(seed)
    obs, action = size * rng.uniform(-1, 1, (ROWS, 2)) @ SKEW.T, size * rng.uniform(-1, 1, (ROWS, 2))
    seen = move(obs, action)
    return Shots(*map(np.float32, (obs, action, reward(seen, action), seen)), rms(seen) < goal, np.int32(held))


def world_of(shots, failed=False):
    return fit(shots, np.ones(ROWS, bool), shots.terminated, np.bool(failed))


@pytest.mark.parametrize(
    ("reward", "goal"),
    [
        (minus_rms, 1),
        (lambda x, a: -(rms(x) ** 2), 1),
        (lambda x, a: -rms(WEIGHTS * (x - GOLDEN)), -1),
        (lambda x, a: 3 - rms(x) - 0.5 * rms(a) ** 2, -1),
        (lambda x, a: 10 * (rms(x) < 1) - rms(x), 1),
    ],
)
def test_the_model_foresees_shots_that_it_was_not_fitted_to(reward, goal):
    world, new = world_of(shots_on(reward, goal=goal)), shots_on(reward, goal=goal, seed=1)
    seen, paid, terminated = step(world, new.obs, new.action)
    clear = abs(rms(new.next_obs) - goal) > 0.2
    np.testing.assert_allclose(seen, new.next_obs, atol=0.01)
    np.testing.assert_allclose(paid[clear], new.reward[clear], atol=0.15)
    assert terminated[clear].tolist() == new.terminated[clear].tolist()
    assert world.trusted


@given(st.integers(-20, 20), st.integers(-20, 20))
def test_its_advice_leads_to_the_least_squares_correction_in_any_units(of_orbit, of_reward):
    shots, orbit, pay = shots_on(), np.float32(10.0**of_orbit), np.float32(10.0**of_reward)
    world = world_of(shots._replace(obs=orbit * shots.obs, next_obs=orbit * shots.next_obs, reward=pay * shots.reward))
    action = np.zeros_like(shots.action)
    for _ in range(4):
        action = advice(world, orbit * shots.obs, action)
    np.testing.assert_allclose(action, -shots.obs @ np.linalg.pinv(SKEW).T, atol=0.04)


@pytest.mark.parametrize(
    "shots",
    [
        shots_on(move=lambda x, a: x + abs(a) @ SKEW.T - SKEW.sum(1) / 2),
        shots_on(move=lambda x, a: np.roll(x, 1, axis=1) + a @ SKEW.T),
        shots_on(lambda x, a: np.cos(5 * x[:, 0])),
        shots_on()._replace(terminated=np.arange(ROWS) % 2 == 0),
    ],
    ids=["folded knobs", "a state that moves by itself", "a rippled reward", "ends by chance"],
)
def test_a_model_that_does_not_predict_is_not_trusted(shots):
    assert not world_of(shots).trusted


def test_a_model_that_misses_a_sixth_keeps_its_trust_but_does_not_regain_it():
    ripple = np.resize([1, -1], (ROWS, 1)) * SKEW[:, 1] / 4
    shots = shots_on(lambda x, a: x @ SKEW[:, 1], lambda x, a: x + a @ SKEW.T + ripple)
    assert (world_of(shots).trusted, world_of(shots, failed=True).trusted) == (True, False)


def test_rows_that_are_not_yet_held_count_for_nothing():
    shots = shots_on(held=20)
    spoilt = shots._replace(next_obs=np.where(shots.held[:, None], shots.next_obs, 99), reward=shots.reward.copy())
    spoilt.reward[20:] = 99
    jax.tree.map(np.testing.assert_array_equal, world_of(shots), world_of(spoilt))


def test_a_reward_that_flattens_is_not_taken_to_rise_again_far_out():
    world = world_of(shots_on(lambda x, a: -np.log(rms(x)), size=0.2))
    orbits = np.float32(np.geomspace(1.5, 100, ROWS)[:, None] * SKEW[:, 1] / rms(SKEW[:, 1]))
    paid = step(world, orbits, np.zeros((ROWS, 2), np.float32))[1]
    assert (np.diff(paid) < 0).all()


def test_a_fine_for_a_lost_beam_that_terminates_spoils_neither_the_reward_nor_the_goal():
    shots, new = shots_on(goal=1), shots_on(seed=1)
    lost = (rms(shots.next_obs) > 2.5) & (rms(shots.next_obs) > rms(shots.obs))
    world = world_of(shots._replace(reward=shots.reward - 50 * lost.astype("f"), terminated=shots.terminated | lost))
    _, paid, terminated = step(world, new.obs, new.action)
    assert lost.any()
    assert world.trusted
    np.testing.assert_allclose(paid, new.reward, atol=0.15)
    assert (rms(new.next_obs[np.array(terminated)]) < 1).all()


def test_readings_of_zero_behind_a_lost_beam_are_not_fitted():
    shots, lost = shots_on(), np.arange(ROWS) % 3 == 0
    world = world_of(shots._replace(next_obs=shots.next_obs * (~lost[:, None] | [True, False, False]), terminated=lost))
    np.testing.assert_allclose(world.obs_unit * world.motion.matrix, SKEW, atol=0.01)
    assert world.blinded


def test_noise_in_readings_that_no_knob_moves_is_no_miss():
    noise = np.outer(np.random.default_rng(0).normal(size=ROWS), np.cross(*SKEW.T)) / 4
    shots = shots_on(lambda x, a: x @ SKEW[:, 1], lambda x, a: x + a @ SKEW.T + noise)
    assert rms(noise.ravel()) > 0.55 * rms((shots.next_obs - shots.obs).ravel())
    assert world_of(shots).trusted


def test_the_range_that_corrections_need_ignores_the_agents_own_excursions():
    shots, began = shots_on(size=0.1), np.arange(ROWS) < 30
    far = 50 * ~began[:, None] * SKEW[:, 0].astype("f")
    world = fit(shots._replace(obs=shots.obs + far, next_obs=shots.next_obs + far), began, shots.terminated, np.False_)
    np.testing.assert_allclose(world.needed, rms(shots.obs[began].ravel()) / rms(SKEW.T) / 2**0.5, rtol=0.05)


def steering(env, **options):
    return steersman.Agent("per-naf2", env, preset="steering", replay_capacity=256, **options)


def misses(agent):
    """What two shots leave of an orbit, as a share of it."""
    orbits = starts = np.random.default_rng(1).uniform(-0.6, 0.6, (50, 2)) @ SKEW.T
    for _ in range(2):
        orbits = orbits + agent.predict(orbits, deterministic=True)[0] @ SKEW.T
    return rms(orbits).mean() / rms(starts).mean()


@pytest.mark.parametrize("bound", [1.0, 10.0])
def test_sixty_shots_teach_a_correction_however_wide_the_knobs_range_is(bound):
    agent = steering(Line(noise=0.01, bound=bound, goal=0.3)).learn(60)
    assert misses(agent) < 0.35
    assert agent.summary()["imagination"] == "trusted"
    orbit = SKEW @ [0.3, -0.2]
    best = agent.predict(orbit, deterministic=True)[0]
    assert agent.q_value(orbit, best) == pytest.approx(agent.value(orbit), abs=0.01)


def test_a_corrector_that_is_reversed_ends_the_trust_until_the_model_has_caught_up(capsys):
    agent = steering(env := Line(noise=0.01, goal=0.3, horizon=3)).learn(60)
    env.matrix[:, 1] *= -1
    show_summary(agent.learn(5).summary() | {"evaluation": None})
    assert "the linear model does not predict" in capsys.readouterr().out
    assert agent.learn(400).summary()["imagination"] == "trusted"
    assert agent.episodes["is_success"][-50:].mean() > 0.9


def test_a_trained_policy_survives_the_first_shots_of_its_heir():
    trained = steering(Line(noise=0.01, goal=0.3)).learn(200)
    heir = steering(Line(noise=0.01, goal=0.3), seed=1).warm_start(trained)
    assert max(misses(heir.learn(1)) for _ in range(6)) < 1.5 * misses(trained) < 0.3


def test_strides_that_were_set_widen_only_slowly():
    agent = steering(Line(noise=0.01, goal=0.3))
    agent.set_weights({"scalers.strides": [0.01, 0.01]})
    np.testing.assert_allclose(agent.learn(3).get_weights()["scalers.strides"], 0.01 * 1.1**3, rtol=1e-5)


def test_strides_that_were_narrowed_at_the_last_moment_recover_where_no_model_is_trusted():
    agent = steering(TransformReward(Line(noise=0.01, goal=0), lambda reward: np.cos(99 * reward))).learn(36)
    agent.set_weights({"scalers.strides": [0.25, 0.25]})
    assert agent.learn(20).get_weights()["scalers.strides"].tolist() == [1, 1]


def test_an_environment_that_never_answers_makes_nothing_diverge():
    agent = steering(TransformReward(Line(0 * SKEW, goal=0), lambda reward: 0.0)).learn(40)
    assert np.isfinite(agent.predict(np.ones(3))[0]).all()


def test_a_run_can_be_cut_anywhere(tmp_path):
    steering(Line(noise=0.01, bound=10.0)).learn(7).save(tmp_path / "agent")
    resumed = steersman.load(tmp_path / "agent", env=Line(noise=0.01, bound=10.0)).learn(40)
    assert_same_run(resumed, steering(Line(noise=0.01, bound=10.0)).learn(47))


def test_images_are_refused():
    camera = Box(0, 255, (12, 12, 1), np.uint8)
    with pytest.raises(UsageError, match=r"not an image\. Set imagination=false"):
        steersman.Agent("naf", observation_space=camera, action_space=Box(-1, 1, (2,)), imagination=True)


def test_only_the_presets_for_steering_imagine():
    imagining = {name for name, tables in all_presets().items() if tables.get("naf", {}).get("imagination")}
    assert imagining == {"steering", "beamline"}
