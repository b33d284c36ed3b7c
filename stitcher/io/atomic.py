"""Makes files appear whole or not at all, and never in place of one that arrived in the meantime.

Drafts lie in a hidden folder beside their destination. It is locked while its writer lives, so that the next writer can
tell, and remove, what a killed one left.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import locket  # filelock would take 15 ms to import, in every run

from stitcher.io import vips
from stitcher.runtime.errors import StitchError

_STAGE, _DRAFTS, _LOCK = ".stitch-", "drafts", "lock"


@contextmanager
def replacing(path: Path, *folders: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block ends well. If not, nothing changes or is left.

    A folder that is made beside the draft replaces its namesake among `folders`.
    """
    with drafting(path, [real(path), *folders]) as draft_of:
        yield draft_of(path)


@contextmanager
def drafting(name: Path, replaceable: Iterable[Path]) -> Iterator[Callable[[Path], Path]]:
    """`replacing` for many files. Only the real paths in `replaceable` are replaced, and only if unchanged."""
    stages: dict[Path, Path] = {}  # by the folder of the destination

    def draft_of(path: Path) -> Path:
        final = real(path)
        if final.parent not in stages:
            stages[final.parent] = stack.enter_context(_stage(final.parent))
        return stages[final.parent] / final.name

    try:
        before = {path: _state(path) for path in replaceable}
        with ExitStack() as stack:
            yield draft_of
            places = {draft: folder / draft.name for folder, stage in stages.items() for draft in stage.iterdir()}
            if any(_state(place) != before.get(place) for place in places.values()):
                raise FileExistsError
            _publish(places, before)
    except FileExistsError:
        raise StitchError(
            f"{name} was written by something else during this job, and is left as it is. Choose another name."
        ) from None
    except (OSError, vips.Error) as error:
        raise StitchError(
            f"{name} could not be written ({vips.cause_of(error)}). Check the free space, or choose another folder."
        ) from error


@contextmanager
def locked(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Waits until no other process or thread holds the folder. On a file system with no locks, it holds nothing."""
    with ExitStack() as stack:
        with suppress(OSError):
            try:
                stack.enter_context(_lock(folder, timeout=0))
            except locket.LockError:
                on_wait()
                stack.enter_context(_lock(folder, timeout=None))
        yield


def real(path: str | Path) -> Path:
    """Where a plain open would write. Unlike `Path.resolve`, it does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def remove_abandoned(folder: Path) -> None:
    """Removes the drafts of runs that were killed."""
    with suppress(OSError):
        for stage in list(folder.glob(_STAGE + "[0-9a-f]" * 12)):
            with suppress(OSError, locket.LockError):
                if not stage.is_symlink():
                    with _lock(stage, timeout=0):
                        shutil.rmtree(stage, ignore_errors=True)
                    if os.name == "nt":  # which keeps a file while it is open
                        (stage / _LOCK).unlink()
                        stage.rmdir()


def _lock(folder: Path, timeout: float | None) -> AbstractContextManager[object]:
    if (path := real(folder) / _LOCK).is_symlink():
        raise OSError  # taking the lock would empty the file that it leads to
    lock: AbstractContextManager[object] = locket.lock_file(path, timeout=timeout)
    return lock


@contextmanager
def _stage(folder: Path) -> Iterator[Path]:
    remove_abandoned(folder)
    while True:
        stage = folder / f"{_STAGE}{os.urandom(6).hex()}"
        try:
            stage.mkdir()
            with locked(stage):
                try:
                    (stage / _DRAFTS).mkdir()
                except FileNotFoundError:  # another writer took it for abandoned, just before it was locked
                    continue
                yield stage / _DRAFTS
                return
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _state(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _publish(places: dict[Path, Path], before: dict[Path, tuple[int, int, int] | None]) -> None:
    """One rename cannot move a file and a folder, so the folders go first and are put back if the file does not."""
    files, moves = [draft for draft in places if not draft.is_dir()], []
    for draft in places.keys() - files:
        moves += [(places[draft], draft.with_suffix(".old"))] if before.get(places[draft]) else []
        moves.append((draft, places[draft]))
    try:
        for source, target in moves:
            source.rename(target)
        for draft in files:
            if before.get(places[draft]):
                shutil.copymode(places[draft], draft)
                draft.replace(places[draft])
            else:
                _create(draft, places[draft])
    except BaseException:
        for source, target in reversed(moves):
            if files[0].exists() and not os.path.lexists(source):
                target.rename(source)
        raise


def _create(draft: Path, path: Path) -> None:
    """Unlike a rename, a link fails if the name has just been taken."""
    try:
        path.hardlink_to(draft)
    except FileExistsError:
        raise
    except OSError:  # a memory card's file system has no links
        draft.rename(path)
    else:
        draft.unlink()
