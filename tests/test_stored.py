"""The files that earlier versions wrote still load, give what they gave then, and can be continued."""

import csv
import json
import pickle
import runpy
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from toys import Aim, Peephole

import steersman
from steersman import UsageError
from steersman.cli import app
from steersman.replay import PrioritizedReplayBuffer
from steersman.study.folder import StudyFolder
from steersman.study.recipes import prepare
from steersman.study.study_file import read_study
from steersman.study.sweep import check_continues, to_do
from steersman.study.trials import run_alone

STORED = Path(__file__).parent / "stored"
RECORDED = json.loads((STORED / "0.1/recorded.json").read_text())
DEFAULTS = STORED / "0.1-defaults"
WITH_OLD_DEFAULTS = json.loads((DEFAULTS / "recorded.json").read_text())

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error:.*cannot be put back", "ignore:This run began with")]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "0.1", tmp_path / "stored"))


def command(line):
    assert not app(line.split(), standalone_mode=False)


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_format_1_gives_its_recorded_actions_without_pickle_and_goes_on(monkeypatch):
    """It was saved after 42 steps on readings near 1000."""
    path, recorded = STORED / "format-1.safetensors", json.loads((STORED / "format-1.json").read_text())
    with monkeypatch.context() as patch:
        for name in ("load", "loads", "Unpickler"):
            patch.setattr(pickle, name, None)
        agent = steersman.load(path)
    actions = agent.predict(recorded["observations"], deterministic=True)[0]
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-4)
    with pytest.raises(UsageError, match="no environment"):
        agent.learn(1)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert steersman.load(path, env=Aim(offset=1000.0)).learn(3).episodes["length"].tolist() == [5] * 9


@pytest.mark.parametrize("path", RECORDED)
def test_an_agent_gives_its_recorded_actions(path):
    agent, recorded = steersman.load(path), RECORDED[path]
    observations = np.array(recorded["observations"], agent.observation_space.dtype)
    assert agent.steps == recorded["steps"]
    np.testing.assert_allclose(agent.predict(observations, deterministic=True)[0], recorded["actions"], atol=1e-4)
    if "values" in recorded:
        np.testing.assert_allclose(agent.value(observations), recorded["values"], atol=1e-4)


@pytest.mark.parametrize("path", WITH_OLD_DEFAULTS)
def test_an_agent_with_scaled_one_hot_inputs_or_its_own_kappa_acts_and_exports_as_it_did(path):
    agent, recorded = steersman.load(DEFAULTS / path), WITH_OLD_DEFAULTS[path]
    observations = recorded["observations"]
    np.testing.assert_allclose(agent.value(observations), recorded["values"], atol=1e-5)
    command(f"export {DEFAULTS / path} --format numpy --out policy.py")
    for policy in (agent, runpy.run_path("policy.py")["Policy"]()):
        assert policy.predict(observations, deterministic=True)[0].tolist() == recorded["actions"]


@pytest.mark.parametrize("path", WITH_OLD_DEFAULTS)
def test_such_an_agent_goes_on_to_learn_what_it_would_have(path):
    recorded = WITH_OLD_DEFAULTS[path]
    steersman.load(DEFAULTS / path).learn(30).save("again")
    values = steersman.load("again").learn(30).value(recorded["observations"])
    np.testing.assert_allclose(values, recorded["values 60 steps later"], atol=1e-3)


def test_a_run_folder_with_scaled_one_hot_inputs_resumes_with_them_and_hands_them_on():
    recorded = WITH_OLD_DEFAULTS["lake"]
    shutil.copytree(DEFAULTS / "lake", "lake")
    command("train --config lake/config.toml --out lake --steps 160 --eval-episodes 0")
    values = steersman.load("lake").value(recorded["observations"])
    np.testing.assert_allclose(values, recorded["values 60 steps later"], atol=1e-3)
    heir = steersman.Agent("dqn", "FrozenLake-v1", hidden_sizes=[8], replay_capacity=128).warm_start(DEFAULTS / "lake")
    np.testing.assert_allclose(heir.value(recorded["observations"]), recorded["values"], atol=1e-5)


def test_an_agent_that_flattened_its_picture_and_overlooked_its_mask_goes_on_so():
    recorded = json.loads((DEFAULTS / "peephole.json").read_text())
    agent = steersman.load(DEFAULTS / "peephole.safetensors", env=Peephole()).learn(60)
    values = [agent.q_value(Peephole().reset(seed=seed)[0]) for seed in range(3)]
    np.testing.assert_allclose(values, recorded["values"], atol=1e-3)
    assert agent.episodes["return"].tolist() == recorded["returns"]


def test_a_run_of_the_steering_preset_resumes_and_repeats_without_imagination():
    recorded = json.loads((STORED / "0.1-steering/recorded.json").read_text())
    shutil.copytree(STORED / "0.1-steering/run", "steered")
    command("train --config steered/config.toml --out again --steps 20 --eval-episodes 0")
    for steps in 15, 20:
        options = "--set hidden_sizes=[4] --set replay_capacity=32 --set env.dof=4"
        command(f"train per-naf2 awake {options} --out steered --steps {steps} --eval-episodes 0")
    later = "actions 10 steps later"
    for path, key in (STORED / "0.1-steering/run", "actions"), ("steered", later), ("again", later):
        actions = steersman.load(path).predict(recorded["observations"], deterministic=True)[0]
        np.testing.assert_allclose(actions, recorded[key], atol=1e-3)


def test_a_new_agent_takes_over_from_such_a_run():
    recorded = json.loads((STORED / "0.1-steering/recorded.json").read_text())
    heir = steersman.Agent("per-naf2", steersman.make("awake", dof=4), hidden_sizes=[4], replay_capacity=32)
    actions = heir.warm_start(STORED / "0.1-steering/run").predict(recorded["observations"], deterministic=True)[0]
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-4)


def test_a_run_folder_resumes_in_mid_episode():
    (first,) = table("run/episodes.csv")
    command("train --config run/config.toml --out run --steps 400 --eval-episodes 0")
    episodes = table("run/episodes.csv")
    assert (episodes[0], [(row["step"], row["length"]) for row in episodes[1:]]) == (first, [("400", "200")])


@pytest.mark.parametrize("path", ["sac.safetensors", "ppo.safetensors", "pixels"])
def test_an_agent_goes_on_with_its_episode(path):
    episodes = steersman.load(path).learn(200).episodes
    assert episodes["step"][-1] > RECORDED[path]["steps"]
    assert episodes["length"].cumsum().tolist() == episodes["step"].tolist()  # so none was abandoned


def test_a_buffer_has_its_steps_and_priorities():
    """Step i led from i to i + 1 for a reward of i, step 3 was truncated, and steps 2 to 5 got the errors 1 to 4."""
    batch = PrioritizedReplayBuffer.load("buffer.safetensors").sample(1000)
    rows = zip(batch.observation, batch.reward, batch.discount, batch.extras["twice"], strict=True)
    assert set(rows) == {(2, 3.5, 0.25, 4), (3, 3, 0.5, 6), (4, 6.5, 0.25, 8), (5, 5, 0.5, 10)}
    assert np.bincount(batch.index) == pytest.approx([0, 0, 100, 200, 300, 400], abs=2)


def test_a_study_reports_and_lacks_only_further_seeds(capsys):
    command("sweep study.toml --out study --seeds 3 --dry-run")
    assert "seeds 2\n1 of 3 runs" in capsys.readouterr().out
    command("report study")
    shots = [json.loads(path.read_text())["scores"]["shots_to_converge"] for path in Path().glob("study/runs/*/*.json")]
    means = {row["score"]: float(row["mean"]) for row in table("study/report/summary.csv")}
    assert (len(shots), means["shots_to_converge"]) == (2, sum(shots) / 2)


def test_further_seeds_of_a_study_have_its_former_preset():
    (case,) = read_study("study.toml", 3, StudyFolder(Path("study"))).cases
    config = prepare(case, seed=2).config()
    assert (config["imagination"], config["activation"]) == (False, "tanh")


def sweep_here(seeds, text=None):
    if text:
        Path("former.toml").write_text(text)
    folder = StudyFolder(Path("former"))
    plan = read_study("former.toml", seeds, folder)
    check_continues(folder, plan)
    with folder.claimed(plan):
        for run in to_do(folder, plan):
            run_alone(folder, run, keep=False)
    return {(run.case.agent, run.seed): folder.result(run) for run in plan.runs()}


def test_a_study_goes_on_with_its_defaults_and_with_what_is_now_refused(monkeypatch):
    """Its steps pass the end of annealing, and its own agent never reads hidden_sizes. Version 0.1 ran seed 0."""
    shutil.copytree(DEFAULTS / "study", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    recorded = json.loads(Path("seed-1.json").read_text())
    results = sweep_here(seeds=2)
    assert [result["status"] for result in results.values()] == ["done"] * 4
    assert results["qr-dqn", 1]["curve"] == recorded["curve"]
    assert results["qr-dqn", 1]["config"]["kappa"] == 1
    assert "later steps change nothing" in results["qr-dqn", 1]["warning"]

    text = Path("former.toml").read_text()
    new = sweep_here(1, text.replace("anneal_steps = 150", "anneal_steps = 200").partition("# Its own")[0])
    assert (new["qr-dqn", 0]["config"]["kappa"], "_scale_binary" in new["qr-dqn", 0]["config"]) == (0, False)
    assert sweep_here(3, text)["qr-dqn", 2]["config"]["_scale_binary"]


def test_a_tuning_run_is_undone_and_its_log_is_learnt_from():
    steersman.machine.restore("tuning")
    assert json.loads(Path("magnets.json").read_text()) == pytest.approx({"H1": 0.25, "H2": -0.5})
    with steersman.machine.MachineEnv("line.toml") as env:
        agent = steersman.Agent("response", env).warm_start("tuning/shots.csv")
    actions = agent.predict(RECORDED["tuning"]["observations"], deterministic=True)[0]
    np.testing.assert_allclose(actions, RECORDED["tuning"]["actions"], atol=1e-3)


def test_a_dopamine_base_dir_resumes(require, monkeypatch):
    require("gin")
    require("tensorboardX")
    from steersman.dopamine.config import Config

    monkeypatch.setattr(Config, "current", Config())
    before = steersman.dopamine.load_statistics("dopamine/logs", verbose=False)[0]
    command("dopamine --base_dir dopamine --gin_files cartpole.gin --gin_bindings Runner.num_iterations=2")
    after = steersman.dopamine.load_statistics("dopamine/logs", verbose=False)[0]
    assert after["iteration_0"] == before["iteration_0"]
    lengths = [sum(part["train_episode_lengths"]) for part in after.values()]
    assert (lengths[0], sum(lengths)) == (RECORDED["dopamine"]["steps"], steersman.load("dopamine").steps)
    assert lengths[1] >= 60
