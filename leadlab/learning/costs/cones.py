"""EllipsoidalCones and ProjectedCones (Chapter 2 of the thesis), whose regret grows like log T."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from leadlab.arrays import Floats
from leadlab.errors import InputError, unknown
from leadlab.learning.checks import finite, unit
from leadlab.learning.costs.geometry import CostCone, Prior, enclose
from leadlab.learning.costs.online import OnlineLearner
from leadlab.plain_settings import whole_number

# With a smaller tolerance, rounding pushes the true cost out of the cone.
_LEAST_TOLERANCE = 1e-7


@dataclass(frozen=True)
class EllipsoidalCone:
    """With y = frame.T @ c, the costs with y[0] > 0 and sum(y[1:]**2 / weights) <= y[0]**2."""

    frame: Floats
    weights: Floats

    @classmethod
    def around(cls, axis: Floats, angle: float) -> "EllipsoidalCone":
        frame = np.linalg.qr(axis[:, None], mode="complete")[0]
        frame[:, 0] = axis
        return cls(frame, np.full(len(axis) - 1, np.tan(angle) ** 2))

    @property
    def axis(self) -> Floats:
        return self.frame[:, 0]

    @property
    def angle(self) -> float:
        return float(np.arctan(np.sqrt(self.weights.max(initial=0.0))))

    def gauge(self, cost: ArrayLike) -> float:
        """At most 1 for a cost inside the cone."""
        y = finite("cost", cost, len(self.frame)) @ self.frame
        return float(np.sqrt((y[1:] ** 2 / self.weights).sum()) / y[0]) if y[0] > 0 else np.inf

    def width(self, delta: Floats) -> float:
        return float(np.sqrt(self.weights @ (delta @ self.frame[:, 1:]) ** 2))

    def cut(self, delta: Floats, depth: float = 0.0, *, exact: bool = True) -> "EllipsoidalCone":
        """A cone around the part on delta's side. A negative `depth` keeps some of the other side too."""
        m = len(self.weights)
        root = np.sqrt(self.weights)
        normal = unit(root * (delta @ self.frame[:, 1:]))
        reach = root * normal
        shift = (1 + m * depth) / (m + 1) * reach
        along = m * (1 - depth) / (m + 1)
        across = m * np.sqrt((1 - depth**2) / (m**2 - 1)) if m > 1 else 0.0
        factor = across * np.diag(root) + (along - across) * np.outer(reach, normal)
        shape = factor @ factor.T
        centre = np.append(1.0, shift)
        form = np.outer(centre, centre)
        form[1:, 1:] -= shape
        values, vectors = np.linalg.eigh(form)
        values, vectors = values[::-1], vectors[:, ::-1]
        vectors[:, 0] *= np.sign(vectors[0, 0])
        weights = -values[1:] / values[0] if exact else np.linalg.eigvalsh(shape)
        # Eigenvalues are accurate only relative to the largest, and a weight must stay positive.
        return EllipsoidalCone(self.frame @ vectors, np.maximum(weights, 1e-16 * np.abs(values).max()))


class EllipsoidalCones(OnlineLearner):
    """For a true cost known to lie in a pointed cone: `prior`, or the costs within `angle` of `axis`.

    `weights="paper"` keeps the printed update. The default takes the cone over the new ellipsoid itself,
    which is never wider.
    """

    def __init__(
        self,
        dim: int,
        horizon: int,
        *,
        prior: Prior = "nonnegative",
        axis: ArrayLike | None = None,
        angle: float | None = None,
        weights: Literal["exact", "paper"] = "exact",
    ) -> None:
        if weights not in ("exact", "paper"):
            raise unknown("weights", weights, ["exact", "paper"])
        super().__init__(dim, horizon, prior=prior)
        self._exact = weights == "exact"
        self._tolerance = _tolerance(self.dim, horizon)
        if axis is None and angle is None:
            centre = CostCone(self._prior).circumcenter()
            axis, angle = centre.axis, centre.angle
        if axis is None or angle is None:
            raise InputError("Give axis and angle together.")
        self._cost = unit(finite("axis", axis, dim))
        if not self._cost.any() or not (0 < finite("angle", angle) < np.pi / 2 or dim == 1):
            raise InputError(
                "EllipsoidalCones needs a prior with a non-zero axis and a half-angle between 0 and pi/2, "
                f"not {angle:.4g}. Without one, use ProjectedCones or RobustLearner."
            )
        self.cone = EllipsoidalCone.around(self._cost, angle)

    def gauge(self, cost: ArrayLike) -> float:
        """At most 1 for a cost that the learner has not ruled out."""
        return self.cone.gauge(cost)

    def _learn(self, delta: Floats) -> None:
        if self.cone.width(delta) > self._tolerance:
            self.cone = self.cone.cut(delta, exact=self._exact)
            self._cost = self.cone.axis


class ProjectedCones(OnlineLearner):
    """Needs no prior: it keeps a cone in the span of the corrections seen so far.

    The printed rule for a span of two dimensions never stops updating, so the general cut is used there too.
    """

    def __init__(self, dim: int, horizon: int) -> None:
        super().__init__(dim, horizon)
        self._tolerance = _tolerance(self.dim, horizon)
        self._spanning: Floats = np.empty((0, self.dim))
        self.basis: Floats = np.empty((0, self.dim))
        self.cone: EllipsoidalCone | None = None

    def gauge(self, cost: ArrayLike) -> float:
        """The gauge of a cost's projection on the span. It is a guarantee only once the span is full."""
        projected = self.basis @ finite("cost", cost, self.dim)
        return 0.0 if self.cone is None else self.cone.gauge(projected)

    def _learn(self, delta: Floats) -> None:
        inside = self.basis @ delta
        outside = float(np.linalg.norm(delta - inside @ self.basis)) if len(inside) < self.dim else 0.0
        if self.cone is None or outside > self._tolerance / (2 * self.dim):
            self._spanning = np.vstack([self._spanning, delta])
            self.basis = np.linalg.qr(self._spanning.T)[0].T
            edges = unit(np.linalg.inv(self._spanning @ self.basis.T).T)
            self.cone = EllipsoidalCone.around(*enclose(edges))
        elif (width := self.cone.width(inside)) > self._tolerance:
            self.cone = self.cone.cut(inside, -outside / width)
        self._cost = self.cone.axis @ self.basis


def _tolerance(dim: int, horizon: int) -> float:
    """A round in which the cone is narrower than this costs at most this, and changes nothing."""
    return max(dim / whole_number("horizon", horizon), _LEAST_TOLERANCE)
