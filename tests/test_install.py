"""The package works once installed, with no extras and away from the checkout."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

CHECKOUT = Path(__file__).resolve().parents[1]


def run(*command, cwd, **variables):
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "STEERSMAN_DATA")}
    how = {"cwd": cwd, "env": kept | variables, "stdout": subprocess.PIPE, "text": True, "timeout": 900}
    return subprocess.run(command, check=True, **how).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, cwd=folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture
def install(tmp_path, missing):
    def install(version, *arguments):
        if not (tmp_path / "venv").exists():
            try:  # pyenv's shim finds a version only if it is named
                run(f"python{version}", "-m", "venv", "venv", cwd=tmp_path, PYENV_VERSION=version)
            except (OSError, subprocess.CalledProcessError):
                missing(f"there is no python{version} on the PATH that can make a venv")
        run("venv/bin/pip", "install", "--no-compile", *arguments, cwd=tmp_path)

    return install


def check_the_main_job(folder, out):
    run("venv/bin/steersman", "train", "--out", out, cwd=folder)
    assert json.loads((folder / out / "summary.json").read_text("utf-8"))["evaluation"]["solved"] > 0.9
    assert (folder / out / "orbit.png").is_file()


def test_the_wheel_and_a_git_url_work_on_the_oldest_python_with_the_pinned_libraries(built, install, tmp_path):
    install("3.11", "--constraint", CHECKOUT / "constraints.txt", built[1])
    check_the_main_job(tmp_path, "wheel")
    install("3.11", "--force-reinstall", "--no-deps", f"git+{CHECKOUT.as_uri()}")
    check_the_main_job(tmp_path, "git")


def test_the_wheel_works_on_a_later_python_with_the_newest_libraries(built, install, tmp_path):
    install("3.13", built[1])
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
