"""SGD-SIP, ML-SGD (Chapter 3 of the thesis) and the penalised spline, as scikit-learn estimators."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from leadlab.arrays import Floats
from leadlab.errors import InputError, LeadlabError, unknown
from leadlab.learning.checks import finite
from leadlab.learning.curves.first_order import FirstOrder, StepSettings
from leadlab.learning.curves.grid import Convolution, GaussianBlur, Kernel, checked_grid, quadrature
from leadlab.learning.curves.learners import SplineLearner, TreeLearner
from leadlab.learning.curves.second_order import SecondOrder
from leadlab.learning.curves.smoothing import CrossValidatedSpline, Evidence
from leadlab.learning.curves.stream import Samples, StepRule
from leadlab.limits import require
from leadlab.plain_settings import number, whole_number
from leadlab.threads import serial_blas

Loss = Literal["squared", "logistic"]
Steps = Literal["adaptive", "stable", "paper"]
# `Samples` checks that X is finite.
_READING = {"dtype": np.float64, "ensure_all_finite": False}


class UnfittedError(InputError, NotFittedError):  # type: ignore[misc]
    """A prediction asked for before any fit."""


def _classifies(model: "InverseProblem") -> bool:
    return model.loss == "logistic"


class InverseProblem(BaseEstimator):  # type: ignore[misc]
    """Estimates f in score = intercept + integral of Phi(x, w) f(w) dw.

    Without a `kernel`, a row of X is a curve Phi(x, .) on `grid`. With one, `kernel(X, grid)` gives those
    rows. After a fit, `coef_` is f on `grid_`.

    By default there is an intercept, except under a `GaussianBlur`, where it mimics the level of f.
    """

    loss: Loss
    grid: ArrayLike | None
    kernel: Kernel | None
    fit_intercept: bool | None

    @property
    def _centred(self) -> bool:
        blurred = isinstance(self.kernel, Convolution) and isinstance(self.kernel.response, GaussianBlur)
        return not blurred if self.fit_intercept is None else bool(self.fit_intercept)

    def _start(self, samples: Samples, y: Floats) -> StepRule:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        return self._learn(X, y, None, fresh=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn from one more batch. Give `classes` if the first batch may hold only one of the two."""
        return self._learn(X, y, classes, fresh=not hasattr(self, "coef_"))

    def _learn(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None, fresh: bool) -> Self:
        if self.loss not in ("squared", "logistic"):
            raise unknown("loss", self.loss, ["squared", "logistic"])
        with self._all_or_nothing():
            inputs, labels = validate_data(self, X, y, reset=fresh, **_READING)
            if fresh:
                self.grid_ = checked_grid(self.grid, inputs.shape[1] if self.kernel is None else None)
                require("grid points", len(self.grid_))
                self.__dict__.pop("classes_", None)
            elif hasattr(self, "classes_") != _classifies(self):
                raise InputError("The loss changed between batches. Call fit to start again.")
            targets = self._codes(labels, classes) if _classifies(self) else finite("y", labels, None)
            samples = Samples(inputs, self.grid_, self.kernel)
            rule = self._start(samples, targets) if fresh else self._rule
            self._rule: StepRule = rule.after(samples, targets)
            self.coef_, self.intercept_ = self._rule.function.copy(), self._rule.intercept
        return self

    def _codes(self, labels: NDArray[Any], classes: ArrayLike | None) -> Floats:
        check_classification_targets(labels)
        if not hasattr(self, "classes_"):
            self.classes_ = np.unique(labels if classes is None else classes)
        if len(self.classes_) != 2:
            raise InputError(
                f"Only binary classification is supported. The target has {len(self.classes_)} class"
                f"{'es' * (len(self.classes_) != 1)}. Give two, or name both in partial_fit's `classes`."
            )
        named = labels if classes is None else np.append(labels, np.asarray(classes))
        if len(strangers := named[~np.isin(named, self.classes_)]):
            raise unknown("class", strangers.tolist()[0], self.classes_)
        codes: Floats = (labels == self.classes_[1]).astype(np.float64)
        return codes

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """On any failure put the estimator back as it was, and give refusals leadlab's type."""
        before = dict(self.__dict__)
        try:
            with serial_blas():
                yield
        except BaseException as error:
            self.__dict__.clear()
            self.__dict__.update(before)
            if isinstance(error, ValueError) and not isinstance(error, LeadlabError):
                raise InputError(str(error)) from error
            raise

    def _scores(self, X: ArrayLike) -> Floats:
        if not hasattr(self, "coef_"):
            raise UnfittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        with self._all_or_nothing():
            samples = Samples(validate_data(self, X, reset=False, **_READING), self.grid_, self.kernel)
            effect = self.coef_ * quadrature(self.grid_)
            return np.concatenate([block @ effect for _, block in samples.blocks()]) + self.intercept_

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        scores = self._scores(X)
        return self.classes_[(scores > 0).astype(int)] if _classifies(self) else scores

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def decision_function(self, X: ArrayLike) -> Floats:
        """The log odds of the second class."""
        return self._scores(X)

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Floats:
        chances: Floats = expit(np.outer(self._scores(X), [-1, 1]))
        return chances

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy with the logistic loss, otherwise R squared."""
        return float(
            (ClassifierMixin if _classifies(self) else RegressorMixin).score(self, X, y, sample_weight)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if _classifies(self):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


class SGDSIP(InverseProblem):
    """Stochastic gradient descent for statistical inverse problems.

    `steps="adaptive"` preconditions each batch's gradient by the running curvature and needs no tuning.
    "stable" and "paper" take one plain step a sample, and only they use `rate`, `passes` and `random_state`.
    """

    _STABLE_RATE = 30.0

    def __init__(
        self,
        loss: Loss = "squared",
        *,
        grid: ArrayLike | None = None,
        kernel: Kernel | None = None,
        fit_intercept: bool | None = None,
        steps: Steps = "adaptive",
        rate: float | None = None,
        passes: int = 1,
        random_state: int | None = 0,
    ) -> None:
        self.loss = loss
        self.grid = grid
        self.kernel = kernel
        self.fit_intercept = fit_intercept
        self.steps = steps
        self.rate = rate
        self.passes = passes
        self.random_state = random_state

    def _learner_sizes(self) -> tuple[int | None, int | None]:
        """A spline's degrees of freedom and a tree's leaves, where one is used."""
        return None, None

    def _start(self, samples: Samples, y: Floats) -> StepRule:
        if self.steps not in ("adaptive", "stable", "paper"):
            raise unknown("steps", self.steps, ["adaptive", "stable", "paper"])
        degrees, leaves = self._learner_sizes()
        if self.steps == "adaptive":
            if self.rate is not None or self.passes != 1:
                raise InputError("Adaptive steps have no rate or passes. Set steps='stable' or 'paper' too.")
            return SecondOrder.start(
                samples, y, Evidence.on(samples.grid, degrees, leaves), _classifies(self), self._centred
            )
        learner: SplineLearner | TreeLearner | None = None
        if degrees is not None:
            learner = SplineLearner.on(samples.grid, degrees)
        elif leaves is not None:
            learner = TreeLearner(quadrature(samples.grid), leaves)
        paper = self.steps == "paper"
        rate = (
            (1.0 if paper else self._STABLE_RATE) if self.rate is None else number("rate", self.rate, above=0)
        )
        seed = None if self.random_state is None else whole_number("random_state", self.random_state, least=0)
        settings = StepSettings(
            _classifies(self), self._centred, paper, rate, whole_number("passes", self.passes), seed, learner
        )
        return FirstOrder.start(samples, y, settings)


class MLSGD(SGDSIP):
    """SGD-SIP that steps along a base learner's fit: a spline with `degrees` of freedom, or a tree."""

    _STABLE_RATE = 100.0

    def __init__(
        self,
        loss: Loss = "squared",
        *,
        learner: Literal["spline", "tree"] = "spline",
        degrees: int = 20,
        leaves: int = 30,
        grid: ArrayLike | None = None,
        kernel: Kernel | None = None,
        fit_intercept: bool | None = None,
        steps: Steps = "adaptive",
        rate: float | None = None,
        passes: int = 1,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(
            loss,
            grid=grid,
            kernel=kernel,
            fit_intercept=fit_intercept,
            steps=steps,
            rate=rate,
            passes=passes,
            random_state=random_state,
        )
        self.learner = learner
        self.degrees = degrees
        self.leaves = leaves

    def _learner_sizes(self) -> tuple[int | None, int | None]:
        if self.learner == "tree":
            return None, whole_number("leaves", self.leaves, least=2)
        if self.learner != "spline":
            raise unknown("learner", self.learner, ["spline", "tree"])
        require("spline degrees", degrees := whole_number("degrees", self.degrees, least=3))
        return degrees, None


class PenalizedSpline(InverseProblem):
    """The baseline: cubic B-splines with a second-difference penalty set by generalised cross-validation."""

    def __init__(
        self,
        loss: Loss = "squared",
        *,
        splines: int = 20,
        grid: ArrayLike | None = None,
        kernel: Kernel | None = None,
        fit_intercept: bool | None = None,
    ) -> None:
        self.loss = loss
        self.splines = splines
        self.grid = grid
        self.kernel = kernel
        self.fit_intercept = fit_intercept

    def _start(self, samples: Samples, y: Floats) -> StepRule:
        require("spline degrees", splines := whole_number("splines", self.splines, least=4))
        smoother = CrossValidatedSpline.on(samples.grid, splines)
        return SecondOrder.start(samples, y, smoother, _classifies(self), self._centred)
