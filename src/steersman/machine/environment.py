"""A machine as a Gymnasium environment."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from pydantic import InstanceOf, StrictBool

from steersman.envs.answers import HALTED
from steersman.errors import UsageError
from steersman.files import csv_cell
from steersman.machine.controls import Controls
from steersman.machine.description import Changes
from steersman.machine.ending import Result
from steersman.machine.fitting import check_devices, check_log, devices_of, observation_space_of, vocs_of
from steersman.machine.folder import SHOTS, Folder, now
from steersman.machine.informant import Informant
from steersman.machine.job import Turn
from steersman.machine.link import Machine
from steersman.machine.machine_file import for_run, read_description
from steersman.machine.present import at_present_orbit
from steersman.machine.roster import Roster
from steersman.machine.shift import Confirm, Shift
from steersman.machine.shots import Shot
from steersman.machine.systems import check_system
from steersman.options import Real, checked

if TYPE_CHECKING:
    from gest_api.vocs import VOCS

    from steersman.agent import Agent
    from steersman.envs.source import Manner
    from steersman.envs.task import Devices
    from steersman.run.run import Run

Watcher = Callable[[dict[str, Any]], None]


class MachineEnv(gymnasium.Env):
    """The machine that `file` describes, behind its guard. It moves only inside a `with` block.

    It only reads, unless `write` is true or `confirm` is given; either needs a new folder `out`. Each write but those
    of a restore needs True from `confirm(why, changes)`. `missteer` lets `reset` move the knobs at random. `shots`
    lowers the file's budget. `machine` stands in for its [machine] table. `on_shot` gets each row of the log.
    With `feedback` it holds the goal until it is stopped. `controls` pause, resume and stop it from any thread.

    A block that ends normally leaves the machine at the best settings; any exception restores the initial ones.
    Feedback leaves the last good ones either way.
    """

    metadata = {"replayable": False, "render_modes": []}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(
        self,
        file: Path | str,
        *,
        out: Path | str | None = None,
        write: bool = False,
        confirm: Confirm | None = None,
        missteer: bool = False,
        shots: int | None = None,
        machine: Machine | None = None,
        on_shot: Watcher | None = None,
        feedback: bool = False,
        controls: Controls | None = None,
    ) -> None:
        description = read_description(Path(file))
        check_system(description, machine)
        self._writes = checked("write", write, StrictBool) or confirm is not None
        self._confirm = checked("confirm", confirm, Callable | None)
        self._missteer = checked("missteer", missteer, StrictBool)
        self._watchers: list[Watcher] = [] if on_shot is None else [checked("on_shot", on_shot, Callable)]
        self.controls, self._machine = checked("controls", controls or Controls(), InstanceOf[Controls]), machine
        description = for_run(description, file, shots, missteer, checked("feedback", feedback, StrictBool))
        if self._writes and out is None:
            raise UsageError("Writing needs a folder for the initial settings and the log. Give a new one as out.")
        self._folder = None if out is None else Folder(out, description.feedback)
        if self._folder:
            self._folder.check_new()
        self.description, self._roster = description, Roster(description)
        if description.awaits_reference:  # now, since an agent keeps the reference that it was made with
            self.description = at_present_orbit(self.description, machine, self._roster)
        if description.aim:
            self._roster = Roster(self.description.watched)
        self.observation_space = observation_space_of(description)
        self.action_space = Box(-1, 1, (len(description.knobs.names),))
        self._block: contextlib.AbstractContextManager[None] | None = None
        self._shift: Shift | None = None
        self._episode, self._steps, self._over = 0, 0, True
        self._manner: Manner | None = None  # of an agent that has not told it
        self._agent = Informant(description.knobs)
        self._move: dict[str, np.ndarray] = {}
        self._last: Turn | None = None  # which the agent has seen

    def __enter__(self) -> Self:
        if self._shift:
            raise UsageError("A MachineEnv serves one with block. Make a new one.")
        folder = self._folder if self._writes else None
        shift = Shift(self.description, folder, self._confirm, self._roster, self._agent, self.controls)
        block = shift.opened(self._machine, self._log)
        block.__enter__()
        self._shift, self._block = shift, block
        return self

    def __exit__(self, *error: Any) -> Any:
        block, self._block = self._block, None
        self._episode, self._steps = self._episode + 1, 0  # for the closing shot
        return block and block.__exit__(*error)

    def __reduce__(self) -> NoReturn:
        raise UsageError("A machine cannot be copied or sent to another process.")

    @property
    def devices(self) -> "Devices":
        """What the actions and observations mean."""
        return devices_of(self.description)

    @property
    def vocs(self) -> "VOCS":
        """The knobs, the objective and its constraints, for a generator of gest-api."""
        return vocs_of(self.description)

    @property
    def shots_left(self) -> int:
        """What the budget still allows. Enough is kept back to watch the way to the best settings at the end."""
        return self._left()

    @property
    def masked(self) -> dict[str, str]:
        """The monitors that this run has masked so far, and why."""
        return dict(self._roster.reasons)

    @property
    def result(self) -> Result | None:
        """How the work has ended, once it has."""
        return self._shift.result if self._shift else None

    @property
    def outcome(self) -> str:
        """Where the knobs were left, once the work has ended."""
        return self.result.outcome if self.result else ""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Measures. Nothing moves, unless `missteer` asks for a random start around the best settings so far.

        It waits for as long as the run is paused, or a feedback has nothing to correct. `seed` decides the random
        starts. It takes no `options`.
        """
        if options:
            raise UsageError(f"A machine takes no options at reset, but got {options!r}.")
        super().reset(seed=seed)
        with self._working() as shift:
            self._episode, self._steps, self._over = self._episode + 1, 0, True
            reach = self.description.knobs.missteer
            astray = self._missteer and self._writes and shift.pilot.here
            offset = self.np_random.uniform(-reach, reach) if astray else None
            self._last, self._over = shift.begin(offset), False
            return self._last.observation, self._last.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Moves each knob by `action` · step, as far as the limits and the beam allow, and measures."""
        if not self._writes and (self.description.aim is None or np.any(action)):
            raise UsageError("This machine is open for reading only. To move it, give write=True or confirm=, and out.")
        if self._over and self._block and not self.outcome:
            raise UsageError("No episode is under way. Call reset() before step().")
        with self._working() as shift:
            wanted, knobs = self._wanted(shift, action), self.description.knobs

            def written(move: np.ndarray) -> None:
                self._steps, self._over = self._steps + 1, True
                self._move = {"requested": wanted, "action": np.clip(move / knobs.step, -1, 1)}

            if (turn := shift.step(wanted, self._manner, written)) is None:  # true, for an agent that learns from it
                assert self._last
                info = self._last.info | {"is_success": False, HALTED: True}
                turn, self._move = self._last._replace(info=info, move=0 * wanted, cut=True), {}
            self._last, solved = turn, turn.info["is_success"]
            truncated = not solved and (turn.cut or self._is_spent())
            self._over, applied = solved or truncated, np.clip(turn.move / knobs.step, -1, 1).astype(np.float32)
            return turn.observation, turn.reward, solved, truncated, turn.info | {"applied_action": applied}

    def preview(self, action: Any) -> Changes:
        """Each knob's setting now, and after a `step` with this `action`. Nothing is read or written."""
        shift = self._open_shift()
        target = shift.job.allowed(self._wanted(shift, action), self._manner)
        return self.description.knobs.changes(shift.guard.settings, target)

    def watch(self, on_shot: Watcher) -> None:
        """Gives `on_shot`, too, each row of the log. It is called in the guard's thread, and must be quick."""
        self._watchers.append(checked("on_shot", on_shot, Callable))

    def trust(self, settings: Mapping[str, float]) -> None:
        """Tells the guard at which `settings`, by knob, the agent would leave an objective. `bayes` does so itself."""
        knobs = self.description.knobs
        if self.description.aim is None:
            raise UsageError("An orbit is left at the best settings that were measured. trust is for an [objective].")
        if (given := checked("settings", dict(settings), dict[str, Real])).keys() != set(knobs.names):
            raise UsageError(f"trust needs a setting for each of {', '.join(knobs.names)}, but got {settings!r}.")
        self._agent.told = np.array([given[name] for name in knobs.names])

    def expect(self, manner: "Manner") -> None:
        """Tells the guard the `manner` of the agent that steers from now on. steersman's own do this themselves."""
        self._manner = checked("manner", manner, Literal["steady", "learning", "blind"])

    def distrust(self, monitors: Any) -> None:
        """Tells the guard which `monitors` the agent leaves out, by a flag for each. Ours do this themselves."""
        if self.description.aim:
            raise UsageError("Beside an [objective], the guard leaves no monitor out. List a broken one under masked.")
        flags, shape = np.array(monitors), self.observation_space.shape
        if flags.dtype != bool or flags.shape != shape:
            raise UsageError(f"distrust needs True or False for each monitor, in shape {shape}, but got {monitors!r}.")
        self._roster.distrust(flags)

    def listen_to(self, run: "Run") -> None:
        """Makes the guard ask an agent's `run`, before each shot, which monitors it distrusts, and for its findings."""
        self._agent.run = run

    def check_policy(self, agent: "Agent") -> None:
        """Refuses an `agent` that was trained on other devices, or in another order, scale or plane."""
        from steersman.core.informed import manner_of  # which imports JAX

        check_devices(agent.run.recipe.devices, self.description)
        self.expect(manner_of(agent.run.learner.algorithm, "steady"))
        self.listen_to(agent.run)

    def check_log(self, log: Path | str) -> None:
        """Refuses a shot `log` of another step, weight, unit or plane, as the machine.toml beside it tells them."""
        check_log(Path(log), self.description)

    def _open_shift(self) -> Shift:
        if self._block is None or self._shift is None:
            raise UsageError("A machine can be used only inside `with env:`, which restores it after an error.")
        return self._shift

    @contextlib.contextmanager
    def _working(self) -> Iterator[Shift]:
        with (shift := self._open_shift()).guarded():
            if self.description.readings.maskable and (doubted := self._agent.distrusted()) is not None:
                self.distrust(doubted)
            shift.pilot.shots.check_left(shift.job.reserve() + self.description.shots.average)
            yield shift

    def _wanted(self, shift: Shift, action: Any) -> np.ndarray:
        try:
            values = np.asarray(action)
        except ValueError:  # a ragged list
            values = np.asarray(None)
        if values.dtype.kind not in "iuf" or values.shape != self.action_space.shape:
            raise UsageError(f"The action must be {len(self.description.knobs.names)} numbers, but it is {action!r}.")
        with np.errstate(over="ignore"):
            return shift.guard.settings + values.astype(float) * self.description.knobs.step

    def _left(self, reserve: int | None = None) -> int:
        if self._shift is None:
            return self.description.shots.budget - self.description.shots.average
        return max(0, self._shift.pilot.shots.left - (self._shift.job.reserve() if reserve is None else reserve))

    def _is_spent(self, reserve: int | None = None) -> bool:
        """Whether the episode has had its steps, or the run its shots."""
        pace = self.description.shots
        return self._steps >= pace.horizon or self._left(reserve) < pace.average

    def _log(self, why: str, shot: Shot) -> None:
        """Writes the row of a shot. A step's move goes into the first row after it."""
        assert self._shift
        guard, knobs, move, self._move = self._shift.guard, self.description.knobs, self._move, {}
        entry, blank = self._shift.job.entry(shot), np.full(len(knobs.names), math.nan)
        stepped = not shot.problem and why == "step"
        cut = stepped and not entry.solved and (entry.cut or self._is_spent(entry.reserve))
        row = {"shot": self._shift.pilot.shots.taken, "time": now(), "episode": self._episode, "why": why}
        row |= {"valid": int(not shot.problem), "problem": csv_cell(shot.problem), "charge": float(shot.charge)}
        row |= entry.scores | {"terminated": int(stepped and entry.solved), "truncated": int(cut)} | entry.notes
        columns = {kind: move.get(kind, blank) for kind in ("action", "requested")}
        for kind, values in (columns | {"set": guard.set_points, "readback": guard.readbacks}).items():
            row |= {f"{kind}:{name}": value for name, value in knobs.by_name(values).items()}
        row |= entry.readings
        if self._folder and self._writes:
            self._folder.append(SHOTS, row)
        for watcher in self._watchers:
            watcher(row)
