"""Remake example.html, a report on a simulated market, and example.png, its first screen.

python reports/make_example.py [--out DIR] [--quick]

The picture needs playwright, and Chromium on the PATH.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import leadlab as ll
from leadlab.files import write_text

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)


def example(quick: bool) -> str:
    scale, runs, replicates = (0.1, 4, 2) if quick else (0.5, 50, 20)
    market = ll.simulate_market("cleaning", scale=scale, seed=0)
    log = market.log.assign(market="cleaning")
    fit = ll.fit_market(log, market.covariates, market.interventions, control_function=not quick)
    findings = ll.gather_findings(
        fit,
        ll.compare(fit, ["display", "hide", "hide-pessimistic", "be-first"], runs, by="service_type"),
        search=ll.optimize(fit, runs=runs),
        validation=ll.validate(fit, replicates),
    )
    return ll.render_report(
        findings, simulated=True, provenance={"Made by": "python reports/make_example.py"}
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="a small market and few runs")
    args = parser.parse_args()
    report = args.out / "example.html"
    write_text(report, example(args.quick))
    if CHROMIUM is None:
        sys.exit(f"Wrote {report}, but no picture: install Chromium.")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 960, "height": 600}, device_scale_factor=1.5)
        page.goto(report.resolve().as_uri())
        bottom = page.evaluate("document.querySelector('nav').getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 16, "width": 960, "height": bottom + 8}
        page.screenshot(path=args.out / "example.png", full_page=True, clip=clip)


if __name__ == "__main__":
    main()
