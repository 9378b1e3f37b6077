"""`duplicates`: the groups of photos that are copies of one picture."""

import json
import sys

from codebooklearn.cli.loading import check_one_source, open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.pages import check_page, write_page
from codebooklearn.cli.terminal import note, note_skipped, print_table, watching
from codebooklearn.core.checks import check_choice
from codebooklearn.data.datasets import read_photos
from codebooklearn.data.folders import absolute
from codebooklearn.data.tables import write_table
from codebooklearn.models.search import ImageSearch
from codebooklearn.report.search import of_duplicates


def duplicates(
    *,
    model: Text | None = None,
    data: Text | None = None,
    format: str = "csv",
    report: Text | None = None,
    device: str = "auto",
) -> None:
    check_choice("format", format, ["table", "csv", "json"])
    check_one_source(model, data)
    check_page(report)
    with watching(quiet=True):
        if model:
            index = open_model(model, ImageSearch, device)
        else:
            photos = dict.fromkeys(map(absolute, read_photos(str(data))))
            index = ImageSearch(kinds=False, skip_unreadable=True, device=device).fit(photos)
            note_skipped(index.skipped_)
        groups, n_photos = index.duplicates(), index.index_.n_photos
    if report:
        write_page(report, "Duplicates", lambda: of_duplicates(groups, n_photos))

    header = ["group", "id", "best"]
    rows = [
        [number, name, "no" if place else "yes"]
        for number, group in enumerate(groups, 1)
        for place, name in enumerate(group)
    ]
    if format == "json":
        print(json.dumps([{"best": group[0], "ids": group} for group in groups]))
    elif format == "csv":
        write_table(sys.stdout, header, rows)
    else:
        print_table(header, rows)
    note(
        f"groups: {len(groups):,}; spare copies: {len(rows) - len(groups):,} of {n_photos:,} photos"
    )
