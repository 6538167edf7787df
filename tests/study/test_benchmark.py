"""Human-normalised scores over many games."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

from steersman import UsageError
from steersman.cli import main
from steersman.dopamine import human_normalized
from steersman.envs.atari import AtariEnv
from steersman.envs.atari_scores import reference_scores
from steersman.study.statistics import stratified_estimate
from steersman.study.study_file import read_study


@pytest.fixture(autouse=True)
def no_emulator(monkeypatch):
    def game(self, name, preprocessing, render_mode=None):
        self.name, self.preprocessing = name, preprocessing
        self.observation_space, self.action_space = Box(0, 255, (84, 84, 1), np.uint8), Discrete(6)

    monkeypatch.setattr(AtariEnv, "__init__", game)


def test_a_random_policy_scores_0_and_a_human_1():
    assert human_normalized("Pong", np.array([-20.7, 14.6, 49.9])) == pytest.approx([0, 1, 2])
    assert human_normalized("ALE/Breakout-v5", 16.1) == pytest.approx(0.5)
    with pytest.raises(UsageError, match="game with a human score 'Pooyan'"):
        human_normalized("Pooyan", 1)


def test_the_shipped_study_follows_the_protocol():
    cases = read_study("atari-100k").cases
    games = {case.task for case in cases}
    assert (len(games), len(cases), all(map(reference_scores, games))) == (26, 130, True)
    names = ("sticky_actions", "terminal_on_life_loss", "no_ops", "stall_steps")
    protocols = {(*case[2:5], *(case.options[f"env.{name}"] for name in names)) for case in cases}
    assert protocols == {("atari", 100_000, 100, False, True, 29, 0)}


def test_the_interval_is_that_of_all_ways_to_draw_each_games_runs():
    scores = np.array([[0.0, 1, 5], [10, 12, 19]])
    draws = [list(itertools.product(runs, repeat=3)) for runs in scores]
    expected = np.percentile([np.mean(both) for both in itertools.product(*draws)], [2.5, 97.5])
    value, *interval = stratified_estimate(scores, lambda x: x.mean(axis=(-2, -1)))
    assert value == pytest.approx(47 / 6)
    np.testing.assert_allclose(interval, expected, atol=0.35)


SHARES = {"Pong": [0, 0.1, 0.2, 0.9], "Freeway": [0.3, 0.4, 0.5, 0.6], "Boxing": [0.7, 0.8, 2, 7]}
SPANS = {"Pong": (-20.7, 14.6), "Freeway": (0, 29.6), "Boxing": (0.1, 12.1)}


def test_a_report_sums_up_the_games_with_equal_weight(folder, plan_of, capsys):
    tasks = [f"ALE/{game}-v5" for game in (*SHARES, "Pooyan")]
    plan = plan_of(f"seeds = 4\nsteps = 10\nagents = ['der', 'spr']\ntasks = {tasks}")
    with folder.claimed(plan):
        for run in plan.runs():
            game = run.case.task[4:-3]
            if run.case.agent == "der" or (game, run.seed < 2) in (("Pong", True), ("Pong", False), ("Boxing", True)):
                low, high = SPANS.get(game, (0, 1))
                score = low + (high - low) * SHARES.get(game, range(4))[run.seed]
                with folder.run_lock(run):
                    folder.write_result(run, {"status": "done", "scores": {"eval_return": score}, "curve": [0, score]})
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["report", str(folder.path)])
    table = pd.read_csv(folder.path / "report" / "benchmark.csv").set_index("agent")
    expected = [[3, 3, 4, 0.55, 0.45, 1.125, 5.5 / 12], [2, 3, 2, 0.4, 0.4, 0.4, 0.6]]
    np.testing.assert_allclose(table[["games", "planned", "runs", "iqm", "median", "mean", "gap"]], expected)
    assert table.eval("iqm_low < iqm < iqm_high").all()
    assert re.search(r"der\s+0\.55 \(0\.\d+ to 0\.\d+\), 3 games", capsys.readouterr().out)
    assert "Over all games" in (folder.path / "report" / "report.html").read_text("utf-8")
