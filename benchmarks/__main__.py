"""Run each benchmark in a process of its own, save the rows, and remake the docs' table."""

import argparse
import json
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks import catalogue, tables
from benchmarks.measuring import DEVICES
from codebooklearn.cli.doctor import describe, versions


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"by default all of: {', '.join(catalogue.BENCHMARKS)}"
    )
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with scene15/, ukbench/ and qp/; without it, a quick run on composed scenes",
    )
    parser.add_argument(
        "--save", action="store_true", help="write benchmarks/results/ and docs/benchmarks.md"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(catalogue.BENCHMARKS):
        parser.error(f"no benchmark is called {min(unknown)}")

    hardware = " + ".join(describe(torch.device(device)) for device in DEVICES)
    path = tables.RESULTS / (
        re.sub(r"\W+", "-", hardware).lower() + ("" if options.data else "-quick") + ".json"
    )
    print(hardware, *tables.markdown([]), sep="\n", flush=True)
    for name in options.names or catalogue.BENCHMARKS:
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, get_context("spawn")) as process,
        ):
            rows = [
                asdict(row)
                for row in process.submit(catalogue.run, name, options.data, Path(scratch)).result()
            ]
        print(*tables.markdown(rows)[2:], sep="\n", flush=True)
        if options.save:
            saved = json.loads(path.read_text(encoding="utf-8"))["rows"] if path.exists() else {}
            saved = {
                key: found
                for key in catalogue.BENCHMARKS
                if (found := rows if key == name else saved.get(key))
            }
            results = {
                "hardware": hardware,
                "real_photos": bool(options.data),
                "versions": versions(),
                "rows": saved,
            }
            path.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
            tables.write_docs()


if __name__ == "__main__":
    main()
