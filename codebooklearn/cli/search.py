"""`search` and `remove`. A photo's id is its absolute path."""

import json
import sys
from pathlib import Path
from typing import Any

from codebooklearn.cli.loading import expecting, open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note, note_skipped, print_table, watching
from codebooklearn.core.checks import check_choice
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.errors import UnreadableImageError
from codebooklearn.core.files import write_text
from codebooklearn.core.outputs import REPORT, has_mark, run_folder
from codebooklearn.data.datasets import read_photos
from codebooklearn.data.folders import absolute
from codebooklearn.data.tables import write_table
from codebooklearn.models.search import ImageSearch, VerifiedHits
from codebooklearn.storage.folders import editing


def search(
    *,
    model: Text,
    data: Text,
    k: int = 10,
    mode: str = "object",
    box: list[float] | None = None,
    object: Text | None = None,
    format: str = "table",
    device: str = "auto",
) -> None:
    check_choice("format", format, ["table", "csv", "json"])
    photos = read_photos(data)
    with watching(quiet=True):
        hits = open_model(model, ImageSearch, device).search(
            photos, k, [box] * len(photos), mode=mode, object=object
        )
    note_skipped(hits.problems)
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


def remove(*, model: Text, data: Text) -> None:
    run = run_folder(model)
    had_report = has_mark(run / REPORT, at_end=True)
    with editing(model, "cpu") as loaded:
        collection = expecting(ImageSearch, loaded, model)
        held, path = collection.index_.ids, absolute(data)
        ids = [name for name in held if str(name) == data] or [
            name for name in held if Path(str(name)).is_relative_to(path)
        ]
        collection.set_params(cache=_settings_of(run).get("cache")).remove(ids or [data])
    if had_report:  # saving has deleted it
        on_rank_zero(lambda: _draw_report(run, collection.set_params(cache=None)))
    print(f"removed {len(ids):,}; the index holds {collection.index_.n_photos:,}")


def _settings_of(run: Path) -> dict[str, Any]:
    import yaml

    from codebooklearn.cli.runs import CONFIG, read_metrics

    is_run = read_metrics(run) and (run / CONFIG).exists()
    return dict(yaml.safe_load((run / CONFIG).read_bytes())) if is_run else {}


def _draw_report(run: Path, collection: ImageSearch) -> None:
    """Draw the run's report again, from the photos that are left."""
    from codebooklearn.report import tasks
    from codebooklearn.report.page import render

    try:
        sections = tasks.search(collection)
    except UnreadableImageError as error:
        note(f"{run / REPORT} is deleted, and could not be drawn again: {error}")
    else:
        write_text(run / REPORT, render("ImageSearch", sections))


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
