"""Structural estimation and policy simulation for lead marketplaces."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `leadlab --help` imports neither pandas nor numba.
_HOMES = {
    "LeadlabError": "errors",
    "read_log": "data_schemas.log",
    "read_table": "data_schemas.tables",
    "fit_choice": "estimation.choice",
    "fit_market": "estimation.marketplace",
    "fit_shares": "estimation.shares.fitting",
    "aggregate_log": "estimation.shares.fitting",
    "load": "estimation.saving",
    "Scenario": "counterfactuals.scenarios",
    "compare": "counterfactuals.comparison",
    "optimize": "counterfactuals.search",
    "simulate": "simulation.simulator",
    "simulate_market": "simulation.simulator",
    "validate": "simulation.validation",
    "bootstrap": "simulation.bootstrap",
    "gather_findings": "reports.findings",
    "render_report": "reports.report",
    "model_table": "reports.tables",
    "read_study": "study.study_file",
    "run_study": "study.running",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leadlab' has no attribute {name!r}")
    return getattr(import_module(f"leadlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
