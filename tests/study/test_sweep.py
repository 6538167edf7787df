"""Sweeps within this process. Real workers are in test_executors.py."""

import os
from unittest import mock

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.weightstats import ttest_ind

import steersman
from steersman.cli import main
from steersman.core.feed import Batch, Clock
from steersman.envs import task as tasks
from steersman.envs.pendulum import PENDULUM
from steersman.presets import all_presets
from steersman.study import bugs, trials
from steersman.study.recipes import prepare
from steersman.study.report import write_report
from steersman.study.sweep import check_continues, jobs, sweep

pytestmark = pytest.mark.heavy

OPTIONS = {"hidden_sizes": [8], "batch_size": 8, "loss": "squared", "imagination": False}
STUDY = """
agents = "per-naf"
tasks = "awake"
steps = 60
eval_episodes = 2
set = { hidden_sizes = [8], batch_size = 8, loss = "squared", imagination = false }
"""


@pytest.fixture(autouse=True)
def own_variables():
    with mock.patch.dict(os.environ):
        yield


def run_here(folder, plan, together=1, order=list):
    """Sweeps, and returns the runs that were handed out."""
    handed = []

    def execute(jobs, retry):
        for job in order(jobs):
            job()
            handed.extend(job.runs)
            yield len(job.runs)

    sweep(folder, plan, execute, together)
    return handed


def test_a_run_of_a_study_is_the_run_of_an_agent_in_any_order(folder, plan_of):
    plan = plan_of(STUDY, seeds=2)
    run_here(folder, plan, order=reversed)
    for run in plan.runs():
        agent = steersman.Agent("per-naf", "awake", seed=run.seed, **OPTIONS).learn(60)
        result, episodes = folder.result(run), agent.episodes
        assert result["scores"]["eval_return"] == agent.evaluate(2)["return"]
        assert result["scores"]["mean_return"] == pytest.approx(sum(episodes["return"]) / len(episodes["return"]))
        assert next(point for point in result["curve"] if point) == episodes["length"][0]
        assert not folder.run_folder(run).exists()


def test_a_second_sweep_does_only_what_is_missing_failed_or_damaged(folder, plan_of):
    study = STUDY + "vary.learning_rate = [1e-3, 1e29]"
    first = run_here(folder, plan_of(study, seeds=2))
    assert [folder.result(run)["status"] for run in first] == ["done", "diverged"] * 2
    assert run_here(folder, plan_of(study, seeds=2)) == []
    whole = folder.result(first[2])["scores"]
    folder.result_file(first[2]).write_text('{"status": "do')
    again = run_here(folder, plan_of(study, seeds=3))
    assert [run.seed for run in again] == [1, 2, 2]
    assert folder.result(first[2])["scores"] == whole


def test_a_failure_is_recorded_while_the_rest_go_on_and_is_tried_again(folder, plan_of):
    plan, evaluate = plan_of(STUDY, seeds=2), trials._scores

    def fail_once(agent, case):
        return evaluate(agent, case) if agent.summary()["seed"] else 1 / 0

    with mock.patch.object(trials, "_scores", fail_once):
        failed, fine = run_here(folder, plan)
    assert folder.result(failed)["error"] == "ZeroDivisionError: division by zero"
    assert folder.result(fine)["status"] == "done"
    assert run_here(folder, plan) == [failed]


def test_a_study_says_how_many_episodes_of_evaluation_were_cut(folder, plan_of, monkeypatch):
    """The goal is 13 steps away."""
    monkeypatch.setattr("steersman.run.evaluation.STEP_CAP", 10)
    study = 'agents = "dqn"\ntasks = "CliffWalking-v1"\nsteps = 2\neval_episodes = 3\n'
    run_here(folder, plan_of(study + "set = { hidden_sizes = [2], replay_capacity = 256 }", seeds=1))
    report = write_report(folder)
    assert pd.read_csv(report.page.with_name("runs.csv"))["eval_cut"].tolist() == [3]
    assert any("did not end and were cut" in note for note in report.notes)


def test_a_long_run_resumes_from_its_checkpoint(folder, plan_of):
    (run,) = (plan := plan_of(STUDY, seeds=1)).runs()
    run_here(folder, plan)
    whole = folder.result(run)["scores"]
    folder.result_file(run).unlink()
    steersman.Agent("per-naf", "awake", **OPTIONS).learn(25, out=folder.run_folder(run), eval_episodes=0)
    with mock.patch.object(steersman.Agent, "learn", autospec=True, side_effect=steersman.Agent.learn) as learn:
        run_here(folder, plan)
    assert [call.args[1] for call in learn.call_args_list] == [35]
    assert folder.result(run)["scores"] == whole
    assert not folder.run_folder(run).exists()


def test_results_are_not_pooled_with_those_of_a_changed_preset(folder, plan_of):
    run_here(folder, plan := plan_of(STUDY, seeds=1))
    check_continues(folder, plan)
    with (
        mock.patch.dict(all_presets()["steering"]["naf"], gamma=0.123),
        pytest.raises(steersman.UsageError, match=r"gamma is .* there and 0\.123 here"),
    ):
        check_continues(folder, plan)


def test_a_job_that_is_started_twice_runs_once(folder, plan_of):
    plan = plan_of(STUDY, seeds=1)
    run_here(folder, plan)
    written = folder.result_file(plan.runs()[0]).stat().st_mtime_ns
    trials.run_alone(folder, plan.runs()[0], keep=False)
    assert folder.result_file(plan.runs()[0]).stat().st_mtime_ns == written


def test_only_runs_of_one_shape_go_together(folder, plan_of):
    plan = plan_of(STUDY + 'vary = { gamma = [0.5, 0.6], loop = ["auto", "host"], env.dof = [8, 9] }', seeds=2)
    sizes = sorted((job.width, len(job.runs)) for job in jobs(folder, plan, plan.runs(), together=3))
    assert sizes == [(1, 1)] * 8 + [(3, 1)] * 2 + [(3, 3)] * 2


def test_runs_under_vmap_are_the_runs_alone_whatever_their_company(folder, plan_of, tmp_path):
    alone, again = type(folder)(tmp_path / "alone"), type(folder)(tmp_path / "again")
    plan = plan_of(STUDY.replace("60", "20") + "vary.learning_rate = [1e29, 1e-3]", seeds=2)
    run_here(folder, plan, together=3)
    run_here(alone, plan)
    run_here(again, plan._replace(cases=plan.cases[1:]), together=3)
    for run in plan.runs()[1::2]:
        assert folder.result(run)["scores"] == pytest.approx(alone.result(run)["scores"], rel=1e-3)
        assert folder.result(run)["scores"] == again.result(run)["scores"]
    for run in plan.runs()[::2]:
        assert folder.result(run) == alone.result(run)
        assert folder.result(run)["status"] == "diverged"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--on", "slurm"], "SLURM is not here"),
        (["--slurm", "time=5"], "no effect without --on slurm"),
        (["--scheduler", "nowhere"], "no effect without --on dask"),
        (["--workers", "100000"], "more than the"),
        (["--seeds", "0"], "--seeds cannot be 0"),
        (["--out", "."], "holds no study"),
    ],
)
def test_a_mistaken_command_starts_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    (tmp_path / "study.toml").write_text(STUDY)
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["sweep", "study.toml", *flags])
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


def test_a_dry_run_lists_what_is_left(folder, plan_of, tmp_path, capsys):
    run_here(folder, plan_of(STUDY + "first_seed = 2", seeds=1))
    plan_of(STUDY)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["sweep", str(tmp_path / "study.toml"), "--out", str(folder.path), "--seeds", "4", "--dry-run"])
    assert "awake | per-naf | 60 steps | seeds 0 to 1, 3\n3 of 4 runs" in capsys.readouterr().out
    assert folder.plan().seeds == [2]


def test_two_sweeps_cannot_share_a_folder(folder, plan_of):
    plan = plan_of(STUDY)
    with folder.claimed(plan), pytest.raises(steersman.UsageError, match="Another sweep"):
        run_here(folder, plan)


def test_the_wrappers_put_the_bugs_back():
    task = bugs.TimeLimitTerminates(bugs.UnscaledActions(PENDULUM))
    assert task.action_space == gymnasium.spaces.Box(-1, 1, (1,))

    def step(episode, _):
        episode, outcome = tasks.advance(task, episode, np.ones(1))
        return episode, outcome.terminated

    terminated = jax.lax.scan(step, tasks.begin(task, np.uint32(0))[0], length=200)[1]
    assert np.flatnonzero(terminated).tolist() == [199]


def test_one_priority_is_the_loss_of_the_batch(plan_of):
    (case,) = plan_of(STUDY + 'agent_wrappers = "steersman.study.bugs:one_priority_a_batch"').cases
    naf, key = prepare(case, 0).recipe.algorithm(), jax.random.key(0)
    obs = np.zeros((2, 10), np.float32)  # so that V and μ are 0, and each error is the reward
    batch = Batch(obs, obs, np.float32([0.2, 0.6]), np.zeros(2), obs, np.ones(2))
    report = jax.jit(lambda: naf.update(naf.init(key, obs[0]), key, batch, Clock(0, 0))[1])()
    assert report.errors.tolist() == pytest.approx([(0.2**2 + 0.6**2) / 4] * 2)


def test_a_watched_study_reports_evaluations_and_welchs_test(plan_of, folder):
    plan = plan_of(STUDY + "eval_every = 20\nseeds = 3\nvary.gamma = [0.1, 0.9]")
    run_here(folder, plan)
    write_report(folder)
    report = folder.path / "report"
    runs, curves, differences = (pd.read_csv(report / f"{name}.csv") for name in ("runs", "evaluations", "differences"))
    assert curves["step"].tolist() == [20, 40, 60] * 2 and runs["best_return"].notna().all()
    low, high = (runs["eval_steps"][runs["gamma"] == gamma] for gamma in (0.1, 0.9))
    (row,) = differences[differences["score"] == "eval_steps"].itertuples()
    p = ttest_ind(high, low, usevar="unequal")[1]
    assert (row.difference, row.p) == pytest.approx((high.mean() - low.mean(), p))
    assert (report / "evaluations.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (report / "scores.svg").read_text("utf-8")


def test_a_run_of_a_study_stops_early(plan_of, folder):
    run_here(folder, plan_of(STUDY + "eval_every = 20\ntarget_return = -1e6\nseeds = 1"))
    write_report(folder)
    assert pd.read_csv(folder.path / "report/runs.csv")["steps_taken"].tolist() == [20]
