"""Files that hold many images: HDF5, NumPy's and Parquet, alone or as shards."""

import io
import json
import pickle
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fusion
from fusion.data.images.decoding import read_cutout, read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.sources.source import open_source
from fusion.morphometry.cutouts import load, measure_cutout

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 20, 24, 3), np.uint8)
FIRST = PIXELS.transpose(0, 3, 1, 2).copy()
CODES = np.arange(40) % 3
NAMES = ["round", "disc", "merger"]
NUMBERS, WORDS = list(map(str, CODES)), [NAMES[code] for code in CODES]


def h5(folder, attrs=None, name="a.h5", **arrays):
    with h5py.File(folder / name, "w") as file:
        file.update(arrays)
        file.attrs.update(attrs or {})
    return folder / name


def npz(folder, *unnamed, save=np.savez, **arrays):
    save(folder / "a.npz", *unnamed, **arrays)
    return folder / "a.npz"


def npy(folder, **arrays):
    for name, array in arrays.items():
        if isinstance(array, pd.DataFrame):
            array.to_csv(folder / f"{name}.csv", index=False)
        else:
            np.save(folder / f"{name}.npy", array)
    return folder / f"{next(iter(arrays))}.npy"


def png(image):
    Image.fromarray(image).save(out := io.BytesIO(), "PNG", compress_level=0)
    return out.getvalue()


def parquet(folder, name="a.parquet", names=None, rows=slice(None), group=7, **columns):
    images = [{"bytes": png(image), "path": f"{n}.png"} for n, image in enumerate(PIXELS[rows])]
    table = pa.table({"image": images} | columns)
    features = {key: {"names": names, "_type": "ClassLabel"} for key in columns if names}
    about = {"huggingface": json.dumps({"info": {"features": features | {"image": {"_type": "Image"}}}})}
    (folder / name).parent.mkdir(exist_ok=True)
    pq.write_table(table.replace_schema_metadata(about), folder / name, row_group_size=group)
    return folder / name


def shards(folder):
    for number, rows in enumerate((slice(25), slice(25, None))):
        parquet(folder, f"data/train-{number}.parquet", NAMES, rows, label=CODES[rows])
    pd.DataFrame({"other": [1]}).to_parquet(folder / "summary.parquet")
    return folder


def records():
    array = np.empty(40, [("image", "u1", PIXELS.shape[1:]), ("label", ">i2")])
    array["image"], array["label"] = PIXELS, CODES
    return array


def in_sets(pattern, x="x", y="y"):
    sets = {"train": slice(25), "test": slice(25, None)}
    return {pattern.format(n, part): a[rows] for part, rows in sets.items() for n, a in ((x, PIXELS), (y, CODES))}


LAYOUTS = {
    "labels": (lambda at: h5(at, images=PIXELS, labels=CODES), NUMBERS),
    "channels first": (lambda at: h5(at, images=FIRST, label=CODES[:, None]), NUMBERS),
    "one-hot": (lambda at: h5(at, X=PIXELS, Y=np.eye(3)[CODES], classes=NAMES), WORDS),
    "any name": (lambda at: h5(at, {"class_names": NAMES}, stuff=PIXELS, target=CODES), WORDS),
    "y is a position": (lambda at: h5(at, images=PIXELS, x=CODES, y=CODES), [""] * 40),
    "target is a name": (lambda at: h5(at, images=PIXELS, target=np.arange(40)), [""] * 40),
    "groups": (lambda at: h5(at, {"classes": NAMES}, **in_sets("{1}/{0}", "images", "labels")), WORDS),
    "npz": (lambda at: npz(at, images=FIRST, labels=np.array(WORDS)), WORDS),
    "npz of sets": (lambda at: npz(at, **in_sets("{}_{}"), class_names=NAMES, save=np.savez_compressed), WORDS),
    "npz unnamed": (lambda at: npz(at, PIXELS, CODES), NUMBERS),
    "npy": (lambda at: npy(at, pixels=PIXELS, labels=CODES), NUMBERS),
    "npy in Fortran order": (lambda at: npy(at, X_train=np.asfortranarray(FIRST), y_train=CODES, y_test=[1]), NUMBERS),
    "npy and CSV": (lambda at: npy(at, stack=PIXELS, stack_labels=pd.DataFrame({"class": WORDS})), WORDS),
    "npy beside another's labels": (lambda at: npy(at, new=PIXELS, images=PIXELS, labels=CODES), [""] * 40),
    "records": (lambda at: npy(at, a=records()), NUMBERS),
    "hub": (lambda at: parquet(at, names=NAMES, label=CODES), WORDS),
    "hub's only class": (lambda at: parquet(at, names=NAMES, shape=CODES), WORDS),
    "hub's test set": (lambda at: parquet(at, names=NAMES, label=[-1] * 40), [""] * 40),
    "bytes": (lambda at: parquet(at, image=list(map(png, PIXELS)), labels=list(np.eye(3)[CODES])), NUMBERS),
    "only images": (parquet, [""] * 40),
    "shards": (shards, WORDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_images_and_labels(layout, tmp_path):
    write, labels = LAYOUTS[layout]
    source = open_source(write(tmp_path))
    galaxies = pickle.loads(pickle.dumps(source.galaxies()))
    # HDF5 lists its groups by name, so test comes before train.
    order = np.roll(range(40), 15 if layout == "groups" else 0)
    assert list(source.table["label"]) == [labels[row] for row in order]
    np.testing.assert_array_equal([read_rgb(galaxy) for galaxy in galaxies], PIXELS[order])
    assert len({(galaxy.path, galaxy.container.place) for galaxy in galaxies}) == 40


def test_an_image_has_one_key_whatever_holds_it(tmp_path):
    (tmp_path / "0.png").write_bytes(png(PIXELS[0]))
    assert open_source(parquet(tmp_path)).cutouts[0].image_key == Galaxy("", tmp_path / "0.png").image_key
    stacks = (h5(tmp_path, images=FIRST), npz(tmp_path, PIXELS), npy(tmp_path, b=FIRST))
    assert {open_source(path).cutouts[0].image_key for path in stacks} == {Galaxy("", PIXELS[0]).image_key}


def test_the_examples_of_real_tools_are_sources(real_data):
    found = {path.name: open_source(path) for path in (real_data / "faults" / "ml-containers").iterdir()}
    assert {read_rgb(galaxy).shape for each in found.values() for galaxy in each.galaxies()} == {(32, 32, 3)}
    assert [name for name, each in found.items() if not each.classes] == ["pixels.npy"]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-999])
    return path


REFUSED = {
    "axis of bands": lambda at: npy(at, a=np.ones((5, 12, 40, 12), "f4")),
    "cannot be told": lambda at: h5(at, images=PIXELS.transpose(1, 2, 3, 0)),
    "first or its last axis": lambda at: npy(at, a=np.ones((32, 32, 50), "f4")),
    "neither grey nor RGB": lambda at: npy(at, a=np.ones((5, 32, 32, 4), "u1")),
    "--column file=NAME": lambda at: npz(at, clean=PIXELS, noisy=PIXELS),
    "not one-hot": lambda at: npz(at, images=PIXELS, labels=np.full((40, 2), 0.5)),
    "for 40 images": lambda at: npz(at, x=PIXELS, y=CODES[:30]),
    "has 30 rows": lambda at: npy(at, images=PIXELS, labels=CODES[:30]),
    "Keep one": lambda at: npy(at, images=PIXELS, labels=CODES, y=CODES),
    "labels.npy is pickled": lambda at: npz(at, images=PIXELS, labels=np.array(WORDS, object)),
    "labels.npy: it is pickled": lambda at: npy(at, images=PIXELS, labels=np.array(WORDS, object)),
    "Fortran": lambda at: npz(at, np.asfortranarray(PIXELS)),
    "names the bands": lambda at: h5(at, {"bands": "gr"}, images=FIRST - 9.5),
    "beyond the 2": lambda at: parquet(at, names=NAMES[:2], label=CODES),
    "a.npy: truncated": lambda at: cut_short(npy(at, a=PIXELS)),
    "a.npz: truncated": lambda at: cut_short(npz(at, PIXELS)),
    "train-1.parquet": lambda at: cut_short(shards(at) / "data/train-1.parquet").parent,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_unclear_is_refused_with_its_cause(cause, tmp_path):
    with pytest.raises(fusion.FusionError, match=cause):
        open_source(REFUSED[cause](tmp_path))


def test_the_images_can_be_named(tmp_path):
    source = open_source(npz(tmp_path, clean=PIXELS, noisy=255 - PIXELS), {"file": "noisy"})
    np.testing.assert_array_equal(read_rgb(source.cutouts[3]), 255 - PIXELS[3])


def test_named_bands_are_flux_unless_they_are_display_levels(tmp_path):
    flux = np.random.default_rng(0).normal(size=FIRST.shape)
    cutout = read_cutout(open_source(h5(tmp_path, {"bands": "g,r,z"}, images=flux)).cutouts[1])
    assert (cutout.linear, cutout.bands) == (True, ("g", "r", "z"))
    np.testing.assert_array_equal(cutout.pixels[..., 2], flux[1, 2])
    scaled = open_source(h5(tmp_path, {"bands": "grz"}, "b.h5", images=PIXELS / np.float32(255)))
    np.testing.assert_array_equal(read_rgb(scaled.cutouts[1]), PIXELS[1])


def test_a_row_without_a_whole_image_fails_alone(tmp_path):
    cells = [{"bytes": content, "path": "x.png"} for content in (None, png(PIXELS[0])[:99], png(PIXELS[0]))]
    lacking, damaged, whole = open_source(parquet(tmp_path, image=cells)).galaxies()
    for galaxy, cause in ((lacking, "row 0: the row holds no"), (damaged, "row 1: the image cannot be decoded")):
        with pytest.raises(fusion.FusionError, match=cause):
            read_rgb(galaxy)
    np.testing.assert_array_equal(read_rgb(whole), PIXELS[0])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Over 8 MB of images, and the galaxies of each file that holds them."""
    folder = tmp_path_factory.mktemp("large")
    pixels = np.random.default_rng(1).integers(0, 4, (700, 64, 64, 3), np.uint8) * 80
    files = (npz(folder, pixels, save=np.savez_compressed), npy(folder, b=pixels), h5(folder, images=pixels))
    files += (parquet(folder, image=list(map(png, pixels)), group=700),)
    return pixels, [open_source(path).galaxies() for path in files]


@given(rows=st.lists(st.integers(0, 699), max_size=5))
def test_rows_can_be_read_in_any_order(large, rows):
    pixels, sources = large
    for galaxies in sources:
        for row in rows:
            np.testing.assert_array_equal(read_rgb(galaxies[row]), pixels[row])


def test_reading_an_array_holds_only_a_few_of_its_rows(large):
    pixels, sources = large
    tracemalloc.start()
    try:
        assert all(galaxy.container.key() for galaxies in sources[:3] for galaxy in galaxies[::16])
        assert tracemalloc.get_traced_memory()[1] < pixels.nbytes / 3
    finally:
        tracemalloc.stop()


def multimodal_fields(survey, bands, mask_a_band):
    """Two simulated galaxies as the Multimodal Universe's scripts store them, with a bad column that is masked."""
    y, x = np.indices((64, 64)) - 31.5
    noise = np.random.default_rng(0).normal(0, 0.01, (2, len(bands), 64, 64))
    clean = (np.exp(-np.hypot(x, 1.5 * y) / 4) * np.arange(1, len(bands) + 1)[:, None, None] + noise).astype("f4")
    good = np.ones(clean.shape, bool)
    good[..., 45] = False
    return {
        "band": np.array([[f"{survey}-{band}".encode() for band in bands]] * 2),
        "flux": np.where(good, clean, 50).astype("f4"),
        "ivar": np.full(clean.shape, 1e4, "f4"),
        "mask": good if mask_a_band else good[:, 0],
        "scale": np.full((2, len(bands)), 0.25, "f4"),
    }


@pytest.mark.parametrize(
    ("survey", "bands", "key", "unit"),
    [("des", "griz", "image_array", 1), ("hsc", "grizy", "image_flux", 10**-1.8), ("hsc", "grizy", "hub", 10**-1.8)],
)
def test_the_multimodal_universe_is_flux_with_bands_weights_and_masks(survey, bands, key, unit, tmp_path):
    fields = multimodal_fields(survey, bands, mask_a_band=survey == "hsc")
    for tile in "ab":
        columns = {"object_id": [f"{tile}-1", f"{tile}-2"], "OBJID": [1, 2], "RA": [10.0, 11.0], "DEC": [1.0, 2.0]}
        if key == "hub":
            rows = [{name: values[row].tolist() for name, values in fields.items()} for row in range(2)]
            parquet(tmp_path, f"{tile}.parquet", image=rows, **columns)
        else:
            (folder := tmp_path / f"healpix={tile}").mkdir()
            arrays = {key if name == "flux" else f"image_{name}": values for name, values in fields.items()}
            h5(folder, name="001-of-001.hdf5", **arrays, **columns)
    source = open_source(tmp_path)
    assert list(source.table.index) == ["a-1", "a-2", "b-1", "b-2"]
    assert list(source.table.loc["b-2", ["ra", "dec", "pxscale"]]) == [11, 2, 0.25]
    cutout = load(source.cutouts[3])
    assert (cutout.linear, cutout.bands, cutout.weight_kind) == (True, tuple(bands), "inverse-variance")
    np.testing.assert_allclose(cutout.pixels[..., 1], unit * fields["flux"][1, 1], rtol=1e-6)
    np.testing.assert_allclose(cutout.weight**-0.5, 0.01 * unit, rtol=1e-6)
    assert set(np.nonzero(cutout.mask)[1]) == {45}
    assert measure_cutout(cutout).gini == pytest.approx(0.5, abs=0.1)
