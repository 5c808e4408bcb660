"""The marketplace utility, handed to the choice engine."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.gathering import taken
from leadlab.data_schemas.market import Market
from leadlab.errors import IdentificationError
from leadlab.estimation.beliefs import Beliefs
from leadlab.estimation.choice import FittedRows, choose_errors, collect_fit, first_stage
from leadlab.estimation.control_function.controls import Controls
from leadlab.estimation.covariance import Errors
from leadlab.estimation.design.building import Design, Specification, build_design
from leadlab.estimation.design.formula import Encoder
from leadlab.estimation.history import History
from leadlab.estimation.identification import check_identified, explain_failure
from leadlab.estimation.logit import solve_logit
from leadlab.estimation.marketplace.belief_errors import belief_columns, belief_step, fill_belief_columns
from leadlab.estimation.marketplace.frame import REPEAT, Choices, with_columns, with_lead_means
from leadlab.estimation.marketplace.groups import id_levels
from leadlab.estimation.marketplace.quality import explained_covariance
from leadlab.estimation.marketplace.result import SHOCK
from leadlab.estimation.marketplace.rounds import solve_unordered
from leadlab.estimation.marketplace.settings import MarketSettings
from leadlab.estimation.marketplace.unseen import Gaps, Trials, solve_with_unseen
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.pricing import PriceRule
from leadlab.estimation.problem import Factor, RandomBlock, Solution
from leadlab.estimation.results.choice import ChoiceFit
from leadlab.estimation.results.estimates import labelled
from leadlab.estimation.results.spreads import natural_terms
from leadlab.estimation.shock import solve_with_shock
from leadlab.estimation.solve import check_errors_available, solve
from leadlab.estimation.utility import FUTURE, OBSERVED
from leadlab.threads import by_rows, spread


@dataclass(frozen=True, eq=False)
class MarketModel:
    market: Market
    settings: MarketSettings
    beliefs: Beliefs
    price_rule: PriceRule
    history: History
    views: pd.DataFrame
    means: pd.DataFrame  # by lead
    choices: Choices
    formula: str
    instruments: dict[str, Floats] = field(default_factory=dict)  # columns beyond those of `views`

    def frame(self) -> pd.DataFrame:
        """Built on demand, so that it takes no memory while the solver runs."""
        lead = taken(self.market.lead, self.choices.source)
        return with_columns(
            with_lead_means(self.choices.frame(self.views), self.means, lead), self.instruments
        )

    def rows(self, rows: Ints) -> pd.DataFrame:
        """The model's columns on these rows of the market."""
        return with_lead_means(self.views.take(rows), self.means, self.market.lead[rows])

    def with_thesis_instruments(self) -> "MarketModel":
        """The count, instrumented by the regime, the remaining life and their product."""
        market, source = self.market, self.choices.source
        left = market.lifetime - market.age[source]
        columns = {"remaining_life": left}
        for regime in range(1, market.n_regimes):
            name = "after_intervention" + (f"_{regime}" if market.n_regimes > 2 else "")
            after = (market.regime[source] == regime).astype(np.float64)
            columns |= {name: after, f"{name}_remaining_life": after * left}
        settings = replace(
            self.settings, control_function=False, endogenous=(OBSERVED,), instruments=tuple(columns)
        )
        return replace(self, settings=settings, instruments=columns)

    def fit(self) -> ChoiceFit:
        fit, rows = self._estimate()  # the design is freed here, before the frame takes its place
        fit = rows.attach(fit, self.frame())
        return self._for_few_leads(fit) if self.settings.estimator == "integrated" else fit

    def _estimate(self) -> tuple[ChoiceFit, FittedRows]:
        spec, options = self.settings.specification(self.formula), MixedOptions(seed=self.settings.seed)
        if OBSERVED in spec.endogenous:  # a lead's views share one history
            spec = replace(spec, first_stage_cluster=("lead_id",))
        design, errors, controls, instruments = self._design(spec)
        problem, solution = design.problem, self._solve(design)
        terms, values, _ = natural_terms(
            solution.theta, np.eye(problem.n_theta), problem.names, problem.blocks
        )
        weight = values[terms.index(FUTURE)]
        steps = [belief_step(problem, solution, self.market, self.choices.source, self.beliefs, weight)]
        fit = collect_fit(design, solution, spec, options, errors, steps, controls, instruments)
        return fit, FittedRows.of(design, controls)

    def _for_few_leads(self, fit: ChoiceFit) -> ChoiceFit:
        """The usual degrees-of-freedom factor, with the sold leads as the sample: the others say little."""
        sold = len(np.unique(self.market.lead[self.market.purchased]))
        factor = sold / max(sold - len(fit.theta), sold / 2)
        return replace(
            fit, covariance=factor * fit.covariance, theta_covariance=factor * fit.theta_covariance
        )

    def _design(self, spec: Specification) -> tuple[Design, Errors, Controls | None, Encoder | None]:
        settings, frame = self.settings, self.frame()
        # Single precision halves the largest array. A first stage would square its rounding.
        precision = np.float64 if spec.endogenous or settings.estimator == "no-effects" else np.float32
        design = self._with_own_groups(
            build_design(frame, spec, None, belief_columns(self.market), precision)
        )
        fill_belief_columns(design.problem, self.market, self.choices.source)
        errors = choose_errors(frame, spec, design)
        check_errors_available(design.problem, errors)
        cautions = check_identified(replace(design.problem, absorbed=()), errors)
        problem, controls, instruments = design.problem, None, None
        if spec.endogenous:
            # Grouped effects follow from purchases, so absorbing them here would leak each choice.
            controls, instruments = first_stage(frame, spec, design, errors, absorb=False)
            problem = controls.problem
        if settings.estimator == "thesis" and settings.shock:
            rows = Factor(SHOCK, np.arange(len(frame), dtype=np.int32), pd.RangeIndex(len(frame)))
            problem = replace(problem, blocks=(RandomBlock(rows),))
        return (
            replace(design, problem=problem, notes=(*design.notes, *cautions)),
            errors,
            controls,
            instruments,
        )

    def _with_own_groups(self, design: Design) -> Design:
        """Groups numbered as the market numbers them, so that a replay can look them up."""
        market, source = self.market, self.choices.source

        def own(factor: Factor) -> Factor:
            if factor.name in ("lead_id", "agent_id"):
                codes = market.lead if factor.name == "lead_id" else market.agent
                return Factor(factor.name, taken(codes, source), id_levels(market, factor.name, codes))
            column = self.views[factor.name].cat
            return Factor(factor.name, taken(column.codes.to_numpy(np.int32), source), column.categories)

        blocks = tuple(spread(lambda block: replace(block, groups=own(block.groups)), design.problem.blocks))
        problem = replace(design.problem, blocks=blocks, absorbed=tuple(map(own, design.problem.absorbed)))
        return replace(design, problem=problem)

    def _solve(self, design: Design) -> Solution:
        problem, settings = design.problem, self.settings
        if settings.estimator == "no-effects":
            return solve(problem, MixedOptions(seed=settings.seed))
        try:
            if settings.estimator == "thesis":
                return (
                    solve_with_shock(problem, settings.seed) if settings.shock else solve_logit(problem, 1e-4)
                )
            solver = partial(solve_with_unseen, *self._unseen(design), settings.seed, settings.tolerance)
            return solve_unordered(problem, self.choices, self.market.n_sets, solver)
        except IdentificationError:
            explain_failure(problem)
            raise

    def _unseen(self, design: Design) -> tuple[Trials | None, Trials | None]:
        market, encoder = self.market, design.encoder
        if not (self.settings.unseen_buyers and market.unseen.any()):
            return None, None
        typical = design.problem.x[: self.choices.first_round, : len(encoder.names)].mean(
            axis=0, dtype=np.float64
        )
        rules = (self.price_rule, self.history)
        return Gaps(
            market, self.beliefs, encoder, self.rows, *rules, self.lead_level(encoder), typical
        ).trials()

    def lead_level(self, encoder: Encoder) -> Bools:
        """Design columns whose data never change within a lead."""
        first, lead = self.market.first_row, self.market.lead

        def constant(name: str) -> bool:
            column = self.views[name]
            values = (column.cat.codes if column.dtype == "category" else column).to_numpy()
            own = values[first]

            def same(rows: slice) -> bool:
                return bool((own.take(lead[rows]) == values[rows]).all())

            return same(slice(1000)) and all(by_rows(same, len(lead)))

        steady = {
            name for name in encoder.columns if name in self.means or (name != REPEAT and constant(name))
        }
        return np.array([set(columns) <= steady for columns in encoder.uses.values()])

    def reported(self, choice: ChoiceFit) -> tuple[pd.Series, pd.DataFrame]:
        """The engine's terms, with the spread of leads raised by the part that the Mundlak terms explain."""
        if not len((means := self.means).columns):
            return choice.params, choice.covariance
        encoder, terms = choice.encoder, list(choice.params.index)
        others = self.lead_level(encoder) & ~np.isin(encoder.names, means.columns)
        leads = encoder.transform(self.rows(self.market.first_row))
        explained, values = explained_covariance(means, leads[:, others]), choice.params.to_numpy(copy=True)
        slopes, sd = [terms.index(name) for name in means.columns], terms.index("sd(lead_id)")
        total = np.sqrt(values[sd] ** 2 + values[slopes] @ explained @ values[slopes])
        jacobian = np.eye(len(terms))
        jacobian[sd, [sd, *slopes]] = np.r_[values[sd], explained @ values[slopes]] / total
        values[sd] = total
        return labelled(terms, values, jacobian @ np.nan_to_num(choice.covariance.to_numpy()) @ jacobian.T)
