import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table

from fusion import FusionError, open_source
from fusion.data.sources.joining import open_described
from fusion.data.storage.stores import read_parquet
from fusion.data.storage.workdir import Workdir
from fusion.data.tables.carrying import carried, content_digest
from fusion.data.tables.reading import read_table
from fusion.data.tables.writing import write_table

LONG = 1237648720693755918
CSV = f"""id,file,RA,dec,specobjid,plate,mass,Gini,catalogue_gini,=note,flag
a,a.png,1,2,{LONG},007,10.25,0.5,x,=1+1,True
b,b.png,3,4,,012,-99,0.6,y,Sérsic,False
c,c.png,5,6,999999,3,n/a,0.7,z,,true
"""


def results(*ids):
    return pd.DataFrame({"id": list(ids), "ra": 0.0, "gini": 0.1})


@pytest.fixture
def catalogue(tmp_path):
    (tmp_path / "c.csv").write_text(CSV, "utf-8")
    return open_source(tmp_path / "c.csv").catalogue


def test_columns_follow_their_ids_keep_their_values_and_never_replace_ours(catalogue):
    table = carried(results("c", "a", "b"), catalogue)
    assert list(table)[3:7] == ["file", "dec", "specobjid", "plate"]
    assert table["specobjid"].tolist() == [999999, LONG, pd.NA]
    assert table["plate"].tolist() == ["3", "007", "012"]
    np.testing.assert_array_equal(table["mass"], [np.nan, 10.25, -99])
    assert table["flag"].tolist() == [True, True, False]
    assert table["gini"].tolist() == [0.1] * 3
    assert table["catalogue_gini"].tolist() == ["z", "x", "y"]
    assert table["catalogue_catalogue_Gini"].tolist() == [0.7, 0.5, 0.6]


def test_a_column_with_our_name_is_kept_if_ours_was_read_from_another(tmp_path):
    (tmp_path / "c.csv").write_text("id,name,file\n1,a,a.png\n2,b,b.png\n")
    assert carried(results("b"), open_source(tmp_path / "c.csv", {"id": "name"}).catalogue)["catalogue_id"][0] == 2


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "vot", "csv"])
def test_long_ids_gaps_and_text_survive_every_format(suffix, catalogue, tmp_path):
    table = carried(results("a", "b", "c"), catalogue)
    write_table(table, out := tmp_path / f"out.{suffix}", table.attrs)
    back = read_table(out)
    assert back["specobjid"].astype("string").fillna("").tolist() == [str(LONG), "", "999999"]
    assert back["plate"].tolist() == ["007", "012", "3"]
    if suffix == "csv":
        assert ",'=note," in out.read_text("utf-8") and ",'=1+1," in out.read_text("utf-8")
    else:
        assert back["=note"][0] == "=1+1"


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "vot", "parquet"])
def test_units_are_carried_even_if_the_format_does_not_know_them(suffix, tmp_path):
    given = Table({"id": ["a", "b"], "size": [1.5, 2.5], "mass": [9.0, 10.0], "n": MaskedColumn([1, 2], mask=[0, 1])})
    given["size"].unit, given["mass"].unit = "kpc", "dex(solMass)"
    given.write(tmp_path / "c.ecsv")
    table = carried(results("a", "b"), open_source(tmp_path / "c.ecsv").catalogue)
    write_table(table, out := tmp_path / f"out.{suffix}", table.attrs)
    units = read_parquet(out)[1]["units"] if suffix == "parquet" else read_table(out).attrs["units"]
    assert (units["size"], units["mass"]) == ("kpc", "dex(solMass)")


@pytest.mark.parametrize("names", [["x" * 69], list(map(str, range(1000)))])
def test_what_fits_cannot_hold_is_refused(names, tmp_path):
    with pytest.raises(FusionError, match=r"FITS.* Write \.parquet"):
        write_table(pd.DataFrame(0, [0], names), tmp_path / "out.fits")


def test_a_separate_catalogue_is_carried_exactly_beside_images_that_it_lacks(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.png").touch()
    described = open_described(Workdir(tmp_path / "none"), tmp_path, pd.DataFrame({"id": ["b"], "specobjid": [LONG]}))
    assert carried(results("a", "b"), described.catalogue)["specobjid"].tolist() == [pd.NA, LONG]


def test_the_digest_follows_cells_and_not_the_order_of_rows(catalogue):
    assert content_digest(catalogue[::-1]) == content_digest(catalogue)
    assert content_digest(catalogue.assign(mass=catalogue["mass"].to_numpy()[::-1])) != content_digest(catalogue)
