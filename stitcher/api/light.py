"""A panorama of brackets before its tones are mapped."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.api.cache import ImageCache
from stitcher.compose.plan import compose
from stitcher.image.raster import Raster
from stitcher.io.bracket import BracketSource
from stitcher.model.alignment import Alignment
from stitcher.model.options import Options
from stitcher.model.plan import Plan
from stitcher.model.view import Picture, View
from stitcher.render.tiles import render
from stitcher.runtime.arrays import Floats, Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

_ROOT = 5  # 16 bits of this root of the light resolve 25 stops to a few parts in a thousand
_TOP = 0.8  # share of white at which the brightest light is stored, which leaves room for gains


@dataclass(frozen=True)
class _Root:
    """Stores light so that a gain on it stays a plain factor, and the stages that even out photos apply unchanged."""

    brightest: float

    def applied(self, light: Raster, stored: Pixels, dtype: str) -> Pixels:
        roots = np.power(light.pixels / np.float32(self.brightest), np.float32(1 / _ROOT))
        return cv2.addWeighted(roots, _TOP * 65535, roots, 0, 0, dtype=cv2.CV_16U)

    def light(self) -> Floats:
        return np.asarray((np.linspace(0, 1, 65536) / _TOP) ** _ROOT * self.brightest)


def unmapped(alignment: Alignment, plan: Plan, photos: Mapping[int, View], workers: Workers) -> tuple[Picture, Floats]:
    """The same canvas, with gains and seams found anew; and the light that each of its values stands for."""
    sources = {id: source for id in alignment.cameras if isinstance(source := photos[id].source, BracketSource)}
    if unmerged := [photos[id].name for id in alignment.cameras if id not in sources]:
        raise StitchError(f"{unmerged[0]} matches none of the exposures, so its light is unknown. Leave it out.")
    root = _Root(
        max(
            2 ** -source.merge.exposures[0].stops.min() * source.merge.response.light()[-1]
            for source in sources.values()
        )
    )
    views = [
        replace(photos[id], source=replace(source, tone_map=root, dtype="uint16"), dtype="uint16", bits=16)
        for id, source in sources.items()
    ]
    cache = ImageCache(views)
    workers.map(cache.preview, views, "Merging")
    options = Options(fill=plan.fill is not None, local_warp=any(layer.displacement for layer in plan.layers))
    cameras = {layer.view.id: layer.camera for layer in plan.layers}
    own = compose(replace(alignment, cameras=cameras), cache.previews, options, workers, plan.canvas)
    picture = render(replace(own, has_gaps=plan.has_gaps), plan.canvas.box, cache.format, cache.read, workers)
    return picture, root.light() ** next(iter(sources.values())).power
