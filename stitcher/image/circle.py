"""The image circle of a lens that does not fill its frame."""

from typing import NamedTuple

import cv2
import numpy as np

from stitcher.geometry.ransac import ransac
from stitcher.image import grid
from stitcher.image.filters import fitted
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Integers

_PIXELS, _SPOKES = 160_000, 180
_BLACK = 8  # grey levels, added before a ratio is taken: below this, all is noise
_EDGE = 3  # pixels, over which the picture fades into its surround
_LEAST_FALL = 0.2  # of log brightness, from the picture to all that lies beyond; flare lights the lens's barrel
_ON_CIRCLE = 0.012  # of the shorter side
_LEAST_SUPPORT = 0.45  # share of the circle within the frame that must show as an edge; a scene may be dark too
_LEAST_SURROUND = 0.03  # of the frame; less is a dark corner of the scene


class Circle(NamedTuple):
    """In the photo's pixels."""

    x: float
    y: float
    radius: float


def image_circle(grey: Raster) -> Circle | None:
    """Along each spoke from the middle, the edge is where the picture most outshines everything farther out."""
    small = fitted(grey, _PIXELS)
    size = np.array(small.pixels.shape[::-1])
    middle, radii = (size - 1) / 2, np.arange(0.3 * size.min(), np.hypot(*size) / 2)
    if size.min() < 16 * _EDGE:
        return None
    angles = np.linspace(0, 2 * np.pi, _SPOKES, endpoint=False)
    spokes = np.column_stack([np.cos(angles), np.sin(angles)])
    points = (middle + spokes[:, None] * radii[:, None]).astype(np.float32)
    inside = grid.within(points, small.box)
    levels = np.log(cv2.remap(cv2.medianBlur(small.pixels, 3), points, None, cv2.INTER_LINEAR) + float(_BLACK))
    beyond = np.maximum.accumulate(levels[:, ::-1], axis=1)[:, ::-1]
    falls = (levels[:, :-_EDGE] - beyond[:, _EDGE:]) * inside[:, _EDGE:]
    edges = (middle + spokes * (radii[falls.argmax(1), None] + _EDGE / 2))[falls.max(1) > _LEAST_FALL]
    if len(edges) < _SPOKES / 10:
        return None
    fit = ransac(_Estimator(edges), threshold=_ON_CIRCLE * size.min(), rng=np.random.default_rng(0), max_rounds=200)
    if fit is None:
        return None
    centre, radius = fit.matrix[0, :2], float(fit.matrix[0, 2])
    in_frame = grid.within(centre + spokes[None] * (radius + _EDGE), small.box).sum()
    surround = (np.linalg.norm(np.mgrid[0:1:40j, 0:1:40j].T * size - centre, axis=-1) > radius).mean()
    is_central = np.linalg.norm(centre - middle) < radius / 4
    if not (is_central and surround > _LEAST_SURROUND and fit.inliers.sum() > _LEAST_SUPPORT * in_frame):
        return None
    x, y = small.to_photo(centre).tolist()
    return Circle(x, y, radius * small.step)


class _Estimator:
    """A model is one row: x, y and the radius. The fit is Kåsa's, which is linear."""

    sample_size = 3

    def __init__(self, points: Floats) -> None:
        self.count, self._points = len(points), points
        self._rows, self._squares = np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(1)[:, None]

    def solve(self, samples: Integers) -> Floats:
        return self._circles(self._rows[samples], self._squares[samples])

    def squared_errors(self, models: Floats) -> Floats:
        return np.asarray((np.linalg.norm(self._points - models[..., :2], axis=-1) - models[..., 2]) ** 2)

    def refit(self, model: Floats, weights: Floats) -> Floats:
        return self._circles(self._rows * weights[:, None], self._squares * weights[:, None])

    @staticmethod
    def _circles(rows: Floats, squares: Floats) -> Floats:
        circles: Floats = (np.linalg.pinv(rows) @ squares).swapaxes(-1, -2)
        circles[..., 2] = np.sqrt(np.abs(circles[..., 2] + (circles[..., :2] ** 2).sum(-1)))
        return circles
