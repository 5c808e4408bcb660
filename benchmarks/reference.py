"""Our estimates beside published ones. Exits non-zero if any misses its tolerance.

FOLDER holds one subfolder per data set, with `data.csv` and `expected.json`.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pandas as pd

from leadlab import fit_choice
from leadlab.estimation.results.estimates import Estimates
from leadlab.estimation.shares.fitting import fit_shares

RELATIVE = 1e-4


@dataclass
class Case:
    """With no `within`, figures must agree to `RELATIVE`, or their printed precision if coarser."""

    title: str
    source: str
    fit: Estimates
    coefficients: dict[str, float]
    errors: dict[str, float]
    within: float | None = None  # for estimates, in the reference's standard errors
    errors_within: float = RELATIVE
    others: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # ours, theirs, tolerance

    def rows(self) -> Iterator[tuple[list[str], bool]]:
        for name, theirs in self.coefficients.items():
            term = "Intercept" if name == "const" else f"sd({name[3:]})" if name[:3] == "sd_" else name
            term = self.fit.params.index[-1] if term == "residual" else term
            ours, error, their_error = self.fit.params[term], self.fit.std_errors[term], self.errors.get(name)
            room = allowance(theirs) if self.within is None else self.within * (their_error or error)
            agrees = abs(ours - theirs) <= room
            if their_error is not None:
                agrees &= abs(error - their_error) <= allowance(their_error, self.errors_within)
            figures = (
                "" if value is None else f"{value:.6g}" for value in (ours, theirs, error, their_error)
            )
            yield [f"`{term}`", *figures], agrees
        for name, (ours, theirs, room) in self.others.items():
            yield [name, f"{ours:.7g}", f"{theirs:.7g}", "", ""], abs(ours - theirs) <= room

    def tolerance(self) -> str:
        if self.within is None:
            return "1e-4 relative, or the printed precision"
        errors = f", and {self.errors_within:.1%} for the errors" if self.errors else ""
        return f"{self.within:.2g} standard errors{errors}"


def allowance(printed: float, relative: float = RELATIVE) -> float:
    return max(relative * abs(printed), 0.5 * 10.0 ** Decimal(repr(printed)).as_tuple().exponent)


def loglik(fit: Estimates, theirs: float, room: float | None = None) -> dict[str, tuple[float, float, float]]:
    return {"log-likelihood": (fit.loglik, theirs, room or allowance(theirs, 1e-6))}


class DataSet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
        self.models = {model["name"]: model for model in self.expected["models"]}

    def fit(self, name: str, **settings: object) -> Estimates:
        model, columns = self.models[name], self.expected["columns"]
        frame = pd.read_csv(self.folder / "data.csv")
        if "row_filter" in model:
            column, value = model["row_filter"].split(" == ")
            frame = frame[frame[column] == int(value)]
        terms = [term for term in model["covariates"] if term not in ("const", "residual")]
        return fit_choice(
            frame,
            f"{columns['chosen']} ~ {' + '.join(terms)}",
            situation=columns.get("choice_situation"),
            outside="const" in model["covariates"],
            random=dict.fromkeys(model.get("random_normal", ()), "normal"),
            panel=columns["panel_id"] if model.get("panel") else None,
            effects=model.get("random_intercepts"),
            **settings,
        )

    def logit(self, name: str, title: str, source: str, **settings: object) -> Case:
        fit, model = self.fit(name, **settings), self.models[name]
        theirs = model.get("published", model["computed_with"])
        value = theirs["log_likelihood"] or -theirs["residual_deviance"] / 2
        room = None if theirs["log_likelihood"] else allowance(theirs["residual_deviance"], 1e-6) / 2
        return Case(
            title,
            source,
            fit,
            theirs["coefficients"],
            theirs["standard_errors"],
            others=loglik(fit, value, room),
        )


def conditional_logits(folder: Path) -> Iterator[Case]:
    canada, newton = DataSet(folder / "modecanada"), "an independent Newton solver; none is published"
    yield DataSet(folder / "travelmode").logit("greene", "TravelMode", "Greene (2003), as printed by mlogit")
    yield canada.logit("three_modes", "ModeCanada, three modes", "mlogit")
    yield canada.logit("all_rows_varying_sets", "ModeCanada, all rows", newton)
    yield DataSet(folder / "swissmetro").logit(
        "logit", "Swissmetro, robust errors", "Biogeme", covariance="robust"
    )
    yield DataSet(folder / "electricity").logit("logit", "Electricity", newton)


def mixed_logits(folder: Path) -> Iterator[Case]:
    electricity, swissmetro = DataSet(folder / "electricity"), DataSet(folder / "swissmetro")
    for name, title, source, draws in (
        ("mixed_all_normal_100", "six normal coefficients", "mlogit", 100),
        ("mixed_fixed_price_100", "fixed price coefficient", "mlogit", 100),
        ("mixed_all_normal_600", "six normal coefficients", "xlogit", 600),
    ):
        fit, model = electricity.fit(name, draws=draws), electricity.models[name]
        yield Case(
            f"Electricity, {title}, {draws} Halton draws",
            f"{source}; errors and log-likelihood from an independent solver's Hessian at that optimum",
            fit,
            model["published"]["coefficients"],
            model["computed_with"]["standard_errors_hessian"],
            within=0.01,
            errors_within=0.005,
            others=loglik(fit, model["computed_with"]["log_likelihood"], 0.01),
        )
    fit, theirs = swissmetro.fit("mixed_panel", draws=1500), swissmetro.models["mixed_panel"]["published"]
    yield Case(
        "Swissmetro, panel, 1,500 Halton draws",
        "xlogit",
        fit,
        theirs["coefficients"],
        theirs["standard_errors"],
        within=0.01,
        errors_within=0.005,
        others=loglik(fit, theirs["log_likelihood"], 0.01),
    )
    fit = swissmetro.fit("mixed_cross_section", covariance="robust")
    theirs = swissmetro.models["mixed_cross_section"]["published"]
    yield Case(
        "Swissmetro, cross-section, robust errors",
        "Biogeme, on 10,000 pseudo-random draws, whose noise sets the tolerance",
        fit,
        theirs["coefficients"],
        theirs["standard_errors"],
        within=0.1,
        errors_within=0.02,
        others=loglik(fit, theirs["log_likelihood"], 1.5),
    )


def random_intercepts(folder: Path) -> Iterator[Case]:
    dating, verbagg = DataSet(folder / "speed_dating"), DataSet(folder / "verbagg")
    yield dating.logit("pooled_logit", "Speed dating, pooled", "McNulty's regression handbook")
    fit, model = dating.fit("random_intercept"), dating.models["random_intercept"]
    theirs = model["computed_with"]["adaptive_quadrature_25_points"]
    yield Case(
        "Speed dating, random intercept",
        "independent 25-point adaptive quadrature; errors from the published Laplace fit",
        fit,
        theirs["coefficients"],
        model["published"]["standard_errors"],
        within=0.01,
        errors_within=0.03,
        others=loglik(fit, theirs["log_likelihood"], 0.01),
    )
    fit, theirs = verbagg.fit("crossed_intercepts"), verbagg.models["crossed_intercepts"]["published"]
    source = "MixedModels.jl, a Laplace approximation to our likelihood"
    yield Case(
        "VerbAgg, crossed intercepts",
        source,
        fit,
        theirs["coefficients"],
        theirs["standard_errors"],
        1 / 3,
        0.1,
    )


def instrumented(folder: Path) -> Iterator[Case]:
    import pyblp

    mroz = DataSet(folder / "mroz")
    fit = mroz.fit("control_function_logit", endogenous="nwifeinc", instruments="huseduc")
    theirs = mroz.models["control_function_logit"]["computed_with"]
    stage = mroz.models["control_function_probit"]["published"]
    squares = (fit.data["residual(nwifeinc)"] ** 2).sum()
    yield Case(
        "Mroz, logit control function",
        "statsmodels, whose errors ignore the first stage and are left out; first stage from the R Journal",
        fit,
        theirs["coefficients"],
        {},
        others={
            **loglik(fit, theirs["log_likelihood"]),
            "first-stage F": (fit.control.strength["f_statistic"].iloc[0], stage["first_stage_F"], 5e-4),
            "first-stage sum of squares": (squares, stage["first_stage_rss"], 0.5),
        },
    )
    fit = fit_shares(
        pd.read_csv(pyblp.data.NEVO_PRODUCTS_LOCATION),
        "shares ~ prices",
        market="market_ids",
        absorb="product_ids",
        endogenous="prices",
        instruments=[f"demand_instruments{k}" for k in range(20)],
    )
    theirs = DataSet(folder / "nevo_cereal").models["iv_logit"]["computed_with"]
    others = {"GMM objective": (fit.objective, theirs["gmm_objective"], allowance(theirs["gmm_objective"]))}
    source = "pyblp, whose tutorial prints -30 (1.0); fit_shares calls pyblp, so this checks only the wiring"
    yield Case(
        "Cereal, IV logit", source, fit, theirs["coefficients"], theirs["standard_errors"], others=others
    )


def main(folder: Path) -> int:
    """Print one Markdown table for each model, and return the number of figures that miss."""
    misses = 0
    for group in (conditional_logits, mixed_logits, random_intercepts, instrumented):
        for case in group(folder):
            print(f"### {case.title}\n\nReference: {case.source}. Tolerance: {case.tolerance()}.\n")
            print(
                "| Term | Ours | Reference | Our error | Reference error | Agrees "
                "|\n|---|--:|--:|--:|--:|---|"
            )
            for cells, agrees in case.rows():
                print(f"| {' | '.join(cells)} | {'yes' if agrees else 'NO'} |")
                misses += not agrees
            print()
    print(f"{misses} figures miss their tolerance." if misses else "Every figure agrees.")
    return misses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    sys.exit(bool(main(parser.parse_args().folder)))
