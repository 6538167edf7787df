"""A restore long after its run, when the old settings may no longer carry the beam."""

import math

import numpy as np
import pytest
from machine import rig
from machine.rig import START, offsets, writing
from numpy.testing import assert_allclose, assert_array_equal

from steersman.machine import MachineError, restore

ABORT = 4
SMALL_STEPS = {"knobs": {"max_step": 0.05}, "readings": {"abort": ABORT}}


@pytest.fixture
def run(tmp_path, line):
    with writing(tmp_path, line, SMALL_STEPS) as env:
        env.reset()
        while not env.step((rig.IDEAL - line.points) / rig.STEP)[2]:
            pass
    line.writes.clear()
    return tmp_path / "run"


def steer_anew(line, monkeypatch, ideal):
    """The line has changed, and somebody has found its new settings by hand."""
    monkeypatch.setattr(rig, "IDEAL", np.array(ideal))
    for knob, value in enumerate(ideal):
        line.move(knob, value)
    line.clock.sleep(1)


def test_it_turns_back_before_the_orbit_passes_the_abort_limit(run, line, monkeypatch):
    steer_anew(line, monkeypatch, ideal := [0.9, 0.7, 1.8])
    monkeypatch.setattr(rig, "MATRIX", 2 * rig.MATRIX)
    with pytest.raises(MachineError, match=r"NOT restored.*past the abort limit.*back where the restore found them"):
        restore(run, machine=line)
    assert max(abs(offsets(write)).max() for write in line.writes) < ABORT
    assert_allclose(line.points, ideal)


def test_it_turns_back_before_the_losses_pass_their_limit(run, line):
    def loss(settings):
        return 12 * float(np.sum(offsets(settings) ** 2) / np.sum(offsets(START) ** 2)) ** 1.5

    line.before, tuned = lambda line, _: line.forced.update(BLM=loss(line.points)), line.points.copy()
    with pytest.raises(MachineError, match="loss monitor BLM past its limit"):
        restore(run, machine=line)
    assert 0 < max(map(loss, line.writes)) < 5
    assert_allclose(line.points, tuned)


@pytest.mark.parametrize(
    "forced",
    [{"Q": 0.0}, {"Q": 0.0, "M1": None, "BLM": math.nan}, dict.fromkeys(["Q", "M1", "M2", "M3", "BLM"])],
    ids=["no beam", "no beam and broken monitors", "all diagnostics off"],
)
def test_without_beam_it_goes_all_the_way(run, line, monkeypatch, forced):
    steer_anew(line, monkeypatch, [0.9, 0.7, 1.8])
    monkeypatch.setattr(rig, "MATRIX", 2 * rig.MATRIX)
    line.forced = forced
    restore(run, machine=line)
    assert_array_equal(line.points, START)


def test_one_dead_monitor_does_not_hold_it_up(run, line):
    line.unreachable = {"M2"}
    restore(run, machine=line)
    assert_array_equal(line.points, START)


def test_an_orbit_that_is_past_the_limit_already_may_come_back(run, line):
    for knob, value in enumerate([-1, -1, -0.5]):
        line.move(knob, value)
    line.clock.sleep(1)
    assert abs(offsets(line.points)).max() > ABORT
    restore(run, machine=line)
    assert_array_equal(line.points, START)


@pytest.mark.parametrize(
    ("forced", "message"),
    [({"BLM": math.nan}, "BLM reads nan"), (dict.fromkeys(["M1", "M2", "M3"]), "no monitor shows it")],
)
def test_with_beam_but_no_eyes_it_writes_nothing(run, line, forced, message):
    line.forced = forced
    with pytest.raises(MachineError, match=f"{message}.*Nothing was written"):
        restore(run, machine=line)
    assert line.writes == []
