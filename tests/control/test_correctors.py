"""svd, response and cobyla, on lines whose matrices are known."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from lines import SKEW, Line
from scipy.optimize import lsq_linear, minimize
from toys import assert_same_run

import steersman
from steersman import UsageError
from steersman.envs.task import Devices

pytestmark = pytest.mark.heavy

CORRECTORS = ["svd", "response", "cobyla"]
ORBIT = SKEW @ [0.3, -0.2]


def correction(agent, orbit=ORBIT):
    return agent.predict(orbit, deterministic=True)[0]


@pytest.mark.parametrize("name", CORRECTORS)
def test_it_resumes_exactly_in_mid_episode(name, tmp_path):
    agent = steersman.Agent(name, Line(noise=0.01)).learn(3)
    agent.save(tmp_path / "agent")
    assert_same_run(steersman.load(tmp_path / "agent", env=Line(noise=0.01)).learn(27), agent.learn(27))
    assert agent.evaluate(3)["solved"] == 1


def test_svd_measures_each_knob_up_and_down_and_then_corrects_in_one_shot():
    agent = steersman.Agent("svd", line := Line(goal=0)).learn(5)
    np.testing.assert_allclose(np.diff(line.visited[:5], axis=0), [[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]])
    np.testing.assert_allclose(line.settings, 0, atol=1e-5)
    np.testing.assert_allclose(correction(agent), [-0.3, 0.2], atol=1e-5)


@pytest.mark.parametrize(("moves", "probes"), [([[0, 0.1]] * 6, 1), ([[0.1, 0.2], [-0.1, 0.2]] * 3, 0)])
def test_svd_probes_after_a_warm_start_only_while_a_direction_is_unmeasured(moves, probes, tmp_path):
    lines = ["episode,valid,reward,terminated,truncated,action:H,action:V,observation:A,observation:B,observation:C"]
    for move, orbit in zip([["", ""], *moves], np.cumsum([[0, 0], *moves], axis=0) @ SKEW.T, strict=True):
        lines.append(",".join(map(str, [1, 1, 0, 0, 0, *move, *orbit])))
    (log := tmp_path / "shots.csv").write_text("\n".join(lines))
    agent = steersman.Agent("svd", line := Line(goal=0)).warm_start(log).learn(probes + 1)
    np.testing.assert_allclose(line.settings, 0, atol=1e-4)
    np.testing.assert_allclose(correction(agent), [-0.3, 0.2], atol=1e-4)


def test_svd_ends_its_probes_though_a_guard_blocks_a_knob():
    steersman.Agent("svd", line := Line(np.eye(3, 2), goal=0, guard=lambda action: action * [0, 1])).learn(5)
    assert line.settings[1] == pytest.approx(0, abs=1e-5)


def test_svd_drops_weak_directions_and_shrinks_a_long_step_as_a_whole():
    agent = steersman.Agent("svd", Line(), matrix=[[1, 0], [0, 0.01], [0, 0]], gain=0.5)
    np.testing.assert_allclose(correction(agent, [1, 1, 1]), [-0.5, 0], atol=1e-6)
    np.testing.assert_allclose(correction(steersman.Agent("svd", Line(), matrix=SKEW), 10 * ORBIT), [-1, 2 / 3], 1e-5)


@pytest.mark.parametrize("name", ["svd", "response"])
def test_a_given_matrix_is_per_unit_of_the_action_space_and_is_saved(name, tmp_path):
    steersman.Agent(name, Line(bound=4), matrix=SKEW).save(tmp_path / "agent")
    np.testing.assert_allclose(correction(steersman.load(tmp_path / "agent")), [-0.3, 0.2], atol=0.015)


@pytest.mark.parametrize("name", ["svd", "response"])
def test_the_matrix_is_learnt_from_the_actions_that_a_guard_lets_through(name):
    agent = steersman.Agent(name, Line(guard=lambda action: 0.4 * action)).learn(30)
    np.testing.assert_allclose(correction(agent), [-0.3, 0.2], atol=0.005)


def test_response_first_probes_every_knob_by_a_quarter():
    steersman.Agent("response", line := Line()).learn(1)
    np.testing.assert_allclose(np.abs(np.diff(line.visited, axis=0)), 0.25, rtol=1e-5)


def test_response_is_blind_to_the_units_of_the_readings():
    lines = [Line(SKEW * unit, noise=0.01 * unit, goal=0.05 * unit) for unit in (1, 1e-9, 1e9)]
    for line in lines:
        steersman.Agent("response", line).learn(15)
        np.testing.assert_allclose(line.visited, lines[0].visited, atol=2e-3)


@given(st.integers(0, 2**32 - 1))
def test_response_finds_the_least_squares_correction_within_the_bounds(seed):
    rng = np.random.default_rng(seed)
    matrix, orbit = rng.normal(size=(3, 2)), 2 * rng.normal(size=3)
    action = correction(steersman.Agent("response", Line(matrix), matrix=matrix, caution=0, effort=0), orbit)
    assert np.abs(action).max() <= 1
    assert np.sum((orbit + matrix @ action) ** 2) / 2 <= lsq_linear(matrix, -orbit, (-1, 1)).cost + 0.005


@pytest.mark.parametrize("start", [{}, {"matrix": SKEW}, {"matrix": -10 * SKEW}], ids=["none", "right", "wrong"])
def test_response_recovers_when_a_polarity_flips(start):
    agent = steersman.Agent("response", line := Line(noise=0.005), **start).learn(100)
    line.matrix[:, 1] *= -1
    np.testing.assert_allclose(correction(agent.learn(10), line.matrix @ [0.3, -0.2]), [-0.3, 0.2], atol=0.03)


def test_response_holds_an_orbit_at_the_noise_and_leaves_a_useless_knob_alone():
    line = Line(SKEW * [1, 0], noise=0.01, goal=0, horizon=1000)
    steersman.Agent("response", line).learn(1000)
    assert np.abs(np.array(line.visited)[20:, 0]).max() < 0.04
    assert np.ptp(np.array(line.visited)[20:, 1]) < 0.5


def test_response_does_not_drive_correctors_apart_when_the_goal_lies_below_the_noise():
    matrix = steersman.make("awake").task.matrix
    steersman.Agent("response", line := Line(matrix, noise=0.02, goal=0, horizon=300)).learn(300)
    assert np.abs(line.visited - line.visited[0]).max() < 3
    assert np.sqrt(np.mean((line.visited[100:] @ matrix.T) ** 2)) < 0.02


@pytest.mark.parametrize("shots", [1, 100], ids=["spike", "lasting kick"])
def test_response_keeps_its_matrix_when_something_else_moves_the_orbit(shots):
    agent = steersman.Agent("response", line := Line(noise=0.005, goal=0, horizon=100)).learn(30)
    quiet, first = line.read, line.shots
    line.read = lambda: quiet() + SKEW @ [0.5, 0.5] * (line.shots <= first + shots)
    np.testing.assert_allclose(correction(agent.learn(3)), [-0.3, 0.2], atol=0.01)


def test_response_goes_on_probing_while_nothing_responds():
    agent = steersman.Agent("response", line := Line(np.zeros((3, 2)), goal=0)).learn(10)
    line.matrix, line.goal = SKEW, 0.05
    np.testing.assert_allclose(correction(agent.learn(15)), [-0.3, 0.2], atol=0.02)


def test_cobyla_visits_the_points_that_scipy_asks_for():
    steersman.Agent("cobyla", line := Line(goal=0), radius=0.2).learn(12)
    asked = []

    def cost(point):
        asked.append(line.visited[0] + point)
        return np.sqrt(np.mean((SKEW @ asked[-1]) ** 2))

    minimize(cost, [0.0, 0.0], method="COBYLA", options={"rhobeg": 0.2})
    np.testing.assert_allclose(line.visited, asked[:13], atol=1e-4)


def test_cobyla_gets_there_under_a_guard_and_through_predict():
    agent = steersman.Agent("cobyla", Line(horizon=90, guard=lambda action: action.clip(-0.15, 0.15))).learn(90)
    assert agent.episodes["is_success"].all()
    (orbit, _), state, solved = (line := Line()).reset(seed=0), None, False
    while not solved:
        action, state = agent.predict(orbit, state)
        orbit, _, solved, truncated, _ = line.step(action)
        assert not truncated


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("response", {"matrix": SKEW.T}, "a row for each of the 3 readings.* has 2 rows and 3 columns"),
        ("response", {"matrix": [[1, 2], [3], [4, 5]]}, "1 or 2 columns"),
        ("response", {"matrix": 0 * SKEW}, "only zeros"),
        ("response", {"matrix": SKEW * np.nan}, "finite number"),
        ("response", {"learning_rate": 0.1}, "Unknown response option"),
        ("response", {"num_envs": 2}, "num_envs must be 1"),
        ("svd", {"matrix": SKEW, "probe": 0.1}, "probe has no effect"),
        ("svd", {"matrix": ""}, "names no file"),
        ("gp-mpc", {"warmup_steps": 0, "probe": 0.1}, "probe has no effect"),
        ("gp-mpc", {"lookahead": 1, "gamma": 0.9}, "gamma has no effect on gp-mpc unless lookahead=2 or more"),
        *((name, {"action_space": Box(-1, 3, (2,))}, "bounds of ± the largest step") for name in CORRECTORS),
        ("cobyla", {"action_space": Discrete(2)}, "needs continuous actions"),
        ("cobyla", {"observation_space": Box(0, 255, (8, 8), np.uint8)}, "not an image"),
    ],
)
def test_mistakes_are_refused(name, options, message):
    spaces = {"observation_space": Line().observation_space, "action_space": Line().action_space}
    with pytest.raises(UsageError, match=message):
        steersman.Agent(name, **spaces | options)


@pytest.mark.parametrize("name", CORRECTORS)
def test_a_task_that_shows_no_signed_error_is_refused(name):
    with pytest.raises(UsageError, match=r"needs errors of either sign.*observe='error'"):
        steersman.Agent(name, "ares")
    for task in ("fel", "fel-drifting") if name != "cobyla" else ():  # which searches those by the reward
        with pytest.raises(UsageError, match="one reading is to be tuned"):
            steersman.Agent(name, task)


def test_ares_can_show_the_signed_error():
    agent = steersman.Agent("svd", steersman.make("ares", observe="error"), matrix=100 * np.eye(4, 5))
    np.testing.assert_allclose(correction(agent, [50, 0, -20, 0]), [-0.5, 0, 0.2, 0, 0], atol=1e-6)


def test_a_file_is_matched_to_the_devices_by_name_and_unit_and_is_not_needed_again(tmp_path):
    line = Line()
    line.devices = Devices(("H", "V"), "urad", (100, 200), ("A", "B", "C"), "cm", (1, 2, 1), (0, 0, 0))
    (path := tmp_path / "R.csv").write_text("monitor (mm/mrad),V,spare,H\nC,150,1,50\nA,0,1,200\nB,-25,1,50\n")
    steersman.Agent("svd", line, matrix=path).save(tmp_path / "agent")
    path.write_text("monitor,V,H\nC,1.5,1\nA,0,1\n")
    np.testing.assert_allclose(correction(steersman.load(tmp_path / "agent", env=line)), [-0.3, 0.2], atol=1e-5)
    with pytest.raises(UsageError, match="has no monitor B"):
        steersman.Agent("svd", line, matrix=path)
    np.save(path := tmp_path / "R.npy", SKEW / [[1], [2], [1]] / [100, 200])
    np.testing.assert_allclose(correction(steersman.Agent("svd", line, matrix=path)), [-0.3, 0.2], atol=1e-5)
