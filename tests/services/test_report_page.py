import pytest
from playwright.sync_api import expect
from zoo_results import AWKWARD_TEXTS, built, failed, run, runs_full_of

from graphmill.planning.destinations import open_destination
from graphmill.reports.zoo import write_reports

pytestmark = pytest.mark.services

ZOO = run(
    built("m10.onnx", nodes_after=90),
    built("m9.onnx", nodes_after=1100),
    built("speech.onnx", status="up-to-date"),
    failed("z.onnx"),
)


@pytest.fixture
def address(tmp_path):
    def write(result, previous=None):
        write_reports(open_destination(str(tmp_path)), result, previous)
        return (tmp_path / "report.html").as_uri()

    return write


@pytest.fixture
def events(page):
    """Every request, dialog, error and complaint of the page."""
    seen = []
    page.on("request", lambda request: seen.append(request.url))
    page.on("dialog", lambda dialog: (seen.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: seen.append(error.message))
    page.on("console", lambda message: seen.append(message.text))
    return seen


def names(page):
    return page.locator(".models tbody:visible th")


def test_sorting_and_filtering(page, address, events):
    page.goto(url := address(ZOO))
    expect(names(page)).to_have_text(["z.onnx", "m10.onnx", "m9.onnx", "speech.onnx"])
    for column, order in (
        ("Nodes", ["m9", "speech", "m10", "z"]),
        ("Nodes", ["m10", "speech", "m9", "z"]),
        ("Model", ["m9", "m10", "speech", "z"]),
        ("Status", ["z", "m10", "m9", "speech"]),
    ):
        page.get_by_role("button", name=column).click()
        expect(names(page)).to_have_text([f"{name}.onnx" for name in order])

    page.get_by_label("Filter by status").select_option("verified")
    expect(names(page)).to_have_count(2)
    page.get_by_label("Filter by name").fill("M1")
    expect(names(page)).to_have_text(["m10.onnx"])
    expect(page.locator("#matches")).to_have_text("1 of 4")
    page.locator("#failures a").click()
    expect(page.locator(".details:visible")).to_contain_text("it is empty")
    assert events == [url]


def test_without_javascript(browser, address):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(address(ZOO))
        expect(page.locator("#controls")).to_be_hidden()
        expect(page.locator(".details:visible")).to_have_count(0)
        page.locator("summary", has_text="m9.onnx").click()
        expect(page.locator(".details:visible")).to_contain_text("gelu-fusion")
        page.locator("#failures a").click()
        expect(page.locator(".details:visible")).to_have_count(2)


@pytest.mark.parametrize("text", AWKWARD_TEXTS[:4])
def test_users_text_stays_text(page, address, events, text):
    page.goto(url := address(*runs_full_of(text)))
    expect(page.locator(".cause")).to_have_text(text)
    page.get_by_label("Filter by name").fill(text)
    expect(names(page)).to_have_text([f"{text}2", text])
    assert events == [url]


@pytest.mark.parametrize("width", [360, 1000])
def test_long_names_fit_a_narrow_screen(page, address, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(address(*runs_full_of("long" * 60)))
    for summary in page.locator("summary").all():
        summary.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
