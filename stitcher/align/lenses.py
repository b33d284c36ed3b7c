"""Which photos share a lens, and a first value for each lens's focal length."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stitcher.geometry.homography import area_change
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import best_rotation, unit
from stitcher.model.alignment import Pair
from stitcher.model.graph import Tree
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_LEAST_ZOOM = 0.06  # in log units; a smaller change of scale between two photos is put down to parallax
_FOCALS = np.geomspace(0.2, 20, 49)  # the candidates, in diagonals: from 136° to 3° across, 10% apart
_VOTERS = 24  # links, and points of each
_HINT_TOLERANCE = 2.5  # EXIF is believed unless its focal length fits this many times worse than the votes'
_STEADIEST_HAND = 0.0003  # of the diagonal: a misfit that parallax leaves at any focal length
USUAL_FOCAL, FOCAL_SIGMA = 0.85, 0.4  # diagonals, and the spread of its log: where EXIF gives none
# The points of a link err together, by parallax or by the lens, so they count as few: little more than a homography.
POINTS = 5


@dataclass(frozen=True)
class LensKit:
    photos: Sequence[View]
    lens_of: list[int]  # for each photo
    lenses: list[Lens]
    hinted: list[bool]  # for each lens: its focal length is EXIF's

    def zoomed(self, change: float) -> "LensKit":
        """With this change of log focal length."""
        lenses = [lens._replace(focal=lens.focal * math.exp(change)) for lens in self.lenses]
        return replace(self, lenses=lenses, hinted=[False] * len(lenses))

    def by_photo(self) -> dict[int, Lens]:
        return {
            photo.id: self.lenses[lens]._replace(width=photo.width, height=photo.height)
            for photo, lens in zip(self.photos, self.lens_of, strict=True)
        }


def lenses_for_rotation(photos: Sequence[View], tree: Tree) -> Iterator[LensKit]:
    """The likely sets of lenses: one for each camera and size; and, if the scale changes more, one for each zoom."""
    by_id, links = {photo.id: photo for photo in photos}, [link for _, _, link in tree]
    zooms = {tree[0][0]: 1.0}  # focal lengths, relative to the first photo's
    for parent, photo, link in tree:
        zoom = _zoom(link, by_id[link.a], by_id[link.b])
        zooms[photo] = zooms[parent] * zoom ** (1 if photo == link.b else -1)
    alike = defaultdict(list)
    for view in sorted(photos, key=lambda view: zooms[view.id]):
        alike[kind(view)].append(zooms[view.id])
    fixed = {view.id: alike[kind(view)][len(alike[kind(view)]) // 2] for view in photos}
    for each in (fixed, zooms) if fixed != zooms else (fixed,):
        focal, believed = _voted_focal(by_id, each, links)
        yield _kit(photos, [Lens(view.width, view.height, focal * each[view.id]) for view in photos], believed)


def known_lenses(photos: Sequence[View], lenses: Mapping[int, Lens]) -> LensKit:
    return _kit(photos, [lenses[photo.id] for photo in photos], believed=False)


def lenses_for_flat(photos: Sequence[View]) -> LensKit:
    """One focal length for all: a camera's distance stands in for its zoom."""
    hints = [photo.focal_hint for photo in photos if photo.focal_hint]
    focal = float(np.median(hints or [USUAL_FOCAL * photo.diagonal for photo in photos]))
    return _kit(photos, [Lens(photo.width, photo.height, focal) for photo in photos], believed=True)


def _kit(photos: Sequence[View], lenses: Sequence[Lens], believed: bool) -> LensKit:
    """Photos of one camera, size and zoom share the first one's lens."""
    kit = LensKit(photos, [], [], [])
    known: dict[tuple[object, ...], list[int]] = {}
    for photo, lens in zip(photos, lenses, strict=True):
        alike = known.setdefault(kind(photo), [])
        shared = next((k for k in alike if _same_zoom(kit.lenses[k].focal, lens.focal)), len(kit.lenses))
        if shared == len(kit.lenses):
            alike.append(shared)
            kit.lenses.append(lens)
            kit.hinted.append(believed and _same_zoom(photo.focal_hint or 1, lens.focal))
        kit.lens_of.append(shared)
    return kit


def kind(view: View) -> tuple[object, ...]:
    return view.camera, *sorted((view.width, view.height))


def _same_zoom(focal: float, other: float) -> bool:
    return abs(math.log(focal / other)) < _LEAST_ZOOM


def _voted_focal(photos: Mapping[int, View], zooms: Mapping[int, float], links: Sequence[Pair]) -> tuple[float, bool]:
    """The focal length at zoom 1, and whether it is EXIF's. The links should then be pure rotations."""
    diagonal = np.median([photo.diagonal / zooms[id] for id, photo in photos.items()])
    hints = [photo.focal_hint / zooms[id] for id, photo in photos.items() if photo.focal_hint]
    candidates = np.append(_FOCALS * diagonal, np.median(hints) if hints else diagonal)
    voters = links[:: math.ceil(len(links) / _VOTERS)]
    misfits = np.log(
        np.hypot([_misfits(link, photos, zooms, candidates) for link in voters], _STEADIEST_HAND * diagonal)
    )
    rarity = (np.log(candidates / diagonal / USUAL_FOCAL) / FOCAL_SIGMA) ** 2 / 2
    best = (2 * POINTS * misfits.sum(0) + rarity).argmin()
    focal, believed = (
        candidates[best],
        bool(hints and np.mean(misfits[:, -1] - misfits[:, best]) < math.log(_HINT_TOLERANCE)),
    )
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
    points = link.points.spread(_VOTERS)

    def rays(photo: View, seen: Floats) -> Floats:
        lenses = Lens.stack([Lens(photo.width, photo.height, focal * zooms[photo.id]) for focal in focals])
        return unit(lenses.unproject(seen))

    rays_a, rays_b = rays(photos[link.a], points.in_a), rays(photos[link.b], points.in_b)
    turned = rays_a @ best_rotation(rays_a, rays_b).swapaxes(1, 2)
    gaps = np.linalg.norm(turned / turned[..., 2:] - rays_b / rays_b[..., 2:], axis=-1)
    return np.asarray(gaps.mean(1) * focals)
