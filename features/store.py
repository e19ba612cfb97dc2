"""``features.zarr``: embeddings by id, how they were made, and the galaxies their backbone has seen."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.copies.provenance import COLUMNS, Provenance
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.migration import FORMAT_VERSION
from fusion.data.storage.spill import SpillFile
from fusion.data.storage.stores import check_version, damaged, reading

# A prediction imports this module but reads no store, and these two take half a second to load.
if TYPE_CHECKING:
    import xarray as xr

FINGERPRINTS_PER_CHUNK = 2048


@dataclass(frozen=True)
class Features:
    """``embeddings`` has a row for each of ``ids``. ``about`` says how they were made, and lists the ``failures``."""

    ids: pd.Index
    embeddings: FloatArray
    provenance: Provenance
    about: dict[str, Any]

    def to_xarray(self) -> xr.Dataset:
        """Return ``embedding(galaxy, feature)``; galaxies that the backbone saw lie along the dimension ``seen``."""
        import xarray as xr

        seen = self.provenance.galaxies
        summary = {
            "doubt": self.provenance.doubt,
            "seen": {role: int(n) for role, n in seen["role"].value_counts().items()},
        }
        dataset = xr.Dataset(
            {"embedding": (("galaxy", "feature"), self.embeddings)},
            coords={"galaxy": self.ids.to_numpy(object)},
            attrs={"format_version": FORMAT_VERSION, **self.about, "provenance": summary},
        )
        if len(seen):
            row = np.dtype((np.uint8, max(map(len, seen["fingerprint"]))))
            prints = np.fromiter((np.frombuffer(bytes(each), np.uint8) for each in seen["fingerprint"]), row, len(seen))
            dataset["seen_fingerprint"] = (("seen", "byte"), prints)
            dataset["seen_fingerprint"].encoding["chunks"] = (FINGERPRINTS_PER_CHUNK, row.itemsize)
            dataset["seen_id"] = ("seen", seen.index.to_numpy(object))
            for name in COLUMNS.keys() - {"fingerprint"}:
                dataset[f"seen_{name}"] = ("seen", seen[name].to_numpy(COLUMNS[name]))
        return dataset

    def write(self, path: Path) -> None:
        """Store the features, replacing any earlier ones only when done."""
        dataset = self.to_xarray()
        encoding = {"embedding": {"chunks": (4096, self.embeddings.shape[1]), "compressors": None}}
        with atomic_path(path) as partial:
            # Zarr's format 3 has no settled type for text, which ids are.
            dataset.to_zarr(partial, zarr_format=2, encoding=encoding)

    @classmethod
    def read(cls, path: Path, *, on_disk: bool = False) -> Features:
        """Read what `write` stored. Embeddings that are left ``on_disk`` give an array when they are indexed."""
        import xarray as xr
        import zarr

        with reading(path), xr.open_zarr(path, chunks=None) as dataset:
            about = check_version(path, dataset.attrs)
            # These find a chunk that was lost before the store had a receipt. Only positions may all be unknown.
            for name, array in zarr.open_group(path, mode="r").arrays():
                if name not in ("seen_ra", "seen_dec") and array.nchunks_initialized < array.nchunks:
                    raise damaged(path, f"a chunk of {name!r} is missing")
            del about["format_version"]
            provenance = Provenance(doubt=about.pop("provenance")["doubt"])
            if "seen" in dataset.dims:
                seen = {name: dataset[f"seen_{name}"].values.tolist() for name in COLUMNS.keys() - {"fingerprint"}}
                spill, prints, step = SpillFile(), dataset["seen_fingerprint"], FINGERPRINTS_PER_CHUNK
                chunks = (prints[start : start + step].values for start in range(0, len(prints), step))
                seen["fingerprint"] = [spill.keep(row.tobytes()) for chunk in chunks for row in chunk]
                table = pd.DataFrame(seen, pd.Index(dataset["seen_id"].values.tolist(), name="id"))
                provenance = Provenance(table[list(COLUMNS)].astype(COLUMNS), provenance.doubt)
            embeddings: Any = zarr.open_array(path / "embedding", mode="r") if on_disk else dataset["embedding"].values
            return cls(pd.Index(dataset["galaxy"].values.tolist(), name="id"), embeddings, provenance, about)
