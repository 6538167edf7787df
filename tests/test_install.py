"""The package works once installed, with no extras and away from the checkout."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

CHECKOUT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    dropped = ("PYTHONPATH", "STEERSMAN_DATA", "XLA_FLAGS")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    how = {"cwd": cwd, "env": kept, "stdout": subprocess.PIPE, "text": True, "timeout": 900}
    return subprocess.run(command, check=True, **how).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, cwd=folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def find_python(version):
    """On the PATH, or in pyenv. That comes first, since its shims on the PATH run only the selected version."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    return next(pyenv.glob(f"versions/{version}.*[0-9]/bin/python"), None) or shutil.which(f"python{version}")


@pytest.fixture
def pip_of(tmp_path, missing):
    """Makes an empty environment of that version of Python, and returns a function that installs into it."""

    def make(version):
        python = find_python(version) or missing(f"python{version} is neither on the PATH nor in pyenv")
        run(python, "-m", "venv", "venv", cwd=tmp_path)
        return functools.partial(run, "venv/bin/pip", "install", "--no-compile", cwd=tmp_path)

    return make


def check_the_main_job(folder, out):
    run("venv/bin/steersman", "train", "--out", out, cwd=folder)
    assert json.loads((folder / out / "summary.json").read_text("utf-8"))["evaluation"]["solved"] > 0.9
    assert (folder / out / "orbit.png").is_file()


def test_the_wheel_and_a_git_url_work_on_the_oldest_python_with_the_pinned_libraries(built, pip_of, tmp_path):
    install = pip_of("3.11")
    install("--constraint", CHECKOUT / "constraints.txt", built[1])
    check_the_main_job(tmp_path, "wheel")
    install("--force-reinstall", "--no-deps", f"git+{CHECKOUT.as_uri()}")
    check_the_main_job(tmp_path, "git")


def test_the_wheel_works_on_a_later_python_with_the_newest_libraries(built, pip_of, tmp_path):
    install = pip_of("3.13")
    install(built[1])
    check_the_main_job(tmp_path, "wheel")


def test_the_archives_hold_the_projects_files_and_nothing_else(built):
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines()
    files = {name for name in listed if (CHECKOUT / name).exists()}
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        source = {name.partition("/")[2] for name in sdist.getnames()}
        package = {f"src/{name}" for name in wheel.namelist() if ".dist-info/" not in name}
    assert package == {name for name in files if name.startswith("src/")}
    assert source - files == {"PKG-INFO"}
    assert source >= {name for name in files if name.startswith(("src/", "tests/", "docs/"))} | {"LICENSE", "Makefile"}
