import shutil

import pytest


@pytest.fixture
def folder(survey, tmp_path):
    """A folder of six simulated cutouts."""
    (tmp_path / "few").mkdir()
    for path in sorted((survey[0].parent / "images").iterdir())[:6]:
        shutil.copy(path, tmp_path / "few")
    return tmp_path / "few"
