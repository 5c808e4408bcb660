"""Demand from market shares, for platforms that can export only totals."""
