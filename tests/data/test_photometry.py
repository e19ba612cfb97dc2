import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import Planck18
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import fusion
from fusion.data.photometry import COLOURS, absolute_magnitude, match_colours, read_photometry
from fusion.data.sources.source import in_memory

CATALOGUE = pd.DataFrame(
    {"id": list("abcd"), "ra": [0.0001, 10, 20, 30], "dec": 0.0, "redshift": [0.1, np.nan, 4e-5, 0.1]}
)


def colours(**photometry):
    return match_colours(in_memory(CATALOGUE), pd.DataFrame(photometry))


@given(st.floats(0.002, 10))
def test_absolute_magnitudes_agree_with_astropy(redshift):
    assert absolute_magnitude(17.0, np.array(redshift)) == pytest.approx(
        17 - Planck18.distmod(redshift).value, abs=2e-4
    )


def test_a_useless_redshift_costs_only_mr_and_rows_match_by_position():
    found = colours(ra=[20, 359.9999, 10, 30.01], dec=0.0, u=19.5, g=[17.1, 17.2, 17.3, 17.4], r=17.0)
    np.testing.assert_allclose(found.table["g_r"], [0.2, 0.3, 0.1, np.nan])
    assert found.table["abs_mag_r"].notna().tolist() == [True, False, False, False]
    assert (found.matched, found.table["separation_arcsec"][0]) == (3, pytest.approx(0.72))


def test_sentinels_and_absurd_values_cost_only_what_they_touch():
    table = colours(id=list("abcd"), umag=[-9999, 11, 19, 19], gmag=[18, 18, 99, 18], rmag=[17, 17, 17, -99]).table
    assert table[["g_r", "u_r"]].notna().to_numpy().tolist() == [[1, 0], [1, 0], [0, 1], [0, 0]]


def test_dereddened_magnitudes_are_preferred_and_recorded():
    plain = {"id": ["a"], "g": 18.0, "r": 17.0}
    for extra in ({"dered_g": 17.7, "dered_r": 16.8}, {"extinction_g": 0.3, "extinction_r": 0.2}):
        found = colours(**plain, **extra)
        assert (found.table["g_r"][0], found.conventions["extinction"]) == (pytest.approx(0.9), "dereddened")
    assert colours(**plain).conventions["extinction"] == "not corrected"


@pytest.mark.parametrize(
    ("photometry", "cause"),
    [
        ({"id": ["x"], "r": 17.0}, "no row matches"),
        ({"id": ["a", "a"], "r": [17.0, 18.0]}, "disagree"),
        ({"id": ["a"], "flux": 1.0}, "no r-band"),
        ({"id": list("abcdefghij"), "r": np.linspace(-22, -18, 10)}, "'r' does not hold apparent magnitudes"),
        ({"id": list("abcdefghij"), "g": np.linspace(40, 400, 10), "r": 17.0}, "'g' does not hold apparent"),
        ({"id": list("abcdefghij"), "g": np.linspace(6, 12, 10), "r": 19.5}, "'g' does not hold.*median g−r"),
        ({"id": ["a"], **dict.fromkeys(["Umag", "Bmag", "Vmag", "Rmag", "Imag"], 17.0)}, "Johnson's"),
        ({"id": ["a"], **dict.fromkeys("ubvri", 17.0)}, "Johnson's"),
        ({"id": ["a"], **dict.fromkeys("GBVR", 17.0)}, "Johnson's"),
        ({"r": [17.0]}, "needs an 'id' column"),
    ],
)
def test_unusable_photometry_is_refused(photometry, cause):
    with pytest.raises(fusion.FusionError, match=cause):
        colours(**photometry)


def test_real_photometry(real_data, tmp_path):
    folder = real_data / "galaxy10-1000"
    table = fusion.add_colours(folder / "catalogue.csv", tmp_path, photometry=folder / "sdss.csv").table.set_index("id")
    assert table[list(COLOURS)].notna().all(axis=1).sum() > 955
    assert table.loc["10018", list(COLOURS)].notna().tolist() == [True, True, False]
    assert table["u_r"].min() > 0


def test_sdss_bands_are_not_confused_with_others_of_like_name():
    found = colours(id=["a"], Gmag=15.0, rMag=-20.0, gmag=17.8, rmag=17.0)
    assert found.table["g_r"][0] == pytest.approx(0.8)
    assert np.isnan(colours(id=["a"], Gmag=17.5, rmag=17.0).table["g_r"][0])
    assert colours(id=["a"], _r=6.0, g=17.8, R=17.0).table["mag_r"][0] == 17


@pytest.mark.parametrize(
    ("names", "g_r", "kind"),
    [
        ({}, 0.5, "model"),
        ({"r": "petroMag_r"}, 0.7, "petrosian"),
        ({"g": "petroMag_g"}, 0.7, "petrosian"),
        ({"g": "AUTO_G", "r": "AUTO_R"}, 0.9, "AUTO_R"),
        ({"r": "AUTO_R"}, np.nan, "AUTO_R"),
    ],
)
def test_named_bands_bring_their_type_and_are_not_mixed_with_another(names, g_r, kind):
    magnitudes = {"modelMag_g": 17.5, "modelMag_r": 17.0, "petroMag_g": 17.8, "petroMag_r": 17.1}
    magnitudes |= {"AUTO_G": 18.1, "AUTO_R": 17.2}
    found = match_colours(in_memory(CATALOGUE), read_photometry(pd.DataFrame({"id": ["a"], **magnitudes}), names))
    np.testing.assert_allclose(found.table["g_r"][0], g_r)
    assert found.conventions["magnitude_type"] == kind


def test_z_is_a_redshift_only_when_named_and_the_named_id_is_the_one_used():
    source = in_memory(pd.DataFrame({"id": ["a", "b"]}))
    table = pd.DataFrame({"id": ["b", "a"], "key": ["a", "c"], "r": [17.0, 18.0], "z": 0.1})
    assert match_colours(source, table).table["abs_mag_r"].isna().all()
    named = match_colours(source, read_photometry(table, {"id": "key", "redshift": "z"})).table
    np.testing.assert_allclose(named["abs_mag_r"], [17 - 38.39, np.nan], atol=0.01)


def test_bands_that_share_a_fits_column_can_be_named(tmp_path):
    Table({"ID": ["a"], "MODELMAG": [[19.5, 17.8, 17.0, 16.6, 16.3]]}).write(tmp_path / "p.fits")
    table = read_photometry(tmp_path / "p.fits", {band: f"MODELMAG_{n}" for n, band in enumerate("ugr")})
    np.testing.assert_allclose(
        match_colours(in_memory(CATALOGUE), table).table.loc[0, ["g_r", "u_r"]].tolist(), [0.8, 2.5]
    )


def test_an_astropy_table_serves_as_photometry():
    table = Table({"id": [b"a"], "g": [17.8], "r": [17.0]})
    assert match_colours(in_memory(CATALOGUE), table).table["g_r"][0] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("photometry", "meant"),
    [
        ("Umag Rmag u g r", "u g r"),
        ("Umag Gmag Rmag g r", "g r"),
        ("u G r", "u r"),
        ("Bmag Vmag gmag rmag", "gmag rmag"),
        ("l b u g r", "u g r"),
        ("U G R", "U G R"),
        ("UMAG GMAG RMAG r", "UMAG GMAG RMAG"),
        ("Mag_G Mag_R", "Mag_G Mag_R"),
        ("dered_g dered_r modelMag_u modelMag_g modelMag_r", "modelMag_u modelMag_g modelMag_r"),
        ("r(arcsec) g(mag) r(mag)", "g(mag) r(mag)"),
        ("r(arcsec) g(model) r(model)", "g(model) r(model)"),
    ],
)
def test_the_bands_are_of_one_system_and_as_many_as_the_table_has(photometry, meant):
    found = colours(id=["a"], **dict.fromkeys(photometry.split(), 17.0))
    assert list(found.conventions["columns"].values()) == meant.split()


def test_extinction_is_subtracted_from_every_band_or_none():
    found = colours(id=["a"], u=19.5, g=18.0, r=17.0, extinction_g=0.3, extinction_r=0.2)
    assert (found.table["g_r"][0], found.conventions["extinction"]) == (1, "not corrected")


def test_ids_that_went_through_a_float_do_not_match_a_neighbour():
    exact = [str(2**55 + number) for number in (-1, 0, 1)]

    def matched(ours, theirs):
        source = in_memory(pd.DataFrame({"id": ours}))
        return match_colours(source, pd.DataFrame({"id": theirs, "r": 17.0})).table["matched"].tolist()

    assert matched(exact, exact[1:]) == [False, True, True]
    for ours, theirs in ((exact, exact[1:2]), (exact[1:2], exact)):
        with pytest.raises(fusion.FusionError, match="stored as floats"):
            matched(ours, theirs)
