"""An inverse problem from a user's table, with a check of the fit on held-out rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

from leadlab.arrays import Floats
from leadlab.data_schemas.names import find_column, loose
from leadlab.errors import InputError, unknown
from leadlab.learning.curves.estimators import InverseProblem, PenalizedSpline

FOLDS = 5
CONSTANT = "Constant"
_POSITION = re.compile(r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?")


def curve_columns(header: Sequence[str], selection: str) -> tuple[list[str], Floats]:
    """The columns that FIRST:LAST or a shared prefix selects, and their places on the grid.

    If each name ends in a number of its own, as day_1, day_3 and day_7 do, those are the places.
    Otherwise the columns count 1, 2, 3 in the order of the file.
    """
    first, colon, last = selection.partition(":")
    if colon:
        ends = []
        for name in (first.strip(), last.strip()):
            if (found := find_column(name, header)) is None:
                raise unknown("column", name, header)
            ends.append(header.index(found))
        names = list(header[min(ends) : max(ends) + 1])
    else:
        names = [name for name in header if loose(name).startswith(loose(selection))]
    if len(names) < 2:
        raise InputError(
            f"{selection!r} selects {len(names)} columns, and a curve needs at least two. Give FIRST:LAST, "
            f"or the start that their names share. The columns begin: {', '.join(header[:8])}."
        )
    numbers = [_POSITION.findall(name) for name in names]
    if not colon and any(numbers) and not all(numbers):
        odd = names[numbers.index([])]
        raise InputError(f"{selection!r} also selects `{odd}`, which has no number. Give FIRST:LAST instead.")
    places = np.array([float(found[-1]) for found in numbers if found])
    stems = {loose(_POSITION.sub("", name)) for name in names}
    # Dates end in a number too, but hold several.
    if len(stems) > 1 or any(len(found) != 1 for found in numbers) or len(set(places)) < len(names):
        return names, np.arange(1.0, len(names) + 1)
    return [names[at] for at in places.argsort()], np.sort(places)


@dataclass(frozen=True)
class CurveFit:
    """`held_out` scores the model, the spline baseline and a constant. `gain` is the fall in squared error
    from the constant to the model, with its 95% interval."""

    model: InverseProblem
    held_out: pd.DataFrame
    gain: tuple[float, float, float]
    rows: int

    @property
    def function(self) -> pd.DataFrame:
        return pd.DataFrame({"position": self.model.grid_, "effect": self.model.coef_})

    def predictions(self, X: Floats) -> dict[str, NDArray[Any]]:
        columns = {"prediction": self.model.predict(X)}
        if self.model.loss == "logistic":
            columns[f"probability_of_{self.model.classes_[1]}"] = self.model.predict_proba(X)[:, 1]
        return columns


def fit_and_check(model: InverseProblem, X: Floats, y: NDArray[Any]) -> CurveFit:
    fitted = clone(model).fit(X, y)
    logistic = model.loss == "logistic"
    truth = (y == fitted.classes_[1]).astype(float) if logistic else y
    fewest = int(min(truth.sum(), (1 - truth).sum())) if logistic else len(y)
    if fewest < FOLDS:
        what = "of the rarer class" if logistic else "in all"
        raise InputError(f"There are {fewest} rows {what}. Checking the fit needs at least {FOLDS}.")
    rivals = {
        type(model).__name__: model,
        "PenalizedSpline": PenalizedSpline(
            model.loss, grid=model.grid, kernel=model.kernel, fit_intercept=model.fit_intercept
        ),
        CONSTANT: DummyClassifier() if logistic else DummyRegressor(),
    }
    # Folds are cut from a fixed order of the rows, so the order of the file does not matter.
    order = np.lexsort([*X.T[:20], truth])
    X, truth = X[order], truth[order]
    folds = (StratifiedKFold if logistic else KFold)(FOLDS, shuffle=True, random_state=0)
    scores, errors = {}, {}
    for name, rival in rivals.items():
        guess = cross_val_predict(
            rival, X, truth, cv=folds, method="predict_proba" if logistic else "predict"
        )
        guess = guess[:, 1] if logistic else guess
        errors[name] = (guess - truth) ** 2
        scores[name] = {"rmse": np.sqrt(errors[name].mean())}
        if logistic:
            scores[name] |= {"accuracy": ((guess > 0.5) == truth).mean(), "auc": roc_auc_score(truth, guess)}
    saved = (errors[CONSTANT] - errors[type(model).__name__]) / (errors[CONSTANT].mean() or 1.0)
    gain, margin = float(saved.mean()), 1.96 * float(saved.std()) / np.sqrt(len(saved))
    held_out = pd.DataFrame(scores).T.rename_axis("method")
    return CurveFit(fitted, held_out, (gain, gain - margin, gain + margin), len(y))
