"""Rewrites one machine's tables in the docs, from runs that --json saved."""

import argparse
from pathlib import Path

from bench.publish import pages, tables
from bench.publish.runs import read_runs

# The names of the docs' tables start so, by code path.
MACHINES = {"hopper": "GPU", "ampere": "GPU", "avx2": "AVX2"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--machine", help="as the tables are named (default: by the code path)")
    options = parser.parse_args()
    try:
        record = read_runs(options.runs)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    machine = options.machine or MACHINES.get(record.code_path, "CPU")
    kinds = tables.whole_kinds(record.rows, "cuda" if machine == "GPU" else "cpu")
    whole, lines = tables.whole_tables(record, kinds), tables.summaries(kinds)
    for page in pages.PAGES:
        page.write_text(pages.rewrite(page.read_text(), machine, whole, lines))
    print(f"Now check the text around the tables: {record.hardware}, PyTorch {record.pytorch}.")


if __name__ == "__main__":
    main()
