"""From the [machine] table to a machine."""

import contextlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator

from steersman.errors import UsageError, unknown
from steersman.machine.description import Description
from steersman.machine.errors import MachineError
from steersman.machine.link import Machine, described
from steersman.machine.systems.indexed import Indexed
from steersman.options import checked

SYSTEMS = {
    "epics": "steersman.machine.systems.epics:Epics",
    "pva": "steersman.machine.systems.pva:Pva",
    "tango": "steersman.machine.systems.tango:Tango",
    "badger": "steersman.machine.systems.badger:Badger",
    "simulated": "steersman.machine.systems.simulated:Simulated",
}
PEAK = "steersman.machine.systems.peak:Peak"  # what is simulated for a file with an objective


def check_system(description: Description, own: Machine | None) -> None:
    """Only one of the two may say what the machine is, so that a restore cannot go to another one."""
    if own is None and "machine" not in description.contents:
        raise UsageError(
            f"{description.path} does not say how to reach the machine. Add a table [machine] whose system is one of "
            f'{", ".join(SYSTEMS)} or "your_module:function", or give an object as machine= in Python.'
        )
    if own is not None and "machine" in description.contents:
        raise UsageError(f"{description.path} has a [machine] table, and machine= is given too. Leave one out.")
    if own is not None:
        _check_calls(own)


def knob_addresses(description: Description) -> frozenset[str]:
    """What the set-points are called on this host, whichever file describes them."""
    table = description.contents.get("machine", {})
    if _system(description) == "simulated":  # its magnets are in its state file, if anywhere
        return frozenset([str((description.path.parent / str(table["state"])).resolve())] if "state" in table else [])
    if _system(description) == "tango":  # which ignores case, and takes a name with its host or without
        return frozenset(re.sub(r"^(tango://)?[^/]+:\d+/|#.*", "", each.lower()) for each in description.knobs.channels)
    return frozenset(channel.removesuffix(".VAL") for channel in description.knobs.channels)


@contextlib.contextmanager
def reached(description: Description, own: Machine | None) -> Iterator[Machine]:
    """The user's `own` machine, or else the file's, which is closed afterwards if it can be."""
    check_system(description, own)
    if own is not None:
        yield Indexed(own)
        return
    machine = _made(description)
    with contextlib.closing(machine) if hasattr(machine, "close") else contextlib.nullcontext():  # type: ignore[type-var]
        _check_calls(machine)
        yield machine if _system(description) == "simulated" else Indexed(machine)  # that one answers to any name


def _system(description: Description) -> object:
    table = description.contents.get("machine")
    return table.get("system") if isinstance(table, dict) else None


def _made(description: Description) -> Machine:
    options = dict(checked("[machine]", description.contents["machine"], dict))
    system = checked("machine.system", options.pop("system", ""), str)
    if system not in SYSTEMS and ":" not in system:
        raise unknown("machine.system", system, [*SYSTEMS, "your_module:function"])
    if system not in SYSTEMS and str(description.path.parent) not in sys.path:
        sys.path.insert(0, str(description.path.parent))
    arguments = [description] if system in ("badger", "simulated") else []
    try:
        make = pkgutil.resolve_name(PEAK if system == "simulated" and description.aim else SYSTEMS.get(system, system))
        inspect.signature(make).bind(*arguments, **options)
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise UsageError(f"The [machine] table of {description.path} does not fit {system}: {error}.") from None
    try:
        return make(*arguments, **options)
    except UsageError:
        raise
    except Exception as error:
        raise MachineError(f"Cannot reach the machine: {described(error)}") from error


def _check_calls(machine: object) -> None:
    if not all(callable(getattr(machine, call, None)) for call in ("get", "set")):
        raise UsageError(f"A machine needs the methods get(channels) and set(values), but this is {machine!r}.")
