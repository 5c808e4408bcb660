"""What a choice model is, apart from its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from leadlab.errors import InputError, unknown
from leadlab.estimation.problem import Distribution

Names = str | Sequence[str] | None
CovarianceKind = Literal["hessian", "robust", "cluster"]
_LISTS = ("situation", "effects", "absorb", "endogenous", "instruments", "cluster", "first_stage_cluster")


def as_names(setting: str, value: object) -> tuple[str, ...]:
    """None, one name or several, as a tuple."""
    names = () if value is None else (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{setting}= takes a column name or a list of names, not a {type(value).__name__}.")
    if len(set(names)) < len(names):
        raise InputError(f"{setting}= names a column twice: {list(names)}. List each once.")
    return tuple(names)


@dataclass(frozen=True)
class Specification:
    """The model's arguments of `fit_choice`. One name or a list may be given wherever a tuple is held."""

    formula: str
    situation: tuple[str, ...] = ()  # none: each row is its own set, a binary logit
    outside: bool = False
    random: Mapping[str, Distribution] = field(default_factory=dict)
    correlated: bool = False
    panel: str | None = None
    effects: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    endogenous: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    first_stage_cluster: tuple[str, ...] = ()
    weights: str | None = None
    covariance: CovarianceKind | None = None  # none: "cluster" if there are clusters, else "hessian"

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, as_names(name, getattr(self, name)))
        random = self.random or {}
        if not isinstance(random, Mapping):
            random = dict.fromkeys(as_names("random", random), "normal")
        object.__setattr__(self, "random", dict(random))
        object.__setattr__(self, "covariance", self.covariance or ("cluster" if self.cluster else "hessian"))
        self._check_values()
        self._check_combinations()

    def _check_values(self) -> None:
        for name in ("panel", "weights"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name}= takes the name of one column. Put the values in the frame.")
        for name in ("outside", "correlated"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name}= is True or False, not {getattr(self, name)!r}.")
            object.__setattr__(self, name, bool(getattr(self, name)))
        for term, distribution in self.random.items():
            if distribution not in get_args(Distribution):
                raise unknown(f"distribution for {term}:", distribution, get_args(Distribution))
        if self.covariance not in get_args(CovarianceKind):
            raise unknown("covariance", self.covariance, get_args(CovarianceKind))

    def _check_combinations(self) -> None:
        bounded = [term for term, each in self.random.items() if each in ("triangular", "uniform")]
        twice = [name for name in self.effects if name in self.absorb]
        own = [name for name in self.instruments if name in self.endogenous]
        for broken, message in (
            (
                not self.situation and not self.outside,
                "Name the column of choice sets with situation=, or pass outside=True for a binary logit.",
            ),
            (self.correlated and not self.random, "correlated=True needs random coefficients. Add random=."),
            (
                self.correlated and bounded,
                f"Correlated tastes are normal or lognormal, and {bounded} are not. Change them or drop "
                "correlated=.",
            ),
            (twice, f"{twice} are in both effects= and absorb=. Keep each in one."),
            (own, f"{own} are both endogenous and instruments. A column cannot instrument itself."),
            (
                self.endogenous and not self.instruments,
                "endogenous= needs instruments=. Name at least one for each.",
            ),
            (
                (self.instruments or self.first_stage_cluster) and not self.endogenous,
                "instruments= and first_stage_cluster= need endogenous=. Name the columns to instrument.",
            ),
            (len(self.cluster) > 2, f"cluster= takes one or two columns, not {len(self.cluster)}."),
            (
                (self.covariance == "cluster") != bool(self.cluster),
                f"covariance={self.covariance!r} conflicts with cluster={list(self.cluster)}. Give only one "
                "of them.",
            ),
        ):
            if broken:
                raise InputError(message)
