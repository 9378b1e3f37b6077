"""Pretrained networks, by their name on a model hub or by the folder that holds them."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from codebooklearn.core.errors import InputError

Stamps = tuple[tuple[Path, int, int], ...]


def pretrained(name: str, device: torch.device) -> Any:
    """Return the network. It is loaded again only if its local files have changed."""
    return _loaded(name, _stamps_of(name), device)


def checkpoint_digest(name: str) -> str | None:
    """Return a hash of a local checkpoint's files, or None for a name on a hub."""
    return _digest_of(stamps) if (stamps := _stamps_of(name)) else None


def _stamps_of(name: str) -> Stamps:
    folder = Path(name).expanduser()
    files = sorted([*folder.glob("*config.json"), *folder.glob("*.safetensors")])
    return tuple((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files)


@lru_cache
def _digest_of(stamps: Stamps) -> str:
    digest = hashlib.sha256()
    for path, _, _ in stamps:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@lru_cache(maxsize=4)
def _loaded(name: str, stamps: Stamps, device: torch.device) -> Any:
    try:
        from transformers import AutoModel
    except ImportError:
        raise InputError('DINOv2 needs the transformers package: pip install ".[dinov2]"') from None
    # The checkpoint's own config names its class, so one with register tokens keeps them.
    source = Path(name).expanduser() if stamps else name
    network: torch.nn.Module = AutoModel.from_pretrained(
        source, use_safetensors=True, trust_remote_code=False
    )
    return network.to(device)
