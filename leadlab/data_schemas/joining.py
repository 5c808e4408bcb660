"""Separate tables of views, leads, agents, purchases and hires as one log."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from leadlab.arrays import Ints
from leadlab.data_schemas.choice_sets import purchases_by_others
from leadlab.data_schemas.columns import located
from leadlab.data_schemas.defects import Defect, in_rows
from leadlab.data_schemas.ordering import instants
from leadlab.data_schemas.reading import Reading

KEYS = {
    "leads": ("lead_id",),
    "agents": ("agent_id",),
    "purchases": ("agent_id", "lead_id"),
    "hires": ("agent_id", "lead_id"),
}


def join(
    tables: Mapping[str, pd.DataFrame], reading: Reading
) -> tuple[pd.DataFrame, list[Defect], list[str]]:
    """The views with every other table's columns, the defects, and notes on what was done."""
    views = tables["views"].copy(deep=False)
    defects: list[Defect] = []
    notes: list[str] = []
    for role in ("leads", "agents"):
        if role in tables:
            defects += _describe(views, tables[role], role, notes)
    for role, column in (("purchases", "purchased"), ("hires", "hired")):
        if role in tables and column in views:
            defects.append(Defect(f"Both the log and the {role} table say who was {column}. Give only one."))
    if "purchases" in tables:
        defects += _mark_purchases(views, tables["purchases"], notes)
    if "hires" in tables and "purchased" in views:
        defects += _mark_hires(views, tables["hires"], reading)
    return views, defects, notes


def _shared_codes(views: pd.DataFrame, other: pd.DataFrame, *keys: str) -> tuple[Ints, Ints]:
    """Ids are compared as text, within their market where both tables name it."""
    coded = [np.zeros(len(frame), np.int64) for frame in (views, other)]
    for name in (*keys, "market") if "market" in views and "market" in other else keys:
        found = [pd.factorize(frame[name], use_na_sentinel=False) for frame in (views, other)]
        codes, distinct = pd.factorize(np.concatenate([np.asarray(each).astype(str) for _, each in found]))
        coded[0] = coded[0] * len(distinct) + codes[found[0][0]]
        coded[1] = coded[1] * len(distinct) + codes[len(found[0][1]) :][found[1][0]]
    codes = pd.factorize(np.concatenate(coded))[0]
    return codes[: len(views)], codes[len(views) :]


def _describe(views: pd.DataFrame, table: pd.DataFrame, role: str, notes: list[str]) -> list[Defect]:
    (key,) = KEYS[role]
    wanted, listed = _shared_codes(views, table, key)
    row_of = np.full(max(wanted.max(), listed.max()) + 1, -1)
    row_of[listed] = np.arange(len(table))
    rows = row_of[wanted]
    repeated = pd.Series(listed).duplicated().to_numpy() & ~table.duplicated().to_numpy()
    defects = located(
        role, in_rows(repeated, table[key], "an id that is listed twice", "Keep one row for each.")
    )
    defects += in_rows(rows < 0, views[key], f"an id that the {role} table lacks", "Add it there.")
    for name in table.columns.difference([key], sort=False):
        if name not in views:
            views[name] = table[name].array.take(rows, allow_fill=True)
        elif name != "market":
            views[f"{role}_{name}"] = table[name].array.take(rows, allow_fill=True)
            notes.append(
                f"The {role} table repeats the column `{name}`. Its version is named `{role}_{name}`."
            )
    return defects


def _mark_purchases(views: pd.DataFrame, purchases: pd.DataFrame, notes: list[str]) -> list[Defect]:
    """A purchase belongs to the buyer's last view of the lead up to its time."""
    lead, sold = _shared_codes(views, purchases, "lead_id")
    agent, buyer = _shared_codes(views, purchases, "agent_id")
    pair, bought = _shared_codes(views, purchases, "lead_id", "agent_id")
    when = instants(views["viewed_at"])
    timed = (
        purchases["purchased_at"].notna().to_numpy()
        if "purchased_at" in purchases
        else np.zeros(len(sold), bool)
    )
    bought_at = np.full(len(sold), np.iinfo(np.int64).max)
    if timed.any():
        bought_at[timed] = instants(purchases["purchased_at"])[timed]

    near = np.flatnonzero(np.isin(pair, bought))
    seen = pd.DataFrame({"pair": pair[near], "at": when[near], "row": near}).sort_values("at", kind="stable")
    asked = pd.DataFrame({"pair": bought, "at": bought_at}).sort_values("at", kind="stable")
    row = pd.merge_asof(asked, seen, on="at", by="pair").set_axis(asked.index).sort_index()["row"]
    matched, viewed = row.notna().to_numpy(), np.isin(bought, seen["pair"])
    rows = row[matched].to_numpy(np.int64)
    views["purchased"] = np.bincount(rows, minlength=len(views)).clip(max=1).astype(np.float64)
    if timed.any():
        source = np.full(len(views), -1)
        source[rows] = np.flatnonzero(matched)
        views["purchased_at"] = purchases["purchased_at"].array.take(source, allow_fill=True)

    repeated = pd.Series(bought).duplicated().to_numpy()
    if "observed_competition" not in views and (timed & ~viewed).any():
        bought_at[matched & ~timed] = when[row[matched & ~timed].to_numpy(np.int64)]
        events = (sold[~repeated], buyer[~repeated], bought_at[~repeated])
        views["observed_competition"] = purchases_by_others((lead, agent, when), events).astype(np.float64)
        notes.append("`observed_competition` was rebuilt from the purchases table.")

    ids = purchases["lead_id"]
    several = np.isin(bought, seen["pair"][seen["pair"].duplicated()])
    defects = in_rows(repeated, ids, "a second purchase by the same agent", "Keep the first.")
    defects += in_rows(
        viewed & ~matched,
        ids,
        "a purchase before the buyer's first view",
        "Check that both tables use one clock.",
    )
    defects += in_rows(
        ~viewed,
        ids,
        "a purchase without a logged view",
        "Such buyers count as competition where `purchased_at` or the count shows them, and not as choices.",
        blocking=False,
    )
    defects += in_rows(
        several & ~timed,
        ids,
        "a purchase without `purchased_at` of a lead that the buyer viewed more than once",
        "It is put at the last view. Add `purchased_at` to be exact.",
        blocking=False,
    )
    return located("purchases", defects)


def _mark_hires(views: pd.DataFrame, hires: pd.DataFrame, reading: Reading) -> list[Defect]:
    """A row names a lead's hired agent. A blank agent means nobody, and `hired` = 0 not this one."""
    lead, closed = _shared_codes(views, hires, "lead_id")
    pair, listed = _shared_codes(views, hires, "lead_id", "agent_id")
    named = hires["agent_id"].notna().to_numpy()
    answer = hires["hired"].to_numpy() * named if "hired" in hires else named.astype(np.float64)
    purchased = views["purchased"].to_numpy() == 1

    known = np.isin(lead, closed[~np.isnan(answer)])
    if reading.unlisted_leads == "not-hired":
        known |= ~np.isin(lead, closed)
    known &= ~np.isin(pair, listed[np.isnan(answer)])
    views["hired"] = np.where(purchased & known, np.isin(pair, listed[answer == 1]), np.nan)
    defects = in_rows(
        (answer == 1) & np.isin(closed, lead) & ~np.isin(listed, pair[purchased]),
        hires["lead_id"],
        "a hire without a purchase",
        "Only a buyer can be hired. Add the purchase, or remove the lead from this table.",
    )
    only_hires = np.isin(closed, closed[answer == 1]).all()
    if reading.unlisted_leads is None and only_hires and (purchased & ~known).any():
        message = (
            'every lead has a hire. Set `unlisted_leads` to "not-hired" or "unknown" for the other leads.'
        )
        defects.append(Defect(message))
    return located("hires", defects)
