import json
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest

import steersman
from steersman.beam import read_matrix
from steersman.cli import app
from steersman.envs.registry import names_file
from steersman.envs.source import Source
from steersman.envs.task import begin
from steersman.errors import UsageError

RING = Path(__file__).parent / "madx/ring.tfs"
MATRIX = np.array([[2, 0], [1, -4], [0.5, 3]])
starts = jax.jit(jax.vmap(begin, (None, 0)))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("R.csv").write_text("monitor (mm/A),H1,H2\nB1,2,0\nB2,1,-4\nB3,0.5,3\n")
    Path("golden.csv").write_text("name;x\nother;9\nb3;0,05\nB1;0,2\nB2;0,1\n")


def draws(task, count=2000):
    episodes, orbits = starts(task, np.arange(count, dtype=np.uint32))
    return *jax.device_get(episodes.state), np.asarray(orbits)


def run(line):
    app(line.split(), standalone_mode=False)


def test_names_of_files_and_of_environments_are_told_apart():
    Path("twiss").touch()
    assert all(map(names_file, ["gone.tfs", "a/b.tfs.gz", r"C:\R.npy", "twiss"]))
    assert not any(map(names_file, ["awake", "awak", "Pendulum-v1", "my.lab:Line-v0", "ALE/Pong-v5", "x" * 999]))


def test_the_observation_is_the_weighted_distance_from_the_reference():
    env = steersman.make(Path("R.csv"), reference="golden.csv", weights={"B[12]": 2}, trim=0.5, threshold=0.3, units=10)
    reference, scale = (0.2, 0.1, 0.05), (20, 20, 10)
    assert env.devices == (("H1", "H2"), "A", (0.5, 0.5), ("B1", "B2", "B3"), "mm", scale, reference, "", "", None)
    settings, _, orbits = draws(env.task)
    np.testing.assert_allclose(orbits, (settings @ MATRIX.T - reference) * scale, atol=1e-4)
    before, after = env.reset(seed=0)[0], env.step([1, -0.5])[0]
    np.testing.assert_allclose(after - before, [20, 30, -5], atol=1e-4)


def test_a_reference_in_another_unit_is_converted(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("golden.csv").write_text("name,x [µm]\nB1,200\nB2,100\nB3,50\nRMS,132\n", "utf-8")
    assert steersman.make("R.csv", reference="golden.csv").task.reference == pytest.approx((0.2, 0.1, 0.05))
    task = steersman.make("~/R.csv", reference="~/golden.csv", reading_unit="µm").task
    assert (task.reference, task.matrix[0, 0]) == ((200, 100, 50), 2000)


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
@pytest.mark.parametrize("given", [{}, {"trim": 7}, {"spread": 0.01}, {"threshold": 30}, {"reading_unit": "um"}])
@pytest.mark.parametrize("matrix", [MATRIX, np.eye(60), np.ones((1, 1))], ids=["tall", "diagonal", "single"])
def test_the_defaults_make_a_fair_task_at_any_scale(matrix, given, size):
    np.save("R.npy", size * matrix)
    task = steersman.make("R.npy", **given).task
    assert given.items() <= vars(task).items()
    assert task.trim == task.spread
    assert task.threshold == 1000 or "reading_unit" not in given
    orbits = task.spread * size * np.random.default_rng(1).normal(size=(500, matrix.shape[1])) @ matrix.T
    assert np.median(np.sqrt(np.mean(orbits**2, axis=1))) / task.threshold == pytest.approx(3, rel=0.3)


def test_the_default_threshold_stays_above_the_noise():
    assert [steersman.make("R.csv", noise=noise).task.threshold for noise in (0.1, 2)] == [1, 4]


def test_gains_and_offsets_are_drawn_for_each_episode_and_hold_within_it():
    env = steersman.make(
        "R.csv", corrector_gain_error=0.1, monitor_gain_error=0.2, monitor_offset=0.3, weights=[1, 1, 2]
    )
    settings, machine, orbits = draws(env.task)
    gains = np.log(machine["matrix"][:, 1:] / (MATRIX[1:] * [[1], [2]])).reshape(-1, 4)
    shared = 0.2**2 * np.kron(np.eye(2), np.ones((2, 2))) + 0.1**2 * np.kron(np.ones((2, 2)), np.eye(2))
    np.testing.assert_allclose(np.cov(gains.T), shared, atol=0.004)
    np.testing.assert_allclose(machine["target"].std(axis=0), [0.3, 0.3, 0.6], rtol=0.05)
    np.testing.assert_allclose(
        orbits, np.einsum("eij,ej->ei", machine["matrix"], settings) - machine["target"], atol=1e-5
    )
    before, after = env.reset(seed=5)[0], env.step([1, 0])[0]
    np.testing.assert_allclose(after - before, env.task.trim * machine["matrix"][5, :, 0], atol=1e-5)


def test_an_optics_error_scatters_each_entry_of_a_measured_matrix():
    matrices = draws(steersman.make("R.csv", optics_error=0.1).task)[1]["matrix"]
    np.testing.assert_allclose(matrices.std(axis=0), 0.1 * abs(MATRIX), rtol=0.06)


def test_an_optics_error_puts_lenses_at_the_monitors_of_a_twiss_table():
    model, weights = read_matrix(RING, ring=True), np.array([[1], [2], [3], [4]])
    matrices = draws(steersman.make(RING, ring=True, optics_error=0.05, weights=weights[:, 0]).task, 500)[1]["matrix"]
    changed = matrices / weights
    strengths = np.linalg.solve(model.lenses, model.values - changed) @ np.linalg.inv(changed)
    np.testing.assert_allclose(strengths.std(axis=0), 0.05 * np.eye(4), atol=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "each of the 3 monitors, but has 2"),
        ({"weights": {"B2": 0}}, "List that monitor as dead"),
        ({"reference": {"B9": 1}}, "reference: 'B9' matches none"),
        ({"reference": "R.csv"}, "a name and one value on each line"),
        ({"reference": "gone.csv"}, "Cannot read gone.csv"),
        ({"reference": "golden.csv", "transpose": True}, "golden.csv has no reference for H1, H2"),
        ({"reference": [5, 0, -5], "threshold": 0.5}, "cannot reach this reference"),
        ({"threshold": 1, "spread": 1e-4}, "Lower the threshold"),
        ({"threshold": -1}, "threshold cannot be"),
        ({"optics_error": 5}, "optics_error cannot be"),
        ({"monitor": "B1"}, "Did you mean 'monitors'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        steersman.make("R.csv", **options)


def test_optics_prints_the_selection_and_writes_the_matrix_and_its_plot(capsys):
    run(f"optics {RING} --ring --plane y --monitors BPM1 --monitors bpm[23] --dead BPM2 --out new/R.csv")
    assert "2 monitors\n  BPM1  BPM3" in capsys.readouterr().out
    orbits = json.loads(RING.with_name("orbits.json").read_text())["ring y"]
    np.testing.assert_allclose(read_matrix("new/R.csv").values, orbits[1::2], atol=2e-7)
    assert Path("new/R.csv").read_text().startswith("monitor (mm/mrad) in plane y,COR0,COR1,COR2,COR3\nBPM1,")
    assert Path("new/R.png").read_bytes().startswith(b"\x89PNG")
    for out, message in (
        ("R.csv", "overwrite its own input"),
        ("R.npy", "does not end in .csv"),
        ("R.csv/a.csv", "Cannot write"),
    ):
        with pytest.raises(UsageError, match=message):
            run(f"optics R.csv --out {out}")


@pytest.mark.heavy
def test_a_run_on_a_file_resumes_notices_a_change_and_outlives_the_file(capsys):
    line = (
        "train per-naf2 R.csv --set env.reference=golden.csv --set env.monitor_gain_error=0.05 --set hidden_sizes=[4]"
    )
    run(f"{line} --steps 40 --out run")
    assert "B1  B2  B3" in capsys.readouterr().err
    run(f"{line} --steps 100 --out run")
    assert "Resuming run at step 40" in capsys.readouterr().err
    config, summary = (
        tomllib.loads(Path("run/config.toml").read_text()),
        json.loads(Path("run/summary.json").read_text()),
    )
    assert (config["env"]["reference"], config["env"]["threshold"]) == ([0.2, 0.1, 0.05], 1)
    assert (summary["evaluation"]["solved"], Path("run/orbit.png").exists()) == (1, True)
    assert Source.of("R.csv").steps == 600

    Path("golden.csv").unlink()
    agent = steersman.load("run")
    assert agent.evaluate().items() > summary["evaluation"].items()
    Path("R.csv").write_text(Path("R.csv").read_text().replace("-4", "4"))
    with pytest.raises(UsageError, match=r"R\.csv has changed"):
        steersman.load("run").learn(1)
    Path("R.csv").unlink()
    actions = [each.predict([1, 2, 3], deterministic=True)[0] for each in (agent, steersman.load("run"))]
    np.testing.assert_array_equal(*actions)
