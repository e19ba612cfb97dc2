import os
import subprocess
import sys
from operator import call

import pytest

from fusion.data.compute.feeding import ahead
from fusion.data.compute.mapping import Task
from fusion.data.errors import FusionError
from fusion.data.images.decoding import read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies

UNGUARDED = """
import os, operator
from fusion.data.compute.feeding import ahead
print("began", flush=True)
first, second = (set(ahead(operator.call, [os.getpid] * 5, 1)) for _ in range(2))
print(first == second != {os.getpid()})
"""


def test_a_script_needs_no_main_guard_and_its_passes_share_their_processes(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("began\nTrue\n", "")


def test_results_keep_their_order_and_few_are_made_before_they_are_wanted():
    items = iter(range(100))
    results = ahead(str, items, 1)
    assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(items) <= 6


def test_a_process_that_dies_is_reported_and_replaced():
    with pytest.raises(FusionError, match="died"):
        list(ahead(os._exit, [1], 1))
    assert list(ahead(call, [os.getppid], 1)) == [os.getpid()]


def test_a_map_fed_by_processes_gives_what_threads_do(survey, tmp_path):
    (tmp_path / "bad.jpg").write_text("no picture")
    galaxies = [Galaxy(path.stem, path) for path in [tmp_path / "bad.jpg", *(survey[0].parent / "images").iterdir()]]

    def mapped(parallel):
        task = Task("Reading", "", read_rgb, lambda images: [image.tobytes() for image in images], 4, parallel)
        return map_galaxies(galaxies, task, None, 1)

    assert (fed := mapped("feeding")) == mapped("threads")
    assert (list(fed.failures), len(fed.results)) == (["bad"], 150)
