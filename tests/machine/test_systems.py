"""The same runs and faults over Channel Access, pvAccess and Tango, each to real servers."""

import contextlib
import importlib.util
import json
import math
import pkgutil
import subprocess
import threading
import time
import warnings

import numpy as np
import pytest
from machine import loopback
from machine.bench import JUNK, LIMITS, POINTS, Bench
from machine.hosts import Host
from machine.loopback import confined
from machine.rig import BEST, IDEAL, REFERENCE, START, Clock, Line, offsets, play, write_file
from machine.test_faults import FAULTS, check_shots
from numpy.testing import assert_allclose

from steersman import UsageError
from steersman.cli import main
from steersman.machine import MachineEnv, MachineError, link, restore
from steersman.machine.link import Link
from steersman.machine.systems import SYSTEMS
from steersman.machine.systems.indexed import Indexed

pytestmark = pytest.mark.heavy

THREE = ["epics", "pva", "tango"]
NEEDS = {"epics": ["caproto", "softioc"], "pva": ["p4p"], "tango": ["tango"], "pva to an IOC": ["p4p", "softioc"]}
SHORT = 0.7  # seconds, for a call that is meant to time out


def over(*names):
    return pytest.mark.parametrize("servers", names, indirect=True)


@pytest.fixture(scope="module")
def servers(request):
    with contextlib.closing(Bench(request.param)) as bench:
        yield bench, NEEDS[request.param]


@pytest.fixture
def bench(servers, missing):
    bench, modules = servers
    if not all(map(importlib.util.find_spec, modules)):
        missing(f"this needs {' and '.join(modules)}, which `make test-all` installs")
    if loopback.outside:
        bench.serve(Line(Clock()))
    return bench


@contextlib.contextmanager
def client(bench, timeout=20):
    with contextlib.closing(pkgutil.resolve_name(SYSTEMS[bench.system])(timeout)) as machine:
        yield machine


def reader(bench, machine):
    """Reads channels of the rig as the guard does."""
    link = Link(Indexed(machine), map(bench.channel, POINTS), lambda: None)
    return lambda *names: link.get([bench.channel(name) for name in names])


def at_last(call, failure):
    for _ in range(600):
        with contextlib.suppress(failure):
            return call()
        time.sleep(0.1)
    return call()


class Stepped:
    """The guard's clock, whose time passes only while it waits, so that a busy computer changes no run.

    It also stands before the calls of the control system's client, to give the line its say ahead of each.
    """

    def __init__(self, bench, monkeypatch):
        self._bench, self._stalled, self.machine = bench, False, None
        monkeypatch.setattr(link, "time", self)
        kind = pkgutil.resolve_name(SYSTEMS[bench.system])
        for name in ("get", "set"):
            monkeypatch.setattr(kind, name, self._watched(name, getattr(kind, name)))

    def monotonic(self):
        return self._bench.line.clock.now

    def sleep(self, seconds):
        bench = self._bench
        time.sleep(0.1 * self._stalled)  # a late answer takes real time
        bench.pull()
        bench.line.clock.sleep(seconds)
        bench.push()

    def _watched(self, name, call):
        def watched(machine, channels):
            bench, self.machine = self._bench, machine
            bench.line.before(bench.line, name)
            if bench.system == "epics" and bench.line.times_out_after_writing and name == "set":
                bench.stall("K2")  # which takes the write once it goes on
            try:
                return call(machine, channels)
            except TimeoutError:
                self._stalled = not bench.line.unreachable
                bench.resume()
                raise

        return watched


# So many writes have begun, and so many calls have followed the last.
MOMENTS = {"at the first write": (1, 0), "during a ramp": (2, 2), "on the way to the best settings": (4, 6)}
WAITING = {"one timeout", "writes arrive but time out", *(name for name in FAULTS if "disconnect" in name)}
CASES = [(name, "during a ramp") for name in FAULTS]
CASES += [(name, "on the way to the best settings") for name in FAULTS if name not in WAITING]  # those take real time
CASES += [
    (name, "at the first write")
    for name in ("one timeout", "one supply disconnects", "refused write", "ignored write", "somebody else", "Ctrl-C")
]


def played(folder, line, moment, strike, tables, **options):
    """The steps that were seen, the error if there was one, and the state in which the run ended."""
    seen, error, count = [], None, [0, 0]

    def before(line, call):
        count[:] = [count[0] + 1, 0] if call == "set" else [count[0], count[1] + 1]
        if tuple(count) == MOMENTS[moment]:
            line.before = lambda *_: None
            strike(line)

    line.before = before
    try:
        with warnings.catch_warnings(action="ignore"):
            play(MachineEnv(write_file(folder, **tables), out=folder / "run", write=True, **options), seen)
    except (MachineError, KeyboardInterrupt, SystemExit) as caught:
        error = caught
    assert line.before is not before
    return seen, error, json.loads((folder / "run/summary.json").read_text())["state"]


@pytest.mark.parametrize(("name", "moment"), CASES)
@over(*THREE)
@confined
def test_a_fault_ends_a_run_as_on_the_simulated_line(bench, tmp_path, monkeypatch, name, moment):
    (fault, allowed), line = FAULTS[name], bench.line
    with monkeypatch.context() as patch:
        patch.setattr(link, "time", (model := Line(Clock())).clock)
        patch.setenv("STEERSMAN_CLAIMS", str(tmp_path / "claims"))
        *_, expected = played(tmp_path / "model", model, moment, fault, {}, machine=model)
    clock = Stepped(bench, monkeypatch)

    def strike(line):
        if name in WAITING:
            clock.machine._patience.timeout = SHORT  # only now, since connecting may take longer
        bench.pull()
        try:
            fault(line)
        except TimeoutError:
            bench.stall("K1")
        else:
            bench.push()

    seen, error, state = played(tmp_path, line, moment, strike, bench.tables())
    check_shots(tmp_path, seen)
    assert state == expected and state in allowed.split() and (state == "best") == (error is None), error
    bench.pull()
    if state == "unrestored":
        assert "NOT restored" in error.__notes__[0]
        line.mend()
        bench.push()
        restore(tmp_path / "run")
        bench.pull()
    # Only a person who turns a knob between our look and our write can make that write too long a step.
    assert [before for _, before, _ in line.violations] in ([], [1.5])
    assert_allclose(line.points, BEST if state == "best" else START, atol=1e-12)


@contextlib.contextmanager
def running(bench):
    """The line in real time."""
    stop, clock, start = threading.Event(), bench.line.clock, time.monotonic() - bench.line.clock.now

    def run():
        while not stop.wait(0.01):
            bench.pull()
            clock.now = time.monotonic() - start
            bench.push()

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def tuned(bench, folder, agent, **changes):
    tables = bench.tables() | {"shots": {"timeout": 20, "settle": 0.03, "budget": 30}} | changes
    with running(bench), pytest.raises(SystemExit) as end:
        main(["tune", str(write_file(folder, **tables)), "--agent", agent, "--write", "--out", f"{folder}/run"])
    assert not end.value.code and bench.line.violations == []
    return np.sqrt(np.mean(offsets(bench.line.points) ** 2))


@over(*THREE)
@confined
def test_response_corrects_the_orbit(bench, tmp_path):
    assert tuned(bench, tmp_path, "response") < 0.1  # from 1.25


@over(*THREE)
@confined
def test_response_corrects_an_orbit_that_is_every_other_element_of_a_waveform(bench, tmp_path):
    readings = {"channel": bench.channel("ORBIT") + "[{2*index+1}]"}
    assert tuned(bench, tmp_path, "response", readings=readings) < 0.1


@over(*THREE)
@confined
def test_bayes_brings_three_readings_to_their_targets(bench, tmp_path):
    channels = [bench.channel("M1"), bench.channel("ORBIT") + "[{3}]", bench.channel("M3")]
    objective = {"targets": dict(zip(channels, REFERENCE.tolist(), strict=True)), "goal": 0.15}
    assert tuned(bench, tmp_path, "bayes", readings=None, objective=objective) < 0.16


@over(*THREE, "pva to an IOC")
@confined
def test_values_come_with_their_stamps_and_an_invalid_or_undefined_one_is_nan(bench):
    with client(bench) as machine:
        read, line = reader(bench, machine), bench.line
        values, stamps = read("M1", "K1:SET", "K1:GET", "IDLE")
        assert_allclose(values, [0.5 + 2 * (START - IDEAL)[0], 0.1, 0.1, math.nan], atol=1e-6)
        assert read("M1")[1] == stamps[0]
        line.forced = {"M2": None, "K1:GET": 0.25}
        line.clock.sleep(0.02)
        bench.push()
        later, new_stamps = read("M1", "M2", "K1:SET", "K1:GET")
        assert_allclose(later, [values[0], math.nan, 0.1, 0.25], atol=1e-6)
        assert new_stamps[0] > stamps[0]
        with pytest.raises(MachineError, match=r"(?i)text.* (answered ECA_GETFAIL|holds 'off', which is no number)"):
            read("TEXT")


@over(*THREE, "pva to an IOC")
@confined
def test_a_waveform_is_read_by_element_and_is_invalid_as_a_whole(bench):
    with client(bench) as machine:
        link, orbit = Link(Indexed(machine), [], lambda: None), bench.channel("ORBIT")
        elements = [f"{orbit}[{{{place}}}]" for place in (5, 0)]
        assert_allclose(link.get(elements)[0], [1 + offsets(START)[2], JUNK], atol=1e-6)
        with pytest.raises(MachineError, match="holds 6 values, not one"):
            link.get([orbit])
        with pytest.raises(MachineError, match="holds 6 values, so it has no element 6"):
            link.get([orbit + "[{6}]"])  # although there is room for 8
        bench.line.forced = {"M1": None}
        bench.push()
        assert np.isnan(link.get(elements)[0]).all()


@over(*THREE, "pva to an IOC")
@confined
def test_limits_beyond_the_servers_own_are_refused(bench, tmp_path):
    for key, side, wide, named in ("low", 0, -9, "DRVL .* min_value"), ("high", 1, 9, "DRVH .* max_value"):
        tables = bench.tables()
        tables["knobs"][key] = {"K2": wide, "default": LIMITS["K1"][side] / 2}
        complaint = f'For K2, {key} .*{named}.* "K2" = {LIMITS["K2"][side]:g}\\.'
        with pytest.raises(UsageError, match=complaint), MachineEnv(write_file(tmp_path, **tables)):
            pass


@over(*THREE, "pva to an IOC")
@confined
def test_a_refused_write_is_an_error(bench):
    bench.line.refused = {"K2:SET"}
    bench.push()
    with client(bench) as machine, pytest.raises(OSError, match=r"no write access to K2|not permitted|local mode"):
        machine.set({bench.channel("K2:SET"): 0.0})


@over(*THREE)
@confined
def test_a_lost_server_leaves_no_step_half_made_and_is_found_again(bench):
    line, step = bench.line, {bench.channel(name): 0.0 for name in POINTS}
    with client(bench) as machine:
        machine.get(list(step))
        machine._patience.timeout, line.unreachable = SHORT, {"K2"}
        bench.push()
        with pytest.raises(OSError, match=r"(?i)k2"):
            machine.get(list(step))
        with pytest.raises(OSError, match=r"(?i)k2"):
            machine.set(step)
        line.mend()
        bench.push()
        assert at_last(lambda: reader(bench, machine)(*POINTS), MachineError)[0].tolist() == START.tolist()


@over(*THREE)
@confined
def test_a_server_that_hangs_costs_one_timeout_however_many_channels_it_has(bench):
    names = [bench.channel(name) for name in ("K1:SET", "K3:SET", "M1", "M2", "Q", "BLM", "M3")]
    with client(bench) as machine:
        link = Link(Indexed(machine), [], lambda: None)
        link.get(names)
        machine._patience.timeout, began = 1, time.monotonic()
        bench.stall("K1")
        found = link.get_any(names)[0]
        assert 1 <= time.monotonic() - began < 4  # and not 7
        bench.resume()
    assert np.isnan(found).tolist() == [True] * 6 + [False]


@over("tango")
@confined
def test_tango_checks_every_device_before_it_writes_to_any(bench):
    first, second = map(bench.channel, POINTS[:2])
    with client(bench) as machine:
        for other, complaint in [
            (bench.channel("M1"), "can only be read"),
            (second.replace("Current", "Voltage"), "(?i)voltage.* not found"),
            (second.replace("/Current", ""), "(?i)line/k2"),
            ("K2:SET", "domain/family/member/attribute"),
        ]:
            with pytest.raises((OSError, ValueError), match=complaint):
                machine.set({first: 0.0, other: 0.0})
        with pytest.raises(PermissionError, match="can only be read"):
            machine.limits([bench.channel("M1")])
        assert reader(bench, machine)("K1:SET")[0] == START[0]


@over("tango")
@confined
def test_tango_ignores_case_and_rounds_for_a_knob_of_whole_numbers(bench):
    knob = bench.channel("K1:SET")
    other, steps = knob.replace("K1/1/Current", "k1/1/CURRENT"), knob.replace("Current", "Steps")
    with client(bench) as machine:
        machine.set({other: 0.3, steps: 6.8})
        found = machine.get([knob, other, steps])
        assert machine.limits([steps]) == {steps: (-math.inf, math.inf)}
    assert [each.written for each in found.values()] == [0.3, 0.3, 7] and found[knob].read.value == START[0]


@pytest.fixture(scope="module")
def registered(tmp_path_factory):
    """Two supplies that a database knows, since Tango has no locks and no cache without one."""
    if not (loopback.outside and importlib.util.find_spec("tango")):
        yield None
        return
    import tango

    with contextlib.ExitStack() as stack:
        command = loopback.command("machine.servers:tango_database", str(tmp_path_factory.mktemp("tango") / "db"))
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        database = at_last(tango.Database, tango.DevFailed)
        for name in ("line/k8/1", "line/k9/1"):
            entry = tango.DbDevInfo()
            entry.name, entry._class, entry.server = name, "Supply", "Line/test"
            database.add_device(entry)
        database.put_device_alias("line/k9/1", "nine")
        stack.callback((host := Host("machine.servers:Tango", loopback.HOSTS)).kill)
        host.boot(knobs={"K8": [-1, 1], "K9": [-1, 1]}, monitors=[], registered=True)
        host.call("post", {"K8:GET": (0.0, 1, False)})
        yield host


@over("tango")
@confined
def test_tango_finds_devices_by_its_database_and_writes_to_none_while_one_is_locked(bench, registered):
    import tango

    step, before = {"line/K8/1/Current": 0.5, "nine/Current": 0.25}, registered.call("settings")
    with client(bench) as machine:
        (holder := tango.DeviceProxy("line/k9/1")).lock(600)
        with pytest.raises(PermissionError, match="another client has locked line/k9/1"):
            machine.set(step)
        assert registered.call("settings") == before
        holder.unlock()
        machine.set(step)
    assert registered.call("settings") == {"K8:SET": 0.5, "K9:SET": 0.25}


@over("tango")
@confined
def test_tango_sees_a_change_that_the_cache_of_a_polled_attribute_does_not_yet_show(bench, registered):
    import tango

    (proxy := tango.DeviceProxy("line/k8/1")).set_source(tango.DevSource.CACHE)
    proxy.poll_attribute("Current", 3000)
    at_last(lambda: proxy.read_attribute("Current"), tango.DevFailed)
    registered.call("turn", {"K8:SET": -0.75})
    with client(bench) as machine:
        assert machine.get(["line/k8/1/Current"])["line/k8/1/Current"].written == -0.75
