"""Fills the report's templates. Jinja escapes every value, so file names and EXIF stay text."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import jinja2

from stitcher import __version__
from stitcher.api.panorama import Panorama
from stitcher.api.pipeline import Survey
from stitcher.api.results import Entry, layers_as_given, pairs_as_given
from stitcher.io.atomic import replacing
from stitcher.io.signature import REPORT_OPENING
from stitcher.io.write import path_from
from stitcher.model.alignment import Pair
from stitcher.model.view import View
from stitcher.report import drawings, pictures
from stitcher.runtime.errors import StitchError

_VIEW_PIXELS = 12_000_000  # of the panorama on its page: enough to look at a seam, in 2 or 3 MB
_PHOTO_PIXELS = 200_000  # of each photo on that page: enough to tell a true match from a false one
_ALL_PHOTOS_PIXELS = 30_000_000  # keeps the page of a large job to a few MB
_STRAY_PIXELS = 25_000  # in an index: enough to recognise the photo
_MOST_STRAYS_SHOWN = 200  # with a picture, in an index
_MOST_NODES = 500  # of a match graph; laying it out takes their square
_PAIR_HEIGHT, _PAIR_GAP = 1000, 20  # units of a pair's drawing

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("stitcher.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["basename"] = os.path.basename


def write_page(path: Path, result: Entry, panorama: Panorama | None, survey: Survey | None) -> None:
    """The page of one job, with as much as is known: a job that failed may have no panorama, or not even a survey."""
    source = survey or panorama
    photos = dict(sorted(source.cache.photos.items(), key=lambda item: item[1].index)) if source else {}
    pairs = list(survey.graph.pairs.values()) if survey else panorama.alignment.pairs if panorama else []
    pairs = sorted(pairs_as_given(pairs, photos), key=lambda pair: bool(pair.rejection))
    entry = next(iter(result["panoramas"]), None) or (panorama and panorama.describe())
    errors = {(pair["a"], pair["b"]): pair["error_px"] for pair in entry["pairs"]} if entry else {}
    view = None
    with suppress(StitchError):  # a photo that broke the rendering; the result names it
        view = panorama and _view(panorama)
    _write(
        path,
        "page.html",
        result=result,
        entry=entry,
        view=view,
        photos=photos,
        uris=_photo_uris(photos, survey),
        ids={photo.name: id for id, photo in photos.items()},
        seconds=source.stopwatch.seconds if source else {},
        graph=_graph(photos, pairs) if pairs and len(photos) <= _MOST_NODES else None,
        pairs=[_pair(pair, photos, errors) for pair in pairs],
    )


def write_index(path: Path, result: Entry, thumbnails: Sequence[str | None]) -> None:
    """The page of a batch, which links to the page of each panorama."""

    def link(name: str) -> str:
        page = path_from(path.parent, Path(name))
        return page.as_uri() if page.is_absolute() else "./" + quote(os.fsencode(page.as_posix()))

    def strays() -> Iterator[tuple[Entry, str | None]]:
        for count, each in enumerate(result["left_out"]):
            is_shown = count < _MOST_STRAYS_SHOWN
            yield each, pictures.photo_uri(each["photo"], _STRAY_PIXELS) if is_shown else None

    panoramas = zip(result["panoramas"], thumbnails, strict=True)
    _write(path, "index.html", result=result, panoramas=panoramas, strays=strays(), link=link)


def _write(path: Path, template: str, **values: object) -> None:
    # A file's name need not be valid Unicode.
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(REPORT_OPENING)
        file.writelines(_TEMPLATES.get_template(template).generate(version=__version__, **values))


def _view(panorama: Panorama) -> Entry:
    """The picture, and what is drawn over it in the pixels of the full panorama."""
    plan, reduced = panorama.plan, pictures.reduced_panorama(panorama, _VIEW_PIXELS)
    return {
        "uri": pictures.panorama_uri(reduced),
        "factor": round(plan.scale / reduced.plan.scale),
        "seams": drawings.seams(plan),
        "outlines": [(layer.view, drawings.outline(layer, plan.canvas)) for layer in layers_as_given(plan)],
    }


def _photo_uris(photos: Mapping[int, View], survey: Survey | None) -> dict[int, str | None]:
    pixels = min(_PHOTO_PIXELS, _ALL_PHOTOS_PIXELS / max(len(photos), 1))
    if not survey:
        return {id: pictures.photo_uri(photo.name, pixels) for id, photo in photos.items()}
    profile, previews = survey.cache.format.profile, survey.cache.previews
    return {id: pictures.raster_uri(preview.colour, profile, pixels) for id, preview in previews.items()}


def _graph(photos: Mapping[int, View], pairs: Sequence[Pair]) -> Entry:
    places = drawings.graph_layout(sorted(photos), [pair for pair in pairs if not pair.rejection]).round(3)
    return {"places": dict(zip(sorted(photos), places.tolist(), strict=True)), "size": places.max(0).tolist()}


def _pair(pair: Pair, photos: Mapping[int, View], errors: Mapping[tuple[str, str], float | None]) -> Entry:
    a, b = photos[pair.a], photos[pair.b]
    scales = _PAIR_HEIGHT / a.height, _PAIR_HEIGHT / b.height
    left = a.width * scales[0] + _PAIR_GAP
    return {
        "pair": pair,
        "error_px": errors.get((a.name, b.name)),
        "boxes": [(a.id, 0, round(a.width * scales[0])), (b.id, round(left), round(b.width * scales[1]))],
        "size": (round(left + b.width * scales[1]), _PAIR_HEIGHT),
        "inliers": drawings.match_lines(pair.matches[pair.inliers], *scales, left),
        "outliers": drawings.match_lines(pair.matches[~pair.inliers], *scales, left),
    }
