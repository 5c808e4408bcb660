"""From the chains' scores to the information, a Newton step and its Monte Carlo error."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats
from leadlab.errors import ConvergenceError
from leadlab.estimation.integrated.chain import Tally
from leadlab.estimation.integrated.path import Path
from leadlab.estimation.spectrum import Spectrum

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
    trusted = len(scores) >= _TRUSTED_SWEEPS and bool(Spectrum.of(information[square]).values[0] > 0)
    if not trusted:
        information[square] = _tempered(complete[square], missing[square])
        information = _floor_spreads(information, path)
    covariance = Spectrum.of(information[square]).inverse()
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


def _tempered(complete: Floats, missing: Floats) -> Floats:
    """A few draws overstate the largest variances, so the share of information they may remove is capped."""
    spectrum = Spectrum.of(complete)
    values = np.maximum(np.abs(spectrum.values), 1e-12)
    whitening = spectrum.vectors / np.outer(spectrum.size, np.sqrt(values))
    shares, directions = np.linalg.eigh(whitening.T @ missing @ whitening)
    root = spectrum.root(values) @ directions
    return np.asarray(root * (1 - np.minimum(shares, 0.6)) @ root.T)


def _floor_spreads(information: Floats, path: Path) -> Floats:
    """Near sd = 0 the likelihood is quartic, and its curvature says little.

    There the information about sd is floored at the square root of that about sd^2.
    """
    model = path.model
    floors = [
        np.sqrt(np.sum(flow.precision[:, i] ** 2) / 2) for flow in path.flows for _, i, _ in flow.entries
    ]
    columns, spreads = slice(model.columns - model.problem.held), slice(model.columns, None)
    cross = information[columns, spreads]
    explained = cross.T @ Spectrum.of(information[columns, columns]).inverse() @ cross
    own = Spectrum.of(information[spreads, spreads] - explained, np.sqrt(floors) + 1e-75)
    added, floored = own.root(np.maximum(np.abs(own.values), 1.0) - own.values), information.copy()
    floored[spreads, spreads] += added @ added.T
    return floored
