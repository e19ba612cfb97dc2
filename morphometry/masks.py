"""A galaxy's masks as a FITS file, for GALFIT or statmorph."""

import io
from pathlib import Path
from urllib.parse import quote

import numpy as np
from astropy.io import fits

from fusion.data.images.cutout import Cutout
from fusion.data.images.lights import CLASSES
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path
from fusion.morphometry.scene import Scene


def masks_file(cutout: Cutout, scene: Scene) -> bytes:
    """Return the file. Its first image is the mask, as that is where GALFIT looks."""
    ignored = scene.ignored()
    planes = {
        "MASK": (ignored | scene.blended()).view(np.uint8),
        "SEGMAP": (scene.segmap == scene.label).view(np.uint8),
        "RESTORED": np.where(ignored, np.nan, scene.image).astype(np.float32),
    }
    if scene.crowding is not None:
        planes["PERCENT"] = np.rint(100 * scene.crowding.probabilities()).astype(np.uint8)
    (left, bottom), (height, width) = cutout.origin, ignored.shape
    header = fits.Header()
    if cutout.wcs is not None:
        header = cutout.wcs.to_header(relax=True)
        header["CRPIX1"], header["CRPIX2"] = header["CRPIX1"] - left, header["CRPIX2"] - bottom
    header["SECTION"] = f"[{left + 1}:{left + width},{bottom + 1}:{bottom + height}]", "of the measured image"
    hdus = fits.HDUList()
    for name, plane in planes.items():
        # A picture's rows run downwards and those of FITS run upwards.
        hdus.append(fits.ImageHDU(plane if cutout.linear else plane[..., ::-1, :], header, name))
    if scene.crowding is not None:
        hdus["PERCENT"].header.update({f"PLANE{number}": name for number, name in enumerate(CLASSES, 1)})
    hdus.writeto(stream := io.BytesIO())
    return stream.getvalue()


def write_masks(workdir: Path, name: str, content: bytes) -> Path:
    """Write ``masks/ID.fits`` in a work folder, and return its path."""
    with atomic_path(path := workdir / layout.MASKS / f"{quote(name, safe='+')}.fits") as partial:
        partial.write_bytes(content)
    return path
