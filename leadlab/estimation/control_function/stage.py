"""The linear regressions of a control function: the first stage, its strength, and 2SLS on the choices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.estimation.covariance import clustered_square, group_sums, semidefinite
from leadlab.estimation.design.columns import nested
from leadlab.estimation.identification import redundant_columns
from leadlab.estimation.problem import Factor
from leadlab.estimation.spectrum import Spectrum

WEAK_F = 10.0


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of a linear regression: their weights, fixed effects and clusters."""

    weights: Floats
    absorbed: tuple[Factor, ...]
    clusters: tuple[Factor, ...]

    def within(self, matrix: Floats) -> Floats:
        """Net of the fixed effects."""
        absorbed = [factor.codes for factor in self.absorbed]
        if not absorbed:
            return matrix
        if len(absorbed) == 1:
            factor = self.absorbed[0]
            totals = group_sums(
                np.column_stack([matrix, np.ones(len(matrix))]) * self.weights[:, None], factor
            )
            return np.asarray(matrix - (totals[:, :-1] / np.maximum(totals[:, -1:], 1e-300))[factor.codes])
        import pyhdfe

        scale = np.maximum(np.abs(matrix).max(axis=0), 1e-300)
        sweep = pyhdfe.create(
            np.column_stack(absorbed), drop_singletons=False, compute_degrees=False, options={"tol": 1e-11}
        )
        return np.asarray(sweep.residualize(matrix / scale, self.weights[:, None]) * scale)

    def independent(self, matrix: Floats) -> tuple[Floats, Ints]:
        """The columns, net of fixed effects, that earlier ones do not reproduce, and their positions."""
        net = self.within(matrix)
        redundant = redundant_columns((net.T * self.weights) @ net, self.weights @ matrix**2)
        kept = np.array([j for j in range(matrix.shape[1]) if j not in redundant], dtype=int)
        return net[:, kept], kept

    @property
    def count(self) -> float:
        return max(float(self.weights.sum()), len(self.weights))

    def coefficients(self, outcome: Floats, *blocks: Floats) -> Floats:
        """Least squares on exogenous columns; 2SLS if endogenous columns and instruments follow."""
        from linearmodels.iv import IV2SLS

        # The triangular factor has the data's cross products in a few rows, so the library's many passes
        # cost nothing. Its columns get unit length, because the library's rank check depends on scale.
        stacked = np.column_stack([*blocks, outcome]) * np.sqrt(self.weights)[:, None]
        pieces = [np.linalg.qr(stacked[row : row + 2048], "r") for row in range(0, len(stacked), 2048)]
        *reduced, target = np.hsplit(
            np.linalg.qr(np.vstack(pieces), "r"), np.cumsum([b.shape[1] for b in blocks])
        )
        scales = [np.linalg.norm(block, axis=0) for block in reduced]
        scaled = [block / scale if scale.size else None for block, scale in zip(reduced, scales, strict=True)]
        fit = IV2SLS(target, *[*scaled, None, None][:3]).fit(cov_type="unadjusted")
        return np.asarray(fit.params.to_numpy() / np.concatenate(scales[:2]))

    def bread(self, regressors: Floats) -> Floats:
        return Spectrum.of((regressors.T * self.weights) @ regressors).inverse()

    def sandwich(self, regressors: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """The joint covariance of one regression per column of `residuals`, and each row's influence."""
        lever = regressors @ self.bread(regressors) * self.weights[:, None]
        influence = np.hstack([lever * column[:, None] for column in residuals.T])
        square = clustered_square(lambda factor: group_sums(influence, factor), self.clusters, self.weights)
        # Effects that lie within clusters cost no degrees of freedom.
        spent = sum(f.size for f in self.absorbed if not any(nested(f, each) for each in self.clusters))
        square *= self.count / max(self.count - spent, 1)
        return semidefinite(square, np.maximum(np.linalg.norm(influence, axis=0), 1e-150)), influence


def dependence(candidates: Sequence[Factor], weights: Floats) -> tuple[Factor, ...]:
    """The factors to cluster on, less those that lie within another. The unnamed one is the choice sets."""
    repeated = bool((weights != 1).any())
    kept = list(candidates)
    for factor in candidates:
        if any(each is not factor and (each.name or not repeated) and nested(factor, each) for each in kept):
            kept.remove(factor)
    return tuple(kept)


def shared_offers(endogenous: Floats, instruments: Floats) -> Factor | None:
    """Rows that repeat one offer, such as a product in a market, and so share one first-stage error.

    Equal values are no coincidence when the instruments determine them, or when they lie on no grid.
    """
    columns = pd.DataFrame(np.hstack([instruments, endogenous]))
    codes = columns.groupby(list(columns), sort=True).ngroup().to_numpy(dtype=np.int32)
    count = int(codes.max()) + 1
    if count < 20:
        return None
    determined = count <= 1.1 * len(pd.DataFrame(instruments).drop_duplicates())
    if determined or any(map(_off_grid, endogenous.T)):
        return Factor("offer", codes, pd.RangeIndex(count))
    return None


def _off_grid(values: Floats) -> bool:
    """Neighbouring gaps are alike on a grid, even a logged one. Random ones differ threefold."""
    gaps = np.diff(np.unique(values))
    gaps = gaps[gaps > 1e-12 * np.abs(values).max()]
    return len(gaps) >= 20 and bool(np.median(np.abs(np.diff(np.log(gaps)))) > 0.5)


@dataclass(frozen=True, eq=False)
class FirstStage:
    """Each endogenous column on the covariates and then the instruments, which come last."""

    coefficients: Floats  # endogenous by regressors
    covariance: Floats  # of the coefficients, row after row
    influence: Floats
    residuals: Floats
    n_instruments: int
    metric: Floats  # the instruments' cross products, net of the covariates
    noise: Floats  # each regression's sum of squared residuals
    residual_df: float

    @classmethod
    def fit(cls, sample: Sample, endogenous: Floats, regressors: Floats, n_instruments: int) -> "FirstStage":
        coefficients = np.array([sample.coefficients(column, regressors) for column in endogenous.T])
        residuals = endogenous - regressors @ coefficients.T
        covariance, influence = sample.sandwich(regressors, residuals)
        metric = np.linalg.inv(sample.bread(regressors)[-n_instruments:, -n_instruments:])
        spent = (
            regressors.shape[1] + sum(factor.size - 1 for factor in sample.absorbed) + bool(sample.absorbed)
        )
        noise = sample.weights @ residuals**2
        return cls(
            coefficients, covariance, influence, residuals, n_instruments, metric, noise, sample.count - spent
        )

    @property
    def slopes(self) -> Floats:
        """Endogenous by instruments."""
        return self.coefficients[:, -self.n_instruments :]

    @property
    def slope_covariance(self) -> Floats:
        """Endogenous by instruments by endogenous by instruments."""
        last = -self.n_instruments
        return self.covariance.reshape(*self.coefficients.shape, *self.coefficients.shape)[:, last:, :, last:]

    def _effective_f(self, mix: Floats) -> float:
        slopes = mix @ self.slopes
        variance = np.einsum("i,iajb,j->ab", mix, self.slope_covariance, mix)
        return float(slopes @ self.metric @ slopes / max(np.trace(variance @ self.metric), 1e-300))

    def strength(self, names: Sequence[str]) -> pd.DataFrame:
        """The classical F, the effective F (robust), and the latter net of the other endogenous columns."""
        explained = self.slopes @ self.metric @ self.slopes.T
        count = len(names)
        conditional = []
        for k in range(count):
            others = np.arange(count) != k
            scale = np.sqrt(np.diag(explained)[others])
            block = explained[np.ix_(others, others)] / np.outer(scale, scale)
            mix = np.ones(count)
            mix[others] = -np.linalg.pinv(block) @ (explained[others, k] / scale) / scale
            conditional.append(self._effective_f(mix) * self.n_instruments / (self.n_instruments - count + 1))
        table = pd.DataFrame(
            {
                "f_statistic": np.diag(explained) / self.n_instruments / (self.noise / self.residual_df),
                "effective_f": [self._effective_f(mix) for mix in np.eye(count)],
                "conditional_f": conditional,
                "partial_r2": np.diag(explained) / (np.diag(explained) + self.noise),
            },
            index=pd.Index(names, name="term"),
        )
        return table.assign(weak=table[["effective_f", "conditional_f"]].min(axis=1) < WEAK_F)


def linear_probability(
    sample: Sample, chosen: Floats, exogenous: Floats, endogenous: Floats, instruments: Floats
) -> tuple[Ints, Floats, Floats]:
    """2SLS: the exogenous columns kept, their slopes and the endogenous ones, and the covariance."""
    regressors, kept = sample.independent(np.hstack([exogenous, instruments]))
    kept = kept[kept < exogenous.shape[1]]
    exogenous, instruments = np.hsplit(regressors, [len(kept)])
    outcome, endogenous = np.hsplit(sample.within(np.column_stack([chosen, endogenous])), [1])
    slopes = sample.coefficients(outcome, exogenous, endogenous, instruments)
    predicted = regressors @ (sample.bread(regressors) @ (regressors.T * sample.weights @ endogenous))
    residuals = outcome - np.hstack([exogenous, endogenous]) @ slopes[:, None]
    return kept, slopes, sample.sandwich(np.hstack([exogenous, predicted]), residuals)[0]
