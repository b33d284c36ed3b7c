"""What earlier runs did, kept in a hidden folder beside the panoramas, so that a batch can resume."""

import hashlib
import json
import os
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stitcher.api.results import Entry
from stitcher.io.atomic import replacing
from stitcher.model.view import View, inputs_of

_LONGEST_PART = 24  # characters of a name taken from a folder or a photo; at four bytes each, two fit any file system


@dataclass(frozen=True)
class Manifest:
    output: Path
    settings: str  # all but the photos that a panorama depends on

    @property
    def folder(self) -> Path:
        return self.output / ".stitch"

    def fingerprint(self, photos: Iterable[View]) -> str:
        return digest(self.settings, sorted((photo.name, stamp(str(photo.path))) for photo in inputs_of(photos)))

    def read(self, key: str) -> Entry:
        """Empty if there is no such record, or it cannot be used."""
        try:
            return dict(json.loads(self._path(key).read_bytes()))
        except (OSError, TypeError, ValueError):
            return {}

    def write(self, key: str, record: Entry) -> None:
        with replacing(self._path(key)) as draft:
            draft.write_text(json.dumps(record))

    def finished(self, name: str, photos: Sequence[View]) -> Entry | None:
        """The record of a panorama, if neither its photos, the settings nor the files written have changed since."""
        record = self.read(name)
        if record.get("fingerprint") != self.fingerprint(photos):
            return None
        return record if all(stamp(self.output / file) == was for file, was in record["files"].items()) else None

    def finish(self, name: str, photos: Sequence[View], files: Iterable[Path], record: Entry) -> None:
        stamps = {file.name: stamp(file) for file in files}
        self.write(name, record | {"owner": _owner(photos), "fingerprint": self.fingerprint(photos), "files": stamps})

    def name_for(self, photos: Sequence[View], taken: Container[str]) -> str:
        """A panorama's name: that of its folder and its first photo, and a code if that is taken, now or earlier."""
        first, owner = Path(os.path.normpath(str(first_of(photos).path))), _owner(photos)
        parts = (re.sub(r"[^\w-]+", "-", part)[:_LONGEST_PART].strip("-") for part in (first.parent.name, first.stem))
        name = "_".join(filter(None, parts)) or "panorama"
        coded = f"{name}.{owner[:8]}"
        is_taken = name.casefold() in taken or self.read(name).get("owner", owner) != owner
        return coded if is_taken or self.read(coded) else name

    def _path(self, key: str) -> Path:
        return self.folder / f"{key.casefold()}.json"  # some file systems ignore case


def stamp(path: str | Path) -> list[int]:
    """Changes when the file does."""
    try:
        status = Path(path).stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def first_of(photos: Iterable[View]) -> View:
    """In the natural order of their folder."""
    return min(photos, key=lambda photo: photo.index)


def _owner(photos: Sequence[View]) -> str:
    """The time tells apart two memory cards that were mounted at one place. Two links to one photo differ too."""
    path = Path(str((first := first_of(photos)).path))
    return digest(str(path.parent.resolve() / path.name), first.taken)
