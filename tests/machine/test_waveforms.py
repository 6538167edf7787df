"""Monitors that are elements of a waveform, on a machine of the user's own."""

import math

import numpy as np
import pytest
from machine.rig import BEST, MATRIX, MONITORS, START, Line, offsets, play, write_file, writing
from numpy.testing import assert_allclose, assert_array_equal

from steersman import UsageError
from steersman.machine import MachineEnv, MachineError, Reading
from steersman.machine.link import Link, Twofold
from steersman.machine.machine_file import read_description
from steersman.machine.systems import knob_addresses
from steersman.machine.systems.indexed import Indexed

WAVEFORM = {"readings": {"channel": "X[{index}]"}}


class Ring(Line):
    """X holds the first `length` monitors."""

    length, asked = 3, ()

    def read(self):
        values = super().read()
        return values | {
            "X": Reading(np.array([values[name].value for name in MONITORS[: self.length]]), values["M1"][1])
        }

    def get(self, channels):
        self.asked = [*self.asked, channels]
        return super().get(channels)


def channels(folder, pattern, **more):
    return read_description(write_file(folder, readings={"channel": pattern, **more})).readings.channels


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("X[{index}]", "X[{0}] X[{1}] X[{2}]"),
        ("XY[{2 * index + 1}]", "XY[{1}] XY[{3}] XY[{5}]"),
        (["X[{index}]", "Y[{index-1}]", "Y[{index-1}]"], "X[{0}] Y[{0}] Y[{1}]"),
        ({"M2": "OTHER", "default": "X[{index}]"}, "X[{0}] OTHER X[{2}]"),
        (["X[{7}]", "X.[3]", "{name}[2]"], "X[{7}] X.[3] M3[2]"),
    ],
)
def test_the_index_is_the_place_among_the_names(tmp_path, pattern, expected):
    assert channels(tmp_path, pattern) == tuple(expected.split())


def test_a_masked_monitor_keeps_its_element(tmp_path, clock):
    file = write_file(tmp_path, readings={"channel": "X[{index}]", "masked": ["M2"]})
    with MachineEnv(file, machine=Ring(clock)) as env:
        assert_allclose(env.reset()[0], [-1, 0.9], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"readings": {"channel": "X"}}, r"'X' more than once.*\[\{index\}\] after a waveform"),
        ({"readings": {"channel": "X[{index-1}]"}}, "gives element -1 where index is 0"),
        ({"readings": {"channel": "BPM{index}:X"}}, "names no element"),
        ({"readings": {"channel": "X[{index/2}]"}}, "names no element"),
        ({"knobs": {"channel": "KICKS[{index}]"}}, "cannot be written without the others"),
    ],
)
def test_a_mistaken_pattern_is_named(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        read_description(write_file(tmp_path, **changes))


def test_a_run_asks_for_the_waveform_once_in_each_call(tmp_path, clock):
    play(writing(tmp_path, ring := Ring(clock), WAVEFORM), seen := [])
    assert_allclose(seen[0][0], offsets(BEST), atol=1e-3)
    assert {tuple(asked) for asked in ring.asked if "BLM" in asked} == {("X", "BLM", "Q")}


def test_a_waveform_stays_one_read_when_another_channel_fails(clock):
    (ring := Ring(clock)).unreachable = {"BLM"}
    values, _ = Link(Indexed(ring), [], lambda: None).get_any(["X[{2}]", "BLM", "X[{0}]"])
    assert_allclose(values, [1.9, math.nan, -0.5], atol=1e-6)
    assert ring.asked == [["X", "BLM"], ["X"], ["BLM"]]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (["X[{0}]", "X[{3}]", "X[{2}]"], "X holds 3 values, so it has no element 3"),
        (["M1", "X", "M3"], r"X holds 3 values, not one.*X\[\{index\}\]"),
    ],
)
def test_a_wrong_length_stops_the_run_before_it_moves_and_masks_nothing(tmp_path, clock, pattern, message):
    with pytest.raises(MachineError, match=message):
        play(writing(tmp_path, ring := Ring(clock), {"readings": {"channel": pattern, "maskable": 0.5}}), [])
    assert ring.writes == []


def test_a_waveform_that_shrinks_is_a_fault_and_the_knobs_go_back(tmp_path, clock):
    (ring := Ring(clock)).before = lambda ring, _: ring.writes and setattr(ring, "length", 2)
    with pytest.raises(MachineError, match="has no element 2"):
        play(writing(tmp_path, ring, WAVEFORM), [])
    assert len(ring.writes) > 1
    assert_array_equal(ring.points, START)


def test_the_same_file_serves_a_rehearsal(tmp_path, clock):
    rows = [f"{name},{','.join(map(str, values))}" for name, values in zip(MONITORS, MATRIX, strict=True)]
    (tmp_path / "R.csv").write_text("\n".join(["monitor (mm/mrad),K1,K2,K3", *rows]))
    machine = {"system": "simulated", "matrix": "R.csv", "orbit": 2.0, "noise": 1e-6}
    with MachineEnv(write_file(tmp_path, machine=machine, **WAVEFORM)) as env:
        assert env.reset()[1]["rms"] == pytest.approx(2, abs=1e-4)


def test_one_name_gives_the_set_value_as_a_set_point_and_else_the_measured_one():
    class Supplies:
        def get(self, channels):
            return dict.fromkeys(channels, Twofold(1.0, Reading(2.0, 3.0)))

    link = Link(Indexed(Supplies()), ["A"], lambda: None)
    assert link.get(["A", "B", "A"])[0].tolist() == [1, 2, 2]


def test_a_tango_knob_is_claimed_whatever_its_case_and_host(tmp_path):
    names = ["SR/PS/1/Current", "tango://Host:10000/sr/ps/2/current", "host:10000/sr/ps/3/Current#dbase=no"]
    found = read_description(write_file(tmp_path, machine={"system": "tango"}, knobs={"channel": names}))
    assert knob_addresses(found) == {f"sr/ps/{number}/current" for number in (1, 2, 3)}
