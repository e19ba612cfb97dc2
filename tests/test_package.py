import inspect
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

import fusion
from fusion.cli.app import app

ROOT = Path(__file__).parents[1]
PARTS = ("data", "morphometry", "features")


def test_every_subpackage_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    found = [path.parent for folder in ("fusion", *PARTS) for path in (ROOT / folder).glob("*/**/__init__.py")]
    inner = {"fusion." + ".".join(path.relative_to(ROOT).parts).removeprefix("fusion.") for path in found}
    assert set(listed) == {"fusion", "fusion.cli", *(f"fusion.{name}" for name in PARTS), *inner}


@pytest.mark.parametrize("name", fusion.__all__)
def test_every_public_function_documents_each_of_its_parameters(name):
    public = getattr(fusion, name)
    assert public.__doc__
    if inspect.isfunction(public):
        section = inspect.getdoc(public).split("Parameters\n----------\n")[1].split("\n\n")[0]
        described = {word for line in section.splitlines() if line[0] != " " for word in line.split(", ")}
        assert described == set(inspect.signature(public).parameters)


FUNCTIONS = {
    "split": "make_split",
    "morphometry": "measure_morphometry",
    "colours": "add_colours",
    "uncertainty": "estimate_uncertainty",
    "study": "run_study",
}
# These are short for another option, or call another function.
NOT_KEYWORDS = {"stratified", "permutation", "panel", "features"}


@pytest.mark.parametrize("name", sorted(get_command(app).commands.keys() - {"download"}))
def test_every_option_is_a_keyword_of_the_same_name_and_default(name):
    parameters = inspect.signature(getattr(fusion, FUNCTIONS.get(name, name.replace("-", "_")))).parameters
    positional = [each.name for each in parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional in (["source", "workdir"], ["like", "workdir"], ["predictions", "workdir"], ["workdir"])
    for option in get_command(app).commands[name].params:
        if option.name not in NOT_KEYWORDS:
            assert option.name in parameters
            assert option.default is None or str(option.default) == str(parameters[option.name].default), option.name
