"""Evidence for believing a fit: recovery on the analyst's own design, checks of fit, and held-out days."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from leadlab.counterfactuals.comparison import compare
from leadlab.errors import ConvergenceError, IdentificationError, InputError
from leadlab.estimation.marketplace import ESTIMATORS, MarketFit, MarketFits, fit_arrays
from leadlab.estimation.results.estimates import Summary
from leadlab.estimation.utility import FUTURE, OBSERVED, PRICE
from leadlab.plain_settings import whole_number
from leadlab.simulation.held_out import held_out
from leadlab.simulation.recovery import (
    failure_notes,
    read_estimators,
    read_replicates,
    recovery_table,
    replay_and_refit,
    settings_for,
)
from leadlab.tasks import Client, map_tasks


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    recovery: pd.DataFrame  # each estimator's bias and coverage, by term
    check: pd.DataFrame  # the log against its replay
    held_out: pd.DataFrame
    notes: tuple[str, ...] = ()

    def summary(self) -> str:
        tables = {
            "Recovery of known parameters on this log's arrivals and choice sets": self.recovery,
            "Observed against replayed": self.check,
            "Prediction on held-out days": self.held_out,
        }
        parts = [
            f"{title}\n{table.to_string(index=False, float_format='{:.4g}'.format)}"
            for title, table in tables.items()
        ]
        return Summary("\n\n".join([*parts, *self.notes]))

    def __repr__(self) -> str:
        return str(self.summary())


def validate(
    fit: MarketFit | MarketFits,
    replicates: int = 50,
    estimators: Sequence[str] = ESTIMATORS,
    seed: int = 0,
    client: Client | None = None,
) -> Validation:
    """Simulate from the integrated model of this market, refit with each estimator, and check `fit` against
    its log.
    """
    if isinstance(fit, MarketFits):
        parts = {
            name: validate(each, replicates, estimators, seed, client) for name, each in fit.fits.items()
        }
        frames = [
            pd.concat([getattr(part, name) for part in parts.values()], ignore_index=True) for name in _FRAMES
        ]
        notes = tuple(f"{name}: {note}" for name, part in parts.items() for note in part.notes)
        return Validation(frames[0], frames[1], frames[2], notes)
    recovery, notes = _recovery(fit, replicates, estimators, seed, client)
    try:
        predictions = held_out(fit)
    except (IdentificationError, ConvergenceError) as error:
        predictions = pd.DataFrame(columns=["market", "model", "log_loss", "predicted", "observed"])
        notes += (f"No days could be held out, because the earlier ones do not fit the model: {error}",)
    return Validation(recovery, compare(fit, ["display"], seed=seed).check, predictions, notes)


_FRAMES = ("recovery", "check", "held_out")


def thesis_bias(fit: MarketFit, replicates: int = 10, seed: int = 0) -> pd.DataFrame:
    """The `recovery` table of the thesis estimator on this market's design."""
    return _recovery(fit, replicates, ["thesis"], seed, None)[0]


def _recovery(
    fit: MarketFit, replicates: int, estimators: Sequence[str], seed: int, client: Client | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    if not isinstance(fit, MarketFit):
        raise InputError(f"Validation takes the result of fit_market, not a {type(fit).__name__}.")
    replicates, seed = read_replicates("replicates", replicates), whole_number("seed", seed, least=0)
    estimators = read_estimators(estimators)
    # Only the integrated fit is a fair truth: grouped effects were chosen by the purchases themselves.
    world = fit
    if fit.estimator != "integrated":
        world = fit_arrays(fit.market, settings_for("integrated", fit.settings), closing=False)
    task = partial(replay_and_refit, world, fit.settings, estimators, seed)
    results = pd.concat(map_tasks(task, range(replicates), client, description="Simulating and refitting"))
    terms = world.params.index
    table = recovery_table(
        results, world.params[terms.isin([OBSERVED, FUTURE, PRICE]) | terms.str.startswith("sd(")]
    )
    table.insert(0, "market", fit.market.name)
    return table, failure_notes(results)
