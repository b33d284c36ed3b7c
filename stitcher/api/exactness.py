"""Decides what may be done to the photos' values, and composes the picture accordingly."""

from collections.abc import Sequence

import numpy as np

from stitcher.align import shifts
from stitcher.api.cache import ImageCache
from stitcher.compose import plan as plans
from stitcher.compose.exact import exact_plan, linear, without_gains
from stitcher.geometry.canvas import Canvas
from stitcher.model.alignment import Alignment, Pair
from stitcher.model.options import Options
from stitcher.model.plan import Plan
from stitcher.runtime.workers import Workers

_MOST_CHANGED = 0.1  # of the pixels with detail in the overlaps of screenshots: a pointer, or a clock
_JUDGED = 16  # overlaps


def composed(
    alignment: Alignment, cache: ImageCache, options: Options, workers: Workers, frame: Canvas | None = None
) -> tuple[Alignment, Plan, list[str]]:
    """With notes on what was not done as expected. A project's `frame` is kept, and so are its cameras."""
    views = [cache.photos[id] for id in sorted(alignment.cameras)]
    is_measured, notes = all(view.is_measured for view in views), []
    keeps_values = alignment.motion.is_flat or any(view.acquisition for view in views)  # or it is a mono camera's
    if options.exact or (frame is None and options.may_be_exact):
        shifted = shifts.as_shifts(alignment, views)
        is_torn = shifts.tears(shifted, alignment)
        if options.exact or (not is_torn and (is_measured or _are_identical(shifted, cache))):
            if is_torn:
                notes.append(
                    f"Plain shifts leave steps of {shifts.misfit(shifted):.1f} px at the seams. "
                    "Leave out --exact to align the tiles."
                )
            return shifted, exact_plan(shifted, cache.previews, options), notes
        if is_measured and keeps_values:
            notes.append(
                f"Plain shifts would leave steps of {shifts.misfit(shifted):.1f} px, so the tiles were resampled, "
                "with no gain. Add --exact to keep every pixel as it is."
            )
    if is_measured and keeps_values and options.exact is False and all(view.dtype != "uint8" for view in views):
        previews = cache.brightened(views, workers)
        return alignment, linear(plans.compose(alignment, previews, options, workers, frame)), notes
    plan = plans.compose(alignment, cache.previews, options, workers, frame)
    return alignment, without_gains(plan) if is_measured and keeps_values and options.exact is None else plan, notes


def _are_identical(shifted: Alignment, cache: ImageCache) -> bool:
    """As the overlaps of screenshots are."""
    links: Sequence[Pair] = shifted.links
    changed = detailed = 0
    for link in links[:: 1 + len(links) // _JUDGED]:
        a, b = cache.photos[link.a], cache.photos[link.b]
        x, y = np.rint(shifted.corner(link.b) - shifted.corner(link.a)).astype(int).tolist()
        if not (shared := a.box & b.box.moved(x, y)).area:
            return False
        parts = []
        for view, box in ((a, shared), (b, shared.moved(-x, -y))):
            raster = cache.read(view, 1, box)
            parts.append(np.atleast_3d(raster.pixels)[box.moved(*(-round(each) for each in raster.origin)).slices])
        changed += int((parts[0] != parts[1]).sum())
        detailed += int((parts[0][1:, 1:] != parts[0][:-1, :-1]).sum())
        if changed > _MOST_CHANGED * detailed:
            return False
    return True
