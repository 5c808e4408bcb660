"""The descriptive logits of Table 1.1: each view's purchase on competition so far and competition to come."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leadlab.arrays import Ints
from leadlab.data_schemas.market import Market
from leadlab.errors import ConvergenceError
from leadlab.estimation.beliefs import later_in_lead
from leadlab.estimation.design.building import Specification, build_design
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.marketplace import MarketFit
from leadlab.estimation.marketplace.frame import WEEKDAY
from leadlab.estimation.marketplace.groups import thesis_groups
from leadlab.estimation.results.choice import SampleSize
from leadlab.estimation.results.estimates import Estimates, labelled
from leadlab.estimation.utility import OBSERVED, PRICE
from leadlab.threads import serial_blas

LATER, ASSORTMENT = "later_purchases", "assortment_size"
CAUTION = (
    "These are correlations, not behaviour. A lead's earlier, own and later purchases add up to its total, "
    "which its effect stands in for, so both counts can get large negative coefficients even if agents "
    "ignore competition."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DescriptiveLogit(Estimates):
    size: SampleSize
    n_parameters: int
    loglik: float

    @property
    def pseudo_r2(self) -> float:
        """McFadden's."""
        return 1 - self.loglik / self.size.null_loglik

    def title(self) -> str:
        return "Descriptive logit of each view's purchase, with grouped lead and agent effects"

    def facts(self) -> dict[str, str]:
        return {
            "Data": f"{self.size.rows:,} views, {self.n_parameters:,} parameters",
            "Pseudo R2": f"{self.pseudo_r2:.3f}",
        }


def later_purchases(market: Market) -> Ints:
    """The logged purchases of each row's lead that came after it."""
    return later_in_lead(market, market.purchased)


def descriptive_logit(fit: MarketFit, *, future: bool = True) -> DescriptiveLogit:
    """One column of Table 1.1, on the market and covariates of `fit`. `future` adds realised later purchases.

    Hundreds of dummies would make statsmodels' time and memory quadratic. So the engine finds the effects,
    and statsmodels gets them as an offset, with the columns net of them. That gives the same estimates and
    errors as the dummies.
    """
    from statsmodels.discrete.discrete_model import Logit

    market, settings = fit.market, fit.settings
    groups = {factor.name: factor for factor in thesis_groups(market, settings.min_views)}
    added = {
        "purchased": market.purchased.astype(np.int8),
        LATER: later_purchases(market),
        ASSORTMENT: np.bincount(market.set_of_row, market.available)[market.set_of_row],
    }
    frame = fit.views().assign(
        **added, **{name: pd.Categorical.from_codes(each.codes, each.levels) for name, each in groups.items()}
    )
    terms = [
        OBSERVED,
        *[LATER] * future,
        PRICE,
        *([f"({settings.covariates})"] if settings.covariates else []),
    ]
    terms += [ASSORTMENT, *[WEEKDAY] * (settings.weekdays and frame[WEEKDAY].nunique() > 1)]
    specification = Specification(f"purchased ~ {' + '.join(terms)}", outside=True, absorb=tuple(groups))
    with serial_blas():
        problem = build_design(frame[market.available], specification).problem
        solution = solve_logit(problem)
        effect, moves = np.zeros(len(problem.x)), np.zeros(problem.x.shape)
        for factor, values in zip(problem.absorbed, solution.absorbed, strict=True):
            effect += values.mean[factor.codes, 0]
            moves += values.response[factor.codes, 0]
        kept = np.isfinite(effect)  # rows of groups that never buy are predicted perfectly
        offset = (effect - moves @ solution.theta)[kept]
        model = Logit(problem.purchases[kept], (problem.x + moves)[kept], offset=offset, check_rank=False)
        result = model.fit(solution.theta, disp=False)
        if not result.mle_retvals["converged"]:
            raise ConvergenceError(
                "The descriptive logit did not converge. Drop covariates with rare values."
            )
        params, covariance = labelled(problem.names, result.params, result.cov_params())
    rows, sales = len(kept), float(problem.purchases.sum())
    null = sales * np.log(sales / rows) + (rows - sales) * np.log1p(-sales / rows)
    return DescriptiveLogit(
        params=params,
        covariance=covariance,
        notes=(CAUTION, *solution.notes),
        size=SampleSize(rows, rows, rows, float(null)),
        n_parameters=len(params) + sum(factor.size for factor in problem.absorbed) - 1,
        loglik=float(result.llf),
    )
