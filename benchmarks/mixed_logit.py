"""Whole `fit_choice` calls, standard errors included, against xlogit on the same data and Halton draws.

python -m benchmarks.mixed_logit [--quick] [FOLDER]

FOLDER holds electricity/data.csv (chid, id, alt, chosen and six attributes). Without it a simulated panel
of the same shape stands in. All other data are simulated.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import leadlab as ll
from benchmarks.timing import on_one_thread_and_two, show, threads, timed

_XLOGIT_CODES = {"normal": "n", "lognormal": "ln"}


@dataclass(frozen=True)
class Case:
    name: str
    frame: pd.DataFrame  # chid, id, alt, chosen and the columns
    columns: list[str]
    random: dict[str, str]
    panel: bool
    draws: int

    def ours(self) -> Any:
        formula, panel = f"chosen ~ {' + '.join(self.columns)}", "id" if self.panel else None
        return ll.fit_choice(
            self.frame, formula, situation="chid", random=self.random, panel=panel, draws=self.draws
        )

    def theirs(self) -> Any:
        from xlogit import MixedLogit

        frame, model = self.frame, MixedLogit()
        model.fit(
            frame[self.columns],
            frame["chosen"],
            self.columns,
            frame["alt"],
            frame["chid"],
            {name: _XLOGIT_CODES[kind] for name, kind in self.random.items()},
            panels=frame["id"] if self.panel else None,
            n_draws=self.draws,
            verbose=0,
        )
        return model


def simulated(
    name: str, people: int, sets: int, options: int, kinds: list[str], fixed: int, draws: int
) -> Case:
    rng = np.random.default_rng(0)
    tastes = np.tile(rng.choice([-0.7, 0.7], len(kinds) + fixed), (people, 1))
    for d, kind in enumerate(kinds):
        tastes[:, d] = (
            rng.normal(tastes[0, d], 0.8, people) if kind == "normal" else rng.lognormal(-0.5, 0.6, people)
        )
    x = rng.normal(size=(people, sets * options, tastes.shape[1]))
    utility = (x @ tastes[:, :, None]).reshape(-1, options) + rng.gumbel(size=(people * sets, options))
    columns, row = [f"x{k}" for k in range(tastes.shape[1])], np.arange(utility.size)
    frame = pd.DataFrame(x.reshape(len(row), -1), columns=columns).assign(
        chid=row // options,
        id=row // (options * sets),
        alt=row % options,
        chosen=(utility == utility.max(axis=1, keepdims=True)).ravel().astype(int),
    )
    return Case(name, frame, columns, dict(zip(columns, kinds, strict=False)), sets > 1, draws)


def cases(folder: Path | None, quick: bool) -> list[Case]:
    shrink = 10 if quick else 1
    first = simulated("Electricity's shape (simulated)", 361 // shrink, 12, 4, ["normal"] * 6, 0, 600)
    if folder is not None:
        columns = ["pf", "cl", "loc", "wk", "tod", "seas"]
        frame = pd.read_csv(folder / "electricity" / "data.csv")
        first = Case("Electricity", frame, columns, dict.fromkeys(columns, "normal"), True, 600)
    return [
        first,
        simulated("Many short panels", 2000 // shrink, 5, 3, ["normal", "normal", "lognormal"], 5, 500),
        simulated("Cross-section, large sets", 4000 // shrink, 1, 10, ["normal"] * 2, 3, 300),
    ]


def peak_megabytes(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def against_xlogit(case: Case) -> dict[str, Any]:
    (ours, fit), (two, threaded) = on_one_thread_and_two(case.ours, 9).values()
    with threads(1):
        theirs, model = timed(case.theirs)
    return {
        "case": case.name,
        "rows": len(case.frame),
        "random": len(case.random),
        "draws": case.draws,
        "xlogit s": theirs,
        "leadlab s": ours,
        "ratio": theirs / ours,
        "xlogit loglik": model.loglikelihood,
        "leadlab loglik": fit.loglik,
        "two threads": ours / two,
        "identical": threaded.table.equals(fit.table),
    }


def memory(case: Case, quick: bool) -> pd.DataFrame:
    counts = (200, 600) if quick else (200, 600, 2000, 6000)
    with threads(1):
        rows = [
            (n, peak_megabytes(replace(case, draws=n).ours), len(case.frame) * n * 8 / 1e6) for n in counts
        ]
    return pd.DataFrame(rows, columns=["draws", "leadlab peak MB", "one rows x draws array, MB"])


def plain_logit(quick: bool) -> dict[str, Any]:
    """xlogit needs equal sets and a row for the outside option. That padding is not timed."""
    from xlogit import MultinomialLogit

    log = ll.simulate("cleaning", scale=0.05 if quick else 1.0, seed=0)
    log["chid"] = log.groupby(["agent_id", log["viewed_at"].dt.floor("D")], observed=True).ngroup()
    log = log[log.groupby("chid")["purchased"].transform("sum") <= 1].sort_values("chid", kind="stable")
    log = log.assign(age=(log["viewed_at"] - log["posted_at"]).dt.total_seconds() / 3600)
    columns = ["price", "observed_competition", "age", "total_reviews"]
    formula = f"purchased ~ {' + '.join(columns)}"

    sets, place = log["chid"].factorize()[0], log.groupby("chid").cumcount().to_numpy() + 1
    shape = sets.max() + 1, place.max() + 1
    x, chosen, available = np.zeros((*shape, len(columns) + 1)), np.zeros(shape, int), np.zeros(shape, int)
    x[sets, place] = np.column_stack([np.ones(len(log)), log[columns]])
    chosen[sets, place], available[sets, place] = log["purchased"], 1
    chosen[:, 0], available[:, 0] = 1 - chosen.sum(axis=1), 1
    ids, alts = np.indices(shape).reshape(2, -1)

    def theirs() -> Any:
        model = MultinomialLogit()
        model.fit(
            x.reshape(len(ids), -1),
            chosen.ravel(),
            ["one", *columns],
            alts,
            ids,
            avail=available.ravel(),
            verbose=0,
        )
        return model

    with threads(1):
        ours, fit = timed(lambda: ll.fit_choice(log, formula, situation="chid", outside=True), 5)
        slow, model = timed(theirs)
    return {
        "rows": len(log),
        "padded rows": len(ids),
        "xlogit s": slow,
        "leadlab s": ours,
        "ratio": slow / ours,
        "xlogit loglik": model.loglikelihood,
        "leadlab loglik": fit.loglik,
    }


def main(quick: bool = False, folder: Path | None = None) -> None:
    every = cases(folder, quick)
    show(
        "Mixed logit on one thread (goal: 25x), and the gain from two (goal: 1.6x)",
        pd.DataFrame(map(against_xlogit, every)),
    )
    show(f"Memory: {every[0].name}", memory(every[0], quick))
    show("Conditional logit on the simulated cleaning log (goal: 10x)", pd.DataFrame([plain_logit(quick)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
