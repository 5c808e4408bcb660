"""Strategic regret against the horizon, and Theorem 4.1's population against a grid of shifts."""

import numpy as np
import pandas as pd

from benchmarks.learning_sheet import Sheet
from leadlab import learning
from leadlab.learning.pages import line_chart

DIM, BUDGET, NOISE, LIKED = 5, 0.3, 0.1, [0.0, 1.0]


def _printed_sign(policy):
    gap = np.linalg.norm(np.diff(policy.rewards.weights, axis=0))
    return learning.ShiftedBoundaries(policy.rewards, LIKED, -BUDGET * gap)


RULES = {
    "Explore-First": None,
    "Unshifted": lambda policy: learning.ShiftedBoundaries(policy.rewards, LIKED),
    "Printed sign": _printed_sign,
}


def _regret(horizon: int, seed: int, deploy) -> tuple[float, float]:
    """The total, and the part after exploration."""
    rng = np.random.default_rng(seed)
    truth = learning.Rewards(rng.standard_normal((2, DIM)) / np.sqrt(DIM))
    learner = learning.ExploreFirst(DIM, horizon, BUDGET, LIKED, seed=seed)
    types = rng.uniform(-1, 1, (horizon, DIM))
    path = learning.strategic_regret(learner, truth, types, noise=NOISE, seed=seed, deploy=deploy)
    return path[-1], path[-1] - path[learner.exploration - 1]


def regret(sheet: Sheet, quick: bool) -> None:
    horizons = [1_000, 10_000] if quick else [1_000, 10_000, 100_000, 1_000_000]
    seeds = range(1_000, 1_001 if quick else 1_005)
    means = {
        name: np.mean([[_regret(T, seed, deploy) for T in horizons] for seed in seeds], axis=0)
        for name, deploy in RULES.items()
    }
    table = pd.DataFrame(
        {name: each[:, 0] for name, each in means.items()}, [f"T = {T:,}" for T in horizons]
    ).T
    slopes = np.array([np.polyfit(np.log(horizons), np.log(each), 1)[0] for each in means.values()])
    table["slope"], table["slope after exploring"] = slopes.T
    chart = line_chart(
        {name: (horizons, each[:, 0]) for name, each in means.items()}, "T", "Regret", log=True
    )
    sheet.show("Strategic regret", table, {"Regret against the horizon": chart})
    sheet.goal("Explore-First's slope at most 0.72", slopes[0, 0], slopes[0, 0] <= 0.72)
    for name, (total, later) in zip(list(RULES)[1:], slopes[1:], strict=True):
        sheet.goal(f"{name} is linear after exploring (with it: {total:.2f}); slope", later, later >= 0.95)
    _counterexample(sheet, 21 if quick else 101)


def _counterexample(sheet: Sheet, points: int) -> None:
    population = learning.inseparable_population()
    shifts = np.linspace(-2, 3, points) * population.budget
    wrong = np.empty((points, points))
    for left, right in np.ndindex(wrong.shape):
        matrix = np.zeros((3, 3))
        matrix[1, [0, 2]] = shifts[left], shifts[right]
        policy = learning.ShiftedBoundaries(population.rewards, population.agent_rewards, matrix)
        outcome = learning.play(policy, population.rewards, population.types, population.budget)
        wrong[left, right] = len(outcome.stranded) / len(population.types)
    lines = {"Equal shifts": (shifts, wrong.diagonal()), "Best other shift": (shifts, wrong.min(axis=1))}
    table = pd.DataFrame({"least": wrong.min(), "median": np.median(wrong)}, ["share given a wrong action"])
    chart = line_chart(lines, "Shift of one boundary", "Share wrong")
    sheet.show(f"Theorem 4.1's population, {points} x {points} shifts", table, {"Wrong actions": chart})
    sheet.goal("Every pair of shifts gets some agents wrong; least share", wrong.min(), wrong.min() > 0)
