"""Saving and loading models. A model is a folder of safetensors files that `model.json` describes.

Tensor files are never changed. A save writes new ones, replaces `model.json` in one step, and only
then deletes the old ones, so the folder holds one whole model at every moment.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from filelock import FileLock
from safetensors import SafetensorError

from codebooklearn.core.devices import check_device
from codebooklearn.core.digests import file_checksum
from codebooklearn.core.distributed import barrier, on_rank_zero, world
from codebooklearn.core.errors import DamagedModelError, InputError, ModelFileError
from codebooklearn.core.estimator import Estimator
from codebooklearn.core.files import is_partial, replacing
from codebooklearn.core.locks import lock_of
from codebooklearn.core.outputs import MARK, delete_report, has_mark
from codebooklearn.storage import manifest as manifests
from codebooklearn.storage.manifest import MANIFEST, Manifest, read_manifest
from codebooklearn.storage.serialising import Reader, Writer, tensor_file

_saves_since_exchange: dict[tuple[Path, str, int], int] = {}


class _Visit(NamedTuple):
    """The revision of a folder that a model last saw, and whether it was loaded from there."""

    revision: str
    has_loaded: bool


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Save a model or a stage in a folder, replacing any model that is there.

    The folder holds safetensors files and JSON, and no pickles. An interrupted save leaves the
    previous model intact. Under `together`, either one process or all of them may call this
    function, and the first to arrive writes the model.

    Parameters
    ----------
    model : estimator
        The model or stage to save. Any class or function of your own in it must be registered with
        `register`.
    path : str or path-like
        The folder, which is created if necessary.

    Raises
    ------
    InputError
        If `path` is a file, or a part of the model is not registered or has learnt state that its
        `saved_fields` does not list.
    ModelFileError
        If another writer has changed the folder's model since this one was loaded from it or saved
        to it, because those changes would be lost. Use `editing` to make writers take turns.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> codebook = cl.KMeansCodebook(2).fit([[0.0], [1.0], [8.0], [9.0]])
    >>> cl.save(codebook, "saved_codebook")
    >>> cl.load("saved_codebook").n_words_
    2
    """
    if not isinstance(model, Estimator):  # such as a list of models, which is not tracked
        _save(model, _model_folder(path), None)
        return
    folder = _model_folder(path)
    with lock_of(model):
        visit = model._visits.get(folder.resolve())
        model._before_saving_in(folder)
        revision = _save(model, folder, visit)
        has_loaded = visit is not None and visit.has_loaded
        model._visits = {**model._visits, folder.resolve(): _Visit(revision, has_loaded)}
    if folder.name == "model" and getattr(model, "_has_removed_photos", False):
        delete_report(folder.parent)  # it may show them


def _save(model: Any, folder: Path, visit: _Visit | None) -> str:
    """Write the model, unless that would undo another writer's change, and return its revision."""
    writer = Writer()
    content = {"revision": writer.file, "model": writer.encode(model)}
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder: choose another path")
    folder.mkdir(parents=True, exist_ok=True)
    if moment := _moment_of_save(folder):
        content["moment"] = moment
    with _lock(folder):
        present = read_manifest(folder) if (folder / MANIFEST).exists() else {}
        theirs = present.get("moment")
        if moment and theirs and theirs[0] == moment[0] and theirs >= moment:
            return str(present["revision"])  # another process of this run has been here already
        # Models that were trained apart may take turns in a folder, as in a search for the best.
        has_changed = visit and present and visit.revision != present["revision"]
        if visit and has_changed and (visit.has_loaded or present.get("is_edit")):
            raise ModelFileError(
                f"{folder} was saved by another program since it was loaded or saved: load it "
                "again, or use codebooklearn.editing"
            )
        _write(folder, writer, content | {"is_edit": bool(visit and visit.has_loaded)}, present)
    return writer.file


def _moment_of_save(folder: Path) -> list[Any] | None:
    """Identify this save within a distributed run, or return None outside such a run.

    Processes that save the same model at the same point of the program get the same value.
    """
    if (clock := world().clock) is None:
        return None
    key = (folder.resolve(), clock.run, clock.n_exchanges)
    _saves_since_exchange[key] = _saves_since_exchange.get(key, 0) + 1
    return [clock.run, clock.n_exchanges, _saves_since_exchange[key]]


def _write(folder: Path, writer: Writer, content: Manifest, replaced: Manifest) -> None:
    """Write the tensor files and the manifest, then delete our files that are no longer used."""
    known = replaced.get("files", {})  # these files need not be read again for their checksums
    checksums = {}
    for name, tensors in writer.files.items():
        if is_new := not (target := tensor_file(folder, name)).exists():
            with replacing(target) as partial:
                _write_tensors(tensors, partial)
        checksums[name] = file_checksum(target) if is_new or name not in known else known[name]
    with replacing(folder / MANIFEST) as partial:
        partial.write_text(manifests.manifest_text(content | {"files": checksums}), "utf-8")
    for file in folder.iterdir():
        if file.stem not in checksums and _is_ours(file, replaced):
            # Windows keeps a mapped file; the next save tries again.
            with suppress(PermissionError):
                file.unlink()


def _is_ours(file: Path, replaced: Manifest) -> bool:
    """Tell whether the replaced model used this file, or a save that was killed left it."""
    if not re.fullmatch(r"[0-9a-f]{32}\.safetensors", file.name):
        return is_partial(file)
    return has_mark(file) or file.stem in json.dumps(replaced)


def delete_model(path: Path) -> None:
    """Delete a saved model's own files, and then its folder unless that holds anything else."""
    with _lock(path):
        manifest = read_manifest(path)
        for file in [
            path / MANIFEST,
            *(file for file in path.iterdir() if _is_ours(file, manifest)),
        ]:
            file.unlink()
    with suppress(OSError):
        (path / ".lock").unlink(missing_ok=True)
        path.rmdir()


def load(
    path: str | os.PathLike[str], device: str = "auto", module: torch.nn.Module | None = None
) -> Any:
    """Load a saved model or stage.

    No code is run from the files, and only registered classes can be built. If the model holds a
    stage of your own, first import the module that registers it.

    Parameters
    ----------
    path : str or path-like
        A folder that `save` wrote, or the output folder of a training run.
    device : str, default="auto"
        Where the loaded model computes: "auto", "cpu", "cuda" or "cuda:n". It need not be the
        device on which the model was trained.
    module : torch.nn.Module, default=None
        For a model with `ModuleFeatures`, the same module with the same weights. It must be given
        again because code is not saved.

    Returns
    -------
    estimator
        The model, with the settings that it was saved with.

    Raises
    ------
    ModelFileError
        If the model is missing, damaged or from a newer version, or if it needs a stage that is not
        registered or a `module` that was not given.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> codebook = cl.KMeansCodebook(2).fit([[0.0], [1.0], [8.0], [9.0]])
    >>> cl.save(codebook, "codebook_to_load")
    >>> loaded = cl.load("codebook_to_load", device="cpu")
    >>> loaded.n_words_, loaded.device
    (2, 'cpu')
    """
    folder = _model_folder(path)
    check_device(device)
    while True:
        manifest = read_manifest(folder)
        try:
            with _naming_damage(folder):
                encoded = manifests.checked_model(
                    folder, manifest, manifests.MOST_BYTES_CHECKED_ON_LOADING
                )
                model = Reader(folder, device, module).decode(encoded)
        except DamagedModelError:
            if read_manifest(folder)["revision"] != manifest["revision"]:
                continue  # a save replaced it while it was being read
            raise
        if isinstance(model, Estimator):
            model._visits = {folder.resolve(): _Visit(manifest["revision"], has_loaded=True)}
            model._after_loading_from(folder)
        return model


def outline(path: str | os.PathLike[str]) -> tuple[Any, int, int]:
    """Return a model to look at, without any torch module that it needs; its format; its bytes."""
    folder = _model_folder(path)
    manifest = read_manifest(folder)
    with _naming_damage(folder):
        model = _Browser(folder, "cpu", None).decode(manifests.checked_model(folder, manifest, 0))
    if isinstance(model, Estimator):
        model._after_loading_from(folder)
    n_bytes = sum(
        file.stat().st_size for file in [folder / MANIFEST, *folder.glob("*.safetensors")]
    )
    return model, manifest["version"], n_bytes


class _Browser(Reader):
    def _module(self, name: str, digest: str) -> Any:
        return name


def check_files(path: str | os.PathLike[str]) -> bool:
    """Compare every file of a model, however large, with its checksum.

    A mismatch raises an error. The result is False if the model was saved without checksums.
    """
    folder = _model_folder(path)
    manifest = read_manifest(folder)
    with _naming_damage(folder):
        manifests.checked_model(folder, manifest, math.inf)
    return "files" in manifest


@contextmanager
def editing(
    path: str | os.PathLike[str], device: str = "auto", module: torch.nn.Module | None = None
) -> Iterator[Any]:
    """Load a model for a `with` block, and save it when the block ends.

    Other programs that save or edit the same folder wait until then, so no change is lost. If the
    block raises an exception, nothing is saved.

    Parameters
    ----------
    path : str or path-like
        A folder that `save` wrote, or the output folder of a training run.
    device : str, default="auto"
        Where the loaded model computes: "auto", "cpu", "cuda" or "cuda:n". It need not be the
        device on which the model was trained.
    module : torch.nn.Module, default=None
        For a model with `ModuleFeatures`, the same module with the same weights. It must be given
        again because code is not saved.

    Yields
    ------
    estimator
        The loaded model, to be changed in place.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.save(cl.InvertedIndex().add([[2, 0, 1]], ids=["a"]), "shared_index")
    >>> with cl.editing("shared_index") as index:
    ...     index = index.add([[0, 3, 1]], ids=["b"])
    >>> cl.load("shared_index").n_photos
    2
    """
    folder = _model_folder(path)
    read_manifest(folder)
    barrier()  # a process that is still saving needs the lock
    with _lock(folder) if world().rank == 0 else nullcontext():
        barrier()
        model = load(folder, device, module)
        yield model
        on_rank_zero(lambda: save(model, folder))


def mapped_from_disk[Part](part: Part) -> Part:
    """Copy a part of a model so that its tensors are mapped from a deleted temporary file."""
    writer = Writer()
    encoded = writer.encode(part)
    with TemporaryDirectory(prefix="codebooklearn-", ignore_cleanup_errors=True) as folder:
        for name, tensors in writer.files.items():
            _write_tensors(tensors, tensor_file(Path(folder), name))
        copy: Part = Reader(Path(folder), "cpu", None).decode(encoded)
    return copy


@contextmanager
def _naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except DamagedModelError as error:
        raise DamagedModelError(error.args[0], f"the model in {folder}") from None
    except InputError:
        raise
    except (
        OSError, SafetensorError, LookupError, TypeError, ValueError, AttributeError, RuntimeError,
    ) as error:  # fmt: skip
        raise DamagedModelError(str(error), f"the model in {folder}") from error


def _write_tensors(tensors: dict[str, Any], path: Path) -> None:
    from safetensors.numpy import save_file

    path.touch()
    usual_permissions = path.stat().st_mode  # safetensors would let only the owner read it
    try:
        save_file(tensors, path, metadata={"comment": MARK})
    except SafetensorError as error:
        raise OSError(f"cannot write in {path.parent}: {error}") from error
    path.chmod(usual_permissions)


def _model_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser()
    return folder / "model" if (folder / "model" / MANIFEST).is_file() else folder


def _lock(folder: Path) -> Any:
    return FileLock(folder.resolve() / ".lock", is_singleton=True)
