"""The review page, in Chromium."""

import shutil
from dataclasses import replace
from urllib.parse import unquote

import pytest
from msgspec import structs
from playwright.sync_api import sync_playwright

from ccnf_torch import rank

from ..helpers import read_csv

HTML_INJECTION_NAME = "<img src=x onerror=alert(1)> #%&'\"é.jpg"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    """Yield a function that opens an HTML file. Script errors and failed requests fail the test."""
    context = browser.new_context(offline=True)
    errors = []

    def load_page(path):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("requestfailed", lambda request: errors.append(request.url))
        page.goto(path.as_uri())
        return page

    yield load_page
    context.close()
    assert errors == []


@pytest.fixture
def page(photo_directory, ccnf, open_page):
    assert ccnf("rank", photo_directory, "--html", photo_directory / "album.html")[0] == 0
    return open_page(photo_directory / "album.html")


def get_kept_stems(page):
    return "".join(
        name[0] for name in page.locator("#cards .card:not(.dropped) a").all_text_contents()
    )


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_mouse_changes_persist_after_reload_and_are_applied(page, photo_directory, ccnf, tmp_path):
    assert get_kept_stems(page) == "bfe"
    page.locator("#cards .picture").first.click()
    assert page.locator("#people section").count() == 2
    page.locator("#people section .face").nth(2).click()
    page.click("#close")
    page.locator("#cards .toggle").nth(1).click()
    page.reload()
    assert get_kept_stems(page) == "ce" and "2 changed" in page.inner_text("#summary")

    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "picks.json")
    moved_directory = photo_directory.rename(tmp_path / "moved")
    rows = read_csv(
        ccnf("rank", moved_directory, "--picks", tmp_path / "picks.json", "--top", 9)[1]
    )
    assert [(row["image"][-5], row["reason"]) for row in rows] == [
        ("c", "your pick"),
        ("e", "only good frame"),
    ]
    status, _, error = ccnf("rank", moved_directory / "a.jpg", "--picks", tmp_path / "picks.json")
    assert status == 1 and "names none of these photos" in error


def test_picks_change_by_keyboard_and_can_be_undone(page):
    press_keys(
        page, "ArrowRight", "Enter", "ArrowLeft", "ArrowDown", "x", "ArrowDown", "1", "Escape"
    )
    assert get_kept_stems(page) == "ad"
    page.wait_for_function("document.activeElement.className === 'picture'")
    press_keys(page, "ArrowLeft", "x")
    assert get_kept_stems(page) == "afd"
    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#reset")
    page.reload()
    assert get_kept_stems(page) == "bfe"


def test_page_sorts_by_time_and_fits_narrow_viewport(page):
    page.select_option("#order", "time")
    assert get_kept_stems(page) == "bef"
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.locator("#cards .picture").first.click()
    assert page.evaluate("dialog.scrollWidth <= dialog.clientWidth")


def test_shut_eyes_are_marked(photo_directory, open_page):
    album = rank(photo_directory).top(1)
    first, *others = album.moments[0]
    faces = [structs.replace(first.frame.faces[0], is_shut=True), *first.frame.faces[1:]]
    first = replace(first, frame=structs.replace(first.frame, faces=faces))
    replace(album, moments=[[first, *others]]).write_html(photo_directory / "album.html")
    page = open_page(photo_directory / "album.html")
    page.click("#cards .picture")
    is_marked = ["eyes shut" in text for text in page.locator("#people .face").all_text_contents()]
    assert is_marked == [True] + [False] * 5


def test_file_names_are_escaped_and_parent_directories_are_omitted(
    photo_directory, ccnf, open_page, tmp_path
):
    (photo_directory / "f.jpg").rename(photo_directory / HTML_INJECTION_NAME)
    (photo_directory / "<").mkdir()
    (photo_directory / "e.jpg").rename(photo_directory / "</script>.jpg")
    (photo_directory / f"<b>{HTML_INJECTION_NAME}").write_text("damaged")
    ccnf("rank", photo_directory, "--html", photo_directory / "album.html")
    assert tmp_path.name not in (photo_directory / "album.html").read_text()
    page = open_page(photo_directory / "album.html")
    links = page.eval_on_selector_all("#cards a", "all => all.map(a => [a.textContent, a.href])")
    assert [name for name, _ in links] == ["b.jpg", HTML_INJECTION_NAME, "</script>.jpg"]
    assert [unquote(link) for _, link in links] == [
        f"file://{photo_directory}/{name}" for name, _ in links
    ]
    assert page.inner_text("#failed").startswith(f"<b>{HTML_INJECTION_NAME}: ")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [600] * 3
