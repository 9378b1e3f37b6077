"""`pairs`: the list of pairs that COLMAP's matches_importer and hloc's match_features read."""

from collections.abc import Iterable
from pathlib import Path

from codebooklearn.bags import Bags
from codebooklearn.cli.loading import check_one_source, open_model
from codebooklearn.cli.options import Text
from codebooklearn.cli.terminal import note, note_skipped, watching
from codebooklearn.core.checks import check_integer
from codebooklearn.core.distributed import on_rank_zero
from codebooklearn.core.errors import InputError
from codebooklearn.core.files import write_text
from codebooklearn.data.datasets import TABLE_SUFFIXES, read_photos
from codebooklearn.data.folders import absolute, existing_path
from codebooklearn.matching.ids import Id
from codebooklearn.models.search import ImageSearch
from codebooklearn.models.syncing import IndexedFiles, common_folder

_HDF5 = b"\x89HDF"


def pairs(
    *,
    model: Text | None = None,
    data: Text | None = None,
    k: int = 20,
    sequential: int = 0,
    images: Text | None = None,
    output: Text | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    check_one_source(model, data)
    check_integer("k", k, 0 if check_integer("sequential", sequential, 0) else 1)
    if output and Path(output).expanduser().exists() and not overwrite:
        raise InputError(f"{output} exists already: choose another output=, or add overwrite=true")
    with watching(quiet=True):
        if model:
            index = open_model(model, ImageSearch, device)
            paths = IndexedFiles.of(index.index_.segment_list_).ids
            names = _names_of(index.index_.ids, _relative(paths, images, index.folder_))
        else:
            index = ImageSearch(kinds=False, skip_unreadable=True, device=device)
            photos, names = _read(existing_path(str(data)), images)
            note_skipped(index.fit(photos).skipped_)
        found = index.pairs(k, sequential)

    text = "".join(f"{names[first]} {names[second]}\n" for first, second, _ in found)
    if output:
        on_rank_zero(lambda: write_text(Path(output).expanduser(), text))
    else:
        print(text, end="")
    note(f"{len(found):,} pairs of {index.index_.n_photos:,} photos")
    if len(sizes := [len(ids) for ids in found.components if len(ids) > 1]) > 1:
        note(f"they fall into {len(sizes):,} sets that do not overlap, the largest of {sizes[0]:,}")
    for name in found.unconnected:
        note(f"unconnected: {names[name]}")


def _read(source: Path, images: str | None) -> tuple[Bags | list[str], dict[Id, str]]:
    """The photos or their features, and the name that each id has in the list."""
    if source.is_dir() or source.suffix.lower() in TABLE_SUFFIXES:
        paths = list(dict.fromkeys(str(absolute(path)) for path in read_photos(source)))
        folder = source if source.is_dir() else source.parent
        return paths, _names_of(paths, _relative(paths, images, str(folder)))
    with source.open("rb") as file:
        bags = (Bags.from_hloc if file.read(4) == _HDF5 else Bags.from_colmap)(source)
    return bags, _names_of(bags.names or [], {})


def _relative(paths: list[str], images: str | None, usual: str | None) -> dict[Id, str]:
    """Each file's path from the image folder. By default, that holds `usual` and all the files."""
    if not (full := [absolute(path) for path in paths]):
        return {}
    inside_usual = [absolute(usual) / "photo"] if usual else []
    root = absolute(images or str(common_folder([*map(str, full + inside_usual)])))
    for path in full:
        if not path.is_relative_to(root):
            raise InputError(f"{path} is not in {root}: give images= the folder that COLMAP reads")
    return {name: path.relative_to(root).as_posix() for name, path in zip(paths, full, strict=True)}


def _names_of(ids: Iterable[Id], relative: dict[Id, str]) -> dict[Id, str]:
    """Name each photo. A line is two names and a space, and one that starts with # is skipped."""
    names = {each: relative.get(each, str(each)) for each in ids}
    bad = [
        name
        for name in names.values()
        if name.split() != [name] or name[0] == "#" or not name.isprintable()
    ]
    if bad:
        raise InputError(
            f"a list of pairs cannot hold the name {bad[0]!r}, since it has a space or an "
            f"unprintable character, or starts with #: rename the {len(bad):,} such photos"
        )
    return names
