"""What the live page is told, without a server."""

import json
import math
import sys
import tracemalloc

import numpy as np
import pytest
from machine.rig import writing

from steersman.errors import UsageError
from steersman.machine.panel import Panel
from steersman.machine.panel.history import History, Point
from steersman.machine.panel.scene import Scene


def history_of(values):
    history = History()
    for shot, value in enumerate(values, 1):
        history.add(Point(shot, float(shot), value, math.nan, math.nan, 0))
    return history


def test_a_short_history_is_kept_shot_by_shot():
    history = history_of([3, math.nan, 1])
    assert history.whole is None
    np.testing.assert_equal(history.recent["value"], [3, math.nan, 1])


def test_a_long_history_is_thinned_evenly_and_keeps_its_extremes():
    values = np.random.default_rng(0).normal(size=6400)
    whole, spans = history_of(values).whole, values.reshape(400, 16)
    expected = {"time": np.arange(16, 6401, 16), "least": spans.min(1), "most": spans.max(1), "mean": spans.mean(1)}
    for key, column in expected.items():
        assert whole[key] == pytest.approx(column)


def test_memory_and_frames_stay_flat(tmp_path, line):
    rows = []
    with writing(tmp_path, line, on_shot=rows.append) as env:
        env.reset()
    scene, sizes = Scene(env), []
    tracemalloc.start()
    try:
        for shot in range(1, 12_801):
            scene.note(rows[0] | {"shot": shot, "problem": f"Bad {shot % 7}" * (shot % 2)})
            scene.catch_up()
            if shot in (1600, 12_800):  # when the spans are full
                sizes.append((tracemalloc.get_traced_memory()[0], len(scene.frame())))
    finally:
        tracemalloc.stop()
    assert (np.divide(sizes[1], sizes[0]) < 1.3).all()


def test_a_run_that_could_not_begin_tells_why(tmp_path, line):
    scene = Scene(writing(tmp_path, line))
    assert json.loads(scene.frame())["frame"]["ending"] is None
    scene.close(UsageError("Another run has K1."))
    assert json.loads(scene.frame())["frame"]["ending"]["reason"] == "Another run has K1."


def test_a_missing_extra_is_named_before_anything_runs(tmp_path, line, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(UsageError, match=r"needs aiohttp.*\[panel\]"):
        Panel(writing(tmp_path, line))
    with pytest.raises(UsageError, match="shows a MachineEnv"):
        Panel("MACHINE.toml")
