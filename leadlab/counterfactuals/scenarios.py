"""Policies: what agents are shown, and the levers that combine with it."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from leadlab.arrays import Bools
from leadlab.errors import InputError, unknown
from leadlab.estimation.design.columns import as_text
from leadlab.estimation.pricing import COUNTS
from leadlab.estimation.utility import OBSERVED, PRICE
from leadlab.limits import require
from leadlab.plain_settings import number, table, whole_number

STATUS_QUO = "display"
DEFAULT_SCENARIOS = (STATUS_QUO, "hide", "hide-pessimistic")
NAMED: dict[str, dict[str, Any]] = {
    "display": {},
    "hide": {"disclosure": "hide"},
    "hide-pessimistic": {"disclosure": "hide", "weight": 1.0},
    "be-first": {"signal": (1,)},
    "coarse": {"signal": (1, 2)},
    "no-signal": {"signal": ()},
}
HIDDEN_PRICES = {
    "expected": "the price rule is applied to the count that agents expect, so a price reveals nothing",
    "list": "every lead is priced as if it were unsold",
    "actual": "prices follow the true count, and agents are assumed to infer nothing from them",
}
MOST_AGENTS = 20.0
_OUTCOME_COLUMNS = (OBSERVED, PRICE, "purchased", "hired")


@dataclass(frozen=True)
class Scenario:
    """One policy. The defaults are the status quo, and `disclosure` may be any name in `NAMED`."""

    name: str = ""
    disclosure: str = STATUS_QUO
    weight: float = 0.0  # under hide: 0 weighs the predicted count by beta2, and 1 by beta1
    signal: tuple[int, ...] | None = None  # the counts at which the signal changes; None shows the count
    delay: float = 0.0  # hours by which the signal lags
    show_where: Mapping[str, Any] = field(default_factory=dict, hash=False)  # column: values, or a range
    show_after: float = 0.0  # the age in hours from which the signal is shown
    hidden_prices: str = "expected"
    price_change: float = 0.0  # 0.1 raises every price by 10%
    price_per_sale: float | None = (
        None  # replaces the log's rule: each sale adds this share of the list price
    )
    price_per_day: float = 0.0  # each 24 hours of age add this share of the price
    cap: int | None = None  # sales per lead
    lifetime: float | None = None  # hours
    agents: float = 1.0  # a multiple of the logged number

    def __post_init__(self) -> None:
        if not isinstance(self.disclosure, str) or self.disclosure not in NAMED:
            raise unknown("scenario", self.disclosure, NAMED)
        if not isinstance(self.name, str):
            raise InputError(f"A scenario's name is {self.name!r}. Give it as text.")
        given = {key: value for key, value in self._checked().items() if value != _DEFAULTS[key]}
        implied = {"disclosure": STATUS_QUO} | NAMED[self.disclosure]
        if twice := given.keys() & implied.keys():
            raise InputError(
                f"{self.disclosure!r} already sets {min(twice)}. Start from 'display' or 'hide'."
            )
        name = self.name or ", ".join([self.disclosure, *(f"{k}={_as_toml(v)}" for k, v in given.items())])
        for key, value in (_DEFAULTS | given | implied | {"name": name}).items():
            object.__setattr__(self, key, value)
        if self.hides and self.partial:
            raise InputError(
                f"Scenario {name!r} hides the count and also shapes a signal. Start from 'display'."
            )
        if self.weight and not self.hides:
            raise InputError(f"Scenario {name!r} sets weight, which applies only with disclosure = 'hide'.")

    @property
    def hides(self) -> bool:
        return self.disclosure == "hide"

    @property
    def partial(self) -> bool:
        """Agents see a signal and form a belief about the count."""
        return self.signal is not None or bool(self.delay or self.show_where or self.show_after)

    @property
    def levers(self) -> dict[str, Any]:
        """The settings that differ from the status quo, as plain values."""
        changed = {key: getattr(self, key) for key in _DEFAULTS if getattr(self, key) != _DEFAULTS[key]}
        return {key: list(value) if key == "signal" else value for key, value in changed.items()}

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "disclosure": self.disclosure} | self.levers

    def shown(self, rows: pd.DataFrame) -> Bools:
        """The rows that meet every condition of `show_where`."""
        shown = np.ones(len(rows), bool)
        for column, wanted in self.show_where.items():
            if column not in rows:
                raise unknown(f"column in show_where of {self.name!r}:", column, rows.columns)
            if isinstance(wanted, Mapping):
                if not pd.api.types.is_numeric_dtype(rows[column]):
                    raise InputError(
                        f"show_where gives a range for {column!r}, which is no number. List values."
                    )
                values = rows[column].to_numpy(np.float64, na_value=np.nan)
                shown &= (values >= wanted.get("min", -np.inf)) & (values <= wanted.get("max", np.inf))
            else:
                codes, seen = pd.factorize(rows[column])
                shown &= np.isin(codes, np.flatnonzero(as_text(pd.Index(seen)).isin(_texts(wanted))))
        return shown

    def check(self, rows: pd.DataFrame | None, lifetime: float) -> None:
        """Refuse what the log cannot support."""
        if self.lifetime is not None and self.lifetime > lifetime:
            raise InputError(
                f"Scenario {self.name!r} sets lifetime to {self.lifetime:g} hours, but the log has no views "
                f"past {lifetime:g}. Only a shorter lifetime can be replayed."
            )
        if 1 + self.price_per_day * (self.lifetime or lifetime) / 24 < 0:
            raise InputError(f"In scenario {self.name!r}, price_per_day takes prices below zero. Raise it.")
        if rows is None:
            return
        self.shown(rows.head(0))
        for column, wanted in self.show_where.items():
            if not isinstance(wanted, Mapping):
                seen = as_text(pd.Index(rows[column].dropna().unique()))
                if missing := [value for value in _texts(wanted) if value not in seen]:
                    raise unknown(f"value of {column} in scenario {self.name!r}:", missing[0], seen[:1000])

    def describe(self) -> str:
        """What agents see, and the other levers, in words."""
        if self.hides:
            weight = {0.0: "beta2", 1.0: "beta1"}.get(self.weight, f"beta2 + {self.weight:g} (beta1 - beta2)")
            parts = [f"Agents see no count. They predict it as (N0 - N(age)) P and weigh it by {weight}"]
        else:
            what = "the count" if self.signal is None else _classes(self.signal)
            what += f" as it stood {self.delay:g} hours earlier" if self.delay else ""
            what += f", from age {self.show_after:g} hours" if self.show_after else ""
            what += f", only where {_as_toml(self.show_where)}" if self.show_where else ""
            parts = [f"Agents see {what}"]
            if self.partial:
                parts.append("They weigh by beta1 the mean count given what they see and the lead's age")
        levers = {
            f"Prices change by {self.price_change:+.1%}": self.price_change,
            f"Each sale adds {self.price_per_sale or 0:.1%} of the list price": self.price_per_sale
            is not None,
            f"Each day of age adds {self.price_per_day:.1%} to the price": self.price_per_day,
            f"A lead is withdrawn once its sales reach {self.cap}, and agents know it": self.cap,
            f"Leads live {self.lifetime or 0:g} hours": self.lifetime,
            f"There are {self.agents:g} times as many agents, like those in the log": self.agents != 1,
        }
        return ". ".join([*parts, *(text for text, applies in levers.items() if applies)]) + "."

    def _checked(self) -> dict[str, Any]:
        def place(key: str) -> str:
            return f"{key} in scenario {self.name or self.disclosure!r}"

        def real(key: str, **bounds: float) -> float | None:
            value = getattr(self, key)
            return None if value is None and _DEFAULTS[key] is None else number(place(key), value, **bounds)

        if not isinstance(self.hidden_prices, str) or self.hidden_prices not in HIDDEN_PRICES:
            raise unknown(place("hidden_prices"), self.hidden_prices, HIDDEN_PRICES)
        return {
            "weight": real("weight", least=0, most=1),
            "signal": None if self.signal is None else _thresholds(place("signal"), self.signal),
            "delay": real("delay", least=0),
            "show_where": _conditions(place("show_where"), self.show_where),
            "show_after": real("show_after", least=0),
            "hidden_prices": self.hidden_prices,
            "price_change": real("price_change", least=-1, most=100),
            "price_per_sale": real("price_per_sale", least=-1, most=100),
            "price_per_day": real("price_per_day", most=100),
            "cap": None if self.cap is None else whole_number(place("cap"), self.cap, least=1),
            "lifetime": real("lifetime", above=0),
            "agents": real("agents", above=0, most=MOST_AGENTS),
        }


_DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Scenario)[1:]} | {"show_where": {}}
ScenarioLike = Scenario | str | Mapping[str, Any]


def as_scenario(item: ScenarioLike) -> Scenario:
    """From a name, a line such as "be-first, cap=3", or a table of settings."""
    if isinstance(item, Scenario):
        return item
    if isinstance(item, str):
        disclosure, _, levers = item.partition(",")
        try:
            item = {"disclosure": disclosure.strip()} | tomllib.loads(f"levers = {{{levers}}}")["levers"]
        except (tomllib.TOMLDecodeError, RecursionError):
            raise InputError(f"Cannot read scenario {item!r}. Write it like 'be-first, cap=3'.") from None
    settings = table("a scenario", item, ("name", *_DEFAULTS))
    if set(settings) == {"name"}:
        return Scenario(disclosure=settings["name"])
    return Scenario(**settings)


def read_scenarios(
    items: ScenarioLike | Iterable[ScenarioLike], rows: pd.DataFrame | None = None, lifetime: float = 48.0
) -> tuple[Scenario, ...]:
    """Scenarios with distinct names, checked against the log if its `rows` are given."""
    listed = (
        [items]
        if isinstance(items, Scenario | str | Mapping) or not isinstance(items, Iterable)
        else list(items)
    )
    require("scenarios", len(listed))
    if not listed:
        raise InputError(f"There are no scenarios. Name at least one of: {', '.join(NAMED)}.")
    scenarios: dict[str, Scenario] = {}
    for scenario in map(as_scenario, listed):
        scenario.check(rows, lifetime)
        if scenario.name in NAMED and scenario.levers != as_scenario(scenario.name).levers:
            raise InputError(
                f"{scenario.name!r} is a built-in policy with other settings. Rename the scenario."
            )
        if scenarios.setdefault(scenario.name, scenario) != scenario:
            raise InputError(f"Two different scenarios are named {scenario.name!r}. Rename one.")
    return tuple(scenarios.values())


def _thresholds(place: str, signal: object) -> tuple[int, ...]:
    if not isinstance(signal, list | tuple | range):
        raise InputError(f"{place} is {signal!r}. List the counts at which it changes, such as [1, 2].")
    counts = tuple(whole_number(place, count, least=1, most=10 * COUNTS) for count in signal)
    if list(counts) != sorted(set(counts)):
        raise InputError(f"{place} is {list(counts)}. List the counts in increasing order, each once.")
    return counts


def _conditions(place: str, conditions: object) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for column, wanted in table(place, conditions).items():
        if column in _OUTCOME_COLUMNS:
            raise InputError(f"{place} uses {column!r}, which a replay changes. Use a fixed trait instead.")
        if isinstance(wanted, Mapping):
            bounds = table(f"the range of {column} in {place}", wanted, ("min", "max"))
            checked[column] = {key: number(f"{key} of {column} in {place}", bounds[key]) for key in bounds}
            if checked[column].get("min", -np.inf) > checked[column].get("max", np.inf):
                raise InputError(f"The range of {column} in {place} is empty. Put min at or below max.")
        else:
            values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
            checked[column] = [value.item() if isinstance(value, np.generic) else value for value in values]
    return checked


def _texts(values: list[Any]) -> list[str]:
    return [as_text(pd.Index([value]))[0] for value in values]


def _classes(thresholds: tuple[int, ...]) -> str:
    if not thresholds:
        return "nothing about the count"
    bounded = zip((0, *thresholds), thresholds, strict=False)
    labels = [f"{low}" if high == low + 1 else f"{low} to {high - 1}" for low, high in bounded]
    return f"whether the count is {', '.join(labels)} or at least {thresholds[-1]}"


def _as_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}={_as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else repr(value)
