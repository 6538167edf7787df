"""The commands, in this process, on the tutorial's simulated machine."""

import io
import itertools
import json
import runpy
import shutil
import signal
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from machine.rig import START, STEP, numbers, offsets, rows_of, writing
from numpy.testing import assert_allclose, assert_array_equal
from toys import drawn, small

import steersman
from steersman import UsageError
from steersman.beam import read_matrix, write_matrix
from steersman.cli import main
from steersman.machine import MachineEnv, MachineError
from steersman.machine.claim import Claim
from steersman.machine.machine_file import read_description
from steersman.machine.systems.simulated import Simulated

TUTORIAL = Path(__file__).parents[2] / "docs/tutorials"
SVD = "tune MACHINE.toml --agent svd --set matrix=R.csv"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command beside copies of the tutorial's files, and gives its status and all that it printed."""
    monkeypatch.chdir(
        shutil.copytree(TUTORIAL, tmp_path, ignore=shutil.ignore_patterns("*.md", "FEL.*"), dirs_exist_ok=True)
    )
    write_matrix("R.csv", read_matrix("line.tfs"))
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "path", [*sys.path])
    handler = signal.getsignal(signal.SIGTERM)

    def command(line, answers=""):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{word}\n" for word in answers.split())))
        with pytest.raises(SystemExit) as stop, warnings.catch_warnings():
            main(line.split())
        return stop.value.code, "".join(capsys.readouterr())

    yield command
    signal.signal(signal.SIGTERM, handler)


def magnets():
    return np.array(list(json.loads(Path("magnets.json").read_text()).values()))


def edit(old, new):
    (file := Path("MACHINE.toml")).write_text(file.read_text().replace(old, new))


def test_a_dry_run_writes_nothing_and_shows_what_a_real_one_writes_first(run, tmp_path):
    status, text = run(f"{SVD} --out run")
    assert (status, sorted(path.name for path in tmp_path.iterdir())) == (0, ["MACHINE.toml", "R.csv", "line.tfs"])
    assert "dry run" in text and "BPM6" in text
    status, told = run(f"{SVD} --out run --write")
    assert (status, "is reached" in told) == (0, True)
    proposed = [float(line.split("→")[1].split()[0]) for line in text.splitlines() if "→" in line]
    assert_allclose(numbers(rows_of(Path("run/writes.csv"))[0], "set"), proposed, rtol=1e-5)
    assert_array_equal(numbers(rows_of(Path("run/shots.csv"))[-1], "set"), magnets())
    assert "meets the goal already" in run(SVD)[1]
    assert "Would restore" in run("restore run --dry-run")[1] and magnets().any()
    assert (run("restore run")[0], magnets().any()) == (0, False)


@pytest.mark.parametrize(
    ("answers", "steps", "kept"), [("y what? y n y", 2, True), ("y n n", 1, False), ("y", 1, False), ("n", 0, False)]
)
def test_confirm_asks_before_each_step_and_at_the_end(run, answers, steps, kept):
    edit("max_step = 0.05", "max_step = 0.01"), edit("missteer = 0.05", "")
    status, text = run(f"{SVD} --out run --confirm", answers)
    assert sum(row["why"] in ("step", "check") for row in rows_of(Path("run/writes.csv"))) == steps
    assert (status, bool(steps and magnets().any()), "stays at the best" in text) == (3, kept, kept)


def test_a_wrong_polarity_is_named_and_undone(run):
    write_matrix("R.csv", (true := read_matrix("R.csv"))._replace(values=-true.values))
    status, text = run(f"{SVD} --out run --write")
    assert (status, magnets().any()) == (1, False)
    assert "back at its initial settings" in text and "Most likely the polarity is reversed" in text


@pytest.mark.parametrize("name", ["shots.csv", "writes.csv", "summary.json", "checkpoints"])
def test_a_folder_that_fails_after_the_first_write_is_a_fault_and_no_refusal(run, monkeypatch, name):
    def spoil(*call):
        write(*call)
        if not (path := Path("run", name)).is_symlink():
            path.unlink(missing_ok=True)
            path.symlink_to("absent/file") if name != "summary.json" else path.mkdir(exist_ok=True)
        monkeypatch.setattr(Simulated, "set", write)

    write = Simulated.set
    monkeypatch.setattr(Simulated, "set", spoil)
    status, text = run("tune MACHINE.toml --agent response --out run --write")
    assert (status, "after it had moved the machine" in text) == (1, True), text


def test_missteering_spends_the_budget_and_the_log_warm_starts_an_agent(run):
    status, _ = run("tune MACHINE.toml --agent response --out first --write --missteer --shots 40")
    rows = rows_of(Path("first/shots.csv"))
    assert status == 0 and len(rows) in (39, 40)
    assert "missteer" in {row["why"] for row in rows_of(Path("first/writes.csv"))}
    assert steersman.load("first").steps == sum(row["why"] == "step" for row in rows)
    run("restore first")
    edit("max_step = 0.05", "")
    assert run("tune MACHINE.toml --agent response --out second --write --warm-start first/shots.csv")[0] == 0
    steps = [row for row in rows_of(Path("second/shots.csv")) if row["why"] == "step"]
    assert len(steps) <= 3 < [row["terminated"] for row in rows].index("1")


def test_a_policy_is_checked_and_exported_with_the_machines_limits(run):
    run(f"{SVD} --out run --write")
    assert run("export run")[0] == 0
    devices = runpy.run_path("run/policy_numpy.py")["INTERFACE"]["devices"]
    assert (devices["knobs"][0], devices["knob_unit"], devices["reference"][1]) == ("COR1", "mrad", 0.5)
    assert (devices["low"], devices["step"], devices["max_step"]) == ([-1] * 6, [0.1] * 6, [0.05] * 6)
    run("restore run")
    assert run("tune MACHINE.toml --policy run --out again --write")[0] == 0
    assert "Export the --policy that ran, with --machine again/machine.toml" in run("export again")[1]
    assert Path(".MACHINE.toml.lock").stat().st_mode & 0o666 == 0o666  # for the other accounts of a control room
    before = magnets()
    edit('"COR1", "COR2"', '"COR2", "COR1"')
    for line in ("tune MACHINE.toml --policy run --write", "export run --machine MACHINE.toml"):
        status, text = run(line)
        assert (status, "knobs are in another order" in text) == (2, True)
    assert_array_equal(magnets(), before)


def test_a_policy_serves_a_machine_in_other_units_and_is_exported_in_those(run):
    steersman.Agent(
        "svd", steersman.make("line.tfs", trim=100, knob_unit="urad", reading_unit="cm"), matrix="R.csv"
    ).save("p")
    status, text = run("tune MACHINE.toml --policy p")
    assert (status, "weight = 0.1" in text, "step" in text) == (2, True, False)
    steersman.Agent("svd", steersman.make("line.tfs", trim=0.1), matrix="R.csv").save("in_mm")
    shown = run("tune MACHINE.toml --policy in_mm")[1]
    edit("goal = 0.5", "goal = 0.5\nweight = 0.1")
    assert run("tune MACHINE.toml --policy p")[1].split("Proposed")[0] == shown.split("Proposed")[0]  # still in mm
    assert run("tune MACHINE.toml --policy p --write --out run")[0] == 0
    first, second, *_, last = rows_of(Path("run/shots.csv"))
    assert float(last["reward"]) == pytest.approx(-float(last["rms"]) / 10) and float(last["rms"]) < 0.5
    proposed = [float(line.split("→")[1].split()[0]) for line in shown.splitlines() if "→" in line]
    assert_allclose(numbers(second, "set"), proposed, atol=1e-5)

    assert "no limits" in run("export p")[1] and "those of MACHINE.toml" in run("export p --machine MACHINE.toml")[1]
    policy = runpy.run_path("policy_numpy.py")["Policy"]()
    readings = {f"BPM{place + 1}": value for place, value in enumerate(numbers(first, "reading"))}
    changes = list(policy.changes(policy.predict(policy.observation(readings))[0]).values())
    whole = np.linalg.solve(read_matrix("R.csv").values, -numbers(first, "observation"))  # which it shrinks to max_step
    assert_allclose(changes, 0.05 * whole / abs(whole).max(), atol=1e-5)
    with pytest.raises(ValueError, match=r"none for \['BPM2'"):
        policy.observation({"BPM1": 0.0})


@pytest.mark.parametrize("file", ["line.tfs", "R.csv"])
def test_a_policy_for_the_other_plane_is_refused(run, file):
    steersman.Agent("svd", steersman.make(file, trim=0.1), matrix="R.csv").save("p")
    edit('plane = "x"', 'plane = "y"')
    for line in ("tune MACHINE.toml --policy p --write", "export p --machine MACHINE.toml"):
        status, text = run(line)
        assert (status, "steers in plane x, but" in text, Path("magnets.json").exists()) == (2, True, False)
    assert "R.csv is of plane x. Give the matrix of plane y" in run(SVD)[1]
    with pytest.raises(UsageError, match="steers in plane x"):
        steersman.load("p", MachineEnv("MACHINE.toml"))
    edit('plane = "y"', "")
    with warnings.catch_warnings(action="always"):
        status, text = run("tune MACHINE.toml --policy p")
    assert (status, "Warning: The policy steers in plane x. To have that checked" in text) == (0, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("step = 0.1 ", "step = 0.05", "needs step = 0.1 under"),
        ('unit = "mrad"', 'unit = "urad"', "needs step = 100 under"),
        ("goal = 0.5", "goal = 0.5\nweight = { BPM2 = 2, default = 1 }", "needs weight = 1 under"),
        ("goal = 0.5", 'goal = 0.5\nmasked = ["BPM2"]', "dry run"),
        ('plane = "x"', 'plane = "y"', "is of plane x"),
        ("[0.0, 0.5,", "[0.3, 0.5,", "dry run"),
    ],
)
def test_a_log_is_learnt_from_only_if_its_numbers_mean_the_same(run, old, new, message):
    run(f"{SVD} --out first --write --shots 3")
    edit(old, new)
    status, text = run("tune MACHINE.toml --agent response --warm-start first/shots.csv")
    assert (status, message in text) == (0 if message == "dry run" else 2, True), text


def test_a_dry_run_tells_of_a_run_that_has_not_put_the_machine_back(run, tmp_path):
    with (claim := Claim(read_description(tmp_path / "MACHINE.toml"))).locked():
        claim.mark(tmp_path / "killed")
    with warnings.catch_warnings(action="always"):
        status, text = run(SVD)
    assert (status, "killed is still at work, or has not put this machine back" in text) == (0, True)


def test_a_terminal_without_unicode_does_not_end_a_run(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert run(f"{SVD} --out run --write")[0] == 0
    terminal.seek(0)
    assert "is reached" in terminal.read()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune MACHINE.toml --write", "either --agent or --policy"),
        ("tune MACHINE.toml --agent svd --write --confirm", "exclude each other"),
        ("tune MACHINE.toml --policy p --write --set gamma=0", "Add --learn"),
        ("tune MACHINE.toml --policy p --write --seed 0", "--seed has no effect"),
        ("tune MACHINE.toml --agent svd --write --set env.goal=1", "Describe the machine"),
        ("tune MACHINE.toml --agent svd --write --warm-start svd", "takes a shot log"),
        ("tune MACHINE.toml --agent svd --write --out .", "is not empty"),
        ("tune MACHINE.toml --agent dqn --write", "needs discrete actions"),
        ("tune MACHINE.toml --agent naf --write --set num_envs=2", "num_envs"),
        ("tune MACHINE.toml --agent svd --write --shots 500", "more than the budget"),
        ("tune MACHINE.toml --agent svd --panel", "Add --confirm or --write"),
        ("tune MACHINE.toml --agent svd --write --port 8000", "that of a --panel"),
        ("tune MACHINE.toml --agent svd --write --feedback --missteer", "Give one of the two"),
        ("tune machine.tml --agent svd", "Cannot read machine.tml"),
        ("restore .", "has no initial.json"),
        ("export . --format onx", "Did you mean 'onnx'"),
    ],
)
def test_a_mistake_moves_nothing_and_leaves_nothing(run, tmp_path, line, message):
    status, text = run(line)
    assert (status, message in text, len(list(tmp_path.iterdir()))) == (2, True, 3), text


@pytest.mark.heavy
@pytest.mark.parametrize("agent", ["per-naf2", "response"])
def test_nothing_is_compiled_between_the_first_write_and_the_last(run, monkeypatch, agent):
    events, write = [], Simulated.set

    def note(event, *_, **__):
        events.extend(["compile"] if event.endswith("jaxpr_to_mlir_module_duration") else [])

    monkeypatch.setattr(Simulated, "set", lambda *call: events.append("write") or write(*call))
    jax.clear_caches()  # or earlier tests would have compiled for it
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        run(f"tune MACHINE.toml --agent {agent} --write --missteer --shots 30")
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert [event for event, _ in itertools.groupby(events)].count("write") == 1 and events[0] == "compile"


def test_learning_in_python_stores_only_good_shots_and_what_was_applied(tmp_path, line):
    env = writing(tmp_path, line, {"knobs": {"max_step": (STEP / 4).tolist()}})
    agent = small(env, exploration=1.0)
    line.before = lambda line, _: line.forced.update({"M2": 0.0} if agent.steps == 6 else {})
    with pytest.raises(UsageError, match="only inside"):
        agent.learn(1)
    with pytest.raises(MachineError, match="Exactly 0"), env:
        for unasked in (agent.evaluate, lambda: agent.learn(1, out=tmp_path / "agent", eval_episodes=1)):
            with pytest.raises(UsageError, match=r"real machine|second copy"):
                unasked()
        assert agent.learn(3, out=tmp_path / "agent").steps == len(line.writes) == 3  # no closing evaluation
        agent.learn(10)
    batch = drawn(agent)
    assert agent.steps == len(np.unique(batch.action, axis=0)) == 6 and abs(batch.action).max() == pytest.approx(0.25)
    changes = [offsets(action * STEP) - offsets(0 * STEP) for action in batch.action]
    assert_allclose((batch.next_obs - batch.obs)[:, 0], changes, atol=2e-3)
    assert_array_equal(line.points, START)


def test_python_refuses_an_agent_of_other_devices_too(tmp_path, line):
    trained = steersman.Agent("response", writing(tmp_path, line))
    trained.save(path := tmp_path / "trained")
    assert trained.summary()["preset"] == "beamline"
    other = writing(tmp_path, line, {"knobs": {"unit": "A"}})
    uses = (lambda: steersman.load(path, other), lambda: trained.evaluate(env=other))
    with other:
        for use in (*uses, lambda: steersman.Agent("response", other).warm_start(path)):
            with pytest.raises(UsageError, match="knobs in mrad, not A"):
                use()
    assert line.writes == []


def test_python_checks_a_log_as_the_command_does(tmp_path, line):
    with writing(tmp_path, line, out="first") as env:
        env.reset()
        env.step([0.5, 0.5, -0.5])
    log = tmp_path / "first/shots.csv"
    agent = steersman.Agent("response", writing(tmp_path, line, {"knobs": {"unit": "A"}}))
    with pytest.raises(UsageError, match=r"shots\.csv does not fit .* knobs in mrad, not A"):
        agent.warm_start(log)
    assert "warm_start" not in agent.summary()
    (tmp_path / "first/machine.toml").unlink()
    with pytest.warns(UserWarning, match="step and weight of .* are not checked"):
        agent.warm_start(log)


def test_a_feedback_ends_well_at_ctrl_c_and_leaves_the_last_settings(run, monkeypatch):
    def get(machine, channels):
        if len(rows_of(Path("run/shots.csv"))) == 150:  # which is past the file's budget
            signal.raise_signal(signal.SIGINT)
        return read(machine, channels)

    read = Simulated.get
    monkeypatch.setattr(Simulated, "get", get)
    status, text = run(f"{SVD} --out run --write --feedback")
    assert (status, "stays at its last settings" in text, "is reached" in text) == (0, True, True)
    assert magnets().any() and text.count("\nshot ") < 4  # no line for each shot
    assert "restore" not in {row["why"] for row in rows_of(Path("run/writes.csv"))}
