"""Run a grid of cells in a work folder, repeating none that is finished."""

import shutil
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fusion.data.compute.cluster import Scheduler, clustered, run_all
from fusion.data.compute.progress import note
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, require_range
from fusion.data.images.decoding import read_rgb
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job
from fusion.data.splits.files import write_split
from fusion.data.splits.sample import Sample
from fusion.data.storage.atomic import atomic_path, move_away, together
from fusion.data.storage.layout import DEFAULT_WORKDIR, EARLIER, FIGURES, REPORT, SPLIT, STUDY
from fusion.data.storage.migration import FORMAT_VERSION
from fusion.data.storage.stores import digest, read_json, write_json
from fusion.data.storage.workdir import Workdir
from fusion.data.surveys.votes import VoteCounts, read_votes
from fusion.features.backbones.backbone import Backbone, open_backbone
from fusion.features.framing.grey import grey_square
from fusion.features.training.pixel_cache import PixelCache
from fusion.study import scoring
from fusion.study.cells import Trainer, cell_folder, is_finished, provenance_file, read_cell
from fusion.study.cost import estimate_cost
from fusion.study.design import Design
from fusion.study.network import build_network, grey_settings, network_config
from fusion.study.settings import Cell, Grid, StudySettings

RESULTS, RECORD, FUSION_SPLIT = "results.zarr", "study.json", "fusion-split.csv"
MAX_EPOCHS = 1000
DECODED_IN_A_DRY_RUN = 128


@dataclass(frozen=True)
class Study:
    """The study's ``folder``, what it is ``about``, and the cells that this call ``trained``.

    A dry run has the ``cost`` of the cells still to train, and any other run has ``results``.
    """

    folder: Path
    about: dict[str, Any]
    trained: list[str]
    results: xr.Dataset | None = None
    cost: pd.DataFrame | None = None


def run_study(
    source: AnySource,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    votes: str | Path | pd.DataFrame | None = None,
    schema: str | Path | None = None,
    classifiers: int | None = None,
    augmentations: Sequence[str] | None = None,
    fractions: Sequence[float] | None = None,
    seeds: int = 1,
    max_epochs: int = MAX_EPOCHS,
    min_votes: int | None = None,
    backbone: str | Path | None = None,
    split: str | Path | None = None,
    jobs: int = 1,
    dry_run: bool = False,
    architecture: str = StudySettings.architecture,
    image_size: int = StudySettings.image_size,
    field: float = StudySettings.field,
    zoom: tuple[float, float] = StudySettings.zoom,
    batch_size: int = StudySettings.batch_size,
    learning_rate: float = StudySettings.learning_rate,
    patience: int = StudySettings.patience,
    split_seed: int = StudySettings.split_seed,
    catalogue: Catalogue = None,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> Study:
    """Find which augmentations are worth the time, and whether more labels would help.

    One network, called a cell, is trained for each augmentation, share of the training set and seed. A grid that was
    interrupted or enlarged trains only what it lacks. The results and their report go to ``study/``.

    Parameters
    ----------
    source, workdir
        The galaxies, as a catalogue, a folder of cutouts or anything else that `open_source` takes, and the work
        folder.
    votes, schema, classifiers
        A table of volunteers' votes, its decision tree, and the usual number of volunteers if it has only fractions.
        Without a table, the source's labels are one question.
    augmentations, fractions, seeds
        The grid. None takes the published one.
    max_epochs, patience
        A cell stops after this many epochs, or after this many without a gain.
    min_votes
        Score only galaxies with this many volunteers. None is 34, or 1 for labels.
    backbone, architecture
        timm weights to start from, or else the timm model to train from scratch.
    split, split_seed
        A file with the split, or else the seed of a random 80/20 one.
    jobs
        How many cells train at once.
    dry_run
        Only estimate how long the grid would take.
    image_size, field, zoom
        The side of the network's input in pixels, the share of a cutout that it spans, and the range of the random
        zoom.
    batch_size, learning_rate
        Images in a step, and AdamW's constant rate.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    The scores of every cell or, for a dry run, their cost.
    """
    settings = StudySettings(architecture, image_size, field, zoom, batch_size, learning_rate, patience, split_seed)
    grid = Grid.of(augmentations, fractions, seeds)
    require_range("max epochs", max_epochs, 1, 100_000)
    require_range("jobs", jobs, 1, 256)
    start = None if backbone is None else open_backbone(backbone)
    config = network_config(settings, start)
    # Refused here, a network that cannot be built costs no reading of images.
    build_network(config, grey_settings(settings), 1, start)
    with open_job(source, workdir, columns, scheduler, catalogue=catalogue) as (folder, opened):
        opened.galaxies()
        given = read_votes(opened, votes, schema, classifiers)
        sample = Sample.of(opened, folder.cache)
        seen = sample.seen_by(start.provenance, folder.cache)["role"] if start else pd.Series()
        design = Design.of(sample, given, settings.split_seed, split, seen)
        least = (1 if given.labels else scoring.MIN_VOTES) if min_votes is None else min_votes
        job = _Job(folder, sample, given, design, settings, config, start, max_epochs, least)
        job.check(grid)
        return job.dry_run(grid) if dry_run else job.run(grid, jobs)


@dataclass(frozen=True)
class _Job:
    workdir: Workdir
    sample: Sample
    votes: VoteCounts
    design: Design
    settings: StudySettings
    config: dict[str, Any]
    start: Backbone | None
    max_epochs: int
    min_votes: int

    @property
    def folder(self) -> Path:
        return self.workdir / STUDY

    @property
    def provenance(self) -> Provenance:
        return self.start.provenance if self.start else Provenance()

    @cached_property
    def marks(self) -> dict[str, Any]:
        test = self.design.parts.index[self.design.rows("test")]
        doubt = self.provenance.doubt_about(self.sample.roster, self.sample.source.path, test)
        return {
            "simulated": self.sample.source.simulated,
            "doubt": doubt,
            "leakage": "unverifiable" if doubt else "clean",
        }

    def about(self) -> dict[str, Any]:
        roster = self.sample.roster
        return {
            "source": str(self.sample.source.path),
            "votes": self.votes.layout,
            "galaxies": {part: len(self.design.rows(part)) for part in ("train", "val", "test")},
            "without_votes": len(roster) - len(self.votes.counts),
            "failures": roster.loc[roster["failure"] != "", "failure"].to_dict(),
            "settings": asdict(self.settings) | {"architecture": self.config["architecture"]},
            "started_from": self.start and self.start.name,
            "max_epochs": self.max_epochs,
            "min_votes": self.min_votes,
            **self.marks,
        }

    @cached_property
    def identity(self) -> dict[str, str]:
        """A hash of each thing that all cells must share to be compared."""
        ids = self.design.parts.index
        keys = {galaxy.id: galaxy.image_key for galaxy in self.sample.source.galaxies() if galaxy.id in ids}
        settings = asdict(self.settings) | {"architecture": self.config}
        return {
            **{name.replace("_", " "): digest(value) for name, value in settings.items()},
            "backbone": digest(self.start and self.start.identity),
            "images": digest(keys),
            "votes": digest(self.votes.schema.columns, self.votes.counts.loc[ids].round(6).to_numpy().tolist()),
            "split": digest(list(self.design.parts.items())),
        }

    def changes(self) -> list[str]:
        """Name what differs from the study that is in the folder."""
        if not (self.folder / RECORD).exists():
            return []
        stored = read_json(self.folder / RECORD)["identity"]
        return [name for name, value in self.identity.items() if stored.get(name) != value]

    def check(self, grid: Grid) -> None:
        """Refuse before any training a grid that could not be trained or scored."""
        self.design.rows("train", grid.fractions[0])
        test = self.design.parts.index[self.design.rows("test")]
        people = self.votes.classifiers[test].to_numpy()
        if not scoring.counted(self.votes.counts.loc[test].to_numpy(), people, self.votes.schema, self.min_votes).any():
            raise FusionError(
                f"no test galaxy has {self.min_votes} or more votes; the most is {people.max():g}. Lower --min-votes."
            )

    def trainer(self, pixels: Path, loaders: int | None, decoded: int | None = None) -> Trainer:
        ids, galaxies = self.design.parts.index, {galaxy.id: galaxy for galaxy in self.sample.source.galaxies()}
        prepare = partial(grey_square, size=self.settings.image_size, field=self.settings.field)
        return Trainer(
            self.folder.absolute(),
            self.settings,
            self.config,
            self.start,
            self.votes.schema,
            self.design,
            self.votes.counts.loc[ids].to_numpy(),
            PixelCache([galaxies[name] for name in ids[:decoded]], pixels, prepare),
            self.max_epochs,
            loaders,
            self.marks,
            self.folder.absolute() / ".work" / f"run-{uuid.uuid4().hex}",
        )

    def earlier(self) -> Path | None:
        """Return the folder of this same study, if another has taken its place."""
        records = sorted((self.workdir / EARLIER).glob(f"study-*/{STUDY}/{RECORD}"))
        return next((record.parent for record in records if read_json(record)["identity"] == self.identity), None)

    def waiting(self, grid: Grid, folder: Path | None) -> list[Cell]:
        return [cell for cell in grid.cells if not (folder and is_finished(folder, cell, self.max_epochs))]

    def dry_run(self, grid: Grid) -> Study:
        decoded = min(DECODED_IN_A_DRY_RUN, len(self.design.parts))
        if changes := self.changes():
            note(f"The study in {self.folder} differs in its {', '.join(changes)}, and would move to {EARLIER}/.")
        with tempfile.TemporaryDirectory() as scratch:
            trainer = self.trainer(Path(scratch) / "pixels", 0, decoded)
            cost = estimate_cost(trainer, self.waiting(grid, self.earlier() if changes else self.folder), decoded)
        return Study(self.folder, self.about(), [], cost=cost)

    def run(self, grid: Grid, jobs: int) -> Study:
        from fusion.report.study import write_report

        if changes := self.changes():
            note(f"The study in {self.folder} differs in its {', '.join(changes)}, so it makes way.")
            shutil.rmtree(self.folder / ".work", ignore_errors=True)
            self.workdir.set_aside("study", STUDY)
        if not self.folder.exists() and (earlier := self.earlier()):
            move_away({earlier: self.folder}, f"This study goes on from {earlier}.")
        with together():
            write_json({"identity": self.identity, **self.about()}, self.folder / RECORD)
            write_split(self.design.parts, self.folder / SPLIT)
            write_split(self.design.for_fusion(self.sample.groups), self.folder / FUSION_SPLIT)
        if waiting := self.waiting(grid, self.folder):
            self.train(waiting, jobs)
        shutil.rmtree(self.folder / ".work", ignore_errors=True)
        cells = [read_cell(self.folder, cell) for cell in grid.cells]
        results = scoring.gather(grid, cells, self.design, self.votes, self.min_votes)
        results.attrs |= {"format_version": FORMAT_VERSION, **self.about()}
        shown = next(galaxy for galaxy in self.sample.source.galaxies() if galaxy.id == self.design.parts.index[0])
        with together():
            with atomic_path(self.folder / RESULTS) as partial_path:
                results.to_zarr(partial_path, zarr_format=2)
            write_report(results, read_rgb(shown), self.folder)
        return Study(self.folder, self.about(), [cell.name for cell in waiting], results)

    def train(self, cells: list[Cell], jobs: int) -> None:
        # Results that lack these cells must not pass for the outcome of this call.
        outdated = [Path(STUDY, name) for name in (RESULTS, FIGURES, REPORT)]
        capped = [cell_folder(Path(STUDY), cell) for cell in cells]
        self.workdir.set_aside("study-result", *(path.as_posix() for path in capped + outdated))
        roster, path = self.sample.roster.loc[self.design.parts.index], self.sample.source.path
        for fraction in {cell.fraction for cell in cells}:
            seen = self.provenance.adding(roster.iloc[self.design.rows("train", fraction)], "trained", path)
            seen = seen.adding(roster.iloc[self.design.rows("val")], "selected", path)
            seen.write(provenance_file(self.folder, fraction))
        alone = jobs == 1 and not clustered()
        trainer = self.trainer(self.folder / ".work" / "pixels", None if alone else 0)
        # Alone, the small cells come first and show any trouble early. Together, the large ones must start first.
        cells = sorted(cells, key=lambda cell: cell.fraction, reverse=not alone)
        for stale in trainer.token.parent.glob("run-*"):
            stale.unlink()
        trainer.token.touch()
        try:
            for count, cell in enumerate(run_all(trainer, cells, workers=jobs, prefer="processes"), 1):
                record = read_cell(self.folder, cell)[0]
                ending = f"{'capped at' if record['capped'] else 'stopped after'} {len(record['history']) - 1} epochs"
                note(f"Cell {count} of {len(cells)} done: {cell}, {ending}.")
        finally:
            trainer.token.unlink(missing_ok=True)
