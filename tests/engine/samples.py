"""Simulated choice data with known coefficients."""

import numpy as np
import pandas as pd


def choose(frame, utility, rng, outside):
    """Mark the best row of each visit, unless the outside option beats it."""
    noisy = pd.Series(np.asarray(utility) + rng.gumbel(size=len(frame)), frame.index)
    best = noisy.groupby(frame["visit"]).transform("max")
    rival = rng.gumbel(size=frame["visit"].max() + 1)[frame["visit"]] if outside else -np.inf
    return frame.assign(chosen=((noisy == best) & (best > rival)).astype(int))


def choices(sets=600, *, outside=False, confounding=0.0, strength=1.0, taste=0.0, effect=0.0, seed=0):
    """Ragged sets, six to a person. The coefficients are price -1 and quality 0.5."""
    rng = np.random.default_rng(seed)
    visit = np.repeat(np.arange(sets), rng.integers(2, 6, sets))
    rows = len(visit)
    hidden, cost, tax, quality = rng.normal(size=(4, rows))
    frame = pd.DataFrame(
        {
            "visit": visit,
            "person": visit // 6,
            "item": rng.integers(40, size=rows),
            "store": rng.integers(5, size=rows),
            "brand": rng.choice(["acme", "best", "cheap"], rows),
            "income": rng.normal(size=sets)[visit],
            "w": rng.integers(1, 4, sets)[visit],
            "cost": cost,
            "tax": tax,
            "quality": quality,
            "price": strength * (cost + 0.5 * tax) + 0.3 * quality + hidden,
        }
    )
    slope = -1 + taste * rng.normal(size=sets)[frame["person"]]
    utility = slope * frame["price"] + 0.5 * quality + confounding * hidden
    return choose(frame, utility + effect * rng.normal(size=40)[frame["item"]] - 0.5, rng, outside)


def repeated(frame):
    """Each set as many times as its weight, under new ids."""
    copies = frame.loc[frame.index.repeat(frame["w"])]
    return copies.assign(visit=copies["visit"] * 10 + copies.groupby(level=0).cumcount()).reset_index(
        drop=True
    )
