"""The simulated presets against the thesis's figures: Table 1.2's P and the display column of Table 1.6."""

import argparse

import pandas as pd

from leadlab.simulation.presets import PRESETS
from leadlab.simulation.simulator import simulate_market


def figures(preset: str, seed: int) -> dict[str, float]:
    truth = simulate_market(preset, seed=seed)
    levels = truth.outcomes(["display", "hide"], runs=4).table.set_index(["scenario", "metric"])["value"]
    return {
        "views": truth.market.n_rows,
        "rate_before": truth.beliefs.rates[0],
        "rate_after": truth.beliefs.rates[1],
        **{metric: levels["display", metric] for metric in ("congestion", "wasted_leads")},
        **{f"{metric}, hide": levels["hide", metric] for metric in ("congestion", "wasted_leads")},
        "revenue ratio, hide": levels["hide", "revenue"] / levels["display", "revenue"],
    }


def main(quick: bool = False) -> None:
    for name, preset in PRESETS.items():
        markets = pd.DataFrame([figures(name, seed) for seed in range(2 if quick else 20)])
        thesis = pd.Series({"views": preset.views, **preset.published})
        frame = pd.DataFrame({"mean": markets.mean(), "sd across markets": markets.std()}).assign(
            thesis=thesis
        )
        print(frame.rename_axis(name).round(4).to_string(na_rep=""), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
