"""From what the user named to the list of photos."""

import os
import re
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from stitcher.io.decoders import DEVELOPED_SUFFIXES, RAW_SUFFIXES
from stitcher.io.signature import is_ours
from stitcher.model.options import MAX_PHOTOS
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi")

Inputs = str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Pixels]


def list_inputs(inputs: Inputs, output: Path | None = None) -> list[str | Pixels]:
    """A folder stands for its photos, or else its videos.

    A file counts once, and an earlier panorama at `output` not at all.
    """
    found: dict[Hashable, str | Pixels] = {}
    for given in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if isinstance(given, np.ndarray):
            found.setdefault(id(given), given)
        elif isinstance(given, str | os.PathLike):
            for name in _expanded(os.fspath(given)):
                found.setdefault(identity(name), name)
        else:
            raise StitchError(f"A photo cannot be of type {type(given).__name__}. Give a path or a numpy array.")
    if output is not None and identity(output) in found and is_ours(output):
        del found[identity(output)]
    _check_count(len(found), "The job has")
    return list(found.values())


def photos_in(folder: str) -> list[str]:
    """The folder's photos in natural order, without this program's panoramas or the RAW twin of another photo."""
    pyramid = Path(os.path.realpath(folder)).parent
    if pyramid.name.endswith("_files") and is_ours(pyramid.with_name(pyramid.name.removesuffix("_files") + ".dzi")):
        return []  # a level of Deep Zoom tiles
    return [name for name in _candidates(folder) if not is_ours(Path(name))]


def identity(path: str | Path) -> Hashable:
    """Equal for all names of one file, links included."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return str(path)
    return (status.st_dev, status.st_ino) if status.st_ino else Path(path).resolve()  # some shares number no files


def unlistable(error: OSError) -> StitchError:
    return StitchError(f"{error.filename} cannot be listed ({error.strerror}). Check its path and permissions.")


def _expanded(name: str) -> list[str]:
    if not os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return [name]
    _check_count(len(_candidates(name)), f"{name} holds")  # before any of them is opened
    if not (photos := photos_in(name)):
        if videos := [path.name for path in sorted(Path(name).iterdir()) if path.suffix.lower() in VIDEO_SUFFIXES]:
            return [os.path.join(name, video) for video in videos]  # noqa: PTH118 (the name stays as it was typed)
        raise StitchError(f"{name} holds no photos. Give the folder that they lie in directly.")
    return photos


def _candidates(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            files = {entry.path: Path(entry.name.lower()) for entry in entries if not entry.is_dir()}
    except OSError as error:
        raise unlistable(error) from None
    developed = {file.stem for file in files.values() if file.suffix in DEVELOPED_SUFFIXES}
    names = [
        name
        for name, file in files.items()
        if not file.name.startswith(".")
        and (file.suffix in DEVELOPED_SUFFIXES or (file.suffix in RAW_SUFFIXES and file.stem not in developed))
    ]
    return sorted(names, key=natural_order)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _check_count(count: int, subject: str) -> None:
    if count > MAX_PHOTOS:
        raise StitchError(f"{subject} {count:,} photos, over the limit of {MAX_PHOTOS:,}. Stitch them in parts.")
