"""Tells a burst, a bracket or a copy from a panorama."""

from collections.abc import Mapping, Sequence

import numpy as np

from stitcher.image import grid
from stitcher.match.pairs import homography_guess
from stitcher.model.alignment import Pair
from stitcher.model.graph import spanning_tree
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_SAME_VIEW = 0.85  # share of a photo that another shows too; a hand drifts by up to a tenth of the frame
_PROBES = np.mgrid[0.02:0.98:25j, 0.02:0.98:25j].T


def shows_one_view(photos: Mapping[int, View], links: Sequence[Pair]) -> bool:
    """Whether one of the linked photos shows nearly all that each of the others does."""
    tree = spanning_tree(links, {link.key: 1 for link in links})
    from_root = {tree[0][0]: np.eye(3)}
    for placed, photo, link in tree:
        from_root[photo] = (link.b_from_a if photo == link.b else np.linalg.inv(link.b_from_a)) @ from_root[placed]

    def shown_by(wide: int, photo: int) -> bool:
        wide_from_photo = from_root[wide] @ np.linalg.inv(from_root[photo])
        return _share_shown(photos[photo], photos[wide], wide_from_photo) > _SAME_VIEW

    widest = tree[0][0]
    for photo in from_root:
        widest = widest if shown_by(widest, photo) else photo
    return all(shown_by(widest, photo) for photo in from_root)


def _share_shown(a: View, b: View, b_from_a: Floats) -> float:
    return float(grid.within(homography_guess(b_from_a)(_PROBES * (a.width, a.height)), b.box).mean())
