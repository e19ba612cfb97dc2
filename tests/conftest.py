from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of public survey data beside the checkout."""
    if not REAL_DATA.is_dir():
        pytest.skip("needs the survey data in ../shared/data")
    return REAL_DATA
