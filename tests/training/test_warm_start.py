"""Starting from a shot log, from another agent's shots, and from a trained agent."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lines import SKEW, Line
from toys import LINE, UNIT, Aim, assert_same_run, drawn, rows, small, weights

import steersman
from steersman import UsageError
from steersman.beam.formats.shot_log import read_transitions
from steersman.cli.train import train
from steersman.envs.actions import ActionMap
from steersman.envs.task import Devices

pytestmark = pytest.mark.heavy

LOG = """\
note,episode,valid,reward,terminated,truncated,action:H,observation:X
start,1,1,0,0,0,,1.5
a,1,1,-1.25,0,0,0.5,2
no beam,1,0,,0,0,0.25,
after a bad shot,1,1,-3,0,0,0.75,3
b,1,1,-4,1,0,-1,4
another episode's first,2,1,-5,0,0,1,5
read again,2,1,-6,0,0,,6
c,2,1,-7,0,1,0,7
"""
TRANSITIONS = {(1.5, 0.5, -1.25, 2, False), (3, -1, -4, 4, True), (6, 0, -7, 7, False)}


@pytest.fixture
def log(tmp_path):
    def write(text=LOG):
        (tmp_path / "shots.csv").write_bytes(text.encode())
        return tmp_path / "shots.csv"

    return write


def stored(agent):
    batch = drawn(agent)
    return rows(batch.obs, batch.action, batch.reward, batch.next_obs, batch.discount == 0)


def test_a_log_fills_the_replay_and_is_learnt_from_but_costs_no_step(log):
    agent = small().warm_start(log())
    assert stored(agent) == TRANSITIONS
    assert (agent.steps, len(agent.episodes["step"])) == (0, 0)
    assert not np.array_equal(weights(agent), weights(small()))
    assert stored(small().warm_start(log(), steps=1)) == {(6, 0, -7, 7, False)}


def test_a_warm_started_run_resumes_exactly(log, tmp_path):
    agent = small(Aim()).warm_start(log()).learn(7, out=tmp_path / "run", eval_episodes=0)
    resumed = steersman.load(tmp_path / "run", env=Aim())
    assert_same_run(resumed.learn(6), agent.learn(6))
    assert resumed.steps == 13 and resumed.run.sound()


@given(st.sampled_from([",", ";", "\t"]), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.booleans())
def test_a_log_that_a_spreadsheet_saved_reads_the_same(tmp_path_factory, delimiter, newline, titled, marked):
    text = LOG if delimiter == "," else LOG.replace(",", delimiter).replace(".", ",")
    text = "\ufeff" * marked + "Night shift, 2 May\n\n" * titled + text + delimiter * 7 + "\n"
    (path := tmp_path_factory.mktemp("log") / "shots.csv").write_bytes(text.replace("\n", newline).encode())
    columns = zip(*(transition[:5] for transition in read_transitions(path, LINE, ActionMap(UNIT), None)), strict=True)
    assert rows(*columns) == TRANSITIONS


HEAD = "shot,episode,why,valid,reward,terminated,truncated,action:H,observation:X"
NUMBERED = [f"{n},1,{'step' if n > 1 else 'reset'},1,-{n},0,0,{n / 8 if n > 1 else ''},{n}" for n in range(1, 9)]


def pairs(path):
    return [
        (each.observation[0], each.next_observation[0]) for each in read_transitions(path, LINE, ActionMap(UNIT), None)
    ]


@given(st.permutations(range(1, 9)), st.sets(st.integers(3, 8), max_size=4))
def test_the_shots_numbers_give_their_order_and_show_the_gaps(tmp_path_factory, order, deleted):
    path = tmp_path_factory.getbasetemp() / "sorted.csv"
    path.write_text("\n".join([HEAD, *(NUMBERED[n - 1] for n in order if n not in deleted)]))
    assert pairs(path) == [(n - 1, n) for n in range(2, 9) if not {n - 1, n} & deleted]


@pytest.mark.parametrize("why", ["check", "best", "missteer"])
def test_a_move_of_the_guard_is_no_transition_but_may_be_the_start_of_one(log, why):
    text = "\n".join([HEAD, *NUMBERED[:2], f"3,1,{why},1,-3,0,0,,3", *NUMBERED[3:5]])
    assert pairs(log(text)) == [(1, 2), (3, 4), (4, 5)]


def test_joined_logs_go_by_their_times(log):
    runs = [[f"2026-05-0{day}T10:00:0{n},{NUMBERED[n]}{day}" for n in range(3)] for day in (1, 2)]
    text = "\n".join([f"time,{HEAD}", *runs[1][::-1], f"time,{HEAD}", *runs[0]])
    assert pairs(log(text)) == [(11, 21), (21, 31), (12, 22), (22, 32)]
    with pytest.raises(UsageError, match="repeats shot"):
        pairs(log(text.replace("time,", "day,")))


def test_shots_may_be_numbered_within_each_episode(log):
    second = [row.replace(",1,", ",2,", 1) + "0" for row in NUMBERED[:2]]
    assert sorted(pairs(log("\n".join([HEAD, *sorted(NUMBERED[:2] + second)])))) == [(1, 2), (10, 20)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_log_with_capitals_and_units_reads_the_same(tmp_path, encoding):
    head, body = LOG.split("\n", 1)
    (path := tmp_path / "shots.csv").write_text(f"{head.upper()}\n,,,µm,,,,µm\n{body}", encoding)
    devices = Devices(("h",), "", (1,), ("x",), "", (1,), (0,))
    columns = zip(
        *(transition[:5] for transition in read_transitions(path, LINE, ActionMap(UNIT), devices)), strict=True
    )
    assert rows(*columns) == TRANSITIONS


def test_columns_are_matched_to_the_devices_by_name(log):
    lines = ["episode,valid,reward,terminated,truncated,action:V,action:H,observation:C,observation:A,observation:B"]
    for h, v in (("", ""), (1, 0), (1, 1)):
        a, b, c = SKEW @ [len(lines) - 1, len(lines) > 2]
        lines.append(f"1,1,0,0,0,{v},{h},{c},{a},{b}")
    line = Line()
    line.devices = Devices(("H", "V"), "", (1, 1), ("A", "B", "C"), "", (1, 1, 1), (0, 0, 0))
    agent = steersman.Agent("svd", line).warm_start(log("\n".join(lines)))
    np.testing.assert_allclose(agent.predict(SKEW @ [0.3, -0.2], deterministic=True)[0], [-0.3, 0.2], atol=1e-4)
    with pytest.raises(UsageError, match="no column action:V"):
        agent.warm_start(log())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",reward,", ",pay,", "0 columns named reward"),
        ("note,", "action:H,", "2 columns named action:H"),
        ("note,", "action:V,", "2 columns such as action:NAME, but this agent has 1"),
        ("action:H", "H", "not a shot log"),
        ("-7,0,1,0,7", "-7,0,1,0,nan", "Line 9 of .* 'nan' under observation:X"),
        ("-7,0,1,0,7", "-7,0,1,2,7", "Line 9 of .* is not in Box"),
        ("-7,0,1,0,7", "-7,0", "Line 9 of .* has 5 cells, but the header has 8"),
        ("c,2,1", "c,,1", "Line 9 of .* has nothing under episode"),
        ("c,2,1", "c,2,yes", "'yes' under valid"),
        (LOG[LOG.index("a,1") :], "", "holds no valid shot with an action"),
    ],
)
def test_a_faulty_log_is_refused_before_anything_is_learnt(log, old, new, message):
    agent = small()
    with pytest.raises(UsageError, match=message):
        agent.warm_start(log(LOG.replace(old, new)))
    assert_same_run(agent, small())


def test_another_agent_steers_and_its_shots_count():
    line, alone = (Line([[2.0]], guard=lambda action: action / 2) for _ in range(2))
    agent = small(line).warm_start("response", steps=12)
    steersman.Agent("response", alone).learn(12)
    np.testing.assert_allclose(line.visited, alone.visited)
    assert agent.steps == 12 and agent.episodes["is_success"].any()
    batch = drawn(agent)
    np.testing.assert_allclose(np.ravel(batch.next_obs - batch.obs), 2 * batch.action.ravel(), atol=1e-6)


def test_an_empty_report_of_the_applied_action_leaves_that_of_the_agent_that_steers():
    line = Line([[2.0]])
    line.step = lambda action: (*Line.step(line, action)[:4], {"applied_action": None})
    batch = drawn(small(line).warm_start("response", steps=12))
    np.testing.assert_allclose(np.ravel(batch.next_obs - batch.obs), 2 * batch.action.ravel(), atol=1e-6)


def test_a_new_agent_takes_over_a_policy_but_neither_its_replay_nor_its_steps(tmp_path):
    trained = small(Aim()).learn(30)
    trained.save(tmp_path / "trained")
    for source in (trained, tmp_path / "trained"):
        agent = small(Aim(offset=100), seed=1).warm_start(source)
        assert (agent.steps, agent.predict([0.3], deterministic=True)) == (0, trained.predict([0.3], None, None, True))
        assert drawn(agent.learn(5)).obs.min() > 90
    assert trained.learn(1).steps == 31


def test_warm_starts_that_cannot_work_are_refused(log):
    spaces = {"observation_space": LINE, "action_space": UNIT}
    for agent, source, steps, message in [
        (steersman.Agent("a2c", **spaces, hidden_sizes=[2]), log(), None, "only from actions that it drew"),
        (steersman.Agent("cobyla", **spaces), log(), None, "learns nothing from earlier shots"),
        (small(), log(), 4, "holds 3 transitions"),
        (small(), "response", None, "how many steps"),
        (small(), "respons", 5, "Did you mean 'response'"),
        (small(), "response", 5, "no environment"),
        (small(), 7, None, "needs a shot log"),
        (small(), steersman.Agent("response", Line()), 5, "They must be equal"),
        (small(), steersman.Agent("response", **spaces), None, "cannot take over"),
        (small(), small(activation="silu"), None, "activation is '.*' here"),
        (small(Aim()).learn(1), small(), None, "would lose what it has learnt"),
    ]:
        with pytest.raises(UsageError, match=message):
            agent.warm_start(source, steps)


def test_the_command_starts_warm_once_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = {"agent": "svd", "env": "awake", "warm_start": "response", "warm_start_steps": 20, "eval_episodes": 0}
    with pytest.raises(UsageError, match="part of the 10 of the run"):
        train(**start, steps=10, out=Path("a"))
    train(**start, steps=22, out=Path("a"))
    train(**start, steps=25, out=Path("a"))
    unbroken = steersman.Agent("svd", "awake").warm_start("response", 20).learn(5)
    assert_same_run(steersman.load("a"), unbroken)
    assert json.loads(Path("a/summary.json").read_text())["warm_start"] == {"source": "response", "steps": 20}
    with pytest.raises(UsageError, match="had another start"):
        train(**start | {"warm_start": "cobyla"}, steps=30, out=Path("a"))
