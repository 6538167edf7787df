import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from steersman.beam import read_matrix

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.heavy
def test_the_tutorial_leads_from_a_twiss_file_to_an_exported_policy(tmp_path):
    shutil.copytree(DOCS / "tutorial", tmp_path, dirs_exist_ok=True)
    script = "".join(re.findall(r"```sh\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    how = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True, "timeout": 900}
    printed = subprocess.run(["bash", "-ec", script], check=True, **how).stdout
    for run in ("first", "adapted"):
        summary = json.loads((tmp_path / run / "summary.json").read_text())
        assert summary["state"] == "best" and summary["last_rms"] < 0.5 < 1.5 < summary["first_rms"]
    offsets, kicks = np.array([-2.9, -2, 0.4, 2.4, 0, -2.2]), list(ast.literal_eval(printed.splitlines()[-1]).values())
    assert max(map(abs, kicks)) <= 0.05
    assert np.linalg.norm(offsets + read_matrix(tmp_path / "R.csv").values @ kicks) < 0.85 * np.linalg.norm(offsets)
