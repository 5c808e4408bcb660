"""Regret of the online learners on simulated knapsacks, and on Theorem 3's instance."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.learning_sheet import Sheet
from leadlab import learning
from leadlab.learning.pages import line_chart

PAPER, DEFAULT = "EllipsoidalCones, paper +", "RobustLearner +"
# A plus marks a learner that is told that the cost is non-negative. Beside each is the mean and standard
# deviation of its regret over five seeds in an independent implementation.
LEARNERS = {
    DEFAULT: (partial(learning.RobustLearner, prior="nonnegative"), None),
    PAPER: (partial(learning.EllipsoidalCones, weights="paper"), (20.7, 3.2)),
    "ProjectedCones": (learning.ProjectedCones, (31.6, 8.5)),
    "ExponentialWeights +": (learning.ExponentialWeights, (32.1, 2.2)),
    "GradientDescent +": (partial(learning.GradientDescent, prior="nonnegative"), (47.8, 1.7)),
    "CoRectron": (learning.CoRectron, (16.0, 1.4)),
    "EllipsoidalCones +": (learning.EllipsoidalCones, (17.1, 2.9)),
    "RobustLearner": (learning.RobustLearner, None),
    "OnlineIncenter": (learning.OnlineIncenter, (11.0, 0.9)),
    "OnlineIncenter +": (partial(learning.OnlineIncenter, prior="nonnegative"), None),
}
EXPERTS = {
    "exact": (20_000, {}),
    "slips": (20_000, {"slips": 0.05}),
    "slips, T = 4,000": (4_000, {"slips": 0.05}),
    "jitter, T = 4,000": (4_000, {"jitter": 0.2}),
}
# The default learner's constants were chosen on seeds below 100.
FIRST_SEED = 1_000


def knapsack(sheet: Sheet, quick: bool) -> None:
    paths: dict[str, dict[str, list]] = {kind: {} for kind in EXPERTS}
    gauges = []
    for kind, (rounds, errors) in EXPERTS.items():
        rounds //= 10 if quick else 1
        for seed in range(FIRST_SEED, FIRST_SEED + (1 if quick else 20)):
            expert = learning.knapsack_expert(10, rounds, seed=seed, **errors)
            for name, (build, _) in LEARNERS.items():
                if errors and "Incenter" in name:
                    continue
                learner = build(10, rounds)
                paths[kind].setdefault(name, []).append(expert.regret(learner))
                if not errors and hasattr(learner, "gauge"):
                    gauges.append(learner.gauge(expert.cost))

    final = {
        kind: pd.DataFrame({name: np.array(runs)[:, -1] for name, runs in by.items()})
        for kind, by in paths.items()
    }
    table = pd.DataFrame({kind: runs.mean() for kind, runs in final.items()}).loc[list(LEARNERS)]
    table.insert(1, "sd", final["exact"].std())
    bands = pd.DataFrame({name: band for name, (_, band) in LEARNERS.items() if band}, ["mean", "sd"]).T
    table.insert(2, "reference", bands["mean"])
    charts = {}
    for kind in ("exact", "slips"):
        at = np.geomspace(10, len(paths[kind][PAPER][0]), 60).astype(int)
        lines = {name: (at, np.mean(paths[kind][name], axis=0)[at - 1]) for name in list(LEARNERS)[:6]}
        charts[f"Expert: {kind}"] = line_chart(lines, "Rounds", "Regret", log=True)
    sheet.show("Knapsack regret, d = 10, T = 20,000", table, charts)

    distance = ((table["exact"] - bands["mean"]).abs() / bands["sd"]).max()
    sheet.goal("Regret within 2 sd of each reference; farthest", distance, distance <= 2)
    sheet.goal("True cost inside every cone; largest gauge", max(gauges), max(gauges) <= 1)
    for kind, most in {"exact": 0.5, "slips": 1.5, "slips, T = 4,000": 1.5}.items():
        ratio = table.loc[DEFAULT, kind] / table.loc[PAPER, kind]
        worst = (final[kind][DEFAULT] / final[kind][PAPER]).max()
        sheet.goal(f"Default / paper at most {most} ({kind}; worst seed {worst:.2f})", ratio, ratio <= most)


def trap(sheet: Sheet, quick: bool) -> None:
    instance, horizons = learning.GreedyTrap(), [25, 50, 100] if quick else [100, 300, 1000]
    table = pd.DataFrame(
        {
            build.__name__: [instance.regret(build(3, T, prior=instance.prior), T)[-1] for T in horizons]
            for build in (learning.GreedyCircumcenter, learning.EllipsoidalCones, learning.RobustLearner)
        },
        horizons,
    )
    chart = line_chart({name: (horizons, table[name]) for name in table}, "T", "Regret", log=True)
    sheet.show("Theorem 3's instance, by T", table, {"Regret": chart})
    slope = np.polyfit(np.log(horizons), np.log(table["GreedyCircumcenter"]), 1)[0]
    sheet.goal("The greedy circumcenter's regret is linear; slope", slope, slope > 0.9)
