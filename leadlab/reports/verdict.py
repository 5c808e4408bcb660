"""The answer in plain words. A direction is stated only where the whole 95% interval supports it."""

from dataclasses import dataclass

from leadlab.counterfactuals.scenarios import STATUS_QUO
from leadlab.counterfactuals.search import Search
from leadlab.counterfactuals.status_quo import misfit_notes
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.reports.changes import SMALL, Change, changes_of, policy_label
from leadlab.reports.findings import Findings
from leadlab.reports.formats import listed, number, percent
from leadlab.reports.page import Tone

BETTER, WORSE, TRADE_OFF = "Better than today", "Worse than today", "A trade-off"
SAME, PARTLY, UNCLEAR, UNASKED = "Little difference", "Partly unclear", "Cannot tell", "Nothing compared"
KEY_TERMS = {OBSERVED: "competition so far", FUTURE: "competition to come", PRICE: "price"}
_HIDING = ("hide", "hide-pessimistic")  # one policy, under the two ends of an assumption that no log can test
_LARGE_BIAS = 1.0  # standard errors


@dataclass(frozen=True)
class Verdict:
    policy: str  # the one that is set against the status quo
    label: str
    headline: str
    sentences: tuple[str, ...]
    cautions: tuple[str, ...]  # reasons to doubt it
    clear: tuple[Change, ...] = ()  # those of the two outcomes judged that have a direction

    @property
    def tone(self) -> Tone:
        return "warning" if self.cautions else "neutral"


def subject_of(policy: str) -> str:
    return "hiding the count" if policy in _HIDING else f"the policy “{policy_label(policy)}”"


def verdict(findings: Findings) -> Verdict:
    """Hiding the count, or else the first policy compared, judged on revenue and `findings.reach`."""
    doubts, policies = cautions(findings), findings.changes
    if not policies:
        remedy = "Only today's policy was replayed. Add a scenario such as “hide” to get an answer."
        headline = "No other policy was compared with today's."
        return Verdict(STATUS_QUO, UNASKED, headline, (remedy, *_winner(findings)), doubts)
    policy = next((name for name in _HIDING if name in policies), next(iter(policies)))
    changes = policies[policy]
    twin = policies.get(_HIDING[1], changes) if policy == _HIDING[0] else changes
    pair = [changes[findings.reach], changes["revenue"]]
    disputed = [each for each in pair if each.sign and each.sign != twin[each.metric].sign]
    clear = [each for each in pair if each.sign and each not in disputed]
    small = [each for each in pair if each.negligible and twin[each.metric].negligible]
    label, headline = _judge(policy, pair, clear, small, advise=not doubts)

    sentences = [_break_even(findings, *pair)] if label == TRADE_OFF else []
    sentences += [each.sentence() for each in pair]
    if twin is not changes:
        sentences.append(_other_assumption([twin[each.metric] for each in pair], disputed))
    others = [changes[name] for name in ("wasted_leads", "congestion", "agent_surplus") if name in changes]
    if costs := [each.phrase for each in others if each.merit < 0 and each not in pair]:
        opening = "The cost: it would" if label == BETTER else "The change would also"
        sentences.append(f"{opening} {listed(costs)}.")
    sentences += [*_better_policies(findings, policy), *_winner(findings)]
    return Verdict(policy, label, headline[0].upper() + headline[1:], tuple(sentences), doubts, tuple(clear))


def _judge(
    policy: str, pair: list[Change], clear: list[Change], small: list[Change], advise: bool
) -> tuple[str, str]:
    subject, hiding = subject_of(policy), policy in _HIDING
    unknown = [each.noun for each in pair if each not in clear and each not in small]
    gains, losses = ([each.phrase for each in clear if each.merit == merit] for merit in (1, -1))
    if gains and losses:
        return TRADE_OFF, f"It is a trade-off: {subject} would {gains[0]} but {losses[0]}."
    effects = listed([*gains, *losses, *(f"barely move {each.noun}" for each in small)])
    if not effects:
        return UNCLEAR, f"The data cannot tell whether {subject} would help or hurt."
    if unknown:
        return PARTLY, f"{subject} would {effects}. The data cannot tell what it would do to {unknown[0]}."
    if not clear:
        return SAME, f"{subject} would move {pair[0].noun} and revenue by less than {percent(SMALL, 0)}."
    if gains:
        advice = "Hide the count: that" if hiding else f"Adopt {subject}: it"
        return BETTER, f"{advice if advise else subject} would {effects}."
    advice = "Keep showing the count: hiding it" if hiding else f"Keep today's policy: {subject}"
    return WORSE, f"{advice if advise else subject} would {effects}."


def in_figures(changes: list[Change]) -> str:
    return listed(
        [f"{c.noun} {c.amount(c.estimate)}{f' ({c.interval})' * bool(c.interval)}" for c in changes]
    )


def _other_assumption(twins: list[Change], disputed: list[Change]) -> str:
    case = f"The pessimistic case of how agents weigh a hidden count gives {in_figures(twins)}"
    if not disputed:
        return f"{case}."
    nouns = listed([each.noun for each in disputed])
    return f"{case}. The log cannot say which case holds, so {nouns} could go either way."


def _break_even(findings: Findings, reach: Change, revenue: Change) -> str:
    deals = reach.metric == "closed_deals"
    units = abs(reach.after - reach.before) * (1 if deals else findings.statistics["leads"])
    unit = "closed deal" if deals else "lead that finds a buyer"
    choice = "Keep today's policy" if revenue.merit > 0 else "Make the change"
    price = number(abs(revenue.after - revenue.before) / units)
    return f"{choice} if one more {unit} is worth more to you than about {price} in revenue."


def _better_policies(findings: Findings, judged: str) -> list[str]:
    """The first two others that gain on reach or revenue, and lose next to nothing on the other."""
    sentences = []
    for name, changes in findings.changes.items():
        pair = (changes[findings.reach], changes["revenue"])
        gains = [each.phrase for each in pair if each.merit > 0]
        steady = [f"barely move {each.noun}" for each in pair if each.negligible]
        if name not in (judged, *_HIDING) and gains and len(gains + steady) == len(pair):
            sentences.append(f"Worth a look: “{policy_label(name)}” would {listed(gains + steady)}.")
    return sentences[:2]


def goal_in_words(search: Search) -> str:
    return search.goal.describe().replace("_", " ").replace("highest closed", "most closed")


def _winner(findings: Findings) -> list[str]:
    if (search := findings.search) is None:
        return []
    tried = f"Of {len(search.candidates):,} policies searched"
    goal = goal_in_words(search)
    if not search.candidates["feasible"].any():
        return [f"{tried} for {goal}, none meets the bounds."]
    if (changes := changes_of(search.confirmation).get(search.best.name)) is None:
        return [f"{tried} for {goal}, today's is the best."]
    results = [changes[name] for name in dict.fromkeys([*search.goal.metrics, "revenue"]) if name in changes]
    return [f"{tried} for {goal}, the best is “{policy_label(search.best.name)}”: {in_figures(results)}."]


def bias_sentence(findings: Findings) -> str:
    """What the estimator in use gave on markets simulated on this log's design, where the truth is known."""
    if findings.recovery is None:
        return ""
    rows = findings.recovery[findings.recovery["estimator"] == findings.estimator].to_dict("records")
    gaps = [
        f"{number(row['mean'])} for {KEY_TERMS[row['term']]} where the truth was {number(row['truth'])}"
        for row in rows
        if row["term"] in KEY_TERMS
    ]
    return f"On markets simulated like this one it averaged {listed(gaps)}." if gaps else ""


def _measured_bias(findings: Findings) -> bool:
    """Large, and well beyond what so few replicates could show by chance."""
    rows = [] if findings.recovery is None else findings.recovery.to_dict("records")
    return any(
        abs(row["bias_in_errors"]) > _LARGE_BIAS
        and abs(row["bias"]) > 3 * row["spread"] / row["replicates"] ** 0.5
        for row in rows
        if row["estimator"] == findings.estimator and row["term"] in KEY_TERMS
    )


def cautions(findings: Findings) -> tuple[str, ...]:
    """What undermines the answer itself. Lesser notes stay with the diagnostics."""
    found, comparison = [], findings.comparison
    if not findings.estimates.converged:
        found.append("The fit did not converge, so none of these figures can be trusted.")
    if findings.estimator != "integrated":
        lines = [f"The “{findings.estimator}” estimator is biased on lead logs.", bias_sentence(findings)]
        found.append(" ".join([*filter(None, lines), "Decide on the default estimator, “integrated”."]))
    elif _measured_bias(findings):
        found.append(f"The estimator is biased on this log's design. {bias_sentence(findings)}")
    if findings.weak_instruments and findings.instrumented:
        found.append(
            f"The instruments for {listed(findings.instrumented)} are weak, so the estimates may be "
            "biased and the intervals too narrow."
        )
    lower = findings.estimates.conf_int()["ci_low"]
    if wrong := [label for term, label in KEY_TERMS.items() if lower.get(term, 0) > 0]:
        found.append(
            f"Agents appear drawn to {listed(wrong)}, which suggests lead quality that the model misses."
        )
    equilibria = comparison.equilibria
    if several := [
        f"“{policy_label(name)}”" for name in equilibria["scenario"][~equilibria["unique"]].unique()
    ]:
        found.append(f"The market could settle in more than one way under {listed(several)}.")
    return (*found, *(note.replace("_", " ") for note in misfit_notes(comparison.check)))
