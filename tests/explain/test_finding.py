"""Finding one's way through the built site, in real Chromium, from file://."""

import io
import shutil

import pytest
from conftest import missing

pytestmark = pytest.mark.heavy

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
FIRST = {
    "max_step": "manual-machines.html#row.max_step",
    "Agent.learn": "api.html#steersman.Agent.learn",
    "agent.learn()": "api.html#steersman.Agent.learn",
    "Rainbow": "rainbow.html",
    "rainb": "rainbow.html",
    "per-naf2": "per-naf2.html",
    "MachineEnv": "api.html#steersman.machine.MachineEnv",
    "high": "manual-machines.html#row.low",
    "compile cache": "manual-training.html#the-compile-cache",
    "warm start": "manual-training.html#warm-starts",
    "guard": "manual-machines.html#the-guard",
    "tango": "manual-control-systems.html#tango",
    "changelog": "manual-changelog.html",
}


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is not installed")
    if (chromium := shutil.which("chromium")) is None:
        missing("chromium is not on the PATH; Debian's package of that name has it")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(site, browser):
    """Opens a page. The test fails if a script fails or a page asks for anything but a file."""
    pages, faults = [], []

    def visit(address, width=1280, **settings):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 844}, offline=True, **settings))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.goto(f"{site.as_uri()}/{address}")
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


def search(page, query):
    page.get_by_role("searchbox").fill(query)
    page.locator(".results p", has_text=f"“{query}”").wait_for()
    return page.locator(".results a")


def on_screen(locator):
    return locator.is_visible() and 0 <= round(locator.bounding_box()["y"]) < 844


def test_the_first_result_is_the_place_that_defines_the_query(visit):
    page = visit("dqn.html")
    assert {query: search(page, query).first.get_attribute("href") for query in FIRST} == FIRST


def test_every_result_leads_somewhere(visit, site):
    page = visit("index.html")
    search(page, "dqn")
    texts = {path.name: path.read_text("utf-8") for path in site.glob("*.html")}
    for address in page.evaluate("searchIndex.map(record => record[0])"):
        name, _, anchor = address.partition("#")
        assert (f'id="{anchor}"' if anchor else "<h1") in texts[name], address


def test_the_keyboard_searches_even_before_the_index_has_loaded(visit):
    page = visit("index.html")
    page.keyboard.type("/max_step\n")
    page.wait_for_url("**/manual-machines.html#*")
    assert "The largest change in one write" in page.locator(":target").inner_text()
    found = search(page, "guard")
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    assert page.locator(":focus").inner_text() == found.nth(1).inner_text()
    page.keyboard.press("Escape")
    assert not found.first.is_visible() and page.locator(":focus").input_value() == "guard"


def test_a_finger_searches_within_the_page_that_is_open(visit):
    page = visit("manual-machines.html", width=390, has_touch=True, is_mobile=True)
    search(page, "max_step").first.tap()
    assert on_screen(page.get_by_text("The largest change in one write").last)
    assert not page.locator(".results").is_visible()


def test_a_query_stays_text(visit):
    page = visit("index.html")
    for query in ("<img src=x onerror=alert(1)>", "(.*[\\", "__proto__ constructor"):
        assert search(page, query).count() == 0
        assert page.locator(".results").inner_text().strip() == f"Nothing found for “{query}”"


def test_without_javascript_the_contents_and_headings_link_and_no_search_is_offered(visit):
    page = visit("manual-machines.html", java_script_enabled=False)
    assert not page.locator(".search").is_visible()
    page.locator(".contents").get_by_text("Restoring").click()
    assert on_screen(page.locator("h2", has_text="Restoring"))
    page.locator("h2", has_text="The guard").get_by_role("link").click()
    assert page.url.endswith("#the-guard")


def test_tables_keep_their_stars_and_their_bold(visit):
    assert (
        visit("manual-machines.html").locator("tr", has_text="The absolute limits").inner_text()[:11] == "low*, high*"
    )
    group = visit("manual.html").locator("td").get_by_text("Accelerators", exact=True)
    assert group.evaluate("element => getComputedStyle(element).fontWeight") == "700"


@pytest.mark.parametrize("scripts", [True, False])
def test_a_phone_reaches_chapters_and_classes_from_the_top(visit, scripts):
    for start, name, end in (("manual.html", "Machines", "machines.html"), ("api.html", "MachineEnv", ".MachineEnv")):
        page = visit(start, width=390, java_script_enabled=scripts)
        if scripts:
            assert on_screen(page.locator(".fold"))
            page.locator(".fold").click()
        assert on_screen(page.locator(".document > nav"))
        page.locator(".document > nav").get_by_role("link", name=name, exact=True).click()
        page.wait_for_url(f"**/*{end}")


def test_escape_closes_the_menu_and_returns_to_its_button(visit):
    page = visit("index.html")
    page.locator(".menu summary").click()
    page.keyboard.press("Tab")
    page.keyboard.press("Escape")
    assert not page.locator(".menu a").first.is_visible() and page.locator(":focus").inner_text() == "Algorithms"


def test_on_a_phone_each_table_fits_or_shows_a_blue_edge_where_there_is_more(visit, site):
    from matplotlib.image import imread

    def has_edge(table):
        red, _, blue = imread(io.BytesIO(table.screenshot()))[:, -4:, :3].T
        return (blue - red > 0.4).mean(axis=1).max() > 0.5

    page, cut = visit("index.html", width=390), 0
    for path in sorted(site.glob("*.html")):
        if "<table" not in path.read_text("utf-8"):
            continue
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('main details').forEach(each => each.open = true)")
        tables = page.locator("table")
        sizes = tables.evaluate_all(
            "all => all.map(t => [t.getBoundingClientRect().right, t.scrollWidth - t.clientWidth])"
        )
        for at, (right, hidden) in enumerate(sizes):
            assert right <= 390, (path.name, at)
            if hidden > 2:
                assert has_edge(tables.nth(at)), (path.name, at)
                if not cut:
                    tables.nth(at).evaluate("table => table.scrollLeft = table.scrollWidth")
                    assert not has_edge(tables.nth(at))
                cut += 1
    assert cut
