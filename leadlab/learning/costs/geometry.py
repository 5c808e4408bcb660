"""The cone {c : rows @ c >= 0} of costs that agree with some comparisons, and its centres."""

from dataclasses import dataclass
from math import comb
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space
from scipy.optimize import linprog, nnls
from scipy.spatial import ConvexHull, QhullError

from leadlab.arrays import Floats, Ints
from leadlab.errors import ConvergenceError, InputError, unknown
from leadlab.learning.checks import finite, unit

Prior = Literal["nonnegative"] | ArrayLike | None

# Thinner cones cannot be told from flat ones: the solve for their centre squares the margin.
FLAT = 1e-7
EXACT_DIMENSIONS = 6
_MOST_EDGES = 50_000
_WIDEST_TANGENT = 1e3


def prior_rows(prior: Prior, dim: int) -> Floats:
    """What is known beforehand, as unit rows r with r @ cost >= 0."""
    if prior is None:
        return np.empty((0, dim))
    if isinstance(prior, str):
        if prior != "nonnegative":
            raise unknown("prior", prior, ["nonnegative"])
        return np.eye(dim)
    rows = unit(finite("prior", prior, None, dim))
    rows = rows[rows.any(axis=1)]
    if len(rows) and hull_direction(rows)[1] < FLAT:
        raise InputError("No cost satisfies every row of the prior strictly. Drop the rows that conflict.")
    return rows


def hull_direction(points: Floats) -> tuple[Floats, float, Ints]:
    """The unit vector whose least product with the unit `points` is largest, that product, and the
    points that fix it. Where the product is zero, a positive mix of those points vanishes."""
    target = np.append(np.zeros(points.shape[1]), 1.0)
    mix = nnls(np.vstack([points.T, np.ones(len(points))]), target, maxiter=100 * len(target) + 1000)[0]
    direction = unit(mix @ points)
    return direction, max(float((points @ direction).min()), 0.0), np.flatnonzero(mix > 1e-12)


def nearest_in_cone(cost: Floats, rows: Floats) -> Floats:
    if (rows @ cost >= 0).all():
        return cost
    nearest = cost + nnls(rows.T, -cost)[0] @ rows
    return np.where(np.abs(nearest) > 1e-14, nearest, 0.0)


@dataclass(frozen=True)
class Circumcenter:
    """Every consistent cost lies within `angle` of `axis`.

    If `exact`, these are the circumcenter and the uncertainty angle. Otherwise `angle` is an upper bound
    on the uncertainty angle, and `least_angle` a lower one.
    """

    axis: Floats
    angle: float
    least_angle: float
    exact: bool

    @property
    def regret_bound(self) -> float:
        """Most regret from acting on `axis`, for a unit cost and actions whose features span at most 1."""
        return float(np.sin(min(self.angle, np.pi / 2)))


class CostCone:
    """The costs c with `differences @ c >= 0`: a row is a rejected action's features less the chosen one's.

    `conflict` lists rows that cannot all hold strictly, and `tied` every row that can only hold as a tie.
    """

    def __init__(self, differences: ArrayLike) -> None:
        self.rows = unit(finite("differences", differences, None, None))
        self.conflict: Ints = np.empty(0, dtype=np.int64)
        self.margin = 1.0
        # Work in the subspace that the forced ties leave, where the cone has an interior.
        self._basis: Floats = np.eye(self.rows.shape[1])
        live = np.flatnonzero(self.rows.any(axis=1))
        self._faces = self.rows[live]
        self._inside = np.eye(self.rows.shape[1])[0]
        while len(live):
            self._inside, self.margin, support = hull_direction(self._faces)
            if self.margin >= FLAT:
                break
            if not len(self.conflict):
                self.conflict = live[support]
            left = null_space(self._faces[support], rcond=10 * FLAT)
            self._basis, faces = self._basis @ left, self._faces @ left
            kept = np.linalg.norm(faces, axis=1) > 10 * FLAT
            live, self._inside = live[kept], np.eye(1, left.shape[1])[0]
            self._faces = unit(faces[kept]) if len(live) else faces[kept]
        self.tied: Ints = np.setdiff1d(np.flatnonzero(self.rows.any(axis=1)), live)

    @property
    def empty(self) -> bool:
        """Whether zero is the only cost that fits."""
        return not self._basis.size

    def contains(self, cost: ArrayLike) -> bool:
        return bool((self.rows @ unit(finite("cost", cost, self.rows.shape[1])) >= -FLAT).all())

    @property
    def incenter(self) -> Floats:
        """The unit cost farthest from every face."""
        if self.empty:
            raise InputError(
                f"No cost agrees with all these comparisons: rows {self.conflict.tolist()} conflict. "
                "Use fit_costs, which allows slack."
            )
        return np.asarray(self._basis @ self._inside)

    def edges(self) -> Floats | None:
        """The unit extreme rays, or None if the cone holds a whole line or has too many to list."""
        count, dim = self._faces.shape
        if not self._pointed():
            return None
        if count == dim or dim == 1:
            return unit(np.linalg.inv(self._faces[:dim]).T) @ self._basis.T
        half = (dim - 1) // 2
        if dim > EXACT_DIMENSIONS and 2 * comb(count - half, half) > _MOST_EDGES:
            return None
        # The edges are the facets of the dual cone, cut by the plane of the incenter.
        across = null_space(self._inside[None])
        points = self._faces @ across / (self._faces @ self._inside)[:, None]
        if dim == 2:
            facets = np.array([[1.0, -points.max()], [-1.0, points.min()]])
        else:
            try:
                facets = ConvexHull(points).equations
            except QhullError:
                return None
        return unit(-facets[:, :-1] @ across.T - facets[:, -1:] * self._inside) @ self._basis.T

    def circumcenter(self) -> Circumcenter:
        incenter = self.incenter
        if not self._pointed():
            # The incenter is a positive mix of faces, so no consistent cost is past a right angle from it.
            if len(self._faces) or not len(self.tied):
                angle = np.pi / 2 if len(self._faces) else np.pi
                return Circumcenter(incenter, angle, angle, exact=True)
            return Circumcenter(self.rows[self.tied[0]], np.pi / 2, np.pi / 2, exact=True)
        edges = self.edges()
        if edges is not None:
            axis, angle = enclose(edges)
            return Circumcenter(axis, angle, angle, exact=True)
        axis, angle, least = _bound_by_boxes(self._faces, self._inside, self.margin)
        return Circumcenter(self._basis @ axis, angle, least, exact=False)

    def _pointed(self) -> bool:
        count, dim = self._faces.shape
        return bool(count >= dim > 0 and np.linalg.matrix_rank(self._faces) == dim)


def enclose(edges: Floats) -> tuple[Floats, float]:
    """The axis and half-angle of the narrowest round cone that holds these unit vectors."""
    axis = hull_direction(edges)[0]
    return axis, float(2 * np.arcsin(np.linalg.norm(edges - axis, axis=1).max() / 2))


def _bound_by_boxes(faces: Floats, inside: Floats, margin: float) -> tuple[Floats, float, float]:
    """An axis with an upper and a lower bound on the angle, from boxes around slices of the cone.

    The corners that one box touches are edges of the cone. They give the lower bound and aim the next box.
    """
    best, upper = inside, np.pi / 2
    found = inside[None]
    working: Ints = np.argsort(faces @ inside)[: 20 * len(inside)]
    axis = inside
    for _ in range(3):
        across = null_space(axis[None])
        spread = found @ across
        across = across @ np.linalg.eigh(spread.T @ spread)[1]
        slopes, heights = faces @ across, faces @ axis / margin
        corners = []
        for direction in np.vstack([np.eye(across.shape[1]), -np.eye(across.shape[1])]):
            corner, working = _farthest(direction, slopes, heights, working, _WIDEST_TANGENT / margin)
            corners.append(corner * margin)
        reach = np.abs(np.reshape(corners, (2, across.shape[1], -1)).diagonal(axis1=1, axis2=2)).max(axis=0)
        angle = float(np.arctan(np.linalg.norm(reach) + 1e-6 * margin))
        if reach.max() < _WIDEST_TANGENT / 2 and angle < upper:
            best, upper = axis, angle
        found = np.vstack([found, unit(axis + np.array(corners) @ across.T)])
        axis, least = enclose(found)
    return best, upper, min(least, upper)


def _farthest(
    direction: Floats, slopes: Floats, heights: Floats, working: Ints, limit: float
) -> tuple[Floats, Ints]:
    """Maximise direction @ y over heights + slopes @ y >= 0, adding rows only as they are violated."""
    while True:
        result = linprog(-direction, A_ub=-slopes[working], b_ub=heights[working], bounds=(-limit, limit))
        if not result.success:
            raise ConvergenceError(f"HiGHS could not bound the cone of costs: {result.message}")
        room = heights + slopes @ result.x
        room[working] = 0.0
        violated = np.flatnonzero(room < -1e-6)
        if not len(violated):
            return result.x, working
        working = np.append(working, violated[np.argsort(room[violated])[: 5 * len(direction)]])
