"""The goals of leadlab.learning, measured and plotted in OUT/learning.html.

python -m benchmarks.learning [--quick] [--only PART]... [--out DIR]

The timing needs scikit-fda, and runs only when it is named.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import learning_bandits, learning_costs, learning_curves
from benchmarks.learning_sheet import Sheet
from leadlab.files import write_text
from leadlab.reports import page

PARTS = {
    "knapsack": learning_costs.knapsack,
    "trap": learning_costs.trap,
    "curves": learning_curves.accuracy,
    "bandits": learning_bandits.regret,
    "timing": learning_curves.timing,
}


def main(quick: bool = False, only: Sequence[str] = (), out: Path = Path("out")) -> None:
    sheet = Sheet()
    for name in only or [name for name in PARTS if name != "timing"]:
        PARTS[name](sheet, quick)
    met = f"{sum(goal['met'] for goal in sheet.goals)} of {len(sheet.goals)} goals met"
    caution = "A quick run is too small to judge the goals." if quick else ""
    summary = page.answer(met, page.paragraph(caution), sheet.goal_table())
    write_text(out / "learning.html", page.render_page("Learning benchmarks", [summary, *sheet.sections]))
    print(f"\n{met}. {caution} Plots: {out / 'learning.html'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", action="append", choices=list(PARTS), default=[])
    parser.add_argument("--out", type=Path, default=Path("out"))
    main(**vars(parser.parse_args()))
