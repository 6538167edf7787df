"""Any generator of gest-api, such as one of Xopt's, behind the guard."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gest_api import vocs as kinds
from gest_api.vocs import VOCS

from steersman.envs.answers import HALTED
from steersman.errors import UsageError, unknown
from steersman.machine.description import Description
from steersman.machine.ending import Result
from steersman.machine.environment import MachineEnv
from steersman.machine.errors import MachineError, Stopped
from steersman.machine.link import described
from steersman.options import Real, checked

STALLED = 0.02  # of the way, or of a step: a move that gets less far has been held back by the guard


def optimize(env: MachineEnv, generator: Any) -> Result:
    """Runs a `generator` of gest-api on the machine `env` until the goal is met or the budget spent, and ends the run.

    The generator is first told of the present settings. It may have been made with `env.vocs`, or with a part of that.
    """
    driver = Driver(env, generator)
    with env, contextlib.suppress(Stopped):
        driver.steer(env, False, 0)
    assert env.result
    return env.result


class Driver:
    """A point is reached in steps, with a shot after each. The generator hears only of the last."""

    def __init__(self, env: MachineEnv, generator: Any) -> None:
        if not all(callable(getattr(generator, call, None)) for call in ("suggest", "ingest")):
            raise UsageError(f"A generator needs the methods suggest and ingest, but this is {generator!r}.")
        self._generator, self._description, ours = generator, env.description, env.vocs
        self._vocs = getattr(generator, "vocs", ours)
        _check_vocs(self._vocs, ours, env.description)

    def look(self, env: MachineEnv) -> np.ndarray | None:
        """Measures, and gives the first action, or None at the goal."""
        _, info = env.reset()
        if info["is_success"]:
            return None
        self._call("ingest", [self._result({}, info, None)])
        return self._action(self._suggested(info)[1], info)

    def steer(self, env: MachineEnv, to_the_last_shot: bool, seed: int) -> None:
        _, here = env.reset(seed=seed)
        result = self._result({}, here, None)
        try:
            while not here["is_success"]:
                self._call("ingest", [result])
                if callable(getattr(self._generator, "best", None)):
                    env.trust(here["settings"] | self._call("best"))
                result, here = self._tried(env, *self._suggested(here), here)
        finally:
            getattr(self._generator, "finalize", lambda: None)()

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._generator, method)(*arguments)
        except Exception as error:
            raise MachineError(f"The generator failed in {method}: {described(error)}") from error

    def _suggested(self, here: Mapping[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
        points, knobs = self._call("suggest", 1), self._description.knobs
        try:
            (point,) = points
            wanted = [point[name] if name in self._vocs.variables else here["settings"][name] for name in knobs.names]
            return dict(point), np.clip(checked("a setting", wanted, list[Real]), knobs.low, knobs.high)
        except (KeyError, TypeError, ValueError):
            raise MachineError(
                f"The generator was asked for one point with finite values, but gave {points!r}."
            ) from None

    def _action(self, goal: np.ndarray, here: Mapping[str, Any]) -> np.ndarray:
        return (goal - list(here["settings"].values())) / self._description.knobs.step

    def _tried(self, env: MachineEnv, point: dict[str, Any], goal: np.ndarray, here: Any) -> tuple[dict[str, Any], Any]:
        """The result, and where the knobs are then. A point that cannot be reached gets the last shot on the way."""
        from steersman.envs.batch import step  # which imports JAX

        knobs = self._description.knobs
        while True:
            way = float(np.linalg.norm(action := self._action(goal, here)))
            _, reward, solved, cut, seen = step(action, env)
            here = env.reset()[1] if cut else seen
            if seen.get(HALTED):  # no shot was taken
                if callable(getattr(self._generator, "best", None)):  # it must hear of settings that were made by hand
                    return self._result({}, here, None), here
                continue
            bad = bool(seen["broken"]) or np.isnan(seen["objective"])
            arrived = not knobs.steps_between(np.array([*seen["settings"].values()]), goal)
            if arrived or solved or bad or way - np.linalg.norm(self._action(goal, here)) < STALLED * min(way, 1):
                return self._result(point, seen, reward if bad else None), here

    def _result(self, point: Mapping[str, Any], seen: Mapping[str, Any], fine: float | None) -> dict[str, Any]:
        """A generator that would not see what was wrong with a shot gets a worse objective than any other."""
        aim, readings = self._description.aim, seen["readings"]
        assert aim
        value, limits = seen["objective"], self._vocs.constraints.items()
        if fine is not None and (np.isnan(value) or all(limit.check(readings[name]) for name, limit in limits)):
            value = aim.sign * fine + (aim.goal or 0)
        constants = {name: constant.value for name, constant in self._vocs.constants.items()}
        return constants | seen["settings"] | dict(point) | readings | {aim.name: value}


def _check_vocs(theirs: VOCS, ours: VOCS, description: Description) -> None:
    if {name: type(aim) for name, aim in theirs.objectives.items()} != {n: type(a) for n, a in ours.objectives.items()}:
        ((name, aim),) = ours.objectives.items()
        word = "MAXIMIZE" if isinstance(aim, kinds.MaximizeObjective) else "MINIMIZE"
        raise UsageError(f"The generator must {word} {name}, as {description.path} does. Make it with env.vocs.")
    for name, variable in theirs.variables.items():
        if name not in ours.variables:
            raise unknown("variable of the generator:", name, ours.variables)
        low, high = ours.variables[name].domain
        if not all(low <= value <= high for value in getattr(variable, "domain", None) or variable.values):
            raise UsageError(f"The generator's bounds on {name} pass the machine's, {low:g} to {high:g}. Narrow them.")
    assert description.aim
    read = [*description.watched.readings.names, *description.losses, *description.aim.context]
    for name in (*theirs.constraints, *theirs.observables):
        if name not in read:
            raise unknown("reading of the generator:", name, read)
