"""The small beamline of the rig behind real servers, at which its faults are carried out.

K2 and M3 have a server each, so that they can be lost by themselves.
"""

import math
import os
import signal

import numpy as np
from machine import loopback
from machine.hosts import Host
from machine.rig import HIGH, KNOBS, LOW, MONITORS, PERIOD, STEP

from steersman.machine import Reading

HOMES = [(["K1", "K3"], ["M1", "M2", "Q", "BLM", "ORBIT", "TEXT", "IDLE"]), (["K2"], []), ([], ["M3"])]
SERVERS = {"epics": "Epics", "pva": "Pva", "tango": "Tango", "pva to an IOC": "Epics"}
LIMITS = dict(zip(KNOBS, np.transpose([LOW - 1, HIGH + 1]).tolist(), strict=True))  # the servers' own
POINTS = [f"{name}:SET" for name in KNOBS]
JUNK = 99.0  # what ORBIT holds between the monitors' values


def home(channel):
    device = channel.partition(":")[0]
    return next(number for number, (knobs, monitors) in enumerate(HOMES) if device in knobs + monitors)


class Bench:
    def __init__(self, name):
        self.system, self.line = name.split()[0], None
        self.hosts = [Host(f"machine.servers:{SERVERS[name]}", number) for number in range(len(HOMES))]
        self._told = [{} for _ in HOMES]  # what each server holds

    def channel(self, name):
        """What the control system calls a channel of the rig. Tango has one name for a set-point and its read-back."""
        if self.system != "tango":
            return name
        device, _, field = name.partition(":")
        attribute = "Current" if field else {"ORBIT": "Values", "TEXT": "Words"}.get(name, "Value")
        return f"tango://{loopback.LOOPBACK}:{loopback.TANGO_PORT + home(name)}/line/{device}/1/{attribute}#dbase=no"

    def tables(self, timeout=20):
        """What the rig's machine file needs to reach these servers."""
        points, readbacks = ([self.channel(f"{name}:{field}") for name in KNOBS] for field in ("SET", "GET"))
        return {
            "machine": {"system": self.system, "timeout": timeout},
            "knobs": {"channel": points, "readback": readbacks},
            "readings": {"channel": list(map(self.channel, MONITORS))},
            "charge": {"channel": self.channel("Q")},
            "losses": {"BLM": None, self.channel("BLM"): 5},
        }

    def serve(self, line):
        self.line, self._told = line, [{} for _ in HOMES]
        self.resume()
        self.push()

    def pull(self):
        """Has the line's magnets follow what has been written to the servers."""
        line = self.line
        for host, told in zip(self.hosts[:2], self._told, strict=False):
            for name, value in host.call("settings").items() if host.process else ():
                if value != told[name]:
                    knob, told[name] = POINTS.index(name), value
                    if not (LOW[knob] <= value <= HIGH[knob] and abs(value - line.points[knob]) <= STEP[knob] + 1e-12):
                        line.violations.append((name, line.points[knob], value))
                    line.move(knob, value)

    def push(self):
        """Brings the servers to the line's state. One that holds an unreachable channel is killed."""
        line, lost = self.line, set(map(home, self.line.unreachable))
        mute = ["K2:SET"] * line.times_out_after_writing
        spoilt, readings = [sorted(line.refused), sorted(line.ignored), mute], self._readings()
        for number, (host, (knobs, monitors), told) in enumerate(zip(self.hosts, HOMES, self._told, strict=True)):
            if number in lost:
                host.kill()
                continue
            if not host.process:
                host.boot(knobs={name: LIMITS[name] for name in knobs}, monitors=monitors)
                told.clear()
            for method, values in ("turn", dict(zip(POINTS, line.points, strict=True))), ("post", readings):
                if news := {
                    name: each for name, each in values.items() if home(name) == number and told.get(name) != each
                }:
                    host.call(method, news)
                    told |= news
            if told.get("spoilt") != spoilt:
                host.call("spoil", *spoilt)
                told["spoilt"] = spoilt

    def stall(self, channel):
        (process := self.hosts[home(channel)].process).send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)  # until then it may still answer

    def resume(self):
        for host in (host for host in self.hosts if host.process):
            host.process.send_signal(signal.SIGCONT)
            host.call("release")

    def close(self):
        for host in self.hosts:
            host.kill()

    def _readings(self):
        """A monitor that the line lacks keeps its true value, and is marked invalid."""
        line, found = self.line, {}
        values, forced, line.forced = line.read(), line.forced, {}
        true, line.forced = line.read(), forced
        pulse = math.floor(line.clock.now / PERIOD) * PERIOD
        for name, value in values.items():
            shown = true[name] if value is None else value
            number, stamp = shown if isinstance(shown, Reading) else (shown, pulse)
            found[name] = float(number), stamp, value is None
        orbit = [each for name in MONITORS for each in (JUNK, found[name][0])]
        found["ORBIT"] = orbit, found["M1"][1], found["M1"][2]
        return {name: each for name, each in found.items() if name not in POINTS} | {"TEXT": ("off", 1, False)}
