"""Set the simulated presets beside the figures that the thesis publishes for its private data.

python estimation/presets.py [--scale K] [--runs N] [--seed N]
"""

import argparse
import sys

import pandas as pd

import leadlab as ll
from leadlab.estimation.descriptive.effects import partial_effects, utility_dispersion
from leadlab.estimation.descriptive.logit import descriptive_logit
from leadlab.estimation.descriptive.summary import rates_by_regime
from leadlab.estimation.marketplace import MarketFit
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.reports.formats import MISSING, number
from leadlab.reports.markup import format_table
from leadlab.simulation.presets import PRESETS

# By table, for cleaning, babysitting and plumbing. The presets hold the figures that they were built from.
PUBLISHED = {
    "1.1 Descriptive: count so far": (None, None, -6.614),
    "1.1 Descriptive: later purchases": (None, None, -6.100),
    "1.2 P before": [preset.published["rate_before"] for preset in PRESETS.values()],
    "1.2 P after": [preset.published["rate_after"] for preset in PRESETS.values()],
    "1.3 beta1": [preset.coefficients[OBSERVED] for preset in PRESETS.values()],
    "1.3 beta2": [preset.coefficients[FUTURE] for preset in PRESETS.values()],
    "1.3 alpha": [preset.coefficients[PRICE] for preset in PRESETS.values()],
    "1.4 One more buyer": (-0.361, -0.710, -0.794),
    "1.4 One more to come": (-0.260, -0.807, -0.666),
    "1.4 Price up 20%": (-0.201, -0.185, -0.079),
    "1.6 Congestion, display": [preset.published["congestion"] for preset in PRESETS.values()],
    "1.6 Congestion, hidden": ("0.547 to 0.570", "0.556 to 0.574", "0.557 to 0.586"),
    "1.6 Wasted leads, display": [preset.published["wasted_leads"] for preset in PRESETS.values()],
    "1.6 Wasted leads, hidden": ("0.595 to 0.602", "0.715 to 0.725", "0.479 to 0.495"),
    "1.6 Revenue, hidden over display": ("0.90 to 0.93", "1.13 to 1.18", "1.17 to 1.22"),
    "1.7 Variance of utility": (1.68, 1.96, 2.11),
    "1.8 Chance of a deal, one buyer": (0.333, 0.08, 0.425),
    "1.9 Deals, display over hide": (None, 1.08, 1.09),
}


def measured(fit: MarketFit, runs: int, seed: int) -> list[object]:
    """In the order of `PUBLISHED`."""
    table = ll.compare(fit, ["display", "hide", "hide-pessimistic"], runs, seed).table
    levels = table.pivot(index="scenario", columns="metric", values="value")
    shown, hidden = levels.loc["display"], levels.drop(index="display")
    closing = fit.closing.table.set_index(["market", "buyers"])["probability"] if fit.closing else pd.Series()

    def ends(values: pd.Series) -> str:
        return f"{number(values.min())} to {number(values.max())}"

    return [
        *descriptive_logit(fit).params[[OBSERVED, "later_purchases"]],
        *rates_by_regime(fit.market)["rate"],
        *fit.params[[OBSERVED, FUTURE, PRICE]],
        *partial_effects(fit, seed=seed)["estimate"][[OBSERVED, FUTURE, PRICE]],
        shown["congestion"],
        ends(hidden["congestion"]),
        shown["wasted_leads"],
        ends(hidden["wasted_leads"]),
        ends(hidden["revenue"] / shown["revenue"]),
        utility_dispersion(fit, seed=seed)["variance"],
        closing.get((fit.market.name, 1)),
        shown["closed_deals"] / levels.loc["hide", "closed_deals"] if "closed_deals" in levels else None,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    markets = {name: ll.simulate_market(name, scale=args.scale, seed=args.seed) for name in PRESETS}
    log = pd.concat([each.log.assign(market=name) for name, each in markets.items()], ignore_index=True)
    design = markets["cleaning"]
    fits = ll.fit_market(log, design.covariates, design.interventions, seed=args.seed)
    columns: dict[str, list[object]] = {"Table": list(PUBLISHED)}
    for position, name in enumerate(PRESETS):
        columns[f"{name}, thesis"] = [row[position] or MISSING for row in PUBLISHED.values()]
        columns[f"{name}, simulated"] = measured(fits[name], args.runs, args.seed)
    print(format_table(pd.DataFrame(columns, dtype=object)))


if __name__ == "__main__":
    try:
        main()
    except ll.LeadlabError as error:
        sys.exit(str(error))
