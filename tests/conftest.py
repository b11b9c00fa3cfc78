from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real dams' records, which may not be redistributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "dams").is_dir():
        pytest.skip("the real dams' records are not in ../shared")
    return folder
