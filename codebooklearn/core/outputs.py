"""Recognising the files that codebooklearn wrote, by a mark inside each of them.

A name proves nothing, since users have their own report.html and their own numbered photos. Only
marked files are ever deleted, and a marked picture is never taken for one of the user's photos.
"""

import os
import re
from pathlib import Path

MARK = "Made by codebooklearn"
REPORT = "report.html"
SCRATCH = ".descriptors"

_OVERLAY_NAME = re.compile(r"\d{4,}-.*-\d+-.*\.(jpg|png)")
_BYTES_READ = 512


def has_mark(path: Path, at_end: bool = False) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _BYTES_READ, 0) if at_end else 0)
            return MARK.encode() in file.read(_BYTES_READ)
    except OSError:
        return False


def is_overlay(path: Path | os.DirEntry[str]) -> bool:
    """Tell whether `localize` drew this picture. Only a file with a fitting name is opened."""
    return bool(_OVERLAY_NAME.fullmatch(path.name)) and has_mark(Path(path))


def is_output_folder(folder: Path) -> bool:
    """Tell whether this folder holds a run, a sweep, a model, a cache or overlays."""
    return any(
        entry.name in (SCRATCH, "model", "metrics.json", "sweep.csv", "multirun.yaml")
        or entry.suffix == ".safetensors"
        or is_overlay(entry)
        for entry in folder.iterdir()
    )


def delete_report(run: Path) -> bool:
    """Delete our report in this folder, and tell whether there was one."""
    if is_ours := has_mark(run / REPORT, at_end=True):
        (run / REPORT).unlink(missing_ok=True)
    return is_ours


def run_folder(model: str) -> Path:
    """Return the folder of the run that a `model=` may belong to."""
    path = Path(model).expanduser()
    return path.parent if path.name == "model" and not (path / "model").is_dir() else path
