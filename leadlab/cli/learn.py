"""The flags of `leadlab learn`."""

import argparse
from importlib import import_module
from typing import Any

from leadlab.cli import options

LEARNERS = {
    "robust": "RobustLearner",
    "ellipsoidal-cones": "EllipsoidalCones",
    "projected-cones": "ProjectedCones",
    "gradient-descent": "GradientDescent",
    "exponential-weights": "ExponentialWeights",
    "corectron": "CoRectron",
    "incenter": "OnlineIncenter",
    "greedy-circumcenter": "GreedyCircumcenter",
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _numbers(text: str) -> list[float]:
    try:
        return [float(name) for name in _names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number, or numbers with commas between"
        ) from None


def add_commands(subparsers: Any) -> None:
    about = "learn costs from choices, functions from curves, or a policy for agents who game it"
    learn = subparsers.add_parser("learn", help=about, description=about.capitalize() + ".")
    commands = learn.add_subparsers(dest="learn_command", metavar="COMMAND", required=True)

    def command(name: str, text: str, *sources: tuple[str, str], out: str = "DIR") -> argparse.ArgumentParser:
        added: argparse.ArgumentParser = commands.add_parser(
            name, help=text, description=text.capitalize() + "."
        )
        added.set_defaults(run=lambda args: getattr(import_module("leadlab.cli.learn_commands"), name)(args))
        for source, meaning in sources:
            added.add_argument(source, metavar=source.upper(), help=meaning)
        added.add_argument("--out", required=True, metavar=out, help="where to write")
        return added

    def column(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
        parser.add_argument(flag, required=True, metavar="COLUMN", help=text)

    listed: dict[str, Any] = {"type": _names, "default": [], "action": "extend", "metavar": "A,B"}

    costs = command(
        "costs", "find what an expert's choices value", ("source", "a lead log, or one row an option")
    )
    costs.add_argument("--features", required=True, metavar="FORMULA", help='as in "price + distance"')
    costs.add_argument("--situation", metavar="COLUMN", help="identifies a menu; omit it for a lead log")
    costs.add_argument("--chosen", metavar="COLUMN", help="marks the chosen rows of a menu (chosen)")
    costs.add_argument("--dislikes", help="features known not to lower the cost", **listed)
    costs.add_argument("--likes", help="features known not to raise the cost", **listed)
    costs.add_argument("--learner", choices=LEARNERS, default="robust", help="replayed online (robust)")
    costs.add_argument("--market", metavar="NAME", help="of a log with several")
    options.add_data_options(costs)

    curves = command("curves", "predict an outcome from a curve", ("source", "one row a curve"))
    curves.add_argument(
        "--curve", required=True, metavar="COLUMNS", help="FIRST:LAST, or their shared prefix"
    )
    curves.add_argument("--grid", type=_numbers, metavar="X,Y", help="positions (the numbers in their names)")
    curves.add_argument(
        "--loss", choices=("squared", "logistic"), help="logistic if the target has two values"
    )
    curves.add_argument("--predict", metavar="FILE", help="more curves to predict for")

    deconvolve = command("deconvolve", "recover a blurred or summed signal", ("source", "one row a reading"))
    column(deconvolve, "--at", "the position of the reading")
    kinds = "step: a running total; gaussian: a blur"
    deconvolve.add_argument("--kernel", required=True, choices=("step", "gaussian"), help=kinds)
    deconvolve.add_argument("--width", type=float, help="the blur's standard deviation")
    deconvolve.add_argument("--points", type=int, default=101, metavar="N", help="in the grid (101)")
    for each in (curves, deconvolve):
        column(each, "--target", "the outcome")
        methods = ("sgd-sip", "ml-sgd", "ml-sgd-tree", "spline")
        each.add_argument("--method", choices=methods, default="sgd-sip", help="the estimator (sgd-sip)")

    policy = command("policy", "fit a policy that allows for gaming", ("source", "a randomised period"))
    policy.add_argument("--context", required=True, help="the columns that the policy may use", **listed)
    column(policy, "--action", "the action that was assigned")
    column(policy, "--reward", "what the platform gained")
    ranking = 'every action, from the least liked by agents, as in "none < coupon = credit < discount"'
    policy.add_argument("--ranking", required=True, help=ranking)
    reach = "how far an agent can move each context column: one number, or one for each"
    policy.add_argument("--budget", required=True, type=_numbers, metavar="X,Y", help=reach)

    sources = ("policy", "a policy.json"), ("source", "one row an agent")
    assign = command("assign", "apply a saved policy to new agents", *sources, out="FILE")
    for each in (curves, assign):
        each.add_argument("--keep", help="columns, such as an id, to copy to the results", **listed)
    for each in (curves, deconvolve, policy, assign):
        options.add_table_options(each)

    example = command("example", "write simulated data for one of these commands", out="FILE")
    example.add_argument("kind", choices=("costs", "curves", "deconvolve", "policy"))
