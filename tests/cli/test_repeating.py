"""A run's config.toml repeats it, or says why it cannot."""

import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import steersman
from steersman import UsageError
from steersman.cli import app

pytestmark = pytest.mark.heavy

SMALL = {"hidden_sizes": [8], "batch_size": 8, "updates_per_step": 1}
TRAIN = "per-naf awake --steps 12 --set hidden_sizes=[8] --set batch_size=8 --set updates_per_step=1"


@pytest.fixture(autouse=True)
def without_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("steersman.hooks.keeping.draw_pictures", lambda *_: None)


def train(line):
    app(["train", *shlex.split(line), "--eval-episodes", "0"], standalone_mode=False)


def agent(**more):
    return steersman.Agent("per-naf", "awake", **SMALL, **more)


def actions(folder):
    return steersman.load(folder).predict(np.linspace(-1, 1, 10, dtype=np.float32), deterministic=True)[0].tolist()


def write_log():
    names = [f"action:{n}" for n in agent().run.recipe.devices.knobs]
    names += [f"observation:{n}" for n in agent().run.recipe.devices.readings]
    numbers = np.random.default_rng(0).uniform(-1, 0, (12, 21))
    rows = [f"{shot},1,1,0,0,{','.join(map(str, row))}" for shot, row in enumerate(numbers)]
    Path("log.csv").write_text("\n".join([f"shot,episode,valid,terminated,truncated,reward,{','.join(names)}", *rows]))


@pytest.mark.parametrize("start", ["trained", "trained --warm-start-steps 5", "naf --warm-start-steps 5", "log.csv"])
def test_a_warm_run_is_repeated_from_any_folder_and_resumed(start, tmp_path, monkeypatch):
    agent(seed=5).learn(20).save("trained")
    write_log()
    train(f"{TRAIN} --out first --warm-start {start}")
    train(f"{TRAIN} --out cold")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.copy("../first/config.toml", "copy.toml")
    train("--config copy.toml --out again")
    assert actions("again") == actions("../first") != actions("../cold")
    (tmp_path / "trained").unlink()
    train("--config copy.toml --out ../first --steps 14")
    assert tomllib.loads(Path("../first/config.toml").read_text())["run"]["warm_start"]["source"]
    with pytest.raises(UsageError, match="had another start"):
        train("--config copy.toml --out ../cold")


def test_a_source_that_has_changed_is_refused_unless_it_is_named_again():
    train(f"{TRAIN} --out trained")
    train(f"{TRAIN} --out first --warm-start trained")
    train(f"{TRAIN} --out trained --steps 20")
    with pytest.raises(UsageError, match="trained, which has changed or is gone"):
        train("--config first/config.toml --out again")
    train("--config first/config.toml --out again --warm-start trained")
    assert actions("again") != actions("first")


@pytest.mark.parametrize("finished", [True, False])
def test_a_warm_start_that_only_the_rest_of_its_folder_records_is_repeated(finished):
    """As version 0.1 wrote it."""
    train(f"{TRAIN} --out first --warm-start naf --warm-start-steps 5")
    config = tomllib.loads(Path("first/config.toml").read_text())
    config["run"].pop("warm_start", None)
    Path("first/config.toml").write_text(tomli_w.dumps(config))
    if not finished:
        Path("first/summary.json").unlink()
    train("--config first/config.toml --out again")
    assert actions("again") == actions("first")


def loaded(**changes):
    agent().learn(3).save("saved")
    return steersman.load("saved", **changes)


def stepped_by_hand():
    (stepped := agent()).act(observation := np.ones(10, np.float32))
    stepped.observe(-1.0, observation, False, False)
    return stepped


@pytest.mark.filterwarnings("ignore:.*cannot be put back")
@pytest.mark.parametrize(
    "make",
    [
        lambda: agent().warm_start(agent().learn(3)),
        lambda: agent().learn(3).warm_start("naf", 2),
        lambda: loaded(learning_rate=0.1),
        lambda: loaded(env="awake-noisy"),
        stepped_by_hand,
    ],
)
def test_a_past_that_no_file_can_repeat_is_refused_but_its_run_resumes(make):
    make().learn(2, out="first", eval_episodes=0)
    with pytest.raises(UsageError, match="cannot repeat its run"):
        train("--config first/config.toml --out again")
    train("--config first/config.toml --out first --steps 9")
    assert steersman.load("first").steps == 9


def test_a_run_goes_on_with_the_default_that_it_began_with():
    line = "qr-dqn CartPole-v1 --set hidden_sizes=[2] --set replay_capacity=256 --out run"
    train(f"{line} --steps 2 --set kappa=1.0")
    train(f"{line} --steps 4")
    assert (steersman.load("run").steps, steersman.load("run").options["kappa"]) == (4, 1.0)
    with pytest.raises(UsageError, match="holds a different run"):
        train(f"{line} --steps 6 --set kappa=0.5")
