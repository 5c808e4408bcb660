"""Monte Carlo of the control function on simulated choices with strongly endogenous prices."""

import argparse

import numpy as np
import pandas as pd

from leadlab import fit_choice

TRUTH = -1.0
# The instruments' strength, the utility of the price's unexplained part, and how many sets share an offer.
DESIGNS = {
    "strong": (1.0, 3.5, 1),
    "shared offers": (1.0, 1.0, 25),
    "weak": (0.02, 1.0, 1),
}


def simulate(design: str, seed: int, sets: int = 1500, products: int = 3) -> pd.DataFrame:
    strength, confounding, sharing = DESIGNS[design]
    rng = np.random.default_rng(seed)
    offers = rng.normal(size=(4, sets // sharing, products))
    cost, tax, quality, hidden = np.repeat(offers, sharing, axis=1)
    price = strength * (cost + 0.5 * tax) + 0.3 * quality + 2 * hidden
    utility = TRUTH * price + 0.5 * quality + 2 * confounding * hidden
    best = (np.column_stack([utility, np.zeros(sets)]) + rng.gumbel(size=(sets, products + 1))).argmax(axis=1)
    chosen = best[:, None] == np.arange(products)
    columns = {"chosen": chosen, "price": price, "quality": quality, "cost": cost, "tax": tax}
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.assign(visit=frame.index // products)


def replicate(design: str, seed: int) -> dict[str, float]:
    frame, sets = simulate(design, seed), {"situation": "visit", "outside": True}
    fit = fit_choice(
        frame, "chosen ~ price + quality", endogenous="price", instruments=["cost", "tax"], **sets
    )
    by_hand = fit_choice(fit.with_residuals(), "chosen ~ price + quality + `residual(price)`", **sets)
    low, high = fit.conf_int().loc["price"]
    return {
        "estimate": fit.params["price"],
        "error": fit.std_errors["price"],
        "uncorrected": by_hand.std_errors["price"],
        "no control": fit_choice(frame, "chosen ~ price + quality", **sets).params["price"],
        "coverage": low < TRUTH < high,
        "AR coverage": fit.control.reduced_form.test({"price": TRUTH}).p_value > 0.05,
        "over-id rejects": fit.control.overidentification.p_value < 0.05,
        "called weak": fit.control.weak,
    }


def monte_carlo(design: str, replicates: int) -> pd.Series:
    runs = pd.DataFrame([replicate(design, seed) for seed in range(replicates)])
    means, spread = runs.mean(), runs["estimate"].std()
    ratios = {
        "spread": spread,
        "bias / spread": (means["estimate"] - TRUTH) / spread,
        "error / spread": means["error"] / spread,
        "uncorrected / spread": means["uncorrected"] / spread,
    }
    return pd.concat([means[["no control", "estimate"]], pd.Series(ratios), means.iloc[4:]])


def main(quick: bool = False) -> None:
    replicates = 40 if quick else 1000
    table = pd.DataFrame({design: monte_carlo(design, replicates) for design in DESIGNS})
    print(f"The price coefficient is {TRUTH:g}. Means over {replicates} simulated samples of each design:")
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    main(parser.parse_args().quick)
