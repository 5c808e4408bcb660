"""Every feature, from Python and the command line, on small, large and awkward simulated logs.

python -m benchmarks.features [--quick] [--only python|commands|shapes]...

A feature whose large-to-small ratio is far above that of the rows is not linear.
"""

import argparse
import shlex
import tempfile
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import leadlab as ll
from benchmarks.timing import python, show, timed
from leadlab import learning
from leadlab.simulation.presets import PRESETS

DATE, SEED = "2022-03-21", 101
POLICIES = {
    "hide": "hide",
    "a coarse signal": "coarse",
    "a delay": {"delay": 6},
    "a count for some": {"show_where": {"total_reviews": {"min": 3}}},
    "a cap and a price change": {"cap": 2, "price_change": 0.1},
    "more agents": {"agents": 1.5},
}
COMMANDS = [
    "check views.csv",
    "init views.csv --out new.toml",
    "fit views.csv {model} --out fit.leadlab",
    "counterfactual fit.leadlab --out policies",
    "report fit.leadlab --out report.html",
    "run views.csv {model} --out out",
    "optimize fit.leadlab --runs 20 --out best",
    "validate fit.leadlab --replicates 2 --out validation",
    "learn costs views.csv --features 'price + service_type' --out costs",
    "learn curves agents.csv --curve day_ --target bought --out curves",
    "learn deconvolve totals.csv --at position --target total --kernel step --out source",
    "learn policy trial.csv --context weekly_views --action offer --reward profit "
    "--ranking 'none < discount' --budget 8 --out policy",
    "learn assign policy/policy.json trial.csv --out offers.csv",
]


def learning_tables(rows: int) -> dict[str, pd.DataFrame]:
    """A tenth as many agents as the log has views, and a hundredth as many running totals."""
    curves, position = learning.activity_curves(rows // 10), np.linspace(-10, 10, rows // 100)
    total = np.tanh(position) + np.random.default_rng(SEED).normal(1, 0.1, len(position))
    return {
        "agents": pd.DataFrame(curves.X).add_prefix("day_").assign(bought=curves.y),
        "totals": pd.DataFrame({"position": position, "total": total}),
        "trial": learning.discount_trial(rows // 10)[0],
    }


def library_calls(world: Any, folder: Path) -> dict[str, Callable[[], Any]]:
    world.log.to_csv(folder / "views.csv", index=False)
    world.log.to_parquet(folder / "views.parquet")
    log, rows = ll.read_log(folder / "views.csv"), len(world.log)

    def market(**settings: Any) -> Callable[[], Any]:
        return lambda: ll.fit_market(log, world.covariates, DATE, **settings)

    fit = market()()
    comparison, sets = ll.compare(fit), fit.choice.data
    fit.save(folder / "fit.leadlab")
    agents, totals, trial = learning_tables(rows).values()
    expert, step = learning.knapsack_expert(10, rows // 10), learning.Convolution(learning.step_response)

    def choice(**settings: Any) -> Callable[[], Any]:
        formula = "purchased ~ price + observed_competition + service_type"
        return lambda: ll.fit_choice(sets, formula, situation="choice_set", outside=True, **settings)

    def shares() -> Any:
        totals = ll.aggregate_log(log, product="service_type", market="day")
        return ll.fit_shares(totals, "share ~ price", market="day", zeros="drop")

    panel = choice(random={"price": "normal"}, panel="agent_id")()
    return {
        "simulate": lambda: ll.simulate("plumbing", rows / PRESETS["plumbing"].views),
        "read and check CSV": lambda: ll.read_log(folder / "views.csv"),
        "read and check Parquet": lambda: ll.read_log(folder / "views.parquet"),
        "integrated": market(),
        "integrated, random price": market(random={"price": "normal"}),
        "integrated, control function": market(control_function=True),
        "thesis": market(estimator="thesis"),
        "thesis, two-way clusters": market(estimator="thesis", cluster=["lead_id", "agent_id"]),
        "no effects": market(estimator="no-effects"),
        "logit": choice(),
        "logit, robust": choice(covariance="robust"),
        "logit, clustered": choice(cluster="agent_id"),
        "logit, absorbed": choice(absorb=["agent_id"]),
        "mixed logit": choice(random={"price": "normal"}, panel="agent_id"),
        "totals and their logit": shares,
        "predict": lambda: fit.choice.predict(sets),
        "predict with intervals": lambda: fit.choice.predict_intervals(sets),
        "diversion": lambda: fit.choice.diversion(by="service_type"),
        "willingness to pay": lambda: fit.choice.willingness_to_pay("observed_competition"),
        "person coefficients": panel.person_coefficients,
        "elasticities": lambda: fit.choice.elasticities("price", by="service_type"),
        "consumer surplus": lambda: fit.choice.consumer_surplus(),
        "group effects": lambda: fit.choice.group_effects("lead_id"),
        **{
            f"50 runs of {name}": lambda each=each: ll.compare(fit, [each]) for name, each in POLICIES.items()
        },
        "search": lambda: ll.optimize(fit, runs=20),
        "validation, 4 replicates": lambda: ll.validate(fit, 4),
        "bootstrap, 4 replicates": lambda: ll.bootstrap(fit, 4),
        "report": lambda: ll.render_report(ll.gather_findings(fit, comparison)),
        "save": lambda: fit.save(folder / "fit.leadlab"),
        "load": lambda: ll.load(folder / "fit.leadlab"),
        "learn costs": lambda: learning.ChoiceTable.from_log(log, "price + service_type").fit(),
        "learn costs online": lambda: expert.regret(learning.RobustLearner(10, rows // 10)),
        "learn curves": lambda: learning.SGDSIP(loss="logistic").fit(agents.iloc[:, :-1], agents["bought"]),
        "deconvolve": lambda: learning.SGDSIP(kernel=step, grid=np.linspace(-10, 10, 201)).fit(
            totals[["position"]], totals["total"]
        ),
        "learn a policy": lambda: learning.ExploreFirst.from_log(
            trial[["weekly_views"]],
            trial["offer"] == "discount",
            trial["profit"],
            budget=8,
            agent_rewards=[0, 1],
        ),
    }


def from_python(world: Any, folder: Path) -> dict[str, float]:
    return {name: timed(call)[0] for name, call in library_calls(world, folder).items()}


def from_the_shell(world: Any, folder: Path) -> dict[str, float]:
    world.log.to_csv(folder / "views.csv", index=False)
    for name, table in learning_tables(len(world.log)).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    model = f"--intervention {DATE} --covariates '{world.covariates}'"
    return {
        "leadlab " + " ".join(takewhile(str.isalpha, line.split())): timed(
            lambda line=line: python("-m", "leadlab", *shlex.split(line.format(model=model)), cwd=folder)
        )[0]
        for line in COMMANDS
    }


def by_size(measure: Callable[[Any, Path], dict[str, float]], scales: tuple[float, float]) -> pd.DataFrame:
    columns = {}
    for scale in (scales[0], *scales):  # the first pass compiles and imports
        world = ll.simulate_market("plumbing", scale, seed=SEED)
        with tempfile.TemporaryDirectory() as folder:
            columns[f"{len(world.log):,} views, s"] = measure(world, Path(folder))
    table = pd.DataFrame(columns)
    return table.assign(ratio=table.iloc[:, 1] / table.iloc[:, 0]).reset_index(names="feature")


def awkward_logs(scale: float) -> dict[str, tuple[pd.DataFrame, str]]:
    world, rng = ll.simulate_market("cleaning", scale, seed=SEED), np.random.default_rng(SEED)
    log, covariates = world.log, "service_type + final_discount"
    noise = pd.DataFrame(rng.normal(size=(len(log), 60))).add_prefix("z")
    busy = log.assign(
        agent_id=log["agent_id"].where(log["agent_id"] % 10 > 2, -1 - log["agent_id"] // 10 % 5)
    )
    busy = busy.sort_values("purchased").drop_duplicates(["agent_id", "lead_id"], keep="last")
    towns = [
        ll.simulate("plumbing", 0.025, seed=SEED + k).assign(market=k) for k in range(round(200 * scale))
    ]
    return {
        "the usual shape": (log, covariates),
        "60 covariates": (pd.concat([log, noise], axis=1), " + ".join([covariates, *noise.columns])),
        "five agents with a fifth of the views": (busy, covariates),
        "sets of 500": (sets_of_500(round(300 * scale), rng), ""),
        f"{len(towns)} tiny markets": (pd.concat(towns), "service_type"),
    }


def sets_of_500(days: int, rng: np.random.Generator) -> pd.DataFrame:
    """A few agents a day each view all 500 of that day's leads, and buy at most one."""
    visit, place = np.divmod(np.arange(days * 500), 500)
    day = visit // 10
    lead = 500 * day + place
    quality, price = rng.normal(size=lead.max() + 1)[lead], rng.uniform(20, 80, len(lead))
    utility = (-5 + quality - 0.02 * price + rng.gumbel(size=len(lead))).reshape(days, 500)
    bought = (utility == utility.max(axis=1, keepdims=True)) & (utility > rng.gumbel(size=(days, 1)))
    posted = pd.Timestamp("2022-03-20") + pd.to_timedelta(day, "D")
    viewed = posted + pd.to_timedelta(1 + 2 * (visit % 10), "h")
    columns = {
        "agent_id": visit % 25,
        "lead_id": lead,
        "viewed_at": viewed,
        "posted_at": posted,
        "price": price,
    }
    return pd.DataFrame(columns | {"purchased": bought.ravel()})


def shapes(scale: float) -> pd.DataFrame:
    rows = []
    for name, (frame, covariates) in awkward_logs(scale).items():
        log = ll.read_log(frame)
        fitting, fit = timed(lambda log=log, terms=covariates: ll.fit_market(log, terms, DATE))
        comparing = timed(lambda fit=fit: ll.compare(fit))[0]
        figures = {
            "fit s": fitting,
            "compare s": comparing,
            "us a view": 1e6 * (fitting + comparing) / len(frame),
        }
        rows.append(
            {"shape": name, "views": len(frame), **figures, "failed": len(getattr(fit, "failures", ()))}
        )
    return pd.DataFrame(rows)


def main(quick: bool = False, only: list[str] | None = None) -> None:
    scales, parts = (0.1, 0.3) if quick else (0.2, 2.0), only or ["python", "commands", "shapes"]
    if "python" in parts:
        show("From Python", by_size(from_python, scales))
    if "commands" in parts:
        show("From the command line, start-up included", by_size(from_the_shell, scales))
    if "shapes" in parts:
        show("Awkward shapes: the default fit, and 3 scenarios of 50 runs", shapes(0.2 if quick else 1.0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", action="append", choices=["python", "commands", "shapes"])
    main(**vars(parser.parse_args()))
