"""The AWAKE line on a real IOC. Its supplies and monitors are records of EPICS Base, and only the beam is Python."""

import itertools
import threading
import time

import numpy as np
from machine.hosts import Host
from machine.servers import Database

from steersman.beam import awake

LINE = awake.response("x")  # cm per µrad
IDEAL = 600 * np.array([1.2, -0.7, 0.4, 1.5, -1.1, 0.3, 0.9, -0.4, 0.6, -1.0])  # the settings of a perfect orbit
TICK = 0.02  # seconds between scans


def channels(names, field):
    return [f"{name.replace('.', '_')}:{field}" for name in names]


SET, GET = (channels(LINE.correctors, field) for field in ("SET", "GET"))
X = channels(LINE.monitors, "X")
SCANNED = [*X, "CHARGE", "LOSS"]


def records(start, ramp, fast):
    """Each record's type, name and fields. A supply takes `ramp` seconds for 300 µrad, and completes only then."""
    slew = 300 * TICK / ramp if ramp else 1e9
    for point, readback, value in zip(SET, GET, start, strict=True):
        device = {"DTYP": "Async Soft Channel", "OUT": f"{point}:DAC.A CA"} if ramp else {"OUT": f"{point}:DAC.A PP"}
        saved = {"VAL": value, "PINI": "YES"} if value else {}
        # With SIMM set, the next write misses the device and leaves INVALID, as a timeout does.
        yield "ao", point, {**device, **saved, "DRVL": -1500, "DRVH": 1500, "SIMS": "INVALID", "FLNK": f"{point}:MEND"}
        yield "ao", f"{point}:MEND", {"VAL": 0, "OUT": f"{point}.SIMM"}
        yield "calcout", f"{point}:DAC", {"VAL": value, "CALC": "A", "ODLY": ramp}
        follows = {"INPA": f"{point}:DAC", "B": slew, "CALC": "VAL+MAX(-B,MIN(B,A-VAL))"}
        yield "calc", f"{point}:FIELD", {**follows, "VAL": value, "SCAN": "Event", "EVNT": "tick", "FLNK": readback}
        yield "calc", readback, {"INPA": f"{point}:FIELD", "CALC": "A+0.2*(RNDM-0.5)"}
    for name in SCANNED:
        yield "ai", f"{name}:HELD", {"VAL": 0}
        yield "ai", name, {"INP": f"{name}:HELD", "SCAN": "Event", "EVNT": "tick" if fast else "pulse"}
    for event in ("tick", "pulse"):
        yield "event", event, {"VAL": event}
    yield "ai", "NEVER_READ", {}
    yield "ai", "HIGH", {"VAL": 1, "HIHI": 0.5, "HHSV": "MAJOR", "PINI": "YES"}
    yield "ao", "READ_ONLY", {"ASG": "READING"}
    yield "aai", "ARRAY", {"FTVL": "DOUBLE", "NELM": 2, "INP": "[1, 2]", "PINI": "YES"}
    yield "ai", "BPM[0]", {"VAL": 3, "PINI": "YES"}


class Server(Database):
    """What runs in the IOC's process."""

    def __init__(self, start=(0,) * 10, ramp=0, fast=False, period=0.1, noise=0.005, changed=None):
        changed, self.pulses = changed or {}, []
        super().__init__((kind, name, own | changed.get(name, {})) for kind, name, own in records(start, ramp, fast))
        threading.Thread(target=self._beam, args=(round(period / TICK), noise), daemon=True).start()
        while not all(self.get([X[0], "CHARGE", *GET])):
            time.sleep(TICK)

    def history(self):
        return self.pulses

    def _beam(self, ticks, noise):
        rng = np.random.default_rng(100)
        for tick in itertools.count():
            if tick % ticks == 0:
                fields = self.get([f"{point}:FIELD" for point in SET])
                orbit = rng.normal(LINE.values @ (fields - IDEAL), noise).tolist()
                held = zip([*X, "CHARGE"], [*orbit, rng.normal(1, noise)], strict=True)
                self.put({f"{name}:HELD": value for name, value in held} | {"pulse.PROC": 1})
                self.pulses.append({"fields": fields, "orbit": orbit})
            self.put({"tick.PROC": 1})
            time.sleep(TICK)


class Ioc(Host):
    """Starts and stops the IOC, and reaches its records without Channel Access."""

    def __init__(self):
        super().__init__("machine.ioc:Server")

    def get(self, names):
        return np.array(self.call("get", names))

    def put(self, values):
        self.call("put", values)

    def history(self, key):
        """The "fields" of the magnets, or the "orbit" as measured, at each pulse so far."""
        return np.array([pulse[key] for pulse in self.call("history")])

    def rms(self):
        return np.sqrt(np.mean((LINE.values @ (self.get(SET) - IDEAL)) ** 2))
