"""Fits side by side, as a paper prints them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from leadlab.errors import InputError, unknown
from leadlab.estimation.results.estimates import Estimates
from leadlab.plain_settings import whole_number
from leadlab.reports.formats import number, shown
from leadlab.reports.markup import Table, typeset

Fits = Estimates | Sequence[Estimates] | Mapping[str, Estimates]


def _by_label(fits: Fits) -> dict[str, Estimates]:
    fits = getattr(fits, "fits", fits)  # those of a log with several markets
    if isinstance(fits, Estimates):
        fits = [fits]
    if isinstance(fits, Sequence):
        fits = {f"({position})": fit for position, fit in enumerate(fits, 1)}
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(f, Estimates) for f in fits.values()):
        raise InputError("model_table takes a fit, a list of fits, or a dict of fits by column heading.")
    return {str(label): fit for label, fit in fits.items()}


def _footer(fit: Estimates, likelihood: bool) -> dict[str, object]:
    choice = getattr(fit, "choice", fit)
    size = getattr(choice, "size", None)
    return {
        "Estimator": getattr(fit, "estimator", None),
        "Observations": size and size.rows,
        "Choice sets": size.sets if size and size.sets != size.rows else None,
        "Parameters": getattr(choice, "n_parameters", None),
        "Log-likelihood": getattr(choice, "loglik", None) if likelihood else None,
        "Pseudo R2": getattr(choice, "pseudo_r2", None) if likelihood else None,
        "Converged": fit.converged,
    }


def model_table(
    fits: Fits,
    format: str = "markdown",
    *,
    terms: Sequence[str] | Mapping[str, str] | None = None,
    digits: int = 3,
    likelihood: bool = False,
    note: str = "",
) -> Table:
    """Estimates over their standard errors, one column a fit.

    Args:
        fits: A fit, a list of fits, a dict of fits by heading, or the fits of several markets.
        format: "latex" (needs booktabs), "markdown", "html" or "csv", which is unrounded.
        terms: The terms to show, in order, or a dict from term to label.
        digits: Significant digits.
        likelihood: Add the log-likelihood and pseudo R2. With crossed effects they take seconds a fit.
        note: Text to add below the table.
    """
    labelled = _by_label(fits)
    digits = whole_number("digits", digits, most=17)
    known = {term: term for fit in labelled.values() for term in fit.params.index}
    if terms is None:
        terms = known
    elif not isinstance(terms, Mapping):
        terms = {term: term for term in ([terms] if isinstance(terms, str) else terms)}
    if missing := [term for term in terms if term not in known]:
        raise unknown("term", missing[0], known)
    footers = [_footer(fit, likelihood) for fit in labelled.values()]
    statistics = [name for name in footers[0] if any(footer[name] is not None for footer in footers)]

    columns = [[text for name in terms.values() for text in (str(name), "")]]
    values: dict[str, list[object]] = {"term": [*terms.values(), *statistics]}
    for (label, fit), footer in zip(labelled.items(), footers, strict=True):
        estimates, errors = fit.params.to_dict(), fit.std_errors.to_dict()
        columns.append([])
        for term in terms:
            if term not in estimates:
                columns[-1] += ["", ""]
            else:
                error = "boundary" if term in fit.boundary else number(errors[term], digits)
                columns[-1] += [number(estimates[term], digits), f"({error})"]
        values[f"{label} estimate"] = [*map(estimates.get, terms), *map(footer.get, statistics)]
        values[f"{label} std_error"] = [*map(errors.get, terms), *[None] * len(statistics)]
    below = [[name, *(shown(footer[name]) for footer in footers)] for name in statistics]
    return typeset(
        ["", *labelled],
        [list(zip(*columns, strict=True)), below],
        format,
        note=" ".join(["Standard errors in parentheses.", *_cautions(labelled), note]).strip(),
        values=pd.DataFrame(values, dtype=object),
    )


def _cautions(fits: Mapping[str, Estimates]) -> list[str]:
    controls = {label: getattr(getattr(fit, "choice", fit), "control", None) for label, fit in fits.items()}
    flagged = {
        "Weak instruments": [label for label, control in controls.items() if control and control.weak],
        "Grouped fixed effects, which are biased on lead logs": [
            label for label, fit in fits.items() if getattr(fit, "estimator", None) == "thesis"
        ],
    }
    return [f"{caution}: {', '.join(labels)}." for caution, labels in flagged.items() if labels]
