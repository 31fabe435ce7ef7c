"""Time and peak memory of fits on Parquet files larger than memory, beside the time just to read them.

python benches/out_of_core.py [--rows 100000000] [--folder DIR]

The files (9 GB at the default size) are written to a temporary folder and deleted afterwards. Each
measurement runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import linmod
from linmod.design.lazy import reader_for

PREDICTORS = [f"x{j}" for j in range(10)]
SLOPES = np.linspace(-0.5, 0.5, len(PREDICTORS))
ROW_GROUP, GROUPS_PER_FILE = 1_000_000, 10


def write(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    for file, first in enumerate(range(0, rows, ROW_GROUP * GROUPS_PER_FILE)):
        schema = pa.schema([*((name, pa.float64()) for name in (*PREDICTORS, "y")), ("won", pa.bool_())])
        with pq.ParquetWriter(folder / f"{file:04}.parquet", schema) as writer:
            for start in range(first, min(rows, first + ROW_GROUP * GROUPS_PER_FILE), ROW_GROUP):
                n = min(ROW_GROUP, rows - start)
                x = rng.standard_normal((len(PREDICTORS), n)) + 0.5 * rng.standard_normal(n)
                eta = SLOPES @ x
                columns = [*x, eta + rng.standard_normal(n), eta + rng.logistic(size=n) > 0]
                writer.write_table(pa.table(columns, schema=schema))


def open_lazily(library: str, folder: Path) -> object:
    if library == "polars":
        import polars as pl

        return pl.scan_parquet(folder)
    if library == "dask":
        import dask.dataframe as dd

        return dd.read_parquet(folder, split_row_groups=True)
    return ds.dataset(folder)


def peak_megabytes() -> float:
    """This process's own peak; `ru_maxrss` would include its parent's."""
    line = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return int(line.split()[1]) * 1024 / 1e6


def measure(library: str, work: str, folder: Path) -> None:
    data, terms = open_lazily(library, folder), " + ".join(PREDICTORS)
    start = time.perf_counter()
    if work == "read":
        reader_for(data).fold([*PREDICTORS, "y"], lambda batch: batch.n, int.__add__, "reading")
    else:
        fit = (
            linmod.lm(f"y ~ {terms}", data)
            if work == "lm"
            else linmod.glm(f"won ~ {terms}", data, "binomial")
        )
        assert (np.abs(fit.coef[PREDICTORS] - SLOPES) < 5 * fit.se[PREDICTORS]).all(), "the fit is wrong"
    print(json.dumps([time.perf_counter() - start, peak_megabytes()]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--folder", type=Path, help="where to make the temporary folder")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure, options.folder)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        write(Path(folder), options.rows)
        print(f"{options.rows:,} rows x {len(PREDICTORS)}, {linmod.get_threads()} threads\n")
        print("| Source | Work | Seconds | Times the read | Peak MB |\n|---|---|--:|--:|--:|")
        for library in ("arrow", "polars", "dask"):
            for work in ("read", "lm", "logit"):
                command = [sys.executable, __file__, "--folder", folder, "--measure", library, work]
                seconds, peak = json.loads(subprocess.check_output(command))
                if work == "read":
                    reading = seconds
                print(
                    f"| {library} | {work} | {seconds:.1f} | {seconds / reading:.1f} | {peak:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
