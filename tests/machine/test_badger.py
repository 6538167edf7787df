"""Environments that Badger's own factory loads. The orbit is flat and the pulse largest at A = 0.3, B = -0.2."""

import contextlib
import csv
import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import tomli_w
from machine.badger_plugins import write_plugins, write_settings

import steersman
from steersman import UsageError
from steersman.machine import MachineEnv, MachineError, Stopped, restore
from steersman.machine.systems.badger import Badger

pytestmark = pytest.mark.heavy
START, BEST = {"A:BCTRL": 0, "B:BCTRL": 0}, {"A:BCTRL": 0.3, "B:BCTRL": -0.2}
ALONE, APART = "{name}:BCTRL", "{name}:BACT"
WAVEFORMS = {"readings": {"channel": "orbit[{index}]"}, "losses": {"loss": None, "losses[{2}]": 5, "losses[{0}]": 5}}
both_ways = pytest.mark.parametrize("readback", [ALONE, APART], ids=["variable alone", "by the interface"])


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    """Badger keeps one folder of plug-ins for the life of a process."""
    return write_plugins(tmp_path_factory.mktemp("plugins"))


@pytest.fixture
def file(plugins, tmp_path):
    def write(readback=ALONE, **changes):
        knobs = {"names": ["A", "B"], "unit": "kG", "channel": ALONE, "readback": readback, "low": -1, "high": 1}
        tables = {
            "machine": {"system": "badger", "environment": "linac", "plugins": os.path.relpath(plugins, tmp_path)},
            "knobs": knobs | {"step": 0.1, "tolerance": 0.002},
            "readings": {"names": ["x1", "x2"], "unit": "mm", "reference": 0, "goal": 0.05, "abort": 8},
            "shots": {"budget": 30, "settle": 0, "timeout": 0.5},
            "charge": {"channel": "charge", "minimum": 100, "timeout": 2},
            "losses": {"loss": 5},
        }
        for title, change in changes.items():
            tables[title] = change and {k: v for k, v in (tables.get(title, {}) | change).items() if v is not None}
        (path := tmp_path / "linac.toml").write_text(tomli_w.dumps({k: v for k, v in tables.items() if v}))
        return path

    return write


@pytest.fixture
def line(file, tmp_path, require):
    with mock.patch.dict(os.environ, HOME=str(tmp_path / "home")):  # importing Badger sets variables too
        require("badger.errors")
        with MachineEnv(file()):
            line = sys.modules["interfaces.line"].LINE
        line.reset()
        yield line
        line.reset()


def writing(path, **options):
    return MachineEnv(path, write=True, out=path.parent / "run", **options)


def learn(name, env):
    agent = steersman.Agent(name, env)
    with env, contextlib.suppress(Stopped):
        agent.learn(100)


def stepped(env, steps=2):
    env.reset()
    for _ in range(steps):
        env.step([1, -1])


@both_ways
def test_response_steers_through_noise_and_overshoot_with_one_measurement_for_a_shot(line, file, readback):
    line.ringing = 0.05
    learn("response", env := writing(file(readback, shots={"budget": 60})))
    assert line.set_points == pytest.approx(BEST, abs=0.02)
    assert [names for names in line.measured if names != ["charge"]] == env.result.shots * [
        ["charge", "loss", "x1", "x2"]
    ]
    assert line.measured.count(["charge"]) <= env.result.shots and "reset" not in line.written


def test_bayes_raises_a_formula_of_observables(line, file):
    objective = {"channel": "`pulse` / `charge`", "direction": "max"}
    learn("bayes", writing(file(readings=None, objective=objective)))
    assert line.set_points == pytest.approx(BEST, abs=0.06)


@both_ways
def test_an_overshoot_that_outlasts_the_look_after_a_write_is_no_change_by_somebody_else(line, file, readback):
    line.ringing = 0.3
    with writing(file(readback, shots={"settle": 0.1})) as env:
        stepped(env)
    assert env.result.state == "best" and line.set_points["A:BCTRL"] > 0.1


@both_ways
@pytest.mark.filterwarnings("ignore:The machine is NOT restored")
def test_a_change_by_somebody_else_stops_all_writing(line, file, readback):
    with pytest.raises(MachineError, match="Somebody else has changed B"), writing(file(readback)) as env:
        stepped(env)
        line.set_points["B:BCTRL"] += 0.01
        writes = len(line.written)
        env.step([1, -1])
    assert len(line.written) == writes


@both_ways
def test_a_magnet_that_does_not_follow_is_a_fault(line, file, readback):
    line.stuck["B"] = 0.0
    with pytest.raises(MachineError, match=r"not settled.*B is set to"), writing(file(readback)) as env:
        stepped(env)
    assert line.written and line.set_points == pytest.approx(START, abs=0.001)


@pytest.mark.parametrize(
    ("calls", "problems", "changes"), [(1, [], {}), (5, ["No beam."], {}), (5, ["No beam."], WAVEFORMS)]
)
def test_a_run_waits_for_the_permit_and_writes_nothing_meanwhile(line, file, tmp_path, calls, problems, changes):
    writes = []

    def trip():  # from the shot after the first write
        line.permit = not 2 <= len(line.measured) < 2 + calls
        writes.extend([len(line.written)] * (not line.permit))

    line.before_measuring = trip
    with writing(file(**changes)) as env:
        stepped(env)
    with (tmp_path / "run/shots.csv").open() as log:
        first, *rows = csv.DictReader(log)
    assert [float(first[f"reading:{name}"]) for name in ("x1", "x2")] == pytest.approx([-1.2, 0.4], abs=0.01)
    assert [row["problem"] for row in rows if row["problem"]] == problems
    assert writes == calls * [1] and env.result.state == "best"


@pytest.mark.parametrize(
    ("changes", "fault", "message"),
    [
        ({"charge": {"timeout": 0.1}}, {"permit": False}, "No beam for 0.1 s"),
        ({"charge": None}, {"permit": False}, r"refused to measure.*give \[charge\]"),
        ({}, {"broken": {"x2"}}, "refused to measure"),
    ],
    ids=["no beam", "no way to tell", "a detector"],
)
def test_a_refusal_to_measure_restores_and_names_its_cause(line, file, changes, fault, message):
    with pytest.raises(MachineError, match=message), writing(file(**changes)) as env:
        stepped(env)
        vars(line).update(fault)
        env.step([1, -1])
    assert env.result.state == "initial" and line.set_points == pytest.approx(START, abs=0.001)


@both_ways
@pytest.mark.parametrize("changes", [{}, {"charge": None}], ids=["charge", "no charge"])
def test_a_finished_run_is_undone_without_beam(line, file, tmp_path, readback, changes):
    with writing(file(readback, **changes)) as env:
        stepped(env, 3)
    assert line.set_points["A:BCTRL"] > 0.15
    line.permit = False
    restore(tmp_path / "run")
    assert line.set_points == pytest.approx(START, abs=0.001 if readback == ALONE else 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"machine": {"environment": "linak"}}, "Did you mean 'linac'"),
        ({"machine": {"environment": 3}}, "a plug-in's name"),
        ({"machine": {"plugins": "nowhere"}}, "no folder environments"),
        ({"machine": {"plugins": "other"}}, "in a new process"),
        ({"machine": {"plugins": None}}, "settings name no folder"),
        ({"machine": {"parameters": {"gian": 2}}}, "Did you mean 'gain'"),
        ({"machine": {"parameters": {"gain": "high"}}}, "refuses its parameter gain"),
        ({"machine": {"parameters": {"gain": 2}}, "readback": APART}, "but its interface has"),
        ({"knobs": {"channel": "{name}:CTRL"}}, "Did you mean 'A:BCTRL'"),
        ({"knobs": {"high": 1.5}}, '"A" = 1, "B" = 1'),
        ({"losses": {"lost": 1}}, "Did you mean 'loss'"),
    ],
)
def test_a_mistake_is_named_before_anything_moves(line, file, tmp_path, changes, message):
    (tmp_path / "other/environments").mkdir(parents=True)
    line.set_points["A:BCTRL"] = 0.4
    with pytest.raises(UsageError, match=message), writing(file(**changes)) as env:
        stepped(env)
    assert line.written == []


def test_an_environment_may_be_an_object(line, file):
    interface = sys.modules["interfaces.line"].Interface()
    environment, path = sys.modules["environments.linac"].Environment(interface=interface), file(machine=None)
    with writing(path, machine=Badger(path, environment=environment)) as env:
        stepped(env, 3)
    assert line.set_points["A:BCTRL"] > 0.15
    with pytest.raises(UsageError, match="Leave them out"):
        Badger(path, environment=environment, parameters={"gain": 2})


def test_the_interfaces_log_does_not_grow(line, file, plugins):
    machine = Badger(file(), environment="linac", plugins=str(plugins))
    for _ in range(50):
        machine.get(["x1"])
    assert len(machine._interface._logs) == 1


def test_the_command_goes_by_badgers_settings_and_survives_its_dialog(file, plugins, tmp_path, require):
    with mock.patch.dict(os.environ):
        require("badger")
    settings = write_settings(tmp_path / "home", plugins)
    before, path = settings.read_bytes(), file(machine={"plugins": None, "parameters": {"dialog_at": 5}})
    screenless = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and "QT_" not in key}
    command = [sys.executable, "-m", "steersman", "tune", path, "--agent", "response", "--write", "--out", "run"]
    done = subprocess.run(
        command, cwd=tmp_path, env=screenless | {"HOME": str(tmp_path / "home")}, capture_output=True, text=True
    )
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    assert summary["state"] == "initial" and "The camera is gone" in summary["error"], done.stderr
    assert settings.read_bytes() == before
