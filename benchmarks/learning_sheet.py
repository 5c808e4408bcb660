"""Results of the learning benchmark, printed as they come and kept for its page."""

import pandas as pd
from matplotlib.figure import Figure

from leadlab.reports import page


class Sheet:
    def __init__(self) -> None:
        self.sections: list[page.Section] = []
        self.goals: list[dict] = []

    def show(self, title: str, table: pd.DataFrame, charts: dict[str, Figure]) -> None:
        print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}")
        plots = page.grid(*(page.chart(figure, name) for name, figure in charts.items()))
        self.sections.append(page.section(title, plots, page.table(table.rename_axis(" ").reset_index())))

    def goal(self, goal: str, measured: float, met: bool) -> None:
        print(f"{'met   ' if met else 'MISSED'} {goal}: {measured:.4g}")
        self.goals.append({"goal": goal, "measured": float(measured), "met": bool(met)})

    def goal_table(self) -> str:
        return page.table(pd.DataFrame(self.goals))
