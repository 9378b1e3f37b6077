"""`sync`, `remove` and `teach`, which change a saved search index. An id is an absolute path."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from codebooklearn.cli.loading import expecting
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note, note_skipped, watching
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.errors import InputError
from codebooklearn.core.files import write_text
from codebooklearn.core.outputs import REPORT, has_mark, run_folder
from codebooklearn.data.datasets import read_photos
from codebooklearn.data.folders import absolute
from codebooklearn.data.stamps import contents_of, stamps_of
from codebooklearn.matching.ids import Id
from codebooklearn.models.search import ImageSearch
from codebooklearn.storage.folders import editing


def sync(*, model: Text, data: Text | None = None, device: str = "auto") -> None:
    with _editing_index(model, device) as index:
        listing = _settings_of(run_folder(model)).get("data")
        if not (data or index.folder_) and listing and Path(listing).is_file():
            raise InputError(
                f"this index was built from {listing}: name a folder to sync, as data="
            )
        index.sync(data and absolute(data))
    note_skipped(index.skipped_)
    counts = dict(index.changes_ or {})
    if counts.pop("relearnt"):
        note(f"learnt a larger vocabulary, of {index.codebook_.n_words_:,} words")
    changes = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    print(f"{changes}; the index holds {index.index_.n_photos:,}")


def remove(*, model: Text, data: Text) -> None:
    with _editing_index(model, "cpu") as index:
        held, path = index.index_.ids, absolute(data)
        ids = [name for name in held if str(name) == data] or [
            name for name in held if Path(str(name)).is_relative_to(path)
        ]
        index.remove(ids or [data])
    print(f"removed {len(ids):,}; the index holds {index.index_.n_photos:,}")


def teach(
    *, model: Text, name: Text, data: Text, negatives: Text | None = None, device: str = "auto"
) -> None:
    with _editing_index(model, device) as index:
        n_before = index.index_.n_photos
        examples = _indexed(index, data)
        others = _indexed(index, negatives) if negatives else None
        if both := set(examples) & set(others or []):
            raise InputError(f"{min(map(str, both))} is both an example and a negative: keep one")
        index.learn_object(name, examples, others)
    if n_added := index.index_.n_photos - n_before:
        note(f"added {n_added:,} of these photos to the index, which lacked them")
    print(f"learnt {name!r} from {len(examples):,} photos: search with object= to use it")


def _indexed(index: ImageSearch, data: str) -> list[Id]:
    """The ids of these photos or of their indexed copies. Those that the index lacks are added."""
    segment_list, paths = (
        index.index_.segment_list_,
        [str(absolute(path)) for path in read_photos(data)],
    )
    known = dict(
        zip(contents_of(segment_list.stamps_at(segment_list.rows)), index.index_.ids, strict=True)
    )
    ids: list[Id] = [
        path if row >= 0 or content is None else known.setdefault(content, path)
        for path, row, content in zip(
            paths, segment_list.find(paths), contents_of(stamps_of(paths)), strict=True
        )
    ]
    ids = list(dict.fromkeys(ids))
    index.add([str(name) for name, row in zip(ids, segment_list.find(ids), strict=True) if row < 0])
    note_skipped(index.skipped_)
    return [
        name
        for name, row in zip(ids, index.index_.segment_list_.find(ids), strict=True)
        if row >= 0
    ]


@contextmanager
def _editing_index(model: str, device: str) -> Iterator[ImageSearch]:
    """Edit an index, with its run's cache. If a photo leaves, the run's report is drawn again."""
    run = run_folder(model)
    had_report = has_mark(run / REPORT, at_end=True)
    with watching(quiet=True), editing(model, device) as loaded:
        index, asked = expecting(ImageSearch, loaded, model), loaded.skip_unreadable
        yield index.set_params(cache=_settings_of(run).get("cache"), skip_unreadable=True)
        index.set_params(cache=None, skip_unreadable=asked)
    if had_report and index._has_removed_photos:  # saving has deleted it
        on_rank_zero(lambda: _draw_report(run, copy(index).set_params(skip_unreadable=True)))


def _settings_of(run: Path) -> dict[str, Any]:
    import yaml

    from codebooklearn.cli.runs import CONFIG, read_metrics

    is_run = read_metrics(run) and (run / CONFIG).exists()
    return dict(yaml.safe_load((run / CONFIG).read_bytes())) if is_run else {}


def _draw_report(run: Path, index: ImageSearch) -> None:
    from codebooklearn.report.page import render
    from codebooklearn.report.search import of_training

    write_text(run / REPORT, render("ImageSearch", of_training(index)))
