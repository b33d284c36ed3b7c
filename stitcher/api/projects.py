"""Hugin projects as files, and what becomes of one under the user's options."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from stitcher.compose.framing import projection_of, within_limit
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.rotation import unit
from stitcher.hugin.read import Project, project_of
from stitcher.hugin.syntax import Line, Script, parse
from stitcher.hugin.write import project_text
from stitcher.image.footprint import extent_of
from stitcher.io.atomic import real, replacing
from stitcher.io.header import check_readable, open_photo
from stitcher.io.signature import project_signature
from stitcher.io.write import path_from
from stitcher.model.alignment import Alignment, Key
from stitcher.model.options import MAX_PHOTOS, MAX_PROJECT_BYTES, Options
from stitcher.model.plan import Plan
from stitcher.model.view import View
from stitcher.render.tiles import single_layer
from stitcher.runtime.errors import StitchError

_FIXED_BY_PROJECT = ("mode", "lens", "fov")
_EMPTIEST = 200  # canvas area per photo area; planning takes memory in proportion


def write_project(path: Path, alignment: Alignment, plan: Plan) -> None:
    text = project_text(path, alignment, plan, lambda file: path_from(real(path.parent), real(file.parent) / file.name))
    body = text.encode("utf-8", "surrogateescape")
    with replacing(path) as draft:
        draft.write_bytes(body + project_signature(body))


def read_project(name: str, new_photos: Sequence[View] | None = None) -> Project:
    """`new_photos` take the place of the project's own, in the order given; its control points do not apply to them."""
    check_readable(name, path := Path(name))
    if path.stat().st_size > MAX_PROJECT_BYTES:
        raise StitchError(f"{name} is over the limit of {MAX_PROJECT_BYTES // 10**6} MB for a project. Check its name.")
    script = parse(path.read_text("utf-8-sig", "surrogateescape"), name)
    if len(script.images) > MAX_PHOTOS:
        raise script.images[MAX_PHOTOS].error(f"this photo is over the limit of {MAX_PHOTOS:,}", "Stitch in parts.")
    if not (used := {k: line for k, line in enumerate(script.images) if not line.is_switched_off}):
        raise script.images[0].error("every photo is switched off", "Switch some on in Hugin's preview.")
    if new_photos is None:
        files = _files(script.images, path.parent)
        photos = {k: _opened(k, files[k], line) for k, line in used.items()}
    else:
        given, script = _by_camera(new_photos, script), replace(script, points=[])
        photos, files = {k: given[k] for k in used}, [photo.name for photo in given]
    switched_off = [file for k, file in enumerate(files) if k not in used]
    return project_of(script, photos, switched_off)


def _files(images: Sequence[Line], folder: Path) -> list[str]:
    """A Windows path that leads nowhere is looked for beside the project, with as few folders as keep all apart."""
    names = [line.text("n") for line in images]
    parts = {name: path.parts for name in names if (path := PureWindowsPath(name)).drive or "\\" in name}
    depth, distinct = 1, len(set(parts.values()))
    while len({each[-depth:] for each in parts.values()}) < distinct:
        depth += 1

    def found(name: str) -> Path:
        places = [folder / name.replace("\\", "/"), folder.joinpath(*parts[name][-depth:])] if name in parts else []
        return next(filter(os.path.lexists, [folder / name, *places]), places[-1] if places else folder / name)

    return [str(found(name)) for name in names]


def _opened(number: int, name: str, line: Line) -> View:
    try:
        return open_photo(number, name)
    except StitchError as error:
        raise StitchError(f"{line.project}, line {line.number}: {error}") from None


def _by_camera(photos: Sequence[View], script: Script) -> list[View]:
    """Cameras that share a file in the template, as those of a dual fisheye do, may share a new one."""
    photos = sorted(photos, key=lambda photo: photo.index)
    if len(photos) == len(script.images):
        return photos
    files = [line.values.get("n") or line.number for line in script.images]
    if len(photos) != len(distinct := dict.fromkeys(files)):
        raise StitchError(
            f"The template {script.panorama.project} is for {len(distinct)} photos, not {len(photos)}. "
            "Give one for each of its own, in the same order."
        )
    new = dict(zip(distinct, photos, strict=True))
    return [new[file] for file in files]


def near_pairs(alignment: Alignment, share: float) -> Iterator[Key]:
    """The photos whose centres lie within a share of a diagonal of each other."""
    ids = np.array(sorted(alignment.cameras))
    cameras = [alignment.cameras[id] for id in ids]
    axes = np.array([camera.world_from_photo(np.array(camera.lens.centre)) for camera in cameras])
    axes = axes / np.maximum(axes[:, 2:], 1e-3) if alignment.motion.is_flat else unit(axes)
    reach = share * max(camera.lens.diagonal / camera.resolution for camera in cameras)
    for k, axis in enumerate(axes):
        yield from ((int(id), int(ids[k])) for id in ids[:k][np.linalg.norm(axes[:k] - axis, axis=1) < reach])


def frame_of(project: Project, options: Options, name: str) -> Canvas | None:
    """The project's own canvas; None if another projection was asked for, which needs a new one."""
    frame = project.canvas if options.crop is False else project.canvas.cropped(project.crop)
    if options.projection not in ("auto", frame.projection.name) and not project.alignment.motion.is_flat:
        return None
    _check_spread(project, frame, name)
    return within_limit(frame, options.max_megapixels)


def unused(project: Project, options: Options, name: str) -> Sequence[str]:
    """A note on the options that the project overrules."""
    names = [key for key in _FIXED_BY_PROJECT if getattr(options, key) != getattr(Options, key)]
    if project.alignment.motion.is_flat and options.projection not in ("auto", "planar"):
        names.append("projection")
    return [f"{name} sets the geometry, so these options have no effect: {', '.join(names)}."] if names else []


def check_shown(plan: Plan, name: str) -> None:
    if not any(single_layer(layer, plan) for layer in plan.layers):
        raise StitchError(f"No photo of {name} lies within its canvas and crop. Fit the panorama in Hugin's preview.")


def _check_spread(project: Project, frame: Canvas, name: str) -> None:
    cameras = project.alignment.cameras.values()
    low, high = extent_of(cameras, projection_of(frame))
    area = np.prod(high - low) * np.median([camera.resolution for camera in cameras]) ** 2
    if area > _EMPTIEST * sum(photo.box.area for photo in project.views):
        raise StitchError(
            f"{name} spreads its photos over more than {_EMPTIEST:,} times their area. "
            "In Hugin, check their fields of view and positions, or narrow the panorama's."
        )
