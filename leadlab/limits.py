"""The largest inputs that leadlab accepts. Anything larger is refused before memory is set aside for it."""

from leadlab.errors import LimitError

# Each limit, and what to do on reaching it.
LIMITS: dict[str, tuple[int, str]] = {
    "rows": (200_000_000, "Split the data by market or by period."),
    "columns": (2_000, "Export only the columns that the model uses."),
    "markets": (100_000, "Check that the market column names markets, or split the log."),
    "set size": (100_000, "Check the column that identifies a choice set, and remove crawlers."),
    "factor levels": (2_000, "Group rare levels, or enter the column under `absorb` or `effects`."),
    "effect levels": (20_000_000, "Check that the column identifies groups and not rows."),
    "coefficients": (2_500, "Use fewer interactions, or enter a large factor under `absorb`."),
    "random coefficients": (50, "Keep the others fixed."),
    "draws": (100_000, "A few thousand draws are enough for most models."),
    "alternatives": (200, "Group them, or leave out `by`."),
    "formula characters": (20_000, "Compute long expressions as columns of the data."),
    "formula terms": (1_000, "Use fewer interactions."),
    "starts": (1_000, "A few dozen starting points are enough for most models."),
    "runs": (100_000, "The Monte Carlo error is negligible after a few thousand runs."),
    "replicates": (100_000, "A few hundred replicates are enough for most purposes."),
    "scenarios": (10_000, "Compare fewer policies at a time."),
    "interventions": (100, "Keep the dates on which pricing changed most."),
    "learned features": (1_000, "Keep the features that decisions depend on."),
    "compared values": (500_000_000, "Learn from a sample of the choices, or use fewer features."),
    "actions": (100, "Group similar actions."),
    "grid points": (100_000, "Average the curves over a coarser grid."),
    "spline degrees": (500, "A few dozen are enough for most functions."),
    "study file bytes": (1_000_000, "Check that this is a study file and not data."),
}


def require(what: str, size: float, where: str = "") -> None:
    """Refuse a `size` past the limit on `what`. `where` names the column, file or setting."""
    limit, remedy = LIMITS[what]
    if size > limit:
        place = f" in {where}" if where else ""
        raise LimitError(f"The limit on {what} is {limit:,}, and there are {size:,.0f}{place}. {remedy}")
