"""Which photos share a lens, and a first value for each lens's focal length."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stitcher.geometry.homography import area_change
from stitcher.geometry.lens import Lens
from stitcher.geometry.mean_shift import dominant
from stitcher.geometry.rotation import best_rotation, unit
from stitcher.model.alignment import Pair
from stitcher.model.graph import Tree
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_LEAST_ZOOM = 0.06  # in log units; a smaller change of scale between two photos is put down to parallax
_FOCALS = np.geomspace(0.2, 20, 49)  # the candidates, in diagonals: from 136° to 3° across, 10% apart
_VOTE_SPREAD = 0.15  # in log units
_MOST_VOTERS = 24
_POINTS_PER_VOTER = 24
_HINT_TOLERANCE = 2.5  # EXIF is believed unless its focal length fits this many times worse than the votes'
_STEADIEST_HAND = 0.0003  # of the diagonal: a misfit that parallax leaves at any focal length
_USUAL_FOCAL = 0.7  # diagonals; a flat subject's picture does not depend on it unless the camera tilts


@dataclass(frozen=True)
class LensKit:
    photos: Sequence[View]
    lens_of: list[int]  # for each photo
    lenses: list[Lens]
    hinted: list[bool]  # for each lens: its focal length is EXIF's

    def by_photo(self) -> dict[int, Lens]:
        return {
            photo.id: self.lenses[lens]._replace(width=photo.width, height=photo.height)
            for photo, lens in zip(self.photos, self.lens_of, strict=True)
        }


def lenses_for_rotation(photos: Sequence[View], tree: Tree) -> LensKit:
    by_id = {photo.id: photo for photo in photos}
    zooms = {tree[0][0]: 1.0}  # focal lengths, relative to the first photo's
    for parent, photo, link in tree:
        zoom = _zoom(link, by_id[link.a], by_id[link.b])
        zooms[photo] = zooms[parent] * zoom ** (1 if photo == link.b else -1)
    focal, believed = _voted_focal(by_id, zooms, [link for _, _, link in tree])
    return _kit(photos, [Lens(photo.width, photo.height, focal * zooms[photo.id]) for photo in photos], believed)


def likely_lenses(photos: Mapping[int, View], links: Sequence[Pair]) -> dict[int, Lens]:
    """For photos that are not all linked yet, taken to share a zoom."""
    voted = _voted_focal(photos, dict.fromkeys(photos, 1.0), links)[0] if links else None
    return {
        id: Lens(photo.width, photo.height, voted or photo.focal_hint or _USUAL_FOCAL * photo.diagonal)
        for id, photo in photos.items()
    }


def known_lenses(photos: Sequence[View], lenses: Mapping[int, Lens]) -> LensKit:
    return _kit(photos, [lenses[photo.id] for photo in photos], believed=False)


def lenses_for_flat(photos: Sequence[View]) -> LensKit:
    """One focal length for all: a camera's distance stands in for its zoom."""
    hints = [photo.focal_hint for photo in photos if photo.focal_hint]
    focal = float(np.median(hints or [_USUAL_FOCAL * photo.diagonal for photo in photos]))
    return _kit(photos, [Lens(photo.width, photo.height, focal) for photo in photos], believed=True)


def _kit(photos: Sequence[View], lenses: Sequence[Lens], believed: bool) -> LensKit:
    """Photos of one camera, size and zoom share the first one's lens."""
    kit = LensKit(photos, [], [], [])
    known: dict[tuple[object, ...], list[int]] = {}
    for photo, lens in zip(photos, lenses, strict=True):
        alike = known.setdefault((photo.camera, *sorted((photo.width, photo.height))), [])
        shared = next((k for k in alike if _same_zoom(kit.lenses[k].focal, lens.focal)), len(kit.lenses))
        if shared == len(kit.lenses):
            alike.append(shared)
            kit.lenses.append(lens)
            kit.hinted.append(believed and _same_zoom(photo.focal_hint or 1, lens.focal))
        kit.lens_of.append(shared)
    return kit


def _same_zoom(focal: float, other: float) -> bool:
    return abs(math.log(focal / other)) < _LEAST_ZOOM


def _voted_focal(photos: Mapping[int, View], zooms: Mapping[int, float], links: Sequence[Pair]) -> tuple[float, bool]:
    """The focal length at zoom 1, and whether it is EXIF's. Each link votes for the one that makes it a pure turn."""
    diagonal = np.median([photo.diagonal / zooms[id] for id, photo in photos.items()])
    hints = [photo.focal_hint / zooms[id] for id, photo in photos.items() if photo.focal_hint]
    candidates = np.append(_FOCALS * diagonal, np.median(hints) if hints else diagonal)
    misfits = np.array([_misfits(link, photos, zooms, candidates) for link in links[:_MOST_VOTERS]])
    # A pair that any focal length fits, such as two shots of one view, has little to say.
    clarity = 1 - misfits.min(1) / np.median(misfits, axis=1) + 1e-6
    focal = np.exp(dominant(np.log(candidates[misfits.argmin(1)])[:, None], clarity, _VOTE_SPREAD)[0])
    overall = clarity @ np.log(misfits) / clarity.sum()
    of_votes = max(math.exp(overall[np.abs(candidates - focal).argmin()]), _STEADIEST_HAND * diagonal)
    believed = bool(hints and math.exp(overall[-1]) < _HINT_TOLERANCE * of_votes)
    return float(candidates[-1] if believed else focal), believed


def _zoom(link: Pair, a: View, b: View) -> float:
    """b's focal length over a's. A turn leaves the scale alone where a point is equally far off both axes."""
    scales = np.sqrt(np.abs(area_change(link.b_from_a, link.points.in_a)))
    off_a, off_b = (
        np.linalg.norm(points - (photo.width / 2, photo.height / 2), axis=1)
        for points, photo in ((link.points.in_a, a), (link.points.in_b, b))
    )
    zoom = float(scales[np.abs(off_a * scales - off_b).argmin()])
    return 1 if _same_zoom(zoom, 1) else zoom


def _misfits(link: Pair, photos: Mapping[int, View], zooms: Mapping[int, float], focals: Floats) -> Floats:
    """For each focal length: how far, in pixels, the best pure turn is from the pair's points."""
    points = link.points.spread(_POINTS_PER_VOTER)

    def rays(photo: View, seen: Floats) -> Floats:
        lenses = Lens.stack([Lens(photo.width, photo.height, focal * zooms[photo.id]) for focal in focals])
        return unit(lenses.unproject(seen))

    rays_a, rays_b = rays(photos[link.a], points.in_a), rays(photos[link.b], points.in_b)
    turned = rays_a @ best_rotation(rays_a, rays_b).swapaxes(1, 2)
    gaps = np.linalg.norm(turned / turned[..., 2:] - rays_b / rays_b[..., 2:], axis=-1)
    misfits: Floats = gaps.mean(1) * focals + 0.05  # the floor keeps ratios of perfect fits near 1
    return misfits
