"""Checks the response matrices against the orbits that MAD-X finds when it kicks each corrector of a small lattice.

    pip install cpymad
    python -m benchmarks.madx_check tests/beam/madx

It writes MAD-X's tables and orbits to that folder, where the tests find them without MAD-X.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from cpymad.madx import Madx

from steersman.beam import read_matrix

CELLS, KICK = 4, 1e-7  # rad, small enough for the bends' second order not to show
FOCUSING = np.array([0.004, -0.006, 0.002, 0.005])  # errors at the monitors, in 1/m


def lattice(ring, corrector_length=0.0):
    """Four cells of unequal focusing, each with a corrector and a monitor. They bend only in the ring."""
    madx = Madx(stdout=False)
    madx.input(f"beam, particle=proton, pc=2; bend: sbend, l=1.5, angle={ring * np.pi / CELLS}; gap: drift, l=0.5;")
    for n in range(CELLS):
        madx.input(f"""
            qf{n}: quadrupole, l=0.4, k1={0.25 + 0.03 * n}; qd{n}: quadrupole, l=0.4, k1={-0.75 + 0.03 * n};
            cor{n}: kicker, l={corrector_length}; bpm{n}: monitor; lens{n}: multipole, knl:={{0, error{n}}};
            cell{n}: line=(cor{n}, qf{n}, gap, bend, gap, qd{n}, bpm{n}, lens{n}, gap, bend, gap);""")
    madx.input(f"""
        whole: line=({", ".join(f"cell{n}" for n in range(CELLS))}); use, sequence=whole;
        select, flag=twiss, class=kicker, column=name,keyword,s,betx,bety,mux,muy;
        select, flag=twiss, class=monitor;""")
    return madx


def twiss(madx, ring, **options):
    return madx.twiss(**({} if ring else {"betx": 7, "alfx": -0.5, "bety": 3, "alfy": 0.4}), **options)


def kicked(madx, ring, plane):
    """The orbit per unit kick, by central differences."""

    def orbit(corrector, angle):
        madx.input(f"cor{corrector}->{'h' if plane == 'x' else 'v'}kick = {angle};")
        table = twiss(madx, ring)
        madx.input(f"cor{corrector}->hkick = 0; cor{corrector}->vkick = 0;")
        return table[plane][np.char.startswith(table.name.astype(str), "bpm")]

    return np.transpose([(orbit(n, KICK) - orbit(n, -KICK)) / (2 * KICK) for n in range(CELLS)])


def report(name, ours, theirs):
    print(f"{name}: off by {abs(ours - theirs).max() / abs(theirs).max():.1e} of the largest entry")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, orbits = parser.parse_args().folder, {}
    folder.mkdir(parents=True, exist_ok=True)
    for kind, ring in ("line", False), ("ring", True):
        path = folder / f"{kind}.tfs"
        with lattice(ring, corrector_length=0.2) as madx:
            for centre in False, True:
                twiss(madx, ring, file=str(path), centre=centre)
                name = f"{kind}, x, correctors of 0.2 m, optics at their {'centre' if centre else 'exit'}"
                report(name, read_matrix(path, ring=ring).values, kicked(madx, ring, "x"))
        with lattice(ring) as madx:
            twiss(madx, ring, file=str(path))
            for plane in "xy":
                orbits[f"{kind} {plane}"] = kicked(madx, ring, plane)
                report(f"{kind}, {plane}", read_matrix(path, ring=ring, plane=plane).values, orbits[f"{kind} {plane}"])
            madx.input("".join(f"error{n} = {error};" for n, error in enumerate(FOCUSING)))
            orbits[f"{kind} x, with errors"] = kicked(madx, ring, "x")
    orbits["errors"] = FOCUSING
    lines = (f"{json.dumps(name)}: {json.dumps(values.round(8).tolist())}" for name, values in orbits.items())
    (folder / "orbits.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
