"""Machines with an objective, on a laser whose true peak and losses are known."""

import contextlib
import json
import math
import runpy

import numpy as np
import pytest
import tomli_w
from gest_api.vocs import VOCS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from machine.rig import numbers, rows_of

import steersman
from steersman import UsageError
from steersman.cli import main
from steersman.machine import MachineEnv, MachineError, Stopped, measure, optimize, restore
from steersman.search import Bayes

pytestmark = pytest.mark.heavy

START, TOP = [0.0, 0.5], np.array([0.5, 0.1])
FILE = {
    "knobs": {
        "names": ["A", "B"],
        "unit": "mrad",
        "readback": "{name}",
        "low": -1,
        "high": 1,
        "step": 0.2,
        "tolerance": 1e-6,
    },
    "objective": {"channel": "E", "direction": "max", "unit": "uJ"},
    "constraints": {"DOSE": {"below": 4.0}},
    "shots": {"budget": 40, "settle": 0, "timeout": 0.01},
}


class Laser:
    """Its energy is 100 at `TOP`, and its dose 4 at A = `wall`."""

    def __init__(self, wall=0.7, noise=0.02, seed=0, **forced):
        self.wall, self.noise, self.rng, self.forced = wall, noise, np.random.default_rng(seed), forced
        self.trail, self.shots = [np.array(START)], 0

    @property
    def energy(self):
        a, b = self.trail[-1] - TOP
        return 100 * math.exp(-(((a + b) / 0.2) ** 2 + ((a - b) / 0.55) ** 2) / 2)

    def dose(self, settings):
        return 0.4 + 3.6 * math.exp(6 * (settings[0] - self.wall))

    def get(self, channels):
        a, b = here = self.trail[-1]
        self.shots += "E" in channels
        scatter = self.rng.normal(1, self.noise, 2)
        values = {"A": a, "B": b, "E": self.energy * scatter[0], "DOSE": self.dose(here) * scatter[1]}
        values |= {"X": 3 * a + 1e-6 * self.rng.normal() + 1, "Y": a + 2 * b, "T": 21.5}
        return values | {name: each(self) if callable(each) else each for name, each in self.forced.items()}

    def set(self, values):
        new = np.array([values.get(name, old) for name, old in zip("AB", self.trail[-1], strict=True)])
        assert abs(new).max() <= 1 and abs(new - self.trail[-1]).max() <= 0.2 + 1e-9
        self.trail.append(new)


def describe(folder, **changes):
    """A table that is given replaces the usual one, but for the knobs and the shots. None takes it out."""
    tables = FILE | changes | {title: FILE[title] | changes.get(title, {}) for title in ("knobs", "shots")}
    (folder / "m.toml").write_text(
        tomli_w.dumps({title: table for title, table in tables.items() if table is not None})
    )
    return folder / "m.toml"


def writing(folder, laser, out="run", **changes):
    return MachineEnv(describe(folder, **changes), machine=laser, write=True, out=folder / out)


def learn(agent, env):
    with env, contextlib.suppress(Stopped):
        agent.learn(1000)
    return env.result


def command(line, capsys):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    captured = capsys.readouterr()
    return stop.value.code, " ".join((captured.out + captured.err).split())


def test_an_agent_sees_the_settings_the_margins_and_the_context(tmp_path):
    tables = {"constraints": {"DOSE": {"below": 4}, "Y": {"above": 0, "below": 4}}, "context": {"channels": ["T"]}}
    with writing(tmp_path, Laser(DOSE=1.0, E=30.0), losses={"DOSE": 10}, **tables) as env:
        observation, info = env.reset()
        assert observation.tolist() == pytest.approx([0.5, 0.75, 0.75, 0.5, 1.5, 0.9, 21.5]) and info["objective"] == 30
        observation, reward, *_ = env.step([0.25, 0])
        assert observation in env.observation_space and (observation[0], reward) == pytest.approx((0.525, 30))
    row = rows_of(tmp_path / "run/shots.csv")[1]
    assert [float(row[name]) for name in ("objective", "set:A", "reading:Y", "reading:T")] == pytest.approx(
        [30, 0.05, 1.05, 21.5]
    )


@pytest.mark.parametrize(
    ("objective", "value", "reward"),
    [
        ({"channel": "Y", "direction": "min", "goal": 0.25}, 1, -0.75),
        ({"targets": {"X": 4, "Y": 0}, "weights": {"Y": 2}}, math.sqrt(13 / 5), -math.sqrt(13 / 5)),
        ({"function": "own_objective:ratio", "channels": ["T", "Y"], "direction": "max"}, 21.5, 21.5),
    ],
)
def test_each_form_of_objective_has_its_value(tmp_path, objective, value, reward):
    (tmp_path / "own_objective.py").write_text("def ratio(readings):\n    return readings['T'] / readings['Y']\n")
    with MachineEnv(describe(tmp_path, objective=objective), machine=Laser()) as env:
        assert env.reset()[1]["objective"] == pytest.approx(value, rel=1e-5)
        assert env.step([0, 0])[1] == pytest.approx(reward, rel=1e-5)


@pytest.mark.parametrize(
    "forced", [{}, {"DOSE": 1.0, "E": lambda laser: math.nan if laser.trail[-1][0] > 0.3 else laser.energy}]
)
def test_a_shot_past_a_constraint_or_off_the_screen_is_shown_and_undone_and_the_run_goes_on(tmp_path, forced):
    with writing(tmp_path, laser := Laser(wall=0.3, **forced)) as env:
        env.reset()
        first = env.step([1, -1])[1]
        observation, reward, solved, cut, info = env.step([1, -1])
        assert (solved, cut) == (False, True) and reward < min(first, 24) and observation[0] == pytest.approx(0.7)
        assert (observation[2] < 0, info["broken"]) == ((False, ()) if forced else (True, ("DOSE below 4",)))
        assert laser.trail[-1] == pytest.approx([0.2, 0.3]) and env.reset()[0][0] == pytest.approx(0.6)
        assert not env.step([0.2, -0.2])[3]
    assert env.result.state == "best" and laser.trail[-1][0] <= 0.3
    assert [row["why"] for row in rows_of(tmp_path / "run/writes.csv")][:4] == ["step", "step", "back", "step"]


def test_bayes_ends_beside_a_wall_with_a_gain_that_its_error_bar_covers(tmp_path):
    covered = []
    for seed in range(3):
        env = writing(tmp_path, laser := Laser(wall=0.42, seed=seed), str(seed), losses={"DOSE": 12})
        first, result = laser.energy, learn(steersman.Agent("bayes", env, seed=seed), env)
        assert result.state == "best" and result.shots <= 40 and laser.energy > 88 and laser.dose(laser.trail[-1]) < 4
        assert sum(laser.dose(each) > 4 for each in laser.trail) <= 1 and 1 < result.gain.error < 8
        covered.append(abs(result.gain.after - result.gain.before - laser.energy + first) < result.gain.error)
        assert json.loads((tmp_path / f"{seed}/summary.json").read_text())["gain"] == result.gain._asdict()
    assert sum(covered) >= 2
    assert restore(tmp_path / "2", machine=laser) and laser.trail[-1].tolist() == START


@pytest.mark.parametrize("name", ["nelder-mead", "cobyla", "gp-mpc"])
def test_other_agents_climb_too_and_never_reach_the_hard_limit(tmp_path, name):
    env = writing(tmp_path, laser := Laser(wall=0.5), losses={"DOSE": 8}, shots={"budget": 50})
    assert learn(steersman.Agent(name, env), env).state == "best"
    assert laser.energy > 85 and max(map(laser.dose, laser.trail)) < 8


@given(st.integers(0, 1000))
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_an_agent_that_makes_for_a_loss_limit_is_held_back_from_it(tmp_path_factory, seed):
    laser, rng = Laser(wall=0.4, seed=seed), np.random.default_rng(seed)
    env = writing(tmp_path_factory.mktemp("m"), laser, constraints=None, losses={"DOSE": 4}, shots={"budget": 20})
    with env, contextlib.suppress(Stopped):
        env.reset()
        while not env.step(rng.uniform([0, -1], [1, 1]))[3]:
            pass
    assert env.result.state != "unrestored" and 1.5 < max(map(laser.dose, laser.trail)) < 4


def test_a_lucky_shot_does_not_pass_for_the_goal(tmp_path):
    readings = iter([30, 95, 40, 91, 92, 93])
    goal = FILE["objective"] | {"goal": 90}
    laser = Laser()
    laser.get = lambda channels, get=laser.get: get(channels) | ({"E": next(readings)} if "E" in channels else {})
    with writing(tmp_path, laser, objective=goal) as env:
        env.reset()
        assert [env.step([0.5, 0])[2] for _ in range(2)] == [False, True]
    assert env.result.reached and (env.result.gain.before, env.result.gain.after) == (30, 92.5)
    assert laser.trail[-1].tolist() == [0.2, 0.5]


def at_shots(values, usual):
    """A reading that has these `values` in the shots of these numbers."""

    def reading(laser):
        return values.get(laser.shots, usual(laser))

    return reading


@pytest.mark.parametrize("outliers", [{1: 150.0}, {24: 0.0, 25: 0.0}], ids=["first", "check"])
def test_an_outlier_at_either_end_does_not_throw_a_good_run_away(tmp_path, outliers):
    laser = Laser(E=at_shots(outliers, lambda laser: laser.energy), T=at_shots({9: math.nan}, lambda _: 20.0))
    env = writing(tmp_path, laser, shots={"budget": 25}, context={"channels": ["T"]})
    assert optimize(env, Bayes(env.vocs)).state == "best" and laser.energy > 90


def test_settings_whose_checks_break_a_constraint_are_left(tmp_path):
    laser = Laser(DOSE=lambda laser: 4.2 if laser.shots > 3 and laser.trail[-1][0] > 0.3 else 0.5)
    with writing(tmp_path, laser) as env:
        env.reset()
        env.step([1, -1])
        env.trust(env.step([1, -1])[4]["settings"])
    assert 0.1 < laser.trail[-1][0] <= 0.3 and "broke a constraint" in env.outcome


def test_a_stray_reading_past_a_constraint_on_the_way_to_the_best_settings_does_not_leave_the_knobs_on_a_flank(
    tmp_path,
):
    env = writing(tmp_path, laser := Laser(wall=0.5))
    with env:
        with contextlib.suppress(Stopped):
            steersman.Agent("bayes", env).learn(1000)
        laser.forced["DOSE"] = at_shots({laser.shots + 1: 4.05}, lambda laser: laser.dose(laser.trail[-1]))
    assert "broke a constraint" in env.outcome and laser.energy > 90


def test_a_saved_model_outlasts_another_step_and_frozen_it_is_kept_from_a_new_wall(tmp_path):
    env = writing(tmp_path, Laser())
    learn(agent := steersman.Agent("bayes", env), env)
    agent.save(tmp_path / "first")
    env = writing(tmp_path, laser := Laser(), "gentle", knobs={"max_step": 0.1}, shots={"budget": 25})
    learn(agent := steersman.load(tmp_path / "first", env), env)
    agent.save(tmp_path / "second")
    assert laser.energy > 95
    for wall, least in (0.9, 95), (0.35, 50):
        env = writing(tmp_path, laser := Laser(wall), str(wall), knobs={"max_step": 0.1}, shots={"budget": 20})
        with env, contextlib.suppress(Stopped):
            steersman.load(tmp_path / "second").evaluate(9, env=env)
        assert laser.energy > least and sum(laser.dose(each) > 4 for each in laser.trail) <= 1
    assert "as near" in env.outcome


def test_mis_steering_makes_short_episodes_around_the_best_settings(tmp_path):
    file = describe(tmp_path, knobs={"missteer": 0.1})
    env = MachineEnv(file, machine=Laser(), write=True, out=tmp_path / "run", missteer=True)
    learn(steersman.Agent("bayes", env), env)
    assert len({row["episode"] for row in rows_of(tmp_path / "run/shots.csv") if row["why"] == "missteer"}) >= 2


def test_settings_that_prove_worse_than_the_start_are_not_left(tmp_path):
    with writing(tmp_path, laser := Laser()) as env:
        env.reset()
        env.step([0, 0])
        env.step([-0.5, 0.5])
        env.trust({"A": -0.3, "B": 0.8})
    assert env.result.state == "initial" and laser.trail[-1].tolist() == START and "worse" in env.result.findings[0]


@pytest.mark.parametrize(
    ("forced", "message", "most_writes"),
    [
        ({"DOSE": 5.0}, "At the start, the constraint DOSE below 4 is broken: it reads 5", 0),
        ({"E": math.nan}, "E reads NaN", 0),
        ({"DOSE": math.nan}, "DOSE reads NaN", 0),
        ({"E": 7.0}, "E has been exactly 7 at all settings", 9),
        ({"DOSE": lambda laser: 5 if len(laser.trail) > 3 else 1}, "Even at earlier settings, the constraint DOSE", 9),
    ],
)
def test_a_hopeless_run_gets_a_message_and_ends_where_it_began(tmp_path, forced, message, most_writes):
    env = writing(tmp_path, laser := Laser(**forced))
    with pytest.raises(MachineError, match=message):
        optimize(env, Bayes(env.vocs))
    assert len(laser.trail) - 1 <= most_writes and laser.trail[-1].tolist() == START


def test_monitors_beside_an_objective_hold_the_orbit_within_its_abort_limit(tmp_path):
    monitors = {"names": ["X"], "unit": "mm", "reference": "present", "abort": 1.2}
    env = writing(tmp_path, laser := Laser(), readings=monitors, constraints=None)
    first = laser.energy
    assert optimize(env, Bayes(env.vocs)).state == "best" and laser.energy > 2 * first
    assert max(abs(3 * each[0]) for each in laser.trail) < 1.2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": {"channel": "E"}}, "needs direction"),
        ({"objective": {"channel": "E", "targets": {"X": 0}}}, "exactly one of"),
        ({"objective": {"targets": {"X": 0}, "direction": "max"}}, "direction has no effect beside targets"),
        ({"objective": {"targets": {"X": 0}, "weights": {"Z": 1}}}, "Unknown channel in objective.weights"),
        ({"objective": {"channel": "A", "direction": "max"}}, "A belongs to a knob"),
        ({"objective": None}, r"\[constraints\] belongs with an \[objective\]"),
        ({"constraints": {"DOSE": 4}}, "below = 4.0"),
        ({"constraints": {"DOSE": {}}}, "has no limit"),
        ({"constraints": {"DOSE": {"under": 4}}}, "Unknown key"),
        ({"constraints": {"DOSE": {"above": 4, "below": 3}}}, "cannot be both above 4 and below 3"),
        ({"losses": {"DOSE": 3}}, r"DOSE below 4 contradicts \[losses\]"),
        ({"charge": {"channel": "DOSE", "minimum": 5}}, r"contradicts \[charge\]"),
        (
            {"objective": {"channel": "DOSE", "direction": "max", "goal": 5}},
            "goal of 5 cannot be met with DOSE below 4",
        ),
        ({"context": {"channels": ["E"]}}, "it is no context"),
        ({"readings": {"names": ["X"], "unit": "mm", "reference": 0, "abort": 1, "goal": 1}}, "Leave its goal out"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        MachineEnv(describe(tmp_path, **changes), machine=Laser())


def test_what_is_made_for_the_other_job_is_refused(tmp_path):
    env = writing(tmp_path, Laser())
    for mistake, message in [
        (lambda: steersman.Agent("response", env), "Use bayes"),
        (lambda: steersman.Agent("bayes", "awake"), "For an orbit use response"),
        (
            lambda: env.check_policy(steersman.Agent("svd", "awake")),
            "trained on an orbit, but the file is for raising E",
        ),
        (lambda: measure(tmp_path / "m.toml", out=tmp_path / "r", write=True, machine=Laser()), "is of an orbit"),
    ]:
        with pytest.raises(UsageError, match=message):
            mistake()


def test_a_log_or_a_saved_agent_is_a_prior_on_a_machine_that_has_changed(tmp_path):
    env = writing(tmp_path, Laser())
    learn(agent := steersman.Agent("bayes", env), env)
    agent.save(tmp_path / "saved")
    eased = {"constraints": {"DOSE": {"below": 5}}, "knobs": {"low": -0.9}}
    for out, source, changes in ("log", "run/shots.csv", eased), ("agent", "saved", {}), ("cold", None, {}):
        laser = Laser(E=lambda laser: 0.5 * laser.energy)
        env = writing(tmp_path, laser, out, shots={"budget": 10}, **changes)
        new = steersman.Agent("bayes", env)
        learn(new.warm_start(tmp_path / source) if source else new, env)
        assert (laser.energy > 93) == bool(source)
    env = writing(tmp_path, Laser(), "other", objective={"channel": "E", "direction": "min"})
    with pytest.raises(UsageError, match=r"is of raising E, but .* of lowering E"):
        steersman.Agent("bayes", env).warm_start(tmp_path / "run/shots.csv")
    with pytest.raises(UsageError, match="other limits on A: low = -1 and high = 1"):
        steersman.load(tmp_path / "saved", writing(tmp_path, Laser(), "other", **eased))


class Listed:
    """A generator that asks for given points."""

    def __init__(self, vocs, *points):
        self.vocs, self.points, self.results, self.finalized = vocs, list(points), [], False

    def suggest(self, count):
        return [self.points[min(len(self.results), len(self.points)) - 1] | {"_id": len(self.results)}]

    def ingest(self, results):
        self.results += results

    def finalize(self):
        self.finalized = True


def test_a_generators_far_point_is_reached_in_steps_and_one_behind_a_wall_is_answered_from_there(tmp_path):
    env = writing(tmp_path, laser := Laser(wall=0.55, noise=0), shots={"budget": 14})
    blind = VOCS(variables=env.vocs.variables, objectives=env.vocs.objectives)
    optimize(env, generator := Listed(blind, {"A": 0.5, "B": 0.1}, {"A": 1.0, "B": 0.1}, {"A": 0.5, "B": 0.1}))
    start, top, beyond = generator.results[:3]
    assert ([start["A"], start["B"]], "_id" in start) == (START, False) and generator.finalized
    assert (top["E"], top["_id"]) == (pytest.approx(100), 1) and laser.trail[3] == pytest.approx(TOP)
    assert (beyond["A"], beyond["DOSE"]) == (1, pytest.approx(laser.dose([0.7]))) and beyond["E"] < start["E"]


@pytest.mark.parametrize(
    ("variables", "aim", "point", "error", "message"),
    [
        ({"A": [-2, 1]}, "MAXIMIZE", {}, UsageError, "bounds on A pass the machine's"),
        ({"C": [0, 1]}, "MAXIMIZE", {}, UsageError, "Unknown variable of the generator"),
        ({"A": [0, 1]}, "MINIMIZE", {}, UsageError, "must MAXIMIZE E"),
        ({"A": [0, 1]}, "MAXIMIZE", None, MachineError, "The generator failed in suggest"),
        ({"A": [0, 1]}, "MAXIMIZE", {"A": math.nan}, MachineError, "one point with finite values"),
    ],
)
def test_a_generator_that_does_not_fit_moves_nothing(tmp_path, variables, aim, point, error, message):
    with pytest.raises(error, match=message):
        optimize(writing(tmp_path, laser := Laser()), Listed(VOCS(variables=variables, objectives={"E": aim}), point))
    assert len(laser.trail) == 1


@pytest.mark.parametrize(
    "objective",
    [
        {"channel": "E", "direction": "max", "goal": 50},
        {"channel": "E", "direction": "min", "goal": 3},
        {"targets": {"X": 1, "Y": -2}, "goal": 0.1},
    ],
)
def test_the_command_reaches_the_goal_of_a_simulated_machine(tmp_path, monkeypatch, capsys, objective):
    monkeypatch.chdir(tmp_path)
    describe(
        tmp_path,
        machine={"system": "simulated", "state": "state.json"},
        objective=objective,
        losses={"BLM": 1},
        shots={"budget": 60},
    )
    status, printed = command("tune m.toml --agent bayes", capsys)
    assert (
        status == 0
        and "Proposed change" in printed
        and "(+0) B" not in printed
        and not (tmp_path / "state.json").exists()
    )
    status, printed = command("tune m.toml --agent bayes --write --out run", capsys)
    assert status == 0 and "is reached" in printed and "two standard errors" in printed
    assert command("restore run", capsys)[0] == 0 and json.loads((tmp_path / "state.json").read_text()) == {
        "A": 0,
        "B": 0,
    }


def test_bayes_resumes_exactly_and_exports_the_way_to_its_best_settings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    whole = steersman.Agent("bayes", "fel", loop="host").learn(45)
    steersman.Agent("bayes", "fel", loop="host").learn(17).save("half")
    for name, weights in steersman.load("half").learn(28).get_weights().items():
        np.testing.assert_array_equal(weights, whole.get_weights()[name])
    whole.save("whole")
    assert command("export whole", capsys)[0] == 0
    policy, settings = runpy.run_path("policy_numpy.py")["Policy"](), dict.fromkeys(("M1X", "M1Y", "M2X", "M2Y"), 0.2)
    for _ in range(8):
        settings = {
            name: settings[name] + move
            for name, move in policy.changes(policy.predict(policy.observation(settings))[0]).items()
        }
    miss = steersman.beam.fel.POINTING @ (np.array([*settings.values()]) - 0.5)
    assert math.exp(-miss @ miss / (2 * 0.04**2)) > 0.95


def test_a_policy_trained_on_the_fel_task_tunes_a_machine_with_its_knobs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    steersman.Agent("sac", "fel").learn(2000).save("trained")
    (tmp_path / "fermi.py").write_text(
        "import numpy as np\nfrom steersman.beam.fel import POINTING\n\n"
        "def shoot(settings):\n    miss = POINTING @ ((np.array([*settings.values()]) - [-2, 2, -2, 1]) / 12)\n"
        "    return {'E': float(np.exp(-miss @ miss / 0.0032))}\n"
    )
    knobs = {"names": ["M1X", "M1Y", "M2X", "M2Y"], "low": [-8, -4, -8, -5], "high": [4, 8, 4, 7], "step": 1}
    machine = {"system": "simulated", "function": "fermi:shoot", "state": "state.json"}
    (tmp_path / "state.json").write_text(json.dumps({"M1X": 0, "M1Y": 0, "M2X": 0, "M2Y": 0}))
    describe(tmp_path, machine=machine, knobs=knobs, constraints=None, objective=FILE["objective"] | {"goal": 0.9})
    assert command("tune m.toml --policy trained --write --out run", capsys)[0] == 0
    rows = rows_of(tmp_path / "run/shots.csv")
    assert float(rows[0]["objective"]) < 0.5 and len(rows) < 12 and numbers(rows[-1], "set").any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "generator",
    [
        "sequential:RCDSGenerator --set step=0.1",
        "bayesian:UpperConfidenceBoundGenerator --set max_travel_distances=[0.1,0.1] --set numerical_optimizer=grid",
    ],
)
def test_xopts_generators_run_behind_the_guard(tmp_path, monkeypatch, capsys, require, generator):
    require("xopt")
    monkeypatch.chdir(tmp_path)
    describe(tmp_path, machine={"system": "simulated", "best": 100, "first": 20}, shots={"budget": 25})
    assert command(f"tune m.toml --generator xopt.generators.{generator} --write --out run", capsys)[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["gain"]["after"] > 2 * 20
    assert (
        abs(np.diff([numbers(row, "set") for row in rows_of(tmp_path / "run/shots.csv")], axis=0)).max() <= 0.2 + 1e-9
    )
