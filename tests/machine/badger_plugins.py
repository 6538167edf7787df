"""A folder of Badger plug-ins: a line with two magnets, and an environment with the habits of LCLS's."""

import json

INTERFACE = '''
import time

import numpy as np
from badger import interface


class Line:
    """After a write, a magnet shows its goal at once, and then goes past it by half of the move for `ringing` s."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.set_points, self.swings, self.stuck = {"A:BCTRL": 0.0, "B:BCTRL": 0.0}, {}, {}
        self.ringing, self.permit, self.broken = 0.0, True, set()
        self.measured, self.written, self.rng = [], [], np.random.default_rng(0)
        self.before_measuring = lambda: None

    def field(self, magnet):
        return self.stuck.get(magnet, self.set_points[f"{magnet}:BCTRL"])

    def read(self, channel):
        magnet, _, suffix = channel.partition(":")
        if suffix == "BACT":
            when, excess = self.swings.get(magnet, (0, 0))
            excess *= 0.1 * self.ringing < time.monotonic() - when < self.ringing
            return self.field(magnet) + excess + self.rng.uniform(-9e-4, 9e-4)
        if suffix:
            return {"BCTRL.DRVL": -1, "BCTRL.DRVH": 1}.get(suffix, self.set_points.get(channel))
        a, b, noise = self.field("A") - 0.3, self.field("B") + 0.2, self.rng.normal(0, 0.002)
        if channel in ("orbit", "losses"):
            return [self.read(name) for name in (["x1", "x2"] if channel == "orbit" else 3 * ["loss"])]
        beam = {"x1": 4 * a, "x2": 2 * a + 5 * b, "pulse": np.exp(-4 * (a * a + b * b)), "loss": 1, "charge": 250}
        return beam[channel] + noise


LINE = Line()


class Interface(interface.Interface):
    name = "line"

    @interface.log
    def get_values(self, channel_names):
        return {name: LINE.read(name) for name in channel_names}

    @interface.log
    def set_values(self, channel_inputs):
        LINE.written.append(dict(channel_inputs))
        for name, value in channel_inputs.items():
            LINE.swings[name[0]] = time.monotonic(), (value - LINE.set_points[name]) / 2
            LINE.set_points[name] = value
'''

ENVIRONMENT = """
from badger import environment, errors
from interfaces.line import LINE


class Environment(environment.Environment):
    name = "linac"
    variables = {"A:BCTRL": [], "B:BCTRL": []}
    observables = ["x1", "x2", "pulse", "loss", "charge", "orbit", "losses"]

    gain: float = 1.0
    dialog_at: int = 0

    def get_bounds(self, variable_names):
        return {v: list(self.interface.get_values([f"{v}.DRVL", f"{v}.DRVH"]).values()) for v in variable_names}

    def get_variables(self, variable_names):
        return {v: self.gain * self.interface.get_value(v.replace("BCTRL", "BACT")) for v in variable_names}

    def get_observables(self, observable_names):
        LINE.before_measuring()
        LINE.measured.append(sorted(observable_names))
        if len(LINE.measured) == self.dialog_at:
            raise errors.BadgerError("The camera is gone")
        if not LINE.permit or LINE.broken & set(observable_names):
            raise errors.BadgerEnvObsError
        return self.interface.get_values(observable_names)

    def reset_environment(self):
        LINE.written.append("reset")
"""


def write_plugins(root):
    for folder, source, configs in (
        (root / "interfaces/line", INTERFACE, {}),
        (root / "environments/linac", ENVIRONMENT, {"interface": ["line"]}),
    ):
        folder.mkdir(parents=True)
        (folder / "__init__.py").write_text(source)
        (folder / "configs.yaml").write_text(json.dumps({"name": folder.name, "version": "1", **configs}))
    return root


def write_settings(home, plugins):
    """Where Badger looks for them on Linux."""
    folders = {f"BADGER_{kind}": home / kind for kind in ("TEMPLATE_ROOT", "LOGBOOK_ROOT", "ARCHIVE_ROOT")}
    folders |= {"BADGER_LOG_DIRECTORY": home / "logs", "BADGER_PLUGIN_ROOT": plugins}
    (home / ".config").mkdir(parents=True)
    settings = {key: {"value": str(folder), "is_path": True} for key, folder in folders.items()}
    (path := home / ".config/config.yaml").write_text(json.dumps(settings))
    return path
