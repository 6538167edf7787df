import json
import signal
import subprocess
import sys
import time
import tomllib
import warnings
from unittest import mock

import pytest

import steersman
from steersman.cli import main

COMMAND = [sys.executable, "-m", "steersman"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(sys, "path", [*sys.path])
    handler = signal.getsignal(signal.SIGTERM)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, "".join(capsys.readouterr())

    yield command
    signal.signal(signal.SIGTERM, handler)


def results(folder):
    newest = max(folder.glob("checkpoints/*.safetensors"))
    return [path.read_bytes() for path in (newest, folder / "episodes.csv", folder / "summary.json")]


@pytest.mark.heavy
def test_train_without_arguments_steers_awake(run, tmp_path):
    status, text = run("train")
    (folder,) = (tmp_path / "runs").iterdir()
    summary = json.loads((folder / "summary.json").read_text())
    assert (status, summary["agent"], summary["env"], summary["steps"]) == (0, "per-naf2", "awake", 600)
    assert all(words in text for words in ("Shots to converge", "Beam losses", "25 starts: 100% solved"))
    assert {"curves.png", "orbit.png"} < {path.name for path in folder.iterdir()}
    scores = json.loads(run(f"evaluate {folder} --json")[1])["evaluation"]
    assert len(scores.pop("returns")) == 25
    assert scores == {"env": "awake", **summary["evaluation"]}
    noisy = json.loads(run(f"evaluate {folder} --json --set env.noise=0.1")[1])["evaluation"]
    assert (noisy["env"], noisy["final_rms"] > scores["final_rms"]) == ("awake (noise=0.1)", True)


def test_a_task_that_is_named_again_still_has_the_seed_of_the_run(run):
    (agent := steersman.Agent("naf", "fel-drifting", seed=3, preset="default", hidden_sizes=[2])).save("agent")
    scores = agent.evaluate(2)
    assert scores != agent.evaluate(2, steersman.make("fel-drifting", run_seed=0))
    assert scores == agent.evaluate(2, "fel-drifting") == steersman.load("agent", "fel-drifting").evaluate(2)
    printed = json.loads(run("evaluate agent fel-drifting --episodes 2 --json")[1])
    assert printed["evaluation"] == {"env": "fel-drifting", **scores}
    with mock.patch("steersman.video.record") as record:
        run("watch agent fel-drifting")
    assert record.call_args.kwargs["env"].settings()["run_seed"] == 3
    with (
        mock.patch("steersman.video.encoding.check_target"),  # it needs the video extra
        mock.patch("steersman.video.recording.simulator", side_effect=EOFError) as simulator,
        pytest.raises(EOFError),
    ):
        steersman.video.record(agent, "film.gif", env="fel-drifting")
    assert simulator.call_args.args[0].settings()["run_seed"] == 3


def test_a_run_extends_and_repeats_from_its_config(run, tmp_path):
    line = "train --seed 4 --set env.noise=0.02 --set gamma=0.4 --out"
    assert run(f"{line} pieces --steps 17")[0] == 0
    assert "Resuming pieces at step 17" in run(f"{line} pieces --steps 40")[1]
    assert run("train --config pieces/config.toml --out whole")[0] == 0
    assert results(tmp_path / "pieces") == results(tmp_path / "whole")
    assert "has 40 steps already" in run(f"{line} pieces --steps 30")[1]
    assert "would override those of awake-noisy" in run("train per-naf2 awake-noisy --config whole/config.toml")[1]
    assert "env.noise is 0.02 there and 0.03 here" in run(f"{line} pieces --set env.noise=0.03")[1]


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_set_wins_over_the_config_file(run, tmp_path, encode):
    (tmp_path / "mine.toml").write_bytes(encode("gamma = 0.1\ntau = 0.2\n[env]\nnoise = 0.01\n"))
    run("train --steps 0 --eval-episodes 0 --config mine.toml --set gamma=0.7 --set hidden_sizes=(64,64) --out run")
    config = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert (config["gamma"], config["tau"], config["env"]["noise"]) == (0.7, 0.2, 0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train pernaf", "Did you mean 'per-naf'"),
        ("train naf linac", "Did you mean 'linac4'"),
        ("train --set gama=0.5", "Did you mean 'gamma'"),
        ("train --set env.plain=y", "Did you mean 'plane'"),
        ("train --set gamma", "NAME=VALUE"),
        ("train --set gamma=0,5", "gamma cannot be '0,5'"),
        ("train --set seed=3", "Give it as --seed"),
        ("train --steps -5", "steps cannot be -5"),
        ("train --config absent.toml", "Cannot read absent.toml"),
        ("train naf MountainCarContinuous-v0 --set env.speed=3", "unexpected keyword argument 'speed'"),
        ("train naf a:b:c", "cannot make a:b:c"),
        ("train --set env.name=awake", "Unknown awake option 'name'"),
        (f"train --out {'x' * 300}", "name too long"),
        ("evaluate absent", "absent does not exist"),
        ("list awak", "Did you mean 'awake'"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_nothing(run, tmp_path, line, message):
    status, text = run(line)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in text


def test_list_shows_names_and_options(run):
    assert all(name in run("list")[1] for name in ("per-naf2", "linac4-noisy", "published-awake"))
    assert "priority_alpha=0.6" in run("list per-naf")[1]
    assert "priority_alpha" not in run("list naf")[1]
    assert 'plane="x"' in run("list linac4")[1]
    assert "gamma" in run("list steering")[1]


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["list"]])
def test_help_does_not_import_jax(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, "jax" in imported) == (0, True, False)


@pytest.mark.heavy
def test_a_run_survives_each_way_of_stopping_and_then_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache := tmp_path / "cache"))
    train = [*COMMAND, "train", "--steps", "2000", "--checkpoint-every", "100", "--out"]
    broken, step = tmp_path / "broken", 0

    def saved():
        return max((int(path.stem[5:]) for path in broken.glob("checkpoints/step-*.safetensors")), default=0)

    for stop, status in [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]:
        with subprocess.Popen([*train, broken], stderr=subprocess.PIPE, text=True) as process:
            while saved() == step and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.03)
            process.send_signal(stop)
            text = process.communicate()[1]
        assert (process.returncode, "Traceback" in text) == (status, False)
        assert not step or f"at step {step}." in text
        step = saved()
        assert stop == signal.SIGKILL or f"saved at step {step}." in text
    subprocess.run([*train, broken], check=True)
    compiled = set(cache.rglob("*"))
    subprocess.run([*train, tmp_path / "whole"], check=True)
    assert results(broken) == results(tmp_path / "whole")
    assert set(cache.rglob("*")) == compiled != set()


@pytest.mark.filterwarnings("always")
def test_an_environment_in_the_current_folder_is_not_evaluated_unasked(run, tmp_path):
    (tmp_path / "my_line.py").write_text("import gymnasium, toys\ngymnasium.register('MyLine-v0', toys.Counter)\n")
    small = "--set hidden_sizes=[16] --set batch_size=16 --set replay_capacity=64"
    assert "ask for one with --eval-episodes" in run(f"train per-naf2 my_line:MyLine-v0 --steps 4 --out a {small}")[1]
    status, text = run(f"train per-naf2 my_line:MyLine-v0 --steps 8 --out a {small} --eval-episodes 2")
    assert (status, "cannot be put back as it was at step 4" in text, "2 starts: 3 steps each" in text) == (
        0,
        True,
        True,
    )


def test_an_installed_package_can_offer_an_agent(run, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[steersman.agents]\nmy-agent = mine:MINE\n")
    (tmp_path / "mine.py").write_text("from steersman.agents.dqn import DQN\nMINE = DQN(target_period=77)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "target_period=77" in run("list my-agent")[1]


def test_an_own_class_is_watched_stopped_early_evaluated_and_exported(run, tmp_path):
    (tmp_path / "doubled.py").write_text(
        "from steersman import agents\n"
        "class Double(agents.DQN):\n    double = True\n"
        "def show(agent, metrics):\n    print('called at', metrics['steps'])\n"
    )
    status, text = run(
        "train doubled:Double CartPole-v1 --steps 900 --eval-every 200 --target-return 1 "
        "--callback doubled:show --callback-every 100 --out a"
    )
    summary = json.loads((tmp_path / "a/summary.json").read_text())
    assert (status, summary["steps"], summary["best"]["step"]) == (0, 200, 200)
    assert "called at 100" in text and "target_return=1" in summary["stopped"]
    first, later = (json.loads(run(f"evaluate a/best --json --seed {seed}")[1])["evaluation"] for seed in (0, 3))
    assert first["returns"][3:] == later["returns"][:-3]
    assert run("export a --format numpy")[0] == 0


@pytest.mark.heavy
def test_executables_are_kept_unless_a_module_of_the_users_was_imported(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache := tmp_path / "cache"))
    (tmp_path / "mine.py").write_text("def watch(agent, metrics): pass")
    train = [*COMMAND, "train", "a2c", "CartPole-v1", "--steps", "40", "--eval-episodes", "0", "--out"]
    subprocess.run([*train, "watched", "--callback", "mine:watch"], check=True, cwd=tmp_path)
    assert not list(cache.glob("executables-*/*"))
    for out in ("cold", "warm"):
        subprocess.run([*train, out], check=True, cwd=tmp_path)
        assert len(list(cache.glob("executables-*/*"))) == 3  # the shapes, the first weights and the loop
    assert results(tmp_path / "warm") == results(tmp_path / "cold")
