"""The whole job in one call, on a user's galaxies or on simulated ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fusion
from fusion.data import layout
from fusion.data.atomic import atomic_path
from fusion.data.errors import FusionError
from fusion.data.layout import DEFAULT_WORKDIR, DEMO_CATALOGUE
from fusion.data.photometry import colours_are_stale, rematch_colours
from fusion.data.progress import note
from fusion.data.sources import Source
from fusion.data.stores import FORMAT_VERSION, digest, file_digest, read_json, read_parquet, write_json
from fusion.data.workdir import Workdir, open_workdir
from fusion.features.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.model.saved import MODEL_RECORD, WEIGHTS

DEMO_GALAXIES = 400
# Near galaxies with true labels are told apart without fail, which would leave the report no doubt or error to show.
DEMO_DEPTH, DEMO_MISLABELLED = 8, 0.04
FEATURES, MORPHOMETRY, COLOURS = f"{layout.FEATURES}/.zattrs", layout.MORPHOMETRY_TABLE, layout.COLOURS_TABLE
TRAINED = (layout.SPLIT, f"{layout.MODEL}/{MODEL_RECORD}", f"{layout.MODEL}/{WEIGHTS}", layout.METRICS)
AUDITED = (layout.AUDIT, f"{layout.FIGURES}/audit/{layout.SECTION_RECORD}")
CONCLUDED = (
    *(layout.UNCERTAINTY_TABLE, layout.UNCERTAINTY_SUMMARY, f"{layout.UNCERTAINTY_PASSES}/.zattrs", layout.LABEL_NEXT),
    *(f"{layout.FIGURES}/{name}/{layout.SECTION_RECORD}" for name in layout.RESULT_SECTIONS),
)


@dataclass(frozen=True)
class Run:
    """What each step that ran returned, by command name; the steps ``skipped``; and the job's stored results."""

    results: dict[str, Any]
    skipped: list[str]
    metrics: dict[str, Any]
    audit: dict[str, Any]
    report: Path


class _Steps:
    """Runs a step unless its inputs are as they were last time and its outputs are as it left them."""

    def __init__(self, folder: Workdir) -> None:
        self.folder = folder
        self.results: dict[str, Any] = {}
        self.skipped: list[str] = []
        self.record = folder / layout.RUN_RECORD
        self.done = read_json(self.record)["steps"] if self.record.exists() else {}

    def state(self, names: Sequence[str]) -> list[str | None]:
        return [file_digest(self.folder / name) if (self.folder / name).exists() else None for name in names]

    def __call__(self, name: str, inputs: object, files: Sequence[str], step: Callable[[], Any]) -> None:
        def key() -> str:
            return digest(version("galaxy-fusion"), FORMAT_VERSION, inputs, self.state(files))

        if self.done.get(name) == key():
            self.skipped.append(name)
            return
        self.results[name] = step()
        self.done[name] = key()
        write_json({"steps": self.done}, self.record)


def run(
    source: str | Path | Source,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    photometry: str | Path | None = None,
    photometry_columns: Mapping[str, str] | None = None,
    sdss: bool = False,
    backbone: str | Path = DEFAULT_BACKBONE,
    pooling: str | None = None,
    precision: str = "auto",
    views: int = 1,
    cv: int | None = None,
    seed: int = 42,
) -> Run:
    """Extract features, measure morphometry, add colours, train, audit and estimate uncertainty.

    A step whose inputs and settings are unchanged is skipped. Morphometry and colours keep the settings they were
    last given in this folder. ``photometry_columns`` names the table's columns by role; ``sdss`` asks SkyServer.
    """
    from fusion.data.splits import SMALLEST_CLASS, class_codes, require_class_sizes
    from fusion.morphometry.settings import MorphometrySettings

    with open_workdir(workdir) as folder:
        opened, step = folder.bind(source), _Steps(folder)
        # Labels and photometry are checked first, so that a mistake in them does not cost an extraction.
        labels = opened.table.loc[opened.table["label"] != "", "label"]
        require_class_sizes(
            class_codes(labels, opened.classes), labels.index.to_numpy(), opened.classes, SMALLEST_CLASS, opened.path
        )
        sizes = labels.value_counts()
        listed = ", ".join(f"{name} {sizes[name]:,}" for name in opened.classes)
        note(f"{len(opened.table):,} galaxies, {len(labels):,} of them labelled: {listed}.")
        galaxies, images = opened.galaxies(), opened.image_digest
        catalogue = opened.table_digest(*opened.table.columns)
        if photometry is not None and not Path(photometry).is_file():
            raise FusionError(f"{photometry}: no such file.")
        if sdss or photometry is not None:
            step(
                "colours",
                (catalogue, sdss, photometry and file_digest(Path(photometry)), photometry_columns or None),
                [COLOURS],
                lambda: rematch_colours(opened, photometry, workdir, photometry_columns, sdss=sdss),
            )
        elif (folder / COLOURS).exists() and colours_are_stale(read_parquet(folder / COLOURS)[1], opened):
            raise FusionError(
                f"{opened.path} has changed since {folder / COLOURS} was made. Give --photometry TABLE or --sdss "
                "again, or delete that file to go without colours."
            )
        options: dict[str, Any] = {"pooling": pooling, "precision": precision, "views": views}
        step(
            "extract-features",
            (images, open_backbone(backbone).identity, options),
            [FEATURES],
            lambda: fusion.extract_features(opened, workdir, backbone=backbone, **options),
        )
        stored = read_parquet(folder / MORPHOMETRY)[1]["settings"] if (folder / MORPHOMETRY).exists() else {}
        settings = MorphometrySettings(**stored)
        companions = [path for each in galaxies for path in each.companions if path]
        step(
            "morphometry",
            (images, opened.table_digest("ra", "dec"), [path.is_file() and file_digest(path) for path in companions]),
            [MORPHOMETRY],
            lambda: fusion.measure_morphometry(opened, workdir, settings=settings),
        )
        joined = images, catalogue, step.state([FEATURES, MORPHOMETRY, COLOURS])
        step("train", (joined, cv, seed), TRAINED, lambda: fusion.train(workdir, cv=cv, seed=seed))
        trained = joined, step.state(TRAINED)
        step("audit-leakage", trained, AUDITED, lambda: fusion.audit_leakage(workdir))
        if not (folder / layout.REPORT).exists():
            step.done.pop("uncertainty", None)
        step("uncertainty", trained, CONCLUDED, lambda: fusion.estimate_uncertainty(workdir))
        metrics, audit = read_json(folder / layout.METRICS), read_json(folder / layout.AUDIT)
    return Run(step.results, step.skipped, metrics, audit, folder / layout.REPORT)


def demo(
    workdir: str | Path = DEFAULT_WORKDIR, *, galaxies: int = DEMO_GALAXIES, backbone: str | Path = DEFAULT_BACKBONE
) -> Run:
    """Simulate a small survey inside the work folder, and run the whole job on it."""
    from fusion.data.simulate import simulate_survey

    with open_workdir(workdir) as folder:
        # A missing backbone is found before anything is simulated or set aside.
        open_backbone(backbone)
        folder.refuse_another(folder.path / DEMO_CATALOGUE)
        with atomic_path(folder.demo_source) as written:
            tables = simulate_survey(written, galaxies, mislabelled=DEMO_MISLABELLED, depth=DEMO_DEPTH)
            if _contents(written) != _contents(folder.demo_source):
                folder.set_aside("simulation", folder.demo_source.name)
        catalogue, photometry = (folder.demo_source / table.name for table in tables)
        return run(catalogue, workdir, photometry=photometry, backbone=backbone)


def _contents(folder: Path) -> dict[Path, str]:
    return {path.relative_to(folder): file_digest(path) for path in folder.rglob("*") if path.is_file()}
