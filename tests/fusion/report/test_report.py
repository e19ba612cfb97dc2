import json
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

import fusion

NAMES = {"elliptical": "<b>", "spiral": "=1+1", "merger": r"$\nonsense$ 銀河"}
FIGURES = {"confusion", "reliability", "trends", "embedding-map", "morphometry-planes", "colour-magnitude"}
PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify({
  cells: [...document.querySelectorAll("td")].map(cell => cell.textContent),
  markup: document.querySelectorAll("td b, figcaption b").length,
  images: [...document.images].map(image => image.naturalWidth),
  overflow: document.documentElement.scrollWidth - innerWidth,
}).replaceAll("<", "\\\\u003c").replaceAll(">", "\\\\u003e") }</script>"""


@pytest.fixture(scope="module")
def reported(survey, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    table = pd.read_csv(survey[0]).replace({"label": NAMES})
    table.assign(file=[survey[0].parent / name for name in table["file"]]).to_csv(folder / "c.csv", index=False)
    fusion.run(folder / "c.csv", folder, photometry=survey[1], backbone=backbone)
    return folder


def test_the_page_is_whole_and_self_contained_and_its_figures_are_pdfs_too(reported):
    page = (reported / "report.html").read_text("utf-8")
    assert re.findall(r'<h2 id="(\w+)', page) == ["scores", "uncertainty", "sample", "galaxies", "audit", "methods"]
    assert {link[:5] for link in re.findall(r'src="([^"]*)', page)} == {"data:"}
    assert page.index("Audit. Clean") < page.index("Simulated galaxies") < page.index("Balanced accuracy")
    assert re.search(r"torch: \d", page)
    assert {path.stem for path in reported.glob("figures/*/*.pdf") if path.read_bytes()[:4] == b"%PDF"} == FIGURES


def test_lesser_warnings_are_counted_at_the_top_whichever_command_wrote_the_page(job, tmp_path):
    pd.DataFrame({"id": [1, 1, 2], "split": ["train", "test", "test"]}).to_csv(tmp_path / "s.csv", index=False)
    fusion.audit_leakage(job, fusion_split=tmp_path / "s.csv")
    top = (job / "report.html").read_text("utf-8").split("<h2")[0]
    assert re.search(r"Audit\. Clean.*Simulated.*Also to check: .*findings in other splits \(leak\) 1", top, re.S)


def test_class_names_stay_text_in_a_spreadsheet(reported):
    assert {"'=1+1", "<b>"} <= set(pd.read_csv(reported / "label-next.csv")["label"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_renders_in_a_browser_and_class_names_stay_text(reported, tmp_path):
    (tmp_path / "page.html").write_text((reported / "report.html").read_text("utf-8") + PROBE, "utf-8")
    options = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    options += ["disable-component-update", "disable-sync", f"user-data-dir={tmp_path / 'profile'}", "dump-dom"]
    options += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    browser = ["chromium", *(f"--{option}" for option in options), (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(browser, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(shown.split("<body>")[1].split("</body>")[0])
    assert set(NAMES.values()) <= set(seen["cells"])
    assert (seen["markup"], seen["overflow"] <= 0) == (0, True)
    assert len(seen["images"]) > 20
    assert min(seen["images"]) > 100
