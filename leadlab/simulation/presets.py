"""Simulated markets with the sizes and coefficients of the thesis, and the switches that vary them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pandas as pd

from leadlab.errors import InputError, unknown
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.limits import require
from leadlab.plain_settings import number, table

START, DAYS, INTERVENTION = "2022-03-01", 41, "2022-03-21"
SD_LEAD, SD_AGENT, SD_PRICE = "sd(lead_id)", "sd(agent_id)", "sd(price)"
_LEAST_LEADS = 20


@dataclass(frozen=True)
class Preset:
    """Leads, their quality and the price cut are calibrated to Tables 1.2 and 1.6."""

    views: int
    leads: int
    price: float  # the mean list price before the intervention, in tokens
    price_cut: float  # the share by which the intervention lowers list prices
    unpopular: float  # the share of leads of the last service type, which few agents want
    services: tuple[str, str, str]  # in alphabetical order, so the first is the reference level
    coefficients: Mapping[str, float]
    hiring: float  # the closing model's intercept
    published: Mapping[str, float]  # the thesis's figures


def _preset(
    sizes: tuple[int, int, float, float, float],
    services: tuple[str, str, str],
    calibrated: tuple[float, float, float],
    table_1_3: tuple[float, ...],
    hiring: float,
    published: tuple[float, float, float, float],
) -> Preset:
    origins = [f"origin[T.{level}]" for level in ORIGINS[1:]]
    terms = (OBSERVED, FUTURE, PRICE, "agent_behavior", "total_reviews", "current_credits", "final_discount")
    coefficients = {
        "Intercept": calibrated[0],
        **dict(zip([*terms, *origins], table_1_3, strict=True)),
        f"service_type[T.{services[1]}]": -0.25,
        f"service_type[T.{services[2]}]": calibrated[2],
        SD_LEAD: calibrated[1],
        SD_AGENT: 0.7,
    }
    figures = dict(zip(("rate_before", "rate_after", "congestion", "wasted_leads"), published, strict=True))
    return Preset(*sizes, services, coefficients, hiring, figures)


ORIGINS = ("direct", "organic", "paid_media", "referral")
PRESETS = {
    "cleaning": _preset(
        (152_458, 4_900, 182.0, 0.365, 0.52),
        ("commercial", "heavy", "standard"),
        (0.59, 1.37, -4.5),
        (-0.893, -0.613, -0.015, 0.591, -0.032, 0.002, 0.099, 0.067, 0.037, 0.125),
        -0.75,
        (0.0224, 0.0317, 0.516, 0.541),
    ),
    "babysitting": _preset(
        (17_730, 832, 206.0, 0.36, 0.65),
        ("daytime", "live_in", "occasional"),
        (0.21, 1.55, -6.0),
        (-1.429, -1.875, -0.007, 1.041, -0.050, 0.003, 1.367, -0.338, -0.325, -0.037),
        -2.5,
        (0.0223, 0.0266, 0.447, 0.677),
    ),
    "plumbing": _preset(
        (86_357, 2_570, 148.0, 0.58, 0.45),
        ("installation", "leak", "unblocking"),
        (-0.28, 1.49, -4.0),
        (-2.412, -1.747, -0.006, 0.605, 0.003, 0.001, 1.209, -0.095, -0.086, 0.089),
        -0.36,
        (0.0242, 0.0274, 0.351, 0.381),
    ),
}

# What True means for a switch that also takes a strength, and the largest strength.
_STRENGTHS = {
    "unseen_buyers": (0.2, 0.8),
    "quality_price": (0.5, 0.7),
    "quality_views": (0.5, 0.7),
    "random_price": (0.5, 5.0),
}


@dataclass(frozen=True)
class Switches:
    """Features of real logs, and departures from the presets."""

    live_at_start: bool = False  # the market ran before the log begins
    live_at_end: bool = False  # leads are posted until the log ends
    unseen_buyers: float = 0.0  # the share of agents whose rows the log omits
    spread_visits: bool = False  # an agent's views of a day span hours and interleave with others'
    repeat_views: bool = False
    several_purchases: bool = False
    quality_price: float = 0.0  # correlation of a lead's effect with its list price
    quality_views: float = 0.0  # and with how often it is viewed
    interventions: tuple[str, ...] = (INTERVENTION,)
    lifetime: float = 48.0
    timezone: str | None = None
    budgets: bool = False
    skewed_effects: bool = False
    ignore_competition: bool = False
    count_prices: bool = True  # after the first intervention, each sale raises the price
    last_hours_discount: bool = True
    random_price: float = 0.0  # the sd of agents' price coefficients, as a share of the mean
    endogenous_prices: bool = False  # prices follow `cost` and an unlogged demand shock, and no other rule
    coefficients: Mapping[str, float] = field(default_factory=dict)  # overrides, by term

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Switches":
        settings = table("simulate", given, [each.name for each in fields(cls)])
        for name, value in settings.items():
            if name in _STRENGTHS:
                usual, most = _STRENGTHS[name]
                strength = usual * value if isinstance(value, bool) else value
                settings[name] = number(name, strength, least=-most * name.startswith("quality"), most=most)
            elif isinstance(getattr(cls, name, None), bool) and value not in (True, False):
                raise InputError(f"{name} is {value!r}. Give True or False.")
        switches = cls(**settings)
        if switches.endogenous_prices:
            switches = replace(switches, count_prices=False, last_hours_discount=False)
        try:
            ZoneInfo(switches.timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise InputError(
                f"Unknown timezone {switches.timezone!r}. Write it like 'America/Sao_Paulo'."
            ) from None
        lifetime = number("lifetime", switches.lifetime, least=1, most=24 * DAYS / 3)
        return replace(switches, lifetime=lifetime, interventions=_dates(switches.interventions))


@dataclass(frozen=True)
class Blueprint:
    """Everything that is fixed before a market is drawn."""

    name: str
    preset: Preset
    scale: float
    switches: Switches

    @classmethod
    def read(cls, preset: str, scale: float, switches: Mapping[str, Any]) -> "Blueprint":
        if not isinstance(preset, str) or preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        scale = number("scale", scale, least=round(_LEAST_LEADS / PRESETS[preset].leads, 3))
        require("rows", scale * PRESETS[preset].views, f"the {preset} preset at scale {scale:g}")
        blueprint = cls(preset, PRESETS[preset], scale, Switches.read(switches))
        blueprint.parameters()
        return blueprint

    @property
    def covariates(self) -> str:
        """The formula that fits this market."""
        names = ["service_type", "total_reviews", "origin", "agent_behavior"]
        names += ["final_discount"] * self.switches.last_hours_discount
        return " + ".join(names + ["current_credits"] * self.switches.budgets)

    def parameters(self) -> dict[str, float]:
        """The truth, by the name of the term in a fit."""
        switches, true = self.switches, dict(self.preset.coefficients)
        if not switches.budgets:
            del true["current_credits"]
        if not switches.last_hours_discount:
            del true["final_discount"]
        if switches.ignore_competition:
            true |= {OBSERVED: 0.0, FUTURE: 0.0}
        if switches.random_price:
            true[SD_PRICE] = switches.random_price * abs(true[PRICE])
        overrides = table("coefficients", switches.coefficients, true)
        return true | {term: number(f"The coefficient of {term}", each) for term, each in overrides.items()}


def _dates(given: Any) -> tuple[str, ...]:
    listed = given if isinstance(given, list | tuple) else [given] if given else []
    require("interventions", len(listed))
    dates = pd.to_datetime([str(each) for each in listed], errors="coerce", format="ISO8601")
    first, last = pd.Timestamp(START), pd.Timestamp(START) + pd.Timedelta(days=DAYS - 1)
    if dates.tz is not None or not ((dates > first) & (dates <= last) & (dates == dates.normalize())).all():
        raise InputError(f"interventions is {given!r}. Give dates after {START} and up to {last:%Y-%m-%d}.")
    return tuple(dates.unique().sort_values().strftime("%Y-%m-%d"))
