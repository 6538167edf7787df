"""What an open panel adds to the guard's time for a shot: python -m benchmarks.panel_speed

A made-up ring of 500 monitors and 120 knobs drifts, and is corrected 10 times a second. Spells with the page open in
Chromium, at 1920 by 1080, alternate with spells that have no panel. The time is that of `env.step` by the wall clock,
less the machine's own, so it includes any wait for the GIL or for a core.
"""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w
from playwright.sync_api import expect, sync_playwright

from steersman.machine import MachineEnv
from steersman.machine.panel import Panel
from steersman.search.threads import one_thread

SPELLS = [False, True, True, False] * 2  # whether each has a panel; a steady trend cancels
WARM_UP, SHOTS, PERIOD = 310, 100, 0.1  # after the first, which are not timed, the page draws its longest history
MONITORS, KNOBS, STEP = 250, 60, 10.0  # in each plane; µrad
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Ring:
    """In µm and µrad. It answers at once, and `busy` counts the seconds that it has taken."""

    monitors = [f"BPM{place:03}:{plane}" for plane in "XY" for place in range(MONITORS)]
    knobs = [f"C{plane}{place:02}" for plane in "HV" for place in range(KNOBS)]

    def __init__(self):
        self.rng, self.busy, self.settings = np.random.default_rng(100), 0.0, dict.fromkeys(self.knobs, 0.0)
        turns = abs(np.arange(MONITORS)[:, None] / MONITORS - (np.arange(KNOBS) + 0.3) / KNOBS)
        x, y = (4 * np.cos(np.pi * tune * (2 * turns - 1)) / np.sin(np.pi * tune) for tune in (18.2, 10.3))
        self.matrix, self.kicks = np.block([[x, 0 * x], [0 * y, y]]), self.rng.normal(0, 15, 2 * KNOBS)

    def get(self, channels):
        start, values = time.perf_counter(), dict(self.settings)
        if not values.keys() >= set(channels):
            self.kicks += self.rng.normal(0, 0.05, len(self.kicks))
            orbit = self.rng.normal(self.matrix @ (self.kicks + np.array([*self.settings.values()])), 1.0)
            values |= zip(self.monitors, orbit.tolist(), strict=True)
        found = {channel: values[channel] for channel in channels}
        self.busy += time.perf_counter() - start
        return found

    def set(self, values):
        self.settings |= values


KNOB_LIMITS = {"low": -100, "high": 100, "step": STEP, "tolerance": 1e-6}
MONITOR_LIMITS = {"reference": 0, "goal": 0.1, "abort": 5000}
FILE = {
    "knobs": {"names": Ring.knobs, "unit": "urad", "readback": "{name}", **KNOB_LIMITS},
    "readings": {"names": Ring.monitors, "unit": "um", "plane": ["x"] * MONITORS + ["y"] * MONITORS, **MONITOR_LIMITS},
    "shots": {"budget": 1000, "horizon": 1000, "settle": 0},
}


def spell(folder, browser):
    """The milliseconds of each shot. With a `browser`, it has a panel."""
    (file := folder / "ring.toml").write_text(tomli_w.dumps(FILE))
    env, times = MachineEnv(file, out=folder / "run", write=True, machine=(ring := Ring())), []
    gain = -0.5 * np.linalg.pinv(ring.matrix) / STEP
    with contextlib.ExitStack() as stack:
        panel = stack.enter_context(Panel(env)) if browser else None
        stack.enter_context(env)
        orbit = env.reset()[0]
        for _ in range(WARM_UP):
            orbit = env.step(gain @ orbit)[0]
        if panel:
            page = stack.enter_context(browser.new_page(viewport={"width": 1920, "height": 1080}))
            page.goto(panel.address)
            page.wait_for_selector("#orbit .trace")
        for _ in range(SHOTS):
            action = gain @ orbit
            time.sleep(-time.perf_counter() % PERIOD)
            start, ring.busy = time.perf_counter(), 0.0
            orbit = env.step(action)[0]
            times.append(1e3 * (time.perf_counter() - start - ring.busy))
        if panel:  # or a broken page would pass for a cheap one
            expect(page.locator("#orbit-caption")).to_contain_text(f"at shot {1 + WARM_UP + SHOTS}")
    return times


def main():
    times = {False: [], True: []}
    with sync_playwright() as driver, one_thread():  # a pool of threads would slow both kinds, and hide the panel
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        for shown in SPELLS:
            with tempfile.TemporaryDirectory() as scratch:
                times[shown].append(spell(Path(scratch), browser if shown else None))
    for shown, name in ((False, "no panel"), (True, "page open")):
        median, late = np.percentile(times[shown], [50, 99])
        means = ", ".join(f"{mean:.2f}" for mean in np.mean(times[shown], axis=1))
        print(f"{name}: mean {np.mean(times[shown]):.2f} ms ({means}), median {median:.2f}, 99th percentile {late:.1f}")
    mean, median = (kind(times[True]) / kind(times[False]) - 1 for kind in (np.mean, np.median))
    print(f"The page adds {mean:+.1%} to the mean and {median:+.1%} to the median. The goal is at most +10%.")


if __name__ == "__main__":
    main()
