"""g−r, u−r and the absolute magnitude, from SDSS photometry."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from fusion.data.errors import FusionError
from fusion.data.photometry import (
    COLOURS,
    MATCH_RADIUS_ARCSEC,
    add_colours,
    catalogue_digest,
    match_colours,
    read_photometry,
)
from fusion.data.sdss import query_sdss
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import read_parquet_metadata
from fusion.data.storage.workdir import Workdir
from fusion.model.modalities.registry import About, Modality, Options, Plane, Plot, RunStep, register

CONVENTIONS = ("magnitude_type", "extinction", "k_correction", "cosmology")


def _unlike(conventions: About, trained: About, whose: str) -> str:
    """Name a convention that is not the one that a model was trained on, if there is one."""
    for name in CONVENTIONS:
        if conventions[name] != (theirs := trained["conventions"][name]):
            return f"{whose} {name.replace('_', ' ')} is {conventions[name]!r}, but the model was trained on {theirs!r}"
    return ""


@register
class Colours(Modality):
    name, place = "colours", 20
    columns = COLOURS
    store, command = layout.COLOURS_TABLE, "colours SOURCE --photometry TABLE"
    optional = True
    from_redshift = ("abs_mag_r",)
    shown = ("conventions",)
    covariates: ClassVar = {"magnitude": "mag_r"}

    def update(self, step: RunStep, folder: Workdir, source: Source, options: Options) -> None:
        path, photometry, names = folder / self.store, options.photometry, options.photometry_columns
        stored = read_parquet_metadata(path) if path.exists() else None
        if photometry is None and not options.sdss:
            if stored and self.is_stale(stored, source):
                raise FusionError(
                    f"{source.path} has changed since {path} was made. Give --photometry TABLE or --sdss "
                    "again, or delete that file to go without colours."
                )
            return
        if photometry is not None and not Path(photometry).is_file():
            raise FusionError(f"{photometry}: no such file.")
        # The matching stays as the folder was last given it, and so do its named columns unless others are given.
        kept = stored["settings"] if stored else {}
        if options.sdss:
            kept = {"radius_arcsec": kept.get("radius_arcsec", MATCH_RADIUS_ARCSEC)}
        if names:
            kept["photometry_columns"] = names
        step(
            self.name,
            (catalogue_digest(source), options.sdss, photometry and file_digest(Path(photometry)), names or None),
            [self.store],
            lambda: add_colours(source, folder.path, photometry=photometry, sdss=options.sdss, **kept),
        )

    def renew(self, step: RunStep, folder: Workdir, source: Source, options: Options, trained: About) -> str:
        self.update(step, folder, source, options)
        if not (folder / self.store).exists():
            return "no photometry was given (--photometry TABLE)"
        return _unlike(read_parquet_metadata(folder / self.store)["conventions"], trained, "the photometry's")

    def is_stale(self, about: About, source: Source) -> bool:
        return bool(about["catalogue_digest"] != catalogue_digest(source))

    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        photometry = query_sdss(source, cache) if options.sdss else options.photometry
        if photometry is None:
            return pd.DataFrame(np.nan, source.table.index, list(COLOURS))
        table, theirs = (
            read_photometry(photometry, options.photometry_columns),
            trained["conventions"] if trained else {},
        )
        colours = match_colours(source, table, radius_arcsec=theirs.get("match_radius_arcsec") or MATCH_RADIUS_ARCSEC)
        if trained and (reason := _unlike(colours.conventions, trained, "its")):
            raise FusionError(
                f"{table.attrs.get('path', 'the photometry')}: {reason}. "
                "Give photometry of that kind, or leave --photometry out."
            )
        return colours.table.set_index("id")[list(COLOURS)]

    def method(self, about: About, values: pd.DataFrame) -> str:
        used, known = about["conventions"], values.count()
        titles = {"g_r": "g−r", "u_r": "u−r", "abs_mag_r": "the absolute r magnitude"}
        given = ", ".join(f"{titles[name]} for {count:,}" for name, count in known.items() if count)
        if not given:
            return "No galaxy had photometry."
        how = f"by position within {used['match_radius_arcsec']:g}″" if used["match"] == "sky" else "by id"
        distances = " Absolute magnitudes assume the Planck 2018 cosmology [@planck2020], with no K-correction."
        return (
            f"The inputs include photometry, which was matched {how} and gave {given} galaxies (type of magnitude: "
            f"{used['magnitude_type']}; extinction: {used['extinction']}).{distances * bool(known['abs_mag_r'])}"
        )

    def plots(self, table: pd.DataFrame, about: About) -> Iterator[Plot]:
        if table["abs_mag_r"].notna().any():
            extinction = about["conventions"]["extinction"]
            yield Plot(
                "colour-magnitude",
                f"Colour against absolute magnitude, without K-correction; extinction: {extinction}.",
                [Plane(("abs_mag_r", "Mr"), colour, reverse_x=True) for colour in (("g_r", "g − r"), ("u_r", "u − r"))],
            )
