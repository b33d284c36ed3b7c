"""Keeps a folder's previews, features and view graphs on disk, where any worker can reach them."""

import pickle
import shutil
from collections.abc import Iterable, Iterator, Mapping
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
        try:
            self.folder.mkdir(exist_ok=True)
            with self._path(kind, key).open("wb") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise StitchError(
                f"Working files could not be written to {self.folder} ({error.strerror}). Check the free space."
            ) from None

    def get(self, kind: str, key: object) -> Any:
        return pickle.loads(self._path(kind, key).read_bytes())

    def mapping(self, kind: str, keys: Iterable[int]) -> Mapping[int, Any]:
        """Reads a value each time that it is asked for."""
        return _Stored(self, kind, dict.fromkeys(keys))

    def _path(self, kind: str, key: object) -> Path:
        return self.folder / f"{kind} {key}"


@dataclass(frozen=True, eq=False)
class _Stored(Mapping[int, Any]):
    _store: DiskStore
    _kind: str
    _keys: dict[int, None]

    def __getitem__(self, key: int) -> Any:
        return self._store.get(self._kind, key)

    def __iter__(self) -> Iterator[int]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
