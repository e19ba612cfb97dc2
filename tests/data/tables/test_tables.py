import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st

from fusion.data.errors import FusionError
from fusion.data.tables import columns
from fusion.data.tables.labels import read_labels
from fusion.data.tables.reading import as_frame, read_table
from fusion.data.tables.writing import write_table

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
    "sexagesimal with signs": CLEAN.replace("10.5,-1.25", "00h42m00s,−01°15′00″"),
    "sexagesimal with spaces": CLEAN.replace("10.5,-1.25", "00 41 60.0,-01 15 00"),
    "degree signs": CLEAN.replace("10.5,-1.25", "10.5°,-1.25°"),
    "hours": CLEAN.replace(",ra,", ",RA [h],").replace("10.5", "0.7").replace("359.75", "23.983333333"),
    "joined skyserver files": "#Table1\n" + CLEAN.replace("\n007", "\n#Table1\nid,label,ra,dec\n007"),
    "vizier": "#\n#RESOURCE=yCat\n\n"
    + CLEAN.replace("dec\n", "dec\n , ,deg,deg\n---,---,---,---\n").replace(",", "\t"),
    "fenced": "```csv\n" + CLEAN + "```",
    "no last line end": CLEAN.rstrip(),
    "quoted, between spaces": CLEAN.replace(",", "  ").replace("Round Smooth", '"Round Smooth"'),
    "title as wide as the header": "Galaxy sample, DR17, Smith, 2024\n" + CLEAN,
    "comment as wide as the header": "# Galaxy sample, DR17, Smith, 2024\n" + CLEAN,
    "vizier's description": "#Column\tRAJ2000\t(F10.6)\t[ucd]\n" * 4 + CLEAN.replace(",", "\t"),
    "separator after the rows only": CLEAN.replace("5\n", "5,\n"),
    "R": '"id" "label" "ra" "dec"\n"1" "1237649918432116905" "Round Smooth" 10.5 -1.25\n'
    '"2" "007" "Edge-on" 359.75 45.5\n',
    "joined with byte-order marks": "\ufeff" + CLEAN.replace("\n007", "\n\ufeffid,label,ra,dec\n007"),
    "joined commented headers": "#" + CLEAN.replace("\n007", "\n#id,label,ra,dec\n007"),
    "comments among the rows": CLEAN.replace("\n007", '\n#see "this, too\n# 5,Ring,1,2\n007'),
    "notes of several lines": CLEAN.replace("dec\n", 'dec,"my\nnote"\n')
    .replace("-1.25", '-1.25,"one\n# two, ""2"""')
    .replace("45.5", '45.5,tail 5"'),
    "markdown": CLEAN.replace("dec\n", "dec\n:--,:-:,--:,---\n").replace(",", "|"),
    "joined, the first header in a comment": "# " + CLEAN.replace("\n007", "\nid,label,ra,dec\n007"),
    "psql": CLEAN.replace(",", " | ").replace("dec\n", "dec\n----+-------+----+-----\n") + "(2 rows)\n",
    "units in a comment": "# id label ra dec\n# - - h deg\n"
    '1237649918432116905 "Round Smooth" 0.7 -1.25\n007 Edge-on 23.983333333 45.5\n',
    "title with usual names": "Galaxies by id and class\n" + CLEAN,
    "sexagesimal degrees": CLEAN.replace(",ra,", ",RA [deg],").replace("10.5", "10d30m00s"),
    "pandas join": CLEAN.replace("ra,dec", "ra_x,dec_x,ra_y,dec_y")
    .replace("-1.25", "-1.25,10.5001,-1.25")
    .replace("359.75", ",,359.75"),
    "topcat join": CLEAN.replace("ra,dec", "ra_1,dec,RA_2").replace("25\n", "25,10.5\n").replace("45.5", "45.5,-0.25"),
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
        (b"id,ra,dec\n1,2,3\n2,3,4\n3,4,5,6\n", "line 4 .* has 4 cells for 3 columns"),
        (b"#Table1\nid,ra,dec\n1,2,3\n# note\n2,3,4\n3,4,5,6\n", "line 6 .* has 4 cells for 3 columns"),
        (b"id,ra,dec,label\n1,2,3,a\n2,3,4,b\n3,4,5", "line 4 .* has 3 cells for 4 columns"),
        (b"id,ra,dec,z\n1,20,-1,0.08\n2,12.5,0.05\n3,20,12,0.1\n", "line 3 .* has 3 cells for 4 columns"),
        (b"id,ra,dec,z\n2,12.5,0.05\n3,20,12,0.1\n", "line 2 .* has 3 cells for 4 columns"),
        (b"id,ra,dec,z,\n1,20,-1,0.08,\n2,12.5,0.05,\n", "line 3 .* has 4 cells for 5 columns"),
        (b"id,RA [deg],Dec [deg]\n1,12:11:52.8,-01:13:10\n", "looks like hours, and the header says degrees"),
        (b"id,ra\n1,2\n\nid,ra,dec\n2,3,4\n", "line 4 .* has 3 cells for 2 columns"),
        (b"id,RAdeg,DEdeg\n1,12 11 52.8,-01 13 10\n", "looks like hours, and the header says degrees"),
        (b"id,ra_x,dec_x,ra_y,dec_y\n1,10,5,10.1,5\n", "'ra_x', 'ra_y' could each be the ra"),
        (b"id;ra;dec\n1;1,250;2\n2;1.5;3\n", "'1,250' is not a number"),
        (b"id label ra dec\n1 a 10 5\n2  11 6\n3 c 12 7\n", "line 3 .* has 3 cells for 4 columns"),
        (b"id label ra dec \n1 a 10 5 \n2  11 6 \n3 c 12 7 \n", "line 3 .* has 3 cells for 4 columns"),
        (b'id,ra,dec,note\n1,2,3,"ring\n2,3,4,\n3,4,5,tail 5"\n4,5,6,\n', "line 2 opens a double quote"),
        (b'id,ra,dec,note\n1,2,3,ok\n2,3,4,"\n3,4,5,"\n4,5,6,ok\n', "line 3 opens a double quote"),
        (b'id,size,ra,dec,note\n1,5",2,3,"ring\n2,6",3,4,\n', "line 2 opens a double quote"),
        (b"id,ra,dec\n1,2,3\n#2,3,4\n", "line 3 starts with '#'"),
        (b"id,ra,dec\n1,2,3,4\n2,3,4,5\n", "line 2 .* has 4 cells for 3 columns"),
        (b"id,ra (mine),ra (theirs),dec\n1,2,3,4\n", "could each be the ra"),
        (b"id,ra,dec\n1,2,3\nid,dec,ra\n2,3,4\n", "in another order"),
        (b"id,ra,dec\n1,150:30:00,3\n", "row 1: '150:30:00' is not hours:minutes:seconds"),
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


LONG_IDS = [1237649918432116905, 1237658614131982447]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.fits", "t.ecsv", "t.vot", "t.tbl"])
@pytest.mark.parametrize("packed", [False, True])
def test_long_ids_stay_exact_beside_a_blank(name, packed, tmp_path):
    path, table = tmp_path / name, Table({"objid": MaskedColumn([*LONG_IDS, 0], mask=[0, 0, 1]), "r": [1.5, 2.5, 3.5]})
    if name == "t.parquet":
        table.to_pandas().to_parquet(path)
    else:
        table.write(path, format={"t.vot": "votable", "t.tbl": "ascii.ipac"}.get(name))
    if packed:
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    assert list(columns.identifiers(read_table(path), "objid")) == [*map(str, LONG_IDS), ""]


@pytest.mark.parametrize(
    "ids",
    [
        ["1.2376E+018", "1.2376E+018"],
        ["1.23764991843211699E18", "7"],
        ["1237649918432110000", "1237658614131980000"],
        [f"{float(each):.1f}" for each in LONG_IDS],
        ["1237649918432110000", "1237658614131980000", "1237658614131990000", "1237658614131982447"],
        [f"{LONG_IDS[0] + 65536 * field:.0f}" for field in range(4)],
        np.array([2**53 + 1, np.nan]),
        np.array([20242667, 1], np.float32),
    ],
)
def test_ids_that_lost_digits_are_refused(ids):
    with pytest.raises(FusionError, match=r"rounded.*row 1"):
        columns.identifiers(pd.DataFrame({"id": ids}), "id")


def test_ids_that_only_look_like_numbers_are_kept():
    ids = ["1e5", "0012", "1237649918432110000", "1237658614131982447", "1.5"]
    assert list(columns.identifiers(pd.DataFrame({"id": ids}), "id")) == ids
    assert list(columns.identifiers(pd.DataFrame({"id": [20242667.0, np.nan]}), "id")) == ["20242667", ""]


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv", "t.vot", "t.parquet"])
def test_positions_follow_the_units_that_the_file_records(name, tmp_path):
    table = Table({"ra": [np.pi], "dec": [-np.pi / 4]}, units={"ra": "rad", "dec": "rad"})
    table.write(tmp_path / name, format="votable" if name == "t.vot" else None)
    np.testing.assert_allclose(columns.positions(read_table(tmp_path / name)), [[180], [-45]])


def test_a_votable_column_goes_by_its_name_and_not_its_xml_id(tmp_path):
    Table({"ra": [10.0], "dec": [20.0]}).write(path := tmp_path / "t.xml", format="votable")
    path.write_text(path.read_text().replace('ID="ra"', 'ID="col_0"').replace('ID="dec"', 'ID="col_1"'))
    np.testing.assert_equal(columns.positions(read_table(path)), ([10], [20]))


def test_parquet_as_pandas_saves_it(tmp_path):
    table = pd.DataFrame({"id": ["a", "b"], "field": [1, 2], "label": [b"S0", b"Sb"]}).set_index(["id", "field"])
    table.to_parquet(tmp_path / "t.parquet.gz", compression="gzip")
    assert read_table(tmp_path / "t.parquet.gz").to_numpy().tolist() == [["a", 1, "S0"], ["b", 2, "Sb"]]


def test_one_column_of_names_with_spaces(tmp_path):
    (tmp_path / "t.csv").write_text("file\nMy Images/a.png\nMy Images/b.png\n")
    assert list(read_table(tmp_path / "t.csv")["file"]) == ["My Images/a.png", "My Images/b.png"]


@pytest.mark.parametrize("name", ["t.csv.gz", "t.fits", "t.fits.gz", "t.parquet", "t.vot"])
def test_half_a_file_is_refused(name, tmp_path):
    whole = tmp_path / name.removesuffix(".gz")
    write_table(pd.DataFrame({"id": np.random.default_rng(0).integers(10**9, size=3000)}), whole)
    content = gzip.compress(whole.read_bytes()) if name.endswith(".gz") else whole.read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(FusionError, match=f"{name}: cannot be read"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["t.ecsv", "t.fits", "t.parquet", None])
def test_a_skycoord_gives_icrs_positions_and_a_time_does_no_harm(name, tmp_path):
    where = SkyCoord([10, 200], [-5, 60], unit="deg").galactic
    table = Table({"id": ["a", "b"], "coord": where, "seen": Time([50000, 50001], format="mjd")})
    if name:
        table.write(tmp_path / name)
    frame = read_table(tmp_path / name) if name else as_frame(table)
    np.testing.assert_allclose(columns.positions(frame), [[10, 200], [-5, 60]])


@pytest.mark.parametrize("kind", [Table, QTable])
def test_a_table_in_memory_keeps_its_masks_and_units_and_is_not_changed(kind):
    ra = MaskedColumn([np.pi, 1], mask=[0, 1], unit="rad")
    table = kind({"id": [b"a", b"b"], "ra": ra, "dec": [1.0, 2.0], "mag": [[1, 2], [3, 4]]})
    frame = as_frame(table)
    assert (list(frame["id"]), list(frame["mag_1"])) == (["a", "b"], [2, 4])
    np.testing.assert_allclose(columns.positions(frame), [[180, np.nan], [1, np.nan]])
    assert (table.colnames, table["id"].dtype.kind) == (["id", "ra", "dec", "mag"], "S")
    with pytest.raises(FusionError, match="DataFrame or an astropy Table; got dict"):
        as_frame({"id": [1]})


def test_masked_cells_in_astropy_parquet_are_blank(tmp_path):
    masked = {"label": MaskedColumn(["a", "0"], mask=[0, 1]), "objid": MaskedColumn(LONG_IDS, mask=[0, 1])}
    Table(masked).write(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert list(read_labels(table, "label")) == ["a", ""]
    assert list(columns.identifiers(table, "objid")) == [str(LONG_IDS[0]), ""]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (",file\n0,a.png\n1,b.png\n", [["a.png"], ["b.png"]]),
        ("Galaxy sample, 2024\nfile,label\na.png,x\n", [["a.png", "x"]]),
        ('id file label\n1 a.png x\n2 b.png ""\n', [["1", "a.png", "x"], ["2", "b.png", ""]]),
        ("label,id\n#N/A,1\nx,2\n", [["#N/A", "1"], ["x", "2"]]),
        ("id,label\n#1,x\n#2,y\n", [["#1", "x"], ["#2", "y"]]),
        ("file,label\na.png,x\nb.png,name\n", [["a.png", "x"], ["b.png", "name"]]),
    ],
)
def test_narrow_tables_keep_their_rows(text, rows, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert read_table(tmp_path / "t.csv").to_numpy().tolist() == rows


def test_ids_that_look_like_comments_survive_csv(tmp_path):
    write_table(pd.DataFrame({"id": ["#1", "# 2", "3"], "p": [0.5, np.nan, 1], "split": "val"}), tmp_path / "t.csv")
    assert list(read_table(tmp_path / "t.csv")["id"]) == ["#1", "# 2", "3"]


@pytest.mark.parametrize(
    ("names", "spellings", "meant"),
    [
        (["RA (B1950)", "RA (J2000)"], columns.RA_NAMES, "RA (J2000)"),
        (["ra (err)", "RAJ2000"], columns.RA_NAMES, "RAJ2000"),
        (["RA (deg)", "RA (h:m:s)"], columns.RA_NAMES, "RA (deg)"),
        (["Redshift (error)", "Redshift (phot)", "Redshift (spec)"], columns.REDSHIFT_NAMES, "Redshift (spec)"),
        (["Redshift (error)"], columns.REDSHIFT_NAMES, None),
        (["class", "Label (by eye)"], ["label", "class"], "Label (by eye)"),
    ],
)
def test_brackets_can_mark_another_quantity(names, spellings, meant):
    assert columns.find_column(pd.DataFrame(columns=names), spellings) == meant


def test_labels_that_are_numbers_are_read_by_value():
    read = {"-99,0": "", "-99.000000": "", "−999": "", "-9.9e+01": "", "Unlabelled": "", "UNLABELED": ""}
    read |= {"1,0": "1", "1": "1", "1.00": "1", "-1.0": "-1", "1.10": "1.10", "1.1": "1.1", "01": "01", "1e5": "1e5"}
    assert list(read_labels(pd.DataFrame({"label": list(read)}), "label")) == list(read.values())
    with pytest.raises(FusionError, match="row 2: '#REF!' is a spreadsheet's error"):
        read_labels(pd.DataFrame({"label": ["a", "#REF!"]}), "label")


@pytest.mark.parametrize(
    "ids",
    [
        [plate << 50 | fibre << 38 | 2024 << 24 | 26 << 10 for plate in (522, 1099) for fibre in range(1, 641)],
        [(4397 << 48) + (number << 7) for number in range(2000)],
        [LONG_IDS[0] + number for number in range(2000)],
        [10**15 + 2 * number for number in range(2000)],
    ],
    ids=["specobjid", "gaia", "objid", "even"],
)
def test_ids_that_end_in_zeros_by_design_or_chance_are_kept(ids):
    assert list(columns.identifiers(pd.DataFrame({"id": ids}), "id")) == list(map(str, ids))


def test_a_second_fits_table_is_refused_if_it_holds_more_of_the_catalogue(tmp_path):
    first, notes = (fits.table_to_hdu(Table(each)) for each in ({"id": [1], "ra": [2.0]}, {"key": ["a"]}))
    fits.HDUList([fits.PrimaryHDU(), first, notes]).writeto(tmp_path / "one.fits")
    fits.HDUList([fits.PrimaryHDU(), first, first.copy()]).writeto(tmp_path / "two.fits")
    assert list(read_table(tmp_path / "one.fits")) == ["id", "ra"]
    with pytest.raises(FusionError, match=r"two\.fits.*several tables"):
        read_table(tmp_path / "two.fits")


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_ecsv_ids_that_look_like_comments_are_rows(delimiter, tmp_path):
    Table({"id": ["#1", "2", "#3 b"], "r": [1.5, 2, 3]}).write(path := tmp_path / "t.ecsv", delimiter=delimiter)
    path.write_text(path.read_text() + "# a remark\n")
    assert list(read_table(path)["id"]) == ["#1", "2", "#3 b"]


def test_astropy_reads_every_id_of_the_ecsv_that_is_written(tmp_path):
    ids = ["#1", "#", "# 2", "#a,b", '#"', "4"]
    write_table(pd.DataFrame({"id": ids, "p": 0.5}), tmp_path / "t.ecsv", {"leakage": "clean"})
    assert list(Table.read(tmp_path / "t.ecsv")["id"]) == list(read_table(tmp_path / "t.ecsv")["id"]) == ids


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_reads_as_its_sheet_of_galaxies(tmp_path):
    rows = [["My sample"], [], ["id", "label", "ra", "dec"], ["#7", "E", 10.5, -1.25], [], [12, None, 359.75, 45]]
    table = read_table(workbook(tmp_path / "t.xlsx", [["Notes"], ["Labelled in May"]], rows))
    assert table.to_numpy().tolist() == [["#7", "E", "10.5", "-1.25"], ["12", "", "359.75", "45"]]
    with pytest.raises(FusionError, match=r"two\.xlsx.*several tables"):
        read_table(workbook(tmp_path / "two.xlsx", rows, rows))


def test_long_ids_in_a_workbook_are_exact_as_text_and_refused_as_numbers(tmp_path):
    table = read_table(workbook(tmp_path / "t.xlsx", [["text", "id"], [str(LONG_IDS[0]), LONG_IDS[0]]]))
    assert list(columns.identifiers(table, "text")) == [str(LONG_IDS[0])]
    with pytest.raises(FusionError, match="rounded by a spreadsheet"):
        columns.identifiers(table, "id")


@pytest.mark.parametrize("content", [b"id,ra\n1,2\n", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_workbook_is_refused(content, tmp_path):
    (tmp_path / "t.xlsx").write_bytes(content)
    with pytest.raises(FusionError, match=r"t\.xlsx: cannot be read"):
        read_table(tmp_path / "t.xlsx")


MRT = """Title: A paper
==========
Byte-by-byte Description of file: paper.txt
----------
   Bytes Format Units  Label Explanations
----------
   1-  2 I2     h      RAh   Hour of Right Ascension
   4-  5 I2     min    RAm   Minute of Right Ascension
   7- 10 F4.1   s      RAs   Second of Right Ascension
      12 A1     ---    DE-   Sign of the Declination
  13- 14 I2     deg    DEd   Degree of Declination
  16- 17 I2     arcmin DEm   Arcminute of Declination
  19- 20 I2     arcsec DEs   Arcsecond of Declination
  22- 25 F4.1   mag    r     Magnitude
----------
10 01 00.0 -00 30 00 17.5
01 00 00.0  02 15 00 18.0
"""


@pytest.mark.parametrize("name", ["se.cat", "ldac.fits", "ldac.cat", "paper.mrt", "paper.txt", "ecsv.csv"])
def test_sextractor_and_journal_tables(name, tmp_path):
    path, table = tmp_path / name, Table({"ALPHA_J2000": [150.25, 15], "DELTA_J2000": [-0.5, 2.25], "r": [17.5, 18]})
    if name == "se.cat":
        header = "#   1 ALPHA_J2000 Right ascension [deg]\n#   2 DELTA_J2000 Declination [deg]\n#   3 FLUX_APER Flux\n"
        path.write_text(header + "#   5 r Magnitude [mag]\n 150.25 -0.5 1 2 17.5\n 15.0 +2.25 3 4 18.0\n")
    elif name.startswith("ldac"):
        head = fits.BinTableHDU(Table({"Field Header Card": ["SIMPLE"]}), name="LDAC_IMHEAD")
        fits.HDUList([fits.PrimaryHDU(), head, fits.BinTableHDU(table, name="LDAC_OBJECTS")]).writeto(path)
    elif name == "paper.txt":
        path.write_text(MRT)
    else:
        table.write(path, format="ascii.mrt" if name == "paper.mrt" else "ascii.ecsv")
    read = read_table(path)
    np.testing.assert_allclose(columns.positions(read), [[150.25, 15], [-0.5, 2.25]])
    np.testing.assert_equal(columns.numbers(read, "r"), [17.5, 18])
