"""Open every page of the built site in Chromium, with no network. Needs `derm build` first."""

import json
import os
import re
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright
from sphinx_external_toc.parsing import parse_toc_yaml

from derm_utils.data.catalog import CATALOG, DATASET_TITLES, DIAGNOSIS_TITLES, SAMPLES
from derm_utils.records.storage import load_recorded_runs
from derm_utils.runner.repository import find_repository_url
from tests.helpers import ROOT

pytestmark = pytest.mark.site

HTML = Path(os.environ.get("DERM_SITE") or ROOT / "_build" / "html")
PAGES = list(parse_toc_yaml(ROOT / "_toc.yml"))
CHAPTERS = [name.removeprefix("notebooks/") for name in PAGES if name.startswith("notebooks/")]
PAPERS = [path.parent.name for path in (ROOT / "book" / "results").glob("*/paper.toml")]
MIN_WIDGET_COUNTS = {"data": 2, "leakage": 1, "stacking": 1, "bioskinnet": 1, "aquila": 1, "ssgan": 1, "hybrid_gan": 1}
PHONE = {"width": 375, "height": 700}
LAPTOP = {"width": 1280, "height": 800}
STRAY_OUTPUT_PATTERN = r"Warning:|Traceback \(|\d+%\||it/s|<Figure size|<Axes|Text\(0|VBox\(|not executed in this build"

# The worst WCAG contrast of any visible text in the article, against the first opaque background behind it.
LOWEST_CONTRAST = """() => {
  const parseColor = color => color.match(/[\\d.]+/g).map(Number);
  const getLuminance = color => 0.05 + parseColor(color).slice(0, 3).reduce(
    (sum, value, i) => sum + [0.2126, 0.7152, 0.0722][i] * (value / 255) ** 2.2, 0);
  const getBackground = element => {
    const color = getComputedStyle(element).backgroundColor;
    return (parseColor(color)[3] ?? 1) > 0.9 || !element.parentElement ? color
      : getBackground(element.parentElement);
  };
  return [...document.querySelectorAll("article *")]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
    .map(e => [getLuminance(getComputedStyle(e).color) / getLuminance(getBackground(e)), e.textContent.slice(0, 50)])
    .map(([ratio, text]) => [Math.max(ratio, 1 / ratio), text])
    .sort((a, b) => a[0] - b[0])[0];
}"""


# Each table, figure and figure selector among the outputs. The table of settings shows parameters, not data.
DESCRIBE_OUTPUTS = """() => [...document.querySelectorAll(".cell_output :is(img, table.derm, table.dataframe)")]
  .filter(element => !element.closest("details.derm"))
  .map(element => {
    const box = element.closest("figure, .widget-subarea");
    const labels = [...box?.querySelectorAll("figcaption .derm-source") ?? []];
    return {
      caption: box?.querySelector("figcaption")?.textContent ?? element.outerHTML.slice(0, 200),
      labels: Object.fromEntries(labels.map(label => [label.dataset.source, label.textContent])),
      cells: [...element.querySelectorAll("th, td")].map(cell => cell.textContent.trim()),
      is_collapsed: Boolean(element.closest("details:not([open])")),
      is_illustration: Boolean(element.closest(".tag_keep-output")),
    };
  })"""

# The text of the outputs, less code, which may name anything.
READ_OUTPUT_TEXT = """() => [...document.querySelectorAll(".cell_output")].map(output => {
  const copy = output.cloneNode(true);
  copy.querySelectorAll("code, script, style, details.derm").forEach(element => element.remove());
  copy.querySelectorAll("img").forEach(image => image.replaceWith(image.alt));
  copy.querySelectorAll("th, td, p, li, figcaption").forEach(element => element.append("\\n"));
  return copy.textContent;
}).join("\\n")"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def origin():
    assert (HTML / "index.html").exists(), "run `derm build` first"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=HTML)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def context():
    """One browser context for all pages, so that their scripts are fetched and compiled once."""
    program = shutil.which("google-chrome") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium or Chrome"
    offline_arguments = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as root, Chromium starts only without its sandbox
        browser = playwright.chromium.launch(
            executable_path=program, chromium_sandbox=not is_root, args=offline_arguments
        )
        yield browser.new_context(viewport=PHONE, color_scheme="dark", reduced_motion="reduce")


@pytest.fixture
def tab(context):
    """Fails the test if a page throws an error, or requests a missing or external file."""
    errors = []
    tab = context.new_page()
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("requestfailed", lambda request: errors.append(request.url))
    tab.on("response", lambda response: response.status >= 400 and errors.append(response.url))
    yield tab
    assert not errors
    tab.close()


@cache
def parse_html(path):
    return BeautifulSoup(path.read_bytes(), "html.parser")


@pytest.mark.parametrize("name", PAGES)
def test_page_has_valid_links_and_at_most_5_mb(name):
    path = HTML / f"{name}.html"
    for link in parse_html(path).select("a[href]"):
        url = urlsplit(link["href"])
        if not url.scheme:
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            assert target.exists(), link["href"]
            assert not url.fragment or parse_html(target).find(id=unquote(url.fragment)), link["href"]
    sources = [image["src"] for image in parse_html(path).select("img[src]")]
    images = [path.parent / source for source in sources if not source.startswith("data:")]
    assert sum(file.stat().st_size for file in [path, *images]) <= 5e6


@pytest.mark.parametrize("name", PAGES)
def test_page_links_to_known_repository_and_has_no_placeholder_address(name):
    page = parse_html(HTML / f"{name}.html")
    assert not re.findall(r"URL_OF|git\+(?!https://)|example\.(?:com|org)|OWNER/", page.find("article").text)
    assert not page.select('a[href*="executablebooks"], a[href*="example.com"]')
    links = [link["href"] for link in page.find_all("a", string="Source repository")]
    assert links == list(filter(None, [find_repository_url(ROOT)]))


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_downloaded_notebook_has_installation_note_and_diagrams(chapter):
    page_path = HTML / "notebooks" / f"{chapter}.html"
    link = parse_html(page_path).select_one('a[href$=".ipynb"]')
    cells = json.loads((page_path.parent / link["href"]).read_bytes())["cells"]
    texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"]
    assert "pip install" in texts[1]
    diagram_count = len(parse_html(page_path).select('article img[src$=".svg"]'))
    assert "".join(texts).count('src="data:image/svg+xml;base64,') == diagram_count
    assert "```{index}" not in "".join(texts)


def test_data_chapter_shows_credited_samples_or_how_to_get_them():
    page = parse_html(HTML / "notebooks" / "data.html")
    credited_count = sum(SAMPLES.citation in caption.text for caption in page.select("figure figcaption"))
    notice_count = page.find("article").text.count("derm data get samples")
    assert (credited_count, notice_count) in [(3, 0), (0, 3)], "the gallery, the duplicates and the preprocessing"


def test_scoreboard_names_leader_and_links_to_claims():
    page = parse_html(HTML / "notebooks" / "scoreboard.html")
    assert re.search(r"\bleads\b", " ".join(output.text for output in page.select(".cell_output")[:4]))
    assert any("claims" in link.text for link in page.select("article a[href]"))


@cache
def compile_internal_name_pattern():
    models = {model for record in load_recorded_runs() for model in record.metrics["model"] if "_" in model}
    names = "|".join(map(re.escape, [*models, *CATALOG]))
    return re.compile(rf"(?<![\w/.-])(?:{names})(?![\w/-]|\.\w)|\b(?:of|on|in) drawn\b|^\s*drawn$", re.MULTILINE)


def check_source_labels(tab):
    titles = "|".join(map(re.escape, DATASET_TITLES.values()))
    for output in tab.evaluate(DESCRIBE_OUTPUTS):
        labels = output["labels"]
        assert labels, output["caption"]
        assert "real" not in labels or re.fullmatch(rf"Real images: (({titles})(, |\.))+", labels["real"])
        if labels.keys() == {"synthetic"}:
            assert not re.search(r"(?i)real (test )?(image|lesion|photo)|held-out real|melanomas", output["caption"])


def check_demo_results_are_collapsed(tab):
    if tab.get_by_text("From here on, results are from recorded runs").count():
        outputs = [output for output in tab.evaluate(DESCRIBE_OUTPUTS) if output["labels"].keys() == {"synthetic"}]
        assert [output["caption"] for output in outputs if not output["is_collapsed"] | output["is_illustration"]] == []


def check_display_names(tab):
    assert compile_internal_name_pattern().findall(tab.evaluate(READ_OUTPUT_TEXT)) == []
    for output in tab.evaluate(DESCRIBE_OUTPUTS):
        codes = DIAGNOSIS_TITLES.keys() & output["cells"]
        assert len(codes) < 2 or all(DIAGNOSIS_TITLES[code] in output["caption"] for code in codes)


def check_content_is_rendered(tab):
    assert tab.locator("article .math:not(:has(mjx-container)), article [data-mjx-error]").count() == 0
    images = tab.locator("article img").evaluate_all("all => all.map(image => [image.naturalWidth, image.alt])")
    assert all(width > 0 and len(alt.split()) >= 3 for width, alt in images), images
    assert not re.findall(STRAY_OUTPUT_PATTERN, " ".join(tab.locator(".cell_output, .admonition").all_inner_texts()))
    assert tab.locator("article .stderr").count() == 0


def check_dark_mode(tab):
    assert tab.locator("html").get_attribute("data-theme") == "dark"
    filters = tab.locator("article :is(img, canvas)").evaluate_all("all => all.map(e => getComputedStyle(e).filter)")
    assert set(filters) <= {"none"}
    ratio, text = tab.evaluate(LOWEST_CONTRAST)
    assert ratio >= 3, text


def check_phone_layout(tab):
    for box in ("html", ".bd-article-container"):
        assert tab.locator(box).evaluate("box => box.scrollWidth - box.clientWidth") <= 1, "horizontal overflow"
    list_clipped = (
        "all => all.filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.parentNode.innerText)"
    )
    assert tab.locator("article :is(figcaption, caption)").evaluate_all(list_clipped) == []
    assert tab.locator("article th", has_text=re.compile("^Verdict")).evaluate_all(list_clipped) == []


def check_panels_are_stacked(tab):
    images = tab.locator('img[data-panels]:not([data-panels="[]"])')
    expect(tab.locator(".derm-panels")).to_have_count(images.count())
    assert images.filter(visible=True).count() == 0


def check_figure_enlarges(tab):
    assert tab.locator("article img:not(.derm-enlargeable)").count() == 0
    for figure in tab.locator("figure .derm-enlargeable").filter(visible=True).all()[:1]:
        figure.press("Enter")
        assert tab.locator("dialog.derm-enlarged img").evaluate("image => image.clientWidth >= image.naturalWidth")
        tab.keyboard.press("Escape")
        expect(tab.locator("dialog.derm-enlarged")).to_have_count(0)


def check_widgets(tab):
    for widget in tab.locator(".widget-subarea").all():
        controls = widget.locator(".noUi-handle, .widget-toggle-buttons").all()
        assert controls
        for control in controls:
            before = widget.locator("img").get_attribute("src")
            if control.get_attribute("role") == "slider":
                control.press("ArrowRight" if float(control.get_attribute("aria-valuenow")) == 0 else "ArrowLeft")
            else:
                control.locator("button:not(.mod-active)").last.dispatch_event("click")
            expect(widget.locator("img")).not_to_have_attribute("src", before)
        for slider in widget.locator(".widget-slider").all():
            handle = slider.get_by_role("slider", name=slider.locator(".widget-label").text_content())
            expect(handle).to_have_attribute("aria-valuetext", slider.locator(".widget-readout").text_content())


def check_claims_filter(tab):
    for claims in tab.locator(".derm-claims").all():
        rows = claims.locator("tbody tr").filter(visible=True)
        row_count = rows.count()
        for select in claims.locator("select").all():
            select.select_option(index=1)
            texts = rows.all_text_contents()
            assert 0 < len(texts) < row_count
            assert all(select.input_value() in text for text in texts)
            select.select_option(index=0)


def check_first_screen(tab):
    summary = tab.locator(".derm-summary")
    assert summary.count() == 1
    box = summary.bounding_box()
    assert 0 < box["y"] < box["y"] + box["height"] <= LAPTOP["height"]
    assert summary.locator('a[href^="https://"]').count() >= 1
    assert summary.locator(".derm-verdict").count() == 2
    assert len(re.findall(r"\d\.\d+", summary.locator("li").first.inner_text())) >= 2, "the published score and ours"


def check_contents_shows_subsections(tab):
    assert tab.locator("nav.page-toc .toc-h3").filter(visible=True).count() == tab.locator("article h3").count() > 0


@pytest.mark.parametrize("name", PAGES)
def test_page_in_browser(tab, origin, subtests, name):
    """Loading a page takes most of the time, so each of its checks is a subtest."""

    def run_checks(*checks):
        for check in checks:
            with subtests.test(check.__name__):
                check(tab)

    chapter = name.removeprefix("notebooks/")
    tab.set_viewport_size(LAPTOP if chapter in CHAPTERS else PHONE)
    tab.goto(f"{origin}/{name}.html")
    tab.evaluate("window.MathJax?.startup?.promise")
    if chapter in CHAPTERS:
        widget_count = tab.locator('script[type*="widget-view"]').count()
        assert widget_count >= MIN_WIDGET_COUNTS.get(chapter, 0)
        expect(tab.locator(".widget-subarea figcaption")).to_have_count(widget_count)
        run_checks(check_contents_shows_subsections, *([check_first_screen] if chapter in PAPERS else []))
        tab.set_viewport_size(PHONE)
        run_checks(check_source_labels, check_demo_results_are_collapsed, check_display_names)
        tab.locator("details:has(.cell_output)").evaluate_all("all => all.forEach(details => details.open = true)")
        run_checks(check_panels_are_stacked, check_figure_enlarges, check_widgets)
    run_checks(check_content_is_rendered, check_dark_mode, check_phone_layout, check_claims_filter)


def test_every_paper_and_the_list_of_claims_are_checked():
    assert len(PAPERS) == 5
    assert set(PAPERS) <= set(CHAPTERS)
    filters = [select for name in PAGES for select in parse_html(HTML / f"{name}.html").select(".derm-claims select")]
    assert {select["aria-label"] for select in filters} == {"Filter by paper", "Filter by verdict"}


def test_hidden_sidebar_leaves_text_on_screen(tab, origin):
    tab.set_viewport_size(LAPTOP)
    tab.goto(f"{origin}/book/glossary.html")
    tab.add_style_tag(content="* { transition: none !important }")
    tab.locator(".bd-header-article .primary-toggle").click()
    expect(tab.locator(".bd-sidebar-primary")).to_be_hidden()
    for width in (1000, 1200, 1280, 1440, 1536, 1920):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.locator(".bd-main").bounding_box()["x"] >= 0, width


SEARCH_CASES = {
    "data leakage": "notebooks/leakage",
    "class imbalance": "notebooks/data",
    "transfer learning": "notebooks/data",
    "calibration": "notebooks/data",
    "DeLong": "notebooks/scoreboard",
    "GPU": "book/manual/profiles",
}


def test_search_lists_teaching_page_in_first_three_results(tab, origin, subtests):
    tab.goto(f"{origin}/search.html")
    tab.wait_for_function("Search.hasIndex()")
    tab.evaluate("DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false")  # a summary downloads its whole page
    for query, expected in SEARCH_CASES.items():
        with subtests.test(query):
            tab.locator("#search-results").evaluate("results => results.replaceChildren()")
            tab.evaluate("query => Search.performSearch(query)", query)
            expect(tab.locator(".search-summary")).to_contain_text("Search finished")
            links = tab.locator("ul.search > li > a").evaluate_all("all => all.map(link => link.pathname)")
            assert f"/{expected}.html" in links[:3]
