"""The parts of a report that an analyst checks: the estimates, the fit, diagnostics and assumptions."""

import pandas as pd
from markupsafe import Markup

from leadlab.counterfactuals.scenarios import STATUS_QUO
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.reports import figures, page
from leadlab.reports.changes import level, outcome_label, policy_label, span
from leadlab.reports.findings import Findings
from leadlab.reports.formats import MISSING, listed, number, percent
from leadlab.reports.page import Cell
from leadlab.reports.verdict import KEY_TERMS

_TERMS = {
    **{term: label.capitalize() for term, label in KEY_TERMS.items()},
    "sd(lead_id)": "Spread of lead quality",
    "sd(agent_id)": "Spread of agents' keenness",
}
_CAUSES = {
    OBSERVED: "one more buyer so far",
    FUTURE: "one more buyer expected later",
    PRICE: "a price 20% higher",
}
ASSUMPTIONS = (
    "The same leads are posted and the same agents look at them under every policy, unless it sets their "
    "number or lifetime. Agents who leave or join because of a policy are not modelled, so these are "
    "short-run effects.",
    "Each day an agent picks among the leads that they viewed, or buys none. Their tastes stay the same "
    "under every policy.",
    "Agents expect as much competition to come as the lead's age and the market's purchase rate imply, and "
    "learn the new rate after a change.",
    "When an agent happens to look at a lead is unrelated to how much that agent likes it.",
    "Intervals count the uncertainty of the estimates, of each lead's and agent's own effect, and of "
    "simulation. They do not count the chance that the model is wrong.",
)


def _effect_sentence(term: str, estimate: float, low: float, high: float) -> str:
    interval = f"95% interval {span(percent(low, 0, sign=True), percent(high, 0, sign=True))}"
    if not (low > 0 or high < 0):
        return f"The data cannot tell whether {_CAUSES[term]} puts agents off ({interval})."
    verb = "raises" if estimate > 0 else "cuts"
    size = percent(abs(estimate), 0)
    return f"{_CAUSES[term].capitalize()} {verb} a lead's chance of being bought by {size} ({interval})."


def coefficients(findings: Findings) -> Markup:
    """The main terms in view and the rest folded away, with the estimator's measured bias beside them."""
    recovery = [] if findings.recovery is None else findings.recovery.to_dict("records")
    bias = {row["term"]: row["bias"] for row in recovery if row["estimator"] == findings.estimator}
    bootstrap = {} if findings.bootstrap is None else findings.bootstrap.to_dict("index")
    rows = {}
    for term, row in findings.estimates.table.to_dict("index").items():
        name = str(term)
        interval = span(number(row["ci_low"]), number(row["ci_high"]))
        rows[name] = {
            "Term": Cell(_TERMS[name], name) if name in _TERMS else name,
            "Estimate": Cell(
                number(row["estimate"]),
                "at the boundary" if name in findings.estimates.boundary else interval,
            ),
            "Standard error": row["std_error"],
        }
        if bootstrap:
            rows[name]["Bootstrap error"] = bootstrap.get(term, {}).get("std_error")
        if bias:
            rows[name]["Bias in simulation"] = number(bias[name], sign=True) if name in bias else MISSING
    main = pd.DataFrame([rows[term] for term in _TERMS if term in rows])
    rest = pd.DataFrame([row for term, row in rows.items() if term not in _TERMS])
    status = "converged" if findings.estimates.converged else "did NOT converge"
    caption = f"Utility per unit, with 95% intervals. The “{findings.estimator}” estimator {status}."
    others = page.details(f"The other {len(rest)} coefficients", page.table(rest)) if len(rest) else ""
    return page.join(page.table(main, caption), others)


def behaviour(findings: Findings) -> Markup:
    effects = {str(term): tuple(row) for term, row in findings.effects.iterrows()}
    sentences = [_effect_sentence(term, *effects[term]) for term in _CAUSES]
    own, together = (
        f"{number(effects[name][0], 2)} ({span(number(effects[name][1], 2), number(effects[name][2], 2))})"
        for name in ("price_elasticity", "all_prices_elasticity")
    )
    sentences.append(
        f"The price elasticity is {own} for one lead, and {together} if all prices move together."
    )
    beliefs = findings.beliefs
    curve = (
        f"Agents expect {number(beliefs.n0)}, changing by {percent(beliefs.decay - 1, sign=True)} an hour."
    )
    if findings.unseen_share > 0 and findings.estimator != "thesis":
        curve += f" That adds {percent(findings.unseen_share, 0)} for buyers whom the log omits."
    return page.join(
        page.bullets(sentences),
        page.grid(
            page.chart(
                figures.effects(findings),
                "What changes a lead's chance",
                "Averaged over views, with all else held as logged.",
            ),
            page.chart(figures.views_to_come(findings), "Views still to come", curve),
        ),
        page.heading("Coefficients"),
        coefficients(findings),
        page.details("The chance of a deal by number of buyers", _closing(findings)),
    )


def _closing(findings: Findings) -> Markup:
    if findings.closing is None or findings.closing.empty:
        return Markup()
    rows = [
        (str(row["buyers"]), row["leads"], percent(row["probability"]), percent(row["std_error"]))
        for row in findings.closing.to_dict("records")
    ]
    frame = pd.DataFrame(rows, columns=["Buyers", "Leads", "Chance of a deal", "Standard error"])
    return page.table(frame, " ".join(findings.closing_notes))


def replay(findings: Findings) -> Markup:
    check = findings.comparison.check
    rows, outside = [], []
    for row in check[check["check"] == "totals"].to_dict("records"):
        metric, low, high = row["level"], row["low"], row["high"]
        replayed = Cell(level(metric, row["replayed"]), span(level(metric, low), level(metric, high)))
        rows.append((outcome_label(metric), level(metric, row["observed"]), replayed))
        outside += [outcome_label(metric).lower()] * (row["observed"] < low or row["observed"] > high)
    judged = check.dropna(subset=["observed", "low"])
    points = judged[judged["check"] != "totals"]
    inside = int(points["observed"].between(points["low"], points["high"]).sum())
    totals = f"misses the log's {listed(outside)}" if outside else "holds each of the log's totals"
    summary = (
        f"Replaying today's policy should give back the log. The replay's 95% interval {totals}, and holds "
        f"{inside} of the {len(points)} logged points in the charts."
    )
    captions = {
        "sales per lead": ("Buyers per lead", "Lines are the replay's 95% intervals."),
        "rate by count": (
            "Purchases by the count shown",
            "Good leads gather buyers, so this can rise though buyers deter.",
        ),
        "rate by age": ("Purchases by the lead's age", "Lines are the replay's 95% intervals."),
    }
    return page.join(
        page.paragraph(summary if len(judged) else "One run gives no interval to hold the log against."),
        page.grid(
            page.table(pd.DataFrame(rows, columns=["", "In the log", "Replayed"])),
            *(page.chart(figures.replay_check(findings, name), *captions[name]) for name in figures.CHECKS),
        ),
    )


def _equilibrium(findings: Findings) -> Markup:
    rows = [
        (
            Cell(policy_label(row["scenario"]), f"pricing regime {row['regime']}"),
            percent(row["rate"], 2),
            Cell(number(row["residual"], 2), f"tolerance {number(row['tolerance'], 2)}"),
            row["unique"],
        )
        for row in findings.comparison.equilibria.to_dict("records")
    ]
    frame = pd.DataFrame(
        rows, columns=["Policy", "Purchases per view", "Largest residual", "Same from both sides"]
    )
    return page.table(frame)


def instruments(findings: Findings) -> Markup:
    if not findings.instruments:
        return Markup()
    role = f"The estimates use instruments for {listed(findings.instrumented)}."
    if findings.robustness is not None:
        row = findings.robustness.to_dict("index")[OBSERVED]
        estimate, low, high = (number(row[name]) for name in ("estimate", "ci_low", "ci_high"))
        role = (
            f"A check with instruments puts the coefficient of competition so far at {estimate} ({low} to "
            f"{high}), against {number(findings.estimates.params[OBSERVED])}. It does not enter the answer."
        )
    blocks = [
        page.facts({label: part})
        if isinstance(part, str)
        else page.table(part.rename_axis(label).reset_index())
        for label, part in findings.instruments.items()
    ]
    weak = "Their estimates and tests are unreliable. Only the Anderson-Rubin set remains valid."
    return page.join(
        page.heading("Control function"),
        page.callout("The instruments are weak.", weak) if findings.weak_instruments else "",
        page.paragraph(role),
        page.details("Estimates, first stage and tests", *blocks),
    )


def validation(findings: Findings) -> Markup:
    if findings.recovery is None:
        return Markup()
    records = findings.recovery.to_dict("records")
    rows = [
        (
            Cell(_TERMS.get(row["term"], row["term"]), row["estimator"]),
            row["truth"],
            row["mean"],
            number(row["bias_in_errors"], 2, sign=True),
            Cell(percent(row["coverage"], 0), f"of {row['replicates']:,}"),
        )
        for row in records
    ]
    columns = ["Term", "Truth", "Mean estimate", "Bias, in standard errors", "95% intervals that cover"]
    held_out = findings.held_out
    return page.join(
        page.heading("Does the estimator recover a known truth?"),
        page.paragraph(
            "Purchases were simulated on this log's own visits, and the model was fitted to them again."
        ),
        page.table(pd.DataFrame(rows, columns=columns)),
        ""
        if held_out is None or held_out.empty
        else page.table(
            held_out.drop(columns="market").rename(columns=lambda name: name.replace("_", " ").capitalize()),
            "Prediction of days that were held out of the fit. A lower log loss is better.",
        ),
        page.bullets(findings.validation_notes),
    )


def notes(findings: Findings) -> Markup:
    return page.bullets(
        dict.fromkeys([*findings.estimates.notes, *findings.comparison.notes, *findings.closing_notes])
    )


def diagnostics(findings: Findings) -> Markup:
    unique = bool(findings.comparison.equilibria["unique"].all())
    status = {
        "Converged": "yes" if findings.estimates.converged else "NO",
        "Equilibrium": f"{'the same' if unique else 'NOT the same'} from above and from below"
        + ", for every policy" * unique,
    }
    caption = (
        "Each replay revises the belief, from 0% (solid) and from 100% (dashed), in the last pricing regime."
    )
    return page.join(
        page.grid(
            page.facts(status | findings.method),
            page.chart(figures.tatonnement(findings), "How beliefs settle", caption),
        ),
        page.details("Equilibrium of each policy", _equilibrium(findings)),
        page.details("Notes on the data, the fit and the replay", notes(findings)),
        instruments(findings),
        validation(findings),
    )


def policy_assumptions(findings: Findings) -> Markup:
    lines: dict[str, list[str]] = {}
    assumptions = findings.comparison.assumptions
    for name, line in zip(assumptions["scenario"], assumptions["assumption"], strict=True):
        lines.setdefault(name, []).append(line)
    described = {policy_label(name): " ".join(each) for name, each in lines.items()}
    gaps = [
        f"{outcome_label(row['metric']).lower()} by {percent(row['relative'], sign=True)}"
        for row in findings.comparison.empty_signal.to_dict("records")
        if row["metric"] in (findings.reach, "revenue")
    ]
    other_rule = (
        "Under “Hide the count” agents guess the count by a rule of thumb. If they knew its true mean at "
        f"each age instead, the levels under hiding would differ: {listed(gaps)}."
    )
    key = (
        "beta1 and beta2 are the coefficients of competition so far and to come, P is the purchase rate, "
        "and N the views to come."
    )
    return page.details(
        "What each policy assumes",
        page.facts(described),
        page.paragraph(key, small=True) if set(lines) != {STATUS_QUO} else "",
        page.paragraph(other_rule) if gaps else "",
    )
