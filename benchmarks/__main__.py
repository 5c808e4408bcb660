"""Every speed benchmark. Those against peers need the `peers` extra, and are skipped without it.

python -m benchmarks [--quick] [--log FILE] [--reference FOLDER]
"""

import argparse
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import features, learning, marketplace, mixed_logit, reading, replay, scaling
from leadlab.threads import thread_count

LIBRARIES = ("numpy", "numba", "pandas", "gpboost", "pyfixest", "xlogit", "scikit-fda")


def installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def main(quick: bool, log: Path | None, reference: Path | None) -> None:
    versions = ", ".join(f"{name} {installed(name) or 'absent'}" for name in LIBRARIES)
    print(f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}, {versions}")
    for peers, run in (
        (("gpboost", "pyfixest"), lambda: marketplace.main(quick, log)),
        (("xlogit",), lambda: mixed_logit.main(quick, reference)),
        (("scikit-fda",), lambda: learning.main(quick, only=["timing"])),
        ((), lambda: replay.main(quick, log and str(log))),
        ((), lambda: features.main(quick)),
        ((), lambda: reading.main(quick)),
        ((), lambda: scaling.main(quick)),
    ):
        if missing := [name for name in peers if not installed(name)]:
            print(f"\nSkipped the comparison with {' and '.join(missing)}: install the peers extra.")
        else:
            run()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true")
parser.add_argument(
    "--log", type=Path, help="a log with service_type and total_reviews, in place of a simulated one"
)
parser.add_argument("--reference", type=Path, help="a folder that holds electricity/data.csv")
main(**vars(parser.parse_args()))
