"""The lead-marketplace model, as a specification of the choice engine."""

from leadlab.estimation.marketplace.fitting import fit_arrays, fit_market
from leadlab.estimation.marketplace.result import MarketFit, MarketFits
from leadlab.estimation.marketplace.settings import ESTIMATORS, MarketSettings

__all__ = ["ESTIMATORS", "MarketFit", "MarketFits", "MarketSettings", "fit_arrays", "fit_market"]
