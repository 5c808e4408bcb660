"""The closing model (Eq. 1.8): a customer hires one of a lead's buyers, or nobody."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leadlab.arrays import Bools, Floats, Ints
from leadlab.data_schemas.market import Market
from leadlab.data_schemas.ordering import earlier_in_group, opens_group
from leadlab.errors import ConvergenceError, InputError
from leadlab.estimation.choice import fit_choice
from leadlab.estimation.design.formula import Encoder, fit_encoder
from leadlab.estimation.design.terms import INTERCEPT, Formula, parse_formula, quote
from leadlab.estimation.history import BUDGET, find_history
from leadlab.estimation.results.choice import ChoiceFit
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.limits import LIMITS

RANK = "rank_in_buying"
_LEAST_EVENTS = 5  # hires, and buyers not hired, on each side of a dummy
_SILENCE = 10  # reports without a hire, after which a market cannot borrow the others' rate
_HIRES_PER_TERM = 5
_MOST_MARKET_TERMS = 200
_TABLE = ["market", "buyers", "leads", "probability", "std_error"]


@dataclass(frozen=True, eq=False)
class HiringOdds:
    """To the customer, the buyer at row r with k buyers ahead is worth x[r] @ theta[:-1] + k * theta[-1]."""

    x: Floats
    theta: Floats
    covariance: Floats

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.multivariate_normal(self.theta, self.covariance, method="eigh", check_valid="ignore")

    def chances(self, theta: Floats, row: Ints, rank: Ints, lead: Ints) -> Floats:
        """Each purchase's probability of winning the job."""
        odds = np.exp(np.minimum(self.x[row] @ theta[:-1] + rank * theta[-1], 600))
        return np.asarray(odds / (1 + np.bincount(lead, odds)[lead]))


@dataclass(frozen=True, eq=False)
class Buyers:
    """One market's purchases, by lead and time: small enough to gather from thousands of markets."""

    market: str
    traits: pd.DataFrame  # the covariates that a replay leaves alone
    examples: pd.DataFrame  # rows that hold every level, because a replay may sell any lead
    lead: Ints
    rank: Ints
    hired: Floats
    complete: Bools  # every buyer of the lead is in the log and reported, and at most one was hired


@dataclass(frozen=True, eq=False)
class Closing:
    """Without enough feedback `choice` is None, and `notes` say why."""

    choice: ChoiceFit | None
    encoder: Encoder | None
    table: pd.DataFrame  # Table 1.8: the mean probability of a deal, by market and number of buyers
    notes: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # markets whose feedback holds no hire

    def odds(self, market: Market) -> HiringOdds | None:
        return self.odds_on(market.rows, market.name)

    def odds_on(self, rows: pd.DataFrame, market: str) -> HiringOdds | None:
        if self.choice is None or self.encoder is None or market in self.left_out:
            return None
        x = dict(zip(self.encoder.names, self.encoder.transform(rows).T, strict=True))
        ones = np.ones(len(rows))
        x |= {INTERCEPT: ones, _market_term(market): ones}
        used = [name for name in self.choice.params.index if name in x]
        terms = [*used, RANK]
        return HiringOdds(
            np.column_stack([x[name] for name in used]),
            self.choice.params[terms].to_numpy(),
            self.choice.covariance.loc[terms, terms].to_numpy(),
        )


def buyers_in_order(market: Market) -> tuple[Ints, Ints]:
    """The rows with a purchase, by lead and time, and how many buyers were ahead of each."""
    rows = market.by_lead[market.purchased[market.by_lead]]
    ahead = earlier_in_group(np.ones(len(rows), bool), opens_group(market.lead[rows]))
    return rows, ahead + market.unseen[rows]


def buyers_of(market: Market, covariates: str | None = None) -> Buyers | None:
    """All that `fit_closing` needs of a market. None if its log has no `hired`."""
    if "hired" not in market.rows:
        return None
    columns = parse_formula(covariates or "1").columns
    moving = {PRICE, OBSERVED, FUTURE, BUDGET, *(rule.column for rule in find_history(market, columns))}
    traits = market.rows[[name for name in columns if name in market.rows and name not in moving]]
    rows, rank = buyers_in_order(market)
    lead, hired = market.lead[rows], market.rows["hired"].take(rows).to_numpy(np.float64, na_value=np.nan)
    complete = (np.bincount(lead, hired, market.n_leads) <= 1) & (
        np.bincount(market.lead, market.unseen) == 0
    )
    examples = [np.zeros(1, np.int64)]
    for name in traits:
        firsts = np.flatnonzero(~traits[name].duplicated())
        extremes = (
            [traits[name].argmin(), traits[name].argmax()] if len(firsts) > LIMITS["factor levels"][0] else []
        )
        examples.append(np.array(extremes) if extremes else firsts)
    examples_rows = traits.take(np.concatenate(examples))
    return Buyers(market.name, traits.take(rows), examples_rows, lead, rank, hired, complete[lead])


def fit_closing(
    markets: Market | Sequence[Market | Buyers | None], covariates: str | None = None
) -> Closing | None:
    """Pooled over the leads of all markets whose every buyer reported. None if the log has no `hired`."""
    listed = [markets] if isinstance(markets, Market) else markets
    found = (buyers_of(each, covariates) if isinstance(each, Market) else each for each in listed)
    buyers = [each for each in found if each is not None]
    if not buyers:
        return None
    silent = {
        each for each in buyers if each.complete.sum() >= _SILENCE and not each.hired[each.complete].any()
    }
    left_out = tuple(each.market for each in buyers if each in silent)
    buyers = [each for each in buyers if each not in silent] or buyers
    traits = pd.concat([rows for each in buyers for rows in (each.traits, each.examples)], join="inner")
    fixed = [
        t
        for t in parse_formula(covariates or "1").terms
        if {*Formula(None, (t,), False).columns} <= {*traits}
    ]
    encoder = fit_encoder(Formula(None, tuple(fixed), intercept=True), traits, intercept=False)
    parts = [_feedback(each, encoder) for each in buyers]
    frame = pd.concat(parts, keys=range(len(parts)), names=["_market"]).reset_index(level=0)
    frame["_lead"] = frame.groupby(["_market", "_lead"]).ngroup()
    hired = frame["_hired"].to_numpy(bool)
    leads, hires, contested = frame["_lead"].nunique(), int(hired.sum()), int((frame[RANK] == 1).sum())
    sold = sum(len(np.unique(each.lead)) for each in buyers)
    summary = f"{leads:,} of {sold:,} sold leads have feedback from every buyer, with {hires:,} hires"
    if min(hires, leads - hires, contested) < _LEAST_EVENTS:
        return _unavailable(
            f"{summary} and {contested:,} leads with several buyers. It takes {_LEAST_EVENTS} each of "
            "leads with a hire, without one, and with several buyers."
        )

    busiest = sorted(range(len(buyers)), key=lambda k: -len(parts[k]))[1 : _MOST_MARKET_TERMS + 1]
    dummies = {_market_term(buyers[k].market): (frame["_market"] == k).astype(float) for k in sorted(busiest)}
    frame = pd.concat([frame, pd.DataFrame(dummies, index=frame.index)], axis=1).reset_index(drop=True)
    offered, reason = [*dummies, *encoder.names], ""
    for wanted in (offered, list(dummies), []):
        terms = _estimable(frame, wanted, hired, dummies)
        if terms and (len(terms) + 2) * _HIRES_PER_TERM > hires:
            continue
        try:
            written = " + ".join(map(quote, [*terms, RANK]))
            choice = fit_choice(frame, f"`_hired` ~ {written}", situation="_lead", outside=True)
        except (InputError, ConvergenceError) as error:
            reason = str(error)
            continue
        notes = [f"Closing model: {summary}. They are assumed to be typical of all leads."]
        if dropped := [name for name in offered if name not in terms]:
            notes.append(f"The closing model has too little feedback to estimate: {', '.join(dropped[:20])}.")
        if left_out:
            notes.append(
                f"Closed deals are not reported where feedback holds no hire: {', '.join(left_out[:20])}."
            )
        closing = Closing(choice, encoder, pd.DataFrame(), tuple(notes), left_out)
        return replace(
            closing, table=pd.concat([_by_buyers(closing, each) for each in buyers], ignore_index=True)
        )
    return _unavailable(f"{summary}, and the closing model cannot be fitted to them. {reason}")


def _unavailable(reason: str) -> Closing:
    return Closing(None, None, pd.DataFrame(columns=_TABLE), (f"Closed deals are not reported: {reason}",))


def _market_term(name: str) -> str:
    return f"market[{name}]".replace("`", "'")


def _feedback(buyers: Buyers, encoder: Encoder) -> pd.DataFrame:
    frame = pd.DataFrame(encoder.transform(buyers.traits), columns=list(encoder.names))
    return frame.assign(**{"_lead": buyers.lead, "_hired": buyers.hired, RANK: buyers.rank})[buyers.complete]


def _estimable(frame: pd.DataFrame, terms: list[str], hired: Bools, markets: Collection[str]) -> list[str]:
    """Drop the terms that earlier ones span, and dummies with too few hires or rejections on a side."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(frame)), frame[RANK]]))[0]
    kept = []
    for name in terms:
        values = frame[name].to_numpy(np.float64)
        if np.isin(values, (0, 1)).all():
            cells = np.bincount(2 * values.astype(np.int64) + hired, minlength=4)
            # Markets differ too much to share a level, so one hire earns a market its own.
            if cells.min() < (1 if name in markets else _LEAST_EVENTS):
                continue
        left = values - basis @ (basis.T @ values)
        if np.linalg.norm(left) > 1e-7 * np.linalg.norm(values):
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
            kept.append(name)
    return kept


def _by_buyers(closing: Closing, buyers: Buyers) -> pd.DataFrame:
    odds, lead = closing.odds_on(buyers.traits, buyers.market), buyers.lead
    assert odds is not None
    chance, sizes = odds.chances(odds.theta, np.arange(len(lead)), buyers.rank, lead), np.bincount(lead)[lead]
    gradient = (chance * (1 - np.bincount(lead, chance)[lead]))[:, None] * np.column_stack(
        [odds.x, buyers.rank]
    )
    records = []
    for size in np.unique(sizes):
        among = sizes == size
        leads = among.sum() // size
        slope = gradient[among].sum(axis=0) / leads
        error = np.sqrt(slope @ odds.covariance @ slope)
        records.append((buyers.market, size, leads, chance[among].sum() / leads, error))
    return pd.DataFrame(records, columns=_TABLE)
