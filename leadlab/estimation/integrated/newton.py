"""From the chains' scores to the information, a Newton step and its Monte Carlo error."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError
from leadlab.estimation.integrated.chain import Tally
from leadlab.estimation.integrated.path import Path

_TRUSTED_SWEEPS = 48


@dataclass(frozen=True, eq=False)
class Newton:
    information: Floats
    step: Floats  # over all of theta
    distance: Floats  # the step of each free parameter, in standard errors
    noise: Floats  # and its Monte Carlo error
    curvatures: int
    roughness: float  # the largest relative spread, across single curvatures, of a parameter's variance
    score: Floats  # over all of theta, after the step
    trusted: bool  # Louis's identity was used as it stands, not tempered


def newton_step(tallies: list[Tally], path: Path) -> Newton:
    free = path.model.problem.free
    square = np.ix_(free, free)
    series = np.array([np.concatenate(tally.scores) for tally in tallies])
    scores = series.reshape(-1, series.shape[-1])
    curvatures = np.array([each for tally in tallies for each in tally.curvatures])
    complete = curvatures.mean(axis=0)
    if not (np.isfinite(scores).all() and np.isfinite(complete).all()):
        raise ConvergenceError(
            "The sampler's utilities overflowed. Look for extreme covariates, or separation."
        )
    missing = np.atleast_2d(np.cov(scores, rowvar=False))
    information = complete - missing
    information = _floor_spreads(information, path) if len(scores) >= _TRUSTED_SWEEPS else information
    trusted = len(scores) >= _TRUSTED_SWEEPS and _is_positive(information[square])
    if not trusted:
        information[square] = _tempered(complete[square], missing[square])
        information = _floor_spreads(information, path)
    size = np.sqrt(np.diag(information)[free])
    covariance = linalg.inv(information[square] / np.outer(size, size)) / np.outer(size, size)
    errors = np.sqrt(np.diag(covariance))
    influence = series[..., free] @ covariance / errors
    step = np.zeros(len(information))
    step[free] = influence.mean(axis=(0, 1)) * errors
    scaled = covariance / errors
    variances = np.sum(scaled * (curvatures[:, free[:, None], free] @ scaled), axis=1)
    return Newton(
        information,
        step,
        np.abs(step[free]) / errors,
        error_of_mean(influence),
        len(curvatures),
        float(variances.std(axis=0, ddof=1).max()),
        scores.mean(axis=0) - information @ step,
        trusted,
    )


def error_of_mean(series: Floats) -> Floats:
    """For chains by sweeps by quantities. Autocovariances are summed until they first turn negative."""
    centred = series - series.mean(axis=(0, 1))
    sweeps = series.shape[1]
    power = np.abs(np.fft.rfft(centred, 2 * sweeps, axis=1)) ** 2
    lags = np.fft.irfft(power, axis=1)[:, :sweeps].mean(axis=0) / sweeps
    variance = 2 * np.sum(lags * np.cumprod(lags > 0, axis=0), axis=0) - lags[0]
    return np.asarray(np.sqrt(np.maximum(variance, 0.0) / (len(series) * sweeps)))


def _is_positive(matrix: Floats) -> bool:
    size = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-300))
    return bool(linalg.eigvalsh(matrix / np.outer(size, size))[0] > 0)


def _tempered(complete: Floats, missing: Floats) -> Floats:
    """A few draws overstate the largest variances, so the share of information that they may remove is
    capped.
    """
    size = np.sqrt(np.abs(np.diag(complete)))
    scale = np.outer(size, size)
    values, vectors = linalg.eigh(complete / scale)
    root = vectors * np.sqrt(np.maximum(np.abs(values), 1e-12))
    whitening = linalg.inv(root)
    shares, directions = linalg.eigh(whitening @ (missing / scale) @ whitening.T)
    root = root @ directions
    return np.asarray(root * (1 - np.minimum(shares, 0.6)) @ root.T * scale)


def _floor_spreads(information: Floats, path: Path) -> Floats:
    """Near sd = 0 the likelihood is quartic, and its curvature says little.

    There the information about sd is floored at the square root of that about sd^2.
    """
    model = path.model
    floors = [
        np.sqrt(np.sum(flow.precision[:, i] ** 2) / 2) for flow in path.flows for _, i, _ in flow.entries
    ]
    scale = np.sqrt(np.outer(floors, floors)) + 1e-150
    columns, spreads = slice(model.columns - model.problem.held), slice(model.columns, None)
    size = np.sqrt(np.abs(np.diag(information)[columns]))
    cross = information[columns, spreads] / size[:, None]
    own = information[spreads, spreads] - cross.T @ np.linalg.solve(
        information[columns, columns] / np.outer(size, size), cross
    )
    values, vectors = linalg.eigh(own / scale)
    floored = information.copy()
    floored[spreads, spreads] += vectors * (np.maximum(np.abs(values), 1.0) - values) @ vectors.T * scale
    return floored
