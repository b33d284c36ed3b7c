"""Keeps a folder's previews, features and pairs on disk, where they take no memory and any worker can reach them."""

import pickle
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stitcher.runtime.errors import StitchError


@dataclass(frozen=True)
class DiskStore:
    """Holds only what this run has put there: it is cleared before use."""

    folder: Path

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def put(self, kind: str, key: object, value: object) -> None:
        """Adds to what is under this kind and key already."""
        try:
            self.folder.mkdir(exist_ok=True)
            with self._path(kind, key).open("ab") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise StitchError(
                f"Working files could not be written to {self.folder} ({error.strerror}). Check the free space."
            ) from None

    def all(self, kind: str, key: object) -> Iterator[Any]:
        with self._path(kind, key).open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def get(self, kind: str, key: object) -> Any:
        """The value that was put last."""
        return list(self.all(kind, key))[-1]

    def drop(self, kind: str, key: object) -> None:
        self._path(kind, key).unlink()

    def _path(self, kind: str, key: object) -> Path:
        return self.folder / f"{kind} {key}"
