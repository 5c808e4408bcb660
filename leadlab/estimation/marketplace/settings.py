"""What a marketplace model is, apart from its log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leadlab.errors import InputError, unknown
from leadlab.estimation.design.specification import Specification, as_names
from leadlab.estimation.design.terms import parse_formula
from leadlab.estimation.history import read_history
from leadlab.estimation.problem import Distribution
from leadlab.plain_settings import number, table, whole_number

ESTIMATORS = ("integrated", "thesis", "no-effects")
_SWITCHES = ("control_function", "correlated", "weekdays", "lead_means", "unseen_buyers", "shock")


@dataclass(frozen=True)
class MarketSettings:
    """The keyword arguments of `fit_market`. They are checked here, before any data are read."""

    covariates: str = ""
    estimator: str = "integrated"
    seed: int = 0
    control_function: bool = False  # also fit the thesis's control function for the count, as a check
    random: Mapping[str, Distribution] = field(default_factory=dict)  # tastes that differ across agents
    correlated: bool = False
    endogenous: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    price_rule: Mapping[str, Any] | None = None  # fitted from the log if absent
    history: Mapping[str, Any] | None = None  # recognised from the log if absent
    weekdays: bool = True
    lead_means: bool = True  # integrated: let quality vary with a lead's list price and popularity
    unseen_buyers: bool = True  # integrated: learn about a lead from purchases that only its count shows
    tolerance: float = 0.05  # integrated: Monte Carlo error, in standard errors
    shock: bool = True  # thesis: the view-level normal shock
    min_views: int | None = None  # thesis: views that earn a lead its own effect

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise unknown("estimator", self.estimator, ESTIMATORS)
        for name in _SWITCHES:
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} is true or false, not {getattr(self, name)!r}.")
        tidy: dict[str, Any] = {
            name: as_names(name, getattr(self, name)) for name in ("endogenous", "instruments", "cluster")
        }
        tidy["covariates"] = _covariates(self.covariates)
        tidy["seed"] = whole_number("seed", self.seed, least=0)
        tidy["tolerance"] = number("tolerance", self.tolerance, least=0.005, most=0.25)
        if self.min_views is not None:
            tidy["min_views"] = whole_number("min_views", self.min_views, least=1)
        if self.price_rule is not None:
            tidy["price_rule"] = table("price_rule", self.price_rule)
        read_history(self.history)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "random", self.specification("").random)
        if self.random and self.estimator == "thesis":
            raise InputError("The thesis estimator has no random coefficients. Use estimator='integrated'.")
        if self.cluster and self.estimator == "integrated":
            raise InputError(
                "The integrated estimator cannot cluster: its lead and agent effects already model that "
                "dependence, and they tie all clusters together. Leave out cluster, or check its errors "
                "with the bootstrap."
            )
        if self.control_function and self.endogenous:
            raise InputError(
                "Give control_function or endogenous, not both: each is a first stage of its own."
            )

    def specification(self, formula: str) -> Specification:
        return Specification(
            formula,
            situation=("choice_set",),
            outside=True,
            random=self.random,
            correlated=self.correlated,
            panel="agent_id" if self.random else None,
            effects=("lead_id", "agent_id") if self.estimator == "integrated" else (),
            absorb=("lead_group", "agent_group") if self.estimator == "thesis" else (),
            endogenous=self.endogenous,
            instruments=self.instruments,
            cluster=self.cluster,
        )

    @property
    def covariate_columns(self) -> tuple[str, ...]:
        return parse_formula(self.covariates).columns if self.covariates else ()

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the settings name."""
        instruments = parse_formula(" + ".join(self.instruments)).columns if self.instruments else ()
        return tuple(dict.fromkeys([*self.covariate_columns, *instruments, *self.cluster]))


def _covariates(given: object) -> str:
    text = " + ".join(as_names("covariates", given)).strip()
    if not text:
        return ""
    formula = parse_formula(text)
    if formula.outcome is not None or not formula.intercept:
        raise InputError(
            f'covariates is {text!r}. List only terms to add, such as "service_type + total_reviews".'
        )
    for outcome in ("purchased", "hired", "purchased_at"):
        if outcome in formula.columns:
            raise InputError(
                f"{outcome!r} is an outcome of the purchase, so it cannot be a covariate. Remove it."
            )
    return text
