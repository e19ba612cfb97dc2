"""The real galaxies that the morphometry benchmarks run on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fusion.data.errors import GalaxyError
from fusion.data.images.galaxy import Galaxy
from fusion.data.sources.source import open_source
from fusion.morphometry.cutouts import cutout_scene, load
from fusion.morphometry.flags import UnmeasurableError
from fusion.morphometry.scene import Scene

SETS = ("fits", "galaxy10-1000", "gz2-folders-1250")


def galaxies_of(data: Path, name: str) -> Sequence[Galaxy]:
    """Return one of `SETS`. The ProFit galaxies come with their own sigma, mask, segmap and PSF."""
    if name != "fits":
        return open_source(data / name / "catalogue.csv" if name == "galaxy10-1000" else data / name).galaxies()
    fits = data / "fits"
    patterns = ("sdss-stamps/*", "decals-grz/*", "multi-extension/*_z.fits", "profit/VIKING/*", "*.fits")
    galaxies = [Galaxy(path.stem, path) for pattern in patterns for path in sorted(fits.glob(pattern))]
    for path in sorted(fits.glob("profit/*/*fitim.fits")):
        weight, mask, segmap, psf = (
            path.with_name(path.name.replace("fitim", part)) for part in ("sigma", "mskim", "segim", "psfim")
        )
        galaxies.append(
            Galaxy(f"{path.parent.name}-{path.stem}", path, weight=weight, mask=mask, segmap=segmap, psf=psf)
        )
    return galaxies


def scenes_of(galaxies: Sequence[Galaxy]) -> Iterator[tuple[str, Scene]]:
    """Yield each galaxy's id and what the command would measure, leaving out those that it would list as failed."""
    for galaxy in galaxies:
        try:
            yield galaxy.id, cutout_scene(load(galaxy))
        except GalaxyError, UnmeasurableError:
            continue
