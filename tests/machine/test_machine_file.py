import json
import sys

import numpy as np
import pytest
from machine.rig import MATRIX, STEP, write_file
from numpy.testing import assert_allclose

from steersman import UsageError
from steersman.machine import MachineEnv, MachineError, restore
from steersman.machine.fitting import check_devices
from steersman.machine.machine_file import read_description

SIMULATED = {"system": "simulated", "matrix": "R.csv"}


@pytest.fixture
def folder(tmp_path, clock):
    rows = [f"M{row + 1},{','.join(map(str, values))}" for row, values in enumerate(MATRIX)]
    (tmp_path / "R.csv").write_text("\n".join(["monitor (mm/mrad),K1,K2,K3", *reversed(rows)]))
    return tmp_path


def test_a_value_is_one_for_all_a_list_or_a_table_by_name(tmp_path):
    knobs = {"low": -3, "high": {"K3": 3, "K1": 1, "K2": 2}, "readback": {"K2": "Mag{2}I", "default": "{name}:I"}}
    found = read_description(write_file(tmp_path, knobs=knobs)).knobs
    assert (found.low.tolist(), found.high.tolist(), found.step.tolist()) == ([-3] * 3, [1, 2, 3], STEP.tolist())
    assert (found.channels, found.readbacks) == (("K1:SET", "K2:SET", "K3:SET"), ("K1:I", "Mag{2}I", "K3:I"))


def test_a_masked_monitor_needs_no_sound_values(tmp_path):
    dead = {"reference": [1, float("nan"), 3], "weight": [2, 0, 4], "abort": {"M3": 6, "M1": 5}, "masked": ["M2"]}
    found = read_description(write_file(tmp_path, readings={**dead, "channel": ["A", "", "C"]})).readings
    assert (found.reference.tolist(), found.weight.tolist(), found.abort.tolist()) == ([1, 3], [2, 4], [5, 6])
    assert found.channels == ("A", "C")


def test_the_goal_stays_in_the_monitors_unit_whatever_the_weights(tmp_path, line):
    with MachineEnv(write_file(tmp_path, readings={"weight": 0.01}), machine=line) as env:
        observation, info = env.reset()
    assert_allclose(observation, [-0.01, -0.017, 0.009], atol=1e-6)
    assert (info["rms"], info["is_success"]) == (pytest.approx((4.7 / 3) ** 0.5), False)


def test_a_file_from_windows_reads_the_same(tmp_path):
    clean = read_description(path := write_file(tmp_path))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_description(path).contents == clean.contents


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"knob": {}}, "Unknown table 'knob'. Did you mean 'knobs'"),
        ({"knobs": {"max_stp": 0.1}}, "Did you mean 'max_step'"),
        *(({"knobs": {key: None}}, f"needs {key}") for key in ("low", "high", "step", "tolerance", "readback", "unit")),
        *(({"readings": {key: None}}, f"needs {key}") for key in ("reference", "goal", "abort", "unit")),
        ({"shots": {"settle": None}}, "needs settle"),
        ({"feedback": {"dead_band": 0.2}}, "dead_band, 0.2, would let the orbit pass the goal of 0.1"),
        ({"feedback": {"logs_kept": 0}}, "feedback.logs_kept cannot be 0"),
        ({"knobs": {"high": float("inf")}}, "knobs.high cannot be inf"),
        ({"knobs": {"step": float("nan")}}, "knobs.step cannot be nan"),
        ({"knobs": {"step": "0,3"}}, "knobs.step cannot be '0,3'"),
        ({"knobs": {"step": True}}, "knobs.step cannot be True"),
        ({"knobs": {"low": [0, 0]}}, "2 values for 3 names"),
        ({"knobs": {"low": {"K1": 0}}}, "no value for K2"),
        ({"knobs": {"low": {"K11": 0, "default": -1}}}, "Did you mean 'K1'"),
        ({"knobs": {"low": {"K": {"1": 0}}}}, "in quotes"),
        ({"knobs": {"low": [-1, 0.75, 0]}}, "K2, low must lie below high"),
        ({"knobs": {"max_step": 0.3}}, "K2, max_step must not exceed step"),
        ({"knobs": {"tolerance": 0.1}}, "K2, tolerance must be under half"),
        ({"knobs": {"missteer": 0.3}}, "K2, missteer must not exceed"),
        ({"knobs": {"high": 1e20}}, "a millionth"),
        ({"knobs": {"names": ["K1", "K2", "K1 "]}}, "'K1' more than once"),
        ({"knobs": {"names": []}}, "is empty"),
        ({"knobs": {"names": ["K1", "K2", "K\n3"]}}, "knobs.names cannot be"),
        ({"knobs": {"channel": "SET"}}, "'SET' more than once"),
        ({"readings": {"masked": ["M22"]}}, "Did you mean 'M2'"),
        ({"readings": {"masked": ["M1", "M2", "M3"]}}, "Every monitor is masked"),
        ({"readings": {"plane": "H"}}, "readings.plane cannot be 'H': input should be 'x' or 'y'"),
        ({"readings": {"weight": 0}}, "readings.weight cannot be 0.*masked"),
        ({"charge": {"minimum": None}}, "needs minimum"),
        ({"losses": {"BLM": {"1": 5}}}, '"BLM.1" = 5.0'),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, changes, message):
    with pytest.raises(UsageError, match=f"MACHINE.toml: .*{message}"):
        read_description(write_file(tmp_path, **changes))


@pytest.mark.parametrize(
    ("machine", "error", "message"),
    [
        ({"system": "epic"}, UsageError, "Did you mean 'epics'"),
        ({"system": "simulated"}, UsageError, "missing a required .*argument: 'matrix'"),
        ({**SIMULATED, "nois": 1}, UsageError, "unexpected keyword argument 'nois'"),
        ({**SIMULATED, "noise": -1}, UsageError, "machine.noise cannot be -1"),
        ({**SIMULATED, "optics": {"monitors": "M[12]"}}, UsageError, "R.csv has no monitor M3, only M2, M1"),
        ({"system": "no_such_module:connect"}, UsageError, "No module named"),
        ({"system": "pathlib:Path"}, UsageError, "needs the methods get"),
        ({"system": "json:loads", "s": ""}, MachineError, "Cannot reach the machine"),
    ],
)
def test_a_machine_that_cannot_be_made_is_explained(folder, monkeypatch, machine, error, message):
    monkeypatch.setattr("sys.path", [*sys.path])
    with pytest.raises(error, match=message), MachineEnv(write_file(folder, machine=machine)):
        pass


def test_the_simulated_machine_follows_its_matrix_by_name_and_keeps_its_settings(folder):
    file = write_file(folder, machine={**SIMULATED, "noise": 1e-6, "orbit": 2.0, "state": "magnets.json"})
    with MachineEnv(file, out=folder / "run", write=True) as env:
        first, info = env.reset()
        action = -np.linalg.solve(MATRIX, first) / STEP / 100
        assert_allclose(env.step(action)[0], 0.99 * first, atol=1e-5)
    assert info["rms"] == pytest.approx(2, abs=1e-5)
    assert_allclose([now for now, _ in restore(folder / "run").values()], action * STEP)
    assert json.loads((folder / "magnets.json").read_text()) == {"K1": 0, "K2": 0, "K3": 0}


def test_the_simulated_machine_has_wrong_gains_and_offsets_on_request(folder):
    file = write_file(folder, machine={**SIMULATED, "noise": 1e-6, "orbit": 0, "gain_error": 0.3, "offset": 0.5})
    with MachineEnv(file, out=folder / "run", write=True) as env:
        first, _ = env.reset()
        gains = (env.step([1, 0, 0])[0] - first) / (0.4 * MATRIX[:, 0])
    assert 0.01 < abs(first).max() < 2 and 0.01 < abs(np.log(gains)).max() < 1.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"knobs": ("K2", "K1", "K3")}, "another order. List them as K2, K1, K3"),
        ({"readings": ("M1", "M2", "M3", "M4")}, "needs M4 among the readings"),
        ({"readings": ("M1", "M2")}, "trained without the readings M3"),
        ({"knob_unit": "A"}, "knobs in A, not mrad"),
        ({"knob_unit": "mm"}, "knobs in mm, not mrad"),
        ({"knob_unit": "urad", "step": (300,) * 3}, r"step = 0.3 under \[knobs\], since its knobs are in urad"),
        ({"reading_unit": "cm"}, r"weight = 0.1 under \[readings\], since its readings are in cm"),
        ({"step": (0.4, 0.3, 0.5), "reading_scale": (1, 1, 10)}, r"step = \[0.4, 0.3, 0.5\].*weight = \[1, 1, 10\]"),
    ],
)
def test_a_policy_for_other_devices_is_refused(tmp_path, line, changes, message):
    env = MachineEnv(write_file(tmp_path), machine=line)
    check_devices(env.devices._replace(reference=(0, 0, 0), step=tuple(np.float32(STEP))), env.description)
    same = {"knob_unit": "µrad", "step": (400, 200, 500), "reading_unit": "cm", "reading_scale": (10, 10, 10)}
    check_devices(env.devices._replace(**same), env.description)
    with pytest.raises(UsageError, match=message):
        check_devices(env.devices._replace(**changes), env.description)
