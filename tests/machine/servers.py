"""The same devices on an IOC, a p4p server and a Tango device server. They show what they are told, and keep writes.

Each takes `knobs`, a dictionary of their limits, and a list of `monitors`, of which ORBIT is a waveform and TEXT a
string. A knob K has the set-point K:SET and the read-back K:GET. Their methods:

    settings()                      the set-points
    turn(settings)                  as somebody at the device would
    post(readings)                  a value, a time stamp and whether it is invalid, by channel
    spoil(refused, ignored, mute)   the set-points whose writes fail, vanish, or arrive without an answer
    release()                       gives those answers at last
"""

import ctypes
import os
import tempfile
import threading
from pathlib import Path

ACCESS = "ASG(DEFAULT) { RULE(1, WRITE) }\nASG(READING) { RULE(1, READ) }\n"


class Database:
    """An IOC of EPICS Base with these `records`, each a type, a name and its fields."""

    def __init__(self, records, pva=False):
        from epicscorelibs.ioc import ioc
        from softioc import asyncio_dispatcher, fields, imports, softioc

        self._fields, self._imports, text = fields, imports, ""
        for kind, name, own in records:
            listed = (f'field({key}, "{value}")' for key, value in own.items())
            text += f'record({kind}, "{name}") {{ {" ".join(listed)} }}\n'
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "line.db").write_text(text)
            Path(folder, "line.acf").write_text(ACCESS)
            softioc.dbLoadDatabase("line.db", folder)
            ioc(f"asSetFilename {folder}/line.acf")
            softioc.iocInit(asyncio_dispatcher.AsyncioDispatcher(), enable_pva=pva)

    def get(self, names):
        value, found = ctypes.c_double(), []
        for name in names:
            self._imports.db_get_field(name, self._fields.DBF_DOUBLE, ctypes.addressof(value), 1)
            found.append(value.value)
        return found

    def put(self, values):
        for name, value in values.items():
            if isinstance(value, list):
                kind, count, data = self._fields.DBF_DOUBLE, len(value), (ctypes.c_double * len(value))(*value)
            else:
                kind, count, data = self._fields.DBF_STRING, 1, ctypes.create_string_buffer(str(value).encode(), 40)
            process = name.partition(".")[2] in ("", "PROC")
            self._imports.db_put_field_process(name, kind, ctypes.addressof(data), count, process)


class Epics(Database):
    """It stamps its records by its own clock. Channel Access gives a write no answer that could be held back."""

    def __init__(self, knobs, monitors):
        kinds = {"ORBIT": ("waveform", {"FTVL": "DOUBLE", "NELM": 8}), "TEXT": ("stringin", {})}
        records = [("ao", f"{name}:SET", {"DRVL": low, "DRVH": high}) for name, (low, high) in knobs.items()]
        self._points = [name for _, name, _ in records]
        for name in [*monitors, *(f"{knob}:GET" for knob in knobs)]:
            kind, own = kinds.get(name, ("ai", {}))
            records.append((kind, name, own | {"DISS": "INVALID"}))  # once it is disabled
        super().__init__(records, pva=True)

    def settings(self):
        return dict(zip(self._points, self.get(self._points), strict=True))

    def turn(self, settings):
        self.put({name: [value] for name, value in settings.items()})

    def post(self, readings):
        for name, (value, _, invalid) in readings.items():
            self.put({f"{name}.DISA": 0, name: [value] if isinstance(value, float) else value})
            if invalid:
                self.put({f"{name}.DISA": 1, f"{name}.PROC": 1})

    def spoil(self, refused, ignored, mute):
        for name in self._points:
            self.put({f"{name}.ASG": "READING" if name in refused else "DEFAULT", f"{name}.DISP": int(name in ignored)})

    def release(self):
        pass


class Pva:
    def __init__(self, knobs, monitors):
        from p4p.nt import NTScalar
        from p4p.server import Server
        from p4p.server.raw import SharedPV

        self._points, self._held, self._pvs = [f"{name}:SET" for name in knobs], [], {}
        self.spoil((), (), ())
        for name, (low, high) in zip(self._points, knobs.values(), strict=True):
            limits = {"control.limitLow": low, "control.limitHigh": high}
            self._pvs[name] = SharedPV(handler=self, initial=NTScalar("d", control=True).wrap(limits))
        for name in [*monitors, *(f"{knob}:GET" for knob in knobs)]:
            never = {"alarm.severity": 4}  # UNDEFINED
            self._pvs[name] = SharedPV(initial=NTScalar({"ORBIT": "ad", "TEXT": "s"}.get(name, "d")).wrap(never))
        self._server = Server([self._pvs])

    def put(self, pv, operation):
        if (name := operation.name()) in self._refused:
            return operation.done(error="Put not permitted")
        if name not in self._ignored:
            pv.post(operation.value())
        return self._held.append(operation) if name in self._mute else operation.done()

    def settings(self):
        return {name: self._pvs[name].current().value for name in self._points}

    def turn(self, settings):
        self.post({name: (value, 0, False) for name, value in settings.items()})

    def post(self, readings):
        for name, (value, stamp, invalid) in readings.items():
            news = self._pvs[name].current()
            news["value"], news["alarm.severity"] = value, 3 if invalid else 2  # MAJOR must do no harm
            news["timeStamp"] = {"secondsPastEpoch": int(stamp), "nanoseconds": int(stamp % 1 * 1e9)}
            self._pvs[name].post(news)

    def spoil(self, refused, ignored, mute):
        self._refused, self._ignored, self._mute = refused, ignored, mute

    def release(self):
        while self._held:
            self._held.pop().done()


class Tango:
    """The device line/K/1 has a knob's two values as Current."""

    def __init__(self, knobs, monitors, registered=False):
        from tango import AttrQuality, Util
        from tango.server import Device, attribute, run

        server, ready = self, threading.Event()
        self._settings, self._readings, self._released = {f"{name}:SET": 0.0 for name in knobs}, {}, threading.Event()
        self.spoil((), (), ())

        def reader(suffix, nothing):
            def read(device):
                value, stamp, invalid = self._readings.get(device.called + suffix, (nothing, 1, True))
                if device.called == "ORBIT" and not invalid:
                    return value  # which Tango stamps with the time of each read
                return value, stamp, AttrQuality.ATTR_INVALID if invalid else AttrQuality.ATTR_ALARM  # which is no harm

            return read

        def write(device, value):
            if (name := f"{device.called}:SET") in server._refused:
                raise PermissionError("the supply is in local mode")
            server.turn({name: server._settings[name] if name in server._ignored else value})
            if name in server._mute:
                server._released.wait()

        class Supply(Device):
            called = property(lambda device: device.get_name().split("/")[1].upper())
            Current = attribute(dtype=float, fget=reader(":GET", 0.0), fset=write)
            Steps = attribute(dtype=int, fget=lambda _: 0, fset=lambda *_: None)

        class Monitor(Device):
            called = Supply.called
            Value = attribute(dtype=float, fget=reader("", 0.0))
            Values = attribute(dtype=(float,), max_dim_x=8, fget=reader("", []))
            Words = attribute(dtype=str, fget=reader("", ""))

        names = [*(f"Supply::line/{name}/1" for name in knobs), *(f"Monitor::line/{name}/1" for name in monitors)]
        classes = [Supply] * bool(knobs) + [Monitor] * bool(monitors)
        devices = "" if registered else f"-nodb -dlist {','.join(names)}"
        line = f"Line test {devices} -ORBendPoint {os.environ['TANGO_END_POINT']}"
        options = {"args": line.split(), "post_init_callback": ready.set, "raises": True}
        threading.Thread(target=run, args=[classes], kwargs=options, daemon=True).start()
        assert ready.wait(60)
        devices = {f"{name}:SET": Util.instance().get_device_by_name(f"line/{name}/1") for name in knobs}
        self._attributes = {
            name: each.get_device_attr().get_w_attr_by_name("Current") for name, each in devices.items()
        }
        for each, (low, high) in zip(self._attributes.values(), knobs.values(), strict=True):
            each.set_min_value(low), each.set_max_value(high)

    def settings(self):
        return self._settings

    def turn(self, settings):
        for name, value in settings.items():
            self._attributes[name].set_write_value(value)
            self._settings[name] = value

    def post(self, readings):
        self._readings |= readings

    def spoil(self, refused, ignored, mute):
        self._refused, self._ignored, self._mute = refused, ignored, mute

    def release(self):
        self._released.set()
        self._released = threading.Event()


def tango_database(arguments):
    """PyTango's own, at TANGO_HOST."""
    from tango.databaseds.database import main

    os.environ["PYTANGO_DATABASE_NAME"] = arguments[0]
    main(["2"])
