"""A fitted market: its estimates, and the utility that a replay needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd

from leadlab.arrays import Floats, Ints
from leadlab.data_schemas.market import Market
from leadlab.errors import InputError, unknown
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.closing import Closing
from leadlab.estimation.history import History
from leadlab.estimation.marketplace.frame import (
    REPEAT,
    options_of,
    unsold_levels,
    view_frame,
    with_lead_means,
)
from leadlab.estimation.marketplace.settings import MarketSettings
from leadlab.estimation.mixed.tastes import fixed_part, tastes_of
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.results.choice import ChoiceFit
from leadlab.estimation.results.estimates import Estimates, Summary
from leadlab.estimation.spectrum import Spectrum
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE, Utility

SHOCK = "shock"


@dataclass(frozen=True, eq=False)
class _Columns:
    """The design on the market's rows, with every moving column set to one."""

    still: Ints  # positions of the columns that a replay leaves alone and that vary
    x: Floats  # those columns
    constant: Floats  # by position, the value of each column that does not vary; else zero
    moving: dict[str, list[tuple[int, float | Floats]]]  # the columns that each moving one multiplies


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarketFit(Estimates):
    """`sd(lead_id)` is the whole spread of lead quality, the part that `lead_means` explain included."""

    market: Market
    settings: MarketSettings
    beliefs: Beliefs
    price_rule: PriceRule
    history: History
    lead_means: pd.DataFrame  # by lead code: the Mundlak terms in the model
    choice: ChoiceFit  # the engine's own result, for prediction, elasticities and group effects
    robustness: ChoiceFit | None = None  # the fit with the thesis's control function
    closing: Closing | None = None

    @property
    def estimator(self) -> str:
        return self.settings.estimator

    @property
    def loglik(self) -> float:
        return self.choice.loglik

    @property
    def estimates(self) -> pd.DataFrame:
        """The columns of estimates.csv."""
        fits = {self.estimator: self, f"{self.estimator}+control-function": self.robustness}
        tables = {(self.market.name, label): fit.table for label, fit in fits.items() if fit is not None}
        return pd.concat(tables, names=["market", "estimator"]).drop(columns="p_value").reset_index()

    def views(self) -> pd.DataFrame:
        """The model's columns on every row of the market."""
        frame = view_frame(self.market, self.beliefs, self.settings, self.history)
        return with_lead_means(frame, self.lead_means, self.market.lead)

    def utility(
        self,
        draw: int | None = None,
        *,
        seed: int = 0,
        uncertain: bool = True,
        step: Floats | None = None,
        fresh: bool = False,
    ) -> Utility:
        """The estimates with posterior-mean effects, or a numbered joint draw of effects and parameters.

        Draws 2k and 2k + 1 move the parameters in opposite directions, unless `uncertain` is false. `step` is
        a chosen move of `choice.theta` instead. `fresh` takes new effects from their fitted distribution.
        """
        choice, market = self.choice, self.market
        if step is None:
            step = np.zeros(len(choice.theta))
            if draw is not None and uncertain:
                normals = np.random.default_rng([seed, draw // 2, 1]).standard_normal(len(step))
                step = self._covariance_root @ normals * (-1) ** draw
        theta, columns = choice.theta + step, self._columns
        tastes = [
            each for each in tastes_of(choice.blocks, len(choice.columns)) if each.block.groups.name != SHOCK
        ]
        fixed = fixed_part(tastes, theta, len(choice.columns))
        base = columns.x @ fixed[columns.still] + columns.constant @ fixed
        coefficients: list[float | Floats] = list(fixed)
        rng = np.random.default_rng([seed, draw or 0, 2])
        for each, values in zip(tastes, choice.random, strict=True):
            is_lead = each.block.groups.name == "lead_id"
            u = values.mean + values.response @ step if draw is None else values.at(draw, step)
            if fresh:  # leads older than the log keep effects that agree with their opening counts
                u = np.where(
                    (market.posted < 0)[:, None] if is_lead else False, u, rng.standard_normal(u.shape)
                )
            by_group = each.coefficients(theta, u)
            codes = market.lead if is_lead else market.agent
            if not each.block.columns:
                base += by_group[:, 0].take(codes)
            for d, column in enumerate(each.block.columns):
                coefficients[column] = by_group[:, d].take(codes)
                own = columns.x[:, columns.still == column].sum(axis=1) + columns.constant[column]
                base += coefficients[column] * own
        for codes, values in zip(self._absorbed_codes, choice.absorbed, strict=True):
            base += values.at(0, step)[:, 0].take(codes)
        base[self._never_sold] = -np.inf
        slopes = {
            name: sum(coefficients[j] * unit for j, unit in terms) for name, terms in columns.moving.items()
        }
        repeat = theta[choice.columns.index(REPEAT)] if REPEAT in choice.columns else -np.inf
        if len(tastes) == len(choice.blocks):
            return Utility(base, slopes, float(repeat))
        # A wider shock raises the mean odds. The effects' response offsets that only to first order.
        return Utility(base - step[-1] ** 2 / 2, slopes, float(repeat), abs(float(theta[-1])))

    @cached_property
    def _covariance_root(self) -> Floats:
        spectrum = Spectrum.of(np.nan_to_num(self.choice.theta_covariance))
        return spectrum.root(spectrum.values.clip(0)) @ spectrum.vectors.T

    @cached_property
    def _never_sold(self) -> Ints:
        masks = unsold_levels(self.market, self.settings).values()
        return np.flatnonzero(np.any([np.zeros(self.market.n_rows, bool), *masks], axis=0))

    @cached_property
    def _absorbed_codes(self) -> list[Ints]:
        views = self.views() if self.choice.absorbed else pd.DataFrame()
        return [views[factor.name].cat.codes.to_numpy() for factor in self.choice.absorbed_factors]

    @cached_property
    def _columns(self) -> _Columns:
        encoder, views = self.choice.encoder, self.views()
        names = [
            name
            for name in (PRICE, OBSERVED, FUTURE, *(r.column for r in self.history))
            if name in encoder.columns
        ]
        movers = [self._mover(j, names) for j in range(len(encoder.names))]
        x = encoder.transform(views.assign(**dict.fromkeys(names, 1.0)))
        if self.choice.control is not None:
            x = np.column_stack([x, self._control_residuals()])
            movers += [None] * (x.shape[1] - len(movers))
        varies = (x != x[0]).any(axis=0)
        moving: dict[str, list[tuple[int, float | Floats]]] = {name: [] for name in names}
        for j, name in enumerate(movers):
            if name is not None:
                moving[name].append((j, x[:, j].copy() if varies[j] else float(x[0, j])))
        is_still = np.array([name is None for name in movers])
        still = np.flatnonzero(is_still & varies)
        return _Columns(
            still, np.asfortranarray(x[:, still]), np.where(is_still & ~varies, x[0], 0.0), moving
        )

    def _mover(self, column: int, names: list[str]) -> str | None:
        """The moving column that a design column is proportional to."""
        encoder = self.choice.encoder
        features = [encoder.features[k] for k, _ in encoder.products[column]]
        moving = [feature for feature in features if set(feature.columns) & set(names)]
        if len(moving) > 1 or any(each.label not in names or each.levels is not None for each in moving):
            raise InputError(
                f"A replay cannot recompute the term {encoder.names[column]!r}. Columns that depend on "
                f"purchases ({', '.join(names)}) may enter as they are, or multiplied by other covariates. "
                "Change the term."
            )
        return moving[0].label if moving else None

    def _control_residuals(self) -> Floats:
        """Unobserved quality stays with its row. Rows that were no option have none."""
        assert self.choice.control is not None
        assert self.choice.data is not None
        available, names = options_of(self.market, self.settings)[0], self.choice.control.residual_names
        residuals = np.zeros((len(available), len(names)))
        residuals[available] = self.choice.data[names].to_numpy()[: available.sum()]
        return residuals

    def title(self) -> str:
        return f"Market {self.market.name}: {self.estimator} estimator, {self.choice.method}"

    def facts(self) -> dict[str, str]:
        market, beliefs = self.market, self.beliefs
        facts = {
            "Data": f"{market.available.sum():,} views of {market.n_leads:,} leads by {market.n_agents:,} "
            f"agents, {market.n_sets:,} agent-days, {market.purchased.sum():,} purchases",
            "Beliefs": f"P = {', '.join(f'{rate:.2%}' for rate in beliefs.rates)}; "
            f"N(age) = {beliefs.n0:.1f} * {beliefs.decay:.4f}^age",
            "Standard errors": f"{self.choice.errors}, with the error of the beliefs",
        }
        if (error := self.choice.diagnostics.get("monte_carlo_error")) is not None:
            facts["Monte Carlo error"] = f"at most {error:.3f} standard errors (seed {self.settings.seed})"
        return facts

    def details(self) -> dict[str, pd.DataFrame | str]:
        if self.robustness is None:
            return self.choice.details()
        terms = [OBSERVED, FUTURE, PRICE, *self.robustness.columns[len(self.robustness.encoder.names) :]]
        label = "Robustness check: control function for the count"
        return {label: self.robustness.table.loc[terms].rename_axis(None), **self.robustness.details()}


@dataclass(frozen=True, eq=False, repr=False)
class MarketFits:
    """Each market of a log, fitted apart. Tables are indexed by market and term."""

    fits: dict[str, MarketFit]
    failures: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> MarketFit:
        if name in self.failures:
            raise InputError(f"Market {name!r} has no fit: {self.failures[name]}")
        if name not in self.fits:
            raise unknown("market", name, self.fits)
        return self.fits[name]

    @property
    def table(self) -> pd.DataFrame:
        return _stacked({name: fit.table for name, fit in self.fits.items()})

    @property
    def params(self) -> pd.Series:
        return self.table["estimate"]

    @property
    def std_errors(self) -> pd.Series:
        return self.table["std_error"]

    @property
    def estimates(self) -> pd.DataFrame:
        return pd.concat([fit.estimates for fit in self.fits.values()], ignore_index=True)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        return _stacked({name: fit.conf_int(level) for name, fit in self.fits.items()})

    def summary(self) -> str:
        failed = [f"Market {name} failed: {why}" for name, why in self.failures.items()]
        return Summary("\n\n".join([*(fit.summary() for fit in self.fits.values()), *failed]))

    def __repr__(self) -> str:
        return str(self.summary())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fits to a file that `leadlab.load` reads."""
        from leadlab.estimation.saving import save

        save(self, path)


def _stacked(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, names=["market", "term"])
