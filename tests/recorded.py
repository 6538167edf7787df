"""What each built-in collector holds, as sorted (step, name, value), read without any of steersman's code."""

import csv
import pickle
import re


def from_console(base_dir):
    lines = (base_dir / "metrics/console/console.log").read_text().splitlines()
    found = (re.fullmatch(r"\[\w+ (\d+)\]: (.+) = (.+)", line).groups() for line in lines)
    return sorted((int(step), name, float(value)) for step, name, value in found)


def from_csv(base_dir):
    with (base_dir / "metrics/csv/metrics.csv").open() as file:
        return sorted((int(row["step"]), row["name"], float(row["value"])) for row in csv.DictReader(file))


def from_pickle(base_dir):
    newest = max(base_dir.glob("metrics/pickle/*"), key=lambda path: int(path.stem.split("_")[1]), default=None)
    data = pickle.loads(newest.read_bytes()) if newest else {}
    return sorted(
        (int(key.split("_")[1]), name, value) for key in data for name in data[key] for value in data[key][name]
    )


def from_tensorboard(base_dir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    # Left to itself, the reader would hide a step that is there twice.
    events = EventAccumulator(str(base_dir / "metrics/tensorboard"), purge_orphaned_data=False).Reload()
    return sorted((each.step, tag, each.value) for tag in events.Tags()["scalars"] for each in events.Scalars(tag))


READERS = {"console": from_console, "csv": from_csv, "pickle": from_pickle, "tensorboard": from_tensorboard}
