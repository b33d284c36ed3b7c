"""Fills the report's templates. Jinja escapes every value, so file names and EXIF stay text."""

import os
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import jinja2

from stitcher import __version__
from stitcher.api.cache import ImageCache
from stitcher.api.panorama import Panorama
from stitcher.api.pipeline import Survey
from stitcher.api.results import Entry, layers_as_given
from stitcher.io.atomic import replacing
from stitcher.io.signature import REPORT_OPENING
from stitcher.io.write import path_from
from stitcher.report import pictures
from stitcher.report.findings import Findings, key_of
from stitcher.report.viewer import describe_view
from stitcher.runtime.errors import StitchError

_PHOTO_PIXELS = 200_000  # of each photo on a page: enough to tell a true match from a false one
_ALL_PHOTOS_PIXELS = 12_000_000  # keeps the page of a large job to a few MB
_STRAY_PIXELS = 25_000  # in an index: enough to recognise the photo
_MOST_STRAYS_SHOWN = 200  # with a picture, in an index

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("stitcher.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(basename=os.path.basename, dirname=os.path.dirname, key=key_of)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_page(
    path: Path, result: Entry, panorama: Panorama | None, survey: Survey | None, index: Path | None = None
) -> None:
    """The page of one job, with as much as is known: a job that failed may have no panorama, or not even a survey.

    A batch's page has an `index`, and its result names the picture within the page's own folder.
    """
    source = survey or panorama
    photos = dict(sorted(source.cache.photos.items(), key=lambda item: item[1].index)) if source else {}
    pairs = list(survey.graph.pairs.values()) if survey else panorama.alignment.pairs if panorama else []
    findings, written = Findings(photos, pairs, panorama), next(iter(result["panoramas"]), None)
    entry = written or (panorama and panorama.describe())
    layers = layers_as_given(panorama.plan) if panorama else []
    view = None
    with suppress(StitchError):  # a photo that broke the rendering; the result names it
        view = describe_view(panorama) if panorama else None
    seams = [crop["key"] for crop in view["crops"]] if view else []
    featured = {*findings.nearest_misses, *(id for key in seams for id in key)}
    featured.update(id for misses in findings.nearest_misses.values() for pair in misses for id in pair.key)
    _write(
        path,
        "page.html",
        result=result,
        entry=entry,
        picture=written and (path.parent if index else Path()) / written["output"],
        index=index,
        view=view,
        findings=findings,
        photos=photos,
        cameras=dict(zip((layer.view.id for layer in layers), entry["cameras"] if entry else (), strict=True)),
        uris=_photo_uris(source.cache, featured) if source else {},
        seconds=source.stopwatch.seconds if source else {},
        pairs=findings.drawn_pairs([*seams, *map(findings.named_in, entry["doubts"] if entry else ())]),
    )


def write_index(path: Path, result: Entry, thumbnails: Sequence[str | None]) -> None:
    """The page of a batch, which links to the page of each panorama."""

    def strays() -> Iterator[tuple[Entry, str | None]]:
        for count, each in enumerate(result["left_out"]):
            is_shown = count < _MOST_STRAYS_SHOWN
            yield each, pictures.photo_uri(each["photo"], _STRAY_PIXELS) if is_shown else None

    panoramas = sorted(zip(result["panoramas"], thumbnails, strict=True), key=lambda each: not each[0].get("doubts"))
    _write(path, "index.html", result=result, panoramas=panoramas, strays=strays())


def _write(path: Path, template: str, **values: object) -> None:
    parts = _TEMPLATES.get_template(template).generate(version=__version__, link=partial(_link, path), **values)
    # A file's name need not be valid Unicode.
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(REPORT_OPENING)
        file.writelines(parts)


def _link(page: Path, target: str | Path) -> str:
    path = path_from(page.parent, Path(target))
    return path.as_uri() if path.is_absolute() else "./" + quote(os.fsencode(path.as_posix()))


def _photo_uris(cache: ImageCache, featured: Container[int]) -> dict[int, str]:
    """The photos that the page leads to keep their size in a job of any size."""
    usual = min(_PHOTO_PIXELS, _ALL_PHOTOS_PIXELS / len(cache.photos))
    return {
        id: pictures.preview_uri(preview, cache.format.profile, _PHOTO_PIXELS if id in featured else usual)
        for id, preview in cache.previews.items()
    }
