"""Walks folder trees, and finds the inputs that lie where a batch would write."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stitcher.io.atomic import real
from stitcher.io.encoders import tiles_of
from stitcher.io.inputs import identity, photos_in, unlistable
from stitcher.runtime.errors import StitchError


@dataclass(frozen=True)
class Folder:
    name: str
    photos: Sequence[str] = ()
    fault: StitchError | None = None  # why it could not be listed


def walk(roots: Sequence[str]) -> list[Folder]:
    """The folders that hold photos, each once however many links lead to it. Hidden ones are passed over."""
    for root in roots:
        _check_root(root)
    seen: set[Hashable] = set()
    folders = [folder for root in roots for folder in _folders(root, seen)]
    if not folders:
        raise StitchError(f"No photos were found in {', '.join(roots)}. Give a folder that holds some.")
    return folders


def inputs_within(output: Path, inputs: Iterable[str]) -> dict[str, str]:
    """By the name of an entry of the output folder, in lower case: an input that it is, leads to, or holds."""
    try:
        entries = list(output.iterdir())
    except OSError:  # a dry run makes no folder
        return {}
    places = {real(name): name for name in inputs}
    places |= {folder: name for path, name in places.items() for folder in path.parents}
    held = {identity(place): name for place, name in places.items()}
    found = {}
    for entry in entries:
        for place in [entry, tiles_of(real(entry))] if entry.suffix == ".dzi" else [entry]:
            if name := held.get(identity(place)):
                found[entry.name.casefold()] = name
    return found


def _check_root(root: str) -> None:
    try:
        os.scandir(root).close()
    except FileNotFoundError:
        raise StitchError(f"The folder {root} does not exist. Check its name.") from None
    except NotADirectoryError:
        raise StitchError(f"{root} is not a folder. With --batch, give the folders that the photos lie in.") from None
    except OSError:  # the walk reports it, as for any other folder of the tree
        pass


def _folders(root: str, seen: set[Hashable]) -> Iterator[Folder]:
    unlisted: list[OSError] = []
    for name, children, _ in os.walk(root, onerror=unlisted.append, followlinks=True):
        if identity(name) in seen:
            children.clear()
            continue
        seen.add(identity(name))
        children[:] = sorted(child for child in children if not child.startswith("."))
        if photos := photos_in(name):
            yield Folder(name, photos)
    yield from (Folder(error.filename, fault=unlistable(error)) for error in unlisted)
