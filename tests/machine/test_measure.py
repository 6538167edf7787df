"""Measuring a response matrix. The right answer is the machine's own."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from machine.rig import HIGH, LOW, MATRIX, START, Line, numbers, rows_of, write_file
from machine.test_judgement import steady
from machine.test_tune import edit, magnets, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.guard_check import LATTICES, Machine, dies
from benchmarks.measure_check import measured, misses
from steersman import UsageError
from steersman.beam import Response, read_matrix, write_matrix
from steersman.machine import MachineError, measure

pytestmark = pytest.mark.heavy

MODEL = Response(MATRIX, ("M1", "M2", "M3"), ("K1", "K2", "K3"))


@pytest.mark.parametrize("model", [None, MODEL])
@pytest.mark.parametrize("start", [START, LOW, HIGH])
def test_the_matrix_is_measured_within_the_limits_and_the_knobs_go_back(tmp_path, clock, start, model):
    line = Line(clock, start)
    found = measure(write_file(tmp_path), out=tmp_path / "run", write=True, machine=line, model=model)
    assert_allclose(found.response.values, MATRIX, atol=1e-4)
    assert_array_equal(read_matrix(tmp_path / "run/response.csv").values, found.response.values)
    assert_array_equal(line.points, start)
    assert line.violations == [] and json.loads((tmp_path / "run/summary.json").read_text())["state"] == "initial"


@pytest.mark.parametrize(
    ("drift", "model"), [("none", "none"), ("wave", "none"), ("steady", "right"), ("walk", "flawed"), ("walk", "wrong")]
)
def test_the_error_bars_cover_the_truth_as_often_as_they_should(drift, model):
    scores, _, _, peaks = zip(*(misses("line", drift, model, seed) for seed in range(100, 108)), strict=True)
    scores = abs(np.concatenate(scores))
    assert 0.6 < np.mean(scores < 1) < 0.92 and np.mean(scores < 2) > 0.9 and max(peaks) < 0.9


def test_sextupoles_spoil_neither_the_matrix_nor_its_error_bars_when_knobs_move_together():
    scores, shares, shots, _ = zip(*(misses("ring", "sextupoles", "right", seed) for seed in (0, 1, 2)), strict=True)
    assert np.mean(abs(np.concatenate(scores)) < 2) > 0.9 and max(shares) < 0.04 and max(shots) < 1.5


def test_a_model_saves_shots_and_error_and_shows_wrong_signs():
    plain, machine = measured(steady("ring", 0), None), steady("ring", 0)
    model = machine.matrix * np.outer(np.where(np.arange(80) == 5, -1, 1), np.where(np.arange(40) == 9, -1, 1))
    helped = measured(machine, model)
    assert helped.shots < 0.7 * 80 <= plain.shots
    assert np.std(helped.response.values - machine.matrix) < np.std(plain.response.values - machine.matrix) / 2
    assert [finding.split()[-1] for finding in helped.findings] == ["M5.", "K9."]
    assert "does not describe" in measured(machine, machine.rng.normal(size=(80, 40))).findings[0]


@pytest.mark.parametrize("seed", range(6))
def test_neither_a_huge_step_nor_one_strong_knob_loses_the_beam(seed):
    machine = Machine(LATTICES["tutorial"](None)._replace(step=0.5, abort=5.0), np.random.default_rng(seed))
    machine.matrix[:, seed] *= 5
    found = measured(machine, 1e-3 * machine.matrix if seed % 2 else None)
    assert machine.peak < 1 and abs((found.response.values - machine.matrix) / found.errors.values).max() < 6


def test_a_monitor_that_dies_gets_no_numbers():
    dies(machine := steady("ring", 0), "nan", 7, 20)
    with pytest.warns(UserWarning, match="M7 is masked"):
        values = measured(machine, None).response.values
    assert np.isnan(values[7]).all()
    assert_allclose(np.delete(values - machine.matrix, 7, axis=0), 0, atol=1.5)


@pytest.mark.parametrize("model", [False, True])
def test_a_monitor_that_falls_silent_on_the_way_is_named(model):
    dies(machine := steady("ring", 0), "noise", 7, 20)
    machine.noise /= 10
    assert "M7 is erratic" in " ".join(measured(machine, machine.matrix if model else None).findings)


@pytest.mark.parametrize("model", [None, MODEL])
@pytest.mark.parametrize("aperture", [0.03, 0.1, 0.3])
def test_moves_stay_within_an_aperture_that_only_a_loss_monitor_shows(tmp_path, line, aperture, model):
    def scrape(line, _):
        line.forced = {"BLM": 5 * (abs(MATRIX @ (line.points - START)).max() / aperture) ** 2}

    line.before = scrape
    found = measure(write_file(tmp_path), out=tmp_path / "run", write=True, machine=line, model=model)
    assert_allclose(found.response.values, MATRIX, atol=1e-3)


def test_too_small_a_budget_is_refused_before_anything_is_read(tmp_path, line):
    with pytest.raises(UsageError, match=r"takes 10 shots.*allows 9.*a model, with which it takes 8"):
        measure(write_file(tmp_path, shots={"budget": 9}), out=tmp_path / "run", write=True, machine=line)
    assert line.calls == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, MachineError])
def test_a_measurement_that_is_stopped_restores_and_keeps_what_it_has(tmp_path, line, error):
    def stop(row):
        if row["shot"] == 7 and error is MachineError:
            line.forced = {"BLM": 6.0}
        if row["shot"] == 8 and error is KeyboardInterrupt:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(error) as raised:
        measure(write_file(tmp_path), out=tmp_path / "run", write=True, machine=line, on_shot=stop)
    assert_array_equal(line.points, START)
    assert_allclose(read_matrix(tmp_path / "run/partial.csv").values[:, :2], MATRIX[:, :2], atol=1e-4)
    assert "partial.csv" in raised.value.__notes__[-1] and not (tmp_path / "run/response.csv").exists()


def test_the_command_measures_a_matrix_that_steers_and_overwrites_nothing(run):  # noqa: F811
    status, text = run("measure MACHINE.toml --out M.csv")
    assert (status, "takes 16 of the 100 shots" in text, Path("magnets.json").exists()) == (0, True, False)
    assert run("measure MACHINE.toml --confirm --out M.csv", "y y y n")[0] == 3 and not Path("M.csv").exists()
    assert run("measure MACHINE.toml --write --out M.csv --model line.tfs --records m")[0] == 0
    assert not magnets().any() and Path("M.png").exists() and (read_matrix("M.errors.csv").values > 0).all()
    before, (status, text) = Path("M.csv").read_bytes(), run("measure MACHINE.toml --write --out M.csv")
    assert (status, "exists already" in text, Path("M.csv").read_bytes()) == (2, True, before)
    status, text = run("tune MACHINE.toml --agent svd --set matrix=M.csv --write --out t")
    assert (status, "rough" in text) == (0, False)
    assert_allclose(read_matrix("t/response.csv").values, read_matrix("M.csv").values, atol=1.5)
    assert (run("restore m")[0], magnets().any()) == (0, False)


def test_a_matrix_that_response_has_fitted_in_few_shots_is_called_rough_and_serves_its_next_run(run):  # noqa: F811
    status, text = run("tune MACHINE.toml --agent response --write --out t")
    assert (status, "response.csv; too rough for svd" in text, run("restore t")[0]) == (0, True, 0)
    assert run("tune MACHINE.toml --agent response --set matrix=t/response.csv --write")[0] == 0


def test_an_rf_knob_is_moved_by_hertz_and_gives_the_dispersion(run):  # noqa: F811
    values = np.array([[2, -1e-2], [-3, -2e-2], [1, -0.5e-2]])
    write_matrix("ring.csv", Response(values, ("A", "B", "C"), ("K", "F"), "mm", "mrad", rf="F"))
    limits = {"low": [-1e3, 499_999_900.0], "high": [1e3, 500_000_100.0], "step": [10, 0.5], "tolerance": 1e-3}
    contents = {
        "machine": {"system": "simulated", "matrix": "ring.csv", "noise": 1e-3, "state": "magnets.json"},
        "knobs": {"names": ["K", "RF"], "unit": "urad", "rf": "RF", "readback": "{name}", **limits},
        "readings": {"names": ["A", "B", "C"], "unit": "um", "reference": 0, "goal": 1, "abort": 500},
        "shots": {"budget": 30, "settle": 0},
    }
    Path("ring.toml").write_text(tomli_w.dumps(contents))
    assert "500000000 →" in run("measure ring.toml")[1]
    assert run("measure ring.toml --write --out M.csv")[0] == 0
    assert read_matrix("M.csv").rf == "RF" and magnets()[1] == 5e8
    assert_allclose(read_matrix("M.csv").values, values * [1, 1e3], rtol=0.01)
    assert run("tune ring.toml --agent svd --set matrix=M.csv --write")[0] == 0


def test_a_golden_orbit_in_a_file_is_converted_and_kept_with_the_run(run):  # noqa: F811
    Path("golden.csv").write_text("name,x (um)\n" + "".join(f"BPM{i},{100 * i}\n" for i in range(6, 0, -1)))
    edit("[0.0, 0.5, -0.5, 0.0, 1.0, 0.0]", '"golden.csv"')
    assert run("tune MACHINE.toml --agent response --write --out t")[0] == 0
    row = rows_of(Path("t/shots.csv"))[0]
    assert_allclose(numbers(row, "reading") - numbers(row, "observation"), np.arange(1, 7) / 10)
    Path("golden.csv").unlink()
    assert (run("restore t")[0], magnets().any()) == (0, False)
    assert "names no file" in run("tune MACHINE.toml --agent response")[1]


def test_the_present_orbit_can_be_held_and_come_back_to(run):  # noqa: F811
    edit("[0.0, 0.5, -0.5, 0.0, 1.0, 0.0]", '"present"')
    assert run("tune MACHINE.toml --agent response --write --missteer --shots 30 --out t")[0] in (0, 3)
    rows = rows_of(Path("t/shots.csv"))
    assert len(rows) < 30 and float(rows[0]["rms"]) < 0.1 < 1 < np.std(numbers(rows[0], "reading"))
    assert_allclose(read_matrix("t/orbit.csv").values[:, 0], numbers(rows[0], "reading"))
    assert (run("restore t")[0], magnets().any()) == (0, False)
    edit('"present"', '"t/orbit.csv"\n')
    edit("noise =", "centre = 0\nnoise =")
    assert "meets the goal already" in run("tune MACHINE.toml --agent response")[1]
