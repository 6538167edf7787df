"""`bayes` in Xopt's registry, and in Badger's window."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from machine.badger_plugins import write_plugins, write_settings

from steersman import UsageError

pytestmark = pytest.mark.heavy


@pytest.fixture
def generator(require):
    require("xopt")
    from steersman.search.for_xopt import BayesGenerator

    return BayesGenerator(vocs={"variables": {"x": [0, 10]}, "objectives": {"y": "MINIMIZE"}})


def shots(places, live):
    return pd.DataFrame({"x": places, "y": (np.array(places) - 4) ** 2 + 1, "live": live})


def test_the_window_runs_it_in_a_spawned_process(tmp_path, require):
    with mock.patch.dict(os.environ):  # which importing Badger changes
        require("badger")
    write_settings(tmp_path / "home", write_plugins(tmp_path / "plugins"))
    variables = os.environ | {"HOME": str(tmp_path / "home"), "QT_QPA_PLATFORM": "offscreen"}
    command = [sys.executable, Path(__file__).with_name("badger_operator.py")]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    data = json.loads(done.stdout.splitlines()[-1])
    places = np.array([data["A:BCTRL"], data["B:BCTRL"]])
    assert places.shape == (2, 25) and abs(np.diff(places)).max() <= 0.05 * 2 + 1e-9
    assert data["pulse"][0] < 0.61 and max(data["pulse"]) > 0.95  # exp(-4 (0.3² + 0.2²)) at first, and 1 at best


def test_loaded_data_shows_the_way_but_not_where_the_machine_is(generator):
    generator.set_data(shots([2.0, 3, 3.5, 4, 4.5, 5, 6, 9], live=0))
    with pytest.raises(UsageError, match="initial points"):
        generator.generate(1)
    generator.add_data(shots([6.0], live=1))
    assert 5 - 1e-9 <= generator.generate(1)[0]["x"] < 5.5


def test_a_range_that_is_narrowed_later_is_kept(generator):
    generator.add_data(shots([9.0, 8, 7], live=1))
    assert generator.generate(1)[0]["x"] < 6.9
    generator.vocs.variables = {"x": [6.9, 10]}
    assert 6.9 <= generator.generate(1)[0]["x"] <= 7.31
