"""Write the analogue of every table and figure of the thesis's Chapter 1 from a log.

python estimation/chapter.py views.csv --intervention 2022-03-21 --covariates "service_type" --out chapter
"""

import argparse
import sys
from pathlib import Path

from chapter_figures import FIGURES
from chapter_tables import TABLES, Chapter, unavailable
from markupsafe import Markup
from matplotlib.figure import Figure

import leadlab as ll
from leadlab.cli.options import add_data_options
from leadlab.counterfactuals.comparison import read_runs
from leadlab.errors import unknown
from leadlab.estimation.marketplace import MarketFit
from leadlab.files import atomic, require_not_input, write_together
from leadlab.reports import page
from leadlab.reports.markup import SUFFIXES

PAGE = "chapter.html"
TEXT_FORMATS = ("latex", "markdown", "csv")
PICTURES = (".pdf", ".png")
FILES = (
    PAGE,
    *(name + SUFFIXES[format] for name in TABLES for format in TEXT_FORMATS),
    *(name + suffix for name in FIGURES for suffix in PICTURES),
)


def _number(name: str) -> str:
    kind, chapter, item, *_ = name.split("_")
    return f"{kind.capitalize()} {chapter.upper()}.{item}"


def write_chapter(
    chapter: Chapter, out: Path, *, failures: dict[str, str], simulated: bool
) -> dict[str, str]:
    """Returns the reason for each table that this log cannot give. Such a table's files hold that reason."""
    texts, missing, tables = {}, {}, []
    estimator = next(iter(chapter.fits.values())).estimator
    for name, (title, make) in TABLES.items():
        if name == "table_1_3_bias" and estimator != "thesis":
            continue
        try:
            formatted = make(chapter)
        except ll.LeadlabError as error:
            missing[name] = str(error)
            formatted = unavailable(str(error))
        texts |= {out / (name + SUFFIXES[format]): formatted(format) for format in TEXT_FORMATS}
        tables += [page.heading(f"{_number(name)}. {title}"), page.scrolling(Markup(formatted("html")))]
    figures: dict[str, Figure] = {name: make(chapter.fits) for name, (_, make) in FIGURES.items()}
    charts = [page.chart(figure, _number(name), FIGURES[name][0]) for name, figure in figures.items()]
    failed = page.callout("These markets failed and are left out.", page.facts(failures)) if failures else ""
    texts[out / PAGE] = page.render_page(
        "The chapter's tables and figures, from this log",
        [failed, page.section("Tables", *tables), page.section("Figures", page.grid(*charts))],
        subtitle=f"The {estimator} estimator, {chapter.runs} runs, seed {chapter.seed}",
        badge="Simulated data" * simulated,
    )
    write_together(texts)
    for name, figure in figures.items():
        for suffix in PICTURES:
            with atomic(out / (name + suffix)) as scratch:
                figure.savefig(scratch, dpi=200)
    return missing


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--intervention", action="append", metavar="DATE")
    parser.add_argument("--covariates", default="", metavar="FORMULA")
    parser.add_argument("--estimator", default="integrated", metavar="NAME", help="integrated or thesis")
    parser.add_argument("--market", metavar="NAME", help="only this market")
    parser.add_argument(
        "--length-column", metavar="COLUMN", help="a lead's description or its length, for Table 1.7"
    )
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--simulated", action="store_true", help="say on the page that the log is simulated")
    add_data_options(parser)
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    reading = {
        k.removeprefix("data."): v for k, v in vars(args).items() if k.startswith("data.") and v is not None
    }
    others = [reading[table] for table in ("leads", "agents", "purchases", "hires") if table in reading]
    require_not_input([args.out / name for name in FILES], [args.log, *others])
    runs, seed = read_runs(args.runs, args.seed)
    log = ll.read_log(args.log, **reading | {"columns": dict(reading.get("columns", ()))})
    if args.length_column is not None and args.length_column not in log.frame:
        raise unknown("column", args.length_column, log.frame.columns)
    fit = ll.fit_market(
        log, args.covariates, args.intervention, market=args.market, estimator=args.estimator, seed=seed
    )
    fits, failures = ({fit.market.name: fit}, {}) if isinstance(fit, MarketFit) else (fit.fits, fit.failures)
    chapter = Chapter(fits, runs, seed, args.length_column)
    missing = write_chapter(chapter, args.out, failures=failures, simulated=args.simulated)
    for name, reason in (*failures.items(), *missing.items()):
        print(f"Left out {name}: {reason}", file=sys.stderr)
    print(f"Wrote {args.out / PAGE}, and each table and figure beside it.")


if __name__ == "__main__":
    try:
        main()
    except ll.LeadlabError as error:
        sys.exit(str(error))
