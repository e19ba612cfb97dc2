"""How quickly the page of `fusion explore` answers, in Chromium, on simulated embeddings and cutouts."""

import argparse
import resource
import shutil
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import fusion
from fusion.data.sources.binding import bound_source
from fusion.data.sources.label_store import LabelStore
from fusion.data.sources.simulate import simulate_survey
from fusion.data.storage.workdir import Workdir

WIDTH, KINDS, PICTURES = 768, 50, 24
seconds = defaultdict(list)


@contextmanager
def timed(name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    seconds[name].append((time.perf_counter() - wall, time.process_time() - cpu))


def simulate(folder, galaxies, labels):
    """Make a work folder in which one kind of galaxy in `KINDS` is a ring. The rows share a few pictures."""
    rng = np.random.default_rng(0)
    files = pd.read_csv(simulate_survey(folder, PICTURES, size=256)[0])["file"]
    kinds, ids = rng.integers(KINDS, size=galaxies), [f"galaxy-{row}" for row in range(galaxies)]
    pd.DataFrame({"id": ids, "file": np.resize(files, galaxies)}).to_csv(folder / "many.csv", index=False)
    centres, noise = (rng.standard_normal((rows, WIDTH), np.float32) for rows in (KINDS, galaxies))
    np.save(folder / "embeddings.npy", centres[kinds] + 3 * noise)
    fusion.import_features(folder / "many.csv", folder / "run", features=folder / "embeddings.npy")
    store = LabelStore(folder / "run", bound_source(Workdir(folder / "run")))
    store.add_class("ring")
    store.add({name: "other" if kind else "ring" for name, kind in zip(ids[:labels], kinds, strict=False)})


def use(page, url, repeats):
    def shown():
        page.wait_for_selector("#grid[aria-busy=false]:not(:has(.loading))")

    with timed("Open the page, to a screen of cutouts"):
        page.goto(url)
        shown()
    with timed("The map, after that"):
        page.wait_for_selector("#map-state", state="hidden")
    for _ in range(repeats):
        before = page.inner_text("#progress b")
        with timed("A key, to its label saved and the estimates refitted"):
            page.keyboard.press("2")
            page.locator("#progress b").first.filter(has_not_text=before).wait_for()
        for name, tab in {"Refit, to a new screen to label": "next", "Outliers": "outliers"}.items():
            with timed(name):
                page.click(f"[data-view={tab}]")
                shown()
        with timed("More like this"):
            page.keyboard.press("l")
            shown()
        with timed("Find by part of an id"):
            page.fill("#find-text", "y-77")
            page.keyboard.press("Enter")
            shown()
        page.hover("canvas")
        with timed("Zoom the map"):
            page.mouse.wheel(0, -20)
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        page.click("[data-view=next]")
        shown()
        page.wait_for_selector("[aria-selected=true]")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--galaxies", type=int, default=100_000)
    parser.add_argument("--labels", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--screenshot")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        simulate(Path(scratch), options.galaxies, options.labels)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1366, "height": 680}, reduced_motion="reduce")
        page.set_default_timeout(600_000)
        with timed("Start the server"):
            explorer = fusion.explore(Path(scratch, "run"), browser=False, wait=False)
        with explorer:
            use(page, explorer.url, options.repeats)
            if options.screenshot:
                page.screenshot(path=options.screenshot)
    print(f"{options.galaxies:,} simulated galaxies, {options.labels:,} labels. Median seconds:")
    print("| Action | Wall clock | Server's CPU |\n|---|---|---|")
    for name, times in seconds.items():
        print("| {} | {:.2f} | {:.2f} |".format(name, *np.median(times, axis=0)))
    print(f"Peak memory, with the simulation: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
