"""Time and memory to read, check and arrange a simulated log, against pandas' parsing alone."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import leadlab as ll
from benchmarks.timing import peak_memory, python, show, timed
from leadlab.data_schemas.log import read_log

TIMES = ["viewed_at", "posted_at"]


def write_copies(log: pd.DataFrame, copies: int, path: Path) -> None:
    """One market made of copies of a log, each with its own agents and leads."""
    table = pa.Table.from_pandas(log, preserve_index=False)
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with writer(path, table.schema) as file:
        for copy in range(copies):
            ids = {name: log[name] + copy * (log[name].max() + 1) for name in ("agent_id", "lead_id")}
            file.write_table(pa.Table.from_pandas(log.assign(**ids), preserve_index=False))


def measure(path: str, warm_up: str) -> dict[str, float]:
    """Run in a process of its own, so that the peak memory is this file's."""
    read_log(warm_up).market()
    before, start = peak_memory(), time.process_time()
    log = read_log(path)
    read = time.process_time()
    log.market(intervention="2022-03-21")
    arranged, views = time.process_time(), len(log.frame)
    peak = peak_memory() - before
    del log
    figures = {"views": views, "read_s": read - start, "arrange_s": arranged - read}
    figures |= {"us_per_view": 1e6 * (arranged - start) / views, "bytes_per_view": peak / views}
    if path.endswith(".csv"):
        again = time.process_time()
        pd.read_csv(path, parse_dates=TIMES)
        figures["times_pandas_parsing"] = (arranged - start) / (time.process_time() - again)
    return figures


def main(quick: bool = False) -> None:
    columns = ["agent_id", "lead_id", *TIMES, "price", "observed_competition", "purchased"]
    log = ll.simulate("cleaning")[[*columns, "service_type", "total_reviews"]]
    log = log.astype({"service_type": str} | dict.fromkeys(TIMES, "datetime64[s]"))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".csv", ".parquet"):
            path, small = Path(folder, f"log{suffix}"), Path(folder, f"small{suffix}")
            write_copies(log[:5000], 1, small)
            for copies in (1, 10) if quick else (1, 10, 100):
                write_copies(log, copies, path)
                figures = json.loads(python("-m", "benchmarks.reading", "--measure", path, small))
                rows.append({"file": suffix, **figures})
                os.remove(path)
    show("Reading, checking and arranging, in CPU seconds", pd.DataFrame(rows))
    ratio = timed(lambda: python("-m", "leadlab", "--help"), 3)[0]
    ratio /= timed(lambda: python("-c", "import pandas"), 3)[0]
    print(f"leadlab --help takes {ratio:.2f} of the time of importing pandas (goal: under 0.5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure)))
    else:
        main(args.quick)
