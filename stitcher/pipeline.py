"""The order of the stages, written once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stitcher.album import Album
from stitcher.align.features import QUICK, Features, detect
from stitcher.align.linking import Linker
from stitcher.align.omissions import left_out, no_panorama
from stitcher.align.solve import align
from stitcher.arrays import Pixels
from stitcher.compose.plan import compose
from stitcher.errors import StitchError
from stitcher.files.header import open_photo
from stitcher.files.inputs import list_inputs
from stitcher.options import Options
from stitcher.panorama import Panorama
from stitcher.progress import Stopwatch
from stitcher.records.alignment import Preview
from stitcher.records.photo import Photo
from stitcher.workers import Workers, usable_cores


@dataclass(frozen=True)
class Survey:
    """Photos that were read and compared with each other."""

    album: Album
    linker: Linker
    stopwatch: Stopwatch


def stitch(photos: Sequence[str | os.PathLike[str] | Pixels], **options: Any) -> Panorama:
    """Stitches photos, given in any order as paths, folders or RGB arrays. `Options` lists the keywords.

    Raises `StitchError` if there is no panorama to be made. Photos that do not belong are in `Panorama.left_out`.
    """
    chosen = Options(**options)
    return assemble(survey([open_photo(*numbered) for numbered in enumerate(list_inputs(photos))], chosen))


def survey(photos: Sequence[Photo], options: Options) -> Survey:
    if len(photos) < 2:
        given = f"{photos[0].name} is the only photo" if photos else "No photos were given"
        raise StitchError(f"{given}. A panorama needs two or more that overlap.")
    workers, stopwatch = Workers(options.jobs or usable_cores(), options.progress), Stopwatch()
    album = Album(photos)

    def study(photo: Photo) -> tuple[Preview, Features]:
        preview = album.preview(photo)
        return preview, detect(preview.grey, options.detector, QUICK)

    with stopwatch.stage("features"):
        previews, features = zip(*workers.map(study, photos, "Reading"), strict=True)
    with stopwatch.stage("pairs"):
        linker = Linker(dict(zip(album.photos, previews, strict=True)), options, workers)
        linker.link(dict(zip(album.photos, features, strict=True)))
    return Survey(album, linker, stopwatch)


def assemble(survey: Survey) -> Panorama:
    """The panorama of the largest group of photos that hang together."""
    linker, stopwatch = survey.linker, survey.stopwatch
    if not linker.links:
        raise no_panorama(list(linker.previews.values()))
    with stopwatch.stage("cameras"):
        alignment = align(linker.groups[0], linker)
    with stopwatch.stage("seams"):
        composition = compose(alignment, linker.previews, linker.options, linker.workers)
    omitted = left_out(linker, list(alignment.cameras))
    return Panorama(survey.album, alignment, composition, omitted, linker.workers, stopwatch)
