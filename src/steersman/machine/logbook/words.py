"""A run's record in sentences and tables, which the page, the picture and the terminal share."""

import datetime
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steersman.machine.folder import MATRIX, restore_command
from steersman.machine.logbook.record import Look, Record

MOST_PROBLEMS = 4
UNDO = "To undo"
PLANES = {"x": "Horizontal", "y": "Vertical", "": "Orbit"}
# For each state: the verdict, what it means, and the heading of the knobs' last values
ENDINGS = {
    "best": ("Tuned", "The knobs were left at the best settings that the run had found.", "After"),
    "kept": ("Kept", "The knobs were left as they were when the run stopped.", "After"),
    "untouched": ("Nothing written", "The run did not move the knobs.", "After"),
    "initial": ("Restored", "The run put the knobs back at their initial settings.", "After"),
    "unrestored": (
        "NOT restored",
        "The run could not put the knobs back. They may not be where it last confirmed them, so check the machine.",
        "Last confirmed",
    ),
    "unfinished": (
        "No end recorded",
        "The run is still going, or it was killed. This is its state at {ended}.",
        "Latest",
    ),
    "undone": (
        "Undone",
        "A restore wrote the initial settings back at {written}. Its --dry-run tells whether they have arrived.",
        "Last written",
    ),
    "astray": (
        "NOT restored",
        "A restore last wrote at {written}, but not all knobs were written back to their initial settings.",
        "Last written",
    ),
}


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def title(record: Record) -> str:
    if "measure" in record.shots.whys:
        return f"Response measurement on {record.description.path.name}"
    kinds = ("Feedback", "Tuning") if record.description.aim else ("Orbit feedback", "Orbit correction")
    return f"{kinds[not record.is_feedback]} on {record.description.path.name}"


def verdict(record: Record) -> str:
    summary, aim = record.summary, record.description.aim
    if record.state == "best" and summary and summary.goal_reached is not None and not (aim and aim.goal is None):
        return "Goal reached" if summary.goal_reached else "Goal not reached"
    ending = ENDINGS[record.state][0]
    return f"Fault: {ending[0].lower()}{ending[1:]}" if record.is_fault and "NOT" not in ending else ending


def tone(record: Record) -> str:
    """Whether the end is `good`, `bad` or `plain`."""
    if record.state in ("unrestored", "astray") or record.is_fault:
        return "bad"
    return "good" if verdict(record) == "Goal reached" else "plain"


def facts(record: Record) -> dict[str, str]:
    """What a logbook needs at the least."""
    summary, latest = record.summary, record.shots.latest
    count = summary.shots if summary else latest.number if latest else 0
    by = f" by {summary.agent}" if summary and summary.agent else ""
    times = {"ended": moment(record.ended), "written": moment(record.writes[-1].time) if record.writes else ""}
    ending = ENDINGS[record.state][1].format(**times)
    if record.state == "kept" and record.writes and record.writes[-1].why == "restore":
        ending = "The run took the knobs back to its last good settings, or to those that were last made by hand."
    told = {
        "When": f"{moment(record.began)}, {counted(count, 'shot')}{by} in {duration(record.ended - record.began)}",
        "Why it ended": summary and (summary.reason or summary.error),
        "Settings": ending,
        "Result": result(record),
        "Matrix": MATRIX if "measure" in record.shots.whys and (record.path / MATRIX).exists() else "",
        UNDO: restore_command(record.path) if can_be_undone(record) else "",
    }
    return {label: text for label, text in told.items() if text}


def can_be_undone(record: Record) -> bool:
    return record.state not in ("initial", "undone", "untouched")


def result(record: Record) -> str:
    aim, monitors, before, after = record.description.aim, record.description.readings, record.before, record.after
    name, unit, goal = (aim.label, aim.unit, aim.goal) if aim else ("RMS offset", monitors.unit, monitors.goal)

    def told(value: float) -> str:
        return f"{number(value, record.error or 0, 4 if aim else 3)} {unit}".strip()

    if not record.shots.last:
        return "No shot was valid." if record.shots.latest else "The log has no shot."
    parts = [f"{told(before.score)} before" if before else "not measured before"]
    if after and not is_one_look(record):
        parts.append(f"{told(after.score)} {'after' if record.summary else 'at the latest settings'}")
    elif not after:
        parts.append("not measured at the last settings" if can_be_undone(record) else "not measured afterwards")
    if before and after and record.error is not None:
        change = number(after.score - before.score, record.error, sign="+")
        parts.append(f"a change of {change} ± {told(record.error)} (two standard errors)")
    aimed = "" if goal is None else f" The goal is {minus(f'{goal:g} {unit}').strip()}."
    return f"{name}: {', '.join(parts)}.{aimed}"


def is_one_look(record: Record) -> bool:
    """Whether the same shots stand for before and after, as when nothing was written."""
    return bool(record.before and record.after and record.before.shots == record.after.shots)


def planes(record: Record) -> dict[str, np.ndarray]:
    """The monitors of each, by its name."""
    stated = np.array(record.description.readings.planes)
    return {name: stated == plane for plane, name in PLANES.items() if plane in stated}


def orbit_table(record: Record) -> Table:
    description, rows = record.description, list[tuple[str, ...]]()
    monitors = description.readings

    def rms(look: Look | None, chosen: np.ndarray) -> str:
        return number(description.objective(look.readings, chosen).cost) if look and chosen.any() else "–"

    def peak(look: Look | None, chosen: np.ndarray) -> str:
        if not (look and chosen.any()):
            return "–"
        at = int(np.argmax(np.where(chosen, abs(offsets := look.readings - monitors.reference), -1)))
        return f"{number(offsets[at], sign='+')} at {monitors.names[at]}"

    for name, members in planes(record).items():
        chosen = members & record.counted
        cells = (each(look, chosen) for each in (rms, peak) for look in (record.before, record.after))
        rows.append((name, f"{chosen.sum()} of {members.sum()}", *cells))
    after = _after(record)
    return Table(
        (f"Offset ({monitors.unit})", "Monitors", "RMS before", f"RMS {after}", "Peak before", f"Peak {after}"), rows
    )


def limits_table(record: Record) -> Table:
    """The margins are in the readings' own units."""
    aim = record.description.aim
    assert aim
    rows, looks, after = list[tuple[str, ...]](), (record.before, record.after), _after(record)
    for at, bound in enumerate(aim.bounds):
        values = [look.readings[at] if look else math.nan for look in looks]
        margins = [(bound.limit - value) * bound.side for value in values]
        readings = (number(value, abs(margin) / 10) for value, margin in zip(values, margins, strict=True))
        name = f"{bound}{'' if at < len(aim.constraints) else ' (loss limit)'}"
        rows.append((name, *readings, *(number(margin) + " broken" * bool(margin < 0) for margin in margins)))
    return Table(("Constraint", "Before", after.capitalize(), "Margin before", f"Margin {after}"), rows)


def knob_table(record: Record) -> Table:
    knobs, rows, limits = record.description.knobs, list[tuple[str, ...]](), record.at_limit
    by_hand = sum((~np.isnan(each.settings) for each in record.writes if each.why == "hand"), np.zeros(len(limits)))
    for at, name in enumerate(knobs.names):
        before, after = record.initial[at], record.final[at]
        notes = [
            {-1: "at its low limit", 0: "", 1: "at its high limit"}[limits[at]],
            "also set by hand" * bool(by_hand[at]),
        ]
        values = setting(record, at, before), setting(record, at, after), setting(record, at, after - before, "+")
        rows.append((name, *values, knobs.unit_of(name), ", ".join(filter(None, notes))))
    last = "Last known" if record.state == "kept" and record.is_fault else ENDINGS[record.state][2]
    return Table(("Knob", "Before", last, "Change", "Unit", ""), rows)


def left_out(record: Record) -> Iterator[tuple[str, str]]:
    """Each reason, and its monitors."""
    if listed := record.description.contents.get("readings", {}).get("masked"):
        yield "Masked by the machine file", ", ".join(listed)
    for reason in dict.fromkeys(record.masked.values()):
        yield (
            f"Masked by the run, since {reason}",
            ", ".join(name for name, why in record.masked.items() if why == reason),
        )
    if record.distrusted:
        yield "Distrusted by the agent, and so not counted", ", ".join(record.distrusted)
    if record.summary and record.summary.unchecked:
        yield "Counted, though not seen to follow the beam", ", ".join(record.summary.unchecked)


def findings(record: Record) -> Iterator[str]:
    yield from record.summary.findings if record.summary else ()
    history, problems = record.shots.history, record.shots.problems
    if broken := history["broken"].sum():
        yield f"{counted(broken, 'shot')} broke a constraint."
    for problem, count in problems.most_common(MOST_PROBLEMS):
        yield f"{counted(count, 'bad shot')}: {problem}"
    if others := sum(count for _, count in problems.most_common()[MOST_PROBLEMS:]):
        yield f"{counted(others, 'bad shot')} had other causes."
    taken = record.summary.shots if record.summary else history["shot"].to_numpy().max(initial=0)
    if (lost := taken - len(history)) > 0:
        yield f"The logs no longer have {lost:,} of the {counted(taken, 'shot')}, so this report leaves them out."


def events(record: Record) -> list[tuple[float, str]]:
    """Pauses, beam trips and changes by hand. Without a summary, only the log of writes tells any."""
    if record.summary:
        return [(event.time.timestamp(), event.note) for event in record.summary.events]
    knobs = record.description.knobs
    by_hand = (write for write in record.writes if write.why == "hand")
    return [(write.time, f"Changed by hand: {knobs.listed(~np.isnan(write.settings))}.") for write in by_hand]


def setting(record: Record, knob: int, value: float, sign: str = "") -> str:
    """With the digits that it takes to set it again, and to show a thousandth of a step."""
    knobs = record.description.knobs
    decimals = max(0, math.ceil(-math.log10(min(knobs.tolerance[knob], knobs.max_step[knob] / 1000))))
    return "–" if math.isnan(value) else minus(f"{value:{sign if round(value, decimals) else ''}z.{decimals}f}")


def number(value: float, error: float = 0.0, digits: int = 3, sign: str = "") -> str:
    """Down to the second digit of its `error`, if it has one."""
    if not math.isfinite(value):
        return "–"
    if error and 1e-6 < error < 1e6:
        return minus(f"{value:{sign}z.{max(0, 1 - math.floor(math.log10(error)))}f}")
    return minus(f"{value:{sign}.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:{sign}#.{digits}g}")


def minus(text: str) -> str:
    return f"−{text[1:]}" if text.startswith("-") else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def local(time: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(time, datetime.UTC).astimezone()


def moment(time: float) -> str:
    return f"{local(time):%Y-%m-%d %H:%M:%S %Z}"


def duration(seconds: float) -> str:
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else "under a second"


def _after(record: Record) -> str:
    return "latest" if record.state == "unfinished" else "after"
