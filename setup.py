"""The project is described in pyproject.toml. This only tells a user of another Python what to do."""

import platform
import sys

from setuptools import setup

NEEDED = "3.14"

if not platform.python_version().startswith(f"{NEEDED}."):
    sys.exit(
        f"galaxy-fusion needs Python {NEEDED}, and this is {platform.python_version()}. Some of its libraries have no "
        "build for a later one.\nIn a clone, run `make setup`, which finds or fetches that Python. Or use uv:\n"
        f"    pip install uv && uv venv --python {NEEDED} && uv pip install ."
    )

setup()
