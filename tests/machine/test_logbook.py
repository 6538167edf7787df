"""The report on a run, on a line whose orbit at any settings is known."""

import base64
import contextlib
import datetime
import html
import json
import math
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from machine.rig import BEST, START, offsets, play, rows_of, write_file, writing

from steersman import UsageError
from steersman.cli import main
from steersman.machine import MachineEnv, MachineError, Stopped, measure, restore
from steersman.machine.folder import Folder
from steersman.machine.logbook import timeline, words
from steersman.machine.logbook.picture import run_figure
from steersman.machine.logbook.record import Record
from steersman.machine.logbook.report import page_of, write_report

STORED = Path(__file__).parents[1] / "stored" / "0.1" / "tuning"
NOON = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
# At START the offsets are (−1, −1.7, 0.9), and at BEST (−0.2, −0.7, 0.2).
BEFORE, AFTER = "1.25 mm before", "0.436 mm after"


@pytest.fixture
def run(tmp_path, line):
    play(writing(tmp_path, line), [])
    time.sleep(0.002)  # the logs count milliseconds
    return tmp_path / "run"


def read(folder):
    return Record(Folder(folder))


def page(folder, draws=False):
    """Its text."""
    body = page_of(write_report(folder) if draws else read(folder), None).partition("</style>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def drawn(record, heading):
    """The lines in a panel, by the first word of their labels."""
    (axes,) = (each for each in run_figure(record).axes if each.get_title("left").startswith(heading))
    return {line.get_label().split()[0].strip(","): line.get_ydata() for line in axes.lines}


def stamp(seconds):
    return (NOON + datetime.timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


def made_up(folder, file, shots, **summary):
    """A run's folder. Each shot is its number, its RMS or None, its settings and its readings, a second apart."""
    folder.mkdir(exist_ok=True)
    knobs, monitors = file["knobs"]["names"], file["readings"]["names"]
    (folder / "machine.toml").write_text(tomli_w.dumps(file), "utf-8")
    settings = [dict(zip(knobs, shots[at][2], strict=True)) for at in (0, -1)]
    record = {"format": 1, "time": stamp(0), "machine_file": "/gone/ring.toml", "settings": settings[0]}
    (folder / "initial.json").write_text(json.dumps(record))
    header = ["shot", "time", "why", "valid", "problem", "rms"]
    header += [*(f"set:{name}" for name in knobs), *(f"reading:{name}" for name in monitors if name != "OFF")]
    rows = [
        [number, stamp(number), "hold", int(rms is not None), "" if rms else "No beam.", rms, *points, *readings]
        for number, rms, points, readings in shots
    ]
    pd.DataFrame(rows, columns=header).to_csv(folder / "shots.csv", index=False)
    if summary:
        record = {"format": 1, "time": stamp(shots[-1][0] + 1), "shots": shots[-1][0], "settings": settings[1]}
        (folder / "summary.json").write_text(json.dumps(record | summary))
    return folder


def machine_file(knobs=("K",), monitors=("M",), **more):
    limits = {"low": -1, "high": 1, "step": 0.1, "tolerance": 1e-3}
    return {
        "knobs": {"names": knobs, "unit": "mrad", "readback": "{name}:RBV", **limits, **more},
        "readings": {"names": monitors, "unit": "mm", "reference": 0, "goal": 0.1, "abort": 50},
        "shots": {"budget": 9, "settle": 0},
    }


def test_the_command_writes_a_page_that_needs_nothing_else_and_a_picture(run, tmp_path, capsys):
    moved = run.rename(tmp_path / "my run")
    (tmp_path / "MACHINE.toml").unlink()
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(moved)])
    printed, source = capsys.readouterr().out, (moved / "report.html").read_text("utf-8")
    assert f"steersman restore '{moved}'" in printed and BEFORE in printed
    assert f"steersman restore '{moved}'" in html.unescape(source) and f"{BEFORE}, {AFTER}" in source
    icon, picture = re.findall(r'(?:src|href)="([^"]*)"', source)
    assert icon == "data:," and "<script" not in source and "url(" not in source
    pictures = base64.b64decode(picture.removeprefix("data:image/png;base64,")), (moved / "report.png").read_bytes()
    assert all(each.startswith(b"\x89PNG") for each in pictures)


def test_before_and_after_are_the_offsets_at_the_first_settings_and_at_those_that_stay(run):
    lines = drawn(record := read(run), "Orbit")
    np.testing.assert_allclose([lines["Before"], lines["After"]], [offsets(START), offsets(BEST)], atol=1e-6)
    assert words.orbit_table(record).rows == [("Orbit", "3 of 3", "1.25", "0.436", "−1.70 at M2", "−0.700 at M2")]
    assert words.knob_table(record).rows[2] == ("K3", "0.3000", "0.0500", "−0.2500", "mrad", "")
    assert words.verdict(record) == "Goal not reached"


def test_a_run_that_restored_shows_no_result(tmp_path, line):
    with pytest.raises(MachineError), writing(tmp_path, line) as env:
        env.reset()
        env.step([1, 1, -0.5])
        line.forced["BLM"] = 9.0
        env.step([0.1, 0, 0])
    text = page(tmp_path / "run")
    assert "Fault: restored" in text and "BLM reads 9" in text and "K1 0.1000 0.1000 0.0000" in text
    assert BEFORE in text and "0.436" not in text and "steersman restore" not in text
    assert [name for name in drawn(read(tmp_path / "run"), "Orbit") if name[0] != "_"] == ["Before"]


def test_a_run_that_could_not_restore_says_so_until_a_restore_has_written(tmp_path, line):
    with pytest.warns(match="NOT restored"), pytest.raises(ValueError), writing(tmp_path, line) as env:
        env.reset()
        env.step([1, 1, -0.5])
        line.refused = {"K1:SET"}
        raise ValueError("A slip")
    record = read(tmp_path / "run")
    assert (words.verdict(record), record.after, record.last_seen) == ("NOT restored", None, None)
    np.testing.assert_allclose(record.final, [0.5, -0.2, 0.3])
    line.mend()
    time.sleep(0.002)
    restore(tmp_path / "run", machine=line)
    assert read(tmp_path / "run").state == "undone"


def test_a_later_restore_takes_the_result_off_the_page(run, line):
    restore(run, machine=line)
    text = page(run)
    assert "Undone" in text and "K1 0.1000 0.1000 0.0000" in text and "0.436" not in text and "To undo" not in text


def test_a_restore_that_was_cut_off_is_neither_a_result_nor_undone(run):
    with (run / "writes.csv").open("a") as log:
        log.write("2099-01-01T00:00:00.000+00:00,restore,0.3,,\n")
    record = read(run)
    assert (words.verdict(record), record.after) == ("NOT restored", None)
    np.testing.assert_allclose(record.final, [0.3, *BEST[1:]])


def test_a_run_that_goes_on_or_was_killed_is_told_as_far_as_it_has_come(tmp_path, line):
    def look(line, call):
        if call == "set" and line.writes and not seen:
            seen.append(read(tmp_path / "run"))

    seen, line.before = [], look
    with writing(tmp_path, line) as env:
        env.reset()
        env.step([1, 1, -0.5])
        with (shutil.copytree(tmp_path / "run", tmp_path / "torn") / "shots.csv").open("a") as log:
            log.write("3,2026-")
        env.step([-1, 0, 0])
    text = page(tmp_path / "torn")
    assert "still going, or it was killed" in text and "0.436 mm at the latest settings" in text
    (within_a_write,) = seen
    assert within_a_write.after is None and within_a_write.last_seen.score == pytest.approx(math.sqrt(0.19), 1e-5)
    np.testing.assert_allclose(within_a_write.final, [0.1, *BEST[1:]])


@pytest.mark.parametrize(
    ("shots", "forced", "told"), [(0, {}, "has no shot"), (1, {"BLM": 9.0}, "No shot was valid"), (1, {}, BEFORE)]
)
def test_a_run_without_a_write_or_a_valid_shot(tmp_path, line, shots, forced, told):
    line.forced = forced
    with contextlib.suppress(MachineError), writing(tmp_path, line) as env:
        for _ in range(shots):
            env.reset()
    text = page(tmp_path / "run", draws=True)
    assert told in text and "did not move the knobs" in text and "mm after" not in text and "To undo" not in text


def test_the_run_that_the_release_stored(tmp_path):
    text = page(shutil.copytree(STORED, tmp_path / "run"))
    assert "0.521 mm before, 0.00502 mm after" in text and "H1 0.2500 −0.1506 −0.4006 mrad" in text


def test_a_measurement_is_called_one(tmp_path, line):
    measure(write_file(tmp_path), out=tmp_path / "run", write=True, machine=line)
    assert words.title(record := read(tmp_path / "run")) == "Response measurement on MACHINE.toml"
    assert words.facts(record)["Matrix"] == "response.csv" and record.after is None


def test_an_objective_has_its_error_and_margins_without_the_users_function(tmp_path):
    class Laser:
        knob, rng = 0.0, np.random.default_rng(0)

        def get(self, channels):
            return {"A": self.knob, "E": self.rng.normal(5 + 50 * self.knob, 0.1), "DOSE": 1 + 5 * self.knob}

        def set(self, values):
            self.knob = values["A"]

    (tmp_path / "logbook_lab.py").write_text("def twice(readings): return 2 * readings['E']")
    file = {
        "knobs": machine_file(["A"], readback="{name}", high=0.2)["knobs"],
        "objective": {"function": "logbook_lab:twice", "channels": ["E"], "direction": "max", "unit": "uJ"},
        "constraints": {"DOSE": {"below": 4.0}},
        "shots": {"budget": 30, "settle": 0, "timeout": 0.01},
    }
    (tmp_path / "laser.toml").write_text(tomli_w.dumps(file))
    with MachineEnv(tmp_path / "laser.toml", out=tmp_path / "run", write=True, machine=Laser()) as env:
        env.reset()
        env.trust({"A": 0.2})
        with contextlib.suppress(Stopped):
            for action in (1, 1, -1, -1, 1):
                env.step([action])
    copy = tmp_path / "run" / "machine.toml"
    copy.write_text(copy.read_text().replace("logbook_lab", "gone_lab"))
    text = page(tmp_path / "run", draws=True)
    told = re.search(r"([\d.]+) uJ before, ([\d.]+) uJ after, a change of \+([\d.]+) ± ([\d.]+) uJ", text)
    np.testing.assert_allclose([*map(float, told.groups())], [10, 30, 20, env.result.gain.error], rtol=0.05)
    assert "DOSE below 4 1.00 2.00 3.00 2.00" in text and "at its high limit" in text


def test_a_ring_has_two_planes_an_rf_knob_and_monitors_that_do_not_count(tmp_path):
    monitors = [f"BPM{number}:{plane}" for plane in "XY" for number in range(250)]
    low, high = {"RF": 4.9e8, "C": -1}, {"RF": 5e8, "C": 1}
    file = machine_file(["C", "RF"], ["OFF", *monitors], rf="RF", low=low, high=high, step=[0.1, 100], tolerance=0.01)
    file["readings"]["masked"] = ["OFF"]
    first, last = np.repeat([[3.0, -4.0], [0.3, 0.4]], 250, axis=1)
    first[7], last[7], last[300] = 40, math.nan, 9
    shots = [(1, 3.5, [0, 499654321.25], first), (2, 0.35, [-1, 499654308.5], last)]
    left_out = {"masked": {"BPM7:X": "it gives no number"}, "distrusted": ["BPM50:Y"], "findings": ["C is reversed."]}
    text = page(made_up(tmp_path, file, shots, state="best", **left_out), draws=True)
    for told in (
        "Horizontal 249 of 250 3.00 0.300",
        "Vertical 249 of 250 4.00 0.400",
        "RF 499654321.25 499654308.50 −12.75 Hz",
        "C 0.0000 −1.0000 −1.0000 mrad at its low limit",
        "Masked by the machine file OFF",
        "it gives no number BPM7:X",
        "not counted BPM50:Y",
        "C is reversed.",
    ):
        assert told in text


def test_names_and_messages_stay_text(tmp_path):
    odd = '<b>$\\no{$,"'  # which is no formula that matplotlib could draw
    file = machine_file([odd, "K"], [f"M{odd}", "N"])
    file["knobs"]["unit"] = file["readings"]["unit"] = odd
    told = {"reason": odd, "agent": odd, "findings": [odd], "events": [{"time": stamp(1), "note": odd}]}
    text = page(made_up(tmp_path, file, [(1, 2, [0, 0], [2, 2]), (2, 1, [0.1, 0], [1, 1])], state="kept", **told), True)
    assert f"{odd} 0.0000 0.1000 +0.1000 {odd}" in text and f"Why it ended {odd}" in text
    assert "<b>" not in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("error", "result"), [("KeyboardInterrupt.", 1), ("143.", 1), ("The loss is too high.", None)])
def test_a_shot_before_a_fault_is_no_result_but_one_before_ctrl_c_is(tmp_path, error, result):
    shots = [(1, 2, [0], [2]), (2, 1, [0.1], [1]), (3, None, [0.1], [None])]
    after = read(made_up(tmp_path, machine_file(), shots, state="kept", feedback=True, error=error)).after
    assert (after and after.score) == result


def test_changes_by_hand_are_told_with_or_without_a_summary(tmp_path):
    made_up(tmp_path, machine_file(["A", "B"]), [(1, 2, [0, 0], [2]), (9, 1, [0, 0.5], [1])])
    (tmp_path / "writes.csv").write_text(f"time,why,set:A,set:B\n{stamp(5)},hand,,0.5\n")
    assert words.events(record := read(tmp_path)) == [(NOON.timestamp() + 5, "Changed by hand: B.")]
    assert [row[-1] for row in words.knob_table(record).rows] == ["", "also set by hand"]


def test_logs_that_have_rolled_over_keep_their_spike_and_show_their_gaps(tmp_path):
    def shots(numbers, knob):
        return [(n, {900_777: 40, 903_000: None}.get(n, 1 + n % 7 / 100), [knob], [1 + knob]) for n in numbers]

    newest = made_up(tmp_path / "newest", machine_file(), shots(range(900_001, 905_001), 0.5))
    folder = made_up(tmp_path / "run", machine_file(), shots(range(1, 5001), 0))
    (folder / "shots.csv").rename(folder / "shots-000001.csv")
    shutil.copy(newest / "shots.csv", folder)
    text = page(folder, draws=True)
    assert "Orbit feedback" in text and "1.00 mm before, 1.50 mm at the latest" in text
    assert "895,000 of the 905,000 shots" in text and "1 bad shot: No beam." in text
    places, scores = timeline.thinned(timeline.placed(read(folder).shots.history, "time"))
    assert len(scores) < 2100 and np.nanmax(scores) == 40 and np.isnan(scores).sum() == 2
    assert np.nanmax(places) - np.nanmin(places) < 11_000  # seconds: the ten days between take little room


def test_a_pause_breaks_the_line():
    history = pd.DataFrame({"shot": range(6), "time": [0.0, 1, 2, 600, 601, 602], "score": 1.0})
    np.testing.assert_array_equal(timeline.thinned(timeline.placed(history, "shot"))[0], [0, 1, 2, np.nan, 3, 4, 5])


def test_logs_that_a_spreadsheet_has_saved_give_the_same_report(run, line):
    def told():
        record = read(run)
        return words.facts(record), words.knob_table(record), words.orbit_table(record), [*record.shots.history["shot"]]

    before = told()
    for log, order in ("shots.csv", "rms"), ("writes.csv", "time"):
        table = pd.read_csv(run / log).sort_values(order, kind="stable").iloc[:, ::-1]
        text = table.to_csv(sep=";", decimal=",", index=False, float_format="%.10g", lineterminator="\r\n")
        (run / log).write_bytes(f"Monday;;\r\n\r\n{text};;;\r\n".encode("utf-16"))
    assert told() == before


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("shots.csv", "time", "01/03/2026 12:00", "Line 2 of .*shots.csv has '01/03/2026 12:00' under time"),
        ("shots.csv", "rms", "#DIV/0!", "Line 2 of .* where a number belongs"),
        ("shots.csv", "rms", "1,5", "Line 2 of .* cells, but the header has"),
        ("shots.csv", "reading:M2", "x", "has no column reading:M2"),
        ("summary.json", '"best"', '"fine"', r"summary.json is damaged \(state"),
        ("summary.json", '"format": 1', '"format": 2', "Upgrade steersman"),
        ("initial.json", '"time"', '"when"', "initial.json is damaged"),
    ],
)
def test_a_damaged_file_is_named(run, file, old, new, message):
    old = rows_of(run / file)[0][old] if old in ("time", "rms") else old
    (run / file).write_text((run / file).read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=message):
        read(run)


def test_a_folder_of_neither_kind_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["report", str(tmp_path)])
    assert "holds no study and no tuning run" in capsys.readouterr().err
