"""What each `leadlab learn` command does."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from leadlab import learning, limits
from leadlab.cli.learn import LEARNERS
from leadlab.cli.options import table_settings
from leadlab.cli.terminal import say, show_table, warn
from leadlab.data_schemas.log import read_log
from leadlab.data_schemas.names import loose
from leadlab.data_schemas.tables import read_table
from leadlab.errors import InputError
from leadlab.files import csv_text, require_not_input, write_csv, write_together
from leadlab.learning.checks import finite
from leadlab.learning.columns import numeric, read_complete
from leadlab.plain_settings import whole_number
from leadlab.progress import step

if TYPE_CHECKING:
    from leadlab.learning.curves.tables import CurveFit

Files = Mapping[str, str | pd.DataFrame]

_OTHER_INPUTS = ("predict", "data.leads", "data.agents", "data.purchases", "data.hires")


def _finish(
    args: Namespace,
    verdict: Sequence[str],
    table: pd.DataFrame,
    notes: Sequence[str],
    files: Files,
) -> None:
    texts = {
        Path(args.out) / name: each if isinstance(each, str) else csv_text(each)
        for name, each in files.items()
    }
    require_not_input(texts, [args.source, *filter(None, map(vars(args).get, _OTHER_INPUTS))])
    write_together(texts)
    say(verdict[0], "bold")
    for sentence in verdict[1:]:
        say(sentence)
    show_table(table.reset_index())
    for note in notes:
        warn(note)
    say(f"\nWrote {', '.join(files)} to {args.out}")


def _choices(args: Namespace) -> Any:
    given = {
        key[5:]: value for key, value in vars(args).items() if key.startswith("data.") and value is not None
    }
    if args.situation is None:
        if args.chosen is not None:
            raise InputError("--chosen needs --situation, the column that identifies a menu.")
        log = read_log(args.source, **given | {"columns": dict(given.get("columns", ()))})
        return learning.ChoiceTable.from_log(log, args.features, market=args.market)
    if for_logs := [*given.keys() - table_settings(args), *["market"] * bool(args.market)]:
        raise InputError(
            f"The setting `{min(for_logs)}` is for lead logs. Leave out either it or --situation."
        )
    return learning.ChoiceTable.from_table(
        args.source, args.features, situation=args.situation, chosen=args.chosen or "chosen", **given
    )


def costs(args: Namespace) -> None:
    from leadlab.learning.pages import costs_page

    choices = _choices(args)
    name = LEARNERS[args.learner]
    prior = {} if name == "ProjectedCones" else {"prior": choices.signs(args.dislikes, args.likes)}
    learner = getattr(learning, name)(len(choices.features), len(choices.labels), **prior)
    with step("Fitting the costs"):
        fit = choices.fit(dislikes=args.dislikes, likes=args.likes)
        agreed = choices.replay(learner)
    table = fit.table.assign(online_weight=learner.cost)
    files: Files = {
        "report.html": costs_page(fit, agreed, choices.chance, name),
        "costs.csv": table.reset_index(),
        "choices.csv": fit.slack.to_frame().assign(conflict=fit.slack.index.isin(fit.conflict)).reset_index(),
    }
    _finish(args, fit.verdict(), table, fit.notes, files)


def _estimator(method: str, **settings: Any) -> Any:
    if method == "ml-sgd-tree":
        return learning.MLSGD(learner="tree", **settings)
    return getattr(learning, {"sgd-sip": "SGDSIP", "ml-sgd": "MLSGD", "spline": "PenalizedSpline"}[method])(
        **settings
    )


def _finish_curves(
    args: Namespace, fit: "CurveFit", notes: Sequence[str], more: Mapping[str, pd.DataFrame]
) -> None:
    from leadlab.learning.pages import curves_page, curves_verdict

    files: Files = {"report.html": curves_page(fit, args.target, notes), "function.csv": fit.function, **more}
    _finish(args, curves_verdict(fit, args.target), fit.held_out, notes, files)


def curves(args: Namespace) -> None:
    from leadlab.learning.curves.tables import curve_columns, fit_and_check

    reading = table_settings(args)
    header = [str(name) for name in read_table(args.source, needs=[args.target], **reading)]
    names, grid = curve_columns(header, args.curve)
    if clash := [name for name in names if loose(name) in map(loose, [args.target, *args.keep])]:
        raise InputError(f"--curve selects `{clash[0]}`, which is the target or a kept column. Narrow it.")
    grid = grid if args.grid is None else finite("--grid", args.grid, len(names))
    table = read_complete(args.source, [*names, args.target], **reading)
    new = read_complete(args.predict or args.source, names, args.keep, **reading)
    loss = args.loss or ("logistic" if table[args.target].nunique() == 2 else "squared")
    target = table[args.target].to_numpy() if loss == "logistic" else numeric(table, [args.target])[:, 0]
    with step("Fitting the function"):
        fit = fit_and_check(_estimator(args.method, loss=loss, grid=grid), numeric(table, names), target)
    predictions = new[args.keep].assign(**fit.predictions(numeric(new, names)))
    notes = [
        f"The curve has {len(names):,} points, from {names[0]} at {grid[0]:g} to {names[-1]} at {grid[-1]:g}."
    ]
    _finish_curves(args, fit, notes, {"predictions.csv": predictions.reset_index(names="source_row")})


def deconvolve(args: Namespace) -> None:
    from leadlab.learning.curves.tables import fit_and_check

    if (args.kernel == "gaussian") != (args.width is not None):
        raise InputError("Give --width, the blur's standard deviation, with --kernel gaussian and only then.")
    limits.require("grid points", whole_number("--points", args.points, least=2))
    columns = [args.at, args.target]
    values = numeric(read_complete(args.source, columns, **table_settings(args)), columns)
    if not np.ptp(values[:, 0]):
        raise InputError(f"`{args.at}` has only one value. Readings must be taken at several positions.")
    grid = np.linspace(values[:, 0].min(), values[:, 0].max(), args.points)
    response = learning.step_response if args.kernel == "step" else learning.GaussianBlur(args.width)
    if args.width is not None and 0 < args.width < grid[1] - grid[0]:
        raise InputError(
            f"The grid's spacing, {grid[1] - grid[0]:.3g}, is wider than the blur. "
            f"Set --points to at least {np.ptp(grid) / args.width + 2:.0f}."
        )
    model = _estimator(args.method, grid=grid, kernel=learning.Convolution(response))
    with step("Fitting the function"):
        fit = fit_and_check(model, values[:, :1], values[:, 1])
    _finish_curves(args, fit, (), {})


def policy(args: Namespace) -> None:
    from leadlab.learning.pages import policy_page, trial_verdict

    ranked = [
        (name.strip(), rank) for rank, tier in enumerate(args.ranking.split("<")) for name in tier.split("=")
    ]
    if len(ranked) < 2 or len(dict(ranked)) < len(ranked):
        raise InputError(f'--ranking is {args.ranking!r}. Name each action once, as in "none < discount".')
    trial = learning.fit_trial(
        args.source,
        context=args.context,
        action=args.action,
        reward=args.reward,
        agent_rewards=dict(ranked),
        budget=args.budget if len(args.budget) > 1 else args.budget[0],
        **table_settings(args),
    )
    files: Files = {
        "report.html": policy_page(trial),
        "policy.json": trial.learner.to_json(),
        "rewards.csv": trial.coefficients.stack()
        .rename_axis(["action", "term"])
        .reset_index(name="estimate"),
        "rules.csv": trial.values.reset_index(),
    }
    _finish(args, trial_verdict(trial), trial.values, trial.notes, files)


def assign(args: Namespace) -> None:
    require_not_input([args.out], [args.policy, args.source])
    learner = learning.ExploreFirst.load(args.policy)
    table = learning.assign_table(learner, args.source, args.keep, **table_settings(args))
    write_csv(args.out, table.reset_index(names="source_row"))
    show_table(table["assigned_action"].value_counts().reset_index())
    say(f"\nWrote {args.out}")


def example(args: Namespace) -> None:
    if Path(args.out).suffix.lower() != ".csv":
        raise InputError(f"Examples are written as CSV, but --out is {args.out}. End the name in .csv.")
    if args.kind == "costs":
        table, flags = (
            learning.dispatch_choices(),
            '--situation day --features "price + distance_km + job_value"',
        )
    elif args.kind == "curves":
        activity = learning.activity_curves()
        table = pd.DataFrame(activity.X, columns=[f"day_{day:g}" for day in activity.grid + 29])
        table = table.assign(bought=activity.y).astype(int).reset_index(names="agent_id")
        flags = "--curve day_ --target bought --keep agent_id"
    elif args.kind == "deconvolve":
        totals = learning.running_totals()
        table = pd.DataFrame({"position": totals.grid, "total": totals.y}).round(4)
        flags = "--at position --target total --kernel step"
    else:
        table = learning.discount_trial()[0]
        flags = (
            "--context weekly_views,weekly_purchases --action offer --reward profit "
            '--ranking "none < discount" --budget 8,0'
        )
    write_csv(args.out, table)
    say(f"Wrote {len(table):,} simulated rows. Try:\nleadlab learn {args.kind} {args.out} {flags} --out out")
