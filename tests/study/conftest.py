import pytest

from steersman.study.folder import StudyFolder
from steersman.study.study_file import read_study


@pytest.fixture
def plan_of(tmp_path):
    def read(text, seeds=None):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        return read_study(str(tmp_path / "study.toml"), seeds)

    return read


@pytest.fixture
def folder(tmp_path):
    return StudyFolder(tmp_path / "out")
