"""A parametric bootstrap that replays the market."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from leadlab.errors import ConvergenceError, InputError
from leadlab.estimation.marketplace import MarketFit
from leadlab.estimation.results.estimates import Estimates
from leadlab.plain_settings import whole_number
from leadlab.simulation.recovery import failure_notes, read_replicates, replay_and_refit
from leadlab.tasks import Client, map_tasks


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap(Estimates):
    """The fit's estimates with the covariance of the refits, which repeat every step, beliefs included."""

    replicates: pd.DataFrame  # replicates by terms

    @property
    def bias(self) -> pd.Series:
        return (self.replicates.mean() - self.params).rename("bias")

    def title(self) -> str:
        return f"Parametric bootstrap: {len(self.replicates)} replays of the market"

    def details(self) -> dict[str, pd.DataFrame | str]:
        return {"Mean of the refits less the estimate": self.bias.rename_axis(None).to_frame()}


def bootstrap(
    fit: MarketFit, replicates: int = 100, seed: int = 0, client: Client | None = None
) -> Bootstrap:
    """Draw new effects and choices from `fit` on its own arrivals, and refit each time."""
    if not isinstance(fit, MarketFit):
        raise InputError("bootstrap takes the fit of one market. With several, pass fits[name].")
    replicates, seed = read_replicates("replicates", replicates), whole_number("seed", seed, least=0)
    task = partial(replay_and_refit, fit, fit.settings, [fit.estimator], seed)
    results = pd.concat(map_tasks(task, range(replicates), client, description="Bootstrapping"))
    notes = failure_notes(results)
    draws = results.pivot(index="replicate", columns="term", values="estimate").reindex(
        columns=fit.params.index
    )
    draws = draws.dropna(how="all")
    if len(draws) < max(2, replicates / 2):
        raise ConvergenceError(f"The bootstrap has too few replicates to use. {notes[0]}")
    return Bootstrap(
        params=fit.params,
        covariance=draws.cov(),
        notes=notes,
        boundary=fit.boundary,
        degrees_of_freedom=len(draws) - 1.0,
        replicates=draws,
    )
