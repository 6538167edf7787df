"""What `learn` and `steersman train` send to collectors."""

import json
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
from recorded import READERS, from_csv
from toys import Aim, Delayed, assert_same_run, small

import steersman
from steersman import UsageError, extend
from steersman.hooks.collectors import dispatch

pytestmark = pytest.mark.heavy

SPEED = "Train/StepsPerSecond"


@pytest.fixture(autouse=True)
def no_pictures_and_no_registrations():
    with mock.patch.dict(dispatch.REGISTERED), mock.patch("steersman.hooks.keeping.draw_pictures"):
        yield


def series(records, name):
    return [(step, value) for step, tag, value in records if tag == name]


def timeless(records):
    return [(step, tag, None if tag == SPEED else value) for step, tag, value in records]


def test_collectors_hold_the_episodes_the_loss_and_the_evaluation_and_change_nothing(tmp_path, require):
    require("tensorboardX"), require("tensorboard")
    agent = small(Aim, warmup_steps=15).learn(40, out=tmp_path, eval_episodes=2, collectors=list(READERS))
    records, plain, losses = from_csv(tmp_path), small(Aim, warmup_steps=15).learn(10), []
    for step in (20, 30, 40):
        losses.append((step, float(plain.learn(10).run.progress.loss)))
    assert_same_run(agent, plain)
    assert series(records, "Loss") == losses
    assert series(records, "Train/EpisodeLength") == [(step, 5) for step in range(5, 41, 5)]
    assert [value for _, value in series(records, "Train/EpisodeReturn")] == plain.episodes["return"].tolist()
    assert series(records, "Eval/AverageReturns") == [(40, plain.evaluate(2)["return"])]
    assert [step for step, speed in series(records, SPEED) if speed > 0] == [10, 20, 30, 40]
    for read in READERS.values():  # TensorBoard keeps 32 bits
        assert [(s, tag, np.float32(v)) for s, tag, v in read(tmp_path)] == [
            (s, t, np.float32(v)) for s, t, v in records
        ]


def test_a_run_that_goes_back_or_is_run_again_records_each_step_once(tmp_path):
    def learn(agent, steps, folder, episodes):
        agent.learn(steps, out=tmp_path / folder, checkpoint_every=23, eval_episodes=episodes, collectors=["csv"])

    learn(small(Aim), 40, "whole", 1)
    learn(small(Aim), 34, "cut", 0)
    (tmp_path / "cut/checkpoints/step-0000000034.safetensors").unlink()  # as if it had been killed just before
    for steps in (17, 0):
        learn(steersman.load(tmp_path / "cut", env=Aim), steps, "cut", 1)
    assert timeless(from_csv(tmp_path / "cut")) == timeless(from_csv(tmp_path / "whole"))


def test_a_collector_that_fails_costs_no_steps(tmp_path):
    class Offline(extend.Collector):
        def write(self, statistics):
            raise ConnectionError

    extend.add_collector("offline", Offline)
    agent = small(Aim)
    with pytest.raises(ConnectionError):
        agent.learn(12, out=tmp_path, collectors=["offline"])
    assert steersman.load(tmp_path).steps == agent.steps > 0


def test_a_resumed_run_goes_on_recording_without_being_told_again(tmp_path):
    agent = small(Aim).learn(10, out=tmp_path, eval_episodes=0, collectors=["csv"])
    agent.learn(10, out=tmp_path, eval_episodes=0)
    rows = (tmp_path / "metrics/csv/metrics.csv").read_text().splitlines()
    assert [int(row.partition(",")[0]) for row in rows if "EpisodeReturn" in row] == [5, 10, 15, 20]


def test_a_wrong_collector_is_refused_before_the_first_step(tmp_path):
    agent = small(Aim)
    with pytest.raises(UsageError, match="Did you mean 'csv'"):
        agent.learn(5, out=tmp_path / "run", collectors=["cvs"])
    with pytest.raises(UsageError, match="Give out as well"):
        agent.learn(5, collectors=["csv"])
    assert (agent.steps, list(tmp_path.iterdir())) == (0, [])
    agent.learn(5, out=tmp_path, eval_episodes=0)
    assert not (tmp_path / "metrics").exists()


@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [("a2c", {"rollout_steps": 3, "num_envs": 2}, [12, 24, 36]), ("reinforce", {}, [12, 21, 30])],
)
def test_the_compiled_loop_is_sampled_where_it_updates(name, options, steps, tmp_path):
    class Endless(Delayed):
        horizon = 3

        def step(self, key, state, action):
            state, outcome = super().step(key, state, action)
            return state, outcome._replace(terminated=False)

    agent, plain = (steersman.Agent(name, Endless(), hidden_sizes=(4,), **options) for _ in range(2))
    agent.learn(36, out=tmp_path, eval_episodes=0, collectors=["csv"])
    assert [step for step, _ in series(from_csv(tmp_path), "Loss")] == steps
    assert_same_run(agent, plain.learn(36))


def test_a_killed_command_goes_on_with_each_step_once(tmp_path, require):
    require("tensorboardX"), require("tensorboard")
    (tmp_path / "sinks.py").write_text(
        "import os, time\nfrom steersman.extend import Collector\n"
        "class Stall(Collector):\n"
        "    def write(self, statistics):\n"
        "        if statistics[-1].step > 50 and not os.path.exists('stalled'):\n"
        "            open('stalled', 'w').close(), time.sleep(600)\n"
    )
    command = [sys.executable, "-m", "steersman", "train", "--steps=120", "--checkpoint-every=50", "--out=run"]
    command += [f"--collector={name}" for name in (*READERS, "sinks:Stall")]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as first:
        while first.poll() is None and not (tmp_path / "stalled").exists():
            time.sleep(0.1)
        first.kill()
    assert from_csv(tmp_path / "run")[-1][0] > 50
    assert "at step 50" in subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    episodes, summary = (
        steersman.load(tmp_path / "run").episodes,
        json.loads((tmp_path / "run/summary.json").read_text()),
    )
    for read in READERS.values():
        records = read(tmp_path / "run")
        assert series(records, "Train/Solved") == list(zip(episodes["step"], episodes["is_success"], strict=True))
        assert [step for step, _ in series(records, SPEED)] == list(range(10, 121, 10))
        assert series(records, "Eval/FinalRMS") == [(120, pytest.approx(summary["evaluation"]["final_rms"]))]
