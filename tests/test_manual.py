"""The examples and links of the README and of ``docs/``.

Each page runs from top to bottom in a copy of the folder that `examples` makes, with a tiny network in DINOv2's place.
A command must exit with 0, or as its comment says ("# exit 3"). A block after ``<!-- not run: reason -->`` is only
checked against the commands and functions that exist.
"""

import ast
import inspect
import re
import shlex
import shutil
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import h5py
import numpy as np
import pandas as pd
import pytest
import requests
from astropy.io import fits
from markdown_it import MarkdownIt
from PIL import Image
from typer.main import get_command

import fusion
from fusion.cli.app import app
from fusion.data.sources.simulate import simulate_galaxy, simulate_survey
from fusion.data.storage import layout
from fusion.data.surveys.schemas import read_schema
from fusion.features.backbones import hub

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CONTRIBUTING.md"]
COMMANDS = get_command(app).commands
KNOWN_RINGS = ("NGC1291", "NGC1433", "NGC3081")
SHELLS, DATA = ("sh", "bash"), ("text", "json", "toml")


@dataclass(frozen=True)
class Block:
    where: str
    language: str
    code: str
    runs: bool

    def lines(self):
        """Yield the words of each shell line, and the exit status that its comment expects."""
        for line in self.code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                status = re.search(r"#.*\bexits? (\d)", line)
                yield words, int(status[1]) if status else 0


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or [] if child.type in kinds]


def blocks(page):
    found = tokens(page)
    return [
        Block(
            f"{page.name}:{token.map[0] + 1}",
            token.info.strip(),
            token.content,
            not re.fullmatch(r"<!-- not run: \S.* -->\s*", before.content, re.DOTALL),
        )
        for before, token in zip([found[0], *found], found, strict=False)
        if token.type in ("fence", "code_block")
    ]


def runnable(page):
    return [block for block in blocks(page) if block.runs and block.language in (*SHELLS, "python")]


def each_page(pages=PAGES):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def write_other_inputs(folder, table):
    rng, images = np.random.default_rng(0), [folder / file for file in table["file"]]
    for image, label in zip(images, table["label"], strict=True):
        (folder / "cutouts" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder / "cutouts" / label)
    (folder / "galaxies").mkdir()
    for image, name in zip(images, unlabelled_names(table), strict=True):
        shutil.copy(image, folder / "galaxies" / f"{name}{image.suffix}")
    with h5py.File(folder / "Galaxy10_DECals.h5", "w") as file:
        file["images"], file["ans"] = [np.asarray(Image.open(image)) for image in images], table["label"].factorize()[0]
        file.update({name: table[name].to_numpy() for name in ("ra", "dec", "redshift", "pxscale")})
        file.attrs["simulated"] = True
    answers = read_schema("gzd5").columns
    pd.DataFrame(rng.integers(12, 30, (len(table), len(answers))), table["id"], answers).to_csv(folder / "votes.csv")
    fits.writeto(folder / "galaxy.fits", simulate_galaxy("spiral", rng, 128).flux[..., 1])
    np.save(folder / "embeddings.npy", rng.normal(size=(len(table), 16)))
    for name, protocol in (("finetune", "permutation"), ("fusion", "stratified")):
        fusion.make_split(folder / "catalogue.csv", protocol=protocol, grouping=False, out=folder / f"{name}-split.csv")


def unlabelled_names(table):
    """Return the simulated galaxies' ids in the folder ``galaxies``, where spirals stand in for rings."""
    return table["id"].replace(dict(zip(table["id"][table["label"] == "spiral"], KNOWN_RINGS, strict=False)))


def label_as_a_reader(options):
    """Do on the page of `fusion explore` what the tutorial asks, by the requests that the page makes."""
    table = pd.read_csv("catalogue.csv")
    rings = set(unlabelled_names(table)[table["label"] == "spiral"])
    with fusion.explore(options["workdir"], browser=False, wait=False) as explorer, requests.Session() as page:
        address, _, token = explorer.url.partition("?token=")
        page.trust_env, page.headers["Authorization"] = False, f"Bearer {token}"
        for query in [{"view": "find", "text": " ".join(KNOWN_RINGS)}] + [{"view": "next", "target": "ring"}] * 10:
            for galaxy in page.post(f"{address}api/galaxies", json=query | {"count": 6}).json()["galaxies"]:
                given = {"label": "ring" if galaxy["id"] in rings else "other", "galaxies": [galaxy]}
                page.post(f"{address}api/labels", json=given).raise_for_status()


def tiny_hub(patch, weights):
    def fetch(repo, *files, **_):
        assert repo.startswith("facebook/dinov2-"), f"this example would download {repo}"
        return weights

    patch.setattr(hub, "fetch", fetch)


@pytest.fixture(scope="module")
def examples(foreign_backbone, backbone, tmp_path_factory):
    """A folder with every file that an example may assume, and a finished job."""
    folder = tmp_path_factory.mktemp("examples")
    catalogue, photometry = simulate_survey(folder, 75, size=64)
    write_other_inputs(folder, pd.read_csv(catalogue))
    shutil.copy(photometry, folder / "sdss.csv")
    shutil.copytree(backbone, folder / "weights")
    new, magnitudes = simulate_survey(folder / "new", 10, size=64, seed=1)
    pd.read_csv(new).assign(file=lambda table: "new/" + table["file"]).to_csv(folder / "new.csv", index=False)
    magnitudes.rename(folder / "new-photometry.csv")
    shutil.copytree(folder / "new/images", folder / "new-galaxies")
    with pytest.MonkeyPatch.context() as patch:
        tiny_hub(patch, foreign_backbone)
        fusion.run(catalogue, folder / layout.DEFAULT_WORKDIR, photometry=photometry)
    return folder


@each_page([page for page in PAGES if runnable(page)])
def test_the_examples_run(page, examples, foreign_backbone, command, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path, dirs_exist_ok=True)
    tiny_hub(monkeypatch, foreign_backbone)
    names = {"__name__": "__main__"}
    for block in runnable(page):
        if block.language == "python":
            exec(compile(block.code, block.where, "exec"), names)
            fusion.show_progress(False)
            continue
        for words, expected in block.lines():
            assert words[0] == "fusion", f"{block.where}: only `fusion` is run, so mark this block as not run"
            assert not {"download", "--sdss", "--scheduler"} & set(words), f"{block.where}: this needs the network"
            if words[1] == "explore":
                label_as_a_reader(COMMANDS["explore"].make_context("explore", words[2:]).params)
                continue
            status, _, errors = command(*words[1:])
            assert status == expected, f"{block.where}: {shlex.join(words)}\n{errors}"


def check_line(words):
    if at := next((at + 1 for at, word in enumerate(words[:-1]) if Path(word).name == "fusion"), None):
        if "--help" not in words:
            COMMANDS[words[at]].make_context(words[at], words[at + 1 :])
    elif words[0] == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
        assert {word for word in words[1:] if "=" not in word} <= set(targets)
    assert all((ROOT / word).exists() for word in words if word.startswith(("benchmarks/", "tests/")))


def check_python(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "fusion":
            assert all(hasattr(import_module(node.module), alias.name) for alias in node.names)
        elif isinstance(node, ast.Call) and re.fullmatch(r"fusion\.\w+", ast.unparse(node.func)):
            keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
            inspect.signature(getattr(fusion, node.func.attr)).bind_partial(*node.args, **keywords)


@each_page()
def test_every_block_names_its_language_and_only_what_exists(page):
    for block in blocks(page):
        assert block.language in (*SHELLS, "python", *DATA), block.where
        if block.language == "python":
            check_python(block.code)
        for words, _ in block.lines() if block.language in SHELLS else ():
            check_line(words)


@each_page()
def test_commands_in_the_text_exist_with_their_options(page):
    for span in inline(page, "code_inline"):
        if named := re.match(r"fusion ([a-z][a-z-]+)", span.content):
            known = {name for each in COMMANDS[named[1]].params for name in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"--[a-z][a-z-]*", span.content)) <= {*known, "--help"}, span.content


def anchors(page):
    found = tokens(page)
    titles = (found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Return the file and the anchor of each link that stays in the repository."""
    found = (urlsplit(token.attrs.get("href") or token.attrs["src"]) for token in inline(page, "link_open", "image"))
    return [
        ((page.parent / unquote(url.path or page.name)).resolve(), unquote(url.fragment))
        for url in found
        if not url.scheme
    ]


@each_page([*PAGES, ROOT / "CHANGELOG.md"])
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists() and ROOT in target.parents, target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_the_citation_and_the_changelog_name_this_release():
    assert f"\nversion: {fusion.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {fusion.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_the_page_on_files_names_all_of_them():
    named = {span.content.strip("/") for span in inline(ROOT / "docs/reference/files.md", "code_inline")}
    assert {name.split("/")[0] for name in (*layout.OUTPUTS, layout.CACHE, layout.SOURCE_RECORD)} <= named
