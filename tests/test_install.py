"""The package as users get it: from a wheel or a git URL, in a new environment outside the checkout.

The dependencies weigh gigabytes, so the environment gets links to those that are installed here. It gets only those
that ``pyproject.toml`` declares, and not the checkout.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PARTS = PROJECT["tool"]["setuptools"]["package-dir"]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
USERS_OWN = ("features", "cli", "data", "morphometry")
SCRIPT = f"""
import sys, {", ".join(USERS_OWN)}
import fusion

assert all(module.MINE for module in ({", ".join(USERS_OWN)}))
assert all(getattr(fusion, name) for name in fusion.__all__)
table = fusion.predict("fusion-run/simulated/catalogue.csv", out="classes.fits")
assert len(table) == 60 and table["predicted"].nunique() > 1
ours = [module for name, module in sys.modules.items() if name.split(".")[0] == "fusion"]
assert all(module.__file__.startswith(sys.prefix) for module in ours)
"""


def call(*words, status=0, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def needed(requirements, extras=("",), found=None):
    """Return by name and extras the installed distributions that some requirements bring in."""
    found = {} if found is None else found
    for requirement in map(Requirement, requirements):
        key = requirement.name, frozenset(requirement.extras)
        applies = not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
        if applies and key not in found:
            found[key] = distribution(requirement.name)
            needed(found[key].requires or [], ("", *requirement.extras), found)
    return found


def install(what, folder):
    """Install into a new environment, and return the package's folder there."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    installed = needed([*PROJECT["project"]["dependencies"], *PROJECT["build-system"]["requires"]]).values()
    for each in installed:
        for name in {line.split("/")[0].split(",")[0] for line in each.read_text("RECORD").splitlines()}:
            if name not in ("..", "__pycache__") and not (site / name).is_symlink():
                (site / name).symlink_to(each.locate_file(name))
    call(*PIP, "--python", folder / "bin/python", "install", "--no-index", "--no-build-isolation", "--no-compile", what)
    return site / "fusion"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A copy of what is built, so that the build leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("sources")
    for name in PARTS.values():
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return tmp_path_factory.mktemp("environment")


@pytest.fixture(scope="module")
def package(sources, environment, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    call(*PIP, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels, sources)
    (wheel,) = wheels.iterdir()
    return install(wheel, environment)


@pytest.fixture
def user(package, environment, tmp_path):
    """Run an installed program with no network and no cached weights, beside modules named as our folders are."""
    for name in USERS_OWN:
        (tmp_path / f"{name}.py").write_text("MINE = True\n")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "HF_"))}
    variables |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "LOKY_MAX_CPU_COUNT": "1"}
    variables |= {"PYTHONPATH": str(tmp_path)}
    return lambda name, *words, **options: call(
        environment / "bin" / name, *words, cwd=tmp_path, env=variables, **options
    )


def test_the_wheel_holds_every_file_in_one_package(package, sources):
    inside = {name: Path(*name.split(".")[1:]) for name in PARTS}
    expected = {inside[name] / path: data for name in PARTS for path, data in contents(sources / PARTS[name]).items()}
    assert contents(package) == expected
    own = [path.name for path in package.parent.iterdir() if not path.is_symlink() and path.name != "__pycache__"]
    assert sorted(name.split("-")[0] for name in own) == ["fusion", "galaxy_fusion"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_the_same_as_the_wheel(package, sources, tmp_path):
    git = ("git", "-C", sources, "-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        call(*git, *words)
    assert contents(install(f"git+{sources.as_uri()}", tmp_path)) == contents(package)
    assert "extract-features" in call(tmp_path / "bin/fusion", "--help", cwd=tmp_path).stdout


def test_offline_the_error_says_what_to_supply_and_then_the_demo_and_the_api_work(user, backbone, tmp_path):
    errors = user("fusion", "demo", status=1).stderr
    assert all(words in errors for words in ("config.json", "model.safetensors", "folder", "--backbone"))
    assert "Traceback" not in errors
    assert "Audit: clean" in user("fusion", "demo", "--galaxies", "60", "--backbone", backbone).stdout
    assert "Simulated galaxies" in (tmp_path / "fusion-run/report.html").read_text("utf-8")
    (tmp_path / "script.py").write_text(SCRIPT)
    user("python", "script.py")
    assert (tmp_path / "classes.fits").exists()


def test_python_started_in_a_clone_can_import_the_package(package, environment, sources):
    call(environment / "bin/python", "-B", "-c", "import fusion; fusion.make_split", cwd=sources)
