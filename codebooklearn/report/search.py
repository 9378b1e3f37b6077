"""The pages of a search engine: its results, its groups of copies, and its training report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from codebooklearn.core.errors import UnreadableImageError
from codebooklearn.core.threads import map_threads
from codebooklearn.data.images import ImageLike, read_scaled
from codebooklearn.matching.ids import Id
from codebooklearn.models.search import Box, ImageSearch, VerifiedHits
from codebooklearn.models.syncing import common_folder
from codebooklearn.report import drawing
from codebooklearn.report.drawing import Canvas
from codebooklearn.report.page import Picture, Section, spread_over

MOST_QUERIES, MOST_GROUPS = 100, 500
_MOST_PICTURES, _SIDE = 30, 320  # in a row


def of_training(model: ImageSearch, n_queries: int = 4) -> list[Section]:
    from codebooklearn.report.tasks import supervision  # a search need not wait for matplotlib

    ids = model.index_.ids
    queries = [str(ids[place]) for place in spread_over(len(ids), n_queries)]
    hits = model.search(queries, k=3, exclude=[[query] for query in queries])
    headlines = [("photos indexed", f"{len(ids):,}"), ("words", f"{model.codebook_.n_words_:,}")]
    text = (
        "Some of the photos as queries, each left out of its own answer. A green frame is a "
        "verified match."
    )
    strips = [_strip(query, None, hits, row) for row, query in enumerate(queries)]
    return [Section("Search", text, headlines, strips=strips), *supervision(model.codebook_)]


def of_results(
    queries: Sequence[Path], box: Box | None, hits: VerifiedHits, mode: str
) -> list[Section]:
    def section(row: int) -> Section:
        n_hits, n_matches = len(hits.ids[row]), sum(hits.is_match[row])
        if row in hits.problems:
            text = hits.problems[row]
        elif mode == "kind":
            text = "These are the photos most like it."
        elif n_matches:
            text = f"Matches, in green: {n_matches} of {n_hits}. Lines join their keypoints."
        else:
            text = "Nothing matches it." + " These photos come nearest." * bool(n_hits)
        return Section(queries[row].name, text, strips=[_strip(queries[row], box, hits, row)])

    sections = list(map_threads(section, range(min(len(queries), MOST_QUERIES))))
    rest = f"This page shows the first {MOST_QUERIES} of {len(queries):,} queries."
    return sections + [Section("More", rest)] * (len(queries) > MOST_QUERIES)


def of_duplicates(groups: Sequence[Sequence[Id]], n_photos: int) -> list[Section]:
    shown = sorted(groups, key=len, reverse=True)[:MOST_GROUPS]
    # The folders that all the paths share would only lengthen every caption.
    shared = common_folder([str(name) for group in shown for name in group]) or ""

    def picture(name: Id, is_best: bool) -> Picture:
        photo, (height, width) = _readable(name)
        facts = (
            f"{width:,} x {height:,}, {Path(str(name)).stat().st_size / 1000:,.0f} kB"
            if width
            else "cannot be read"
        )
        return Picture.of_photo(
            Canvas(photo, 240).photo,
            f"{str(name).removeprefix(shared + os.sep)}\n{facts}",
            "good" * is_best,
        )

    def strip(group: Sequence[Id]) -> list[Picture]:
        return [picture(name, not place) for place, name in enumerate(group[:_MOST_PICTURES])]

    counts = {
        "photos": n_photos,
        "groups": len(groups),
        "spare copies": sum(map(len, groups)) - len(groups),
    }
    text = (
        "Each row holds copies of one picture, with the best in a green frame. No file was deleted."
    )
    if len(groups) > len(shown) or any(len(group) > _MOST_PICTURES for group in shown):
        text += (
            f" This page shows at most {MOST_GROUPS} groups, and {_MOST_PICTURES} copies of each."
        )
    headlines = [(name, f"{count:,}") for name, count in counts.items()]
    text = text if groups else "No photo is a copy of another."
    return [Section("Copies", text, headlines, strips=list(map_threads(strip, shown)))]


def _strip(path: Id | Path, box: Box | None, hits: VerifiedHits, row: int) -> list[Picture]:
    """The query, and then each hit. A match is drawn beside the query, with its inliers."""
    query = _readable(path)
    outlined = Canvas(query[0]).outline([box] if box else [], drawing.BLUE)
    pictures = [Picture.of_photo(outlined.photo, f"query: {Path(str(path)).name}")]
    found = zip(hits.ids[row], hits.scores[row], hits.matches[row], hits.is_match[row], strict=True)
    for rank, (name, score, points, is_match) in enumerate(list(found)[:_MOST_PICTURES], 1):
        hit, (_, width) = _readable(name)
        caption = f"{rank}. {Path(str(name)).name}\nscore {score:.2f}"
        caption += f", {len(points)} inliers" * is_match + ", cannot be read" * (not width)
        if is_match and width:
            pictures.append(
                Picture.of_photo(drawing.matches(query[0], hit, points), caption, "double good")
            )
        else:
            pictures.append(Picture.of_photo(Canvas(hit).photo, caption))
    return pictures


def _readable(name: Any) -> tuple[ImageLike, tuple[int, int]]:
    """A small copy of the photo and its true size, or a grey card and zeros if it has no file."""
    try:
        scaled = read_scaled(str(name), _SIDE)
    except UnreadableImageError:
        return Image.new("L", (160, 120), "lightgrey"), (0, 0)
    return scaled, scaled.size
