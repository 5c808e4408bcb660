"""Structural estimation and policy simulation for lead marketplaces."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `leadlab --help` imports neither pandas nor numba.
_HOMES = {
    "LeadlabError": "errors",
    "read_log": "data_schemas.log",
    "fit_choice": "estimation.choice",
    "fit_market": "estimation.marketplace",
    "load": "estimation.saving",
    "compare": "counterfactuals.comparison",
    "simulate": "simulation.simulator",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leadlab' has no attribute {name!r}")
    return getattr(import_module(f"leadlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
