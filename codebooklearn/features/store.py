"""Bags on disk, with a file for each photo that is named by a hash of the photo and settings."""

import hashlib
import os
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from codebooklearn.bags import Bag, StoredBag, to_host
from codebooklearn.core.devices import CPU
from codebooklearn.core.files import is_partial, partial_in
from codebooklearn.core.threads import map_threads
from codebooklearn.data.images import ImageLike


class BagStore:
    """A folder of bags.

    If no folder is given, a temporary one is used, which is deleted once none of its bags is in
    use. `settings` describes everything besides the photo on which a bag depends.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, settings: str = "") -> None:
        self.settings = settings
        self.folder = Path(folder or tempfile.mkdtemp(prefix="codebooklearn-")).expanduser()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not folder:
            weakref.finalize(self, _delete_temporary, self.folder, os.getpid())

    def get(self, key: str) -> StoredBag | None:
        path = self.folder / f"{key}.safetensors"
        try:
            with safe_open(path, "np") as file:
                length, n_dims = file.get_slice("descriptors").get_shape()
                size, is_blank = file.get_tensor("size").tolist(), bool(file.get_tensor("is_blank"))
        except (FileNotFoundError, SafetensorError):  # the file is missing or truncated
            return None
        return StoredBag(path, length, n_dims, (size[0], size[1]), is_blank, self)

    def put_all(
        self, bags: Sequence[Bag | StoredBag], keys: Sequence[str | None] | None = None
    ) -> list[Bag | StoredBag]:
        """Write the bags that have a key, and return all bags with those replaced by their files.

        Without `keys`, every bag that holds descriptors in memory is given a random key.
        """
        keys = keys or [uuid.uuid4().hex if len(bag) else None for bag in bags]
        new = {row: bag for row, bag in enumerate(bags) if keys[row] and isinstance(bag, Bag)}
        on_host = dict(zip(new, to_host(list(new.values())), strict=True))
        files = map_threads(lambda row: self._put(on_host[row], keys[row]), list(new))
        return [next(files) if row in new else bag for row, bag in enumerate(bags)]

    def _put(self, bag: Bag, key: str | None) -> StoredBag:
        size = torch.tensor(bag.size, device=CPU)
        tensors = {"descriptors": bag.descriptors, "frames": bag.frames, "size": size}
        tensors["is_blank"] = torch.tensor(bag.is_blank, device=CPU)
        extras = {"global_descriptor": bag.global_descriptor, "thumbnail": bag.thumbnail}
        tensors |= {name: extra for name, extra in extras.items() if extra is not None}
        partial = partial_in(self.folder)
        partial.write_bytes(safetensors.torch.save(tensors))
        path = partial.replace(self.folder / f"{key}.safetensors")
        return StoredBag(path, len(bag), bag.n_dims, bag.size, bag.is_blank, self)

    def delete(self, images: Sequence[ImageLike]) -> None:
        for key in filter(None, map(self.key_of, images)):
            (self.folder / f"{key}.safetensors").unlink(missing_ok=True)

    def key_of(self, image: ImageLike) -> str | None:
        """Return a key that depends on the file's bytes and the settings, or None for no file."""
        if not isinstance(image, str | os.PathLike):
            return None
        try:
            with Path(image).expanduser().open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        except OSError:  # decoding will name the cause
            return None
        digest.update(self.settings.encode())
        return digest.hexdigest()


def clear_store(folder: Path) -> None:
    """Delete the bags in a folder, and then the folder unless it holds anything else."""
    for file in folder.glob("*"):
        if re.fullmatch(r"[0-9a-f]{64}\.safetensors", file.name) or is_partial(file):
            file.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _delete_temporary(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave the folder to its parent
        shutil.rmtree(folder, ignore_errors=True)
