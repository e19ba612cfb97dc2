import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion.data import columns
from fusion.data.errors import FusionError
from fusion.data.tables import read_table, write_table

CLEAN = "id,label,ra,dec\n1237649918432116905,Round Smooth,10.5,-1.25\n007,Edge-on,359.75,45.5\n"
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n",
    "title": "My galaxies, 2026\n\n" + CLEAN,
    "padded title": "My galaxies,,,\n,,,\n" + CLEAN,
    "skyserver": "#Table1\n" + CLEAN,
    "resaved skyserver": "#Table1,,,\n" + CLEAN,
    "commented header": "# made by a script, for a paper\n# " + CLEAN,
    "upper case": CLEAN.replace("id,label,ra,dec", "ID,Label,RAJ2000,Dec (deg)"),
    "joined files": CLEAN.replace("\n007", "\n\nid,label,ra,dec\n007"),
    "sexagesimal": CLEAN.replace("10.5,-1.25", "00:42:00,-01:15:00"),
    "pandas index": ",id,label,ra,dec\n0," + CLEAN.split("\n", 1)[1].replace("\n007", "\n1,007"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    (tmp_path / "t.csv").write_text(SAVED[form], newline="")
    table = read_table(tmp_path / "t.csv")
    assert list(columns.identifiers(table, columns.find_column(table, ["id"]))) == ["1237649918432116905", "007"]
    assert list(table[columns.find_column(table, ["label"])]) == ["Round Smooth", "Edge-on"]
    np.testing.assert_allclose(columns.positions(table), [[10.5, 359.75], [-1.25, 45.5]])


def test_gzip_and_whitespace(tmp_path):
    (tmp_path / "t.txt.gz").write_bytes(gzip.compress(b"# a list of two galaxies\n# id  r\na  17.5\nb -9999\n"))
    np.testing.assert_equal(columns.numbers(read_table(tmp_path / "t.txt.gz"), "r"), [17.5, np.nan])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"id,ra,dec\n", "no rows"),
        ("id,label\n1,Sérsic\n".encode("utf-16"), "not UTF-8"),
        (b"id,ra,ra\n1,2,3\n", "more than one column"),
        (b"id,ra,dec\n1,north,3\n", "row 1: 'north' is not a number"),
        (b"id,ra,dec\n1,20,120\n", "beyond"),
        (b"id,ra\n1,20\n", "no column for declination"),
        (b"id,ra,dec\n1,2,3\n2,3,4\n3,4,5,6\n", "Expected 3 fields"),
    ],
)
def test_a_bad_table_is_refused_by_name_and_cause(content, cause, tmp_path):
    (tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(FusionError, match=f"bad.csv.*{cause}"):
        columns.positions(read_table(tmp_path / "bad.csv"))


@given(st.lists(st.text('ab ,;"=+-@é1', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_text_survives_csv_and_is_never_a_formula(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    write_table(pd.DataFrame({"id": names, "split": "train"}), path)
    assert list(read_table(path)["id"]) == names
    assert not pd.read_csv(path, dtype=str)["id"].str.match(r"[=@]|[+-][^\d]").any()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "ecsv", "fits", "vot"])
def test_every_format_keeps_long_ids_and_missing_numbers(suffix, tmp_path):
    written = pd.DataFrame(
        {"id": ["1237649918432116905", "b"], "p_round smooth": [0.25, np.nan], "set": [["a", "b"], []]}
    )
    write_table(written, tmp_path / f"t.{suffix}", {"leakage": "clean"})
    table = read_table(tmp_path / f"t.{suffix}")
    assert list(columns.identifiers(table, "id")) == list(written["id"])
    np.testing.assert_equal(columns.numbers(table, columns.find_column(table, ["p_round smooth"])), [0.25, np.nan])


def test_an_unknown_output_extension_is_refused(tmp_path):
    with pytest.raises(FusionError, match="cannot tell the format"):
        write_table(pd.DataFrame({"id": ["a"]}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_real_catalogues(real_data):
    tables = {path.name: read_table(path) for path in (real_data / "tables").iterdir()}
    assert columns.identifiers(tables["skyserver-resaved.csv"], "objid")[0] == "1237649918432116905"
    assert columns.identifiers(tables["gz2-table5.fits.gz"], "objid")[0] == "8647474690312307154"
    assert columns.positions(tables["skyserver-table1.csv"])[0][0] == 182.9253
    assert len(tables["vizier-votable.xml"]) == 50
    with pytest.raises(FusionError, match="rounded by a spreadsheet"):
        columns.identifiers(tables["sdss-rounded-objids.csv"], "objid")
