"""A policy's effect on one outcome, and the words for it."""

import math
import re
from dataclasses import dataclass

from leadlab.counterfactuals.comparison import Comparison
from leadlab.counterfactuals.outcomes import LOWER_IS_BETTER, SHARES
from leadlab.counterfactuals.scenarios import STATUS_QUO
from leadlab.reports.formats import counted, fixed, number, percent
from leadlab.reports.page import Cell, Tone

SMALL = 0.02  # an interval within this of zero, as a share or in points, shows that little changes

# In the order of a reader's interest.
OUTCOMES = {
    "closed_deals": ("Closed deals", "leads on which the customer hires a buyer"),
    "revenue": ("Revenue", "the prices paid for leads, in the log's units"),
    "wasted_leads": ("Wasted leads", "the share of leads that nobody buys"),
    "congestion": ("Congestion", "the share of sold leads that have two or more buyers"),
    "purchases": ("Purchases", "sales of leads to agents"),
    "agent_surplus": ("Agents' surplus", "what agents gain beyond the price, in the log's units"),
    "spend_per_job": ("Spend per job", "what agents pay for leads for each job that they win"),
}
_POLICIES = {
    STATUS_QUO: "Today",
    "hide": "Hide the count",
    "hide-pessimistic": "Hide (pessimistic)",
    "be-first": "Show only sold or not",
    "coarse": "Show 0, 1 or 2+",
    "no-signal": "Show an empty signal",
}


def policy_label(name: str) -> str:
    """Built-in names, and those made from one and its levers, in words. A user's own name stays."""
    first, *levers = name.split(", ")
    if first not in _POLICIES:
        return name
    return ", ".join(
        ["Show the count" if levers and first == STATUS_QUO else _POLICIES[first], *map(_lever, levers)]
    )


def _lever(text: str) -> str:
    if found := re.fullmatch(r"price_change=(-?\d+(?:\.\d{1,3})?)", text):
        return f"prices {percent(float(found[1]), sign=True).replace('.0%', '%')}"
    if found := re.fullmatch(r"cap=(\d{1,9})", text):
        return f"at most {counted(int(found[1]), 'buyer')}"
    return text


def outcome_label(metric: str) -> str:
    return OUTCOMES[metric][0]


def level(metric: str, value: float) -> str:
    return percent(value) if metric in SHARES else number(value)


def span(low: str, high: str) -> str:
    """An interval, or nothing where there is none."""
    return f"{low} to {high}" if any(character.isdigit() for character in low + high) else ""


@dataclass(frozen=True)
class Change:
    """`estimate`, `low` and `high` are differences for shares or if `in_units`, and else relative changes."""

    metric: str
    before: float
    after: float
    estimate: float
    low: float
    high: float
    chance_better: float = math.nan
    in_units: bool = False

    @property
    def sign(self) -> int:
        """Zero unless the whole interval lies on one side of zero."""
        return int(self.low > 0) - int(self.high < 0)

    @property
    def merit(self) -> int:
        return -self.sign if self.metric in LOWER_IS_BETTER else self.sign

    @property
    def negligible(self) -> bool:
        return not self.sign and self.low > -SMALL and self.high < SMALL

    @property
    def tone(self) -> Tone:
        return "good" if self.merit > 0 else "bad" if self.merit < 0 else "neutral"

    @property
    def noun(self) -> str:
        return outcome_label(self.metric).lower()

    def amount(self, value: float, *, sign: bool = True, unit: str = " pts") -> str:
        decimals = 2 if 0 < abs(value) < 0.001 else 1
        if self.metric in SHARES:
            return fixed(100 * value, decimals, sign=sign) + unit * math.isfinite(value)
        return number(value, sign=sign) if self.in_units else percent(value, decimals, sign=sign)

    @property
    def interval(self) -> str:
        return span(self.amount(self.low, unit=""), self.amount(self.high, unit=""))

    @property
    def cell(self) -> Cell:
        return Cell(self.amount(self.estimate), self.interval, self.tone)

    @property
    def verb(self) -> str:
        return f"{'raise' if self.estimate > 0 else 'cut'} {self.noun}"

    @property
    def phrase(self) -> str:
        """What follows "would"."""
        if self.after < 0 < self.before:
            return f"turn {self.noun} negative"
        if self.metric == "wasted_leads" and abs(self.estimate) >= SMALL:
            return f"leave {percent(self.after, 0)} of leads unsold instead of {percent(self.before, 0)}"
        size = number(abs(self.estimate) * (1 if self.in_units else 100), 2)
        unit = " points" if self.metric in SHARES else "" if self.in_units else "%"
        return f"{self.verb} by {size}{unit}"

    def sentence(self) -> str:
        points = " points" * (self.metric in SHARES)
        interval = f"95% interval {self.interval}{points}"
        move = f"from {level(self.metric, self.before)} to {level(self.metric, self.after)}"
        if not self.interval:
            return f"One run moves {self.noun} {move}, which gives no interval."
        if self.sign:
            amount = self.amount(self.estimate, unit=points)
            way = "rise" if self.sign > 0 else "fall"
            return f"{outcome_label(self.metric)} would {way} {move} ({amount}; {interval})."
        if self.negligible:
            return f"{outcome_label(self.metric)} would barely move ({interval})."
        return f"The data cannot tell whether {self.noun} would rise or fall ({interval})."


def changes_of(comparison: Comparison) -> dict[str, dict[str, Change]]:
    levels = comparison.levels
    value = dict(zip(zip(levels["scenario"], levels["metric"], strict=True), levels["value"], strict=True))
    changes: dict[str, dict[str, Change]] = {}
    for row in comparison.differences.to_dict("records"):
        policy, metric = row["scenario"], row["metric"]
        in_units = metric == "agent_surplus"  # it can change sign, which percentages cannot show
        if in_units or metric in SHARES:
            estimate, low, high = row["difference"], row["ci_low"], row["ci_high"]
        else:
            estimate, low, high = row["relative"], row["relative_low"], row["relative_high"]
        before, after = value[STATUS_QUO, metric], value[policy, metric]
        change = Change(metric, before, after, estimate, low, high, row["probability_better"], in_units)
        changes.setdefault(policy, {})[metric] = change
    return {policy: {m: each[m] for m in OUTCOMES if m in each} for policy, each in changes.items()}
