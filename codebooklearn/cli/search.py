"""`search`: the indexed photos that match each query."""

import json
import sys
from typing import Any

from codebooklearn.cli.loading import open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.pages import check_page, write_page
from codebooklearn.cli.terminal import note_skipped, print_table, watching
from codebooklearn.core.checks import check_choice
from codebooklearn.data.datasets import read_photos
from codebooklearn.data.tables import write_table
from codebooklearn.models.search import ImageSearch, VerifiedHits
from codebooklearn.report.search import of_results


def search(
    *,
    model: Text,
    data: Text,
    k: int = 10,
    mode: str = "object",
    box: list[float] | None = None,
    object: Text | None = None,
    format: str = "table",
    report: Text | None = None,
    device: str = "auto",
) -> None:
    check_choice("format", format, ["table", "csv", "json"])
    check_page(report)
    photos = read_photos(data)
    with watching(quiet=True):
        hits = open_model(model, ImageSearch, device).search(
            photos, k, [box] * len(photos), mode=mode, object=object
        )
    note_skipped(hits.problems)
    if report:
        write_page(report, "Search results", lambda: of_results(photos, box, hits, mode))
    if format == "json":
        answers = [
            {"query": str(photo), "problem": hits.problems.get(row), "hits": _hits_of(hits, row)}
            for row, photo in enumerate(photos)
        ]
        print(json.dumps(answers))
        return
    header, rows = ["query", "rank", "id", "score", "inliers", "match"], []
    for query, photo in enumerate(photos):
        for rank, hit in enumerate(_hits_of(hits, query), 1):
            verdict = "yes" if hit["is_match"] else "no"
            rows.append([photo, rank, hit["id"], hit["score"], hit["inliers"], verdict])
        if not hits.ids[query]:
            rows.append([photo, "", "", "", "", "unreadable" if query in hits.problems else "no"])
    if mode == "kind":  # its hits are not verified
        header, rows = header[:-2], [row[:-2] for row in rows]
    if format == "csv":
        write_table(sys.stdout, header, rows)
    else:
        print_table(header, rows)


def _hits_of(hits: VerifiedHits, query: int) -> list[dict[str, Any]]:
    fields = (hits.ids[query], hits.scores[query], hits.is_match[query], hits.matches[query])
    return [
        {
            "id": name,
            "score": round(score, 4),
            "is_match": is_match,
            "inliers": len(points),
            "matches": points.astype(float).round(1).tolist(),
        }
        for name, score, is_match, points in zip(*fields, strict=True)
    ]
