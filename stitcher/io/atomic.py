"""Makes a file appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stitcher.io import vips
from stitcher.runtime.errors import StitchError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block ends well. If not, nothing changes or is left.

    The draft lies in a hidden folder of its own. A folder made beside it there replaces its namesake beside `path`.
    """
    final = Path(os.path.realpath(path))  # write through a link, as a plain open would
    stage = final.with_name(f".stitch-{os.urandom(6).hex()}")
    try:
        stage.mkdir()
        draft = stage / final.name
        yield draft
        if final.exists():
            shutil.copymode(final, draft)
        _publish(draft, final)
    except (OSError, vips.Error) as error:
        raise StitchError(
            f"{path} could not be written ({vips.cause_of(error)}). Check the free space, or choose another folder."
        ) from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _publish(draft: Path, final: Path) -> None:
    """One rename cannot move a file and a folder, so the folders go first and are put back if the file does not."""
    moves = []
    for folder in filter(Path.is_dir, list(draft.parent.iterdir())):
        place = final.with_name(folder.name)
        moves += [(place, folder.with_suffix(".old")), (folder, place)] if os.path.lexists(place) else [(folder, place)]
    try:
        for source, target in moves:
            source.rename(target)
        draft.replace(final)
    except BaseException:
        for source, target in reversed(moves):
            if draft.exists() and not os.path.lexists(source):
                target.rename(source)
        raise
