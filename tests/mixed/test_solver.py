import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats
from scipy.special import log_expit

import leadlab as ll
from leadlab.errors import IdentificationError, InputError
from leadlab.estimation.design.building import Specification, build_design
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.mixed.solver import solve_mixed
from tests.engine.samples import repeated
from tests.mixed.panels import choices

NORMAL = {"a": "normal", "b": "normal"}


def panel(people=300, sds=(0.8, 0.6), seed=0, **shape):
    z = np.random.default_rng(seed + 100).normal(size=(2, people))
    return choices({"a": -1 + sds[0] * z[0], "b": 0.5 + sds[1] * z[1], "c": 0.7}, seed=seed, **shape)


def fit(frame, formula="chosen ~ a + b + c", **options):
    return ll.fit_choice(
        frame, formula, **{"situation": "visit", "panel": "person", "random": NORMAL} | options
    )


def assert_recovers(result, truth):
    z = (result.params - pd.Series(truth)) / result.std_errors
    assert z.notna().all() and z.abs().max() < 3.3, z


@pytest.mark.parametrize("draws", [None, 300])
def test_every_distribution_is_recovered(draws):
    rng, n = np.random.default_rng(0), 1200
    tastes = {
        "a": -np.exp(rng.normal(-0.3, 0.5, n)),
        "b": np.exp(rng.normal(-0.5, 0.7, n)),
        "c": rng.triangular(-1.5, 0.5, 2.5, n),
        "d": rng.uniform(-2, 1, n),
        "one": 0.4,
    }
    kinds = {"a": "-lognormal", "b": "lognormal", "c": "triangular", "d": "uniform"}
    result = fit(
        choices(tastes, outside=True), "chosen ~ a + b + c + d", random=kinds, outside=True, draws=draws
    )
    laws = {
        "a": stats.lognorm(0.5, scale=np.exp(-0.3)),
        "b": stats.lognorm(0.7, scale=np.exp(-0.5)),
        "c": stats.triang(0.5, -1.5, 4),
        "d": stats.uniform(-2, 3),
    }
    truth = {name: law.mean() for name, law in laws.items()} | {
        f"sd({n})": law.std() for n, law in laws.items()
    }
    assert_recovers(result, truth | {"a": -truth["a"], "Intercept": 0.4})


@pytest.mark.parametrize(("people", "sets", "who"), [(800, 8, "person"), (12_000, 1, None)])
def test_correlated_tastes_are_recovered_in_panels_and_cross_sections(people, sets, who):
    a, b = np.random.default_rng(1).multivariate_normal([-1, 0.5], [[1.44, -0.6], [-0.6, 1]], people).T
    result = fit(choices({"a": a, "b": b, "c": 1.0}, sets), correlated=True, panel=who)
    assert_recovers(result, {"a": -1, "b": 0.5, "c": 1, "sd(a)": 1.2, "sd(b)": 1, "corr(a, b)": -0.5})


@pytest.mark.parametrize("dim", [1, 3])
def test_defaults_reach_the_optimum_with_long_panels_and_large_taste_differences(dim):
    tastes = pd.DataFrame(np.random.default_rng(2).normal(-1, 3, (60, dim)), columns=list("abc")[:dim])
    names = list(tastes)
    result = fit(
        choices(tastes, sets=300), f"chosen ~ {' + '.join(names)}", random=dict.fromkeys(names, "normal")
    )
    # Each person's tastes are almost known, so the fit must be that of a normal sample.
    assert_allclose(result.params, [*tastes.mean(), *tastes.std(ddof=0)], atol=0.15)
    assert_allclose(result.std_errors[names], tastes.std() / 60**0.5, rtol=0.1)
    assert result.diagnostics["more_draws_shift"] < 0.1


@pytest.mark.parametrize("rows", [4, 3000])
def test_a_random_intercept_is_exact_for_small_and_huge_groups(rows):
    people = 60 if rows == 4 else 12
    frame = choices(
        {"one": np.random.default_rng(3).normal(-2, 2.5, people), "a": 1.0}, rows, 1, outside=True
    )
    result = ll.fit_choice(frame, "chosen ~ a", outside=True, effects="person")
    groups = [(own["a"].to_numpy(), 2 * own["chosen"].to_numpy() - 1) for _, own in frame.groupby("person")]

    def loglik(theta):
        total = 0.0
        for a, sign in groups:

            def height(e, a=a, sign=sign):
                return log_expit(sign * (theta[0] + theta[1] * a + e)).sum() - (e / theta[2]) ** 2 / 2

            top = optimize.minimize_scalar(lambda e: -height(e))
            area = integrate.quad(
                lambda e, top=top: np.exp(height(top.x + e) + top.fun), -25, 25, points=[-1, 0, 1]
            )
            total += np.log(area[0] / theta[2] / np.sqrt(2 * np.pi)) - top.fun
        return total

    centre = loglik(result.theta)
    assert_allclose(result.loglik, centre, atol=2e-3)
    for step in 0.05 * np.linalg.cholesky(result.theta_covariance).T:
        up, down = loglik(result.theta + step), loglik(result.theta - step)
        assert abs(up - down) / 0.1 < 5e-3
        assert_allclose((2 * centre - up - down) / 0.05**2, 1, rtol=0.01)


@pytest.mark.parametrize("integration", ["halton", "mlhs", "sobol", "adaptive"])
def test_every_kind_of_draw_agrees_with_quadrature(integration):
    exact, drawn = fit(panel()), fit(panel(), integration=integration)
    assert ((drawn.params - exact.params) / exact.std_errors).abs().max() < 0.15
    assert_allclose(drawn.std_errors, exact.std_errors, rtol=0.03)


def test_the_reported_move_is_the_one_that_more_draws_bring():
    frame = panel(sds=(1.5, 1.5), sets=20)
    few, exact = fit(frame, draws=60), fit(frame)
    move = ((few.params - exact.params) / few.std_errors).abs().max()
    assert 0.5 < few.diagnostics["more_draws_shift"] / move < 2
    assert_allclose(
        few.loglik + few.diagnostics["more_draws_loglik"],
        exact.loglik,
        atol=0.3 * (exact.loglik - few.loglik),
    )
    assert any("More accurate integration" in note for note in few.notes) and not exact.notes


@pytest.mark.parametrize("draws", [None, 50])
@pytest.mark.parametrize("seed", range(6))
def test_spreads_are_never_negative_and_zero_is_flagged(seed, draws):
    frame = panel(150, sds=(0.0, 0.0), seed=seed)
    result, plain = fit(frame, draws=draws), fit(frame, random=None)
    assert (result.theta[3:] >= 0).all() and result.loglik > plain.loglik - 1e-2
    if draws is None:
        # A spread's estimate is zero exactly when the likelihood falls as it leaves zero.
        rows = frame.assign(p=plain.fitted)
        for name in NORMAL:
            away = rows[name] - (rows[name] * rows["p"]).groupby(rows["visit"]).transform("sum")
            rise = ((away * rows["chosen"]).groupby(rows["person"]).sum() ** 2).sum() - (
                rows["p"] * away**2
            ).sum()
            alone = fit(frame, random={name: "normal"})
            assert (alone.params[f"sd({name})"] < 1e-3) == (rise < 0)
            assert rise > 0 or alone.boundary == (f"sd({name})",)


def test_panel_errors_match_the_spread_across_samples():
    fits = [
        fit(
            panel(150, (1.2, 0), seed, sets=10),
            random={"a": "normal"},
            covariance="robust" if seed % 2 else None,
        )
        for seed in range(120)
    ]
    spread = np.std([each.params for each in fits], axis=0, ddof=1)
    for half in (fits[::2], fits[1::2]):
        assert_allclose(np.mean([each.std_errors for each in half], axis=0), spread, rtol=0.2)


@pytest.mark.parametrize(
    "options", [{}, {"draws": 100}, {"draws": 64, "integration": "sobol"}, {"draws": 40, "panel": None}]
)
def test_row_order_units_and_threads_change_nothing(options, monkeypatch):
    frame = panel(700)
    monkeypatch.setenv("LEADLAB_THREADS", "1")
    first = fit(frame, **options)
    shuffled = frame.sample(frac=1, random_state=0).assign(a=lambda f: f["a"] * 1e6, b=lambda f: f["b"] / 1e3)
    other = fit(shuffled.astype({"person": str}), **options)
    assert_allclose(other.params * [1e6, 1e-3, 1, 1e6, 1e-3], first.params, rtol=1e-6)
    assert_allclose(other.std_errors * [1e6, 1e-3, 1, 1e6, 1e-3], first.std_errors, rtol=1e-5)
    monkeypatch.setenv("LEADLAB_THREADS", "3")
    threaded = fit(frame, **options)
    assert_array_equal(threaded.covariance, first.covariance)
    assert_array_equal(threaded.random[0].draws, first.random[0].draws)


@pytest.mark.parametrize(
    ("unit", "options"),
    [
        ("person", {}),
        ("visit", {}),
        ("visit", {"panel": None}),
        ("person", {"random": None, "panel": None, "effects": "person"}),
    ],
)
def test_weights_equal_repeats(unit, options):
    rng = np.random.default_rng(4)
    frame = choices(
        {"a": rng.normal(-1, 1.5, 200), "b": 0.5, "c": 1.0, "one": rng.normal(size=200)}, outside=True
    )
    frame["w"] = rng.integers(1, 4, frame[unit].max() + 1)[frame[unit]]
    copies = repeated(frame)
    if unit == "person" and not options:
        copies["person"] = copies["person"] * 10 + copies["visit"] % 10
    options = {"random": {"a": "normal"}, "outside": True} | options
    weighted, plain = fit(frame, weights="w", **options), fit(copies, **options)
    assert_allclose(
        weighted.table[["estimate", "std_error"]], plain.table[["estimate", "std_error"]], rtol=3e-4
    )
    assert_allclose(weighted.loglik, plain.loglik, rtol=1e-6)


def test_a_held_column_stays_zero_but_is_scored():
    spec = Specification("chosen ~ a + c + b", situation=("visit",), random={"a": "normal"}, panel="person")
    problem = build_design(panel(), spec).problem
    held, without = (
        solve_mixed(replace(problem, held=1)),
        fit(panel(), "chosen ~ a + c", random={"a": "normal"}),
    )
    assert_allclose(held.theta, np.insert(without.theta, 2, 0), atol=1e-6)
    assert_allclose(
        held.scores(None).sum(axis=0)[2], problem.residuals(held.fitted()) @ problem.x[:, 2], rtol=0.01
    )
    assert held.information[2, 2] > 100


def test_multistart_is_never_worse_and_escapes_local_maxima():
    frames = [panel(30, sds=(3, 3), sets=60, seed=seed) for seed in range(5)]
    pairs = [(fit(frame, draws=20), fit(frame, draws=20, starts=8)) for frame in frames]
    gains = [many.loglik - one.loglik for one, many in pairs]
    assert min(gains) >= 0 and max(gains) > 0.1
    assert any("of 8 starts" in note for note in pairs[np.argmax(gains)][1].notes)
    assert fit(panel(), starts=3).diagnostics["starts_at_best"] == 3


@pytest.mark.parametrize(("people", "sets", "dim", "who"), [(150, 10, 10, "person"), (4000, 1, 2, None)])
def test_memory_does_not_grow_with_draws(people, sets, dim, who):
    names = [f"x{d}" for d in range(dim)]
    frame = choices(
        pd.DataFrame(np.random.default_rng(5).normal(0.5, 0.8, (people, dim)), columns=names), sets
    )
    options = {
        "formula": f"chosen ~ {' + '.join(names)}",
        "random": dict.fromkeys(names, "normal"),
        "panel": who,
    }
    peaks = []
    for draws in (200, 200, 2000):  # the first fit compiles
        tracemalloc.start()
        fit(frame, draws=draws, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.2 * 8 * people * dim * 1800


@pytest.mark.parametrize("draws", [None, 100])
def test_a_lognormal_of_the_wrong_sign_is_named(draws):
    with pytest.raises(IdentificationError, match=r"'a' is 'lognormal'.*Use '-lognormal'"):
        fit(panel(sds=(0.1, 0.5)), random={"a": "lognormal"}, draws=draws)


@pytest.mark.parametrize("draws", [None, 100])
def test_tastes_that_explain_every_choice_are_refused(draws):
    frame = choices({"a": 1e4 * np.random.default_rng(6).normal(size=100)})
    with pytest.raises(IdentificationError, match=r"sd\(a\)"):
        fit(frame, "chosen ~ a", random={"a": "normal"}, draws=draws)


@pytest.mark.parametrize(
    "options",
    [{"draws": 0}, {"draws": 10.5}, {"draws": 10**6}, {"starts": 0}, {"seed": -1}, {"integration": "sobel"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        MixedOptions(**options)
