"""What an operator sees in a terminal, and types there."""

import json
import os
import pty
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from machine.rig import rows_of, write_file
from rich.console import ConsoleDimensions

from steersman.cli.views import OrbitView
from steersman.machine.machine_file import read_description


def view_of(folder, count):
    names = [f"M{at}:{'XY'[at % 2]}" for at in range(count)]
    view = OrbitView(read_description(write_file(folder, readings={"names": names, "reference": 0})))

    def drawn(offsets, width=80, height=24):
        view.note(row := {f"observation:{name}": offset for name, offset in zip(names, offsets, strict=True)})
        return view.picture(row, ConsoleDimensions(width, height)).plain

    return drawn


@pytest.mark.parametrize("count", [1, 6, 24, 25, 244, 2000])
@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (80, 14)])
def test_any_number_of_monitors_fits_and_each_of_them_shows(tmp_path, count, width, height):
    drawn = view_of(tmp_path, count)
    for place in {0, count // 3, count - 1}:
        for sign in (1, -1):
            text = drawn(sign * (np.arange(count) == place) * 0.9, width, height)
            assert "█" in text and f"M{place}:" in text
            assert len(lines := text.splitlines()) < height - 2 and max(map(len, lines)) <= width


@pytest.mark.parametrize("count", [6, 244])
def test_the_scale_follows_the_orbit_down_and_up(tmp_path, count):
    drawn, shape = view_of(tmp_path, count), np.sin(np.arange(count) + 1)
    large, small, again = (drawn(size * shape).count("█") for size in (1.5, 0.0015, 15))
    assert large == small == again > count / 6


@pytest.mark.heavy
@pytest.mark.parametrize("last", ["k", "x"])
def test_a_feedback_is_paused_resumed_and_stopped_from_the_keyboard(tmp_path, last):
    shutil.copytree(Path(__file__).parents[2] / "docs/tutorials", tmp_path, dirs_exist_ok=True)
    line = "tune MACHINE.toml --agent svd --set matrix=line.tfs --write --feedback --out run"
    keyboard, terminal = pty.openpty()
    with (screen := tmp_path / "screen").open("w") as output:
        command = [sys.executable, "-u", "-m", "steersman", *line.split()]
        tuner = subprocess.Popen(command, cwd=tmp_path, stdin=terminal, stdout=output)

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert tuner.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)

    def shots():
        return log.read_bytes().count(b"\n") if (log := tmp_path / "run/shots.csv").exists() else 0

    try:
        wait_for(lambda: shots() > 20)
        os.write(keyboard, b"what?\n"), wait_for(lambda: "p pauses" in screen.read_text())
        os.write(keyboard, b"p\n"), wait_for(lambda: "Paused" in screen.read_text())
        paused = shots()
        time.sleep(0.5)
        assert shots() == paused
        os.write(keyboard, b"r\n"), wait_for(lambda: shots() > paused + 5)
        os.write(keyboard, f"{last}\n".encode())
        assert tuner.wait(120) == 0
    finally:
        tuner.kill(), os.close(keyboard), os.close(terminal)
    assert any(json.loads((tmp_path / "magnets.json").read_text()).values()) == (last == "k")
    assert [row["why"] for row in rows_of(tmp_path / "run/shots.csv")].count("resume") == 1
