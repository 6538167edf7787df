"""What can stop work on a machine."""


class MachineError(RuntimeError):
    """A fault of the machine or its beam. Its note says where the knobs were left."""


class Interference(MachineError):
    """Somebody else has changed a setting."""


class Unseen(MachineError):
    """Some monitors have given no reading in any shot of a measurement."""

    def __init__(self, message: str, faults: dict[int, str]) -> None:
        super().__init__(message)
        self.faults = faults  # by the monitor's place


class Stopped(Exception):
    """The shots are spent, or a step was declined. Nothing is wrong: catch it in the `with` block to end there."""


class Blocked(MachineError):
    """The way to some settings leads past a limit of the orbit or the losses."""


class Spent(Stopped):
    """No shots are left."""


class Dismissed(Stopped):
    """The operator has ended the run. That is no error, so the `with` block swallows it."""


class Halted(Exception):
    """Breaks off whatever the guard is doing, for a pause, a stop or a trip of the beam. It never leaves the guard."""
