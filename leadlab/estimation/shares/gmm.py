"""The call to pyblp. It gets only generated column names, and its failures become ours."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.errors import ConvergenceError
from leadlab.estimation.control_function.stage import Sample
from leadlab.estimation.problem import Factor

_TOLERANCE = 0.01  # the Gauss-Newton step that may remain, in standard errors
_OPTIONS = {"verbose": False, "collinear_atol": 0, "collinear_rtol": 0}  # rank is checked before, by name
_QUIET = threading.Lock()


@dataclass(frozen=True, eq=False)
class ShareProblem:
    shares: Floats
    markets: Ints
    x: Floats
    z: Floats  # the exogenous columns of x, and the excluded instruments
    tastes: dict[str, Floats]  # the columns with random coefficients
    availability: Floats | None
    absorbed: tuple[Factor, ...]
    cluster: Factor | None


@dataclass(frozen=True, eq=False)
class ShareSolution:
    problem: ShareProblem
    theta: Floats  # the coefficients, then the spreads
    covariance: Floats
    objective: float
    xi: Floats
    delta: Floats  # mean utilities, with the log of availability
    nodes: Floats  # of the integration rule, with signs that go with positive spreads
    weights: Floats

    def elasticities(self, columns: dict[str, Floats]) -> Floats:
        """Rows by columns: the elasticity of a share in its own value of each column of x."""
        tastes, markets = self.problem.tastes, self.problem.markets
        varied = np.column_stack([np.zeros((len(markets), 0)), *tastes.values()])
        slopes = np.zeros((len(markets), len(columns)))
        for node, weight in zip(self.nodes * self.theta[len(columns) :], self.weights, strict=True):
            utility = self.delta + varied @ node
            top = np.zeros(markets.max() + 1)
            np.maximum.at(top, markets, utility)
            odds = np.exp(utility - top[markets])
            p = odds / (np.exp(-top) + np.bincount(markets, odds))[markets]
            shift = dict(zip(tastes, node, strict=True))
            coefficients = self.theta[: len(columns)] + [shift.get(name, 0.0) for name in columns]
            slopes += weight * np.outer(p * (1 - p), coefficients)
        return np.asarray(slopes * self.problem.x / self.problem.shares[:, None])


@contextmanager
def _pyblp() -> Iterator[Any]:
    """pyblp prints unless a global option says otherwise. The caller's settings are put back."""
    import pyblp

    with _QUIET:
        before = {name: getattr(pyblp.options, name) for name in _OPTIONS}
        vars(pyblp.options).update(_OPTIONS)
        try:
            yield pyblp
        except (pyblp.exceptions.Error, pyblp.exceptions.MultipleErrors) as error:
            raise ConvergenceError(
                f"The share model could not be solved: {error} Use fewer random coefficients or stronger "
                "instruments."
            ) from None
        finally:
            vars(pyblp.options).update(before)


def _rule(pyblp: Any, dim: int, seed: int) -> tuple[Floats, Floats]:
    if not dim:
        return np.zeros((1, 0)), np.ones(1)
    if dim <= 3:
        rule = pyblp.Integration("product", (15, 9, 7)[dim - 1])
    else:
        rule = pyblp.Integration("halton", 500, {"seed": seed})
    built = pyblp.build_integration(rule, dim)
    return np.asarray(built.nodes), np.ravel(built.weights)


def solve_shares(problem: ShareProblem, seed: int) -> ShareSolution:
    """Two-step GMM. With random coefficients the best of two starting points is kept."""
    n_rows, dim = len(problem.shares), len(problem.tastes)
    x_scale = np.sqrt((problem.x**2).mean(axis=0))
    taste_scale = np.array([column.std() or abs(column[0]) for column in problem.tastes.values()])
    # pyblp insists on a column called prices. Which columns are endogenous is settled by z alone.
    linear = ["prices", *(f"x{k}" for k in range(1, problem.x.shape[1]))]
    varied = {f"t{k}": column / taste_scale[k] for k, column in enumerate(problem.tastes.values())}
    offset = np.zeros(n_rows) if problem.availability is None else np.log(problem.availability)
    data: dict[str, Any] = {
        "market_ids": problem.markets,
        "shares": problem.shares,
        **dict(zip(linear, (problem.x / x_scale).T, strict=True)),
        **varied,
        **{f"a{k}": factor.codes for k, factor in enumerate(problem.absorbed)},
    }
    settings: dict[str, Any] = {"method": "2s", "check_optimality": "gradient"}
    if problem.cluster is not None:
        data["clustering_ids"] = problem.cluster.codes
        settings |= {"W_type": "clustered", "se_type": "clustered"}
    if offset.any():
        data["offset"] = offset
        linear.append("offset")
        fixed = np.r_[np.full(len(x_scale), np.nan), 1.0]
        bounds = np.where(np.isnan(fixed), [[-np.inf], [np.inf]], 1.0)
        settings |= {"beta": fixed, "beta_bounds": tuple(bounds)}
    instruments = Sample(np.ones(n_rows), problem.absorbed, ()).within(problem.z)
    data["demand_instruments"] = instruments / np.sqrt((instruments**2).mean(axis=0))

    with _pyblp() as pyblp:
        nodes, weights = _rule(pyblp, dim, seed)
        absorb = " + ".join(f"C(a{k})" for k in range(len(problem.absorbed))) or None
        formulations, agents = [pyblp.Formulation("0 + " + " + ".join(linear), absorb)], None
        if dim:
            formulations.append(pyblp.Formulation("0 + " + " + ".join(varied)))
            markets = np.unique(problem.markets)
            agents = {
                "market_ids": np.repeat(markets, len(weights)),
                "weights": np.tile(weights, len(markets)),
                "nodes": np.tile(nodes, (len(markets), 1)),
            }
        model = pyblp.Problem(formulations, data, agent_data=agents, add_exogenous=False)
        if dim:
            # Unbounded, because a spread that touches zero has no gradient to leave it.
            settings["optimization"] = pyblp.Optimization("bfgs", {"gtol": 1e-6})
            fits = [model.solve(start * np.eye(dim), **settings) for start in (0.5, 2.0)]
            result = min(fits, key=lambda each: each.last_results.objective.item() // 1e-3)
        else:
            result = model.solve(error_behavior="raise", **settings)

    spreads = np.diag(result.sigma) if dim else np.zeros(0)
    # pyblp lists the spreads first. A spread's sign is arbitrary.
    order = np.r_[dim : dim + len(x_scale), :dim]
    units = np.r_[1 / x_scale, np.where(spreads < 0, -1, 1) / taste_scale]
    theta = np.r_[result.beta.ravel()[: len(x_scale)], spreads] * units
    covariance = _checked_covariance(result, spreads)[np.ix_(order, order)] * np.outer(units, units)
    if problem.cluster is not None:
        covariance *= problem.cluster.size / (problem.cluster.size - 1)
    signed = nodes * np.sign(units[len(x_scale) :])
    return ShareSolution(
        problem,
        theta,
        covariance,
        result.objective.item(),
        result.xi.ravel(),
        result.delta.ravel(),
        signed,
        weights,
    )


def _checked_covariance(result: Any, spreads: Floats) -> Floats:
    """pyblp carries on after numerical errors, so the answer's own conditions are checked here."""
    jacobian, weights, n_rows = result.moments_jacobian, result.W, result.problem.N
    # At a zero spread the moments do not move with it. The rest are then conditional on it.
    moving = np.r_[np.abs(spreads) > 1e-4, np.ones(jacobian.shape[1] - len(spreads), bool)]
    jacobian = jacobian[:, moving]
    lever = np.linalg.pinv(jacobian.T @ weights @ jacobian) @ jacobian.T @ weights
    inner = lever @ result.moments_covariances @ lever.T / n_rows
    distance = np.abs(lever @ result.moments.ravel() / np.sqrt(np.diag(inner))).max()
    if len(spreads) and not (result.fp_converged[:, -1].all() and distance < _TOLERANCE):
        raise ConvergenceError(
            f"The share model stopped {distance:.2g} standard errors from its minimum, or could not match "
            "the shares of some market. Use fewer random coefficients or stronger instruments."
        )
    covariance = np.diag(np.where(moving, 0.0, np.nan))
    covariance[np.ix_(moving, moving)] = inner
    return covariance
