"""An environment of Badger as a machine."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steersman.errors import UsageError, import_extra, unknown
from steersman.machine.description import Description
from steersman.machine.link import Link
from steersman.machine.machine_file import read_description
from steersman.machine.systems.badger_plugin import plugged_in, without_dialogs
from steersman.machine.systems.indexed import Indexed
from steersman.machine.systems.inferred import Inferred
from steersman.machine.waveforms import split

Values = dict[str, float]


class Badger:
    """`environment` is a plug-in's name, with its `parameters` and the folder of `plugins`, or else an object.

    A knob's channel is a variable. With a read-back of another name, both are read from the environment's interface.
    Every other channel is an observable. `reset_environment` is never called, since it may move the machine.
    """

    def __init__(
        self,
        description: Description | Path | str,
        /,
        *,
        environment: Any,
        parameters: Mapping[str, Any] | None = None,
        plugins: str | None = None,
    ) -> None:
        if not isinstance(description, Description):
            description = read_description(Path(description))
        without_dialogs()
        self._refusal = import_extra("badger.errors", "badger").BadgerEnvObsError
        self._owned = isinstance(environment, str)
        if self._owned:
            environment = plugged_in(environment, parameters or {}, plugins, description.path.parent)
        elif not isinstance(environment, import_extra("badger.environment", "badger").BaseEnvironment):
            raise UsageError(f"environment must be a plug-in's name or a Badger environment, not {environment!r}.")
        elif parameters is not None or plugins is not None:
            raise UsageError("parameters and plugins serve to load an environment by its name. Leave them out.")
        _check_names(description, environment)
        self._environment = environment
        self._interface: Any = getattr(environment, "interface", None)
        self._charge, self._losses = description.charge, description.losses
        knobs, self._direct = description.knobs, set[str]()
        tolerances = {}
        for variable, readback, tolerance, step in zip(
            knobs.channels, knobs.readbacks, knobs.tolerance, knobs.max_step, strict=True
        ):
            if readback == variable:
                tolerances[variable] = tolerance
            else:
                self._check_direct(variable, readback, step)
                self._direct |= {variable, readback}
        self._inferred = Inferred(self._variables, tolerances, description.shots.timeout)

    def get(self, channels: Sequence[str]) -> dict[str, Any]:
        """A look at the knobs asks for no observable, since those take a measurement and may need beam."""
        direct = [name for name in channels if name in self._direct]
        inferred = [name for name in channels if name in self._inferred.names]
        observed = [name for name in channels if name not in self._direct and name not in self._inferred.names]
        if self._owned and self._interface:
            self._interface.start_recording()  # which empties its log of every call, or that would grow for ever
        values = _numbers(self._interface.get_values, direct) if direct else {}
        return {**values, **self._inferred.get(inferred), **(self._observables(observed) if observed else {})}

    def set(self, values: Mapping[str, float]) -> None:
        self._inferred.expect(values)
        self._environment.set_variables(dict(values))

    def limits(self, channels: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The bounds beyond which Badger refuses a write."""
        return {name: (low, high) for name, (low, high) in self._environment.get_bounds(list(channels)).items()}

    def _variables(self, names: list[str]) -> Values:
        return _numbers(self._environment.get_variables, names)

    def _observables(self, names: list[str]) -> dict[str, Any]:
        """An environment may refuse to measure without beam. Only the charge tells that from a broken detector."""
        gate = self._charge
        for _ in range(2):  # the beam may have come back just before the charge was asked for
            try:
                return dict(self._environment.get_observables(list(names)))
            except self._refusal as error:
                reason = f" ({error})" if str(error) else ""
            if gate is None or split(gate.channel)[0] not in names:
                break
            if len(names) == 1 or not Link(Indexed(self), (), lambda: None).get([gate.channel])[0, 0] >= gate.minimum:
                return dict.fromkeys(names, math.nan) | self._without_beam(gate.channel)
        hint = "" if gate else " If it does so without beam, give [charge], and the run will wait for that."
        raise OSError(f"the environment has refused to measure{reason}.{hint}")

    def _without_beam(self, charge: str) -> dict[str, Any]:
        """No charge, and so no loss. NaN would stand for a broken loss monitor, and end the run."""
        parts = sorted((source, place or 0) for source, place in map(split, [*self._losses, charge]))
        return {source: np.full(place + 1, min([0.0, *self._losses.values()])) for source, place in parts}

    def _check_direct(self, variable: str, readback: str, step: float) -> None:
        """A variable that the environment converts would be read in one unit and written in another."""
        fix = f'Give {variable} the readback "{variable}", to read it by get_variables alone.'
        if self._interface is None:
            raise UsageError(f"The environment has no interface from which to read {readback}. {fix}")
        try:
            theirs = self._variables([variable])[variable]
            ours = _numbers(self._interface.get_values, [variable, readback])
        except Exception:  # which the guard meets and names; a restore must still serve the other knobs
            return
        if all(abs(value - theirs) > step for value in ours.values()):
            raise UsageError(f"The variable {variable} is {theirs:g}, but its interface has {ours}. {fix}")


def _numbers(read: Callable[[list[str]], Mapping[str, Any]], names: list[str]) -> Values:
    """None, which an interface gives for a channel that it cannot reach, becomes NaN."""
    answer = read(list(names))
    return {name: np.asarray(answer.get(name), float).item() for name in names}


def _check_names(description: Description, environment: Any) -> None:
    for name in description.knobs.channels:
        if name not in environment.variables:
            raise unknown("variable of the environment:", name, environment.variables)
    charge = [description.charge.channel] if description.charge else []
    context = description.aim.context if description.aim else ()
    for name, _ in map(split, [*description.watched.readings.channels, *description.losses, *context, *charge]):
        if name not in environment.observables and "`" not in name:  # backticks mark one of Badger's formulas
            raise unknown("observable of the environment:", name, environment.observables)
