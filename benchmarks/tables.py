"""docs/benchmarks.md and its chart, made from the saved results."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from codebooklearn.report.plots import bars

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs"
_MARK = "<!-- From here on, `python -m benchmarks --save` writes this page. -->"
_SUMMARY_START, _SUMMARY_END = "<!-- summary -->", "<!-- end of summary -->"
_SUMMARY_STAGES = (
    "JPEG files to predictions",
    "decoding, by Pillow",
    "dense SIFT",
    "keypoint SIFT",
    "DINOv2-small from files",
    "k-means",
    "graph codebook",
    "nearest word",
    "mean shift",
    "Gaussian mixture",
    "Fisher vectors",
    "VLAD",
    "intersection",
    "QP",
    "vocabulary and index",
    "query, unverified",
)
_HEADER = [
    "stage",
    "input",
    "CPU",
    "CUDA",
    "peers, and their time over our CPU's",
    "peak GB",
    "of limit",
    "notes",
]

Saved = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a Markdown table."""
    return [
        f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows)
    ]


def markdown(rows: list[Saved]) -> list[str]:
    return table(_HEADER, map(_cells, rows))


def write_docs() -> None:
    page = DOCS / "benchmarks.md"
    prose = page.read_text(encoding="utf-8").partition(_MARK)[0]
    all_results = {
        path: json.loads(path.read_text(encoding="utf-8"))
        for path in sorted(RESULTS.glob("*.json"))
    }
    lines = [
        prose.partition(_SUMMARY_START)[0] + _SUMMARY_START,
        *_summary(all_results.values()),
        _SUMMARY_END + prose.partition(_SUMMARY_END)[2] + _MARK,
    ]
    for path, results in all_results.items():
        rows = [row for group in results["rows"].values() for row in group]
        software = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
        lines += [
            "",
            f"## {results['hardware']}" + ("" if results["real_photos"] else ": quick run"),
            "",
            f"{software}.",
            "",
        ]
        ratios = {}
        for row in rows:
            if fastest := min(filter(None, row["peers"].values()), default=None):
                ratios.setdefault(row["stage"], fastest / row["seconds"]["cpu"])
        if len(ratios) > 1:
            figure = bars(ratios, "the fastest peer's time over ours, on the CPU")
            figure.savefig(DOCS / f"images/{path.stem}.png", dpi=110)
            lines += [
                "![Speed against the fastest peer, for each stage's first "
                f"row](images/{path.stem}.png)",
                "",
            ]
        lines += markdown(rows)
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _summary(all_results: Iterable[Saved]) -> list[str]:
    """Each main stage's first row on real photos, against its fastest peer."""
    cells = {}
    for results in (results for results in all_results if results["real_photos"]):
        for row in (row for group in results["rows"].values() for row in group):
            if peers := {name: seconds for name, seconds in row["peers"].items() if seconds}:
                peer, ours = min(peers, key=peers.__getitem__), row["seconds"]["cpu"]
                found = [
                    row["stage"],
                    row["input"],
                    _time(ours),
                    peer,
                    f"{peers[peer] / ours:.1f}x",
                ]
                cells.setdefault(row["stage"], found)
    header = ["stage", "input", "our time", "fastest peer", "its time over ours"]
    return ["", *table(header, (cells[stage] for stage in _SUMMARY_STAGES if stage in cells)), ""]


def _cells(row: Saved) -> list[str]:
    notes, on_gpu = dict(row["notes"]), row["seconds"].get("cuda")
    cpu = row["seconds"].get("cpu")
    cuda = _time(on_gpu) + (f" ({cpu / on_gpu:.1f}x)" if cpu else "") if on_gpu else "not run"
    for name, seconds in row["seconds"].items():
        if name.startswith("cuda, "):
            notes[f"CUDA by {name.removeprefix('cuda, ')}"] = (
                f"{_time(seconds)} ({seconds / on_gpu:.1f}x)"
            )
    if row["device_difference"] is not None:
        notes["difference between devices"] = f"{row['device_difference']:.0e}"
    peers = [
        f"{name} {_time(seconds)} (**{seconds / cpu:.1f}x**)"
        if seconds
        else f"{name} is not installed"
        for name, seconds in row["peers"].items()
    ]
    return [
        row["stage"],
        row["input"],
        _time(cpu) if cpu else "not run",
        cuda,
        "; ".join(peers),
        " / ".join(f"{peak:.2f}" for peak in row["peak_gb"].values()),
        " / ".join(f"{share:.0%}" for share in row["limit_share"].values()),
        "; ".join(f"{name}: {_note(value)}" for name, value in notes.items()),
    ]


def _note(value: Any) -> str:
    return (
        ", ".join(f"{name} {part}" for name, part in value.items())
        if isinstance(value, dict)
        else str(value)
    )


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
