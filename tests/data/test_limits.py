import bz2
import gzip
import struct
import tracemalloc
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import Table

from fusion.data import limits
from fusion.data.errors import FusionError
from fusion.data.images.decoding import read_rgb
from fusion.data.sources.source import open_source
from fusion.data.splits.files import read_split


def png_header(path, side):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"0")]
    body = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)


def fits_header(path, *sides):
    cards = {"SIMPLE": True, "BITPIX": -32, "NAXIS": len(sides)} | {f"NAXIS{n + 1}": s for n, s in enumerate(sides)}
    path.write_text(fits.Header(cards).tostring())


def long_fits_table(path):
    Table({"id": [1]}).write(path)
    path.write_bytes(path.read_bytes().replace(b"NAXIS2  = " + b"1".rjust(20), b"NAXIS2  = " + b"900000000".rjust(20)))


def long_votable(path):
    Table({"id": [1]}).write(path, format="votable")
    path.write_text(path.read_text().replace("<TABLE>", '<TABLE nrows="900000000">'))


def empty_hdf5(path, shape, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("images", shape, np.uint8, **layout)


TOO_LARGE = {
    "side.png": (lambda path: png_header(path, 9000), "a side must be"),
    "area.png": (lambda path: png_header(path, 12_000), "a side must be"),
    "vast.png": (lambda path: png_header(path, 100_000), "a side must be"),
    "side.fits": (lambda path: fits_header(path, 100_000, 100_000), "a side must be"),
    "planes.fits": (lambda path: fits_header(path, 64, 64, 5000), "5000 planes"),
    "cube.fits": (lambda path: fits_header(path, 8192, 8192, 16), "values"),
    "rows.fits": (long_fits_table, "900,000,000 rows"),
    "rows.vot": (long_votable, "900,000,000 rows"),
    "rows.h5": (lambda path: empty_hdf5(path, (10**10, 8, 8, 3), chunks=(1, 8, 8, 3)), "10,000,000,000 rows"),
    "side.h5": (lambda path: empty_hdf5(path, (1, 10**5, 10**5, 3), chunks=(1, 8, 8, 3)), "a side must be"),
    "chunk.h5": (lambda path: empty_hdf5(path, (10**4, 256, 256, 3), chunks=(10**4, 256, 256, 3)), "chunks"),
    "wide.csv": (lambda path: path.write_text(("a," * 20_000 + "a\n") * 2), "20,001 columns"),
    "sparse.csv": (lambda path: path.write_text("id" + "," * 999 + "r\n" + "1\n" * 10**5), "1 cells for 1000"),
    "line.csv": (lambda path: path.write_text("a" * 2**21), "line 1 is longer"),
}


def refusal(read, path):
    """Return the message that refuses a file, and the most memory that was taken on the way."""
    tracemalloc.start()
    try:
        with pytest.raises(FusionError, match=path.name) as caught:
            read(path)
        return str(caught.value), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def read_first_image(path):
    return read_rgb(open_source(path).galaxies()[0])


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_file_past_a_limit_is_refused_before_it_is_allocated(name, tmp_path):
    write, cause = TOO_LARGE[name]
    write(tmp_path / name)
    message, peak_bytes = refusal(read_first_image, tmp_path / name)
    assert (cause in message, peak_bytes < 2**24) == (True, True), message


@pytest.mark.parametrize(
    ("name", "pack"), [("t.csv.gz", gzip), ("t.vot.gz", gzip), ("g.fits.gz", gzip), ("g.fits", bz2), ("t.ecsv", gzip)]
)
def test_a_small_file_that_unpacks_to_a_great_deal_is_refused(name, pack, tmp_path):
    (tmp_path / name).write_bytes(pack.compress(b" " * 2**20) * 300)
    message, peak_bytes = refusal(read_first_image, tmp_path / name)
    assert ("holds more than" in message, peak_bytes < 2**24) == (True, True), message


def test_parquet_and_npz_are_judged_by_what_they_declare(tmp_path):
    pq.write_table(pa.table({"id": pa.nulls(10**8 + 1)}), tmp_path / "t.parquet")
    np.savez_compressed(tmp_path / "s.npz", train=np.zeros(2**25 + 1, int))
    assert "100,000,001 rows" in refusal(open_source, tmp_path / "t.parquet")[0]
    assert "holds more than" in refusal(read_split, tmp_path / "s.npz")[0]


@pytest.mark.parametrize("as_categories", [False, True])
def test_parquet_is_judged_by_the_size_of_a_text_that_it_repeats(as_categories, tmp_path):
    notes = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 15_000])
    pq.write_table(pa.table({"id": notes}), tmp_path / "t.parquet", store_schema=as_categories)
    assert "holds more than" in refusal(open_source, tmp_path / "t.parquet")[0]


@pytest.mark.parametrize(("name", "form"), [("t.ecsv", "ascii.ecsv"), ("t.tbl", "ascii.ipac"), ("t.vot", "votable")])
@pytest.mark.parametrize(("limit", "cause"), [("MAX_ROWS", "3 rows"), ("MAX_COLUMNS", "3 columns")])
def test_rows_and_columns_are_counted_in_every_format(name, form, limit, cause, monkeypatch, tmp_path):
    Table({"id": [1, 2, 3], "a": [1, 2, 3], "b": [1, 2, 3]}).write(tmp_path / name, format=form)
    assert len(open_source(tmp_path / name).table) == 3
    monkeypatch.setattr(limits, limit, 2)
    assert cause in refusal(open_source, tmp_path / name)[0]
