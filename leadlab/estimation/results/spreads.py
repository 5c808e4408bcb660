"""From theta to reported terms: each random coefficient's mean, standard deviation and correlations."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from leadlab.arrays import Floats
from leadlab.estimation.mixed.tastes import SHAPE_SD
from leadlab.estimation.problem import RandomBlock

AT_ZERO = 0.25  # a spread within this many standard errors of zero is at the boundary


def _laid_out(
    names: Sequence[str], blocks: Sequence[RandomBlock]
) -> Iterator[tuple[RandomBlock, int, list[str]]]:
    """Each block with its first position in theta and the names of its dimensions."""
    first = len(names)
    for block in blocks:
        yield block, first, [names[column] for column in block.columns] or [block.groups.name]
        first += len(block.entries)


def theta_names(names: Sequence[str], blocks: Sequence[RandomBlock]) -> list[str]:
    """Labels for theta as the solvers hold it."""
    labels = list(names)
    for block, _, dims in _laid_out(names, blocks):
        for column, distribution in zip(block.columns, block.distributions, strict=True):
            if distribution.endswith("lognormal"):
                labels[column] = f"log_mean({names[column]})"
        for i, j in block.entries:
            distribution = block.distributions[i] if block.columns else "normal"
            kind = (
                "half_width" if distribution in SHAPE_SD else "sd" if distribution == "normal" else "log_sd"
            )
            labels.append(f"cholesky({dims[i]}, {dims[j]})" if block.correlated else f"{kind}({dims[i]})")
    return labels


def _natural(theta: Any, names: Sequence[str], blocks: Sequence[RandomBlock]) -> dict[str, Any]:
    """Written for complex theta too, which gives exact derivatives."""
    terms = dict(zip(names, theta, strict=False))
    for block, first, dims in _laid_out(names, blocks):
        distributions = block.distributions or ("normal",)
        root = np.zeros((block.dim, block.dim), dtype=theta.dtype)
        for k, (i, j) in enumerate(block.entries):
            # The square root below has a kink at zero.
            off_zero = 1e-12 if i == j and theta[first + k].real == 0 else 0
            root[i, j] = (theta[first + k] + off_zero) * SHAPE_SD.get(distributions[j], 1.0)
        moments = root @ root.T
        logged = np.array([each.endswith("lognormal") for each in distributions])
        level = np.ones(block.dim, dtype=theta.dtype)
        for d in np.flatnonzero(logged):
            sign = -1 if distributions[d] == "-lognormal" else 1
            terms[dims[d]] = level[d] = sign * np.exp(terms[dims[d]] + moments[d, d] / 2)
        both = np.outer(logged, logged)
        moments[both] = np.expm1(moments[both])
        moments *= np.outer(level, level)
        spread = np.sqrt(np.diag(moments))
        terms |= {f"sd({name})": value for name, value in zip(dims, spread, strict=True)}
        for i, j in block.entries:
            if i != j:
                terms[f"corr({dims[j]}, {dims[i]})"] = moments[i, j] / (spread[i] * spread[j])
    return terms


def natural_terms(
    theta: Floats, covariance: Floats, names: Sequence[str], blocks: Sequence[RandomBlock]
) -> tuple[list[str], Floats, Floats]:
    """Terms, estimates and their covariance by the delta method. `names` label theta's coefficients."""
    if not blocks:
        return list(names), theta, covariance
    terms = _natural(theta, names, blocks)
    jacobian = np.eye(len(terms), len(theta))
    for k in {*(column for block in blocks for column in block.columns), *range(len(names), len(theta))}:
        nudged = _natural(theta + 1e-40j * (np.arange(len(theta)) == k), names, blocks)
        jacobian[:, k] = np.imag(list(nudged.values())) * 1e40
    covariance = jacobian @ covariance @ jacobian.T
    unknown = np.flatnonzero(np.diag(covariance) <= 0)
    covariance[unknown, unknown] = np.nan
    return list(terms), np.array(list(terms.values())), covariance


def boundaries(
    at_zero: Sequence[int], theta: Floats, errors: Floats, names: Sequence[str], blocks: Sequence[RandomBlock]
) -> tuple[list[str], list[str]]:
    """The terms to flag, and notes, given the positions of theta where a diagonal entry of L is at zero."""
    flagged, notes = [], []
    for block, first, dims in _laid_out(names, blocks):
        for k, (i, _) in enumerate(block.entries):
            if first + k not in at_zero:
                continue
            row = [first + m for m, entry in enumerate(block.entries) if entry[0] == i and m != k]
            if (np.abs(theta[row]) > errors[row]).any():
                notes.append(
                    f"The taste for {dims[i]} is perfectly correlated with the other tastes, a boundary. "
                    "Intervals for its correlations are rough."
                )
            else:
                flagged.append(f"sd({dims[i]})")
                notes.append(
                    f"sd({dims[i]}) is at the boundary of zero: these data show no such variation. "
                    "Its interval is rough, and the model without it fits as well."
                )
    return flagged, notes
