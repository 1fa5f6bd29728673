"""Rewrites one machine's tables and chart in the docs, from runs that --json saved."""

import argparse
from pathlib import Path

from bench.publish import chart, pages, tables
from bench.publish.runs import processor, read_runs

GPU_PATHS = ("hopper", "ampere")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE")
    try:
        record = read_runs(parser.parse_args().runs)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    machine = "GPU" if record.code_path in GPU_PATHS else "CPU"
    own, shared = tables.own_tables(record), tables.shared_lines(record)
    for page in pages.PAGES:
        page.write_text(pages.rewrite(page.read_text(), machine, own, shared))
    if speed_ups := chart.speed_ups(record):
        title = processor(record.hardware)
        chart.draw(title, speed_ups, pages.DOCS / f"speed-{machine.lower()}.svg")
    print(f"Now check the text around the tables: {record.hardware}, PyTorch {record.pytorch}.")


if __name__ == "__main__":
    main()
