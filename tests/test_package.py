import tomllib
from pathlib import Path

import fusion

ROOT = Path(__file__).parents[1]
PARTS = ("data", "morphometry", "features")


def test_every_subpackage_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    found = [path.parent for folder in ("fusion", *PARTS) for path in (ROOT / folder).glob("*/**/__init__.py")]
    inner = {"fusion." + ".".join(path.relative_to(ROOT).parts).removeprefix("fusion.") for path in found}
    assert set(listed) == {"fusion", "fusion.cli", *(f"fusion.{name}" for name in PARTS), *inner}


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(fusion, name).__doc__ for name in fusion.__all__)
