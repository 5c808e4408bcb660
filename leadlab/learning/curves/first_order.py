"""One gradient step a sample, averaged: the paper's rule and an implicit one that cannot diverge."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leadlab.arrays import Floats
from leadlab.compiled import kernel
from leadlab.errors import ConvergenceError
from leadlab.learning.curves.grid import quadrature
from leadlab.learning.curves.learners import SplineLearner, TreeLearner
from leadlab.learning.curves.stream import Samples


@dataclass(frozen=True)
class StepSettings:
    logistic: bool
    centred: bool
    paper: bool
    rate: float
    passes: int
    seed: int | None
    learner: SplineLearner | TreeLearner | None


@dataclass(frozen=True)
class FirstOrder:
    """`iterate` and `average` hold the function on the grid, then the intercept for centred rows."""

    settings: StepSettings
    weights: Floats
    centre: Floats
    iterate: Floats
    average: Floats
    steps: int = 0
    energy: float = 0.0

    @classmethod
    def start(cls, samples: Samples, y: Floats, settings: StepSettings) -> Self:
        share = (y.sum() + 0.5) / (len(y) + 1)
        level = np.log(share / (1 - share)) if settings.logistic else y.mean()
        first = np.append(np.zeros(len(samples.grid)), level * settings.centred)
        return cls(settings, quadrature(samples.grid), samples.centre() * settings.centred, first, first)

    @property
    def function(self) -> Floats:
        return self.average[:-1]

    @property
    def intercept(self) -> float:
        return float(self.average[-1] - self.centre @ (self.weights * self.function))

    def after(self, samples: Samples, y: Floats) -> Self:
        settings = self.settings
        iterate, average, taken = self.iterate.copy(), self.average.copy(), self.steps
        total = taken + settings.passes * len(y)
        added = sum(((rows - self.centre) ** 2 @ self.weights).sum() for _, rows in samples.blocks())
        energy = self.energy + settings.passes * float(added)
        typical = energy / total or 1.0
        rng = np.random.default_rng(None if settings.seed is None else [settings.seed, taken])
        for _ in range(settings.passes):
            for at, block in samples.blocks(rng.permutation(len(y))):
                rows = block - self.centre
                directions = rows if settings.learner is None else settings.learner(rows)
                counts = taken + 1.0 + np.arange(len(rows))
                if settings.paper:
                    sizes, shares = settings.rate / np.sqrt(counts), 1 / counts
                else:
                    # Iterate t has weight t(t+1), so the first half of the run counts for an eighth.
                    sizes, shares = (
                        np.full(len(rows), settings.rate / typical / np.sqrt(total)),
                        3 / (counts + 2),
                    )
                    sizes *= 4 if settings.logistic else 1
                damping = 0.0 if settings.paper else 0.25 if settings.logistic else 1.0
                _descend(
                    np.column_stack([rows * self.weights, np.ones(len(rows))]),
                    np.column_stack([directions, np.full(len(rows), settings.centred * typical / 10)]),
                    y[at], sizes, shares, damping, settings.logistic, iterate, average,
                )  # fmt: skip
                taken += len(rows)
        state = replace(self, iterate=iterate, average=average, steps=taken, energy=energy)
        size = np.abs(rows @ (self.weights * state.function)).max()
        scale = 100.0 if settings.logistic else np.abs(y).max() + abs(self.average[-1]) + 1
        if settings.paper and not size <= 1e3 * scale:
            raise ConvergenceError(
                f"The paper's steps diverged at rate {settings.rate:g}. Try a rate near {1 / typical:.2g}, "
                "or the default steps."
            )
        return state


@kernel
def _descend(
    rows: Floats,
    directions: Floats,
    y: Floats,
    sizes: Floats,
    shares: Floats,
    damping: float,
    logistic: bool,
    iterate: Floats,
    average: Floats,
) -> None:
    for i in range(len(y)):
        score = reach = 0.0
        for k in range(len(iterate)):
            score += rows[i, k] * iterate[k]
            reach += rows[i, k] * directions[i, k]
        slope = (1 / (1 + np.exp(-score)) if logistic else score) - y[i]
        move = sizes[i] * slope / (1 + damping * sizes[i] * reach)
        for k in range(len(iterate)):
            iterate[k] -= move * directions[i, k]
            average[k] += shares[i] * (iterate[k] - average[k])
