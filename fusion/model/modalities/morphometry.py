"""Concentration, asymmetry, smoothness, Gini, M20 and ellipticity, measured on the pixels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from fusion.data.errors import FusionError
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.stores import read_parquet_metadata
from fusion.data.storage.workdir import Workdir
from fusion.model.modalities.registry import About, BranchSettings, Modality, Options, Plane, Plot, RunStep, register
from fusion.morphometry.batch import measure_galaxies, measure_morphometry
from fusion.morphometry.result import STATISTICS
from fusion.morphometry.settings import MorphometrySettings

EXPORTED = [*STATISTICS, "rpetro_circ", "r50", "ellipticity", *(f"{name}_flag" for name in STATISTICS), "cautions"]
# Where the merger and bulge statistics are zero, which holds for linear flux only.
DIVIDERS = {"mergers above": ([-4.0, 0.0], [0.89, 0.33]), "bulges above": ([-4, -1.68], [0.24, 0.565])}
MEASURED_ON = {
    "linear": "images in linear flux",
    "display": "images with a display stretch",
    "inverted": "images whose Legacy Survey stretch was undone",
}


def _as_trained(trained: About | None) -> MorphometrySettings:
    return replace(MorphometrySettings(**(trained["settings"] if trained else {})), extended=False, resamples=0)


@register
class Morphometry(Modality):
    name, place = "morphometry", 10
    # No size or depth is among them, as those belong to the survey as much as to the galaxy.
    columns = (*STATISTICS, "ellipticity")
    branch = BranchSettings((64, 32), joins_probe=True)
    store, command = layout.MORPHOMETRY_TABLE, "morphometry SOURCE"
    slow = colour_free = True
    shown = ("pixel_kind", "settings")
    covariates: ClassVar = {"size": "rpetro_circ"}

    def update(self, step: RunStep, folder: Workdir, source: Source, options: Options) -> None:
        stored = folder / self.store
        settings = MorphometrySettings(**(read_parquet_metadata(stored)["settings_asked"] if stored.exists() else {}))
        self._measure(step, folder, source, settings)

    def renew(self, step: RunStep, folder: Workdir, source: Source, options: Options, trained: About) -> str:
        try:
            self._measure(step, folder, source, _as_trained(trained), trained["digest"])
        except FusionError as error:
            return f"it cannot be measured as the model's was ({str(error).removesuffix('.')})"
        kind, theirs = read_parquet_metadata(folder / self.store)["pixel_kind"], trained["pixel_kind"]
        return "" if kind == theirs else f"these pixels are {kind}, and the model's were {theirs}"

    def _measure(
        self, step: RunStep, folder: Workdir, source: Source, settings: MorphometrySettings, *more: object
    ) -> None:
        step(
            self.name,
            (source.image_digest, source.table_digest("ra", "dec", "pxscale"), source.companion_digest(), *more),
            [self.store],
            lambda: measure_morphometry(source, folder.path, settings=settings),
        )

    def is_stale(self, about: About, source: Source) -> bool:
        return bool(about["image_digest"] != source.image_digest)

    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        if not (trained or source.cutouts):
            return pd.DataFrame(np.nan, source.table.index, list(STATISTICS)).assign(pixel_kind="")
        measured = measure_galaxies(source.galaxies(), _as_trained(trained), cache)
        if trained and measured.pixel_kind not in ("", trained["pixel_kind"]):
            raise FusionError(
                f"{source.path}: its pixels are {measured.pixel_kind}, but the model's morphometry was measured on "
                f"{trained['pixel_kind']} pixels, and the two cannot be compared. Give images of that kind, train "
                "with --modalities image,colours, or move the model to these images with `fusion adapt`."
            )
        table = measured.table.set_index("id")
        sizes = [name for each in EXPORTED if (name := f"{each}_arcsec") in table]
        return table[[*EXPORTED, *sizes]].assign(pixel_kind=np.where(table["failure"] == "", measured.pixel_kind, ""))

    def plots(self, table: pd.DataFrame, about: About) -> Iterator[Plot]:
        lines = DIVIDERS if about["pixel_kind"] in ("linear", "inverted") else {}
        yield Plot(
            "morphometry-planes",
            f"Gini–M20 and concentration–asymmetry, measured on {about['pixel_kind']} pixels. Asymmetry has the sky's "
            "share subtracted, so a smooth galaxy on a noisy sky can fall below 0.",
            [
                Plane(("m20", "M20"), ("gini", "Gini"), reverse_x=True, lines=lines),
                Plane(("asymmetry", "Asymmetry"), ("concentration", "Concentration")),
            ],
        )

    def method(self, about: About, values: pd.DataFrame) -> str:
        joined = ", together with any companion that light joins to the galaxy" * about["settings"]["join_companions"]
        more = ", and the ellipticity" * ("ellipticity" in values)
        return (
            "We measured concentration, asymmetry and smoothness [@conselice2003] and the Gini and M20 statistics "
            f"[@lotz2004] as statmorph defines them [@rodriguezgomez2019]{more}, "
            f"on {MEASURED_ON[about['pixel_kind']]}{joined}. All of these are known for "
            f"{len(values.dropna()):,} of {len(values):,} galaxies, and the model reads whichever a galaxy has."
        )

    def failures(self, table: pd.DataFrame) -> Mapping[str, str]:
        return dict(table.loc[table["failure"] != "", "failure"])
