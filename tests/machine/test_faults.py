"""Each fault, at each call that a run makes to its machine."""

import contextlib
import json
import math
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from machine.rig import BEST, START, STEP, Line, numbers, offsets, play, rows_of, writing
from numpy.testing import assert_allclose, assert_array_equal

from steersman import UsageError
from steersman.machine import MachineError, Stopped, restore
from steersman.machine.folder import Folder
from steersman.run.signals import deferred_signals


def time_out(line):
    raise TimeoutError


def lasting(**attributes):
    return lambda line: vars(line).update(attributes)


def freeze(stamp_too):
    def start(line):
        now = line.read()["M2"]
        line.forced = {"M2": now if stamp_too else float(now.value)}

    return start


# What happens, and how a run that it strikes may end, the usual end first.
FAULTS = {
    "one timeout": (time_out, "initial"),
    "disconnect": (lasting(unreachable={"K1:SET", "K2:SET", "K3:SET", "M1"}), "unrestored"),
    "one supply disconnects": (lasting(unreachable={"K2:SET", "K2:GET"}), "unrestored"),
    "a monitor disconnects": (lasting(unreachable={"M3"}), "initial best"),
    "refused write": (lasting(refused={"K2:SET"}), "initial unrestored best"),
    "ignored write": (lasting(ignored={"K2:SET"}), "initial unrestored best"),
    "writes arrive but time out": (lasting(times_out_after_writing=True), "initial best"),
    "a supply trips": (lasting(forced={"K3:GET": -0.4}), "unrestored"),
    "frozen stamp": (freeze(stamp_too=True), "initial best"),
    "missing monitor": (lasting(forced={"M2": None}), "initial best"),
    "NaN": (lasting(forced={"M2": math.nan}), "initial best"),
    "exact zero": (lasting(forced={"M2": 0.0}), "initial best"),
    "no beam": (lasting(forced={"Q": 0.0, "M1": 0.5, "M2": -0.5, "M3": 1.0}), "initial best"),  # a perfect orbit
    "abort limit": (lasting(forced={"M1": 21.0, "M2": 0.0, "M3": None}), "initial best"),
    "losses": (lasting(forced={"BLM": 6.0}), "initial best"),
    "somebody else": (lambda line: line.move(2, 1.5), "unrestored best"),
    "SIGTERM": (lambda _: signal.raise_signal(signal.SIGTERM), "initial"),
    "Ctrl-C": (lambda _: signal.raise_signal(signal.SIGINT), "initial"),
}


def struck(folder, line, fault, call):
    """Plays with a `fault` from that `call` on. Returns the steps that were seen, and the error if there was one."""
    line.before, seen = lambda line, _: line.calls == call and fault(line), []
    try:
        with warnings.catch_warnings(action="ignore"):
            play(writing(folder, line), seen)
    except (MachineError, KeyboardInterrupt, SystemExit) as error:
        return seen, error
    return seen, None


def check_shots(folder, seen):
    """Whatever an agent was given, and whatever the log calls valid, is the true orbit at the true settings."""
    settings = START
    for observation, applied in seen:
        settings = settings + applied * STEP
        assert_allclose(observation, offsets(settings), atol=1e-3)
    rows = rows_of(folder / "run/shots.csv")
    assert [row["shot"] for row in rows] == [str(shot + 1) for shot in range(len(rows))]
    for row in rows:
        if row["valid"] == "1":
            assert_allclose(numbers(row, "observation"), offsets(numbers(row, "set")), atol=1e-3)
        else:
            assert row["problem"] and not row["reward"] and not row["observation:M1"]
    return rows


@pytest.mark.heavy
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_at_any_call_leaves_the_machine_restored_or_restorable(tmp_path, clock, name):
    (fault, allowed), clean, ends = FAULTS[name], Line(clock), set()
    play(writing(tmp_path / "clean", clean), [])
    for call in range(2, clean.calls + 1):  # the first reads the initial settings
        folder, line, clock.now = tmp_path / str(call), Line(clock), type(clock).now
        seen, error = struck(folder, line, fault, call)
        rows, summary = check_shots(folder, seen), json.loads((folder / "run/summary.json").read_text())
        ends.add(state := summary["state"])
        assert (summary["shots"], state == "best") == (len(rows), error is None)
        if state == "untouched":
            assert line.writes == []
            continue
        if state == "unrestored":
            assert "NOT restored" in error.__notes__[0] and f"steersman restore {folder}/run" in error.__notes__[0]
            line.mend()
            with pytest.raises(UsageError, match="has not put this machine back"):
                play(writing(folder, line, out="next"), [])
            restore(folder / "run", machine=line)
        # Only a person who turns a knob between our look and our write can make that write too long a step.
        assert [before for _, before, _ in line.violations] in ([], [1.5])
        assert_allclose(line.points, BEST if state == "best" else START, atol=1e-12)
    assert {allowed.split()[0]} <= ends - {"untouched"} <= set(allowed.split())


def after_two_steps(tmp_path, line, then, changes=None):
    with writing(tmp_path, line, changes) as env:
        env.reset()
        env.step([1, 1, -0.5]), env.step([0.5, 1, 0])
        then(env)


@pytest.mark.parametrize(
    ("forced", "message"),
    [
        ({"M1": 21.0, "M2": 0.0}, r"beyond the abort limit at M1: M1 is \+20.5 mm off, and its limit is 20"),
        ({"M2": math.inf}, "2 bad shots in one measurement. No number from M2"),
        ({"M2": 0.0}, "Exactly 0 from M2"),
        ({"M2": "broken"}, "Reading from the machine failed"),
        ({"Q": 0.1}, "No beam for 0.2 s"),
        ({"Q": math.nan}, "No beam for 0.2 s"),
        ({"BLM": math.nan}, "BLM reads nan"),
    ],
)
def test_a_fault_is_named(tmp_path, line, forced, message):
    with pytest.raises(MachineError, match=message) as error:
        after_two_steps(tmp_path, line, lambda env: lasting(forced=forced)(line) or env.step([0.1, 0, 0]))
    assert error.value.__notes__ == ["The machine is back at its initial settings."]
    assert_array_equal(line.points, START)


def test_a_monitor_that_repeats_its_value_under_new_stamps_is_frozen(tmp_path, line):
    def step(env):
        line.forced = {"M2": float(rows_of(tmp_path / "run/shots.csv")[-1]["reading:M2"])}
        env.step([0.1, 0, 0])

    with pytest.raises(MachineError, match="The same value again from M2"):
        after_two_steps(tmp_path, line, step)


def test_a_coarse_monitor_may_repeat_and_read_zero_but_no_other(tmp_path, line):
    def blank_another(env):
        line.forced["M3"] = 0.0
        env.step([0.1, 0, 0])

    line.forced = {"M2": 0.0}
    with pytest.raises(MachineError, match=r"Exactly 0 from M3\."):
        after_two_steps(tmp_path, line, blank_another, {"readings": {"coarse": {"M2": True, "default": False}}})
    assert [row["observation:M2"] for row in rows_of(tmp_path / "run/shots.csv")][:3] == ["0.5"] * 3


@pytest.mark.parametrize("after_the_write", [False, True])
def test_a_short_gap_in_the_beam_is_waited_out_without_a_write(tmp_path, line, clock, after_the_write):
    gap, written = [], []

    def beam(line, call):
        if not gap and (call == "set" or not after_the_write):
            gap.append(clock.now + 0.15)
        line.forced = {"Q": 0.0} if gap and clock.now < gap[0] else {}
        written.extend([clock.now] if call == "set" else [])

    with writing(tmp_path, line, {"charge": {"recovery": 30}}) as env:
        env.reset()
        line.before = beam
        assert_allclose(env.step([1, 1, -0.5])[0], offsets(BEST), atol=1e-3)
    assert len(written) == 1 and clock.now > gap[0] + 30 and (after_the_write or written[0] > gap[0] + 30)
    assert [row["valid"] for row in rows_of(tmp_path / "run/shots.csv")] == list("101" if after_the_write else "11")


@pytest.mark.parametrize("action", [[math.nan, 0, 0], [0, math.inf, 0], [0, 0], "up", [[1], 0, 0], None])
def test_a_caught_error_has_restored_already_and_ends_the_run(tmp_path, line, action):
    def go_on(env):
        with pytest.raises((MachineError, UsageError), match=r"NaN|3 numbers"):
            env.step(action)
        assert_array_equal(line.points, START)
        with pytest.raises(UsageError, match="has ended"):
            env.reset()

    after_two_steps(tmp_path, line, go_on)
    assert_array_equal(line.points, START)


def test_an_error_in_the_users_code_restores_along_a_straight_line(tmp_path, line):
    with pytest.raises(ZeroDivisionError):
        after_two_steps(tmp_path, line, lambda _: 1 / 0)
    assert_allclose(line.writes[2], (line.writes[1] + START) / 2)
    assert_array_equal(line.points, START)


@pytest.mark.parametrize("way", ["best", "restore"])
def test_a_long_move_waits_between_its_steps_even_without_a_readback(tmp_path, line, way):
    changes = {"knobs": {"readback": "{name}:SET"}, "shots": {"settle": 3}}
    with contextlib.suppress(Stopped), writing(tmp_path, line, changes) as env:
        env.reset()
        for _ in range(3):
            env.step([0, -1, 0])
        if way == "restore":
            raise Stopped
    times = [began for began, _, _ in line.moves[1:]]
    assert len(times) >= 6 and np.diff(times).min() >= 3
    assert_array_equal(line.points, START)


def test_a_change_by_somebody_else_between_two_steps_of_a_restore_stops_it(tmp_path, line, clock, monkeypatch):
    def sleep(seconds):
        clock.now += seconds
        if len(line.writes) == 3 and clock.now > line.moves[-1][0] + 1:
            line.move(1, 0.7)

    monkeypatch.setattr(clock, "sleep", sleep)
    with pytest.warns(UserWarning, match="Somebody else has changed K2"), contextlib.suppress(Stopped):  # noqa: SIM117
        with writing(tmp_path, line, {"shots": {"settle": 3}}) as env:
            env.reset(), env.step([0, -1, 0]), env.step([0, -1, 0])
            raise Stopped
    assert (len(line.writes), line.points[1]) == (3, 0.7)


@pytest.mark.parametrize("call", range(1, 15, 2))
@pytest.mark.parametrize("fault", ["one timeout", "SIGTERM", "Ctrl-C"])
def test_a_second_fault_does_not_stop_a_restore(tmp_path, line, fault, call):
    def fail(env):
        line.calls, line.before = 0, lambda line, _: line.calls == call and FAULTS[fault][0](line)
        raise ZeroDivisionError

    with pytest.raises({"SIGTERM": SystemExit, "Ctrl-C": KeyboardInterrupt}.get(fault, ZeroDivisionError)):
        after_two_steps(tmp_path, line, fail)
    assert line.calls >= call
    assert_array_equal(line.points, START)


def test_a_write_that_arrives_after_its_timeout_is_taken_back(tmp_path, line):
    def delay(env):
        send, queue = line.set, []

        def late(values):  # in order, as over one connection
            queue.append(values)
            if len(queue) == 1:
                raise TimeoutError
            line.set = send
            for each in queue:
                send(each)

        line.set = late
        env.step([0, 1, 0])

    with pytest.raises(MachineError, match="Writing to the machine failed"):
        after_two_steps(tmp_path, line, delay)
    assert_allclose([write[1] for write in line.writes[2:4]], [0.4, 0.2])
    assert_array_equal(line.points, START)


def test_a_stuck_knob_holds_up_no_other_and_is_named(tmp_path, line):
    with pytest.warns(UserWarning, match="NOT restored. K2 is set to 0.2"), pytest.raises(ZeroDivisionError):
        after_two_steps(tmp_path, line, lambda _: lasting(refused={"K2:SET"})(line) or 1 / 0)
    assert_allclose(line.points, [0.1, 0.2, 0.3])
    with pytest.raises(MachineError, match=r"K2 is set to 0.2, not to .*0.*, and reads back 0.2"):
        restore(tmp_path / "run", machine=line)
    assert restore(tmp_path / "run", keep=True) == {}
    line.mend()
    play(writing(tmp_path, line, out="next"), [])
    assert json.loads((tmp_path / "next/initial.json").read_text())["settings"]["K2"] == pytest.approx(0.2)


def test_nothing_is_written_after_somebody_else_has_taken_over(tmp_path, line):
    with pytest.warns(UserWarning, match="Somebody else has changed K1"), pytest.raises(ZeroDivisionError):
        after_two_steps(tmp_path, line, lambda _: line.move(0, 1.5) or 1 / 0)
    assert len(line.writes) == 2
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    with pytest.raises(MachineError, match=r"K1 is set to 1.5, outside its limits"):
        restore(moved, machine=line)
    assert_allclose(line.points, [1.5, -0.2, 0.3])


def test_a_full_disk_stops_the_run_but_not_the_restore(tmp_path, line, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        after_two_steps(tmp_path, line, lambda env: monkeypatch.setattr(Folder, "append", full) or env.step([1, 0, 0]))
    assert max(write[0] for write in line.writes) == pytest.approx(0.7)  # a write that cannot be logged is not made
    assert_array_equal(line.points, START)


@pytest.mark.parametrize("hide", [deferred_signals, lambda: contextlib.suppress(SystemExit)])
def test_a_signal_that_is_held_back_or_swallowed_still_stops_the_next_write(tmp_path, line, hide):
    def step(env):
        with hide():
            signal.raise_signal(signal.SIGTERM)
            env.step([0.5, 0, 0])
        env.step([0.5, 0, 0])

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        after_two_steps(tmp_path, line, step)
    assert max(write[0] for write in line.writes) == pytest.approx(0.7)
    assert_array_equal(line.points, START)
    assert (signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == (handler, -1)


def test_a_spent_budget_that_nobody_catches_restores(tmp_path, line):
    with pytest.raises(Stopped):
        after_two_steps(tmp_path, line, lambda env: env.reset(), {"shots": {"budget": 4}})
    assert_array_equal(line.points, START)


KILLER = """
import json, os, pathlib, signal, sys
from machine.rig import Clock, Line, play, writing
from steersman.machine import link

def killed(folder, call):
    def before(line, _):
        if line.calls == call:
            (folder / "magnets.json").write_text(json.dumps(line.points.tolist()))
            os.kill(os.getpid(), signal.SIGKILL)

    link.time, os.environ["STEERSMAN_CLAIMS"] = Clock(), f"{folder}-claims"  # each is a machine of its own
    line = Line(link.time)
    line.before = before
    if (child := os.fork()) == 0:
        play(writing(folder, line), [])
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

call = 1
while killed(pathlib.Path(sys.argv[1], str(call)), call):
    call += 1
assert "jax" not in sys.modules
"""


@pytest.mark.heavy
def test_after_a_kill_at_any_call_the_log_is_whole_and_restore_goes_back(tmp_path, clock, monkeypatch):
    subprocess.run([sys.executable, "-c", KILLER, tmp_path], cwd=Path(__file__).parents[1], check=True, timeout=300)
    astray = 0
    for magnets in tmp_path.glob("*/magnets.json"):
        line, folder = Line(clock, json.loads(magnets.read_text())), magnets.parent
        monkeypatch.setenv("STEERSMAN_CLAIMS", f"{folder}-claims")
        check_shots(folder, [])
        if not np.array_equal(line.points, START):
            astray += 1
            assert any(np.array_equal(numbers(row, "set"), line.points) for row in rows_of(folder / "run/writes.csv"))
            with pytest.raises(UsageError, match="has not put this machine back"):
                play(writing(folder, line, out="next"), [])
            restore(folder / "run", machine=line)
            assert (line.points.tolist(), line.violations) == (START.tolist(), [])
            play(writing(folder, line, out="next"), [])
    assert astray > 20
