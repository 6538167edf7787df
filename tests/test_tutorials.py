"""Each tutorial is followed to the letter, and ends as it says."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest

from steersman.beam import read_matrix

pytestmark = pytest.mark.heavy

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"


def follow(name, checkout):
    """Saves the files that the page dictates, runs its shell and Python blocks in order, and returns the output."""
    shutil.copytree(TUTORIALS, checkout / "docs/tutorials")
    page = (TUTORIALS / f"{name}.md").read_text("utf-8")
    for file, content in re.findall(r"Save this as `(.*?)`.*?```toml\n(.*?)```", page, re.S):
        (checkout / file).write_text(content, "utf-8")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page, re.S)
    script = "".join(code if language == "sh" else f"python - <<'END'\n{code}END\n" for language, code in blocks)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("XLA_FLAGS", None)  # the reader compiles with the defaults
    how = {"cwd": checkout, "env": environment, "stdout": subprocess.PIPE, "text": True, "timeout": 900}
    return subprocess.run(["bash", "-ec", script], check=True, **how).stdout


def summary(folder):
    return json.loads((folder / "summary.json").read_text("utf-8"))


def test_the_physicist_gets_from_a_twiss_file_to_an_exported_policy(tmp_path):
    printed, line = follow("physicist", tmp_path), tmp_path / "runs/line"
    assert summary(line / "trained")["converged"]
    for run in map(summary, (line / "first", line / "adapted", line / "fitted")):
        assert run["state"] == "best" and run["last_rms"] < 0.5 < 1.5 < run["first_rms"]
    offsets = np.array([-2.9, -2, 0.4, 2.4, 0, -2.2])  # the page's readings, less the reference
    kicks = list(ast.literal_eval(re.search(r"^\{'COR1.*", printed, re.M)[0]).values())
    assert max(map(abs, kicks)) <= 0.05
    assert np.linalg.norm(offsets + read_matrix(line / "R.csv").values @ kicks) < 0.85 * np.linalg.norm(offsets)


def test_the_operator_tunes_the_fel_and_does_it_again_in_few_shots(tmp_path):
    follow("operator", tmp_path)
    monday, tuesday = (summary(tmp_path / "runs/fel" / day) for day in ("monday", "tuesday"))
    for run in (monday, tuesday):
        assert run["state"] == "best" and run["gain"]["before"] < 25 and run["gain"]["after"] > 88
    assert tuesday["shots"] <= 15


def test_the_researcher_gets_a_table_of_all_runs(tmp_path):
    follow("researcher", tmp_path)
    report = tmp_path / "runs/noise/report"
    assert pandas.read_csv(report / "runs.csv").status.tolist() == ["done"] * (2 * 3 * 8)
    assert (report / "table.tex").read_text("utf-8").count("8 of 8") == 2 * 3


def test_the_learner_sees_what_the_discount_does(tmp_path):
    printed = follow("learner", tmp_path)
    far, near = (summary(tmp_path / "runs" / run)["evaluation"]["return"] for run in ("dqn", "short-sighted"))
    assert far > max(near, 200)
    values = np.array(re.findall(r"^\[ *([\d.]+) +([\d.]+) *\]$", printed, re.M), float)
    np.testing.assert_allclose(values, [[100, 100], [2, 2]], rtol=0.3)
    assert (tmp_path / "site/index.html").is_file()
