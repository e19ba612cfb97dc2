import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import fusion
from fusion.data.storage.workdir import Workdir
from fusion.model.job import Job
from fusion.model.saved import SavedModel
from fusion.report.page import Picture, gallery
from fusion.report.paragraph import methods_paragraph
from fusion.report.styles import class_styles

NAMES = {"elliptical": "<b>", "spiral": "=1+1", "merger": r"$\nonsense$ 銀河"}
FIGURES = {"confusion", "reliability", "trends", "embedding-map", "morphometry-planes", "colour-magnitude"}
FIGURES |= {"purity-completeness"}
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
    assert re.search(r"torch: \d", page) and re.search(r'class="scale-bar"[^>]*>10″<', page)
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


def test_purity_and_completeness_are_those_of_the_held_out_galaxies(reported):
    held_out = pd.read_parquet(reported / "uncertainty.parquet")
    row = pd.read_csv(reported / "figures/scores/purity-completeness.csv").set_index(["class", "threshold"])
    selected, members = held_out["p_<b>"] >= 0.5, held_out["label"] == "<b>"
    expected = [members[selected].mean(), selected[members].mean()]
    assert row.loc[("<b>", 0.5), ["purity", "completeness"]].tolist() == pytest.approx(expected)


def paper(folder):
    """Return the LaTeX paragraph, after checking that the BibTeX has just what it cites."""
    text, entries = ((folder / f"figures/methods/methods.{end}").read_text("utf-8") for end in ("tex", "bib"))
    cited = {key for keys in re.findall(r"\\citep\{(.*?)\}", text) for key in keys.split(",")}
    assert cited == set(re.findall(r"(?m)^@\w+\{(\w+),", entries)) and "[@" not in text
    return text


def test_the_methods_paragraph_is_true_of_the_run_and_keeps_class_names_as_text(reported):
    text, parts = paper(reported), pd.read_csv(reported / "split.csv")["split"].value_counts()
    accuracy = json.loads((reported / "metrics.json").read_text("utf-8"))["balanced_accuracy"]
    said = "oquab2023", "lotz2004", "planck2020", "150 labelled simulated", f"{parts['test']} for testing", r"90\%"
    assert [each for each in (*said, f"balanced accuracy {accuracy:.3f}") if each not in text] == []
    assert r"\$\textbackslash{}nonsense\$" in text and "cross-validation" not in text and "fine-tuned" not in text


def test_the_methods_paragraph_leaves_out_what_was_not_used(job):
    fusion.train(job, modalities=["colours"])
    model, summary = SavedModel.open(job), json.loads((job / "earlier/model-1/uncertainty.json").read_text("utf-8"))
    asked = {"passes": 4, "coverage_asked": 0.8, "by_class": True}
    text = methods_paragraph(Job.of_model(Workdir(job), model), model, summary | asked)
    assert [each for each in ("photometry", "4 passes", "80% within every class") if each not in text] == []
    assert [each for each in ("DINOv2", "Gini", "linear") if each in text] == []


@pytest.mark.parametrize(("pxscale", "bar", "share"), [(0.25, "20″", 0.2), (0.003, "0.2″", 1 / 6), (1.2, "2′", 0.25)])
def test_a_scale_bar_is_as_long_as_it_says(pxscale, bar, share):
    rgb = np.zeros((300, 400, 3), np.uint8)
    known, unknown = gallery([([Picture(rgb, pxscale), Picture(rgb)], [])])["cards"][0]["pictures"]
    assert (known["bar"], known["share"], "bar" in unknown) == (bar, pytest.approx(share), False)


@pytest.mark.parametrize("count", [2, 10, 100, 2000])
def test_no_two_classes_share_a_colour(count):
    assert len({colour for colour, _ in class_styles(map(str, range(count))).values()}) == count
