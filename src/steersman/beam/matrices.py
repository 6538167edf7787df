"""Response matrices from users' files and objects: what to take of each kind. Needs no JAX."""

import dataclasses
import glob
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from steersman.beam import names
from steersman.beam.formats import objects, user_files
from steersman.beam.formats.computed import computed, looks_like_ring, rf_frequency
from steersman.beam.formats.lattice import Lattice
from steersman.beam.formats.maps import NAMED_MONITOR, Optics, is_ring, mapped
from steersman.beam.formats.sources import Opened, open_file, open_object
from steersman.beam.formats.stored import Channel, Stored
from steersman.beam.formats.tables import Table, format_table, read_table
from steersman.beam.optics import RF, Response
from steersman.beam.units import KNOBS, METRES, converted, plain_unit, stated_units, with_rf_marked, without_unit
from steersman.errors import UsageError
from steersman.files import write_text
from steersman.options import Positive, Real, checked, configure, later, option

STATED_PLANE = re.compile(r"\bplane ([xy])\b", re.IGNORECASE)
NO_DEVICE = re.compile(
    r"((s[-_ ]?)?pos(ition)?|s|z(?=.)|location|distance|id|index|no\.|"
    r"(grand )?totals?|sum|mean|average|rms|min|max|std)(\s*(:|[(\[].*[)\]])|[_/ ]+[cm]?m)?",
    re.IGNORECASE,
)
PLACE = re.compile(r"(s|z|pos(ition)?)(?![a-z])", re.IGNORECASE)


def _patterns(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [str(each) for each in given]
    return [each.strip() for each in str(given).split(",")]


Patterns = Annotated[tuple[str, ...], BeforeValidator(_patterns)]
Unit = Annotated[str, Field(pattern=r"^[^()\[\]/\s]*$"), AfterValidator(plain_unit)]
Profile = tuple[tuple[Real, Positive], ...]
Frequency = Annotated[Real, Field(ge=1e3)]


@dataclasses.dataclass(frozen=True)
class Selection:
    """What to take from a file."""

    plane: Literal["auto", "x", "y", "xy"] = option("auto", "the plane, or xy for both; auto is x, or the only one")
    ring: bool | Literal["auto"] = option("auto", "whether a table or lattice is a ring's; auto goes by the file")
    rf: bool | Frequency = later(False, "whether a ring's RF frequency is a knob; or that frequency, in Hz")
    momentum: Profile | Path = option((), "a linac's momentum: pairs [S, p], or a CSV file of them")
    use: Annotated[str, BeforeValidator(str)] = later("", "the line, variable or page, in a file with several")
    monitors: Patterns = option((), "patterns for their names, such as BPM*; empty is all, and !NAME leaves one out")
    correctors: Patterns = option((), "patterns for their names")
    dead: Patterns = option((), "monitors to leave out")
    transpose: bool = option(False, "whether a measured matrix has its correctors down and its monitors across")
    reading_unit: Unit = option("", "of the monitors; empty is mm for a lattice, else what the file states")
    knob_unit: Unit = option("", "of the correctors; empty is mrad for a lattice, else what the file states")

    def open(self, source: Any, content: bytes | None = None) -> Opened:
        """All that a file or an object holds. `content` is the file's, if it has been read already."""
        path = objects.path_of(source)
        if objects.is_object(source):
            return open_object(path, source, self.ring, self.use)
        return open_file(path, user_files.read_bytes(path) if content is None else content, self.ring, self.use)

    def take(self, path: Path, opened: Opened) -> tuple[Response, "Selection"]:
        """The matrix, and this selection with what it left to the file or to a side file written out."""
        ring, profile = False, _profile(self.momentum) if isinstance(self.momentum, Path) else self.momentum
        if isinstance(opened, Lattice):
            ring = is_ring(path, self.ring, looks_like_ring(opened))
            response = self._computed(path, opened, ring, profile)
        elif isinstance(opened, Optics):
            ring, response = bool(opened.turn), self._mapped(path, opened)
        else:
            self._refuse(path, "a matrix", momentum="Leave it out", **({"ring": "Leave it out"} if self.ring else {}))
            response = self._stored(path, opened) if isinstance(opened, Stored) else self._measured(path, opened)
        if (
            self.rf
            and response.rf
            and not abs(response.values[:, response.correctors.index(response.rf)]).max() > 1e-12
        ):
            raise UsageError(f"In {path}, the RF frequency moves none of the chosen monitors. Leave rf out.")
        response = converted(path, response, self.reading_unit, self.knob_unit)
        if not 1e-12 < (largest := abs(response.values).max()) < 1e12:
            raise UsageError(
                f"The largest response in {path} is {largest:g}, but must lie between 1e-12 and 1e12. "
                "Check the file, the choice of devices and the units."
            )
        plane: Any = response.plane or self.plane
        return response, dataclasses.replace(self, plane=plane, ring=ring, momentum=profile)

    @property
    def _planes(self) -> list[Any]:
        return list(self.plane.replace("auto", "x"))

    def _named(self, name: str, plane: str) -> str:
        return f"{name}:{plane}" if self.plane == "xy" else name

    def _computed(self, path: Path, lattice: Lattice, ring: bool, profile: Profile) -> Response:
        self._refuse(path, "a Twiss table", transpose="Leave it out")
        if ring:
            self._refuse(path, "read as a ring", momentum="Leave it out, or set ring=false")
        if any(np.diff([place for place, _ in profile]) <= 0):
            raise UsageError("momentum needs pairs [S, p] with S rising. Put them in order, with each S once.")
        frequency, planes = self._frequency(path, ring, rf_frequency(lattice) if self.rf else 0), self._planes
        monitors, correctors = (
            self._devices(path, kind, [lattice.devices(kind, plane, alone=len(planes) == 1) for plane in planes])
            for kind in ("monitors", "correctors")
        )
        return self._rf_as_chosen(computed(lattice, planes, monitors, correctors, ring, profile, frequency))

    def _mapped(self, path: Path, optics: Optics) -> Response:
        self._refuse(path, "a lattice", transpose="Leave it out", momentum="Leave it out: the lattice has its own")
        frequency, chosen = self._frequency(path, bool(optics.turn), optics.turn.frequency if optics.turn else 0), []
        for kind in "monitors", "correctors":
            own, others = zip(*(optics.devices(kind, plane) for plane in self._planes), strict=True)
            # A pattern that finds no device of that kind may mean other elements, such as sextupoles with a coil.
            known, spare = (list(self._merged(each)) for each in (own, others))
            patterns = [each for each in self._patterns(kind) if not each.startswith("!")]
            stray = [each for each, found in zip(patterns, names.finding(patterns, known), strict=True) if not found]
            added = {spare[at] for found in names.finding(stray, spare) for at in found}
            pools = [
                mine | {name: device for name, device in rest.items() if self._named(name, plane) in added}
                for plane, mine, rest in zip(self._planes, own, others, strict=True)
            ]
            if not all(pools):
                lacks = f"has no element that {stray[0]!r} matches" if stray else f"marks no elements as {kind}"
                raise UsageError(
                    f"{path} {lacks} in plane {' or '.join(self._planes)}. Name those that serve as {kind}, with "
                    f"{kind}='PATTERN'. Its commonest elements are {optics.families()}."
                )
            in_order = [dict(sorted(pool.items(), key=lambda each: each[1])) for pool in pools]
            chosen.append(self._devices(path, kind, in_order))
        return self._rf_as_chosen(mapped(optics, chosen[0], chosen[1], frequency))

    def _merged(self, by_plane: Sequence[dict[str, Any]]) -> dict[str, Any]:
        pairs = zip(self._planes, by_plane, strict=True)
        return {self._named(name, plane): device for plane, devices in pairs for name, device in devices.items()}

    def _devices(self, path: Path, kind: str, by_plane: Sequence[dict[str, Any]]) -> dict[str, Any]:
        found = list(self._merged(by_plane).items())
        whose = f"{kind} of {path} in plane {' or '.join(self._planes)}"
        chosen = dict(found[at] for at in self._chosen(kind, [name for name, _ in found], whose))
        user_files.check_count(path, len(chosen), kind)
        if self.rf and kind == "correctors" and RF in chosen:
            raise UsageError(f"A corrector in {path} is called {RF}, as the frequency's column is. Rename it.")
        return chosen

    def _frequency(self, path: Path, ring: bool, stated: float) -> float:
        """That of the RF if it is to be a knob, or else 0."""
        if not ring:
            self._refuse(path, "read as a line", rf="Leave it out, or set ring=true")
        if self.rf is True and not stated:
            raise UsageError(f"{path} does not state its RF frequency. Give it in Hz: rf=499.654e6, or --frequency.")
        return stated if self.rf is True else float(self.rf)

    def _rf_as_chosen(self, response: Response) -> Response:
        kept = [
            at for at, name in enumerate(response.correctors) if name != response.rf or f"!{RF}" not in self.correctors
        ]
        return response.part(range(len(response.monitors)), kept)

    def _stored(self, path: Path, stored: Stored) -> Response:
        self._refuse(path, "a matrix that says which are its monitors", transpose="Leave it out")
        plane = self._plane_of(path, stored.planes)
        sides = []
        for kind, channels in ("monitors", stored.monitors), ("correctors", stored.correctors):
            found: dict[str, int] = {}
            for each in plane or [""]:
                places = [at for at, channel in enumerate(channels) if each in ("", channel.plane)]
                called = [channels[at].name for at in places]
                called = names.distinct(called) if all(called) else list(names.numbered(kind, len(called)))
                found |= {self._named(name, each): at for name, at in zip(called, places, strict=True)}
            listed = list(found)
            chosen = [listed[at] for at in self._chosen(kind, listed, f"{kind} of {path}")]
            if (off := [name for name in chosen if not channels[found[name]].in_use]) == chosen:
                raise UsageError(f"{path} marks all the chosen {kind} as out of use. Choose others.")
            if off:
                warnings.warn(f"{path} marks {names.listed(off)} as out of use: left out.", stacklevel=2)
            sides.append({name: found[name] for name in chosen if name not in off})
            user_files.check_count(path, len(sides[-1]), kind)
        rows, columns = (list(side.values()) for side in sides)
        units = (
            _unit(path, [stored.monitors[at] for at in rows]),
            _unit(path, [stored.correctors[at] for at in columns]),
        )
        monitors, correctors = (tuple(side) for side in sides)
        response = Response(stored.values[np.ix_(rows, columns)], monitors, correctors, *units, plane * (plane != "xy"))
        if self.rf is True and stored.per_hertz is not None:
            response = self._rf_as_chosen(response.with_rf(stored.per_hertz[rows]))
        else:
            self._refuse_rf(path, stored.per_hertz is not None)
        return _finite(path, response)

    def _plane_of(self, path: Path, planes: set[str]) -> str:
        """The one to take of the `planes` that a matrix states."""
        if not planes:
            self._refuse(path, "a matrix", plane="Choose a plane by its monitors and correctors")
        elif not planes >= set(self.plane):
            self._refuse(path, f"a matrix of plane {min(planes)}", plane="Give the matrix of the plane that you want")
        return min(planes, default="") if self.plane == "auto" else self.plane

    def _refuse_rf(self, path: Path, has_column: bool) -> None:
        if self.rf and not has_column:
            raise UsageError(
                f"{path} has no response to the RF frequency. Leave rf out, or add a column 'RF (Hz)' in CSV."
            )
        if self.rf not in (True, False):
            raise UsageError(f"{path} has its response to the RF frequency already. Set rf=true.")

    def _measured(self, path: Path, table: Table | Response) -> Response:
        if isinstance(table, Response):
            self._refuse(path, "a matrix that says which are its monitors", transpose="Leave it out")
        whole = table if isinstance(table, Response) else self._labelled(path, table)
        self._plane_of(path, {whole.plane} - {""})
        self._refuse_rf(path, bool(whole.rf))
        rows = self._chosen("monitors", whole.monitors, f"monitors of {path}")
        columns = names.chosen("correctors", self.correctors, whole.correctors, f"correctors of {path}")
        if self.rf:
            columns = sorted({*columns, whole.correctors.index(whole.rf)})
        response = whole.part(rows, columns)
        for kind in "monitors", "correctors":
            for name in filter(NO_DEVICE.fullmatch, getattr(response, kind)):
                raise UsageError(
                    f"{name!r} among the {kind} of {path} seems to be a position, a count or a summary. "
                    f"Delete it, or leave it out with {kind}='!{glob.escape(name)}'. If it is a device, rename it."
                )
        return _finite(path, self._rf_as_chosen(response))

    def _labelled(self, path: Path, table: Table) -> Response:
        table, reading_unit, knob_unit = _with_units_apart(path, table)
        if reading_unit in KNOBS - {"V", "mV"} and knob_unit in METRES:  # a monitor may give volts, for a mover's mm
            raise user_files.inverse(path, f"it is in {reading_unit}/{knob_unit}")
        user_files.refuse_inverse(path, path.name, table.corner, *table.remarks)
        plane = found[1].lower() if (found := STATED_PLANE.search(table.corner)) else ""
        values, down, across = (table.values.T, table.columns, table.rows) if self.transpose else table[:3]
        monitors = down or names.numbered("monitors", values.shape[0])
        correctors = across or names.numbered("correctors", values.shape[1])
        for kind, devices in ("monitors", monitors), ("correctors", correctors):
            user_files.check_count(path, len(devices), kind)
        response = Response(values, monitors, correctors, reading_unit, knob_unit, plane)
        self._check_upright(path, response, table.corner)
        return with_rf_marked(path, response)

    def _check_upright(self, path: Path, response: Response, corner: str) -> None:
        """An inverse has its correctors down too, and only the units tell it from a response that is transposed."""
        advice = "So has an inverse matrix, which cannot be used. To tell which this is, state its units in the corner"
        advice = "Set transpose" if response.reading_unit and response.knob_unit else advice
        if all(map(NAMED_MONITOR.search, response.correctors)) and not any(
            map(NAMED_MONITOR.search, response.monitors)
        ):
            if self.transpose:
                raise UsageError(
                    f"{path} has its monitors down, such as {response.correctors[0]}. Leave transpose out."
                )
            raise UsageError(f"{path} has its monitors across, such as {response.correctors[0]}. {advice}.")
        if not self.transpose and re.match(r"correctors?\b", corner, re.IGNORECASE):
            raise UsageError(
                f"{path} has its correctors down, going by the heading {corner!r}. {advice}. If that column names the "
                "monitors, head it 'monitor' instead."
            )

    def _patterns(self, kind: str) -> list[str]:
        """Without those for the RF frequency, which is none of a file's correctors."""
        return [
            each for each in getattr(self, kind) if not (self.rf and kind == "correctors" and each.lstrip("!") == RF)
        ]

    def _chosen(self, kind: str, devices: Sequence[str], whose: str) -> list[int]:
        dead = self.dead if kind == "monitors" else ()
        names.matching("dead", dead, devices, whose)
        return names.chosen(kind, [*self._patterns(kind), *(f"!{pattern}" for pattern in dead)], devices, whose)

    def _refuse(self, path: Path, kind: str, **fixes: str) -> None:
        for name, fix in fixes.items():
            if getattr(self, name) != getattr(Selection, name):
                raise UsageError(f"{name} has no effect on {path}, which is {kind}. {fix}.")


def read_matrix(path: Any, **options: Any) -> Response:
    """The response matrix of `path`, a file or a lattice as an object. `options` are those of `steersman optics`."""
    selection = configure(Selection(), options, "read_matrix")
    return selection.take(objects.path_of(path), selection.open(path))[0]


def write_matrix(path: Path | str, response: Response) -> None:
    """Writes `response` to `path`, as a CSV with the monitors down and the correctors across.

    The units and the plane are in the corner.
    """
    corner = f"monitor ({response.unit})" + (response.plane and f" in plane {response.plane}")
    across = tuple(f"{name} (Hz)" if name == response.rf else name for name in response.correctors)
    write_text(Path(path), format_table(Table(response.values, response.monitors, across, corner)))


def _profile(path: Path) -> Profile:
    table = read_table(path, labelled=False)
    if len(table.columns) == 2 and PLACE.match(table.columns[1]):
        table = table._replace(values=table.values[:, ::-1], columns=table.columns[::-1])
    unit, _ = stated_units(path, "", [*table.columns[:1], *table.remarks])
    table.values[:, 0] *= METRES.get(unit, 1)
    return checked("momentum", table.values, Profile, f" ({path} needs S and p)")


def _with_units_apart(path: Path, table: Table) -> tuple[Table, str, str]:
    """The table without units in its devices' names, and the units that it states anywhere."""
    plain = {name: name if NO_DEVICE.fullmatch(name) else without_unit(name) for name in table.rows + table.columns}
    suffixes = [name.removeprefix(short) for name, short in plain.items() if name != short]
    units = stated_units(path, table.corner, [*table.remarks, *suffixes])
    rows, columns = (tuple(plain[name] for name in each) for each in (table.rows, table.columns))
    return table._replace(rows=rows, columns=columns), *units


def _unit(path: Path, channels: Sequence[Channel]) -> str:
    for other in (each for each in channels if each.unit != channels[0].unit):
        first, second = (f"{each.name} in {each.unit or 'no unit'}" for each in (channels[0], other))
        raise UsageError(f"{path} has {first}, but {second}. Choose monitors and correctors of one unit each.")
    return channels[0].unit


def _finite(path: Path, response: Response) -> Response:
    """Without the monitors that have no numbers."""
    if (blank := np.isnan(response.values).all(1)).any() and not blank.all():
        dead = names.listed(np.array(response.monitors)[blank].tolist())
        warnings.warn(f"{path} has no numbers for {dead}: left out as dead.", stacklevel=2)
        response = response.part(np.flatnonzero(~blank).tolist(), range(len(response.correctors)))
    for row, column in np.argwhere(~np.isfinite(response.values))[:1]:
        raise UsageError(
            f"{path} has no finite number for monitor {response.monitors[row]} and corrector "
            f"{response.correctors[column]}: it is empty, NaN or infinite. Fill it in, list the monitor as dead, "
            "or leave the corrector out."
        )
    return response
