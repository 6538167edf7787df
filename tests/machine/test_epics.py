"""Real Channel Access, with both ends in a network namespace that has only loopback. Nothing here imports caproto."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from machine import channel_access
from machine.channel_access import LINE, channel
from machine.rig import numbers, rows_of

import steersman

pytestmark = pytest.mark.heavy

FILE = {
    "machine": {"system": "epics", "timeout": 10},
    "knobs": {
        "names": LINE.correctors,
        "unit": "urad",
        "channel": [channel(name, "SET") for name in LINE.correctors],
        "readback": [channel(name, "GET") for name in LINE.correctors],
        **{"low": -1500, "high": 1500, "step": 300, "tolerance": 2, "missteer": 100},
    },
    "readings": {
        "names": LINE.monitors,
        "unit": "cm",
        "channel": [channel(name, "X") for name in LINE.monitors],
        **{"reference": 0, "goal": 0.1, "abort": 3},
    },
    "shots": {"budget": 60, "settle": 0.05},
    "charge": {"channel": "BEAM:Q", "minimum": 0.5},
}


class Beamline:
    def __init__(self, folder):
        self.folder = folder
        self.script = [sys.executable, channel_access.__file__, str(Path("/proc/self/ns/net").readlink())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.ioc = subprocess.Popen(["unshare", "--net", *self.script, "ioc"], **pipes)
        self.inside = ["nsenter", "--net", "--target", str(int(self.ioc.stdout.readline())), *self.script]

    def ask(self):
        print(file=self.ioc.stdin, flush=True)
        return json.loads(self.ioc.stdout.readline())

    def run(self, *arguments):
        return subprocess.run([*self.inside, *arguments], cwd=self.folder, timeout=600, check=False).returncode

    def start(self, line):
        return subprocess.Popen([*self.inside, "steersman", *line.split()], cwd=self.folder)


@pytest.fixture
def beamline(tmp_path, missing):
    if not importlib.util.find_spec("caproto"):
        missing("caproto is not installed; `make test-all` installs it")
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or os.geteuid():
        missing("a network namespace needs root, util-linux and iproute2")
    (tmp_path / "awake.toml").write_text(tomli_w.dumps(FILE))
    with (line := Beamline(tmp_path)).ioc:
        yield line


@pytest.mark.parametrize("who", ["--agent response", "--policy trained"])
def test_the_awake_line_is_corrected_over_channel_access(beamline, tmp_path, who):
    if "trained" in who:
        steersman.Agent("per-naf2", "awake", seed=100).learn(600).save(tmp_path / "trained")
    _, before = beamline.ask()
    assert beamline.run("steersman", *f"tune awake.toml {who} --out run --write".split()) == 0
    (points, after), rows = beamline.ask(), rows_of(tmp_path / "run/shots.csv")
    print(f"{who}: true RMS {before:.3f} to {after:.3f} cm in {len(rows)} shots")
    assert before > 0.4 and after < 0.11 and numbers(rows[-1], "set").tolist() == points
    for row in (row for row in rows if row["valid"] == "1"):  # each shows the orbit after its move
        true = LINE.values @ (numbers(row, "set") - channel_access.IDEAL)
        assert abs(numbers(row, "reading") - true).max() < 0.03


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_tuner_leaves_the_line_restored_or_restorable(beamline, tmp_path, number):
    with beamline.start("tune awake.toml --agent response --out run --write --missteer") as tuner:
        while tuner.poll() is None and len(rows_of(tmp_path / "run/writes.csv")) < 4:
            time.sleep(0.1)
        tuner.send_signal(number)
    assert tuner.returncode == (143 if number == signal.SIGTERM else -9)
    if number == signal.SIGKILL:
        assert np.any(beamline.ask()[0])
        assert beamline.run("steersman", "restore", "run") == 0
    assert beamline.ask()[0] == [0] * 10 and len(rows_of(tmp_path / "run/shots.csv")) >= 4


ODDITIES = """
import math, os, signal, pytest
from steersman.machine.epics import Epics

epics, knob = Epics(timeout=3), channel(LINE.correctors[0], "SET")
found = epics.get(["BROKEN", "NEVER_SET"])
assert math.isnan(found["BROKEN"].value) and found["NEVER_SET"].value == 1
for call, message in [
    (lambda: epics.get(["ARRAY"]), "holds 2 values"),
    (lambda: epics.set({"REFUSING": 1}), "REFUSING refused"),
    (lambda: epics.set({knob: 1, "READ_ONLY": 1}), "no write access to READ_ONLY"),
    (lambda: epics.set({knob: 1, "ABSENT": 1}), "no connection to ABSENT"),
]:
    with pytest.raises(Exception, match=message):
        call()
assert epics.get([knob])[knob].value == 0  # no step was half made
os.kill(IOC, signal.SIGKILL)
with pytest.raises(OSError):
    epics.get([knob])
"""


def test_refusals_alarms_and_a_dead_server_do_not_pass_as_success(beamline):
    assert beamline.run("eval", ODDITIES.replace("IOC", str(beamline.ioc.pid))) == 0
