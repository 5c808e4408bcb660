"""A simulated record of choices, to try the commands on."""

import numpy as np
import pandas as pd


def dispatch_choices(menus: int = 300, seed: int = 0) -> pd.DataFrame:
    """Each day an agent takes, of five leads, the one with the least price + 2 distance - 0.05 value."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "day": np.repeat(np.arange(1, menus + 1), 5),
            "price": rng.uniform(10, 60, 5 * menus).round(2),
            "distance_km": rng.gamma(3, 4, 5 * menus).round(1),
            "job_value": rng.uniform(100, 900, 5 * menus).round(),
        }
    )
    cost = table["price"] + 2 * table["distance_km"] - 0.05 * table["job_value"]
    return table.assign(chosen=(cost == cost.groupby(table["day"]).transform("min")).astype(int))
