"""Simulated inverse problems with a known answer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import erf

from leadlab.arrays import Floats


@dataclass(frozen=True)
class SimulatedProblem:
    X: Floats
    y: Floats
    grid: Floats
    function: Floats

    def error(self, estimate: Floats) -> float:
        """The mean squared error in the function."""
        return float(np.mean((estimate - self.function) ** 2))


def brownian_curves(n: int, shape: Literal["sine", "wave"] = "sine", seed: int = 0) -> SimulatedProblem:
    """The paper's functional regression: Brownian paths made on 1,000 points and seen on 100."""
    rng = np.random.default_rng(seed)
    fine = np.arange(1, 1001) / 1000
    function = np.sin(4 * np.pi * fine) if shape == "sine" else 1 - 2 * (np.floor(4 * fine - 1e-9) % 2)
    seen = slice(4, None, 10)
    curves, signal = np.empty((n, 100)), np.empty(n)
    for start in range(0, n, 1000):
        paths = rng.standard_normal((min(1000, n - start), 1000)).cumsum(axis=1) / np.sqrt(1000)
        curves[start : start + 1000], signal[start : start + 1000] = paths[:, seen], paths @ function / 1000
    y = signal + 0.2 * signal.std() * rng.standard_normal(n)
    return SimulatedProblem(curves, y, fine[seen], function[seen])


def running_totals(seed: int = 0) -> SimulatedProblem:
    """The paper's deconvolution: the running integral of exp(-w^2), with noise of variance 2."""
    grid = np.linspace(-10, 10, 201)
    noise = np.sqrt(2) * np.random.default_rng(seed).standard_normal(len(grid))
    return SimulatedProblem(
        grid[:, None], np.sqrt(np.pi) / 2 * (1 + erf(grid)) + noise, grid, np.exp(-(grid**2))
    )


def activity_curves(agents: int = 4000, seed: int = 0) -> SimulatedProblem:
    """Agents' daily lead views over four weeks, and whether each bought in the week after.

    Recent views raise the odds of buying. Views three weeks ago, since dropped, lower them.
    """
    rng = np.random.default_rng(seed)
    days = np.arange(-28.0, 0.0)
    interest = rng.normal(1.0, 0.4, (agents, 1)) + rng.normal(0, 0.1, (agents, len(days))).cumsum(axis=1)
    views = rng.poisson(np.exp(interest)).astype(np.float64)
    function = 0.12 * np.exp(days / 4) - 0.03 * np.exp(-(((days + 20) / 5) ** 2))
    bought = np.trapezoid(views * function, days) - 1 + rng.logistic(size=agents) > 0
    return SimulatedProblem(views, bought.astype(np.float64), days, function)
