"""The built site in real Chromium, from file://."""

import shutil

import pytest
from conftest import missing

pytestmark = pytest.mark.heavy

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
TARGET = '[id="dqn.next"]'  # the row y ← r + γ(1 − d) Q(s′, a*; θ⁻)


@pytest.fixture
def visit(site, require):
    """Opens a page. The test fails if any page logs an error or asks for anything but a file."""
    playwright, chromium, faults = require("playwright.sync_api"), shutil.which("chromium"), []
    if chromium is None:
        missing("chromium is not on the PATH; Debian's package of that name has it")

    def visit(address, width=1400, **settings):
        page = browser.new_page(viewport={"width": width, "height": 844}, offline=True, **settings)
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        # Leaving a page aborts the loading of its icon, which is no fault.
        page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request.url))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.goto(f"{site.as_uri()}/{address}")
        return page

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield visit
        browser.close()
    assert faults == []


def background(locator):
    return locator.evaluate("element => getComputedStyle(element).backgroundColor")


def lit(page, column):
    return page.locator(f"{TARGET} {column} .lit:visible").all_text_contents()


@pytest.mark.parametrize(("pointed", "partner"), [(".step", ".cited"), (".cited", ".pseudocode")])
def test_pointing_at_a_row_lights_its_partner(visit, pointed, partner):
    page = visit("dqn.html")
    mine, other = page.locator(f"{TARGET} {partner}").first, page.locator(f'[id="dqn.best"] {partner}').first
    before = background(mine)
    page.locator(f"{TARGET} {pointed}").first.hover()
    assert background(mine) != before == background(other)


def test_pointing_at_a_symbol_lights_it_in_the_other_column(visit):
    page = visit("dqn.html")
    page.locator(f"{TARGET} .step [data-symbol]", has_text="θ").hover()
    assert lit(page, ".code") == ["state.target.params"]
    assert "a frozen copy" in page.locator(".caption").inner_text()
    page.locator(f"{TARGET} .code [data-symbol]:visible", has_text="discount").hover()
    assert lit(page, ".step") == ["γ"]
    page.locator("h1").hover()
    assert page.locator(".lit").count() == 0


def test_the_keyboard_reaches_rows_symbols_and_calls(visit):
    page = visit("dqn.html")
    page.locator("#notes").focus()
    page.keyboard.press("Tab")
    assert page.locator(":focus").text_content() == "1"
    before = background(page.locator(f"{TARGET} .cited").first)
    for _ in range(int(page.locator(f"{TARGET} .number").text_content()) - 1):
        page.keyboard.press("ArrowDown")
    assert background(page.locator(f"{TARGET} .cited").first) != before
    for key, names in [("ArrowRight", ["y"]), ("ArrowRight", ["reward"]), ("ArrowLeft", ["y"]), ("ArrowLeft", [])]:
        page.keyboard.press(key)
        assert lit(page, ".code") == names
    for key in ("Enter", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.url.endswith("#dqn.next")
    assert page.locator(f"{TARGET} .call[open]").count() == 1


def test_without_javascript_functions_open_and_switches_switch(visit):
    page = visit("dqn.html", java_script_enabled=False)
    row = page.locator(TARGET)
    assert "def of_action" not in row.inner_text() and "def update" not in row.inner_text()
    row.locator(".call > summary", has_text="of_action").click()
    row.locator(".origin summary").first.click()
    assert "def of_action" in row.inner_text() and "def loss_on" in row.inner_text()
    for loop, other in (("host", "compiled"), ("compiled", "host")):
        page.check(f"#{loop}")
        text = page.locator(".rows").inner_text()
        files = {"host": "run/play.py", "compiled": "run/compiled_loop.py"}
        assert files[loop] in text and files[other] not in text


def test_a_variant_shows_its_changes_or_its_whole_and_a_permalink_opens_any_row(visit):
    page = visit("rainbow.html#dqn.refresh")
    parts = ['[id="dqn.double"] .cited', '[id="dqn.refresh"] .cited', '[id="dqn.init"] .cited', ".removed"]
    assert [page.locator(part).first.is_visible() for part in parts] == [True, True, False, True]
    assert 0 <= page.locator('[id="dqn.refresh"]').bounding_box()["y"] < 200
    page.check("#whole")
    assert [page.locator(part).first.is_visible() for part in parts] == [True, True, True, False]


@pytest.mark.parametrize(("width", "scripts"), [(390, False), (1280, True)])
def test_an_unchanged_step_opens_and_closes_its_code_where_it_stands(visit, width, scripts):
    page = visit("td3.html", width=width, java_script_enabled=scripts)
    for name in ("replay.empty", "ddpg.track"):
        row = page.locator(f'[id="{name}"]')
        opener, code = row.locator(".reveal summary"), row.locator(".cited").first
        assert opener.is_visible() and "code" in opener.inner_text() and not code.is_visible()
        opener.scroll_into_view_if_needed()
        before = [part.bounding_box()["y"] for part in (opener, row.locator(".step"))]
        opener.click()
        assert code.is_visible()
        assert [part.bounding_box()["y"] for part in (opener, row.locator(".step"))] == pytest.approx(before, abs=1)
    opener.click()
    assert not code.is_visible() and page.locator('[id="replay.empty"] .cited').first.is_visible()


def test_a_steps_link_keeps_the_loop_and_the_view(visit):
    page = visit("td3.html")
    page.check("#compiled")
    assert page.locator(".removed a").first.evaluate("link => link.search") == "?loop=compiled"
    page.check("#whole")
    link = page.locator('[id="play.env"] .number').evaluate("link => link.href")
    page = visit(link.rpartition("/")[2])
    row = page.locator('[id="play.env"]')
    assert "run/compiled_loop.py" in row.inner_text() and "run/play.py" not in row.inner_text()
    assert page.is_checked("#whole") and 0 <= row.bounding_box()["y"] < 200
    page.check("#host")
    assert page.url.endswith("td3.html?view=whole#play.env")


def test_a_base_links_its_variants_and_an_open_call_offers_its_candidates(visit):
    page = visit("ppo.html", java_script_enabled=False)
    choice = page.locator('[id="ppo.act"] .choice', has_text=".sample").first
    choice.locator("summary").first.click()
    choice.locator("summary", has_text="Categorical.sample").first.click()
    assert "jax.random.categorical" in choice.inner_text() and "Gaussian.sample" in choice.inner_text()
    page.locator(".variants a").click()
    assert page.url.endswith("/memory.html")


def test_dark_mode_is_dark(visit):
    assert background(visit("dqn.html", color_scheme="light").locator("body")) == "rgb(255, 255, 255)"
    assert background(visit("dqn.html", color_scheme="dark").locator("body")) == "rgb(18, 22, 28)"


def test_no_page_scrolls_sideways_on_a_phone_even_with_everything_open_and_wide_fonts(visit, site):
    page = visit("index.html", width=390)
    for path in sorted(site.glob("*.html")):
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        page.evaluate("document.querySelector('#whole')?.click()")
        page.add_style_tag(content="body, math { font-family: monospace; letter-spacing: .05em }")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)"), path.name
