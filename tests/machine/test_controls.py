"""Pausing, resuming and stopping a run, at any moment and with changes by hand."""

import concurrent.futures
import contextlib
import json
import signal
import threading
import time

import numpy as np
import pytest
from machine.rig import BEST, IDEAL, MATRIX, START, STEP, Line, numbers, offsets, rows_of, writing
from numpy.testing import assert_allclose, assert_array_equal

import steersman
from steersman import UsageError
from steersman.machine import Controls, MachineEnv, MachineError, Stopped, optimize
from steersman.search import Bayes

ACTIONS = [1, 1, -0.5], [-1, -1, 0.5], [-0.5, -1, 0.5]  # a good step and two bad ones


def elsewhere(function, *arguments):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments).result()


def attend(clock, env, *visits):
    """An operator who comes each time that the run stands paused, makes the next of the `visits`, and resumes."""
    visits, notes, sleep = list(visits), [], clock.sleep

    def look(seconds):
        sleep(seconds)
        if (status := env.controls.status).phase == "paused":
            notes.append(status.note)
            visits.pop(0)()
            elsewhere(env.controls.resume)

    clock.sleep = look
    return notes


def correct(env):
    """By the true matrix, to the goal."""
    observation, info = env.reset()
    while not info["is_success"]:
        observation, _, _, cut, info = env.step(np.linalg.solve(MATRIX, -observation) / STEP)
        if cut:
            observation, info = env.reset()


def summary(folder):
    return json.loads((folder / "run/summary.json").read_text())


@pytest.mark.parametrize("order", ["pause", "keep", "restore"])
def test_an_order_at_any_call_is_heeded_within_one_write(tmp_path, clock, order):
    with writing(tmp_path / "clean", clean := Line(clock)) as env:
        correct(env)
    for call in range(2, clean.calls, 2):
        line, given = Line(clock), []
        env = writing(tmp_path / str(call), line)
        orders = {"pause": env.controls.pause, "keep": lambda env=env: env.controls.stop(keep=True)}
        give = orders.get(order, lambda env=env: env.controls.stop(keep=False))
        line.before = lambda line, _, call=call, give=give, given=given: (
            line.calls == call and (give(), given.append(len(line.writes)))
        )
        vars(clock).pop("sleep", None)
        attend(clock, env, lambda line=line, given=given: given.append(len(line.writes)))
        with env:
            correct(env)
        assert not line.violations
        if order == "pause":
            assert given[1] <= given[0] + 1 and env.result.reached
        elif order == "restore":
            assert_allclose(line.points, START, atol=1e-12)
            assert env.result.state in ("initial", "untouched") and "restore" in env.result.reason
        else:
            before = [START, *line.writes[: given[0]]]
            assert (
                np.linalg.norm(offsets(line.points))
                <= 1.5 * min(np.linalg.norm(offsets(each)) for each in before) + 0.1
            )
            assert env.result.state in ("best", "untouched") and "keep" in env.result.reason


def test_keeping_goes_back_to_the_best_settings_and_the_block_ends_quietly(tmp_path, line):
    with writing(tmp_path, line) as env:
        env.reset()
        for action in ACTIONS:
            env.step(action)
        env.controls.stop(keep=True)
        env.step([1, 1, 1])
        pytest.fail("the run went on")
    assert_allclose(line.points, BEST)
    assert (env.result.state, env.controls.status.phase, summary(tmp_path)["error"]) == ("best", "ended", None)


@pytest.mark.parametrize("state", ["paused", "without beam"])
def test_keeping_moves_nothing_while_it_is_paused_or_without_beam(tmp_path, line, state):
    with writing(tmp_path, line) as env:
        env.reset()
        for action in ACTIONS:
            env.step(action)
        if state == "paused":
            env.controls.pause()
            line.move(0, -0.3)
        line.forced = {"Q": 0.0} if state == "without beam" else {}
        env.controls.stop(keep=True)
    assert (len(line.writes), env.result.state) == (3, "kept")
    assert_allclose(list(summary(tmp_path)["settings"].values()), line.points)
    assert (env.result.last_rms is None) == (state == "paused")  # no shot has shown the settings made by hand
    with writing(tmp_path, line, out="next"):  # no claim is left
        pass


def test_a_change_by_hand_is_taken_over_and_no_fault_undoes_it(tmp_path, line, clock):
    env = writing(tmp_path, line)
    attend(clock, env, lambda: line.move(1, 0.7))
    with pytest.raises(ZeroDivisionError), env:
        env.reset()
        before, *_ = env.step(ACTIONS[0])
        env.controls.pause()
        observation, _, solved, cut, info = env.step([1, 1, 1])
        assert (len(line.writes), solved, cut, info["applied_action"].any()) == (1, False, True, False)
        assert_array_equal(observation, before)  # a move of nothing has changed nothing
        assert_allclose(env.reset()[0], offsets(by_hand := [0.5, 0.7, 0.05]), atol=1e-3)
        env.step([0, 0, 1])
        assert_allclose(line.points, [0.5, 0.7, 0.55])
        raise ZeroDivisionError
    assert_allclose(line.points, by_hand)
    assert env.result.state == "kept" and "by hand" in env.outcome
    assert "Changed by hand: K2 from 0 to 0.7 mrad." in [event["note"] for event in summary(tmp_path)["events"]]
    assert [row["set:K2"] for row in rows_of(tmp_path / "run/writes.csv") if row["why"] == "hand"] == ["0.7"]


def test_settings_from_before_a_change_by_hand_do_not_come_back_as_the_best(tmp_path, line, clock):
    env = writing(tmp_path, line)
    attend(clock, env, lambda: line.move(1, -0.5))
    with env:
        env.reset(), env.step(ACTIONS[0])
        env.controls.pause()
    assert_allclose(line.points, [0.5, -0.5, 0.05])


def test_an_operator_who_is_quicker_than_the_guard_does_not_end_the_run(tmp_path, line, clock):
    env = writing(tmp_path, line)
    attend(clock, env, lambda: None)
    line.before = lambda line, _: line.writes and not line.moves[2:] and (env.controls.pause(), line.move(2, 0.9))
    with env:
        correct(env)
    assert env.result.reached and not line.violations


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: line.move(0, 1.5), "K1 is set outside its limits"),
        (lambda line: line.forced.update({"M1": 30.0}), "beyond the abort limit at M1"),
        (lambda line: line.forced.update({"BLM": 9.0}), "BLM reads 9"),
        (lambda line: line.forced.update({"K2:GET": 0.5}), "has not settled"),
        (lambda line: line.forced.update({"Q": 0.0}), "No beam"),
        (lambda line: line.unreachable.add("K3:SET"), "no connection to K3:SET"),
    ],
)
def test_it_says_why_it_cannot_resume_and_stays_paused(tmp_path, line, clock, spoil, message):
    env = writing(tmp_path, line)
    notes = attend(
        clock, env, lambda: spoil(line), lambda: (notes.append(len(line.writes)), line.mend(), line.move(0, 0))
    )
    with env:
        env.reset(), env.step(ACTIONS[0])
        env.controls.pause()
        correct(env)
    assert "cannot resume" in notes[1] and message in notes[1] and notes[2] == 1
    assert env.result.reached and not line.violations


def test_a_program_that_resumes_by_itself_gets_the_refusal_and_nothing_moves(tmp_path, line):
    with pytest.raises(MachineError, match=r"cannot resume.*abort limit"), writing(tmp_path, line) as env:
        env.reset(), env.step(ACTIONS[0])
        env.controls.pause()
        line.move(0, 0.9), line.forced.update({"M1": 30.0})
        env.controls.resume()
        env.reset()
    assert (len(line.writes), line.points[0], env.result.state) == (1, 0.9, "kept")


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_signal_ends_a_pause_but_undoes_no_change_by_hand(tmp_path, line, clock, by_hand):
    env = writing(tmp_path, line)
    attend(clock, env, lambda: (by_hand and line.move(1, 0.7), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt), env:
        env.reset(), env.step(ACTIONS[0])
        env.controls.pause()
        env.reset()
    assert_allclose(line.points, [0.5, 0.7, 0.05] if by_hand else START)
    assert_allclose(list(summary(tmp_path)["settings"].values()), line.points)


def test_a_restore_after_a_pause_undoes_changes_by_hand_too_in_limited_steps(tmp_path, line):
    with writing(tmp_path, line) as env:
        env.reset(), env.step(ACTIONS[0])
        env.controls.pause()
        line.move(1, 0.7)
        env.controls.stop(keep=False)
    assert_allclose(line.points, START, atol=1e-12)
    assert env.result.state == "initial" and not env.result.reached


def test_a_restore_after_a_pause_turns_back_if_the_old_settings_would_lose_the_beam(tmp_path, line, monkeypatch):
    with pytest.warns(UserWarning, match="NOT restored"), writing(tmp_path, line, {"readings": {"abort": 4}}) as env:
        correct(env)
        env.controls.pause()
        monkeypatch.setattr("machine.rig.MATRIX", 4 * MATRIX)
        env.controls.stop(keep=False)
    assert_allclose(line.points, IDEAL, atol=0.03)


def test_a_signal_after_a_pause_watches_the_way_back_too(tmp_path, line, monkeypatch):
    env = writing(tmp_path, line, {"readings": {"abort": 4}})
    with pytest.warns(UserWarning, match="NOT restored"), pytest.raises(KeyboardInterrupt), env:
        correct(env)
        env.controls.pause()
        monkeypatch.setattr("machine.rig.MATRIX", 4 * MATRIX)
        raise KeyboardInterrupt
    assert max(abs(offsets(each)).max() for each in line.writes[2:]) < 4


@pytest.mark.parametrize("shot", range(9, 22, 2))
def test_a_pause_does_not_spend_the_shots_that_lead_back_to_the_best(tmp_path, line, clock, shot):
    env = writing(tmp_path, line, {"shots": {"budget": 21, "average": 3}})
    attend(clock, env, lambda: None)
    env.watch(lambda row: row["shot"] == shot and env.controls.pause())
    with env, contextlib.suppress(Stopped):
        env.reset()
        for action in (ACTIONS[0], *[[0, -0.5, 0]] * 9):
            if env.step(action)[3]:
                env.reset()
    assert_allclose(line.points, BEST, atol=1e-9)


@pytest.mark.heavy
def test_a_pause_spoils_no_probe_of_a_matrix(tmp_path, line, clock):
    env = writing(tmp_path, line)
    attend(clock, env, lambda: None, lambda: None)
    env.watch(lambda row: row["shot"] in (1, 5) and env.controls.pause())
    with env:
        agent = steersman.Agent("svd", env).learn(8)
    assert_allclose(agent.response_matrix().values, MATRIX, atol=0.01)


def test_an_answer_counts_only_for_the_question_that_is_open(tmp_path, line):
    controls, seen = Controls(), []

    def operate():
        for act in ("pause", "yes", "no"):
            while (question := controls.status.question) is None or question in seen:
                time.sleep(0.001)
            stale.extend(controls.answer(old.number, True) for old in seen)
            seen.append(question)
            if act == "pause":
                controls.pause(), controls.resume()
            else:
                controls.answer(question.number, act == "yes")

    stale, operator = [], threading.Thread(target=operate, daemon=True)
    operator.start()
    with writing(tmp_path, line, confirm=controls.ask, controls=controls) as env, contextlib.suppress(Stopped):
        correct(env)
    assert stale == [False] * 3 and env.result.reason == "The step was declined."
    assert [each.tolist() for each in line.writes] == [[new for _, new in seen[1].changes.values()]]


def test_a_stop_must_say_what_to_do_with_the_result():
    with pytest.raises(UsageError, match="keep"):
        Controls().stop(keep="no")


class Hill:
    """Its top is at (3, 3), and its dose passes 1 beyond A = 4."""

    def __init__(self, folder):
        self.at, self.rng = {"A": 0.0, "B": 0.0}, np.random.default_rng(0)
        (folder / "HILL.toml").write_text("""
        knobs = { names = ["A", "B"], unit = "A", readback = "{name}", low = -9, high = 9, step = 1, tolerance = 1e-6 }
        objective = { channel = "SIGNAL", direction = "max" }
        constraints = { DOSE = { below = 1 } }
        shots = { budget = 200, settle = 0 }
        """)
        self.env = MachineEnv(folder / "HILL.toml", machine=self, write=True, out=folder / "run")

    @property
    def signal(self):
        return np.exp(-((self.at["A"] - 3) ** 2 + (self.at["B"] - 3) ** 2) / 20)

    def get(self, channels):
        return self.at | {
            "SIGNAL": self.rng.normal(self.signal, 0.003),
            "DOSE": self.rng.normal(self.at["A"] / 4, 0.003),
        }

    def set(self, values):
        self.at |= values


@pytest.mark.parametrize("who", ["agent", "generator"])
def test_a_search_goes_on_from_settings_made_by_hand_and_keeps_its_best(tmp_path, clock, who):
    env = (hill := Hill(tmp_path)).env
    notes = attend(clock, env, lambda: hill.set({"A": 6.0}), lambda: hill.set({"A": 2.5, "B": 5.5}))
    orders = {5: env.controls.pause, 30: lambda: env.controls.stop(keep=True)}
    env.watch(lambda row: orders.get(row["shot"], lambda: None)())
    if who == "agent":
        with env:
            steersman.Agent("bayes", env).learn(1000)
    else:
        optimize(env, search := Bayes(env.vocs, max_step=1))
        assert all(abs(each["DOSE"] - each["A"] / 4) < 0.02 for each in search.results if each["DOSE"] < 1)
    assert "the constraint DOSE" in notes[1] and hill.signal > 0.97 and env.result.shots < 45
    rows = [row for row in rows_of(tmp_path / "run/shots.csv") if int(row["shot"]) > 5]
    first = numbers(next(row for row in rows if row["why"] == "step"), "set")
    assert_allclose(first, [2.5, 5.5], atol=0 if who == "agent" else 1.001)


@pytest.mark.parametrize("later", [0, 2, 5])
@pytest.mark.parametrize("who", ["a fixed walk", "generator"])
def test_a_top_that_the_operator_has_found_is_not_given_up(tmp_path, clock, who, later):
    env = (hill := Hill(tmp_path)).env
    attend(clock, env, lambda: hill.set({"A": 3.0, "B": 3.0}))
    orders = {4: env.controls.pause, 5 + later: lambda: env.controls.stop(keep=True)}
    env.watch(lambda row: orders.get(row["shot"], lambda: None)())
    if who == "generator":
        optimize(env, Bayes(env.vocs, max_step=1))
    else:
        with env:
            env.trust({"A": 0.5, "B": 0.5})
            env.reset()
            while True:
                if env.step([-0.2, -0.2])[3]:
                    env.reset()
    assert hill.signal > 0.97
