"""Channel Access to a real IOC. These tests run in a network namespace that has only loopback."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from machine import loopback
from machine.gateway import CREATE_CH_FAIL, SERVER_DISCONN, Gateway
from machine.ioc import GET, IDEAL, LINE, SET, Ioc, X
from machine.loopback import confined
from machine.rig import numbers, rows_of

import steersman
from steersman.errors import UsageError
from steersman.machine import MachineEnv, MachineError
from steersman.machine.systems.epics import Epics
from steersman.machine.systems.indexed import Indexed

pytestmark = pytest.mark.heavy

FILE = {
    "machine": {"system": "epics", "timeout": 10},
    "knobs": {
        "names": LINE.correctors,
        "unit": "urad",
        "channel": SET,
        "readback": GET,
        **{"low": -1500, "high": 1500, "step": 300, "tolerance": 2, "missteer": 100},
    },
    "readings": {"names": LINE.monitors, "unit": "cm", "channel": X, "reference": 0, "goal": 0.1, "abort": 3},
    "shots": {"budget": 60, "settle": 0.05},
    "charge": {"channel": "CHARGE", "minimum": 0.5},
    "losses": {"LOSS": 5},
}
BRISK = {"timeout": 1, "retries": 0}  # for the tests that wait for a time limit
INWARD = np.sign(IDEAL)  # an action that moves every knob by a whole step
INVALID = 3  # a severity


@pytest.fixture
def ioc(tmp_path, monkeypatch, missing):
    if not all(map(importlib.util.find_spec, ("caproto", "softioc"))):
        missing("caproto and softioc are not installed; `make test-all` installs them")
    monkeypatch.chdir(tmp_path)
    yield (ioc := Ioc())
    ioc.kill()


def describe(**changes):
    Path("awake.toml").write_text(tomli_w.dumps({title: FILE[title] | changes.get(title, {}) for title in FILE}))
    return "awake.toml"


def writing(**changes):
    return MachineEnv(describe(**changes), out="run", write=True)


def started(line, **options):
    return subprocess.Popen(loopback.command("steersman.cli:main", *line.split()), **options)


def run(line):
    """The exit status and the complaint."""
    with started(line, stderr=subprocess.PIPE, text=True) as process:
        print(complaint := process.stderr.read())
    return process.returncode, complaint


def is_at(ioc, settings):
    return np.allclose(ioc.get(SET), settings) and np.allclose(ioc.get(GET), settings, atol=2.2)


@pytest.mark.parametrize("who", ["--agent response", "--policy trained"])
@confined
def test_the_awake_line_is_corrected_over_channel_access(ioc, who):
    if "trained" in who:
        steersman.Agent("per-naf2", "awake", seed=100).learn(600).save("trained")
    ioc.boot(ramp=0.2)
    before = ioc.rms()
    assert run(f"tune {describe()} {who} --out run --write")[0] == 0
    after, rows = ioc.rms(), rows_of(Path("run/shots.csv"))
    print(f"{who}: true RMS {before:.3f} to {after:.3f} cm in {len(rows)} shots")
    assert before > 0.4 and after < 0.11 and numbers(rows[-1], "set").tolist() == ioc.get(SET).tolist()
    for row in (row for row in rows if row["valid"] == "1"):  # each shows the orbit after its move
        assert abs(numbers(row, "reading") - LINE.values @ (numbers(row, "set") - IDEAL)).max() < 0.03


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("agent", ["response", "bayes"])
@confined
def test_a_stopped_tuner_leaves_the_line_restored_or_restorable(ioc, agent, number):
    ioc.boot()
    job = describe_objective(200) if agent == "bayes" else f"{describe()} --missteer"
    with started(f"tune {job} --agent {agent} --out run --write") as tuner:
        while tuner.poll() is None and len(rows_of(Path("run/writes.csv"))) < 5:
            time.sleep(0.1)
        tuner.send_signal(number)
    assert tuner.returncode == (143 if number == signal.SIGTERM else -9)
    if number == signal.SIGKILL:
        assert ioc.get(SET).any()
        assert run("restore run")[0] == 0
    assert not ioc.get(SET).any() and len(rows_of(Path("run/shots.csv"))) >= 4


def describe_objective(budget):
    """Two correctors bring the beam at two monitors to a place, while a third monitor stays within a window."""
    knobs = FILE["knobs"] | {"names": LINE.correctors[:2], "channel": SET[:2], "readback": GET[:2]}
    first, second, third = X[2:5]
    start = -LINE.values @ IDEAL
    wanted = start + LINE.values[:, :2] @ [500, -400]
    tables = {name: FILE[name] for name in ("machine", "charge", "losses")} | {
        "knobs": knobs,
        "objective": {"targets": {first: wanted[2], second: wanted[3]}},
        "constraints": {third: {"above": start[4] - 2, "below": start[4] + 2}},
        "shots": FILE["shots"] | {"budget": budget},
    }
    Path("spot.toml").write_text(tomli_w.dumps(tables))
    return "spot.toml"


@confined
def test_a_major_alarm_an_array_filter_and_a_name_with_brackets_are_read_as_they_are(ioc):
    ioc.boot()
    with contextlib.closing(Epics(timeout=10)) as epics:
        found = Indexed(epics).get(["HIGH", "ARRAY.[1]", "BPM[0]", "ARRAY[{0}]"])
    assert [each.value for each in found.values()] == [1, 2, 3, 1]


@confined
def test_a_record_without_write_access_leaves_no_step_half_made(ioc):
    ioc.boot()
    with contextlib.closing(Epics(timeout=10)) as epics:
        with pytest.raises(PermissionError, match="no write access to READ_ONLY"):
            epics.set({SET[0]: 1, "READ_ONLY": 1})
        assert epics.get(SET[:1])[SET[0]].value == 0


@pytest.mark.parametrize(
    ("loss", "complaint"),
    [
        ({"SCAN": "Passive"}, "LOSS .* never been measured"),
        ({"INP": "LOSS:HELD CP", "SCAN": "Passive"}, "LOSS .* stale.* only when its value changes"),
        ({"INP": "NEVER_READ MS"}, "LOSS .* invalid"),
    ],
    ids=["never read", "read on change", "of an unread record"],
)
@confined
def test_a_loss_record_that_measures_nothing_is_refused_before_the_first_write(ioc, loss, complaint):
    ioc.boot(changed={"LOSS": loss})
    with pytest.raises(MachineError, match=complaint), writing(shots=BRISK) as env:
        env.reset()
        env.step(INWARD)
    assert not ioc.history("fields").any()


@confined
def test_a_loss_record_that_is_scanned_but_never_posted_serves_until_its_scan_stops(ioc):
    ioc.boot(changed={"LOSS": {"MDEL": 1, "ADEL": 1}})
    with pytest.raises(MachineError, match=r"LOSS .* stale"), writing(shots=BRISK) as env:
        env.reset()
        env.step(INWARD)
        moved = ioc.get(SET)
        ioc.put({"LOSS.SCAN": "Passive"})
        env.step(INWARD)
    assert moved.all() and is_at(ioc, 0)


@confined
def test_a_monitor_that_is_undefined_is_no_reading(ioc):
    ioc.boot(changed={X[3]: {"INP": "", "VAL": "NaN"}, X[4]: {"SCAN": "Passive", "VAL": 0.01}})
    complaint = f"No number from {LINE.monitors[3]}, {LINE.monitors[4]}"
    with pytest.raises(MachineError, match=complaint), writing(shots=BRISK, readings={"coarse": True}) as env:
        env.reset()


@confined
def test_a_set_point_that_was_never_processed_counts_only_if_its_supply_agrees(ioc):
    ioc.boot(changed={f"{SET[2]}:DAC": {"VAL": 50}})
    assert (ioc.get([f"{point}.SEVR" for point in SET]) == INVALID).all()
    with pytest.raises(MachineError, match=f"{LINE.correctors[2]} is set to 0 and reads back"), writing(shots=BRISK):
        pass


@pytest.mark.parametrize("ramp", [0, 2.5])
@confined
def test_a_knob_that_a_write_has_left_invalid_is_restored(ioc, ramp):
    ioc.boot(ramp=ramp)
    with pytest.raises(MachineError, match=LINE.correctors[1]), writing(shots=BRISK) as env:
        env.reset()
        env.step(INWARD)
        ioc.put({f"{SET[1]}.SIMM": "YES"})
        assert not ioc.get([f"{SET[1]}.SEVR"])
        env.step(-INWARD / 10)
    assert is_at(ioc, 0) and env.outcome == "The machine is back at its initial settings."


@confined
def test_a_later_restore_goes_by_the_read_back_of_an_invalid_set_point(ioc):
    ioc.boot()
    with writing(shots=BRISK) as env:
        env.reset()
        env.step(INWARD)
    ioc.put({f"{SET[1]}.SIMM": "YES", SET[1]: 900})
    assert ioc.get([f"{SET[1]}.SEVR"]) == INVALID and ioc.get(GET)[1] < -100
    assert run("restore run")[0] == 0 and is_at(ioc, 0)


@pytest.mark.parametrize("way", ["direct", "gateway", "hasty gateway"])
@confined
def test_the_line_is_restored_once_its_ioc_is_back(ioc, monkeypatch, way):
    ioc.boot()
    gateway = Gateway(hasty="hasty" in way)
    gateway.listen()
    if way != "direct":
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", gateway.address)
    with pytest.raises(MachineError, match="from the machine failed"), writing(machine={"timeout": 1}) as env:
        env.reset()
        env.step(INWARD)
        saved = ioc.get(SET)
        ioc.kill()
        (reboot := threading.Timer(0.5, ioc.boot, kwargs={"start": saved.tolist()})).start()
        env.step(INWARD)
    reboot.join()
    assert saved.all() and is_at(ioc, 0) and env.outcome == "The machine is back at its initial settings."
    assert (SERVER_DISCONN in gateway.sent, CREATE_CH_FAIL in gateway.sent) == (way != "direct", "hasty" in way)


@pytest.mark.filterwarnings("ignore:Exception in thread search")  # caproto's, which dies of the refusal
@confined
def test_a_server_that_answers_a_search_before_it_listens_is_reached_later(ioc, monkeypatch):
    ioc.boot()
    monkeypatch.setenv("EPICS_CA_ADDR_LIST", (gateway := Gateway()).address)
    epics, found = Epics(timeout=1), None
    with pytest.raises(ConnectionError):
        epics.get(["HIGH"])
    gateway.listen()
    for _ in range(30):
        with contextlib.suppress(ConnectionError):
            found = found or epics.get(["HIGH"])["HIGH"].value
        time.sleep(0 if found else 0.1)
    assert found == 1


@pytest.mark.filterwarnings("ignore:Exception in thread search")
@confined
def test_a_pause_before_the_greeting_does_not_lose_the_ioc(ioc, monkeypatch):
    """A full collection of garbage makes one. The IOC's greeting is then read before ours has gone out."""
    from caproto.threading.client import VirtualCircuitManager

    send, pauses = VirtualCircuitManager.send, [0.3]

    def send_late(*arguments, **options):
        time.sleep(pauses.pop() if pauses else 0)
        send(*arguments, **options)

    ioc.boot()
    monkeypatch.setattr(VirtualCircuitManager, "send", send_late)
    with contextlib.closing(Epics()) as epics:
        assert epics.get(["HIGH"])["HIGH"].value == 1 and not pauses


@confined
def test_an_ioc_that_restarts_with_other_settings_is_left_alone_until_a_restore(ioc):
    ioc.boot(start=(initial := IDEAL / 4).tolist())
    with pytest.warns(UserWarning, match="NOT restored"), pytest.raises(MachineError), writing() as env:
        env.reset()
        env.step(INWARD)
        ioc.kill()
        ioc.boot()
        env.step(INWARD)
    assert not ioc.history("fields").any()
    assert run("restore run")[0] == 0 and is_at(ioc, initial)


@confined
def test_supplies_that_ramp_for_longer_than_any_timeout_move_together_there_and_back(ioc):
    ioc.boot(ramp=2.5)
    with pytest.raises(ZeroDivisionError), writing(machine={"timeout": 2}, shots=BRISK) as env:
        env.reset()
        env.step(INWARD)
        raise ZeroDivisionError
    travel = abs(ioc.history("fields"))
    assert travel.max() == 300 and np.ptp(travel, axis=1).max() < 30 and is_at(ioc, 0)


@confined
def test_a_supply_that_finishes_its_ramp_before_it_turns_is_waited_for(ioc):
    ioc.boot(ramp=3)
    with pytest.raises(KeyboardInterrupt), writing(shots={"timeout": 0.5}) as env:
        env.reset()
        threading.Timer(0.6, os.kill, [os.getpid(), signal.SIGINT]).start()
        env.step(INWARD)
    assert abs(ioc.history("fields")).max() > 250 and is_at(ioc, 0)
    assert env.outcome == "The machine is back at its initial settings."


@confined
def test_the_dry_run_names_a_drive_limit_below_the_files(ioc):
    ioc.boot(changed={SET[4]: {"DRVH": 800}})
    status, complaint = run(f"tune {describe()} --agent response")
    assert status == 2 and "DRVH" in complaint and f'"{LINE.correctors[4]}" = 800' in complaint


@confined
def test_a_lower_drive_limit_counts_too_but_equal_ones_are_none(ioc):
    ioc.boot(changed={SET[0]: {"DRVL": 0, "DRVH": 0, "LOPR": -1, "HOPR": 1}, SET[4]: {"DRVL": -700}})
    with pytest.raises(UsageError, match=f"For {LINE.correctors[4]}, low .*DRVL.* = -700"), writing():
        pass
    with writing(knobs={"low": -700}) as env:
        env.reset()


@confined
def test_five_pulses_are_averaged_though_monitors_are_scanned_faster_than_the_beam(ioc):
    ioc.boot(fast=True, period=0.5)
    with writing(shots={"average": 5}) as env:
        observation, _ = env.reset()
    rows, pulses = rows_of(Path("run/shots.csv")), ioc.history("orbit").tolist()
    seen = sorted({pulses.index(numbers(row, "reading").tolist()) for row in rows})
    assert [row["valid"] for row in rows] == ["1"] * 5 and len(seen) == 5
    assert np.allclose(observation, np.median(np.array(pulses)[seen], axis=0))


@pytest.mark.parametrize(("noise", "coarse"), [(0.005, False), (0, True)])
@confined
def test_a_value_held_from_before_a_move_is_not_taken_for_its_result(ioc, noise, coarse):
    ioc.boot(fast=True, period=0.5, noise=noise)
    with writing(readings={"coarse": coarse}, shots=BRISK) as env:
        env.reset()
        for _ in range(3):
            observation, *_ = env.step(INWARD / 3)
            assert abs(observation - LINE.values @ (ioc.get(SET) - IDEAL)).max() < 0.03
