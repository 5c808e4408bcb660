from contextlib import contextmanager
from dataclasses import replace

import pytest

import leadlab as ll
from reports.make_example import CHROMIUM, chromium

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
MARKUP = '<img src=x onerror=alert(1)> $\\frac{$ "&amp;'
OPEN_ALL = "document.querySelectorAll('details').forEach(each => { each.open = true })"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    @contextmanager
    def visit(html, width=1100, **options):
        file = tmp_path / "report.html"
        file.write_text(html, encoding="utf-8")
        page, problems, requests = (
            browser.new_page(viewport={"width": width, "height": 800}, **options),
            [],
            [],
        )
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
        page.close()
        assert problems == []
        assert requests == [file.as_uri()]

    return visit


@pytest.fixture(scope="module")
def html(findings):
    return ll.render_report(findings, simulated=True, provenance={"Hash": "f" * 64})


@pytest.mark.parametrize("width", [1100, 360])
def test_page_fits_and_its_charts_are_legible(opened, html, width):
    with opened(html, width) as page:
        page.evaluate(OPEN_ALL)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".headline").bounding_box()["y"] < 300
        sizes = page.evaluate(
            "[...document.querySelectorAll('.chart text')]"
            ".map(text => text.getAttribute('font-size') * text.ownerSVGElement.getScreenCTM().a)"
        )
        assert len(sizes) > 100
        assert min(sizes) >= 10


@pytest.mark.parametrize("touch", [False, True])
def test_a_point_shows_its_numbers(opened, html, findings, touch):
    with opened(html, 390, has_touch=touch) as page:
        point = page.locator(".tip").first
        point.tap() if touch else point.hover()
        change = findings.changes["hide"][findings.reach]
        assert page.locator("#tooltip").is_visible()
        assert change.interval in page.locator("#tooltip").inner_text()


def test_print_opens_every_fold_and_cuts_no_table(opened, html):
    with opened(html, 690) as page:  # the width of A4 within the margins
        page.evaluate(
            "addEventListener('beforeprint', "
            "() => { closed_ = document.querySelectorAll('details:not([open])').length })"
        )
        assert page.pdf(format="A4").startswith(b"%PDF")
        assert page.evaluate("[closed_, document.querySelectorAll('details[open]').length]") == [0, 0]
        page.emulate_media(media="print")
        page.evaluate(OPEN_ALL)
        assert page.evaluate("document.documentElement.scrollWidth") == 690


def test_users_text_stays_text(opened, simulated):
    log = simulated.log.assign(market=MARKUP, kind=simulated.log["origin"].astype(str) + MARKUP)
    fit = ll.fit_market(log, "kind", simulated.interventions, estimator="no-effects")
    findings = ll.gather_findings(fit, ll.compare(fit, [{"name": MARKUP, "cap": 2}], runs=3, by="kind"))
    markets = [findings, replace(findings, market="plain")]
    html = ll.render_report(
        markets, failures={MARKUP + "2": MARKUP}, provenance={MARKUP: MARKUP}, title=MARKUP
    )
    with opened(html, 360) as page:
        page.evaluate(OPEN_ALL)
        assert page.title() == MARKUP
        assert page.locator("img").count() == 0
        assert page.locator("script").count() == 1
        assert any("$\\frac{$" in text for text in page.locator(".chart text").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_long_list_of_markets_can_be_filtered_and_leads_to_each(opened, findings):
    towns = [replace(findings, market=f"town {k:02}") for k in range(20)]
    with opened(ll.render_report(towns, charted=0), 390) as page:
        page.get_by_label("Filter the rows").first.fill("TOWN 07")
        assert page.locator("#section-1 tbody tr:visible").count() == 1
        page.get_by_role("link", name="town 07").click()
        assert page.locator("details[open] > summary").inner_text().startswith("town 07")
