import ast
import tomllib
from pathlib import Path

import pytest

import fusion

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {"data": {"data"}, "morphometry": {"data", "morphometry"}, "features": {"data", "features"}}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_each_layer_imports_only_those_below_it(folder):
    nodes = [node for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.split(".")[1] for name in modules if name.startswith("fusion")} == MAY_IMPORT[folder]
    assert any(name.startswith("torch") for name in modules) == (folder == "features")


def test_every_subpackage_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    found = [path.parent for folder in ("fusion", *MAY_IMPORT) for path in (ROOT / folder).glob("*/**/__init__.py")]
    inner = {"fusion." + ".".join(path.relative_to(ROOT).parts).removeprefix("fusion.") for path in found}
    assert set(listed) == {"fusion", "fusion.cli", *(f"fusion.{name}" for name in MAY_IMPORT), *inner}


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(fusion, name).__doc__ for name in fusion.__all__)
