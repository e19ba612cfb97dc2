"""The page in Chromium, used by its keys."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import fusion

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
expect.set_options(timeout=60_000)
MARKUP = "<b onmouseover=alert(1)>rest</b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield launched
        launched.close()


@pytest.fixture
def new_tab(browser, client):
    """Open the page. A test fails if a script does, or if the page asks anything of another server."""
    faults = []
    with browser.new_context(viewport={"width": 1366, "height": 680}, reduced_motion="reduce") as context:
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda asked: client.base in asked.url or faults.append(asked.url))

        def start():
            page = context.new_page()
            page.goto(client.url)
            return settled(page)

        yield start
    assert faults == []


def settled(page):
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".tile.loading")).to_have_count(0)
    return page


def enter(page, key, text):
    page.keyboard.press(key)
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")
    settled(page)


def press_and_save(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#saved")).to_have_text("✓ All labels saved")


def selected(page):
    return page.locator("[aria-selected=true]:not(.loading) .id").text_content()


def labels(workdir):
    return fusion.export_labels(workdir).set_index("id")["label"].to_dict()


def test_from_no_labels_to_an_export(new_tab, workdir, truth):
    page, examples = new_tab(), truth.index[[0, 4]]
    expect(page.locator("#progress")).to_contain_text("No labels yet")
    for count, name in enumerate(("ring", MARKUP), 1):
        enter(page, "n", name)
        expect(page.locator("#classes li")).to_have_count(count)
    enter(page, "/", "onerror 007")
    expect(page.locator(".id")).to_have_text(list(examples))
    press_and_save(page, "Shift+Digit1")
    assert labels(workdir) == dict.fromkeys(examples, "ring")

    page.keyboard.press("l")
    assert truth[selected(settled(page))] == "ring"
    page.get_by_role("button", name="Label next").click()
    given, first_screen = dict.fromkeys(examples, "ring"), settled(page).locator(".tile").count()
    for _ in range(13):
        name = selected(page)
        given[name] = "ring" if truth[name] == "ring" else MARKUP
        press_and_save(page, "1" if truth[name] == "ring" else "2")
    expect(page.locator(".tile").nth(first_screen)).to_be_attached()
    assert labels(workdir) == given
    press_and_save(page, "u")
    assert (selected(page), labels(workdir)) == (given.popitem()[0], given)
    drawn, rings = (fusion.export_labels(workdir)["chosen"] == "random").sum(), [*given.values()].count("ring")
    assert drawn > 0
    expect(page.locator("#progress")).to_contain_text(f"14 labels, {drawn} drawn at random")
    expect(page.locator("#progress")).to_contain_text(f"ring: {rings} found")
    expect(page.locator("#classes .clip")).to_have_text(["ring", MARKUP])

    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_contain_text("1237648720693755918")
    assert page.locator("#detail-sky").get_attribute("href").startswith("https://www.legacysurvey.org/viewer?ra=")
    page.keyboard.press("Escape")
    expect(page.locator("#map-state")).to_be_hidden()
    page.locator("canvas").click()
    expect(page.get_by_role("button", name="On the map")).to_have_attribute("aria-current", "true")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export labels").click()
    assert len(pd.read_csv(download.value.path())) == len(given)
    assert page.locator("[onerror], [onmouseover]").count() == 0
    assert page.context.cookies() == []


def test_two_tabs_undo_their_own_labels_and_a_lost_connection_loses_none(new_tab, client, workdir):
    client.ask("classes", {"name": "ring"})
    one, two = new_tab(), new_tab()
    press_and_save(one, "1")
    expect(two.locator(".badge").first).to_have_text("ring")
    two.keyboard.press("ArrowRight")
    second = selected(two)
    press_and_save(two, "1")
    press_and_save(one, "u")
    assert labels(workdir) == {second: "ring"}

    two.route("**/api/labels", lambda route: route.abort())
    third = selected(two)
    two.keyboard.press("1")
    expect(two.get_by_role("alert")).to_contain_text("not saved")
    expect(two.locator(".unsaved .id")).to_have_text([third])
    assert third not in labels(workdir)
    two.unroute("**/api/labels")
    two.get_by_role("button", name="Try again").click()
    press_and_save(two)
    assert labels(workdir) == {second: "ring", third: "ring"}
